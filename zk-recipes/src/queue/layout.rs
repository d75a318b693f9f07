//! A queue's two directories, and the order of its items.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use zk_client::{Bytes, Client, CreateMode, ErrorCode, Op, RecipeExt, Result, Stat, ZkPath, path};

use super::format;
use crate::steps::{ensure_node, is_refusal};
use crate::value::KEEP;

/// The kind of queue, which decides how its items are named and ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Arrival,
    Priority,
    DueTime,
    Id,
}

/// An item's place in its queue. Items are ordered by rank, and then by name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    /// The priority, the due time or the sequence number; 0 where the name alone decides.
    pub(super) rank: u64,
    pub(super) name: String,
}

impl Order {
    /// Whether an item that is put later can belong in front of those that are there.
    pub(super) fn can_overtake(self) -> bool {
        matches!(self, Self::Priority | Self::DueTime)
    }

    pub(super) fn rank(self, name: &str) -> u64 {
        match self {
            Self::Arrival => 0,
            Self::Priority => format::priority_rank(name),
            Self::DueTime => format::due(name),
            Self::Id => format::sequence_number(name),
        }
    }
}

/// Where a queue's nodes are.
#[derive(Debug, Clone)]
pub(super) struct Layout {
    /// The caller's own handle, with its deadline and retry policy.
    pub(super) client: Client,
    pub(super) items: ZkPath,
    pub(super) locks: ZkPath,
    pub(super) order: Order,
}

impl Layout {
    pub(super) fn item_path(&self, name: &str) -> String {
        path::child(&self.items, name)
    }

    pub(super) fn lock_path(&self, name: &str) -> String {
        path::child(&self.locks, name)
    }

    /// Whether this child of the queue's directory is an item.
    pub(super) fn is_item(&self, name: &str) -> bool {
        name.starts_with(format::PREFIX) && self.child_with_locks() != Some(name)
    }

    /// Returns the child of the queue's directory that is or contains the lock directory, if there is one.
    fn child_with_locks(&self) -> Option<&str> {
        path::relative_to(&self.locks, &self.items)?.split('/').nth(1)
    }

    /// Makes the create of an item whose name starts with `prefix`.
    pub(super) fn create(&self, prefix: &str, item: &[u8]) -> Op {
        Op::create(self.item_path(prefix), format::encode(item)).with_mode(CreateMode::PersistentSequential)
    }

    /// Returns how the name of an item starts after it has been requeued.
    pub(super) fn requeue_prefix(&self, name: &str) -> String {
        match self.order {
            Order::DueTime => format::delay_prefix(self.now_millis()),
            _ => format::without_sequence_number(name).to_owned(),
        }
    }

    /// Creates both directories. They are persistent, because Java creates them only when it starts.
    pub(super) async fn ensure_directories(&self, client: &Client) -> Result<()> {
        ensure_node(client, &self.items, Bytes::new()).await?;
        ensure_node(client, &self.locks, Bytes::new()).await
    }

    /// Counts the children of the queue's directory, apart from the one that holds the locks and the one that
    /// keeps a value.
    pub(super) async fn count(&self, client: &Client) -> Result<usize> {
        let mut pipeline = client.pipeline();
        // The lock directory is read first. It is never deleted, so if it is there the count includes it.
        let locks =
            self.child_with_locks().map(|name| pipeline.read(client.check_exists(), self.item_path(name)));
        let directory = pipeline.read(client.check_exists(), &self.items);
        let mut replies = pipeline.send().await?;
        let Some(directory) = replies.take(directory)? else { return Ok(0) };
        let mut items = directory.num_children;
        if let Some(locks) = locks {
            items -= i32::from(is_there(replies.take(locks))?);
        }
        // The keeping child is created together with a write to the directory, so most queues need no second read.
        if directory.version != 0 && items > 0 {
            items -= i32::from(is_there(client.check_exists().for_path(self.item_path(KEEP)).await)?);
        }
        Ok(usize::try_from(items).unwrap_or(0))
    }

    /// Returns the wall clock in whole milliseconds. Where a test has paused tokio's clock, it moves with that.
    pub(super) fn now_millis(&self) -> u64 {
        let ours = self.client.now().into_std();
        let real = Instant::now();
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let now = wall.saturating_add(ours.duration_since(real)).saturating_sub(real.duration_since(ours));
        u64::try_from(now.as_millis()).unwrap_or(u64::MAX)
    }
}

/// Whether the answer to `exists` shows a node. A node that may not be read is there too.
fn is_there(answer: Result<Option<Stat>>) -> Result<bool> {
    match answer {
        Err(error) if is_refusal(&error, ErrorCode::NoAuth) => Ok(true),
        answer => Ok(answer?.is_some()),
    }
}
