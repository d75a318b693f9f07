//! Taking items: lock and read in one round trip.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use zk_client::{Bytes, Client, CreateMode, ErrorCode, ErrorKind, NodeData, Op, RecipeExt};

use super::backlog::Backlog;
use super::delivery::{Delivery, LockedNode};
use super::format;
use super::item_lock::{ItemLock, Locker};
use super::layout::{Layout, Order};
use crate::steps::{REST, failure, is_refusal, outlast_outages, takes_no_children, tolerate};
use crate::{Error, Result};

/// The most nodes that one call locks.
const MAX_BATCH: usize = 1024;

/// Among how many items a consumer draws when it is first beaten with fresh caches, and at the most.
const FIRST_SPREAD: usize = 16;
const WIDEST_SPREAD: usize = 1024;

/// Keeps a server that throttles from being asked again at once.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

type Decode<T> = Box<dyn Fn(&Bytes) -> Result<T, String> + Send + Sync>;

/// Takes items from a [`Queue`](crate::Queue), and can have any number of them under way.
///
/// It keeps the names of all items in memory, and locks an item only when asked for one.
pub struct QueueConsumer<T = Bytes> {
    /// Free of the caller's deadline, since a consumer outlasts outages.
    client: Client,
    locker: Arc<Locker>,
    backlog: Backlog,
    decode: Decode<T>,
    /// Locked, but not yet handed out: the further items of a node that has several.
    locked: VecDeque<Delivery<T>>,
    puts_seen: u64,
}

impl<T> QueueConsumer<T> {
    pub(super) async fn start(folder: Layout, decode: Decode<T>) -> Result<Self> {
        folder.ensure(&folder.client.as_one_call()).await?;
        let (client, puts_seen) = (folder.client.for_background(), folder.puts.load(Ordering::Relaxed));
        let folder = Arc::new(folder);
        let (locker, notices) = Locker::start(folder.clone());
        let backlog = Backlog::start(folder, notices).await?;
        Ok(Self { client, locker, backlog, decode, locked: VecDeque::new(), puts_seen })
    }

    /// Waits for the next item, through outages and new sessions.
    ///
    /// # Cancel safety
    /// Dropping the future loses no item: one that it had locked is released.
    pub async fn take(&mut self) -> Result<Delivery<T>> {
        loop {
            if let Some(delivery) = self.take_up_to(1).await?.pop() {
                return Ok(delivery);
            }
        }
    }

    /// Like [`take`](Self::take), but gives `None` once `limit` has passed.
    ///
    /// # Cancel safety
    /// As for [`take`](Self::take).
    pub async fn take_timeout(&mut self, limit: Duration) -> Result<Option<Delivery<T>>> {
        timeout(limit, self.take()).await.ok().transpose()
    }

    /// Waits for an item, and takes as many more as are free, in order, in the same round trip.
    /// One call locks at most 1,024 nodes.
    ///
    /// # Cancel safety
    /// As for [`take`](Self::take).
    pub async fn take_up_to(&mut self, most: usize) -> Result<Vec<Delivery<T>>> {
        while most > 0 && !self.fill(most).await? {
            self.backlog.changed().await?;
        }
        Ok(self.locked.drain(..most.min(self.locked.len())).collect())
    }

    /// Takes an item if one is free, counting all that were put before the call. It fails in an outage as any call
    /// does.
    ///
    /// # Cancel safety
    /// As for [`take`](Self::take).
    pub async fn try_take(&mut self) -> Result<Option<Delivery<T>>> {
        let folder = self.locker.folder.clone();
        let attempt = async {
            if !self.fill(1).await? {
                self.backlog.sync().await?;
                self.fill(1).await?;
            }
            Ok(self.locked.pop_front())
        };
        folder.client.wait_for("take", &folder.items, attempt).await?
    }

    /// An error, with the path and the cause, for each item that this consumer could not read or decode and that is
    /// still in the queue. Each is also logged once. It tries an item again when its data changes.
    pub fn undecodable(&self) -> Vec<Error> {
        self.backlog.undecodable().into_iter().map(Error::from).collect()
    }

    /// Tries the free items until it has one, and returns whether it has.
    async fn fill(&mut self, most: usize) -> Result<bool> {
        let session = self.client.session_id();
        self.locked.retain(|delivery| Some(delivery.session()) == session);
        let most = most.min(MAX_BATCH);
        let (mut was_beaten, mut is_synced, mut spread) = (false, false, 1);
        while self.locked.is_empty() {
            let session = outlast_outages(&self.client, || self.client.wait_connected()).await?;
            self.catch_up_with_own_puts().await;
            self.backlog.update();
            // Rivals that all go for the first item would win one in each round trip between them. But the order
            // is given up only for a rival that takes at the same time, and not because the caches lag.
            if was_beaten && is_synced {
                spread = (spread * 4).clamp(FIRST_SPREAD, WIDEST_SPREAD);
            } else if was_beaten && self.backlog.has_due_item() {
                is_synced = self.backlog.sync().await.is_ok();
                self.backlog.update();
            }
            let start = (spread > 1).then(|| self.backlog.draw(spread, most, self.client.random())).flatten();
            let free = std::iter::from_fn(|| self.backlog.pop(start.as_ref()));
            let reserved = free.filter_map(|(name, czxid)| self.locker.reserve(name, czxid, session));
            let locks: Vec<_> = reserved.take(most).collect();
            if locks.is_empty() && start.is_none() {
                return Ok(false);
            }
            was_beaten = false;
            match self.lock(&self.client.in_session(session), locks).await {
                Err(error) if *error.kind() == ErrorKind::SessionLost => {}
                Err(error) if error.is_transient() => sleep(REST).await,
                result => was_beaten = result?,
            }
        }
        Ok(true)
    }

    /// An item that this handle has just put may belong in front of those that the cache has.
    async fn catch_up_with_own_puts(&mut self) {
        let folder = &self.locker.folder;
        let puts = folder.puts.load(Ordering::Relaxed);
        if folder.order != Order::Arrival && puts != self.puts_seen && self.backlog.sync().await.is_ok() {
            self.puts_seen = puts;
        }
    }

    /// Settles each lock: it is ours and its items are in `locked`, or it is not. Returns whether a rival was faster.
    async fn lock(&mut self, client: &Client, mut locks: Vec<ItemLock>) -> zk_client::Result<bool> {
        let folder = self.locker.folder.clone();
        let mut won = Vec::new();
        let (mut is_in_doubt, mut was_beaten) = (false, false);
        while !locks.is_empty() {
            let mut pipeline = client.pipeline();
            let mut ask = |lock: ItemLock| {
                let (item, node) = (folder.item_path(&lock.name), folder.lock_path(&lock.name));
                let create = Op::create(&node, client.identity()).with_mode(CreateMode::Ephemeral);
                let mark = lock.mark.iter().map(|mark| Op::create(mark, "").with_mode(CreateMode::Ephemeral));
                let created =
                    pipeline.transaction(client.transaction().requiring(&item).op(create).ops(mark));
                let holder = is_in_doubt.then(|| pipeline.read(client.check_exists(), &node));
                (lock, created, holder, pipeline.read(client.get_data(), &item))
            };
            let asked: Vec<_> = locks.drain(..).map(&mut ask).collect();
            let mut replies = pipeline.send().await?;
            let mut lacks_folder = false;
            for (mut lock, created, holder, item) in asked {
                let holder = holder.map_or(Ok(None), |slot| replies.take(slot));
                let holder = tolerate(holder, ErrorCode::NoAuth).map(Option::flatten);
                let is_ours = matches!(holder, Ok(Some(stat)) if stat.ephemeral_owner == lock.session);
                let created = holder.and(replies.take(created).map(drop));
                match (if is_ours { Ok(()) } else { created }).map(|()| replies.take(item)) {
                    Ok(Ok(node)) => won.push((lock, node)),
                    Err(error) | Ok(Err(error)) if error.is_transient() => {
                        is_in_doubt = true;
                        locks.push(lock);
                    }
                    Ok(Err(error)) if is_refusal(&error, ErrorCode::NoNode) => lock.note_item_gone(),
                    Err(error) if *error.kind() == ErrorKind::RequiredNodeGone => {
                        was_beaten = true;
                        lock.note_item_gone();
                        lock.forget();
                    }
                    Err(error) if takes_no_children(&error, 1) => {
                        lock.mark = None;
                        locks.push(lock);
                    }
                    Err(error) if is_refusal(&error, ErrorCode::NodeExists) => {
                        was_beaten = true;
                        lock.forget();
                    }
                    Err(error) if is_refusal(&error, ErrorCode::NoNode) => {
                        lacks_folder = true;
                        locks.push(lock);
                    }
                    // The item is hidden from us, which says nothing about the next one.
                    Err(error) if is_refusal(&error, ErrorCode::NoAuth) && error.failed_index().is_none() => {
                        self.backlog.set_aside(&lock.name, error);
                        lock.forget();
                    }
                    Err(error) | Ok(Err(error)) => return Err(error),
                }
            }
            if lacks_folder {
                folder.ensure(client).await?;
            } else if is_in_doubt && !locks.is_empty() {
                sleep(RETRY_PAUSE).await;
            }
        }
        let mut unpacked = VecDeque::new();
        for (lock, node) in won {
            self.unpack(lock, &node, &mut unpacked).await?;
        }
        self.locked = unpacked;
        Ok(was_beaten)
    }

    async fn unpack(
        &mut self,
        mut lock: ItemLock,
        node: &NodeData,
        unpacked: &mut VecDeque<Delivery<T>>,
    ) -> zk_client::Result<()> {
        lock.czxid = node.stat.czxid;
        let decode = |raw: Bytes| Ok(((self.decode)(&raw)?, raw));
        let items =
            format::decode(&node.data).ok_or_else(|| "it is not in Curator's queue format".to_owned());
        match items.and_then(|items| items.into_iter().map(decode).collect::<Result<Vec<_>, String>>()) {
            Ok(items) if items.is_empty() => LockedNode::new(lock, 0).remove().await?,
            Ok(items) => {
                let claim = Arc::new(LockedNode::new(lock, items.len()));
                unpacked.extend(items.into_iter().map(|(item, raw)| Delivery::new(item, raw, claim.clone())));
            }
            Err(cause) => {
                let path = self.locker.folder.item_path(&lock.name);
                self.backlog.set_aside(&lock.name, failure("decode", &path, ErrorKind::InvalidData(cause)));
            }
        }
        Ok(())
    }
}

impl<T> fmt::Debug for QueueConsumer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueConsumer").field("path", &self.locker.folder.items).finish_non_exhaustive()
    }
}
