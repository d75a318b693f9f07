//! Decides which of a client's waiters get the lock. It does no I/O and reads no clock: events go in, and
//! actions come out.
//!
//! Its view of the queue errs on one side only. Up to the sequence number `covered` it has every node that can
//! still block a waiter, and perhaps some that are gone. New nodes get higher numbers, so a waiter with no blocker
//! in the view has none on the server. The one exception is the reader that a downgrade puts in a writer's place,
//! so a deleted writer leaves a placeholder that only a listing removes.
//!
//! The queue is fair: if the first waiter is blocked, so are all later ones. Only the first is ever examined.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::names::{Role, SequenceNode};

/// Something that happened. A *member* is a contender of this client.
#[derive(Debug, Clone)]
pub(super) enum Event {
    /// A member holds the lock without having waited. Its node is to be watched from `watch_at` on.
    HolderJoined { node: SequenceNode, watch_at: Instant },
    /// A member has to wait. `listing` is the queue at some time after its node was created, if it asked.
    WaiterJoined { node: SequenceNode, listing: Option<Vec<SequenceNode>>, now: Instant },
    /// A member has given up its node. With `blocks_until_deleted`, others must still see it go.
    Left { node: SequenceNode, blocks_until_deleted: bool },
    /// The directory was listed.
    Listed(Vec<SequenceNode>),
    /// Reads without a watch found these nodes gone.
    FoundGone(Vec<SequenceNode>),
    /// The node exists, and is now watched.
    Watched(SequenceNode),
    /// A write to the node has used up its watch.
    Written { node: SequenceNode, now: Instant },
    /// The node is gone, as its watch or the read that was to set one says.
    Deleted(SequenceNode),
    /// The server refused for good to let this node be read, or with `None`, the directory.
    Refused(Option<SequenceNode>),
}

/// Something that the watcher has to do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Action {
    /// Tell this waiter that it has the lock.
    Grant(SequenceNode),
    /// Tell this member that its node was deleted.
    ReportDeleted(SequenceNode),
    /// Tell this member that it cannot go on, because of the refusal just reported.
    ReportRefused(SequenceNode),
    /// Remove the watch on this node.
    Unwatch(SequenceNode),
}

/// Nodes in the order of the queue.
#[derive(Debug, Default)]
struct NodeSet {
    all: BTreeSet<SequenceNode>,
    exclusive: BTreeSet<SequenceNode>,
}

impl NodeSet {
    fn insert(&mut self, node: SequenceNode) {
        if node.role.is_exclusive() {
            self.exclusive.insert(node.clone());
        }
        self.all.insert(node);
    }

    fn remove(&mut self, node: &SequenceNode) -> bool {
        self.exclusive.remove(node);
        self.all.remove(node)
    }

    fn contains(&self, node: &SequenceNode) -> bool {
        self.all.contains(node)
    }

    /// The nodes that block `waiter`, the nearest first.
    fn blockers<'a>(&'a self, waiter: &SequenceNode) -> impl Iterator<Item = &'a SequenceNode> + use<'a> {
        let candidates = if waiter.role.is_exclusive() { &self.all } else { &self.exclusive };
        candidates.range(..waiter).rev()
    }
}

/// One client's view of one queue.
#[derive(Debug, Default)]
pub(super) struct QueueState {
    members: NodeSet,
    /// The members that do not have the lock yet.
    waiters: BTreeSet<SequenceNode>,
    /// The nodes of other clients, and former members that block until they are deleted.
    others: NodeSet,
    /// The highest sequence number up to which `members` and `others` miss no blocker.
    covered: Option<i64>,
    watched: BTreeSet<SequenceNode>,
    /// The members whose nodes are still to be watched, and from when.
    watches_due: BTreeSet<(Instant, SequenceNode)>,
    actions: Vec<Action>,
}

/// # Events and actions
impl QueueState {
    pub(super) fn apply(&mut self, event: Event) -> Vec<Action> {
        match event {
            Event::HolderJoined { node, watch_at } => self.add_member(node, watch_at),
            Event::WaiterJoined { node, listing, now } => self.add_waiter(node, listing, now),
            Event::Left { node, blocks_until_deleted } => {
                self.remove_member(&node);
                if blocks_until_deleted {
                    self.others.insert(node);
                }
            }
            Event::Listed(listing) => self.replace_view(listing),
            Event::FoundGone(nodes) => {
                for node in nodes {
                    self.on_deleted(node);
                }
            }
            Event::Watched(node) if self.contains(&node) => {
                self.watched.insert(node);
            }
            Event::Watched(node) => self.actions.push(Action::Unwatch(node)),
            Event::Written { node, now } => {
                self.unwatch(&node);
                if self.members.contains(&node) {
                    self.watches_due.insert((now, node));
                }
            }
            Event::Deleted(node) => self.on_deleted(node),
            Event::Refused(node) => self.on_refused(node),
        }
        std::mem::take(&mut self.actions)
    }

    /// Grants the lock to the waiters that nobody blocks.
    ///
    /// A waiter whose own node was deleted blocks nobody, so another client may have the lock by now. Therefore
    /// its node must be watched, and `is_watch_silent` must say that the server reported no change to that node
    /// before the events that were applied here.
    pub(super) fn grant(&mut self, is_watch_silent: impl Fn(&SequenceNode) -> bool) -> Vec<Action> {
        self.cover_consecutive_members();
        while let Some(first) = self.waiters.first()
            && self.is_unblocked(first)
            && self.watched.contains(first)
            && is_watch_silent(first)
        {
            self.actions.push(Action::Grant(first.clone()));
            self.waiters.pop_first();
        }
        // With nobody waiting, other nodes are not worth their watches. A view without them covers nothing.
        if self.waiters.is_empty() && !self.others.all.is_empty() {
            self.covered = None;
            for other in std::mem::take(&mut self.others).all {
                self.unwatch(&other);
            }
        }
        std::mem::take(&mut self.actions)
    }

    /// Returns the next member whose node is to be watched by `now`. The caller must set that watch.
    pub(super) fn take_due_watch(&mut self, now: Instant) -> Option<SequenceNode> {
        while self.next_watch_at()? <= now {
            let (_, node) = self.watches_due.pop_first()?;
            if self.members.contains(&node) {
                return Some(node);
            }
        }
        None
    }

    fn add_member(&mut self, node: SequenceNode, watch_at: Instant) {
        // A listing may have shown the node before its owner got here.
        self.others.remove(&node);
        self.unwatch(&node);
        self.watches_due.insert((watch_at, node.clone()));
        self.members.insert(node);
    }

    /// The waiter's own listing can be older than the view, so it only adds what the view does not cover.
    fn add_waiter(&mut self, node: SequenceNode, listing: Option<Vec<SequenceNode>>, now: Instant) {
        self.add_member(node.clone(), now);
        if let Some(mut listing) = listing {
            listing.retain(|other| !self.is_covered(other));
            self.cover(listing, node.sequence);
        }
        self.waiters.insert(node);
    }

    /// A listing is complete only up to a member that it shows: that node proves that it is of the right
    /// directory, and that all lower sequence numbers had been given out.
    fn replace_view(&mut self, listing: Vec<SequenceNode>) {
        let shown = listing.iter().filter(|node| self.members.contains(node));
        let Some(up_to) = shown.map(|node| node.sequence).max() else { return };
        let before = std::mem::take(&mut self.others);
        self.covered = None;
        self.cover(listing, up_to);
        for gone in before.all {
            if !self.others.contains(&gone) {
                self.unwatch(&gone);
            }
        }
    }

    fn cover(&mut self, listing: Vec<SequenceNode>, up_to: i64) {
        for node in listing {
            if node.sequence <= up_to && !self.members.contains(&node) {
                self.others.insert(node);
            }
        }
        self.covered = self.covered.max(Some(up_to));
    }

    /// No node can lie between two consecutive sequence numbers, so a member that follows the covered range
    /// extends it.
    fn cover_consecutive_members(&mut self) {
        let Some(covered) = &mut self.covered else { return };
        let start = SequenceNode { sequence: *covered + 1, role: Role::Reader, name: "".into() };
        for member in self.members.all.range(start..) {
            if member.sequence > *covered + 1 {
                break;
            }
            *covered = member.sequence;
        }
    }

    fn remove_member(&mut self, node: &SequenceNode) -> bool {
        self.unwatch(node);
        self.waiters.remove(node);
        self.members.remove(node)
    }

    fn unwatch(&mut self, node: &SequenceNode) {
        if self.watched.remove(node) {
            self.actions.push(Action::Unwatch(node.clone()));
        }
    }

    fn on_deleted(&mut self, node: SequenceNode) {
        let was_member = self.remove_member(&node);
        let was_other = self.others.remove(&node);
        if (was_member || was_other)
            && let Some(placeholder) = node.downgrade_placeholder()
        {
            self.others.insert(placeholder);
        }
        if was_member {
            self.actions.push(Action::ReportDeleted(node));
        }
    }

    /// Stops the member that the read was about, or else the first waiter, on whose behalf it was sent.
    fn on_refused(&mut self, node: Option<SequenceNode>) {
        let member = node.filter(|node| self.members.contains(node));
        if let Some(stopped) = member.or_else(|| self.waiters.first().cloned()) {
            self.remove_member(&stopped);
            self.others.insert(stopped.clone());
            self.actions.push(Action::ReportRefused(stopped));
        }
    }
}

/// # Questions
impl QueueState {
    /// The members that wait, in the order of the queue.
    pub(super) fn waiters(&self) -> impl Iterator<Item = &SequenceNode> {
        self.waiters.iter()
    }

    pub(super) fn waiter_count(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn contains(&self, node: &SequenceNode) -> bool {
        self.members.contains(node) || self.others.contains(node)
    }

    /// Whether the view has every node that can block this one.
    pub(super) fn is_covered(&self, node: &SequenceNode) -> bool {
        Some(node.sequence) <= self.covered
    }

    pub(super) fn is_unblocked(&self, waiter: &SequenceNode) -> bool {
        self.is_covered(waiter)
            && self.members.blockers(waiter).next().is_none()
            && self.others.blockers(waiter).next().is_none()
    }

    pub(super) fn is_watched(&self, node: &SequenceNode) -> bool {
        self.watched.contains(node)
    }

    /// The blockers of `waiter` that are not members, the nearest first.
    pub(super) fn other_blockers<'a>(
        &'a self,
        waiter: &SequenceNode,
    ) -> impl Iterator<Item = &'a SequenceNode> + use<'a> {
        self.others.blockers(waiter)
    }

    /// Every node in the view that is ahead of this one, whether or not it blocks it.
    pub(super) fn nodes_ahead<'a>(
        &'a self,
        node: &SequenceNode,
    ) -> impl Iterator<Item = &'a SequenceNode> + use<'a> {
        self.members.all.range(..node).chain(self.others.all.range(..node))
    }

    pub(super) fn other_count(&self) -> usize {
        self.others.all.len()
    }

    pub(super) fn next_watch_at(&self) -> Option<Instant> {
        self.watches_due.first().map(|(at, _)| *at)
    }
}
