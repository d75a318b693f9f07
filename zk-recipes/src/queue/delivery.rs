//! An item in a consumer's hands, and the ways to be done with it.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use zk_client::{Bytes, Client, Error, ErrorCode, Op, RecipeExt, SessionId};

use super::format;
use super::item_lock::ItemLock;
use super::layout::Order;
use crate::Result;
use crate::steps::is_refusal;

/// An item that this consumer has locked. Unless it is [acknowledged](Self::ack), it is delivered again: when this
/// is dropped, or when the session ends.
///
/// The items that Curator's `putMulti` stored in one node are delivered one by one. The node goes with the last
/// acknowledgement, and otherwise all of them come again.
#[must_use = "an item that is not acknowledged is delivered again"]
pub struct Delivery<T = Bytes> {
    item: T,
    raw: Bytes,
    claim: Arc<LockedNode>,
}

/// One locked node.
pub(super) struct LockedNode {
    lock: ItemLock,
    progress: Mutex<Acknowledgements>,
}

struct Acknowledgements {
    unfinished: usize,
    requeued: Vec<Bytes>,
}

impl<T> Delivery<T> {
    pub(super) fn new(item: T, raw: Bytes, claim: Arc<LockedNode>) -> Self {
        Self { item, raw, claim }
    }

    pub(super) fn session(&self) -> SessionId {
        self.claim.lock.session
    }

    /// The item.
    pub fn item(&self) -> &T {
        &self.item
    }

    /// The name of the item's node. It is the same each time that the item is delivered, unless it is requeued.
    pub fn name(&self) -> &str {
        &self.claim.lock.name
    }

    /// Removes the item from the queue. Several acknowledgements and a take can be awaited together, and then share
    /// a round trip.
    ///
    /// After an error the item is delivered again, unless [the outcome is unknown](crate::Error::is_outcome_unknown).
    /// [`SessionLost`](zk_client::ErrorKind::SessionLost) means that another consumer may have it already.
    ///
    /// # Cancel safety
    /// If the future is dropped, the item is either removed or delivered again.
    pub fn ack(self) -> impl Future<Output = Result<()>> + Send + use<T> {
        LockedNode::finish(self.claim, None)
    }

    /// Moves the item behind all others of its priority, or all that are due by now. Errors are those of
    /// [`ack`](Self::ack).
    ///
    /// # Cancel safety
    /// If the future is dropped, the item is either moved or stays in its place.
    pub fn requeue(self) -> impl Future<Output = Result<()>> + Send + use<T> {
        LockedNode::finish(self.claim, Some(self.raw))
    }

    /// Gives the item back in its place, as dropping does, and waits for that.
    ///
    /// # Cancel safety
    /// Releasing goes on in the background if the future is dropped or gives up.
    pub fn release(self) -> impl Future<Output = Result<()>> + Send + use<T> {
        LockedNode::let_go(self.claim)
    }
}

impl LockedNode {
    pub(super) fn new(lock: ItemLock, items: usize) -> Self {
        let progress = Mutex::new(Acknowledgements { unfinished: items, requeued: Vec::new() });
        Self { lock, progress }
    }

    async fn finish(self: Arc<Self>, requeued: Option<Bytes>) -> Result<()> {
        {
            let mut progress = self.progress.lock();
            progress.unfinished -= 1;
            progress.requeued.extend(requeued);
        }
        self.let_go().await
    }

    /// The node's last delivery decides what becomes of it.
    async fn let_go(self: Arc<Self>) -> Result<()> {
        let Some(mut claim) = Arc::into_inner(self) else { return Ok(()) };
        if claim.progress.get_mut().unfinished == 0 {
            return Ok(claim.remove().await?);
        }
        let client = claim.lock.locker.folder.client.clone();
        Ok(claim.lock.unlock(&client).await?)
    }

    /// Deletes the node, its mark and its lock, and puts what is requeued, in one transaction.
    pub(super) async fn remove(self) -> zk_client::Result<()> {
        let Self { lock, progress } = self;
        let folder = lock.locker.folder.clone();
        let client = folder.client.as_one_call().in_session(lock.session);
        let item = folder.item_path(&lock.name);
        let prefix = || match folder.order {
            Order::DueTime => format::delay_prefix(format::now()),
            _ => format::without_counter(&lock.name).to_owned(),
        };
        let mut ops: Vec<_> =
            lock.mark.iter().chain([&item, &folder.lock_path(&lock.name)]).map(Op::delete).collect();
        ops.extend(progress.into_inner().requeued.iter().map(|item| folder.create(&prefix(), item)));

        // Nobody else deletes an item that we have locked, so its absence settles a lost reply.
        let mut is_there = lock.mark.is_some() || is_same_node(&client, &item, lock.czxid).await?;
        while is_there {
            match client.transaction().ops(ops.iter().cloned()).commit().await {
                Ok(_) => {
                    lock.note_item_gone();
                    lock.forget();
                    return Ok(());
                }
                Err(error) if is_refusal(&error, ErrorCode::NoNode) => {
                    if is_same_node(&client, &item, lock.czxid).await? {
                        return Err(error);
                    }
                    break;
                }
                Err(error) if error.is_outcome_unknown() => {
                    let looked = is_same_node(&client, &item, lock.czxid).await;
                    is_there = looked.map_err(Error::with_outcome_unknown)?;
                }
                Err(error) => return Err(error),
            }
        }
        lock.note_item_gone();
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
