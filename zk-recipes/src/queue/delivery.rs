//! An item in a consumer's hands, and the ways to be done with it.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use zk_client::{Bytes, Client, Error, ErrorCode, Op, RecipeExt};

use super::format;
use super::item_lock::{DeleteCheck, ItemLock};
use super::layout::Order;
use crate::error::Result;
use crate::steps::is_refusal;
use crate::telemetry::{QueueEvent, queue_event};

/// An item that a [`QueueConsumer`](crate::QueueConsumer) has locked.
///
/// Unless it is [acknowledged](Self::ack), the item is delivered again: when this value is dropped, or when the
/// session ends.
///
/// The items that Curator's `putMulti` stored in one node are delivered one by one. The node is removed with the last
/// acknowledgement. If one of them is not acknowledged, all of them are delivered again.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let queue = zk_recipes::DistributedQueue::new(&client, "/jobs")?;
/// queue.put_all(["keeps failing", "works"]).await?;
/// let mut consumer = queue.consumer().await?;
///
/// consumer.take().await?.requeue().await?; // moves it behind the other item
/// let job = consumer.take().await?;
/// assert_eq!(job.item(), "works");
/// job.ack().await?;
/// # Ok(()) }
/// ```
#[must_use = "an item that is not acknowledged is delivered again"]
pub struct Delivery<T = Bytes> {
    locked: LockedItem<T>,
    report: EndReport,
}

/// One item of a locked node, before or after it is handed to the caller.
pub(super) struct LockedItem<T> {
    pub(super) item: T,
    pub(super) raw: Bytes,
    pub(super) node: Arc<LockedNode>,
}

/// A locked node, which its items share.
pub(super) struct LockedNode {
    pub(super) lock: ItemLock,
    /// Tells the node from a later one with its name.
    czxid: i64,
    acknowledgements: Mutex<Acknowledgements>,
}

struct Acknowledgements {
    /// How many of the node's items are neither acknowledged nor requeued.
    missing: usize,
    requeued: Vec<Bytes>,
}

/// Counts how a delivery ended, when it is dropped.
struct EndReport(QueueEvent);

impl Drop for EndReport {
    fn drop(&mut self) {
        queue_event(self.0);
    }
}

impl<T> Delivery<T> {
    pub(super) fn new(locked: LockedItem<T>) -> Self {
        queue_event(QueueEvent::Delivered);
        Self { locked, report: EndReport(QueueEvent::Requeued) }
    }

    /// Returns the item.
    pub fn item(&self) -> &T {
        &self.locked.item
    }

    /// Returns the name of the item's node. It is the same each time that the item is delivered, unless the item is
    /// requeued.
    pub fn name(&self) -> &str {
        &self.locked.node.lock.name
    }

    /// Returns the id of an item of a [`DistributedIdQueue`](crate::DistributedIdQueue), and `None` for other items.
    pub fn id(&self) -> Option<&str> {
        let is_id_queue = self.locked.node.lock.locker.layout.order == Order::Id;
        format::id(self.name()).filter(|_| is_id_queue)
    }

    /// Removes the item from the queue. Acknowledgements and a take that are awaited together share a round trip.
    ///
    /// # Errors
    /// Fails if the server refuses the delete, or if an outage outlasts the client's deadline or retries. The item is
    /// then delivered again, unless [the outcome is unknown](crate::Error::is_outcome_unknown). After
    /// [`SessionLost`](zk_client::ErrorKind::SessionLost), another consumer may have the item already.
    ///
    /// # Cancel safety
    /// If the future is dropped, the item is either removed or delivered again.
    pub fn ack(self) -> impl Future<Output = Result<()>> + Send + use<T> {
        let node = self.locked.node;
        let mut report = self.report;
        async move {
            node.finish_item(None).await?;
            report.0 = QueueEvent::Acknowledged;
            drop(report);
            Ok(())
        }
    }

    /// Moves the item behind all others of its priority, or behind all that are due by now. It keeps its id.
    ///
    /// # Errors
    /// As for [`ack`](Self::ack). Requeueing creates a node, so a quota that is used up refuses it, and the item then
    /// stays in its place.
    ///
    /// # Cancel safety
    /// If the future is dropped, the item is either moved or stays in its place.
    pub fn requeue(self) -> impl Future<Output = Result<()>> + Send + use<T> {
        self.locked.node.finish_item(Some(self.locked.raw))
    }

    /// Gives the item back in its place, as dropping does, and waits until it is unlocked.
    ///
    /// # Errors
    /// Fails if the server refuses to delete the lock. It also fails if an outage outlasts the client's deadline or
    /// retries, but the release then goes on in the background.
    ///
    /// # Cancel safety
    /// The release goes on in the background if the future is dropped.
    pub fn release(self) -> impl Future<Output = Result<()>> + Send + use<T> {
        self.locked.node.let_go()
    }
}

impl LockedNode {
    pub(super) fn new(lock: ItemLock, czxid: i64, items: usize) -> Self {
        let acknowledgements = Mutex::new(Acknowledgements { missing: items, requeued: Vec::new() });
        Self { lock, czxid, acknowledgements }
    }

    async fn finish_item(self: Arc<Self>, requeued: Option<Bytes>) -> Result<()> {
        {
            let mut acknowledgements = self.acknowledgements.lock();
            acknowledgements.missing -= 1;
            acknowledgements.requeued.extend(requeued);
        }
        self.let_go().await
    }

    /// Drops one item's share of the node. The last share removes the node, or releases it if an item is unfinished.
    async fn let_go(self: Arc<Self>) -> Result<()> {
        let Some(mut node) = Arc::into_inner(self) else { return Ok(()) };
        if node.acknowledgements.get_mut().missing == 0 {
            node.remove().await?;
        } else {
            node.lock.release().await?;
        }
        Ok(())
    }

    /// Deletes the mark, the node and its lock, and puts what is requeued, in one transaction. Where that does not
    /// succeed, dropping the lock releases it.
    pub(super) async fn remove(self) -> zk_client::Result<()> {
        let Self { lock, czxid, acknowledgements } = self;
        let layout = &lock.locker.layout;
        let client = layout.client.as_one_call().in_session(lock.session);
        let item = layout.item_path(&lock.name);
        let mut ops = Vec::from_iter(lock.mark().map(Op::delete));
        ops.push(Op::delete(&item));
        ops.push(Op::delete(layout.lock_path(&lock.name)));
        for requeued in acknowledgements.into_inner().requeued {
            ops.push(layout.create(&layout.requeue_prefix(&lock.name), &requeued));
        }

        // Nobody else deletes an item that we have locked, so its absence settles a lost reply.
        let mut is_there = lock.mark().is_some() || is_same_node(&client, &item, czxid).await?;
        while is_there {
            let transaction = client.transaction().ops(ops.iter().cloned()).batched();
            let Err(error) = transaction.commit().await else {
                lock.forget();
                break;
            };
            if error.is_outcome_unknown() {
                is_there = is_same_node(&client, &item, czxid).await.map_err(Error::with_outcome_unknown)?;
            } else if is_refusal(&error, ErrorCode::NoNode) && !is_same_node(&client, &item, czxid).await? {
                break;
            } else {
                if is_refusal(&error, ErrorCode::NoAuth) {
                    *lock.locker.delete_check.lock() = DeleteCheck::Always;
                }
                return Err(error);
            }
        }
        Ok(())
    }
}

async fn is_same_node(client: &Client, path: &str, czxid: i64) -> zk_client::Result<bool> {
    Ok(client.check_exists().for_path(path).await?.is_some_and(|stat| stat.czxid == czxid))
}

impl<T> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("name", &self.name()).finish_non_exhaustive()
    }
}
