//! Putting items, within the queue's limit.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;
use zk_client::{Bytes, Client, ErrorCode, ErrorKind, Op, RecipeExt, Result};

use super::layout::Layout;
use crate::receipt::commit_once;
use crate::steps::{ensure_node, failure, is_refusal, patient};

/// The listing of this many items fits in the client's default limit for a reply.
const DEFAULT_MAX_ITEMS: usize = 1_000_000;

/// How many items a handle puts before it reads the queue's length again.
const PUTS_PER_COUNT: usize = 1024;

/// A read of how many more items fit in the queue.
type RoomRead = BoxFuture<'static, Result<usize>>;

/// The puts of one handle and its clones.
#[derive(Clone)]
pub(super) struct Producer {
    /// The limit that the user has set, if any.
    pub(super) max_items: Option<usize>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// How many more items may be put before the length is read again.
    headroom: AtomicUsize,
    /// The read of the length that is under way. Puts that wait side by side share it.
    room_read: Mutex<Option<WeakShared<RoomRead>>>,
    /// The lock directory could not be created, so puts go without a receipt until the length is read again.
    lacks_lock_directory: AtomicBool,
}

impl Producer {
    pub(super) fn new(max_items: Option<usize>) -> Self {
        Self { max_items, state: Arc::default() }
    }

    fn limit(&self) -> usize {
        self.max_items.unwrap_or(DEFAULT_MAX_ITEMS)
    }

    /// Applies the creates once, all or none.
    pub(super) async fn put(&self, layout: &Layout, creates: Vec<Op>) -> Result<()> {
        if creates.is_empty() {
            return Ok(());
        }
        let client = layout.client.as_one_call();
        self.reserve_room(&client, layout, creates.len()).await?;
        loop {
            let result = if self.state.lacks_lock_directory.load(Ordering::Relaxed) {
                client.transaction().ops(creates.iter().cloned()).batched().commit().await.map(drop)
            } else {
                // The receipt goes among the locks, because Java lists the items but never the locks.
                commit_once(&client, &layout.locks, &creates).await
            };
            match result {
                Err(error) if is_refusal(&error, ErrorCode::NoNode) => {
                    if error.failed_index().is_none_or(|index| index < creates.len()) {
                        ensure_node(&client, &layout.items, Bytes::new()).await?;
                    }
                    self.ensure_lock_directory(&client, layout).await?;
                }
                result => return result,
            }
        }
    }

    /// Creates the lock directory if the server allows it. A producer needs it only for receipts.
    async fn ensure_lock_directory(&self, client: &Client, layout: &Layout) -> Result<()> {
        match ensure_node(client, &layout.locks, Bytes::new()).await {
            Err(error) if matches!(error.code(), Some(ErrorCode::NoAuth | ErrorCode::QuotaExceeded)) => {
                self.state.lacks_lock_directory.store(true, Ordering::Relaxed);
                Ok(())
            }
            result => result,
        }
    }

    /// Fails unless `count` more items fit.
    async fn reserve_room(&self, client: &Client, layout: &Layout, count: usize) -> Result<()> {
        let headroom = &self.state.headroom;
        let take = |headroom: usize| headroom.checked_sub(count);
        while headroom.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_err() {
            let room = client.wait_for("put", &layout.items, self.read_room(layout)).await??;
            if room < count {
                return Err(failure("put", &layout.items, ErrorKind::QueueFull { limit: self.limit() }));
            }
            if count > PUTS_PER_COUNT {
                headroom.store(0, Ordering::Relaxed);
                break;
            }
        }
        Ok(())
    }

    /// Joins the read of the length that is under way, or starts one. It renews the headroom when it ends.
    fn read_room(&self, layout: &Layout) -> Shared<RoomRead> {
        let mut current = self.state.room_read.lock();
        if let Some(read) = current.as_ref().and_then(WeakShared::upgrade) {
            return read;
        }
        let producer = self.clone();
        let layout = layout.clone();
        let read = async move {
            // Each put that waits for this read has a deadline of its own.
            let room = match layout.count(&patient(&layout.client)).await {
                // Curator's producers need no permission to read, unless they are given a limit.
                Err(error) if is_refusal(&error, ErrorCode::NoAuth) && producer.max_items.is_none() => {
                    Ok(DEFAULT_MAX_ITEMS)
                }
                length => length.map(|length| producer.limit().saturating_sub(length)),
            };
            let state = &producer.state;
            if let Ok(room) = room {
                state.headroom.store(room.min(PUTS_PER_COUNT), Ordering::Relaxed);
                state.lacks_lock_directory.store(false, Ordering::Relaxed);
            }
            *state.room_read.lock() = None;
            room
        };
        let read = read.boxed().shared();
        *current = read.downgrade();
        read
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("max_items", &self.max_items).finish_non_exhaustive()
    }
}
