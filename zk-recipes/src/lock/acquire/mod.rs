//! One call of `acquire`: from no nodes to a grant, starting over whenever a node or the session is lost.

mod downgrade;
mod grant;
mod permits;

pub(super) use downgrade::read_beside;
pub(super) use grant::{Grant, Hold};
pub(super) use permits::{Layout, Limit, Permits, taken_together};

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use zk_client::{Bytes, Client, Error, ErrorKind, RecipeExt, Result, SessionId, SessionLease};

use super::queue::{Contender, Directory, Enqueue, Listing, Role, SequenceNode, enter, patient};
use crate::steps::failure;

/// With more contenders than this in one directory, a client's waiters share their watcher's listings.
const OWN_LISTINGS: usize = 8;

/// What to do when somebody is in the way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitMode {
    Wait,
    /// As `Wait`, and ride out outages from the start.
    Forever,
    /// Give up, and see the node deleted first.
    Try,
    /// Give up at once, to come back and wait.
    Probe,
}

#[derive(Debug)]
pub(crate) enum Retry {
    Busy,
    /// A node of ours is gone.
    NodeLost,
    Failed(Error),
}

pub(crate) type Step<T> = Result<T, Retry>;

impl From<Error> for Retry {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::SessionLost | ErrorKind::RequiredNodeGone => Self::NodeLost,
            _ => Self::Failed(error),
        }
    }
}

/// A place in the queue of one directory.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub(crate) directory: Arc<Directory>,
    pub(crate) role: Role,
    pub(crate) data: Bytes,
}

/// One thing that a lock takes. All but the multi-lock take one.
#[derive(Debug, Clone)]
pub(crate) enum Part {
    Place(Place),
    Permits(Permits),
}

/// What the steps of one round have in common.
pub(crate) struct Round<'a> {
    pub(crate) session: SessionId,
    pub(crate) mode: WaitMode,
    /// With the call's one deadline and retry budget.
    eager: Client,
    /// Set once the call has had to wait. From then on it rides out outages.
    has_waited: &'a AtomicBool,
}

impl Round<'_> {
    /// The view for the next step.
    pub(crate) fn client(&self) -> Client {
        match self.has_waited.load(Ordering::Relaxed) {
            true => patient(&self.eager).in_session(self.session),
            false => self.eager.in_session(self.session),
        }
    }

    /// A member of a multi-lock goes by its own view. Members retry side by side, so with one budget among
    /// them, a single broken connection would use it up.
    fn for_member(&self, member: &Part, mode: WaitMode) -> Self {
        Self { eager: member.home().client.as_one_call(), mode, ..*self }
    }

    pub(crate) fn begin_waiting(&self) {
        self.has_waited.fetch_or(self.mode == WaitMode::Wait, Ordering::Relaxed);
    }

    /// Gives up nodes that cannot have their turn now.
    pub(crate) async fn withdraw<T>(&self, contenders: impl IntoIterator<Item = Contender>) -> Step<T> {
        let deletes: Vec<_> =
            contenders.into_iter().map(|contender| contender.release(&self.eager)).collect();
        if self.mode == WaitMode::Try {
            // A delete that fails here goes on in the background.
            join_all(deletes).await;
        }
        Err(Retry::Busy)
    }
}

/// A contender that has just entered its queue.
pub(crate) struct Arrival {
    pub(crate) contender: Contender,
    pub(crate) listing: Listing,
    listed: Option<Vec<SequenceNode>>,
    pub(crate) is_first: bool,
}

impl Arrival {
    pub(crate) fn of(entrance: Enqueue) -> Step<Self> {
        let Enqueue { mut contenders, mut listing, .. } = entrance;
        let contender = contenders.pop().ok_or(Retry::NodeLost)?;
        let (own, directory) = (contender.rank(), &contender.directory);
        let listed: Option<Vec<_>> = listing.names.take().map(|names| {
            names
                .iter()
                .filter(|name| !directory.has_departed(name))
                .filter_map(|name| SequenceNode::parse(name))
                .collect()
        });
        if let Some(rank) = listed.iter().flatten().chain([&own]).find(|rank| rank.has_overflowed()) {
            let problem = format!(
                "the directory's counter has overflowed at {:?}, so it gives no order; \
                 delete the directory while nobody holds the lock",
                rank.name
            );
            return Err(failure("acquire", &directory.path, ErrorKind::InvalidData(problem)).into());
        }
        // A directory that is younger than the node has replaced the one that the node's counter is from.
        if listing.directory_czxid > contender.czxid
            || listed.as_ref().is_some_and(|listed| !listed.contains(&own))
        {
            return Err(Retry::NodeLost);
        }
        let is_first = listed.as_ref().is_some_and(|listed| !listed.iter().any(|other| other.blocks(&own)));
        Ok(Self { contender, listing, listed, is_first })
    }

    pub(crate) async fn turn(mut self, round: &Round<'_>) -> Step<Contender> {
        if self.is_first {
            self.contender.hold(&self.listing);
            return Ok(self.contender);
        }
        round.begin_waiting();
        self.contender.wait(&self.listing, self.listed);
        self.contender.state.turn().await;
        if self.contender.state.is_alive()? { Ok(self.contender) } else { Err(Retry::NodeLost) }
    }
}

impl Place {
    pub(crate) fn entrance(&self, round: &Round<'_>) -> Result<Enqueue> {
        let lists = round.mode != WaitMode::Wait || self.directory.local_contenders() < OWN_LISTINGS;
        Ok(Enqueue::new(&self.directory, self.role.marker(), &self.data, 1, round.session)?.listing(lists))
    }

    async fn take(&self, round: &Round<'_>) -> Step<Contender> {
        let mut entrance = self.entrance(round)?;
        enter(&round.client(), &mut [&mut entrance]).await?;
        let arrival = Arrival::of(entrance)?;
        if arrival.is_first || round.mode == WaitMode::Wait {
            arrival.turn(round).await
        } else {
            round.withdraw([arrival.contender]).await
        }
    }
}

impl Part {
    /// The directory at the path that the user gave.
    pub(crate) fn home(&self) -> &Arc<Directory> {
        match self {
            Self::Place(place) => &place.directory,
            Self::Permits(permits) => &permits.layout.home,
        }
    }

    pub(crate) fn is_exclusive(&self) -> bool {
        match self {
            Self::Place(place) => place.role.is_exclusive(),
            Self::Permits(permits) => permits.is_exclusive,
        }
    }

    async fn take(&self, round: &Round<'_>) -> Step<Vec<Contender>> {
        match self {
            Self::Place(place) => Ok(vec![place.take(round).await?]),
            Self::Permits(permits) => Box::pin(permits.take(round)).await,
        }
    }
}

/// Tries all parts at once, and keeps those before the first that is busy. So whoever waits for a part holds
/// only earlier ones, as if they had been taken one by one.
async fn take_free(parts: &[Part], round: &Round<'_>) -> Step<Vec<Vec<Contender>>> {
    let glances = parts
        .iter()
        .map(|part| async move { part.take(&round.for_member(part, WaitMode::Probe)).await })
        .collect::<Vec<_>>();
    join_all(glances).await.into_iter().take_while(|taken| !matches!(taken, Err(Retry::Busy))).collect()
}

/// Waits for a lease of the round's session, and makes sure of nodes that were last seen too long ago.
async fn lease(taken: &[Vec<Contender>], round: &Round<'_>) -> Step<SessionLease> {
    let first = taken.iter().flatten().next().ok_or(Retry::NodeLost)?;
    let check = |contender: &Contender| round.client().transaction().requiring(contender.path()).commit();
    let stale = taken.iter().flatten().filter(|contender| contender.is_stale());
    join_all(stale.map(check).collect::<Vec<_>>())
        .await
        .into_iter()
        .try_for_each(|checked| checked.map(drop))?;
    loop {
        match first.keeper.current() {
            Some(lease) if lease.session_id() == round.session => return Ok(lease),
            Some(_) => return Err(Retry::NodeLost),
            // The lease ran out, and the session may have lived on. A write renews it, as a rule.
            None => check(first).await?,
        };
        let heartbeat = round.eager.session_timeout() / 6;
        tokio::time::timeout(heartbeat, first.keeper.lease()).await.ok().transpose()?;
    }
}

async fn take_all(parts: &[Part], round: &Round<'_>) -> Step<Hold> {
    // Two callers who do not wait could each get a part at once, and then both give up.
    let may_glance = parts.len() > 1 && round.mode == WaitMode::Wait;
    let mut taken = if may_glance { Box::pin(take_free(parts, round)).await? } else { Vec::new() };
    for part in parts.iter().skip(taken.len()) {
        let member = (parts.len() > 1).then(|| round.for_member(part, round.mode));
        match part.take(member.as_ref().unwrap_or(round)).await {
            Err(Retry::Busy) => return round.withdraw(taken.into_iter().rev().flatten()).await,
            contenders => taken.push(contenders?),
        }
    }
    let lease = lease(&taken, round).await?;
    let mut taken = parts.iter().zip(taken);
    let hold = Hold::new(taken.next().ok_or(Retry::NodeLost)?, taken, lease);
    for contender in &hold.contenders {
        contender.state.is_alive()?;
    }
    if hold.grant.state.remaining().is_ok() { Ok(hold) } else { Err(Retry::NodeLost) }
}

/// `None` if somebody is in the way and `mode` does not wait.
pub(crate) async fn acquire(home: &Directory, parts: &[Part], mode: WaitMode) -> Result<Option<Hold>> {
    let (eager, has_waited) = (home.client.as_one_call(), AtomicBool::new(mode == WaitMode::Forever));
    let mode = if mode == WaitMode::Forever { WaitMode::Wait } else { mode };
    let rounds = async {
        loop {
            let connecting = if has_waited.load(Ordering::Relaxed) { patient(&eager) } else { eager.clone() };
            let session = connecting.wait_connected().await?;
            let round = Round { session, mode, eager: eager.clone(), has_waited: &has_waited };
            match take_all(parts, &round).await {
                Ok(hold) => return Ok(Some(hold)),
                Err(Retry::Busy) => return Ok(None),
                Err(Retry::Failed(error)) => return Err(error),
                Err(Retry::NodeLost) if has_waited.load(Ordering::Relaxed) => {}
                Err(Retry::NodeLost) => {
                    let is_same_session = eager.session_id() == Some(session);
                    let cause =
                        if is_same_session { ErrorKind::RequiredNodeGone } else { ErrorKind::SessionLost };
                    eager.back_off(failure("acquire", &home.path, cause)).await?;
                }
            }
        }
    };
    // Whatever a lost create did is undone, so its outcome is no concern of the caller's.
    rounds.await.map_err(|error: Error| match error.path() {
        Some(_) if !error.is_outcome_unknown() => error,
        _ => failure("acquire", &home.path, error.kind().clone()),
    })
}
