//! A queue's two folders, and putting items into them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use zk_client::{Bytes, Client, CreateMode, ErrorCode, ErrorKind, Op, RecipeExt, Result, ZkPath, path};

use super::format;
use crate::receipt::commit_once;
use crate::steps::{ensure_node, failure, is_refusal};

/// How many items a handle puts before it looks at the queue's length again.
const PUTS_PER_LOOK: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Arrival,
    Priority,
    DueTime,
}

#[derive(Debug, Clone)]
pub(super) struct Layout {
    pub(super) client: Client,
    pub(super) items: ZkPath,
    pub(super) locks: ZkPath,
    pub(super) order: Order,
    pub(super) max_items: usize,
    /// How many more items may be put without looking.
    pub(super) headroom: Arc<AtomicUsize>,
    /// Counts finished puts, so that this handle's consumers can take them into account at once.
    pub(super) puts: Arc<AtomicU64>,
}

impl Layout {
    pub(super) fn item_path(&self, name: &str) -> String {
        path::child(&self.items, name)
    }

    pub(super) fn lock_path(&self, name: &str) -> String {
        path::child(&self.locks, name)
    }

    pub(super) fn create(&self, prefix: &str, item: &[u8]) -> Op {
        Op::create(self.item_path(prefix), format::encode(item)).with_mode(CreateMode::PersistentSequential)
    }

    /// They are persistent, because Java makes them only when it starts.
    pub(super) async fn ensure(&self, client: &Client) -> Result<()> {
        ensure_node(client, &self.items, Bytes::new()).await?;
        ensure_node(client, &self.locks, Bytes::new()).await
    }

    pub(super) async fn len(&self, client: &Client) -> Result<usize> {
        let stat = client.check_exists().for_path(&self.items).await?;
        Ok(stat.and_then(|stat| usize::try_from(stat.num_children).ok()).unwrap_or(0))
    }

    pub(super) async fn put(&self, creates: Vec<Op>) -> Result<()> {
        if creates.is_empty() {
            return Ok(());
        }
        let client = self.client.as_one_call();
        self.make_room(&client, creates.len()).await?;
        loop {
            // Java lists the items, but never the locks.
            match commit_once(&client, &self.locks, &creates).await {
                Err(error) if is_refusal(&error, ErrorCode::NoNode) => self.ensure(&client).await?,
                result => return result.map(|()| _ = self.puts.fetch_add(1, Ordering::Relaxed)),
            }
        }
    }

    async fn make_room(&self, client: &Client, count: usize) -> Result<()> {
        let take = |headroom: usize| headroom.checked_sub(count);
        if self.headroom.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err() {
            let full = || failure("put", &self.items, ErrorKind::QueueFull { limit: self.max_items });
            let left = take(self.max_items.saturating_sub(self.len(client).await?)).ok_or_else(full)?;
            self.headroom.store(left.min(PUTS_PER_LOOK), Ordering::Relaxed);
        }
        Ok(())
    }
}
