//! One client's picture of a queue: who is ahead of its first waiter, and what must be read to find out.
//!
//! The picture errs on one side only. Up to the counter `covered` it has every node that can still matter, and
//! perhaps some that are gone. New nodes get higher counters, so a waiter with no blocker in it has none at all.
//! A queue is fair, so if the first waiter is blocked all later ones are, and only the first is ever looked at.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;
use zk_client::Error;

use super::watcher::ActiveWatch;
use super::{NodeState, Role, SequenceNode};
use crate::LockLost;

/// A request costs about as much as this many names in a listing.
const NAMES_PER_REQUEST: usize = 16;

const MAX_WATCHES_PER_FLIGHT: usize = 4096;

/// How many nodes beyond twice the last listing may pile up in the picture before it is taken afresh.
const SLACK: usize = 64;

/// A contender of this client.
#[derive(Debug)]
pub(super) struct Member {
    state: NodeState,
    watch: Option<ActiveWatch>,
}

impl Member {
    pub(super) fn new(state: NodeState) -> Self {
        Self { state, watch: None }
    }
}

/// Also when the watcher's runtime goes away: nobody may rely on a node that nobody watches.
impl Drop for Member {
    fn drop(&mut self) {
        self.state.end(LockLost::Unwatched, None);
    }
}

#[derive(Debug, Default)]
struct NodeSet {
    all: BTreeSet<SequenceNode>,
    exclusive: BTreeSet<SequenceNode>,
}

impl NodeSet {
    fn insert(&mut self, rank: SequenceNode) {
        if rank.role.is_exclusive() {
            self.exclusive.insert(rank.clone());
        }
        self.all.insert(rank);
    }

    fn remove(&mut self, rank: &SequenceNode) -> bool {
        self.exclusive.remove(rank);
        self.all.remove(rank)
    }

    /// The nearest first.
    fn blockers<'a>(&'a self, waiter: &SequenceNode) -> impl Iterator<Item = &'a SequenceNode> + use<'a> {
        if waiter.role.is_exclusive() { &self.all } else { &self.exclusive }.range(..waiter).rev()
    }
}

/// The reads of one flight.
#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) watches: Vec<SequenceNode>,
    pub(super) lists: bool,
}

#[derive(Debug, Default)]
pub(super) struct QueueState {
    members: BTreeMap<SequenceNode, Member>,
    ours: NodeSet,
    waiting: BTreeSet<SequenceNode>,
    /// Members whose node is to be watched, and from when.
    unwatched: BTreeSet<(Instant, SequenceNode)>,
    others: NodeSet,
    blocker_watches: BTreeMap<SequenceNode, ActiveWatch>,
    covered: Option<i64>,
    /// The length of the last listing.
    listed: usize,
    /// Another's node has gone, so those ahead of it have probably gone too.
    has_moved: bool,
}

impl QueueState {
    pub(super) fn add_holder(&mut self, rank: SequenceNode, member: Member, watch_at: Instant) {
        self.forget(&rank);
        self.unwatched.insert((watch_at, rank.clone()));
        self.ours.insert(rank.clone());
        self.members.insert(rank, member);
    }

    /// The waiter's own listing can be older than the picture, so it adds to it and removes nothing.
    pub(super) fn add_waiter(
        &mut self,
        rank: SequenceNode,
        member: Member,
        listed: Option<Vec<SequenceNode>>,
    ) {
        self.add_holder(rank.clone(), member, Instant::now());
        if let Some(listed) = listed {
            self.listed = listed.len();
            let known = self.covered;
            self.learn(listed.into_iter().filter(|other| Some(other.sequence) > known), rank.sequence);
        }
        self.waiting.insert(rank);
    }

    fn learn(&mut self, listed: impl Iterator<Item = SequenceNode>, up_to: i64) {
        for other in listed.filter(|other| other.sequence <= up_to && !self.members.contains_key(other)) {
            self.others.insert(other);
        }
        self.covered = self.covered.max(Some(up_to));
    }

    /// A listing replaces the picture, and speaks only for what is ahead of a member that it shows.
    pub(super) fn on_listing(&mut self, listed: Vec<SequenceNode>) {
        self.listed = listed.len();
        let shown = listed.iter().filter(|rank| self.members.contains_key(rank));
        let Some(up_to) = shown.map(|rank| rank.sequence).max() else { return };
        (self.others, self.covered) = Default::default();
        self.learn(listed.into_iter(), up_to);
        self.blocker_watches.retain(|other, _| self.others.all.contains(other));
    }

    fn forget(&mut self, other: &SequenceNode) -> bool {
        self.blocker_watches.remove(other);
        self.others.remove(other)
    }

    fn dismiss(&mut self, rank: &SequenceNode) -> Option<Member> {
        self.ours.remove(rank);
        self.waiting.remove(rank);
        self.members.remove(rank)
    }

    /// A member has given its node up. If it `lingers`, it blocks until it is seen deleted.
    pub(super) fn on_leave(&mut self, rank: SequenceNode, lingers: bool) {
        if let Some(watch) = self.dismiss(&rank).and_then(|mut member| member.watch.take()) {
            watch.keep_until_fired();
        }
        if lingers {
            self.others.insert(rank);
        }
    }

    pub(super) fn on_deleted(&mut self, rank: &SequenceNode) {
        let member = self.dismiss(rank).inspect(|member| member.state.end(LockLost::NodeDeleted, None));
        if self.forget(rank) || member.is_some() {
            self.has_moved = true;
            rank.possible_heir().into_iter().for_each(|heir| self.others.insert(heir));
        }
    }

    /// A write to the node has used up its watch.
    pub(super) fn on_written(&mut self, rank: SequenceNode) {
        self.blocker_watches.remove(&rank);
        if let Some(member) = self.members.get_mut(&rank) {
            member.watch = None;
            self.unwatched.insert((Instant::now(), rank));
        }
    }

    pub(super) fn on_watched(&mut self, rank: SequenceNode, watch: ActiveWatch, is_revoked: bool) {
        if let Some(member) = self.members.get_mut(&rank) {
            member.watch = Some(watch);
            if is_revoked {
                member.state.revoke();
            }
        } else if self.others.all.contains(&rank) {
            self.blocker_watches.insert(rank, watch);
        }
    }

    /// A read was refused for good. It stops the member that it was about, or else the first waiter.
    pub(super) fn on_refusal(&mut self, about: Option<&SequenceNode>, error: Error) {
        let member = about.filter(|rank| self.members.contains_key(rank));
        if let Some(rank) = member.or(self.waiting.first()).cloned() {
            self.dismiss(&rank).inspect(|member| member.state.end(LockLost::Unwatched, Some(error)));
            self.others.insert(rank);
        }
    }

    pub(super) fn end(&self, reason: LockLost) {
        self.members.values().for_each(|member| member.state.end(reason, None));
    }

    fn is_clear(&self, waiter: &SequenceNode) -> bool {
        Some(waiter.sequence) <= self.covered
            && self.ours.blockers(waiter).chain(self.others.blockers(waiter)).next().is_none()
    }

    /// Gives their turn to those whom nobody blocks. A waiter whose own node was deleted holds up nobody, so
    /// its watch must be in place and silent, on a connection that `has_missed_nothing`.
    pub(super) fn advance(&mut self, has_missed_nothing: impl Fn() -> bool) {
        self.cover_neighbours();
        while let Some(first) = self.waiting.first().filter(|first| self.is_clear(first))
            && let Some(member) = self.members.get(first)
            && member.watch.as_ref().is_some_and(ActiveWatch::is_silent)
            && has_missed_nothing()
        {
            member.state.give_turn();
            self.waiting.pop_first();
        }
        if self.waiting.is_empty() {
            (self.others, self.blocker_watches, self.covered) = Default::default();
        }
    }

    /// Nobody can be between consecutive counters.
    fn cover_neighbours(&mut self) {
        let Some(covered) = &mut self.covered else { return };
        let start = SequenceNode { sequence: *covered + 1, role: Role::Reader, name: "".into() };
        for rank in self.ours.all.range(start..) {
            if rank.sequence > *covered + 1 {
                break;
            }
            *covered = rank.sequence;
        }
    }

    pub(super) fn next_watch_at(&self) -> Option<Instant> {
        self.unwatched.first().map(|(at, _)| *at)
    }

    /// What to read next, if anything.
    pub(super) fn plan(&mut self, has_missed_nothing: bool) -> Option<Plan> {
        let mut plan = self.plan_for_first_waiter(has_missed_nothing).unwrap_or_default();
        self.has_moved = false;
        let now = Instant::now();
        while plan.watches.len() < MAX_WATCHES_PER_FLIGHT
            && self.next_watch_at().is_some_and(|at| at <= now)
            && let Some((_, rank)) = self.unwatched.pop_first()
        {
            plan.watches.extend(self.members.contains_key(&rank).then_some(rank));
        }
        (plan.lists || !plan.watches.is_empty()).then_some(plan)
    }

    fn plan_for_first_waiter(&self, has_missed_nothing: bool) -> Option<Plan> {
        let first = self.waiting.first()?;
        let unwatched = |rank: &&SequenceNode| !self.blocker_watches.contains_key(rank);
        // Watching the second nearest too lets a waiter clear up the rest while the nearest has the lock.
        let reach = if matches!(first.role, Role::Mutex | Role::Latch) { 2 } else { 1 };
        let mut watches: Vec<_> =
            self.others.blockers(first).take(reach).filter(unwatched).cloned().collect();
        let mut lists = Some(first.sequence) > self.covered
            || (!has_missed_nothing && self.is_clear(first))
            || self.others.all.len() > 2 * self.listed + SLACK;
        if self.has_moved && !watches.is_empty() {
            // In a long queue, asking after a few nodes is cheaper than a listing.
            let affordable = 1 + self.listed / NAMES_PER_REQUEST;
            watches = self.others.blockers(first).filter(unwatched).take(affordable + 1).cloned().collect();
            lists |= watches.len() > affordable;
        }
        if lists || watches.iter().any(SequenceNode::is_possible_heir) {
            return Some(Plan { watches: Vec::new(), lists: true });
        }
        Some(Plan { watches, lists })
    }
}
