//! The ephemeral node that keeps other consumers off an item, and deleting it.
//!
//! The lock has the item's name, so only its session says whose it is. Within one client a *reservation* decides,
//! and lasts until the node is known to be gone. A late clean-up can then never delete a later lock.
//!
//! Names start over when a queue's directory is deleted and created again, and no write can ask for a `czxid`. So
//! the lock comes with a *mark*: an ephemeral child of the item, which a later item of the same name does not have.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;
use zk_client::{Client, ErrorKind, RecipeExt, Result, SessionId, path};

use super::format::MARK_PREFIX;
use super::layout::Layout;
use crate::steps::{DeleteGuard, failure, patient};
use crate::telemetry::warn_limited;

/// The locks that one client's consumers hold or are trying for.
#[derive(Default)]
struct Reservations {
    server_paths: Mutex<HashSet<String>>,
    ended: watch::Sender<()>,
}

struct Reservation {
    all: Arc<Reservations>,
    server_path: String,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.all.server_paths.lock().remove(&self.server_path);
        self.all.ended.send_replace(());
    }
}

/// Whether a take also proves that the ACLs will let it delete the lock and the mark. A node that can be created
/// but not deleted would block its item until the session ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DeleteCheck {
    /// The check costs every consumer of the queue more events, so it stops once an item has passed it.
    UntilPassed,
    Passed,
    /// Some item's ACL has denied the delete, so others may too.
    Always,
}

/// What all locks of one consumer share.
pub(super) struct Locker {
    pub(super) layout: Arc<Layout>,
    pub(super) delete_check: Mutex<DeleteCheck>,
    /// Waits out outages.
    client: Client,
    reservations: Arc<Reservations>,
    releases: TaskTracker,
}

impl Locker {
    pub(super) fn new(layout: Arc<Layout>) -> Arc<Self> {
        // A closed tracker still takes tasks, and can be awaited whenever it has none.
        let releases = TaskTracker::new();
        releases.close();
        Arc::new(Self {
            client: patient(&layout.client),
            reservations: layout.client.extension(),
            delete_check: Mutex::new(DeleteCheck::UntilPassed),
            releases,
            layout,
        })
    }

    /// Arms the clean-up of a lock that is about to be created. Returns `None` if this client has reserved it already.
    pub(super) fn reserve(self: &Arc<Self>, name: &str, session: SessionId) -> Option<ItemLock> {
        let lock_path = self.layout.lock_path(name);
        let server_path = self.client.server_path(&lock_path).ok()?;
        if !self.reservations.server_paths.lock().insert(server_path.clone()) {
            return None;
        }
        let mark = path::child(&self.layout.item_path(name), &format!("{MARK_PREFIX}{session:x}"));
        let nodes = LockNodes {
            mark: Some(DeleteGuard::new(&self.client, &mark, Some(session))),
            lock: DeleteGuard::new(&self.client, lock_path, Some(session)),
            _reservation: Reservation { all: self.reservations.clone(), server_path },
        };
        Some(ItemLock {
            locker: self.clone(),
            name: name.to_owned(),
            session,
            mark: Some(mark),
            nodes: Some(nodes),
        })
    }

    /// Whether [`reserve`](Self::reserve) would succeed.
    pub(super) fn can_reserve(&self, name: &str) -> bool {
        let server_path = self.client.server_path(self.layout.lock_path(name));
        server_path.is_ok_and(|server_path| !self.reservations.server_paths.lock().contains(&server_path))
    }

    /// Returns a receiver that changes when one of the client's reservations ends.
    pub(super) fn ended_reservations(&self) -> watch::Receiver<()> {
        self.reservations.ended.subscribe()
    }

    /// Waits until the items that this consumer has given back are unlocked.
    pub(super) async fn wait_for_releases(&self) {
        self.releases.wait().await;
    }
}

/// The owners of one lock's nodes.
struct LockNodes {
    mark: Option<DeleteGuard>,
    lock: DeleteGuard,
    _reservation: Reservation,
}

impl LockNodes {
    fn forget(self) {
        if let Some(mark) = self.mark {
            mark.forget();
        }
        self.lock.forget();
    }

    /// Deletes each node if it is ours. The mark goes first, because it would keep the next holder from deleting
    /// the item.
    async fn delete(self, client: &Client) -> Result<()> {
        if let Some(mark) = self.mark
            && let Err(error) = mark.delete(client).await
        {
            self.lock.forget();
            return Err(error);
        }
        self.lock.delete(client).await
    }
}

/// A lock that is ours, or may be. Dropping it deletes its nodes in the background.
pub(super) struct ItemLock {
    pub(super) locker: Arc<Locker>,
    pub(super) name: String,
    pub(super) session: SessionId,
    /// The mark's path, unless the server has refused the mark.
    mark: Option<String>,
    /// `None` once the lock has been forgotten or its release has begun.
    nodes: Option<LockNodes>,
}

impl ItemLock {
    pub(super) fn mark(&self) -> Option<&str> {
        self.mark.as_deref()
    }

    /// Goes on without a mark, which is known not to exist.
    pub(super) fn forget_mark(&mut self) {
        self.mark = None;
        if let Some(guard) = self.nodes.as_mut().and_then(|nodes| nodes.mark.take()) {
            guard.forget();
        }
    }

    /// Lets go of a lock that is known not to be ours, or not to exist.
    pub(super) fn forget(mut self) {
        if let Some(nodes) = self.nodes.take() {
            nodes.forget();
        }
    }

    /// Deletes the nodes, and waits for that within the caller's deadline.
    pub(super) async fn release(mut self) -> Result<()> {
        let Some(task) = self.start_release() else { return Ok(()) };
        let layout = &self.locker.layout;
        let item = layout.item_path(&self.name);
        let finished = layout.client.wait_for("release", &item, task).await?;
        finished.unwrap_or_else(|_| Err(failure("release", &item, ErrorKind::Closed)))
    }

    fn start_release(&mut self) -> Option<JoinHandle<Result<()>>> {
        let nodes = self.nodes.take()?;
        let client = self.locker.client.clone();
        // A mark that exists shows that the lock was created with it, so both can go without being read first.
        let delete_both = self.mark.as_ref().map(|mark| {
            let transaction = client.in_session(self.session).transaction().batched();
            transaction.delete(mark).delete(self.locker.layout.lock_path(&self.name))
        });
        let release = self.locker.releases.track_future(async move {
            if let Some(transaction) = delete_both
                && transaction.commit().await.is_ok()
            {
                nodes.forget();
                return Ok(());
            }
            let result = nodes.delete(&client).await;
            if let Err(error) = result.clone()
                && !error.is_closed()
            {
                warn_limited!(&client, "a queue's item stays locked until the session ends", %error);
            }
            result
        });
        Some(self.locker.client.spawn_background(release))
    }
}

impl Drop for ItemLock {
    fn drop(&mut self) {
        self.start_release();
    }
}
