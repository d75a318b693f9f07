//! Random histories of one queue, played against a model of the server.
//!
//! The model has the directory and one ordered channel to the client. Replies and notifications are delivered
//! late, and a contender's own listing can reach the state machine long after it was taken.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use tokio::time::Instant;

use super::names::{Role, SequenceNode};
use super::planner::{Planner, ReadPlan, keeps_lease};
use super::state::{Action, Event, QueueState};

#[derive(Debug, Clone)]
enum Step {
    /// Another client creates a node.
    OtherJoins(Role),
    /// Another client's node is deleted, wherever it is in the queue.
    OtherLeaves(Index),
    /// The first node is deleted, if it is another client's.
    OtherReleases,
    /// Another client's writer that holds the lock puts a reader in its place.
    OtherDowngrades,
    /// A contender of ours creates its node, and may list the directory.
    WeCreate {
        role: Role,
        lists: bool,
    },
    /// One of those contenders is polled, and joins the state machine.
    WeJoin(Index),
    WeLeave {
        member: Index,
        blocks_until_deleted: bool,
    },
    /// The server applies the delete of a node that we have given up.
    OurDeleteArrives(Index),
    OperatorDeletes(Index),
    /// An operator deletes a node, and then all that are ahead of it.
    OperatorClearsUpTo(Index),
    OperatorWrites(Index),
    /// The server answers the reads that the planner asks for.
    Read,
    /// The client takes the next reply or notification.
    Deliver,
    /// The client takes a notification ahead of its turn, as the watcher's select can.
    DeliverEarly(Index),
    /// The client catches up with the server.
    Settle,
}

enum Delivery {
    Notification(Event),
    Reply(Vec<Event>),
}

struct Model {
    // The server.
    nodes: BTreeSet<SequenceNode>,
    next_sequence: i64,
    server_watches: BTreeSet<SequenceNode>,
    channel: VecDeque<Delivery>,
    // The client.
    state: QueueState,
    planner: Planner,
    now: Instant,
    is_reading: bool,
    joining: Vec<(SequenceNode, Option<Vec<SequenceNode>>)>,
    waiters: BTreeSet<SequenceNode>,
    holders: BTreeSet<SequenceNode>,
    deleting: Vec<SequenceNode>,
    /// The nodes that we have given up and that block nobody of ours.
    departed: BTreeSet<SequenceNode>,
    /// Nodes whose watch has fired at the client, although the state machine has not been told.
    fired: BTreeSet<SequenceNode>,
    /// The deleted nodes, in the order of their deletion.
    deleted: Vec<SequenceNode>,
    grants: usize,
}

fn is_ours(node: &SequenceNode) -> bool {
    node.name.starts_with("ours")
}

fn pick<'a>(nodes: impl IntoIterator<Item = &'a SequenceNode>, index: Index) -> Option<SequenceNode> {
    let nodes: Vec<_> = nodes.into_iter().collect();
    (!nodes.is_empty()).then(|| (*index.get(&nodes)).clone())
}

impl Model {
    fn new() -> Self {
        Self {
            nodes: BTreeSet::new(),
            next_sequence: 0,
            server_watches: BTreeSet::new(),
            channel: VecDeque::new(),
            state: QueueState::default(),
            planner: Planner::default(),
            now: Instant::now(),
            is_reading: false,
            joining: Vec::new(),
            waiters: BTreeSet::new(),
            holders: BTreeSet::new(),
            deleting: Vec::new(),
            departed: BTreeSet::new(),
            fired: BTreeSet::new(),
            deleted: Vec::new(),
            grants: 0,
        }
    }

    fn create(&mut self, owner: &str, role: Role) -> SequenceNode {
        let node = SequenceNode { sequence: self.next_sequence, role, name: owner.into() };
        self.next_sequence += 1;
        self.nodes.insert(node.clone());
        node
    }

    fn delete(&mut self, node: &SequenceNode) {
        if self.nodes.remove(node) {
            self.deleted.push(node.clone());
            self.notify(node, Event::Deleted(node.clone()));
        }
    }

    fn notify(&mut self, node: &SequenceNode, event: Event) {
        if self.server_watches.remove(node) {
            self.channel.push_back(Delivery::Notification(event));
        }
    }

    fn without_departed(&self, mut listing: Vec<SequenceNode>) -> Vec<SequenceNode> {
        listing.retain(|node| !self.departed.contains(node));
        listing
    }

    fn apply(&mut self, event: Event) {
        let event = match event {
            Event::Listed(listing) => Event::Listed(self.without_departed(listing)),
            event => event,
        };
        if let Event::Deleted(node) | Event::Written { node, .. } = &event {
            self.fired.remove(node);
        }
        self.planner.observe(&event, &self.state);
        let actions = self.state.apply(event);
        self.perform(actions);
    }

    fn perform(&mut self, actions: Vec<Action>) {
        for action in actions {
            match action {
                Action::Grant(node) => {
                    assert!(self.waiters.remove(&node), "{node:?} was not waiting");
                    self.assert_may_hold(&node);
                    self.holders.insert(node);
                    self.grants += 1;
                }
                Action::ReportDeleted(node) => {
                    assert!(!self.nodes.contains(&node), "{node:?} exists");
                    self.waiters.remove(&node);
                    self.holders.remove(&node);
                }
                Action::ReportRefused(node) => panic!("nothing was refused, yet {node:?} is stopped"),
                // The server's watch stays, as it does when the watcher keeps one until it fires.
                Action::Unwatch(_) => {}
            }
        }
    }

    /// The safety of the lock: nothing blocks the node, and it still existed when the last other client's blocker
    /// went. Otherwise a node behind it could have been granted the lock first.
    fn assert_may_hold(&self, node: &SequenceNode) {
        let blocks = |other: &&SequenceNode| other.blocks(node) && !self.departed.contains(other);
        assert_eq!(self.nodes.iter().find(blocks), None, "{node:?} is blocked");
        let mut deleted_later = self.deleted.iter().skip_while(|deleted| *deleted != node);
        assert_eq!(deleted_later.find(blocks), None, "{node:?} was deleted while it was blocked");
    }

    fn join(&mut self, position: usize) {
        let (node, listing) = self.joining.remove(position);
        let listing = listing.map(|listing| self.without_departed(listing));
        if listing.as_ref().is_some_and(|listing| !listing.iter().any(|other| other.blocks(&node))) {
            self.holders.insert(node.clone());
            self.apply(Event::HolderJoined { node, watch_at: self.now + Duration::from_millis(3) });
        } else {
            self.waiters.insert(node.clone());
            self.apply(Event::WaiterJoined { node, listing, now: self.now });
        }
    }

    fn leave(&mut self, node: SequenceNode, blocks_until_deleted: bool) {
        self.waiters.remove(&node);
        self.holders.remove(&node);
        if !blocks_until_deleted {
            self.departed.insert(node.clone());
        }
        self.deleting.push(node.clone());
        self.apply(Event::Left { node, blocks_until_deleted });
    }

    fn read(&mut self) {
        if self.is_reading {
            return;
        }
        let Some(ReadPlan { watches, mut probes, lists }) =
            self.planner.plan(&mut self.state, true, self.now)
        else {
            return;
        };
        assert!(watches.iter().filter(|node| !is_ours(node)).count() <= 2, "a herd: {watches:?}");
        assert!(!watches.iter().chain(&probes).any(SequenceNode::is_placeholder));
        probes.retain(|node| !self.nodes.contains(node));
        let mut events = vec![Event::FoundGone(probes)];
        for node in watches {
            if self.nodes.contains(&node) {
                self.server_watches.insert(node.clone());
                events.push(Event::Watched(node));
            } else {
                events.push(Event::Deleted(node));
            }
        }
        if lists {
            events.push(Event::Listed(self.nodes.iter().cloned().collect()));
        }
        self.is_reading = true;
        self.channel.push_back(Delivery::Reply(events));
    }

    /// Delivers the message at `position`. Those before it have arrived too, so their watches are not silent.
    fn deliver(&mut self, position: usize) {
        for earlier in self.channel.iter().take(position) {
            match earlier {
                // A watch that a reply sets cannot fire before the watcher has taken that reply.
                Delivery::Reply(_) => return,
                Delivery::Notification(Event::Deleted(node) | Event::Written { node, .. }) => {
                    self.fired.insert(node.clone());
                }
                Delivery::Notification(_) => {}
            }
        }
        match self.channel.remove(position) {
            Some(Delivery::Notification(event)) => self.apply(event),
            Some(Delivery::Reply(events)) => {
                self.is_reading = false;
                for event in events {
                    self.apply(event);
                }
            }
            None => {}
        }
    }

    fn run(&mut self, step: Step) {
        self.now += Duration::from_millis(1);
        let first_other = self.nodes.first().filter(|first| !is_ours(first)).cloned();
        match step {
            Step::OtherJoins(role) => drop(self.create("other", role)),
            Step::OtherLeaves(index) => {
                if let Some(node) = pick(self.nodes.iter().filter(|node| !is_ours(node)), index) {
                    self.delete(&node);
                }
            }
            Step::OtherReleases => {
                if let Some(node) = first_other {
                    self.delete(&node);
                }
            }
            Step::OtherDowngrades => {
                if let Some(writer) = first_other.filter(|first| first.role == Role::Writer) {
                    self.nodes.insert(SequenceNode { role: Role::Reader, ..writer.clone() });
                    self.delete(&writer);
                }
            }
            Step::WeCreate { role, lists } => {
                let node = self.create("ours", role);
                self.joining.push((node, lists.then(|| self.nodes.iter().cloned().collect())));
            }
            Step::WeJoin(index) if !self.joining.is_empty() => self.join(index.index(self.joining.len())),
            Step::WeLeave { member, blocks_until_deleted } => {
                if let Some(node) = pick(self.waiters.iter().chain(&self.holders), member) {
                    self.leave(node, blocks_until_deleted);
                }
            }
            Step::OurDeleteArrives(index) if !self.deleting.is_empty() => {
                let node = self.deleting.remove(index.index(self.deleting.len()));
                self.delete(&node);
            }
            Step::OperatorDeletes(index) => {
                if let Some(node) = pick(&self.nodes, index) {
                    self.delete(&node);
                }
            }
            Step::OperatorClearsUpTo(index) => {
                if let Some(last) = pick(&self.nodes, index) {
                    for node in self.nodes.clone().range(..=last).rev() {
                        self.delete(node);
                    }
                }
            }
            Step::OperatorWrites(index) => {
                if let Some(node) = pick(&self.nodes, index) {
                    self.notify(&node, Event::Written { node: node.clone(), now: self.now });
                }
            }
            Step::Settle => self.settle(),
            Step::Read => self.read(),
            Step::Deliver => self.deliver(0),
            Step::DeliverEarly(index) => self.deliver(index.index(self.channel.len().max(1))),
            Step::WeJoin(_) | Step::OurDeleteArrives(_) => {}
        }
        let actions = self.state.grant(|waiter| !self.fired.contains(waiter));
        self.perform(actions);
    }

    /// Lets the client do all that it wants to, with nothing else happening.
    fn settle(&mut self) {
        self.now += Duration::from_secs(1);
        for _ in 0..1000 {
            self.run(Step::Read);
            if self.channel.is_empty() {
                return;
            }
            self.run(Step::Deliver);
        }
        panic!("the client never stops reading");
    }

    /// The liveness of the lock: as the holders release one by one, each of our waiters gets its turn at once.
    fn drain(&mut self) {
        while !self.joining.is_empty() {
            self.join(0);
        }
        loop {
            for node in std::mem::take(&mut self.deleting) {
                self.delete(&node);
            }
            self.settle();
            for member in self.waiters.iter().chain(&self.holders) {
                assert!(self.nodes.contains(member), "{member:?} was not told of its deletion");
            }
            for waiter in &self.waiters {
                assert!(self.nodes.iter().any(|other| other.blocks(waiter)), "{waiter:?} waits for nobody");
            }
            let Some(first) = self.nodes.first().cloned() else { return };
            if self.holders.contains(&first) {
                self.leave(first, false);
            } else {
                self.delete(&first);
            }
        }
    }
}

fn steps(roles: &'static [Role]) -> impl Strategy<Value = Vec<Step>> {
    let role = || proptest::sample::select(roles);
    let index = any::<Index>;
    let step = prop_oneof![
        4 => role().prop_map(Step::OtherJoins),
        1 => index().prop_map(Step::OtherLeaves),
        2 => Just(Step::OtherReleases),
        2 => Just(Step::OtherDowngrades),
        3 => (role(), any::<bool>()).prop_map(|(role, lists)| Step::WeCreate { role, lists }),
        3 => index().prop_map(Step::WeJoin),
        2 => (index(), any::<bool>()).prop_map(|(member, blocks_until_deleted)| Step::WeLeave { member, blocks_until_deleted }),
        2 => index().prop_map(Step::OurDeleteArrives),
        1 => index().prop_map(Step::OperatorDeletes),
        1 => index().prop_map(Step::OperatorClearsUpTo),
        1 => index().prop_map(Step::OperatorWrites),
        6 => Just(Step::Read),
        6 => Just(Step::Deliver),
        4 => index().prop_map(Step::DeliverEarly),
        1 => Just(Step::Settle),
    ];
    proptest::collection::vec(step, 0..120)
}

fn check_histories(roles: &'static [Role]) {
    let config = Config { cases: 400, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::XorShift));
    let grants = std::cell::Cell::new(0);
    let outcome = runner.run(&steps(roles), |steps| {
        let mut model = Model::new();
        for step in steps {
            model.run(step);
        }
        model.drain();
        grants.set(grants.get() + model.grants);
        Ok(())
    });
    outcome.unwrap();
    assert!(grants.get() > 400, "only {} waiters were granted the lock", grants.get());
}

#[test]
fn a_mutex_is_granted_only_when_free_and_always_when_free() {
    check_histories(&[Role::Mutex]);
}

#[test]
fn a_read_write_lock_is_granted_only_when_free_and_always_when_free() {
    check_histories(&[Role::Reader, Role::Writer]);
}

#[test]
fn only_a_waiter_near_the_front_keeps_a_lease() {
    let mut model = Model::new();
    for _ in 0..5 {
        model.run(Step::OtherJoins(Role::Mutex));
    }
    model.run(Step::WeCreate { role: Role::Mutex, lists: true });
    model.join(0);
    let mut kept = Vec::new();
    for _ in 0..5 {
        model.settle();
        kept.push(keeps_lease(&model.state));
        model.run(Step::OtherReleases);
    }
    assert_eq!(kept, [false, false, false, false, true]);
}

#[test]
fn a_refused_read_stops_the_first_waiter_whose_node_then_blocks_the_next() {
    let node = |sequence| SequenceNode { sequence, role: Role::Mutex, name: "ours".into() };
    let mut state = QueueState::default();
    for sequence in [0, 1] {
        let listing = Some(vec![node(0), node(1)]);
        state.apply(Event::WaiterJoined { node: node(sequence), listing, now: Instant::now() });
    }
    state.apply(Event::Watched(node(1)));
    assert_eq!(state.apply(Event::Refused(None)), [Action::ReportRefused(node(0))]);
    assert_eq!(state.grant(|_| true), []);
    state.apply(Event::Deleted(node(0)));
    assert_eq!(state.grant(|_| true), [Action::Grant(node(1))]);
}
