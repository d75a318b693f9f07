//! Taking items: choosing among the free ones, trying them, and waiting for more.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use parking_lot::Mutex;
use tokio::time::Instant;
use zk_client::{Bytes, Client, ErrorCode, ErrorKind, NodeData, RecipeExt, SessionId};

use super::acquire::{Outcome, try_lock};
use super::backlog::Backlog;
use super::contention::{self, Contention};
use super::delivery::{Delivery, LockedItem, LockedNode};
use super::format;
use super::item_lock::{ItemLock, Locker};
use super::layout::{Layout, Position};
use crate::error::{Error, Result};
use crate::steps::{failure, is_refusal, patient};

/// The most nodes that one call locks.
const MAX_BATCH: usize = 1024;

type Decode<T> = Box<dyn Fn(&Bytes) -> Result<T, String> + Send + Sync>;

/// Takes items from a [`Queue`](crate::Queue), and can hold any number of them at once.
///
/// It keeps the names of all items in memory, and locks an item only when it is asked for one.
///
/// ```
/// use zk_recipes::{Delivery, DistributedQueue};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let queue = DistributedQueue::new(&client, "/numbers")?;
/// queue.put_all(["1", "2", "3"]).await?;
///
/// let mut consumer = queue.consumer_with(|item| String::from_utf8_lossy(item).parse::<u32>()).await?;
/// let batch = consumer.take_up_to(100).await?;
/// assert_eq!(batch.iter().map(Delivery::item).sum::<u32>(), 6);
/// futures::future::try_join_all(batch.into_iter().map(Delivery::ack)).await?;
/// # Ok(()) }
/// ```
pub struct QueueConsumer<T = Bytes> {
    /// Waits out outages, whatever the caller's deadline.
    client: Client,
    layout: Arc<Layout>,
    locker: Arc<Locker>,
    /// The mutex is for [`undecodable`](Self::undecodable), which has no `&mut self`.
    backlog: Mutex<Backlog>,
    contention: Contention,
    decode: Decode<T>,
    /// Items that are locked but not yet handed out, in order: the further items of nodes that have several.
    locked: VecDeque<LockedItem<T>>,
}

/// What came of one try for a batch of items.
struct BatchResult<T> {
    won: Vec<LockedItem<T>>,
    has_lost_to_rival: bool,
}

impl<T> QueueConsumer<T> {
    pub(super) async fn start(layout: Layout, decode: Decode<T>) -> Result<Self> {
        let layout = Arc::new(layout);
        let client = patient(&layout.client);
        let call = layout.client.as_one_call();
        layout.ensure_directories(&call).await?;
        let load = async {
            let sent_at = client.now();
            let mut backlog = Backlog::watch(&client, layout.clone()).await?;
            let round_trip = client.now().saturating_duration_since(sent_at);
            backlog.catch_up().await?;
            Ok::<_, Error>((backlog, round_trip))
        };
        let (backlog, round_trip) = call.wait_for("consumer", &layout.items, load).await??;
        Ok(Self {
            client,
            locker: Locker::new(layout.clone()),
            layout,
            backlog: Mutex::new(backlog),
            contention: Contention::new(round_trip),
            decode,
            locked: VecDeque::new(),
        })
    }

    /// Waits for the next item, through outages and new sessions.
    ///
    /// # Errors
    /// Fails if the client closes, or if the item's lock is refused: by an ACL that does not let it be created and
    /// deleted, by a quota, or by the session's [budget of ephemeral nodes](ErrorKind::TooManyEphemerals). The item
    /// stays in the queue, and the consumer can be used again.
    ///
    /// # Cancel safety
    /// Dropping the future loses no item. One that it had locked is released.
    pub async fn take(&mut self) -> Result<Delivery<T>> {
        self.take_one(None).await
    }

    /// Like [`take`](Self::take), but returns `None` once `limit` has passed.
    ///
    /// # Errors
    /// As for [`take`](Self::take).
    ///
    /// # Cancel safety
    /// As for [`take`](Self::take).
    pub async fn take_timeout(&mut self, limit: Duration) -> Result<Option<Delivery<T>>> {
        let client = self.client.clone();
        let deadline = client.now().checked_add(limit);
        client.timeout(limit, self.take_one(deadline)).await.ok().transpose()
    }

    /// Waits for an item, and takes as many more as are free, in order, in the same round trip.
    ///
    /// One call locks at most 1,024 nodes. It returns fewer items if rivals take some of them, or if the lock of a
    /// later one is refused.
    ///
    /// # Errors
    /// As for [`take`](Self::take).
    ///
    /// # Cancel safety
    /// As for [`take`](Self::take).
    pub async fn take_up_to(&mut self, most: usize) -> Result<Vec<Delivery<T>>> {
        if most == 0 {
            return Ok(Vec::new());
        }
        self.wait_and_take(most, None).await
    }

    /// Takes an item if one is free, counting all that were put before the call.
    ///
    /// # Errors
    /// As for [`take`](Self::take), and also if an outage outlasts the client's deadline or retries.
    ///
    /// # Cancel safety
    /// As for [`take`](Self::take).
    pub async fn try_take(&mut self) -> Result<Option<Delivery<T>>> {
        let layout = self.layout.clone();
        let attempt = async {
            if let Some(delivery) = self.take_free(1, false).await?.pop() {
                return Ok(Some(delivery));
            }
            self.client.sync().for_path(&layout.items).await?;
            Ok(self.take_free(1, true).await?.pop())
        };
        layout.client.wait_for("take", &layout.items, attempt).await?
    }

    /// Returns an error, with the path and the cause, for each item that this consumer has tried but could not read
    /// or decode, and that is still in the queue.
    ///
    /// Such items are also logged, without the decoder's error, which may quote them. The consumer tries one again
    /// when its data or its ACL changes.
    pub fn undecodable(&self) -> Vec<Error> {
        self.backlog.lock().set_aside_errors().into_iter().map(Error::from).collect()
    }

    async fn take_one(&mut self, deadline: Option<Instant>) -> Result<Delivery<T>> {
        loop {
            if let Some(delivery) = self.wait_and_take(1, deadline).await?.pop() {
                return Ok(delivery);
            }
        }
    }

    /// Takes from 1 to `most` items. `deadline` is when the caller will give up.
    async fn wait_and_take(&mut self, most: usize, deadline: Option<Instant>) -> Result<Vec<Delivery<T>>> {
        loop {
            let deliveries = self.take_free(most, false).await?;
            if !deliveries.is_empty() {
                return Ok(deliveries);
            }
            self.wait_for_item(deadline).await?;
        }
    }

    /// Waits until an item has been free for this consumer's [delay](Contention::delay), which gives rivals with a
    /// shorter one the time to take it.
    async fn wait_for_item(&mut self, deadline: Option<Instant>) -> zk_client::Result<()> {
        let backlog = self.backlog.get_mut();
        let mut ended_reservations = self.locker.ended_reservations();
        let mut awaited: Option<(Position, Instant)> = None;
        loop {
            backlog.catch_up().await?;
            ended_reservations.mark_unchanged();
            let now = self.client.now();
            awaited = awaited.filter(|(item, _)| backlog.is_free(item));
            // Rivals take from the front. So if the last item is still free after the delay, they need our help.
            if awaited.is_none()
                && let Some(last) = backlog.due_items().rfind(|item| self.locker.can_reserve(&item.name))
            {
                let mut delay = self.contention.delay(self.client.random());
                if let Some(deadline) = deadline {
                    delay = delay.min(deadline.saturating_duration_since(now) / 2);
                }
                awaited = Some((last.clone(), now + delay));
            }
            let try_at = awaited.as_ref().map(|(_, at)| *at);
            if try_at.is_some_and(|at| at <= now) {
                return Ok(());
            }
            let is_all_reserved = try_at.is_none() && backlog.due_items().next().is_some();
            tokio::select! {
                biased;
                changed = backlog.changed() => changed?,
                _ = ended_reservations.changed(), if is_all_reserved => {}
                Some(()) = OptionFuture::from(try_at.map(|at| self.client.sleep_until(at))) => {}
            }
        }
    }

    /// Tries the free items until it has up to `most`, or none is left. `is_synced` says that the caller has just
    /// synced.
    async fn take_free(&mut self, most: usize, mut is_synced: bool) -> zk_client::Result<Vec<Delivery<T>>> {
        let can_overtake = self.layout.order.can_overtake();
        let mut losses = 0;
        let mut may_be_releasing = true;
        loop {
            let session = self.client.wait_connected().await?;
            let held = self.locked.len();
            self.locked.retain(|item| item.node.lock.session == session);
            if may_be_releasing || self.locked.len() < held {
                // An item that the caller or a failed try has just dropped keeps its place.
                self.locker.wait_for_releases().await;
                may_be_releasing = false;
            }
            if !can_overtake && !self.locked.is_empty() {
                return Ok(self.hand_out(most));
            }
            let backlog = self.backlog.get_mut();
            backlog.catch_up().await?;
            // Catching up can wait out an outage, and with it the end of the session that holds our locks.
            if self.client.session_id() != Some(session) {
                continue;
            }
            // Our server may not have heard yet of a better item that was put before the call. The reply to a try
            // brings that news as a sync does, but items that are locked already need no try.
            let prefers_sync = self.contention.expects_better_item() && backlog.due_items().next().is_some();
            if can_overtake && !is_synced && (prefers_sync || !self.locked.is_empty()) {
                self.client.sync().for_path(&self.layout.items).await?;
                is_synced = true;
                continue;
            }

            let locks = self.reserve_batch(most.min(MAX_BATCH), losses, session);
            if locks.is_empty() {
                let count = self.count_ahead_of_free_items(&self.locked);
                if count == 0 && !self.locked.is_empty() {
                    // Another consumer of this client has just given a better item back.
                    continue;
                }
                return Ok(self.hand_out(most.min(count)));
            }
            let sent_at = self.client.now();
            let is_batched = self.contention.expects_to_win(losses);
            let mut batch = match self.try_batch(locks, session, is_batched).await {
                Ok(batch) => batch,
                Err(error) => {
                    self.recover_from(error).await?;
                    may_be_releasing = true;
                    continue;
                }
            };
            let round_trip = self.client.now().saturating_duration_since(sent_at);
            if can_overtake && !is_synced {
                is_synced = true;
                may_be_releasing = self.give_back_overtaken(&mut batch.won).await?;
            }
            // The check of the order catches up too.
            if self.client.session_id() != Some(session) {
                may_be_releasing = true;
                continue;
            }
            if !batch.won.is_empty() {
                self.contention.note_win(round_trip, losses);
                let count = batch.won.len();
                for item in batch.won.into_iter().rev() {
                    self.locked.push_front(item);
                }
                return Ok(self.hand_out(most.min(count)));
            }
            if batch.has_lost_to_rival {
                self.contention.note_loss(round_trip);
                losses += 1;
            }
        }
    }

    /// Prepares the next try after one has failed, or gives back an error that will not pass.
    async fn recover_from(&mut self, error: zk_client::Error) -> zk_client::Result<()> {
        if is_refusal(&error, ErrorCode::NoNode) {
            self.layout.ensure_directories(&self.client).await
        } else if error.is_transient() {
            self.client.back_off(error).await
        } else if *error.kind() == ErrorKind::SessionLost {
            Ok(())
        } else {
            Err(error)
        }
    }

    /// Reserves up to `most` free items that come before those that are locked already. It starts at the first, or
    /// after repeated losses at a batch that it draws among those of the best priority.
    fn reserve_batch(&mut self, most: usize, losses: u32, session: SessionId) -> Vec<ItemLock> {
        let backlog = &*self.backlog.get_mut();
        let locked_rank = self.locked.front().map(|item| self.layout.order.rank(&item.node.lock.name));
        let reserve = |items: &mut dyn Iterator<Item = &Position>| -> Vec<_> {
            let better = items.take_while(|item| locked_rank.is_none_or(|rank| item.rank < rank));
            better.filter_map(|item| self.locker.reserve(&item.name, session)).take(most).collect()
        };
        if let Some(spread) = contention::spread(losses)
            && let Some(first) = backlog.due_items().next()
        {
            let starts: Vec<_> = backlog.due_items_from(first).step_by(most).take(spread).collect();
            let drawn = (self.client.random() as usize).checked_rem(starts.len());
            if let Some(start) = drawn.and_then(|drawn| starts.get(drawn)) {
                let locks = reserve(&mut backlog.due_items_from(start));
                if !locks.is_empty() {
                    return locks;
                }
            }
        }
        reserve(&mut backlog.due_items())
    }

    /// Releases the items that a better one has overtaken while they were being locked, and returns whether there
    /// were any. A try goes through the leader, even if it fails, so the events before its reply show all that was
    /// put before it.
    async fn give_back_overtaken(&mut self, won: &mut Vec<LockedItem<T>>) -> zk_client::Result<bool> {
        self.backlog.get_mut().catch_up().await?;
        let count = self.count_ahead_of_free_items(won.iter());
        if count == won.len() {
            return Ok(false);
        }
        won.truncate(count);
        self.contention.note_overtaken();
        Ok(true)
    }

    /// Returns how many of the first of these items can be handed out without passing over a better one that is free.
    fn count_ahead_of_free_items<'a>(&'a self, items: impl IntoIterator<Item = &'a LockedItem<T>>) -> usize {
        let backlog = self.backlog.lock();
        let best_free = backlog.due_items().find(|item| self.locker.can_reserve(&item.name));
        let is_ahead = |item: &&LockedItem<T>| {
            best_free.is_none_or(|free| self.layout.order.rank(&item.node.lock.name) <= free.rank)
        };
        items.into_iter().take_while(is_ahead).count()
    }

    fn hand_out(&mut self, most: usize) -> Vec<Delivery<T>> {
        self.locked.drain(..most.min(self.locked.len())).map(Delivery::new).collect()
    }

    /// Tries all the locks at once. If one fails, those behind it are released, so that its item is not passed over.
    /// The error is returned only if none before it was won.
    async fn try_batch(
        &mut self,
        locks: Vec<ItemLock>,
        session: SessionId,
        is_batched: bool,
    ) -> zk_client::Result<BatchResult<T>> {
        let client = self.client.in_session(session);
        let names: Vec<_> = locks.iter().map(|lock| lock.name.clone()).collect();
        let tries: Vec<_> = locks.into_iter().map(|lock| try_lock(&client, lock, is_batched)).collect();
        let outcomes = join_all(tries).await;

        let mut batch = BatchResult { won: Vec::new(), has_lost_to_rival: false };
        for (name, outcome) in names.into_iter().zip(outcomes) {
            let backlog = self.backlog.get_mut();
            match outcome {
                Ok(Outcome::Won(lock, node)) => self.unpack(*lock, node, &mut batch.won).await?,
                Ok(Outcome::Locked) => {
                    backlog.note_locked(&name);
                    batch.has_lost_to_rival = true;
                }
                Ok(Outcome::Gone) => {
                    backlog.note_gone(&name);
                    batch.has_lost_to_rival = true;
                }
                Ok(Outcome::Unreadable(error)) => backlog.set_aside(&name, error, None),
                Err(error) if batch.won.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        Ok(batch)
    }

    /// Adds the items of a locked node to `items`. A node that cannot be decoded is set aside, and one that has no
    /// items is removed.
    async fn unpack(
        &mut self,
        lock: ItemLock,
        node: NodeData,
        items: &mut Vec<LockedItem<T>>,
    ) -> zk_client::Result<()> {
        let decoded: Result<Vec<_>, String> = match format::decode(&node.data) {
            Some(raw_items) => raw_items.into_iter().map(|raw| Ok(((self.decode)(&raw)?, raw))).collect(),
            None => Err("it is not in Curator's queue format".to_owned()),
        };
        match decoded {
            Ok(decoded) if decoded.is_empty() => LockedNode::new(lock, node.stat.czxid, 0).remove().await?,
            Ok(decoded) => {
                let node = Arc::new(LockedNode::new(lock, node.stat.czxid, decoded.len()));
                for (item, raw) in decoded {
                    items.push(LockedItem { item, raw, node: node.clone() });
                }
            }
            Err(cause) => {
                let error =
                    failure("decode", &self.layout.item_path(&lock.name), ErrorKind::InvalidData(cause));
                self.backlog.get_mut().set_aside(&lock.name, error, Some(node.stat.mzxid));
            }
        }
        Ok(())
    }
}

impl<T> fmt::Debug for QueueConsumer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueConsumer").field("path", &self.layout.items).finish_non_exhaustive()
    }
}
