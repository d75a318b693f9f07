//! The owner of one node in a queue, from before it is created until it is given up.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;
use zk_client::{Client, Created, LeaseKeeper, Pending, ProtectedNode, RecipeExt, Result, SessionId, path};

use super::directory::{Incarnation, Site};
use super::state::Member;
use super::watcher::Message;
use super::{Directory, Listing, NodeState, Role, SequenceNode, split_sequence};

/// A shorter hold never sets a watch on its node. Its release finds out whether the node was still there.
const WATCH_DELAY: Duration = Duration::from_millis(200);

/// A listing that took longer than this to reach its caller no longer shows that the node exists.
const FRESH: Duration = Duration::from_millis(500);

/// Dropping it deletes the node, through any outage, whether or not the create was answered.
#[derive(Debug)]
pub(crate) struct Contender {
    pub(crate) directory: Arc<Directory>,
    pub(crate) state: NodeState,
    pub(crate) keeper: LeaseKeeper,
    pub(crate) session: SessionId,
    /// Zero until the create is confirmed.
    pub(crate) czxid: i64,
    node: Option<ProtectedNode>,
    site: Arc<Site>,
    seat: Option<Seat>,
}

#[derive(Debug)]
struct Seat {
    rank: SequenceNode,
    watcher: mpsc::UnboundedSender<Message>,
    /// When the node was last seen, if it is not watched from the start.
    seen: Option<Instant>,
}

impl Contender {
    /// Chooses the node's name, which ends with `marker`. Nothing is sent.
    pub(crate) fn new(directory: &Arc<Directory>, marker: &str, session: SessionId) -> Result<Self> {
        Ok(Self {
            node: Some(directory.client.protected_node(directory.child(marker))?),
            keeper: directory.client.lease_keeper(),
            site: directory.site(),
            directory: directory.clone(),
            state: NodeState::default(),
            session,
            czxid: 0,
            seat: None,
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

    pub(crate) fn confirm(&mut self, created: &Created) {
        self.node.iter_mut().for_each(|node| node.confirm(&created.path));
        self.czxid = created.stat.czxid;
    }

    /// For a node that was created without a counter, in the place of the one with this `czxid`.
    pub(crate) fn confirm_as_named(&mut self, czxid: i64) {
        let path = self.path().to_owned();
        self.node.iter_mut().for_each(|node| node.confirm(&path));
        self.czxid = czxid;
    }

    /// Settles a create whose reply was lost.
    pub(crate) async fn find(&mut self, client: &Client) -> Result<()> {
        if let Some(node) = &mut self.node
            && let Some(created) = node.find(client).await?
        {
            self.czxid = created.stat.czxid;
        }
        Ok(())
    }

    /// A semaphore's lease has no place in any order, and counts as a reader.
    pub(crate) fn rank(&self) -> SequenceNode {
        let name = self.name();
        SequenceNode::parse(name).unwrap_or_else(|| SequenceNode {
            sequence: split_sequence(name).map_or(0, |(_, sequence)| sequence),
            role: Role::Reader,
            name: name.into(),
        })
    }

    fn watcher(&self, listing: &Listing) -> mpsc::UnboundedSender<Message> {
        let incarnation = Incarnation { session: self.session, directory_czxid: listing.directory_czxid };
        self.site.watcher(&self.directory, incarnation)
    }

    /// Hands the node to the watcher as a holder: `listing` showed it, with nobody in its way.
    pub(crate) fn hold(&mut self, listing: &Listing) {
        self.sit(self.watcher(listing), Some(listing.asked), None);
    }

    /// As [`hold`](Self::hold), for a node that was created in the place of a holder's.
    pub(crate) fn succeed(&mut self, holder: &Self, asked: Instant) {
        match &holder.seat {
            Some(seat) => self.sit(seat.watcher.clone(), Some(asked), None),
            None => self.state.end(crate::LockLost::Unwatched, None),
        }
    }

    /// Hands the node to the watcher as a waiter. `listed` is every contender that `listing` showed.
    pub(crate) fn wait(&mut self, listing: &Listing, listed: Option<Vec<SequenceNode>>) {
        self.sit(self.watcher(listing), None, listed);
    }

    fn sit(
        &mut self,
        watcher: mpsc::UnboundedSender<Message>,
        seen: Option<Instant>,
        listed: Option<Vec<SequenceNode>>,
    ) {
        let rank = self.rank();
        let member = Member::new(self.state.clone());
        // A watcher that has ended drops the member, which ends its state.
        let _ = watcher.send(match seen {
            Some(seen) => Message::Hold { rank: rank.clone(), member, watch_at: seen + WATCH_DELAY },
            None => Message::Wait { rank: rank.clone(), member, listed },
        });
        self.seat = Some(Seat { rank, watcher, seen });
    }

    /// Whether the node may have been deleted long ago without anybody's noticing.
    pub(crate) fn is_stale(&self) -> bool {
        self.seat.as_ref().and_then(|seat| seat.seen).is_some_and(|seen| seen.elapsed() > FRESH)
    }

    /// Gives the node up now, and returns a future of whether it was still there.
    pub(crate) fn release(mut self, client: &Client) -> Pending<bool> {
        self.leave(|node| node.delete(client)).unwrap_or_else(|| Box::pin(std::future::ready(Ok(false))))
    }

    /// The guard learns first, then the delete is posted, and only then may this client's next waiter go on.
    fn leave<T>(&mut self, delete: impl FnOnce(ProtectedNode) -> T) -> Option<T> {
        let node = self.node.take()?;
        let lingers = self.state.leave();
        let name = path::split(node.path()).1.to_owned();
        let deleted = delete(node);
        if !lingers {
            self.directory.table.note_departure(&name);
        }
        if let Some(Seat { rank, watcher, .. }) = self.seat.take() {
            let _ = watcher.send(Message::Leave { rank, lingers });
        }
        Some(deleted)
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        self.leave(drop);
    }
}
