//! The read-write lock.

use zk_client::Client;

use super::Role;
use super::acquire::{Part, Place};
use crate::lock_kind::{Shared, Write};
use crate::{Acquire, Lock, LockGuard, LockLost, Result};

/// A fair lock for many readers or one writer, shared with Java's `InterProcessReadWriteLock` on the same path.
///
/// A reader waits for the writers that came before it. A writer can [downgrade](LockGuard::downgrade); a reader
/// cannot upgrade, since two that tried would wait for each other.
#[derive(Debug, Clone)]
pub struct InterProcessReadWriteLock {
    read: Lock<Shared>,
    write: Lock<Write>,
}

impl InterProcessReadWriteLock {
    /// A handle on the lock at `path`. Nothing is sent; the path and its parents are made when needed.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self {
            read: Lock::queue(client, path.as_ref(), Role::Reader, client.identity())?,
            write: Lock::queue(client, path.as_ref(), Role::Writer, client.identity())?,
        })
    }

    /// The shared side.
    pub fn read_lock(&self) -> &Lock<Shared> {
        &self.read
    }

    /// The exclusive side.
    pub fn write_lock(&self) -> &Lock<Write> {
        &self.write
    }
}

impl LockGuard<Write> {
    /// Turns the write lock into a read lock in the same place in the queue, so that no writer comes between.
    /// Readers that wait right behind are let in. After an error, neither lock is held by this guard.
    ///
    /// # Cancel safety
    /// Dropping the future releases both.
    pub fn downgrade(self) -> Acquire<LockGuard<Shared>> {
        Box::pin(async move {
            let Part::Place(place) = &self.hold.part else { return Err(self.grant.lost(LockLost::Released)) };
            let read = Lock::<Shared>::single(Part::Place(Place { role: Role::Reader, ..place.clone() }));
            read.acquire_as(&self.owner()).await
        })
    }
}
