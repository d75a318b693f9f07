//! The semaphore, and the mutex in its layout.

use std::sync::Arc;

use zk_client::{Client, ErrorKind};

use super::acquire::{Layout, Limit, Part, Permits};
use super::deref_to;
use super::handle::Lock;
use super::lease::lock_kind::Shared;
use crate::error::Result;
use crate::steps::failure;

/// Each lease is a node, and a listing of more than this many would not fit in a reply.
const MAX_LEASES_AT_ONCE: usize = 10_000;

fn permits<K: 'static>(layout: &Arc<Layout>, count: usize, is_exclusive: bool) -> Lock<K> {
    Lock::single(Part::Permits(Permits { layout: layout.clone(), count, is_exclusive }))
}

fn invalid<T>(path: &str, problem: String) -> Result<T> {
    Err(failure("semaphore", path, ErrorKind::InvalidArgument(problem)).into())
}

/// A fair semaphore, shared with Java's `InterProcessSemaphoreV2` on the same path. As in Curator, its permits
/// are called leases. The calls of [`Lock`] take one, and [`leases`](Self::leases) takes several.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let pool = zk_recipes::InterProcessSemaphore::new(&client, "/pools/db", 3)?;
/// let one = pool.acquire().await?;
/// let two = pool.leases(2)?.acquire().await?;
/// assert!(pool.try_acquire().await?.is_none());
/// drop((one, two));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[doc(alias = "InterProcessSemaphoreV2")]
pub struct InterProcessSemaphore {
    layout: Arc<Layout>,
    one: Lock<Shared>,
}

impl InterProcessSemaphore {
    fn of(layout: Arc<Layout>) -> Self {
        Self { one: permits(&layout, 1, false), layout }
    }

    /// Returns a handle on the semaphore at `path`, with `limit` leases. Nothing is sent. All clients must give the
    /// same limit: an acquire fails if it finds a lease that was taken with another.
    ///
    /// # Errors
    /// It fails if `path` is not a valid ZooKeeper path, or if `limit` is zero.
    pub fn new(client: &Client, path: impl AsRef<str>, limit: usize) -> Result<Self> {
        if limit == 0 {
            return invalid(path.as_ref(), "the limit must be at least 1".into());
        }
        Ok(Self::of(Layout::new(client, path.as_ref(), Limit::Fixed(limit))?))
    }

    /// Returns a handle on a semaphore whose limit is the `SharedCount` at `count_path`. Nothing is sent. Raising the
    /// count lets waiters in, and lowering it takes no lease away.
    ///
    /// # Errors
    /// It fails if either path is not a valid ZooKeeper path. An acquire fails if the count does not exist.
    pub fn with_shared_count(
        client: &Client,
        path: impl AsRef<str>,
        count_path: impl AsRef<str>,
    ) -> Result<Self> {
        client.server_path(&count_path)?;
        Ok(Self::of(Layout::new(client, path.as_ref(), Limit::Shared(count_path.as_ref().to_owned()))?))
    }

    /// Returns a lock that takes `count` leases, all or none, under one guard.
    ///
    /// # Errors
    /// It fails if `count` is zero, above a fixed limit, or above 10,000.
    pub fn leases(&self, count: usize) -> Result<Lock<Shared>> {
        let most = match self.layout.limit {
            Limit::Fixed(limit) => limit.min(MAX_LEASES_AT_ONCE),
            Limit::Shared(_) => MAX_LEASES_AT_ONCE,
        };
        if !(1..=most).contains(&count) {
            return invalid(
                self.path(),
                format!("{count} leases were asked for, but it must be 1 to {most}"),
            );
        }
        Ok(permits(&self.layout, count, false))
    }
}

deref_to!(InterProcessSemaphore, one: Lock<Shared>);

/// A lock with one holder and no re-entry, shared with Java's `InterProcessSemaphoreMutex` on the same path. It
/// does not exclude an [`InterProcessMutex`](crate::InterProcessMutex) there. Its calls are those of [`Lock`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let mutex = zk_recipes::InterProcessSemaphoreMutex::new(&client, "/locks/export")?;
/// let guard = mutex.acquire().await?;
/// assert!(mutex.try_acquire().await?.is_none());
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct InterProcessSemaphoreMutex(Lock);

impl InterProcessSemaphoreMutex {
    /// Returns a handle on the lock at `path`. Nothing is sent; the path and its parents are created when needed.
    ///
    /// # Errors
    /// It fails if `path` is not a valid ZooKeeper path.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self(permits(&Layout::new(client, path.as_ref(), Limit::Fixed(1))?, 1, true)))
    }
}

deref_to!(InterProcessSemaphoreMutex, 0: Lock);
