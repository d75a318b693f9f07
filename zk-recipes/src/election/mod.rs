//! Leader election, shared with Curator's `LeaderLatch` and `LeaderSelector`.
//!
//! Start at [`LeaderLatch`] or [`LeaderSelector`], which both have the calls of [`Election`].
#![cfg_attr(all(doc, not(doctest)), doc = include_str!("../manual_links.md"), doc = include_str!("../../docs/elections.md"))]

mod observer;

use std::ops::ControlFlow;
use std::time::Duration;

pub use observer::LeaderStream;
use zk_client::Client;

use crate::error::{Error, Result};
use crate::lock::{Acquire, Lease, Lock, LockGuard, LockLost, Participant, Role, SectionResult, deref_to};
use crate::telemetry::LockKind;

/// Being the leader: the guard of a lock, with its lease, its fencing token and its signal of loss.
/// Dropping it resigns.
pub type Leadership = LockGuard;

impl Leadership {
    /// Steps down as leader; the same as [`release`](Self::release).
    ///
    /// # Cancel safety
    /// Resigning begins with this call, and goes on if the future is dropped.
    pub fn resign(self) -> Acquire<()> {
        self.release()
    }
}

/// The calls of [`LeaderLatch`] and [`LeaderSelector`], which differ only in the Java recipe that they can share
/// an election with. A handle is a candidate only while one of its `lead` calls runs. Clones are cheap.
///
/// # Errors
/// The `lead` calls fail as [an acquire](Lock#errors) does, and the others as any read does.
///
/// # Cancel safety
/// Dropping the future of any call withdraws its candidacy, through any outage.
#[derive(Debug, Clone)]
pub struct Election {
    lock: Lock,
    id: String,
}

impl Election {
    fn new(client: &Client, path: &str, role: Role, id: String) -> Result<Self> {
        Ok(Self { lock: Lock::queue(client, path, role, &id)?.reported_as(LockKind::Leadership), id })
    }

    /// The path of the election.
    pub fn path(&self) -> &str {
        self.lock.path()
    }

    /// The id under which this handle runs for election.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Runs for election, and waits to be the leader. A candidate outlasts outages; see [`Lock::acquire`].
    #[doc(alias = "await")]
    pub fn lead(&self) -> Acquire<Leadership> {
        self.lock.acquire()
    }

    /// Becomes the leader if there is none.
    pub fn try_lead(&self) -> Acquire<Option<Leadership>> {
        self.lock.try_acquire()
    }

    /// Runs for election for at most `timeout`; see [`Lock::acquire_timeout`].
    pub fn lead_timeout(&self, timeout: Duration) -> Acquire<Option<Leadership>> {
        self.lock.acquire_timeout(timeout)
    }

    /// Waits to be the leader, runs `task`, and resigns; see [`Lock::with_lock`].
    pub fn lead_once<T, F>(&self, task: T) -> impl Future<Output = Result<F::Output>> + use<T, F>
    where
        T: FnOnce(Lease) -> F,
        F: Future,
    {
        self.lock.with_lock(task)
    }

    /// Waits to be the leader, runs `task` to its end as a task of its own, and resigns; see
    /// [`Lock::with_lock_spawned`].
    pub fn lead_spawned<T, F>(&self, task: T) -> Acquire<F::Output>
    where
        T: FnOnce(Lease) -> F + Send + 'static,
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.lock.with_lock_spawned(task)
    }

    /// Waits to be the leader, runs `task` to its end on a blocking thread, and resigns; see
    /// [`Lock::with_lock_blocking`].
    pub fn lead_blocking<T, R>(&self, task: T) -> Acquire<R>
    where
        T: FnOnce(Lease) -> R + Send + 'static,
        R: Send + 'static,
    {
        self.lock.with_lock_blocking(task)
    }

    /// [`lead_spawned`](Self::lead_spawned) for a task that can fail; see [`Lock::try_with_lock_spawned`].
    /// Unlike [`try_lead`](Self::try_lead), it waits to be the leader.
    ///
    /// # Errors
    /// Those of [`lead`](Self::lead) and of [`LockGuard::try_run_spawned`].
    pub fn try_lead_spawned<T, F, R>(&self, task: T) -> Acquire<R>
    where
        T: FnOnce(Lease) -> F + Send + 'static,
        F: Future<Output = SectionResult<R>> + Send + 'static,
        R: Send + 'static,
    {
        self.lock.try_with_lock_spawned(task)
    }

    /// [`lead_blocking`](Self::lead_blocking) for a task that can fail; see
    /// [`Lock::try_with_lock_blocking`]. Unlike [`try_lead`](Self::try_lead), it waits to be the leader.
    ///
    /// # Errors
    /// Those of [`lead`](Self::lead) and of [`LockGuard::try_run_spawned`].
    pub fn try_lead_blocking<T, R>(&self, task: T) -> Acquire<R>
    where
        T: FnOnce(Lease) -> SectionResult<R> + Send + 'static,
        R: Send + 'static,
    {
        self.lock.try_with_lock_blocking(task)
    }

    /// Runs `task` whenever this candidate leads, until it returns `Break`. After `Continue` it resigns and
    /// rejoins the election at the back. If leadership is lost, the task is dropped at its next await and the
    /// candidate rejoins the election too.
    ///
    /// It outlasts any outage, and fails only if the client closes or the server refuses.
    #[doc(alias = "autoRequeue", alias = "takeLeadership")]
    pub fn lead_repeatedly<T, F, B>(&self, mut task: T) -> impl Future<Output = Result<B>> + use<T, F, B>
    where
        T: FnMut(Lease) -> F,
        F: Future<Output = ControlFlow<B>>,
    {
        let lock = self.lock.clone();
        async move {
            loop {
                match lock.acquire_patiently().await?.run(&mut task).await {
                    Ok(ControlFlow::Break(result)) => return Ok(result),
                    Ok(ControlFlow::Continue(())) => {}
                    // The loss has been logged. A node that may not be read would end every later term too.
                    Err(Error::LockLost { reason, .. }) if reason != LockLost::Unwatched => {}
                    Err(error) => return Err(error),
                }
            }
        }
    }

    /// The leader and then the other candidates, in the order of succession.
    ///
    /// # Errors
    /// Fails with `NoAuth`, or [as any call can](zk_client#how-calls-fail).
    pub async fn participants(&self) -> Result<Vec<Participant>> {
        self.lock.participants().await
    }

    /// The leader, if there is one. Only a [`Leadership`] tells a candidate that it may act as such.
    ///
    /// # Errors
    /// Fails with `NoAuth`, or [as any call can](zk_client#how-calls-fail).
    pub async fn leader(&self) -> Result<Option<Participant>> {
        self.lock.holder().await
    }

    /// Returns a stream of the leader now, and then of each change, without running for election.
    pub fn watch_leader(&self) -> LeaderStream {
        LeaderStream::new(self.lock.client(), self.path())
    }
}

/// An election that is shared with Java's `LeaderLatch` on the same path. Its calls are those of [`Election`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let latch = zk_recipes::LeaderLatch::new(&client, "/elections/scheduler", "node-1")?;
/// let leadership = latch.lead().await?;
/// assert_eq!(latch.leader().await?.map(|leader| leader.id).as_deref(), Some("node-1"));
/// drop(leadership);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct LeaderLatch(Election);

impl LeaderLatch {
    /// Returns a handle on the election at `path`, for the candidate `id`. Nothing is sent.
    ///
    /// # Errors
    /// It fails if `path` is not a valid ZooKeeper path.
    pub fn new(client: &Client, path: impl AsRef<str>, id: impl Into<String>) -> Result<Self> {
        Election::new(client, path.as_ref(), Role::Latch, id.into()).map(Self)
    }
}

deref_to!(LeaderLatch, 0: Election);

/// An election that is shared with Java's `LeaderSelector` on the same path. Its calls are those of [`Election`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use std::ops::ControlFlow;
///
/// let selector = zk_recipes::LeaderSelector::new(&client, "/elections/compactor", "node-1")?;
/// let token = selector.lead_repeatedly(|lease| async move { ControlFlow::Break(lease.fencing_token()) }).await?;
/// println!("led once, with fencing token {token}");
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct LeaderSelector(Election);

impl LeaderSelector {
    /// Returns a handle on the election at `path`, for the candidate `id`. Nothing is sent.
    ///
    /// # Errors
    /// It fails if `path` is not a valid ZooKeeper path.
    pub fn new(client: &Client, path: impl AsRef<str>, id: impl Into<String>) -> Result<Self> {
        Election::new(client, path.as_ref(), Role::Mutex, id.into()).map(Self)
    }
}

deref_to!(LeaderSelector, 0: Election);
