//! Every choice of the queue that affects only cost: what to read, how far to look ahead, which directories to
//! create in advance, and who keeps a lease. A wrong choice here costs requests or time. It cannot give the lock
//! to a second holder, because `state` grants only on what the server has answered.

use std::time::Duration;

use tokio::time::Instant;

use super::names::{Role, SequenceNode};
use super::state::{Event, QueueState};

/// How many waiters of one client have a node in one queue. Further ones wait in memory.
pub(super) const MAX_WAITERS_WITH_NODES: usize = 128;

/// Waiters in memory get their nodes this many at a time. Their nodes then follow each other in the queue, so the
/// lock passes among them with no reads.
pub(super) const WAITERS_PER_REFILL: usize = 64;

/// From this many waiters of one client on, the first does not look ahead, which saves a request and costs its
/// hand-over a round trip. The few requests pay for a last, small refill, so a grant stays within four.
const NEARLY_FULL: usize = MAX_WAITERS_WITH_NODES - 8;

/// How long a holder that did not wait goes without a watch on its node. A shorter hold never sets one, and its
/// release finds out whether the node was still there.
pub(super) const WATCH_DELAY: Duration = Duration::from_millis(200);

/// How many holders of one client get their watches at each check of the inboxes, which is ten times a second.
pub(super) const MAX_WATCHER_STARTS: usize = 256;

/// The longest that a holder's node goes unread while its watch has to wait. It leaves half of the second in which a
/// delete must be noticed for the probe, and for the watcher's read after it.
pub(super) const PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// How long a lock must go unused before the directories that this client created for it are removed.
pub(super) const DISUSE: Duration = Duration::from_secs(1);

/// From this many contenders of one client in a directory on, further waiters share the watcher's listings.
const OWN_LISTINGS: usize = 8;

/// From this many directories with contenders on, a client saves requests at the risk of a round trip.
const MANY_QUEUES: usize = 4;

/// A waiter keeps a lease while at most this many nodes are ahead of it.
const NEAR_FRONT: usize = 2;

/// The most nodes that are probed at once, which is as many as share one request.
pub(super) const MAX_PROBES: usize = 256;

/// The most bytes of data in a holder's node that is probed. A full request of probes then has a reply of under
/// 100 KiB.
pub(super) const MAX_PROBED_DATA: usize = 256;

/// Probing a node moves about as many bytes as this many names in a listing.
const NAMES_PER_PROBE: usize = 2;

const MAX_WATCHES_PER_ROUND_TRIP: usize = 4096;

/// How many nodes beyond twice the last listing may pile up in the view before it is replaced.
const VIEW_SLACK: usize = 64;

/// What a client knows when a contender is about to join a queue.
#[derive(Debug)]
pub(super) struct EnqueueFacts {
    /// Whether the caller will wait if somebody is ahead.
    pub(super) waits: bool,
    /// The client's other contenders in the directory.
    pub(super) local_contenders: usize,
    /// The number of directories in which the client has contenders; see [`recent_queues`].
    pub(super) local_queues: usize,
    /// Whether the client has sent a contender to this directory since it last went unused.
    pub(super) was_used_lately: bool,
    /// How many nodes, from the directory upwards, the handle expects to be missing.
    pub(super) missing_levels: usize,
    /// Whether the client's last attempt to create a lock's directory succeeded.
    pub(super) last_directory_was_new: bool,
}

/// What is read behind the create of a contender's node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DirectoryRead {
    /// Nothing. Unless the node is the first child of a new directory, another round trip follows.
    Nothing,
    /// The names alone, which can share a request with other reads.
    Names,
    /// The names and the directory's stat. The stat lets the contender share its client's watcher.
    NamesAndStat,
    /// The same, with a watch on the children.
    WatchedNames,
    /// The stat alone. The watcher lists the directory when it needs to.
    Stat,
    /// The same, taken from a read of the data. Contenders that send it side by side share one request.
    SharedStat,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct EnqueuePlan {
    /// How many nodes to create before the contender's, from the directory upwards.
    pub(super) levels: usize,
    pub(super) read: DirectoryRead,
    /// Whether the creates may share a transaction with other calls.
    pub(super) is_batched: bool,
}

/// Returns the number of a client's queues to plan by, given the one that its last contender was planned by.
///
/// Tasks whose releases shared a transaction come back together, and the first of them finds no other queue. Its
/// listing would split their next transaction. So the number falls by only one for each contender.
pub(super) fn recent_queues(before: usize, present: usize) -> usize {
    present.max(before.saturating_sub(1)).min(2 * MANY_QUEUES)
}

/// Plans the first round trip of a contender.
///
/// A handle's first use also creates the lock's own directory, and a later use creates what the handle found
/// missing the time before. A needless create is refused. That costs the ensemble a write, and would cost a shared
/// transaction a round trip, so a create that is likely to be refused goes alone.
pub(super) fn plan_enqueue(facts: &EnqueueFacts) -> EnqueuePlan {
    let levels = if facts.was_used_lately { 0 } else { facts.missing_levels };
    let expects_new_directory = levels > 0 && facts.last_directory_was_new;
    let read = match facts.local_contenders {
        0 if expects_new_directory && facts.local_queues >= MANY_QUEUES => DirectoryRead::Nothing,
        0 => DirectoryRead::Names,
        OWN_LISTINGS.. if facts.waits => DirectoryRead::Stat,
        _ => DirectoryRead::NamesAndStat,
    };
    EnqueuePlan {
        levels,
        read,
        is_batched: facts.local_contenders == 0 && (levels == 0 || expects_new_directory),
    }
}

/// The reads of one round trip of the watcher.
#[derive(Debug, Default)]
pub(super) struct ReadPlan {
    /// Nodes to read with a watch.
    pub(super) watches: Vec<SequenceNode>,
    /// Nodes to read without one, to learn whether they are gone.
    pub(super) probes: Vec<SequenceNode>,
    pub(super) lists: bool,
}

/// Chooses the reads of one watcher.
#[derive(Debug, Default)]
pub(super) struct Planner {
    last_listing_length: usize,
    /// The waiter that was first when a node in the view went. Its other blockers have probably gone too.
    moved_for: Option<SequenceNode>,
}

impl Planner {
    /// Takes note of an event that is about to be applied to `state`.
    pub(super) fn observe(&mut self, event: &Event, state: &QueueState) {
        match event {
            Event::Listed(listing) | Event::WaiterJoined { listing: Some(listing), .. } => {
                self.last_listing_length = listing.len();
            }
            Event::Deleted(node) if state.contains(node) => self.moved_for = state.waiters().next().cloned(),
            _ => {}
        }
    }

    /// Returns what to read next, if anything. `has_missed_nothing` is false from a disconnect until the next
    /// connection has answered a read.
    pub(super) fn plan(
        &mut self,
        state: &mut QueueState,
        has_missed_nothing: bool,
        now: Instant,
    ) -> Option<ReadPlan> {
        let mut plan = match state.waiters().next() {
            Some(first) => self.plan_for(first, state, has_missed_nothing),
            None => ReadPlan::default(),
        };
        self.moved_for = None;
        while plan.watches.len() < MAX_WATCHES_PER_ROUND_TRIP
            && let Some(member) = state.take_due_watch(now)
        {
            plan.watches.push(member);
        }
        (plan.lists || !plan.watches.is_empty() || !plan.probes.is_empty()).then_some(plan)
    }

    /// A waiter watches only its nearest blockers, so a release notifies a fixed number of sessions.
    fn plan_for(&self, first: &SequenceNode, state: &QueueState, has_missed_nothing: bool) -> ReadPlan {
        let listing = ReadPlan { lists: true, ..ReadPlan::default() };
        if !state.is_covered(first)
            || (!has_missed_nothing && state.is_unblocked(first))
            || state.other_count() > 2 * self.last_listing_length + VIEW_SLACK
        {
            return listing;
        }

        // A mutex's waiter also watches the second nearest node. When that goes, it checks the rest of the queue
        // while the nearest has the lock, and so needs no read when its own turn comes.
        let looks_ahead =
            matches!(first.role, Role::Mutex | Role::Latch) && state.waiter_count() < NEARLY_FULL;
        let reach = if looks_ahead { 2 } else { 1 };
        let is_unwatched = |node: &&SequenceNode| !state.is_watched(node);
        let watches: Vec<_> = state.other_blockers(first).take(reach).filter(is_unwatched).cloned().collect();
        if watches.iter().any(SequenceNode::is_placeholder) {
            return listing;
        }
        if watches.is_empty() || self.moved_for.as_ref() != Some(first) {
            return ReadPlan { watches, ..ReadPlan::default() };
        }

        // The remaining blockers have probably gone. One request finds out, by probing them or by a listing.
        let affordable = MAX_PROBES.min(self.last_listing_length / NAMES_PER_PROBE).max(reach);
        let probes: Vec<_> =
            state.other_blockers(first).filter(is_unwatched).take(affordable + 1).cloned().collect();
        // A writer that has gone may have left a reader in its place, which only a listing shows.
        let needs_listing = |node: &SequenceNode| {
            node.is_placeholder() || (node.role == Role::Writer && first.role.is_exclusive())
        };
        // If the next waiter is going to need a listing, this one can share it.
        let is_listing_due = state.waiters().nth(1).is_some_and(|next| !state.is_covered(next));
        if probes.len() == 1 {
            ReadPlan { watches, ..ReadPlan::default() }
        } else if is_listing_due || probes.len() > affordable || probes.iter().any(needs_listing) {
            listing
        } else {
            ReadPlan { probes, ..ReadPlan::default() }
        }
    }
}

/// Whether the first waiter is so near the front that its client should keep a lease, which costs the ensemble a
/// transaction for each heartbeat. Any other waiter would have to get a lease when its turn comes.
pub(super) fn keeps_lease(state: &QueueState) -> bool {
    state
        .waiters()
        .next()
        .is_some_and(|first| state.is_covered(first) && state.nodes_ahead(first).nth(NEAR_FRONT).is_none())
}
