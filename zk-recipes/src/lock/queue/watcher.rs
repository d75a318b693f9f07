//! The task that watches one directory for all of a client's contenders in it. It only reads.

use std::sync::Arc;

use futures::future::{AbortHandle, Abortable, BoxFuture, OptionFuture, Shared};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use zk_client::{
    Client, ErrorCode, ErrorKind, NodeData, RecipeExt, Result, SessionId, Watch, WatchEvent, path,
};

use super::directory::Table;
use super::state::{Member, Plan, QueueState};
use super::{Directory, REVOKE, SequenceNode, patient};
use crate::LockLost;
use crate::steps::tolerate;

/// Each contender sends two at most, so the inbox is bounded by their number.
#[derive(Debug)]
pub(super) enum Message {
    Hold { rank: SequenceNode, member: Member, watch_at: Instant },
    Wait { rank: SequenceNode, member: Member, listed: Option<Vec<SequenceNode>> },
    Leave { rank: SequenceNode, lingers: bool },
}

/// A watch whose event the watcher awaits. Dropping it removes the watch.
#[derive(Debug)]
pub(super) struct ActiveWatch {
    watch: Shared<Watch>,
    abort: Option<AbortHandle>,
}

impl ActiveWatch {
    /// Asks the watch itself, since the watcher may come to events in another order than they arrived in.
    pub(super) fn is_silent(&self) -> bool {
        self.watch.clone().now_or_never().is_none()
    }

    /// For a node whose delete is on its way, which saves the request that would remove the watch.
    pub(super) fn keep_until_fired(mut self) {
        self.abort = None;
    }
}

impl Drop for ActiveWatch {
    fn drop(&mut self) {
        self.abort.take().inspect(AbortHandle::abort);
    }
}

/// The answers to a [`Plan`].
struct ReadResults {
    /// The client's count of connections before the reads were sent.
    connection: u64,
    nodes: Vec<(SequenceNode, Result<(NodeData, Watch)>)>,
    names: Option<Result<Vec<String>>>,
}

pub(super) struct QueueWatcher {
    client: Client,
    session: SessionId,
    path: Arc<str>,
    table: Arc<Table>,
    state: QueueState,
    events: FuturesUnordered<Abortable<BoxFuture<'static, (SequenceNode, WatchEvent)>>>,
    /// The last connection that answered a survey. Its restored watches had all reported by then.
    surveyed_on: u64,
}

impl QueueWatcher {
    /// The task ends when the last sender is gone and the nodes that it watched are deleted.
    pub(super) fn spawn(directory: &Directory, session: SessionId) -> mpsc::UnboundedSender<Message> {
        let (sender, inbox) = mpsc::unbounded_channel();
        let watcher = Self {
            client: directory.client.detached(),
            session,
            path: directory.path.as_str().into(),
            table: directory.table.clone(),
            state: QueueState::default(),
            events: FuturesUnordered::new(),
            surveyed_on: 0,
        };
        directory.client.spawn_watcher(watcher.run(inbox));
        sender
    }

    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Message>) {
        match self.serve(&mut inbox).await {
            Ok(()) => {
                self.state = QueueState::default();
                while self.events.next().await.is_some() {}
            }
            Err(reason) => self.state.end(reason),
        }
    }

    async fn serve(&mut self, inbox: &mut mpsc::UnboundedReceiver<Message>) -> Result<(), LockLost> {
        let mut flight: Option<BoxFuture<'static, Result<ReadResults, LockLost>>> = None;
        loop {
            let has_missed_nothing = || {
                let status = self.client.status();
                status.is_connected() && status.connections == self.surveyed_on
            };
            self.state.advance(has_missed_nothing);
            if flight.is_none() {
                flight = self.state.plan(has_missed_nothing()).map(|plan| self.survey(plan).boxed());
            }
            let watch_at = self.state.next_watch_at().filter(|_| flight.is_none());
            tokio::select! {
                biased;
                Some(survey) = OptionFuture::from(flight.as_mut()) => {
                    flight = None;
                    self.on_survey(survey?);
                }
                Some(event) = self.events.next() => event.map_or(Ok(()), |(rank, event)| self.on_event(rank, event))?,
                message = inbox.recv() => {
                    let Some(message) = message else { return Ok(()) };
                    self.on_message(message);
                    while let Ok(message) = inbox.try_recv() {
                        self.on_message(message);
                    }
                }
                Some(()) = OptionFuture::from(watch_at.map(sleep_until)) => {}
            }
        }
    }

    fn on_message(&mut self, message: Message) {
        match message {
            Message::Hold { rank, member, watch_at } => self.state.add_holder(rank, member, watch_at),
            Message::Wait { rank, member, listed } => self.state.add_waiter(rank, member, listed),
            Message::Leave { rank, lingers } => self.state.on_leave(rank, lingers),
        }
    }

    fn on_event(&mut self, rank: SequenceNode, event: WatchEvent) -> Result<(), LockLost> {
        match event {
            WatchEvent::SessionLost => return Err(LockLost::SessionLost),
            WatchEvent::Closed => return Err(LockLost::Closed),
            WatchEvent::Deleted(_) => self.state.on_deleted(&rank),
            _ => self.state.on_written(rank),
        }
        Ok(())
    }

    fn survey(&self, plan: Plan) -> impl Future<Output = Result<ReadResults, LockLost>> + use<> {
        let (client, directory) = (patient(&self.client).in_session(self.session), self.path.clone());
        async move {
            let connection = client.status().connections;
            let mut pipeline = client.pipeline();
            let mut watch = |rank: SequenceNode| {
                let slot = pipeline.read(client.get_data().watched(), path::child(&directory, &rank.name));
                (rank, slot)
            };
            let nodes: Vec<_> = plan.watches.into_iter().map(&mut watch).collect();
            let names = plan.lists.then(|| pipeline.read(client.get_children(), &*directory));
            let mut replies = pipeline.send().await.map_err(|error| match error.kind() {
                ErrorKind::SessionLost => LockLost::SessionLost,
                _ if error.is_closed() => LockLost::Closed,
                _ => LockLost::Unwatched,
            })?;
            let nodes = nodes.into_iter().map(|(rank, slot)| (rank, replies.take(slot))).collect();
            Ok(ReadResults { connection, nodes, names: names.map(|slot| replies.take(slot)) })
        }
    }

    fn on_survey(&mut self, survey: ReadResults) {
        self.surveyed_on = survey.connection;
        for (rank, read) in survey.nodes {
            match tolerate(read, ErrorCode::NoNode) {
                Ok(Some((node, watch))) => {
                    let armed = self.arm(rank.clone(), watch);
                    self.state.on_watched(rank, armed, node.data == REVOKE);
                }
                Ok(None) => self.state.on_deleted(&rank),
                Err(error) => self.state.on_refusal(Some(&rank), error),
            }
        }
        match survey.names.map(|names| tolerate(names, ErrorCode::NoNode)) {
            Some(Ok(names)) => {
                let present = names.iter().flatten().filter(|name| !self.table.has_departed(name));
                self.state.on_listing(present.filter_map(|name| SequenceNode::parse(name)).collect());
            }
            Some(Err(error)) => self.state.on_refusal(None, error),
            None => {}
        }
    }

    fn arm(&mut self, rank: SequenceNode, watch: Watch) -> ActiveWatch {
        let (watch, (abort, registration)) = (watch.shared(), AbortHandle::new_pair());
        self.events.push(Abortable::new(watch.clone().map(|event| (rank, event)).boxed(), registration));
        ActiveWatch { watch, abort: Some(abort) }
    }
}
