//! The calls that every lock has.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use zk_client::{Client, ErrorKind, IntoData, RecipeExt};

use super::acquire::{self, Part, Place, WaitMode};
use super::guard::LockGuard;
use super::lease::lock_kind;
use super::queue::{Directory, Role};
use super::reentry::{Acquired, Owner};
use crate::error::Result;
use crate::steps::failure;
use crate::telemetry::{LockKind, Waiting};

/// A call on a lock that has not run yet. It is `Send` and `'static`, and does nothing until it is first polled.
pub type Acquire<T> = BoxFuture<'static, Result<T>>;

/// The calls that every lock has. Each of the named locks dereferences to one, or hands some out. Clones are cheap.
///
/// A handle holds nothing by itself, and every call contends: two tasks that share one handle exclude each other.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use std::time::Duration;
///
/// let lock = zk_recipes::InterProcessMutex::new(&client, "/locks/invoice-42")?;
/// let guard = lock.acquire().await?;
/// assert!(lock.try_acquire().await?.is_none());
///
/// drop(guard);
/// assert!(lock.acquire_timeout(Duration::from_secs(5)).await?.is_some());
/// # Ok(()) }
/// ```
///
/// # Errors
/// An acquire fails if it cannot join the queue within the client's timeout and retries, if the server refuses it
/// (as for an ACL or a quota), if the session has used up its budget of ephemeral nodes, or if the client closes.
/// It leaves no node behind.
///
/// # Cancel safety
/// Dropping the future of any call gives up its place, and deletes its nodes through any outage.
pub struct Lock<K = lock_kind::Exclusive> {
    home: Arc<Directory>,
    pub(super) parts: Arc<[Part]>,
    reported_as: LockKind,
    kind: PhantomData<fn() -> K>,
}

impl<K: 'static> Lock<K> {
    pub(super) fn of(home: Arc<Directory>, parts: Arc<[Part]>, reported_as: LockKind) -> Self {
        Self { home, parts, reported_as, kind: PhantomData }
    }

    pub(super) fn single(part: Part) -> Self {
        let reported_as = match &part {
            Part::Place(Place { role: Role::Mutex, .. }) => LockKind::Mutex,
            Part::Place(Place { role: Role::Reader, .. }) => LockKind::Read,
            Part::Place(Place { role: Role::Writer, .. }) => LockKind::Write,
            Part::Place(Place { role: Role::Latch, .. }) => LockKind::Leadership,
            Part::Permits(_) => LockKind::Semaphore,
        };
        Self::of(part.home().clone(), Arc::new([part]), reported_as)
    }

    /// A place in the queue at `path`, whose nodes hold `data`.
    pub(crate) fn queue(client: &Client, path: &str, role: Role, data: impl IntoData) -> Result<Self> {
        let directory = Directory::new(client, path)?;
        Ok(Self::single(Part::Place(Place { directory, role, data: data.into_data() })))
    }

    /// Sets the kind under which this lock appears in metrics and logs.
    pub(crate) fn reported_as(self, kind: LockKind) -> Self {
        Self { reported_as: kind, ..self }
    }

    /// Returns the path of the lock; for a multi-lock, that of its first member.
    pub fn path(&self) -> &str {
        &self.home.path
    }

    pub(crate) fn client(&self) -> &Client {
        &self.home.client
    }

    fn take(&self, owner: Option<&Owner>, mode: WaitMode) -> Acquire<Option<LockGuard<K>>> {
        let Self { home, parts, reported_as, .. } = self.clone();
        let owner = owner.cloned();
        Box::pin(async move {
            let _waiting = Waiting::start(&home.client, reported_as);
            let acquired = match &owner {
                Some(owner) => Box::pin(owner.acquire(&home, &parts, mode, reported_as)).await?,
                None => acquire::acquire(&home, &parts, mode, reported_as).await?.map(Acquired::new),
            };
            Ok(acquired.map(|acquired| LockGuard::new(acquired, home, owner)))
        })
    }

    fn take_waiting(&self, owner: Option<&Owner>, mode: WaitMode) -> Acquire<LockGuard<K>> {
        let taken = self.take(owner, mode);
        let home = self.home.clone();
        Box::pin(async move {
            Ok(taken.await?.ok_or_else(|| failure("acquire", &home.path, ErrorKind::Timeout))?)
        })
    }

    fn take_within(&self, owner: Option<&Owner>, timeout: Duration) -> Acquire<Option<LockGuard<K>>> {
        if timeout.is_zero() {
            return self.take(owner, WaitMode::Try);
        }
        let taken = self.take(owner, WaitMode::Wait);
        let home = self.home.clone();
        Box::pin(async move {
            if let Ok(taken) = home.client.timeout(timeout, taken).await {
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
    /// is in the queue outlasts any outage, and queues again at the back if its node or its session is lost.
    ///
    /// At most 128 of a client's waiters for one lock have nodes. Further ones wait in memory, in order, and other
    /// clients can join the queue ahead of them.
    pub fn acquire(&self) -> Acquire<LockGuard<K>> {
        self.take_waiting(None, WaitMode::Wait)
    }

    /// Like [`acquire`](Self::acquire), but it also outlasts an outage that keeps it from joining the queue.
    pub(crate) async fn acquire_patiently(&self) -> Result<LockGuard<K>> {
        self.take_waiting(None, WaitMode::Forever).await
    }

    /// Takes the lock if nobody is in the way, holding or waiting. Otherwise it returns `None`.
    pub fn try_acquire(&self) -> Acquire<Option<LockGuard<K>>> {
        self.take(None, WaitMode::Try)
    }

    /// Waits for the lock for at most `timeout`, which covers connecting, retries and queueing again.
    /// When it passes, the result is `None`, or an error if there is no connection. Zero means
    /// [`try_acquire`](Self::try_acquire).
    pub fn acquire_timeout(&self, timeout: Duration) -> Acquire<Option<LockGuard<K>>> {
        self.take_within(None, timeout)
    }

    /// Like [`acquire`](Self::acquire), but if `owner` holds the lock already, this re-enters it. The lock is
    /// released with the owner's last guard. That also holds for a multi-lock whose member is re-entered.
    ///
    /// # Errors
    /// It also fails if the owner's lock has been lost, if the owner holds the read lock and asks for the write
    /// lock, and on semaphores and multi-locks, which are not re-entrant.
    pub fn acquire_as(&self, owner: &Owner) -> Acquire<LockGuard<K>> {
        self.take_waiting(Some(owner), WaitMode::Wait)
    }

    /// [`try_acquire`](Self::try_acquire) with re-entry; see [`acquire_as`](Self::acquire_as).
    pub fn try_acquire_as(&self, owner: &Owner) -> Acquire<Option<LockGuard<K>>> {
        self.take(Some(owner), WaitMode::Try)
    }

    /// [`acquire_timeout`](Self::acquire_timeout) with re-entry; see [`acquire_as`](Self::acquire_as).
    pub fn acquire_timeout_as(&self, owner: &Owner, timeout: Duration) -> Acquire<Option<LockGuard<K>>> {
        self.take_within(Some(owner), timeout)
    }
}

impl<K> Clone for Lock<K> {
    fn clone(&self) -> Self {
        Self {
            home: self.home.clone(),
            parts: self.parts.clone(),
            reported_as: self.reported_as,
            kind: PhantomData,
        }
    }
}

impl<K> fmt::Debug for Lock<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.parts.iter().map(|part| &part.home().path)).finish()
    }
}
