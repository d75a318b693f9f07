//! The read-write lock.

use zk_client::{Client, IntoData};

use super::acquire::{Part, Place};
use super::guard::LockGuard;
use super::handle::{Acquire, Lock};
use super::lease::lock_kind::{Shared, Write};
use super::queue::Role;
use crate::error::Result;

/// A fair lock for many readers or one writer, shared with Java's `InterProcessReadWriteLock` on the same path.
///
/// A reader waits for the writers that came before it. A writer can [downgrade](LockGuard::downgrade); a reader
/// cannot upgrade, since two that tried would wait for each other.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let rates = zk_recipes::InterProcessReadWriteLock::new(&client, "/locks/rates")?;
/// let writing = rates.write_lock().acquire().await?;
/// assert!(rates.read_lock().try_acquire().await?.is_none());
///
/// let reading = writing.downgrade().await?;
/// assert!(rates.read_lock().try_acquire().await?.is_some()); // Readers share the lock.
/// reading.release().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct InterProcessReadWriteLock {
    read: Lock<Shared>,
    write: Lock<Write>,
}

impl InterProcessReadWriteLock {
    /// Returns a handle on the lock at `path`. Nothing is sent; the path and its parents are created when needed.
    ///
    /// # Errors
    /// It fails if `path` is not a valid ZooKeeper path.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self {
            read: Lock::queue(client, path.as_ref(), Role::Reader, client.identity())?,
            write: Lock::queue(client, path.as_ref(), Role::Writer, client.identity())?,
        })
    }

    /// Returns the shared side.
    pub fn read_lock(&self) -> &Lock<Shared> {
        &self.read
    }

    /// Returns the exclusive side.
    pub fn write_lock(&self) -> &Lock<Write> {
        &self.write
    }
}

impl LockGuard<Write> {
    /// Turns the write lock into a read lock in the same place in the queue, so that no writer comes between.
    /// Readers that wait right behind are let in.
    ///
    /// # Errors
    /// It fails if the write lock has been lost, or if the read node cannot be created. Then this guard holds neither.
    ///
    /// # Cancel safety
    /// Dropping the future releases both.
    pub fn downgrade(self) -> Acquire<LockGuard<Shared>> {
        Box::pin(async move {
            let data = self.home.client.identity().into_data();
            let place = Place { directory: self.home.clone(), role: Role::Reader, data };
            let read = Lock::<Shared>::single(Part::Place(place));
            read.acquire_as(&self.owner()).await
        })
    }
}
