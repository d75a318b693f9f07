//! A barrier that a group enters together and leaves together.
//!
//! Members are ephemeral children, and the persistent child `ready` says that there were enough of them. A crash
//! can leave `ready` behind, so it counts only while some member is older than its last write. Those members are
//! *admitted*: they do not wait to enter, so it is safe to wait for them to leave. A late one is admitted by another
//! write of `ready`, whose version also keeps the round from ending unaware of it.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::select;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use zk_client::{
    Client, CreateMode, ErrorCode, ErrorKind, Op, ProtectedNode, RecipeExt, Stat, WatchEvent, ZkPath, path,
};

use crate::Result;
use crate::steps::{checked_path, failure, patient, tolerate};

const READY: &str = "ready";

/// Lets a group start a phase once enough members are there, and end it once all of them are done.
///
/// One handle serves any number of members and rounds.
#[derive(Debug, Clone)]
pub struct DistributedDoubleBarrier {
    /// Keeps the session open.
    _owner: Option<Client>,
    /// Waits out outages.
    client: Client,
    path: ZkPath,
    size: usize,
}

/// One member that has entered a [`DistributedDoubleBarrier`]. Dropping it leaves without waiting for the others.
#[derive(Debug)]
#[must_use = "dropping it leaves the barrier"]
pub struct BarrierMember {
    barrier: DistributedDoubleBarrier,
    node: ProtectedNode,
    /// Starts the task that removes `ready`, in case this member was the last.
    tidy_on_drop: DropGuard,
    has_left: CancellationToken,
}

impl DistributedDoubleBarrier {
    /// The barrier at `path`, which opens for `size` members. All must name the same size. Nothing is sent.
    pub fn new(client: &Client, path: impl AsRef<str>, size: usize) -> Result<Self> {
        let path = checked_path("double barrier", path.as_ref())?;
        if size == 0 {
            let problem = ErrorKind::InvalidArgument("a barrier needs at least one member".into());
            return Err(failure("double barrier", &path, problem).into());
        }
        Ok(Self { _owner: Some(client.clone()), client: patient(client), path, size })
    }

    /// Joins, and waits until there are enough members. After an expiry it joins again.
    ///
    /// # Cancel safety
    /// Dropping the future withdraws the member. Others who have counted it go on.
    pub async fn enter(&self) -> Result<BarrierMember> {
        let member = self.new_member()?;
        let (client, own) = (&self.client, member.node.path());
        let mut is_ready_left_over = false;
        loop {
            let mut pipeline = client.pipeline();
            let ready = pipeline.read(client.check_exists().watched(), self.child(READY));
            // Java members pass a left-over `ready` without writing it, so only the list shows them arrive.
            let arrivals =
                is_ready_left_over.then(|| pipeline.read(client.get_children().watched(), &self.path));
            let names = pipeline.read(client.get_children(), &self.path);
            let joined = pipeline.read(client.check_exists(), own);
            let mut replies = pipeline.send().await?;
            let (ready, ready_watch) = replies.take(ready)?;
            let members = members_of(replies.take(names))?;
            let Some(joined) = replies.take(joined)? else {
                let create = client.create().creating_parent_containers_if_needed().idempotent();
                create.with_mode(CreateMode::Ephemeral).for_path(own, client.identity()).await?;
                continue;
            };
            if ready.is_some_and(|ready| is_admitted(&joined, &ready)) {
                break;
            }
            if members.len() >= self.size || !self.admitted(ready, &members).await?.is_empty() {
                if self.admit(own, ready).await? {
                    break;
                }
                continue;
            }
            let event = match arrivals.map(|slot| replies.take(slot)).transpose()? {
                Some((_, arrival)) => select(ready_watch, arrival).await.factor_first().0,
                None if ready.is_none() => ready_watch.await,
                None => WatchEvent::Gap,
            };
            if matches!(event, WatchEvent::Created(_)) {
                break;
            }
            is_ready_left_over = ready.is_some();
        }
        Ok(member)
    }

    /// Like [`enter`](Self::enter), but withdraws and gives `None` once `limit` has passed.
    ///
    /// # Cancel safety
    /// As for [`enter`](Self::enter).
    pub async fn enter_timeout(&self, limit: Duration) -> Result<Option<BarrierMember>> {
        timeout(limit, self.enter()).await.ok().transpose()
    }

    fn child(&self, name: &str) -> String {
        path::child(&self.path, name)
    }

    /// Arms the clean-up before anything is sent.
    fn new_member(&self) -> Result<BarrierMember> {
        let mut node = self.client.protected_node(self.child("member"))?;
        let own = node.path().to_owned();
        node.confirm(&own);
        let (dropped, has_left) = (CancellationToken::new(), CancellationToken::new());
        let tidy_on_drop = dropped.clone().drop_guard();
        let barrier = Self { _owner: None, ..self.clone() };
        tokio::spawn(has_left.clone().run_until_cancelled_owned(async move {
            dropped.cancelled().await;
            let tidy = async {
                barrier.client.delete().quietly().for_path(&own).await?;
                barrier.remove_ready_if_deserted().await
            };
            if let Err(error) = tidy.await {
                tracing::debug!(%error, "cannot tidy up after a barrier's member");
            }
        }));
        Ok(BarrierMember { barrier: self.clone(), node, tidy_on_drop, has_left })
    }

    async fn admitted<'a>(
        &self,
        ready: Option<Stat>,
        members: &'a BTreeSet<String>,
    ) -> Result<Vec<&'a String>> {
        let (Some(ready), mut admitted) = (ready, Vec::new()) else { return Ok(Vec::new()) };
        let paths: Vec<_> = members.iter().map(|name| self.child(name)).collect();
        for (name, stat) in members.iter().zip(self.client.check_exists().for_paths(paths).await?) {
            if stat?.is_some_and(|member| is_admitted(&member, &ready)) {
                admitted.push(name);
            }
        }
        Ok(admitted)
    }

    /// Lets in all who have joined, provided that `own` is still one of them.
    async fn admit(&self, own: &str, ready: Option<Stat>) -> Result<bool> {
        let (path, data) = (self.child(READY), self.client.identity());
        let write = if ready.is_some() { Op::set_data(path, data) } else { Op::create(path, data) };
        self.try_commit(own, [write]).await
    }

    /// `false` calls for another look: something has changed, or the reply was lost.
    async fn try_commit(&self, own: &str, ops: impl IntoIterator<Item = Op>) -> Result<bool> {
        use ErrorCode::{BadVersion, NoNode, NodeExists};
        let Err(error) = self.client.transaction().requiring(own).ops(ops).commit().await else {
            return Ok(true);
        };
        match error.kind() {
            ErrorKind::Refused(BadVersion | NoNode | NodeExists)
            | ErrorKind::RequiredNodeGone
            | ErrorKind::ConnectionLoss => Ok(false),
            _ => Err(error.into()),
        }
    }

    /// `ready` is read first, so the list has all whom that version admitted.
    async fn look(&self) -> zk_client::Result<(Option<Stat>, BTreeSet<String>)> {
        let mut pipeline = self.client.pipeline();
        let ready = pipeline.read(self.client.check_exists(), self.child(READY));
        let names = pipeline.read(self.client.get_children(), &self.path);
        let mut replies = pipeline.send().await?;
        Ok((replies.take(ready)?, members_of(replies.take(names))?))
    }

    async fn remove_ready_if_deserted(&self) -> zk_client::Result<()> {
        match self.look().await? {
            (Some(ready), members) if members.is_empty() => self.remove_ready(ready).await,
            _ => Ok(()),
        }
    }

    /// The version spares a `ready` that the next round has written meanwhile.
    async fn remove_ready(&self, seen: Stat) -> zk_client::Result<()> {
        let delete = self.client.delete().quietly().with_version(seen.version).for_path(self.child(READY));
        tolerate(delete.await, ErrorCode::BadVersion).map(drop)
    }
}

fn is_admitted(member: &Stat, ready: &Stat) -> bool {
    member.czxid < ready.mzxid
}

fn members_of(listing: zk_client::Result<Vec<String>>) -> zk_client::Result<BTreeSet<String>> {
    Ok(tolerate(listing, ErrorCode::NoNode)?.into_iter().flatten().filter(|name| name != READY).collect())
}

impl BarrierMember {
    /// Waits until every member has left, dropped out or lost its session.
    ///
    /// It fails with [`SessionLost`](ErrorKind::SessionLost) if this member's node went away before the call, since
    /// the others have then not waited for it.
    ///
    /// # Cancel safety
    /// Dropping the future leaves without waiting.
    pub async fn leave(self) -> Result<()> {
        let Self { barrier, node, tidy_on_drop, has_left } = self;
        let (client, own) = (&barrier.client, node.path());
        let name = path::split(own).1;
        let (mut ready, mut members) = barrier.look().await?;
        if !members.contains(name) {
            return Err(failure("leave", &barrier.path, ErrorKind::SessionLost).into());
        }
        // The members that are known to be of this round, and the `czxid` of its `ready`.
        let (mut round, mut opened_at) = (BTreeSet::from([name.to_owned()]), None);
        loop {
            round.retain(|member| members.contains(member));
            if round.contains(name) {
                opened_at = ready.map(|ready| ready.czxid);
                // Nobody can finish while our node stands, so all who are there belong to this round.
                if round != members {
                    if barrier.admit(own, ready).await? {
                        round = members;
                    }
                    (ready, members) = barrier.look().await?;
                    continue;
                }
            } else if ready.is_some_and(|ready| Some(ready.czxid) == opened_at) {
                round.extend(barrier.admitted(ready, &(&members - &round)).await?.into_iter().cloned());
            }
            // Curator's order: the lowest name goes last, and all others watch it.
            let Some((lowest, highest)) = round.first().zip(round.last()) else {
                barrier.remove_ready_if_deserted().await?;
                break;
            };
            if lowest == name && highest == name {
                // Both go at once, so that the next round finds neither.
                let close = ready.map(|ready| Op::delete(barrier.child(READY)).with_version(ready.version));
                if barrier.try_commit(own, close.into_iter().chain([Op::delete(own)])).await? {
                    break;
                }
            } else {
                let awaited = if lowest == name { highest } else { lowest };
                let read = client.get_data().watched().for_path(barrier.child(awaited)).await;
                if lowest != name && round.contains(name) {
                    client.delete().quietly().for_path(own).await?;
                }
                if let Some((_, watch)) = tolerate(read, ErrorCode::NoNode)? {
                    watch.await;
                }
            }
            (ready, members) = barrier.look().await?;
        }
        node.forget();
        has_left.cancel();
        drop(tidy_on_drop);
        Ok(())
    }

    /// Like [`leave`](Self::leave), but stops waiting and gives `false` once `limit` has passed.
    ///
    /// # Cancel safety
    /// Dropping the future leaves without waiting.
    pub async fn leave_timeout(self, limit: Duration) -> Result<bool> {
        Ok(timeout(limit, self.leave()).await.ok().transpose()?.is_some())
    }
}
