//! Taking a place in one queue, and waiting for its turn.

use std::sync::Arc;

use tokio::time::Instant;
use zk_client::{Bytes, ErrorKind};

use super::round::{Retry, Round, Step, WaitMode};
use crate::lock::queue::{
    Contender, Directory, Enqueue, LocalQueue, Role, SequenceNode, WaiterSlot, enqueue,
};
use crate::steps::failure;

/// A place in the queue of one directory, not yet taken.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub(crate) directory: Arc<Directory>,
    pub(crate) role: Role,
    pub(crate) data: Bytes,
}

impl Place {
    pub(super) async fn take(&self, round: &Round<'_>) -> Step<Contender> {
        let queue = LocalQueue::of(&self.directory);
        let slot = waiter_slot(&queue, round, self.role.is_exclusive()).await?;
        let marker = self.role.marker();
        let mut entry =
            Enqueue::contender(&self.directory, &queue, marker, &self.data, round.session, round.waits())?;
        if slot.as_ref().is_some_and(|slot| slot.is_refill) {
            entry.share_stat();
        }
        enqueue(&round.client(), &mut [&mut entry]).await?;
        let arrival = Arrival::of(entry)?;
        if arrival.is_unblocked || round.waits() {
            arrival.turn(round).await
        } else {
            round.withdraw([arrival.contender]).await
        }
    }
}

/// Takes one of the slots that bound how many waiters of a client have nodes in one queue.
///
/// Only a caller who waits does so in memory. With no slot free, this client has waiters of its own, so an exclusive
/// try has failed already. A shared one may yet succeed, and goes on without a slot.
pub(super) async fn waiter_slot<'a>(
    queue: &'a LocalQueue,
    round: &Round<'_>,
    is_exclusive: bool,
) -> Step<Option<WaiterSlot<'a>>> {
    if let Some(slot) = queue.waiter_slots.try_take() {
        return Ok(Some(slot));
    }
    match round.mode {
        WaitMode::Wait | WaitMode::Forever => {
            round.begin_waiting();
            Ok(Some(queue.waiter_slots.take().await))
        }
        WaitMode::Try if !is_exclusive => Ok(None),
        WaitMode::Try | WaitMode::Probe => Err(Retry::Busy),
    }
}

/// A contender whose node has just been created, with what it saw of the queue.
pub(super) struct Arrival {
    pub(super) contender: Contender,
    /// Whether its listing showed nobody in its way.
    pub(super) is_unblocked: bool,
    /// `None` if it asked for no listing.
    pub(super) listing: Option<Vec<SequenceNode>>,
    directory_czxid: Option<i64>,
    asked_at: Instant,
}

/// The contenders among the children of `directory`, without those that this client has given up.
pub(super) fn contenders(directory: &Directory, names: &[String]) -> Vec<SequenceNode> {
    names
        .iter()
        .filter(|name| !directory.has_departed(name))
        .filter_map(|name| SequenceNode::parse(name))
        .collect()
}

impl Arrival {
    pub(super) fn of(entry: Enqueue) -> Step<Self> {
        let Enqueue { contenders: mut created, listing: seen, .. } = entry;
        let contender = created.pop().ok_or(Retry::NodeLost)?;
        let own = contender.sequence_node();
        let listing = seen.names.map(|names| contenders(&contender.directory, &names));
        if let Some(node) = listing.iter().flatten().chain([&own]).find(|node| node.has_overflowed()) {
            let problem = format!(
                "the directory's sequence number has overflowed at {:?}, so it gives no order; \
                 delete the directory while nobody holds the lock",
                node.name
            );
            return Err(failure("acquire", &contender.directory.path, ErrorKind::InvalidData(problem)).into());
        }
        // A directory that is younger than the node has replaced the one that numbered the node.
        let is_directory_replaced = seen.directory_czxid.is_some_and(|czxid| czxid > contender.czxid);
        if is_directory_replaced || listing.as_ref().is_some_and(|listing| !listing.contains(&own)) {
            return Err(Retry::NodeLost);
        }
        let is_unblocked =
            listing.as_ref().is_some_and(|listing| !listing.iter().any(|other| other.blocks(&own)));
        Ok(Self {
            contender,
            is_unblocked,
            listing,
            directory_czxid: seen.directory_czxid,
            asked_at: seen.asked_at,
        })
    }

    /// Hands the contender to the directory's watcher, as a waiter.
    pub(super) fn into_waiter(mut self) -> Contender {
        self.contender.join_as_waiter(self.directory_czxid, self.listing);
        self.contender
    }

    /// Hands the contender to the directory's watcher, and waits until nobody blocks it.
    pub(super) async fn turn(mut self, round: &Round<'_>) -> Step<Contender> {
        if self.is_unblocked {
            self.contender.join_as_holder(self.directory_czxid, self.asked_at);
            return Ok(self.contender);
        }
        round.begin_waiting();
        let mut waiter = self.into_waiter();
        if waiter.turn().await? { Ok(waiter) } else { Err(Retry::NodeLost) }
    }
}
