//! The calls that every lock has.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use zk_client::{Client, ErrorKind, IntoData, RecipeExt};

use super::acquire::{self, Part, Place, WaitMode};
use super::queue::{Directory, Role};
use crate::steps::failure;
use crate::{LockGuard, Owner, Result, lock_kind};

/// A call on a lock that has not run yet. It is `Send` and `'static`, and does nothing until it is first polled.
pub type Acquire<T> = BoxFuture<'static, Result<T>>;

/// Something that can be acquired. Each of the named locks is one, or hands some out. Clones are cheap.
///
/// A handle holds nothing by itself, and every call contends: two tasks that share one exclude each other.
///
/// # Cancel safety
/// Dropping the future of any call gives up its place, and deletes its nodes through any outage.
pub struct Lock<K = lock_kind::Exclusive> {
    home: Arc<Directory>,
    pub(super) parts: Arc<[Part]>,
    kind: PhantomData<fn() -> K>,
}

impl<K: 'static> Lock<K> {
    pub(super) fn of(home: Arc<Directory>, parts: Arc<[Part]>) -> Self {
        Self { home, parts, kind: PhantomData }
    }

    pub(super) fn single(part: Part) -> Self {
        Self::of(part.home().clone(), Arc::new([part]))
    }

    /// A place in the queue at `path`, whose nodes hold `data`.
    pub(crate) fn queue(client: &Client, path: &str, role: Role, data: impl IntoData) -> Result<Self> {
        let directory = Directory::new(client, path)?;
        Ok(Self::single(Part::Place(Place { directory, role, data: data.into_data() })))
    }

    /// The path of the lock; for a multi-lock, of its first member.
    pub fn path(&self) -> &str {
        &self.home.path
    }

    pub(crate) fn client(&self) -> &Client {
        &self.home.client
    }

    fn take(&self, owner: Option<&Owner>, mode: WaitMode) -> Acquire<Option<LockGuard<K>>> {
        let (home, parts, owner) = (self.home.clone(), self.parts.clone(), owner.cloned());
        Box::pin(async move {
            let hold = match &owner {
                Some(owner) => Box::pin(owner.acquire(&home, &parts, mode)).await?,
                None => acquire::acquire(&home, &parts, mode).await?.map(Arc::new),
            };
            Ok(hold.map(|hold| LockGuard::new(hold, owner)))
        })
    }

    fn wait(&self, owner: Option<&Owner>, mode: WaitMode) -> Acquire<LockGuard<K>> {
        let (taken, home) = (self.take(owner, mode), self.home.clone());
        Box::pin(async move {
            Ok(taken.await?.ok_or_else(|| failure("acquire", &home.path, ErrorKind::Timeout))?)
        })
    }

    fn wait_for(&self, owner: Option<&Owner>, timeout: Duration) -> Acquire<Option<LockGuard<K>>> {
        if timeout.is_zero() {
            return self.take(owner, WaitMode::Try);
        }
        let (taken, home) = (self.take(owner, WaitMode::Wait), self.home.clone());
        Box::pin(async move {
            if let Ok(taken) = tokio::time::timeout(timeout, taken).await {
                return taken;
            }
            // Without a connection there is no telling whether anybody has the lock.
            match home.client.for_background().fail_fast().wait_connected().await {
                Ok(_) => Ok(None),
                Err(error) => Err(failure("acquire", &home.path, error.kind().clone()).into()),
            }
        })
    }

    /// Waits for the lock, for as long as it takes.
    ///
    /// Joining the queue is one call on the client, and fails if its timeout or retries run out. A caller who
    /// is in the queue rides out any outage, and queues again if its node or its session is lost.
    pub fn acquire(&self) -> Acquire<LockGuard<K>> {
        self.wait(None, WaitMode::Wait)
    }

    /// Like [`acquire`](Self::acquire), but it also outlasts an outage that keeps it from joining the queue.
    pub(crate) async fn acquire_patiently(&self) -> Result<LockGuard<K>> {
        self.wait(None, WaitMode::Forever).await
    }

    /// Takes the lock if nobody holds it or waits for it.
    pub fn try_acquire(&self) -> Acquire<Option<LockGuard<K>>> {
        self.take(None, WaitMode::Try)
    }

    /// Waits for the lock for at most `timeout`, which covers connecting, retries and queueing again.
    /// When it passes, the result is `None`, or an error if there is no connection. Zero means
    /// [`try_acquire`](Self::try_acquire).
    pub fn acquire_timeout(&self, timeout: Duration) -> Acquire<Option<LockGuard<K>>> {
        self.wait_for(None, timeout)
    }

    /// Like [`acquire`](Self::acquire), but if `owner` holds the lock already, this re-enters it. The lock is
    /// released with the owner's last guard. Semaphores and multi-locks refuse this call.
    pub fn acquire_as(&self, owner: &Owner) -> Acquire<LockGuard<K>> {
        self.wait(Some(owner), WaitMode::Wait)
    }

    /// [`try_acquire`](Self::try_acquire) with re-entry; see [`acquire_as`](Self::acquire_as).
    pub fn try_acquire_as(&self, owner: &Owner) -> Acquire<Option<LockGuard<K>>> {
        self.take(Some(owner), WaitMode::Try)
    }

    /// [`acquire_timeout`](Self::acquire_timeout) with re-entry; see [`acquire_as`](Self::acquire_as).
    pub fn acquire_timeout_as(&self, owner: &Owner, timeout: Duration) -> Acquire<Option<LockGuard<K>>> {
        self.wait_for(Some(owner), timeout)
    }
}

impl<K> Clone for Lock<K> {
    fn clone(&self) -> Self {
        Self { home: self.home.clone(), parts: self.parts.clone(), kind: PhantomData }
    }
}

impl<K> fmt::Debug for Lock<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.parts.iter().map(|part| &part.home().path)).finish()
    }
}
