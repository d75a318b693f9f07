//! The owner of one node in a queue, from before it is created until it is given up.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;
use zk_client::{Client, LeaseKeeper, Pending, ProtectedNode, RecipeExt, Result, SessionId, path};

use super::directory::Directory;
use super::inbox::Inbox;
use super::local_queue::{Incarnation, LocalQueue};
use super::names::{Role, SequenceNode, split_sequence};
use super::node_state::NodeState;
use super::planner::WATCH_DELAY;
use super::watcher::{Member, Message};
use crate::lock_lost::LockLost;

/// A reply that took longer than this to reach its caller no longer shows that the node exists.
const MAX_REPLY_AGE: Duration = Duration::from_millis(500);

/// Dropping it deletes the node, through any outage, whether or not the create was answered.
#[derive(Debug)]
pub(crate) struct Contender {
    pub(crate) directory: Arc<Directory>,
    pub(crate) state: NodeState,
    pub(crate) session: SessionId,
    /// Zero until the create is confirmed.
    pub(crate) czxid: i64,
    /// The size of the data that the node is created with.
    data_size: usize,
    /// `None` once it has been given up.
    node: Option<ProtectedNode>,
    /// `None` while it waits. The watcher then decides whether a lease is worth its cost.
    lease_keeper: Option<LeaseKeeper>,
    queue: Arc<LocalQueue>,
    membership: Option<Membership>,
}

/// A contender's link to the watcher that it has joined.
#[derive(Debug)]
struct Membership {
    node: SequenceNode,
    watcher: Arc<Inbox>,
    /// When the node was last seen, for a holder whose node is not watched from the start.
    seen_at: Option<Instant>,
}

impl Contender {
    /// Chooses the node's name, which ends with `marker`. Nothing is sent.
    pub(crate) fn new(
        directory: &Arc<Directory>,
        queue: &Arc<LocalQueue>,
        marker: &str,
        data_size: usize,
        session: SessionId,
    ) -> Result<Self> {
        let node = directory.client.protected_node(directory.child(marker))?;
        queue.contenders.fetch_add(1, Ordering::Relaxed);
        Ok(Self {
            directory: directory.clone(),
            state: NodeState::default(),
            session,
            czxid: 0,
            data_size,
            node: Some(node),
            lease_keeper: Some(directory.client.lease_keeper()),
            queue: queue.clone(),
            membership: None,
        })
    }

    pub(crate) fn path(&self) -> &str {
        self.node.as_ref().map_or("", ProtectedNode::path)
    }

    pub(crate) fn name(&self) -> &str {
        path::split(self.path()).1
    }

    pub(crate) fn is_confirmed(&self) -> bool {
        self.czxid != 0
    }

    /// Records that the node was created at `path`.
    pub(crate) fn confirm(&mut self, path: &str, czxid: i64) {
        if let Some(node) = &mut self.node {
            node.confirm(path);
        }
        self.czxid = czxid;
    }

    /// Looks for the node after the reply to its create was lost, and confirms it if it is there.
    pub(crate) async fn find(&mut self, client: &Client) -> Result<()> {
        if let Some(node) = &mut self.node
            && let Some(created) = node.find(client).await?
        {
            self.czxid = created.stat.czxid;
        }
        Ok(())
    }

    /// Its place in the queue. A semaphore's lease blocks nobody by its place, and so counts as a reader.
    pub(crate) fn sequence_node(&self) -> SequenceNode {
        let name = self.name();
        SequenceNode::parse(name).unwrap_or_else(|| SequenceNode {
            sequence: split_sequence(name).map_or(0, |(_, sequence)| sequence),
            role: Role::Reader,
            name: name.into(),
        })
    }

    /// `directory_czxid` is that of the directory that the node is in, if it was read.
    fn watcher(&self, directory_czxid: Option<i64>) -> Arc<Inbox> {
        let from_zxid = directory_czxid.unwrap_or(self.czxid);
        self.queue.watcher(Incarnation { session: self.session, from_zxid, to_zxid: self.czxid })
    }

    /// Joins the watcher as a holder. A request that was sent at `seen_at` showed nobody in the node's way.
    pub(crate) fn join_as_holder(&mut self, directory_czxid: Option<i64>, seen_at: Instant) {
        self.hold(self.watcher(directory_czxid), seen_at);
    }

    /// Joins the watcher of `writer` as a holder, for the read node that was created in that writer's place.
    pub(crate) fn join_beside(&mut self, writer: &Self, seen_at: Instant) {
        match &writer.membership {
            Some(membership) => self.hold(membership.watcher.clone(), seen_at),
            None => self.state.end(LockLost::Unwatched, None),
        }
    }

    fn hold(&mut self, watcher: Arc<Inbox>, seen_at: Instant) {
        let node = self.sequence_node();
        let member = Member::new(self.state.clone());
        let watch_at = seen_at + WATCH_DELAY;
        let message = Message::Hold { node: node.clone(), member, watch_at, data_size: self.data_size };
        watcher.send(&self.directory, message);
        self.membership = Some(Membership { node, watcher, seen_at: Some(seen_at) });
    }

    /// Joins the watcher as a waiter. `listing` is the queue at some time after the node was created.
    pub(crate) fn join_as_waiter(
        &mut self,
        directory_czxid: Option<i64>,
        listing: Option<Vec<SequenceNode>>,
    ) {
        let watcher = self.watcher(directory_czxid);
        let node = self.sequence_node();
        let member = Member::new(self.state.clone());
        watcher.send(&self.directory, Message::Wait { node: node.clone(), member, listing });
        self.membership = Some(Membership { node, watcher, seen_at: None });
        self.lease_keeper = None;
    }

    /// Waits until nobody blocks this waiter. Returns false if its node or its session was lost first.
    pub(crate) async fn turn(&mut self) -> Result<bool> {
        self.state.turn().await;
        let is_alive = self.state.is_alive()?;
        if is_alive {
            self.lease_keeper = Some(self.directory.client.lease_keeper());
        }
        Ok(is_alive)
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.membership.as_ref().is_some_and(|membership| membership.seen_at.is_none())
    }

    /// Whether the node may have been deleted long ago without anybody noticing.
    pub(crate) fn is_stale(&self) -> bool {
        let seen_at = self.membership.as_ref().and_then(|membership| membership.seen_at);
        seen_at.is_some_and(|seen_at| self.directory.client.now() > seen_at + MAX_REPLY_AGE)
    }

    /// Gives the node up now, and returns a future of whether it was still there.
    pub(crate) fn release(mut self, client: &Client) -> Pending<bool> {
        self.leave(|node| node.delete(client)).unwrap_or_else(|| Box::pin(std::future::ready(Ok(false))))
    }

    /// Gives the node up. The order matters: the guard ends first, then the delete is queued, and only then may this
    /// client's next waiter go on.
    fn leave<T>(&mut self, delete: impl FnOnce(ProtectedNode) -> T) -> Option<T> {
        let mut node = self.node.take()?;
        let blocks_until_deleted = self.state.leave();
        let name = path::split(node.path()).1.to_owned();
        let Directory { departures, lock_path, .. } = &*self.directory;
        node.keep_until_deleted(departures.begin_delete(lock_path, blocks_until_deleted));
        let deleted = delete(node);
        if !blocks_until_deleted {
            departures.record(&name);
        }
        if let Some(Membership { node, watcher, .. }) = self.membership.take() {
            watcher.send(&self.directory, Message::Leave { node, blocks_until_deleted });
        }
        self.queue.contenders.fetch_sub(1, Ordering::Relaxed);
        Some(deleted)
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        self.leave(drop);
    }
}
