//! Critical sections: acquiring a lock, running the user's code under it, and releasing it.

use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinHandle;
use tracing::{Instrument, Span};
use zk_client::RecipeExt;

use super::acquire::Grant;
use super::guard::LockGuard;
use super::handle::{Acquire, Lock};
use super::lease::Lease;
use crate::error::{Error, Result};
use crate::lock_lost::{LockLost, SectionEnd, SectionOutput, SectionResult};

/// How long a finished section waits for the server to confirm its release.
const RELEASE_WAIT: Duration = Duration::from_secs(1);

/// # Critical sections
///
/// [The manual](super::critical_sections#which-form-to-use) compares these forms. All of them wait for the lock
/// without limit. To bound the wait, use [`acquire_timeout`](Self::acquire_timeout) and then the guard's
/// [`run_spawned`](LockGuard::run_spawned) or its like.
impl<K: 'static> Lock<K> {
    /// Acquires the lock, runs `section` as a task of its own, and releases the lock when that has ended.
    /// Use this form in a request handler, which is dropped when its caller hangs up.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_testserver::TestServer::start().await?;
    /// # let client = zk_client::Client::connect(server.connect_string()).await?;
    /// let mutex = zk_recipes::InterProcessMutex::new(&client, "/locks/invoice-42")?;
    /// let token = mutex.with_lock_spawned(|lease| async move { lease.fencing_token() }).await?;
    /// assert!(token > 0);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`acquire`](Self::acquire) and of [`LockGuard::run_spawned`].
    ///
    /// # Panics
    /// If the section panics, the lock is released and the panic continues in the caller.
    ///
    /// # Cancel safety
    /// Dropping the future while it waits for the lock gives up its place, and the section never runs. Once
    /// the lock is granted, the section runs to its end, and only then is the lock released.
    pub fn with_lock_spawned<S, F>(&self, section: S) -> Acquire<F::Output>
    where
        S: FnOnce(Lease<K>) -> F + Send + 'static,
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let guard = self.acquire();
        Box::pin(async move { guard.await?.run_spawned(section).await })
    }

    /// Like [`with_lock_spawned`](Self::with_lock_spawned), for a section that computes or blocks. It runs on
    /// tokio's pool of blocking threads. A long one should check [`Lease::is_held`] between its steps.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_testserver::TestServer::start().await?;
    /// # let client = zk_client::Client::connect(server.connect_string()).await?;
    /// let mutex = zk_recipes::InterProcessMutex::new(&client, "/locks/report")?;
    /// let pages = mutex.with_lock_blocking(|lease| (0..10).take_while(|_| lease.is_held()).count()).await?;
    /// assert_eq!(pages, 10);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Those of [`acquire`](Self::acquire) and of [`LockGuard::run_blocking`].
    ///
    /// # Cancel safety
    /// As [`with_lock_spawned`](Self::with_lock_spawned): a section that has begun runs to its end.
    pub fn with_lock_blocking<S, T>(&self, section: S) -> Acquire<T>
    where
        S: FnOnce(Lease<K>) -> T + Send + 'static,
        T: Send + 'static,
    {
        let guard = self.acquire();
        Box::pin(async move { guard.await?.run_blocking(section).await })
    }

    /// Acquires the lock, runs `section` inside the returned future, and releases. The section can borrow, and
    /// must be safe to stop at any await: if the lock is lost, it is dropped at its next one.
    ///
    /// # Errors
    /// Those of [`acquire`](Self::acquire) and of [`LockGuard::run`].
    ///
    /// # Cancel safety
    /// Dropping the future drops the section half way, and then releases the lock. Tasks and threads that the
    /// section has started run on without the lock. Where the caller can be dropped, as a request handler can,
    /// use [`with_lock_spawned`](Self::with_lock_spawned) or [`with_lock_blocking`](Self::with_lock_blocking).
    pub fn with_lock<S, F>(&self, section: S) -> impl Future<Output = Result<F::Output>> + use<K, S, F>
    where
        S: FnOnce(Lease<K>) -> F,
        F: Future,
    {
        let guard = self.acquire();
        async move { guard.await?.run(section).await }
    }

    /// [`with_lock_spawned`](Self::with_lock_spawned) for a section that can fail. The section can use `?` on any
    /// error, and the call gives one result and not two.
    ///
    /// ```
    /// async fn publish(mutex: &zk_recipes::InterProcessMutex, text: String) -> anyhow::Result<()> {
    ///     let number = mutex
    ///         .try_with_lock_spawned(|lease| async move {
    ///             let number: i64 = text.parse()?;
    ///             lease.transaction().create("/latest", text).commit().await?;
    ///             Ok(number)
    ///         })
    ///         .await?;
    ///     println!("published {number}");
    ///     Ok(())
    /// }
    /// # #[tokio::main] async fn main() -> anyhow::Result<()> {
    /// # let server = zk_testserver::TestServer::start().await?;
    /// # let client = zk_client::Client::connect(server.connect_string()).await?;
    /// # publish(&zk_recipes::InterProcessMutex::new(&client, "/lock")?, "7".into()).await }
    /// ```
    ///
    /// The section's error is boxed, which is what lets Rust infer every type. To keep your own error type, call
    /// the form without `try_`, and end it with `.await??`.
    ///
    /// # Errors
    /// Those of [`acquire`](Self::acquire) and of [`LockGuard::try_run_spawned`].
    pub fn try_with_lock_spawned<S, F, T>(&self, section: S) -> Acquire<T>
    where
        S: FnOnce(Lease<K>) -> F + Send + 'static,
        F: Future<Output = SectionResult<T>> + Send + 'static,
        T: Send + 'static,
    {
        let guard = self.acquire();
        Box::pin(async move { guard.await?.try_run_spawned(section).await })
    }

    /// [`with_lock_blocking`](Self::with_lock_blocking) for a section that can fail; see
    /// [`try_with_lock_spawned`](Self::try_with_lock_spawned).
    ///
    /// # Errors
    /// Those of [`acquire`](Self::acquire) and of [`LockGuard::try_run_blocking`].
    pub fn try_with_lock_blocking<S, T>(&self, section: S) -> Acquire<T>
    where
        S: FnOnce(Lease<K>) -> SectionResult<T> + Send + 'static,
        T: Send + 'static,
    {
        let guard = self.acquire();
        Box::pin(async move { guard.await?.try_run_blocking(section).await })
    }

    /// [`with_lock`](Self::with_lock) for a section that can fail; see
    /// [`try_with_lock_spawned`](Self::try_with_lock_spawned).
    ///
    /// # Errors
    /// Those of [`acquire`](Self::acquire) and of [`LockGuard::try_run`].
    pub fn try_with_lock<S, F, T>(&self, section: S) -> impl Future<Output = Result<T>> + use<K, S, F, T>
    where
        S: FnOnce(Lease<K>) -> F,
        F: Future<Output = SectionResult<T>>,
    {
        let guard = self.acquire();
        async move { guard.await?.try_run(section).await }
    }
}

/// # Critical sections
///
/// These run a section under a lock that is already held, and then release it. They wait up to a second for
/// the server to confirm the release, and not at all without a connection. The release then goes on in the
/// background.
impl<K> LockGuard<K> {
    /// Runs `section` as a task of its own, on the caller's tokio runtime or, without one, on a shared runtime.
    /// If the lock is lost, the section is not stopped: it learns of that through its [`Lease`].
    ///
    /// # Errors
    /// [`Error::LockLost`] unless the lock was held up to the section's end. If the section ran, the error has
    /// its output: see [`Error::take_output`]. A runtime that shuts down drops the section with its other
    /// tasks, which gives this error with [`SectionEnd::Dropped`].
    ///
    /// # Panics
    /// If the section panics, the lock is released and the panic continues in the caller.
    ///
    /// # Cancel safety
    /// The section starts when the future is first polled. It then runs to its end even if the future is
    /// dropped, and only then is the lock released.
    pub fn run_spawned<S, F>(self, section: S) -> Acquire<F::Output>
    where
        K: 'static,
        S: FnOnce(Lease<K>) -> F + Send + 'static,
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.try_run_spawned(|lease| section(lease).map(Ok))
    }

    /// Like [`run_spawned`](Self::run_spawned), for a section that computes or blocks. It runs on tokio's pool
    /// of blocking threads.
    ///
    /// # Errors
    /// As [`run_spawned`](Self::run_spawned). The section does not run if the lock is lost while it waits for a
    /// thread.
    ///
    /// # Cancel safety
    /// As [`run_spawned`](Self::run_spawned): a section that has begun runs to its end.
    pub fn run_blocking<S, T>(self, section: S) -> Acquire<T>
    where
        K: 'static,
        S: FnOnce(Lease<K>) -> T + Send + 'static,
        T: Send + 'static,
    {
        self.try_run_blocking(|lease| Ok(section(lease)))
    }

    /// Runs `section` inside the returned future. If the lock is lost, the section is dropped at its next await.
    ///
    /// # Errors
    /// [`Error::LockLost`] unless the lock was held up to the section's end. [`Error::section_end`] says
    /// whether the section finished or was dropped.
    ///
    /// # Cancel safety
    /// Dropping the future drops the section first, and then releases.
    pub async fn run<F: Future>(self, section: impl FnOnce(Lease<K>) -> F) -> Result<F::Output> {
        self.try_run(|lease| section(lease).map(Ok)).await
    }

    /// [`run_spawned`](Self::run_spawned) for a section that can fail; see
    /// [`Lock::try_with_lock_spawned`].
    ///
    /// # Errors
    /// [`Error::Section`] if the section fails, and [`Error::LockLost`] as in the form without `try_`. If both
    /// happen, the error is the loss, and [`Error::section_error`] gives the section's error.
    pub fn try_run_spawned<S, F, T>(self, section: S) -> Acquire<T>
    where
        K: 'static,
        S: FnOnce(Lease<K>) -> F + Send + 'static,
        F: Future<Output = SectionResult<T>> + Send + 'static,
        T: Send + 'static,
    {
        Box::pin(async move {
            let grant = self.grant.clone();
            let task = async move {
                self.ensure_held()?;
                let result = section(self.lease()).await;
                Ok(self.finish(result))
            };
            join(&grant, grant.client.user_runtime().spawn(task.in_current_span())).await
        })
    }

    /// [`run_blocking`](Self::run_blocking) for a section that can fail; see
    /// [`Lock::try_with_lock_spawned`].
    ///
    /// # Errors
    /// As [`try_run_spawned`](Self::try_run_spawned).
    pub fn try_run_blocking<S, T>(self, section: S) -> Acquire<T>
    where
        K: 'static,
        S: FnOnce(Lease<K>) -> SectionResult<T> + Send + 'static,
        T: Send + 'static,
    {
        Box::pin(async move {
            let grant = self.grant.clone();
            let span = Span::current();
            let task = move || {
                // The pool may have been busy for a long time.
                self.ensure_held()?;
                let result = span.in_scope(|| section(self.lease()));
                Ok(self.finish(result))
            };
            join(&grant, grant.client.user_runtime().spawn_blocking(task)).await
        })
    }

    /// [`run`](Self::run) for a section that can fail; see [`Lock::try_with_lock_spawned`].
    ///
    /// # Errors
    /// As [`try_run_spawned`](Self::try_run_spawned).
    pub async fn try_run<F, T>(self, section: impl FnOnce(Lease<K>) -> F) -> Result<T>
    where
        F: Future<Output = SectionResult<T>>,
    {
        self.ensure_held()?;
        let result = self.until_lost(section(self.lease())).await?;
        self.finish(result).conclude(|_| SectionOutput::default()).await
    }

    /// Runs `section`, and drops it at its next await if the lock is lost.
    pub(super) async fn until_lost<F: Future>(&self, section: F) -> Result<F::Output> {
        let section = pin!(section);
        tokio::select! {
            biased;
            reason = self.lost() => Err(self.grant.lost(reason).with_section_end(SectionEnd::Dropped)),
            output = section => Ok(output),
        }
    }

    /// Starts the release after a section that has returned `result`.
    fn finish<T>(self, result: SectionResult<T>) -> Finished<T> {
        Finished { grant: self.grant.clone(), release: self.release(), result }
    }
}

/// A section that has returned, and the release that has begun. The release goes on if this is dropped.
struct Finished<T> {
    grant: Arc<Grant>,
    release: Acquire<()>,
    result: SectionResult<T>,
}

impl<T> Finished<T> {
    /// Returns the section's result, or the loss of the lock. A loss carries the section's error, or what `keep`
    /// makes of its output.
    ///
    /// It waits briefly for the release, because only that shows whether somebody deleted the node of a hold
    /// that was too short to be watched. A delete that an outage holds up is no failure of the section.
    async fn conclude(self, keep: impl FnOnce(T) -> SectionOutput) -> Result<T> {
        let Self { grant, release, result } = self;
        let client = &grant.client;
        let released = tokio::select! {
            biased;
            released = client.timeout(RELEASE_WAIT, release) => released.unwrap_or(Ok(())),
            _ = client.wait_for_status(|status| !status.is_connected()) => Ok(()),
        };
        let loss = released.err().filter(|error| error.lock_lost().is_some());
        match (result, loss) {
            (Ok(output), None) => Ok(output),
            (Err(cause), None) => Err(Error::Section(cause.into())),
            (Ok(output), Some(loss)) => Err(loss.with_section_end(SectionEnd::Finished(keep(output)))),
            (Err(cause), Some(loss)) => Err(loss.with_section_end(SectionEnd::Failed(cause.into()))),
        }
    }
}

/// Waits for the task that runs a section and owns its guard.
async fn join<T>(grant: &Grant, task: JoinHandle<Result<Finished<T>>>) -> Result<T>
where
    T: Send + 'static,
{
    match task.await {
        Ok(finished) => finished?.conclude(SectionOutput::new).await,
        Err(failure) => match failure.try_into_panic() {
            Ok(panic) => resume_unwind(panic),
            // The runtime has shut down.
            Err(_) => Err(grant.lost(LockLost::Released).with_section_end(SectionEnd::Dropped)),
        },
    }
}
