//! The task that watches one directory for all of a client's contenders in it.
//!
//! It turns messages, replies and notifications into the events of `state`, carries out that machine's actions,
//! and sends the reads that `planner` asks for. It never writes. It runs on the thread that sends heartbeats, so it
//! must not log or call user code.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{AbortHandle, Abortable, BoxFuture, OptionFuture, Shared};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::Instant;
use zk_client::{
    Client, Error, ErrorCode, ErrorKind, LeaseKeeper, NodeData, RecipeExt, Result, SessionId, Watch,
    WatchEvent, path,
};

use super::departures::Departures;
use super::directory::Directory;
use super::names::{SequenceNode, split_revoke_request};
use super::node_state::NodeState;
use super::planner::{self, Planner, ReadPlan};
use super::state::{Action, Event, QueueState};
use crate::lock_lost::LockLost;
use crate::steps::{is_refusal, patient, tolerate};

#[derive(Debug)]
pub(super) enum Message {
    Hold { node: SequenceNode, member: Member, watch_at: Instant, data_size: usize },
    Wait { node: SequenceNode, member: Member, listing: Option<Vec<SequenceNode>> },
    Leave { node: SequenceNode, blocks_until_deleted: bool },
}

/// A contender of this client, in the watcher's care.
#[derive(Debug)]
pub(super) struct Member {
    state: NodeState,
    was_watched: bool,
}

impl Member {
    pub(super) fn new(state: NodeState) -> Self {
        Self { state, was_watched: false }
    }
}

/// Nobody may rely on a node that nobody watches. This also covers a watcher whose runtime has shut down.
impl Drop for Member {
    fn drop(&mut self) {
        self.state.end(LockLost::Unwatched, None);
    }
}

/// A watch whose event the watcher awaits. Dropping it removes the watch.
#[derive(Debug)]
struct ActiveWatch {
    watch: Shared<Watch>,
    abort: Option<AbortHandle>,
}

impl ActiveWatch {
    /// Asks the watch itself, since the watcher may take events in another order than they arrived in.
    fn is_silent(&self) -> bool {
        self.watch.clone().now_or_never().is_none()
    }

    /// Leaves the watch on a node whose delete is on its way, which saves the request that would remove it.
    fn keep_until_fired(mut self) {
        self.abort = None;
    }
}

impl Drop for ActiveWatch {
    fn drop(&mut self) {
        if let Some(abort) = &self.abort {
            abort.abort();
        }
    }
}

/// The answers to a [`ReadPlan`].
struct ReadResults {
    /// The client's count of connections before the reads were sent.
    connection: u64,
    watched: Vec<(SequenceNode, Result<(NodeData, Watch)>)>,
    /// The probed nodes that do not exist.
    gone: Vec<SequenceNode>,
    names: Option<Result<Vec<String>>>,
}

pub(super) struct QueueWatcher {
    client: Client,
    session: SessionId,
    path: Arc<str>,
    departures: Arc<Departures>,
    state: QueueState,
    planner: Planner,
    members: BTreeMap<SequenceNode, Member>,
    watches: BTreeMap<SequenceNode, ActiveWatch>,
    notifications: FuturesUnordered<Abortable<BoxFuture<'static, (SequenceNode, WatchEvent)>>>,
    loss_reports: FuturesUnordered<BoxFuture<'static, ()>>,
    /// Held on behalf of a waiter that is near the front. Holders have their own.
    lease_keeper: Option<LeaseKeeper>,
    /// The last connection that answered a read. Its restored watches had all reported by then.
    last_read_connection: u64,
}

impl QueueWatcher {
    /// Starts a watcher. It ends when the last sender is gone and the nodes that it watched are deleted.
    pub(super) fn spawn(directory: &Directory, session: SessionId) -> mpsc::UnboundedSender<Message> {
        let (sender, inbox) = mpsc::unbounded_channel();
        let watcher = Self {
            client: directory.client.detached(),
            session,
            path: directory.path.as_str().into(),
            departures: directory.departures.clone(),
            state: QueueState::default(),
            planner: Planner::default(),
            members: BTreeMap::new(),
            watches: BTreeMap::new(),
            notifications: FuturesUnordered::new(),
            loss_reports: FuturesUnordered::new(),
            lease_keeper: None,
            last_read_connection: 0,
        };
        directory.client.spawn_watcher(watcher.run(inbox));
        sender
    }

    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Message>) {
        match self.serve(&mut inbox).await {
            Ok(()) => {
                self.lease_keeper = None;
                self.watches.clear();
                while self.notifications.next().await.is_some() {}
            }
            Err(reason) => {
                for member in self.members.values() {
                    member.state.end(reason, None);
                }
            }
        }
    }

    /// Returns when every contender has left, or with the reason why all of them have lost their nodes.
    async fn serve(&mut self, inbox: &mut mpsc::UnboundedReceiver<Message>) -> Result<(), LockLost> {
        let mut reading: Option<BoxFuture<'static, Result<ReadResults, LockLost>>> = None;
        loop {
            self.grant();
            self.update_lease_keeper();
            if reading.is_none() {
                let has_missed_nothing = has_missed_nothing(&self.client, self.last_read_connection);
                let plan = self.planner.plan(&mut self.state, has_missed_nothing, self.client.now());
                reading = plan.map(|plan| self.read(plan).boxed());
            }
            let watch_at = self.state.next_watch_at().filter(|_| reading.is_none());
            let watch_due = watch_at.map(|at| self.client.sleep_until(at));
            tokio::select! {
                biased;
                Some(results) = OptionFuture::from(reading.as_mut()) => {
                    reading = None;
                    self.on_read_results(results?);
                }
                Some(notification) = self.notifications.next() => {
                    if let Ok((node, event)) = notification {
                        self.on_notification(node, event)?;
                    }
                }
                message = inbox.recv() => {
                    let Some(message) = message else { return Ok(()) };
                    self.on_message(message);
                    while let Ok(message) = inbox.try_recv() {
                        self.on_message(message);
                    }
                }
                Some(()) = self.loss_reports.next() => {}
                Some(()) = OptionFuture::from(watch_due) => {}
            }
        }
    }

    fn grant(&mut self) {
        let actions = self.state.grant(|waiter| {
            self.watches.get(waiter).is_some_and(ActiveWatch::is_silent)
                && has_missed_nothing(&self.client, self.last_read_connection)
        });
        self.perform(actions, None);
    }

    fn update_lease_keeper(&mut self) {
        if !planner::keeps_lease(&self.state) {
            self.lease_keeper = None;
        } else if self.lease_keeper.is_none() {
            let keeper = self.client.lease_keeper();
            // Asking once makes a client without a lease get one now, and not at its next heartbeat.
            keeper.lease().now_or_never();
            self.lease_keeper = Some(keeper);
        }
    }

    fn apply(&mut self, event: Event) {
        self.planner.observe(&event, &self.state);
        let actions = self.state.apply(event);
        self.perform(actions, None);
    }

    fn apply_refusal(&mut self, node: Option<SequenceNode>, refusal: Error) {
        let actions = self.state.apply(Event::Refused(node));
        self.perform(actions, Some(refusal));
    }

    fn perform(&mut self, actions: Vec<Action>, refusal: Option<Error>) {
        for action in actions {
            match action {
                Action::Grant(node) => {
                    if let Some(member) = self.members.get(&node) {
                        member.state.give_turn();
                    }
                }
                Action::ReportDeleted(node) => self.end_member(&node, LockLost::NodeDeleted, None),
                Action::ReportRefused(node) => self.end_member(&node, LockLost::Unwatched, refusal.clone()),
                Action::Unwatch(node) => drop(self.watches.remove(&node)),
            }
        }
    }

    fn end_member(&mut self, node: &SequenceNode, reason: LockLost, error: Option<Error>) {
        if let Some(member) = self.members.remove(node) {
            member.state.end(reason, error);
        }
    }

    fn on_message(&mut self, message: Message) {
        match message {
            Message::Hold { node, member, watch_at, .. } => {
                self.members.insert(node.clone(), member);
                self.apply(Event::HolderJoined { node, watch_at });
            }
            Message::Wait { node, member, listing } => {
                self.members.insert(node.clone(), member);
                self.apply(Event::WaiterJoined { node, listing, now: self.client.now() });
            }
            Message::Leave { node, blocks_until_deleted } => {
                self.members.remove(&node);
                if let Some(watch) = self.watches.remove(&node) {
                    watch.keep_until_fired();
                }
                self.apply(Event::Left { node, blocks_until_deleted });
            }
        }
    }

    fn on_notification(&mut self, node: SequenceNode, event: WatchEvent) -> Result<(), LockLost> {
        match event {
            WatchEvent::SessionLost => return Err(LockLost::SessionLost),
            WatchEvent::Closed => return Err(LockLost::Closed),
            WatchEvent::Deleted(_) => self.apply(Event::Deleted(node)),
            _ => self.apply(Event::Written { node, now: self.client.now() }),
        }
        Ok(())
    }

    /// Sends the reads of `plan` in one round trip, through any outage.
    fn read(&self, plan: ReadPlan) -> impl Future<Output = Result<ReadResults, LockLost>> + use<> {
        let client = patient(&self.client).in_session(self.session);
        let directory = self.path.clone();
        async move {
            let connection = client.status().connections;
            let path_of = |node: &SequenceNode| path::child(&directory, &node.name);
            let mut pipeline = client.pipeline();
            if !plan.probes.is_empty() {
                pipeline = pipeline.with_small_replies();
            }
            // A probe lists the node's children, because that reply is tiny whatever data the node holds.
            let probes: Vec<_> =
                plan.probes.iter().map(|node| pipeline.read(client.get_children(), path_of(node))).collect();
            let watches: Vec<_> = plan
                .watches
                .iter()
                .map(|node| pipeline.read(client.get_data().watched(), path_of(node)))
                .collect();
            let names = plan.lists.then(|| pipeline.read(client.get_children(), &*directory));
            let mut replies = pipeline.send().await.map_err(|error| match error.kind() {
                ErrorKind::SessionLost => LockLost::SessionLost,
                _ if error.is_closed() => LockLost::Closed,
                _ => LockLost::Unwatched,
            })?;

            let mut gone = Vec::new();
            for (node, probe) in plan.probes.into_iter().zip(probes) {
                if replies.take(probe).is_err_and(|error| is_refusal(&error, ErrorCode::NoNode)) {
                    gone.push(node);
                }
            }
            let watched = plan
                .watches
                .into_iter()
                .zip(watches)
                .map(|(node, slot)| (node, replies.take(slot)))
                .collect();
            Ok(ReadResults { connection, watched, gone, names: names.map(|slot| replies.take(slot)) })
        }
    }

    fn on_read_results(&mut self, results: ReadResults) {
        self.last_read_connection = results.connection;
        self.apply(Event::FoundGone(results.gone));
        for (node, read) in results.watched {
            match tolerate(read, ErrorCode::NoNode) {
                Ok(Some((content, watch))) => self.on_watched(node, &content, watch),
                Ok(None) => self.apply(Event::Deleted(node)),
                Err(refusal) => self.apply_refusal(Some(node), refusal),
            }
        }
        match results.names.map(|names| tolerate(names, ErrorCode::NoNode)) {
            Some(Ok(names)) => {
                let present = names.iter().flatten().filter(|name| !self.departures.contains(name));
                let listing = present.filter_map(|name| SequenceNode::parse(name)).collect();
                self.apply(Event::Listed(listing));
            }
            Some(Err(refusal)) => self.apply_refusal(None, refusal),
            None => {}
        }
    }

    fn on_watched(&mut self, node: SequenceNode, content: &NodeData, watch: Watch) {
        if let Some(member) = self.members.get_mut(&node) {
            if split_revoke_request(&content.data).is_some() {
                member.state.request_revoke();
            }
            if !member.was_watched {
                member.was_watched = true;
                self.loss_reports.push(member.state.clone().report_end_of_lease().boxed());
            }
        }
        let watch = watch.shared();
        let (abort, registration) = AbortHandle::new_pair();
        let watched_node = node.clone();
        let notification = watch.clone().map(|event| (watched_node, event)).boxed();
        self.notifications.push(Abortable::new(notification, registration));
        self.watches.insert(node.clone(), ActiveWatch { watch, abort: Some(abort) });
        self.apply(Event::Watched(node));
    }
}

/// Whether every change that the server has reported is in the watches. After a reconnect the server reports the
/// missed ones in the order of their paths, so some may still be on their way until it has answered a read.
fn has_missed_nothing(client: &Client, last_read_connection: u64) -> bool {
    let status = client.status();
    status.is_connected() && status.connections == last_read_connection
}
