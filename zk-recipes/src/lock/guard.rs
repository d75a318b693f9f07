//! The guard of every lock and leadership.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use futures::future::{BoxFuture, try_join_all};

use super::acquire::Hold;
use super::lease::{Lease, lock_kind};
use super::queue::Directory;
use super::reentry::{Acquired, Owner};
use crate::error::Result;
use crate::lock_lost::LockLost;

/// A held lock. Dropping it releases the lock in the background, through any outage.
///
/// The lock can be lost while the guard lives: see [`Lease`], whose methods the guard has. A lost guard stays lost.
/// If the session still has its node, the node stays until the guard is dropped. A guard keeps its client open.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let mutex = zk_recipes::InterProcessMutex::new(&client, "/locks/report")?;
/// let guard = mutex.acquire().await?;
///
/// // This commits only while the holder's node exists.
/// guard.transaction().create("/report", "42").commit().await?;
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard<K = lock_kind::Exclusive> {
    lease: Lease<K>,
    hold: Arc<Hold>,
    /// The directory of the handle that gave this guard.
    pub(super) home: Arc<Directory>,
    owner: OnceLock<Owner>,
}

impl<K> LockGuard<K> {
    pub(super) fn new(acquired: Acquired, home: Arc<Directory>, owner: Option<Owner>) -> Self {
        let owner = owner.map(OnceLock::from).unwrap_or_default();
        Self { lease: Lease::new(acquired.grant), hold: acquired.hold, home, owner }
    }

    /// Returns a view of this guard to hand to other tasks.
    pub fn lease(&self) -> Lease<K> {
        self.lease.clone()
    }

    /// Returns the token with which [`acquire_as`](crate::Lock::acquire_as) re-enters this lock, or any member of
    /// this multi-lock.
    pub fn owner(&self) -> Owner {
        self.owner.get_or_init(|| Owner::holding(&self.hold)).clone()
    }

    /// Releases the lock, and waits until its nodes are gone. With other guards of the same owner left, it only
    /// gives up this one's share.
    ///
    /// # Errors
    /// [`Error::LockLost`](crate::Error::LockLost) says that the lock had been lost before. Any other error says
    /// that the delete was not confirmed in time. After either, the nodes are still deleted, in the background.
    ///
    /// # Cancel safety
    /// The release begins with this call, and goes on if the future is dropped.
    pub fn release(self) -> BoxFuture<'static, Result<()>> {
        let grant = self.lease.grant;
        let was_held = grant.check();
        let mut deletes = Vec::new();
        if let Some(hold) = Arc::into_inner(self.hold) {
            for contender in hold.into_contenders().into_iter().rev() {
                deletes.push(contender.release(&grant.client));
            }
        }
        Box::pin(async move {
            was_held?;
            // While the session's lease runs, no node can have gone with the session.
            if try_join_all(deletes).await?.contains(&false) && grant.state.lease.is_valid() {
                grant.state.report_deleted_before_release();
                return Err(grant.lost(LockLost::NodeDeleted));
            }
            Ok(())
        })
    }
}

impl<K> Deref for LockGuard<K> {
    type Target = Lease<K>;

    fn deref(&self) -> &Lease<K> {
        &self.lease
    }
}

impl<K> fmt::Debug for LockGuard<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockGuard").field(&self.lease).finish()
    }
}
