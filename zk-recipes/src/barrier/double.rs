//! A barrier that a group enters together and leaves together.
//!
//! Members are ephemeral children, and the persistent child `ready` says that there were enough of them. A crash
//! can leave `ready` behind, so it counts only while some member is older than its last write.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::select;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use zk_client::{Client, CreateMode, ErrorCode, ErrorKind, ProtectedNode, Stat, WatchEvent, ZkPath, path};

use super::next_change;
use crate::Result;
use crate::steps::{checked_path, failure, outlast_outages, tolerate};

const READY: &str = "ready";

/// Lets a group start a phase once enough members are there, and end it once all of them are done.
///
/// One handle serves any number of members and rounds.
#[derive(Debug, Clone)]
pub struct DistributedDoubleBarrier {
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
        Ok(Self { client: client.clone(), path, size })
    }

    /// Joins, and waits until there are enough members. After an expiry it joins again.
    ///
    /// # Cancel safety
    /// Dropping the future withdraws the member. Others who have counted it go on.
    pub async fn enter(&self) -> Result<BarrierMember> {
        let member = self.new_member()?;
        let (client, own) = (&self.client, member.node.path());
        let name = path::split(own).1;
        let mut is_ready_left_over = false;
        loop {
            let mut pipeline = client.pipeline();
            let ready = pipeline.read(client.check_exists().watched(), self.child(READY));
            // Java members pass a left-over `ready` without writing it, so only the list shows them arrive.
            let arrivals =
                is_ready_left_over.then(|| pipeline.read(client.get_children().watched(), &self.path));
            let names = pipeline.read(client.get_children(), &self.path);
            let mut replies = pipeline.send().await?;
            let (ready, ready_watch) = replies.take(ready)?;
            let members = members_of(replies.take(names))?;
            if !members.contains(name) {
                let create = client.create().creating_parent_containers_if_needed().idempotent();
                create.with_mode(CreateMode::Ephemeral).for_path(own, client.identity()).await?;
                continue;
            }
            if self.is_open(ready, &members).await? {
                break;
            }
            if members.len() >= self.size {
                let create = client.create().creating_parent_containers_if_needed();
                create.or_set_data().idempotent().for_path(self.child(READY), client.identity()).await?;
                break;
            }
            let event = match arrivals.map(|slot| replies.take(slot)).transpose()? {
                Some((_, arrival)) => {
                    next_change(client, async { select(ready_watch, arrival).await.factor_first().0 }).await
                }
                None if ready.is_none() => next_change(client, ready_watch).await,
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
        let barrier = Self { client: self.client.for_background(), ..self.clone() };
        tokio::spawn(has_left.clone().run_until_cancelled_owned(async move {
            dropped.cancelled().await;
            let tidy = || async {
                barrier.client.delete().quietly().for_path(&own).await?;
                barrier.remove_ready_if_deserted().await
            };
            if let Err(error) = outlast_outages(&barrier.client, tidy).await {
                tracing::debug!(%error, "cannot tidy up after a barrier's member");
            }
        }));
        Ok(BarrierMember { barrier: self.clone(), node, tidy_on_drop, has_left })
    }

    async fn is_open(&self, ready: Option<Stat>, members: &BTreeSet<String>) -> Result<bool> {
        let Some(ready) = ready else { return Ok(false) };
        for stat in self.client.check_exists().for_paths(members.iter().map(|name| self.child(name))).await? {
            if stat?.is_some_and(|member| member.czxid < ready.mzxid) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn members(&self) -> zk_client::Result<BTreeSet<String>> {
        members_of(self.client.get_children().for_path(&self.path).await)
    }

    async fn remove_ready_if_deserted(&self) -> zk_client::Result<()> {
        let ready = self.client.check_exists().for_path(self.child(READY)).await?;
        let Some(ready) = ready else { return Ok(()) };
        if self.members().await?.is_empty() { self.remove_ready(ready).await } else { Ok(()) }
    }

    /// The version spares a `ready` that the next round has written meanwhile.
    async fn remove_ready(&self, seen: Stat) -> zk_client::Result<()> {
        let delete = self.client.delete().quietly().with_version(seen.version).for_path(self.child(READY));
        tolerate(delete.await, ErrorCode::BadVersion).map(drop)
    }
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
        let (client, name) = (&barrier.client, path::split(node.path()).1);
        // Nobody can finish while our node stands, so whoever is not in this list belongs to a later round.
        let mut round = barrier.members().await?;
        if !round.contains(name) {
            return Err(failure("leave", &barrier.path, ErrorKind::SessionLost).into());
        }
        // Curator's order: the lowest name goes last, and all others watch it.
        while let Some(awaited) = match round.first() {
            Some(lowest) if lowest == name => round.last().filter(|highest| *highest != name),
            lowest => lowest,
        } {
            let read = client.get_data().watched().for_path(barrier.child(awaited)).await;
            if round.contains(name) && round.first().is_some_and(|lowest| lowest != name) {
                client.delete().quietly().for_path(node.path()).await?;
            }
            if let Some((_, watch)) = tolerate(read, ErrorCode::NoNode)? {
                next_change(client, watch).await;
            }
            let members = barrier.members().await?;
            round.retain(|member| members.contains(member));
        }
        if round.is_empty() {
            barrier.remove_ready_if_deserted().await?;
        } else {
            // `ready` goes first, so that nobody who enters the next round finds it.
            if let Some(ready) = client.check_exists().for_path(barrier.child(READY)).await? {
                barrier.remove_ready(ready).await?;
            }
            client.delete().quietly().for_path(node.path()).await?;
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
