//! The guard of every lock and leadership.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use futures::future::{BoxFuture, try_join_all};

use super::acquire::Hold;
use super::queue::Contender;
use crate::{Lease, LockLost, Owner, Result, lock_kind};

/// A held lock. Dropping it releases the lock in the background, through any outage.
///
/// The lock can be lost while the guard lives: see [`Lease`], whose methods it has. A lost guard stays lost,
/// and keeps its node, if the session still has it, until it is dropped. It keeps the client open.
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard<K = lock_kind::Exclusive> {
    lease: Lease<K>,
    pub(super) hold: Arc<Hold>,
    pub(super) owner: OnceLock<Owner>,
}

impl<K> LockGuard<K> {
    pub(super) fn new(hold: Arc<Hold>, owner: Option<Owner>) -> Self {
        Self {
            lease: Lease::new(hold.grant.clone()),
            hold,
            owner: owner.map(OnceLock::from).unwrap_or_default(),
        }
    }

    /// A view of this guard to hand to other tasks.
    pub fn lease(&self) -> Lease<K> {
        self.lease.clone()
    }

    /// The token with which [`acquire_as`](crate::Lock::acquire_as) re-enters this lock.
    pub fn owner(&self) -> Owner {
        self.owner.get_or_init(|| Owner::holding(&self.hold)).clone()
    }

    /// Releases the lock, and waits until its nodes are gone. With other guards of the same owner left, it only
    /// gives up this one's share.
    ///
    /// [`Error::LockLost`](crate::Error::LockLost) says that the lock had been lost before. After any error
    /// the nodes are still deleted, in the background.
    ///
    /// # Cancel safety
    /// The release begins with this call, and goes on if the future is dropped.
    pub fn release(self) -> BoxFuture<'static, Result<()>> {
        let (grant, held) = (self.lease.grant, self.hold.grant.check());
        let contenders = Arc::into_inner(self.hold).map(|hold| hold.contenders).unwrap_or_default();
        let release = |contender: Contender| contender.release(&grant.client);
        let deletes: Vec<_> = contenders.into_iter().rev().map(release).collect();
        Box::pin(async move {
            held?;
            // While the lease runs, no node can have gone with the session.
            if try_join_all(deletes).await?.contains(&false) && grant.state.lease.is_valid() {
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
