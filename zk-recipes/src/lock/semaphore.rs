//! The semaphore, and the mutex in its layout.

use std::sync::Arc;

use zk_client::{Client, ErrorKind, IntoData};

use super::acquire::{Layout, Limit, Permits};
use super::acquire::{Part, Place};
use super::queue::Directory;
use super::{Role, deref_to};
use crate::lock_kind::Shared;
use crate::steps::failure;
use crate::{Lock, Result};

/// Each lease is a node, and a listing of more than this many would not fit in a reply.
const MAX_LEASES_AT_ONCE: usize = 10_000;

fn layout(client: &Client, path: &str, limit: Limit) -> Result<Arc<Layout>> {
    let home = Directory::new(client, path)?;
    let directory = Directory::new(client, &home.child("locks"))?;
    let gate = Place { directory, role: Role::Mutex, data: client.identity().into_data() };
    let leases = Directory::new(client, &home.child("leases"))?;
    Ok(Arc::new(Layout { home, gate, leases, limit, is_contended: false.into() }))
}

fn permits<K: 'static>(layout: &Arc<Layout>, count: usize, is_exclusive: bool) -> Lock<K> {
    Lock::single(Part::Permits(Permits { layout: layout.clone(), count, is_exclusive }))
}

fn invalid<T>(path: &str, problem: String) -> Result<T> {
    Err(failure("semaphore", path, ErrorKind::InvalidArgument(problem)).into())
}

/// A fair semaphore, shared with Java's `InterProcessSemaphoreV2` on the same path. The calls of [`Lock`] take
/// one lease; [`leases`](Self::leases) takes several.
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

    /// A semaphore at `path` with `limit` leases. All clients must give the same limit: an acquire fails if it
    /// finds a lease that was taken with another. Nothing is sent.
    pub fn new(client: &Client, path: impl AsRef<str>, limit: usize) -> Result<Self> {
        if limit == 0 {
            return invalid(path.as_ref(), "the limit must be at least 1".into());
        }
        layout(client, path.as_ref(), Limit::Fixed(limit)).map(Self::of)
    }

    /// A semaphore whose limit is the `SharedCount` at `count_path`, which must exist. Raising the count lets
    /// waiters in, and lowering it takes no lease away. Nothing is sent.
    pub fn with_shared_count(
        client: &Client,
        path: impl AsRef<str>,
        count_path: impl AsRef<str>,
    ) -> Result<Self> {
        client.server_path(&count_path)?;
        layout(client, path.as_ref(), Limit::Shared(count_path.as_ref().to_owned())).map(Self::of)
    }

    /// A lock that takes `count` leases, all or none, under one guard. Zero is an error, as is more than a
    /// fixed limit, or more than 10,000.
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
#[derive(Debug, Clone)]
pub struct InterProcessSemaphoreMutex(Lock);

impl InterProcessSemaphoreMutex {
    /// A handle on the lock at `path`. Nothing is sent; the path and its parents are made when needed.
    pub fn new(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        Ok(Self(permits(&layout(client, path.as_ref(), Limit::Fixed(1))?, 1, true)))
    }
}

deref_to!(InterProcessSemaphoreMutex, 0: Lock);
