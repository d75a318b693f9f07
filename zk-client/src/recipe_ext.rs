//! The part of the client that only the authors of recipes need.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{Instant, Sleep, Timeout};

use crate::call::Limits;
use crate::cleanup::ProtectedNode;
use crate::error::{Error, Result};
use crate::handle::{Client, ContactKeeper, LeaseKeeper};

mod sealed {
    pub trait Sealed {
        fn client(&self) -> &crate::Client;
    }
}

impl sealed::Sealed for Client {
    fn client(&self) -> &Client {
        self
    }
}

impl RecipeExt for Client {}

/// What a recipe needs of a [`Client`] beyond its operations. Import it only if you write a recipe of your own.
///
/// A recipe must work on any executor. So it starts tasks and timers through these methods, and never through
/// `tokio::spawn` or `tokio::time`. On a client that was given a [runtime](crate::ClientBuilder::runtime), all of
/// them use that runtime and its clock.
///
/// ```
/// use std::time::Duration;
/// use zk_client::RecipeExt;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// let background = client.for_background();
/// let task = client.spawn_background(async move {
///     background.sleep(Duration::from_millis(10)).await;
///     background.create().for_path("/later", "").await
/// });
/// assert_eq!(task.await??.path, "/later");
/// # Ok(()) }
/// ```
pub trait RecipeExt: sealed::Sealed {
    /// A view with neither chroot nor namespace, for paths such as `/zookeeper/quota`.
    #[must_use]
    fn unscoped(&self) -> Client {
        self.client().without_scope()
    }

    /// A view whose calls draw on one fresh retry budget, so that the steps of a recipe do not multiply it.
    /// A policy's elapsed time counts from the start of the first call that is retried.
    #[must_use]
    fn with_shared_retries(&self) -> Client {
        self.client().derive(|view| view.shared_retries = Some(Arc::default()))
    }

    /// A view whose calls share one deadline, counted from now, and one retry budget, as the steps of one call
    /// do. A deadline or budget that this view already has stays in force.
    #[must_use]
    fn as_one_call(&self) -> Client {
        self.client().derive(|view| {
            let end = view.core.runtimes.after(view.timeout);
            view.deadline = Some(view.deadline.map_or(end, |deadline| deadline.min(end)));
            view.shared_retries.get_or_insert_default();
        })
    }

    /// A view for background work, which does not keep the session open when all other handles are dropped.
    #[must_use]
    fn detached(&self) -> Client {
        self.client().derive(|view| view.closer = None)
    }

    /// A [detached](Self::detached) view for work that outlives the call that started it. It is free of this
    /// view's deadline, session, shared retries and failing fast.
    #[must_use]
    fn for_background(&self) -> Client {
        self.client().derive(|view| view.detach_from_call())
    }

    /// Whether both handles are views of one client.
    fn shares_session_with(&self, other: &Client) -> bool {
        self.client().is_view_of(other)
    }

    /// The one `T` that all handles of this client share, made on first use. Recipes coordinate through it.
    /// It lives as long as the client, so it must not keep a handle for good.
    fn extension<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.client().core().extensions.get()
    }

    /// A random number that is not fit for secrets; from the [seed](crate::ClientBuilder::seed), if one was given.
    fn random(&self) -> u64 {
        self.client().core().random.number()
    }

    /// The bytes a minute that all of this client's recipes together may spend on reading nodes again; see
    /// [`ClientBuilder::recheck_budget`](crate::ClientBuilder::recheck_budget).
    fn recheck_budget(&self) -> usize {
        self.client().core().settings.recheck_budget
    }

    /// Whether reads may share requests; see [`ClientBuilder::read_batching`](crate::ClientBuilder::read_batching).
    fn batches_reads(&self) -> bool {
        self.client().core().settings.read_batching
    }

    /// Keeps the session's lease renewed for as long as the result lives. Locks rest on it.
    fn lease_keeper(&self) -> LeaseKeeper {
        LeaseKeeper::new(self.client().core().clone())
    }

    /// Tells whether the server still answers. Caches rest on it.
    fn contact_keeper(&self) -> ContactKeeper {
        ContactKeeper::new(self.client().core().clone())
    }

    /// Gives the last segment of `path` a new protection prefix. Nothing is sent.
    ///
    /// # Errors
    /// Fails if the path is not valid.
    fn protected_node(&self, path: impl AsRef<str>) -> Result<ProtectedNode> {
        ProtectedNode::new(self.client(), path.as_ref())
    }

    /// Waits for `work`, which goes on in the background, as a call on `path` waits for its reply.
    ///
    /// # Errors
    /// Fails at this view's deadline, or when its retries run out while there is no connection.
    ///
    /// # Cancel safety
    /// Dropping the future drops `work`.
    fn wait_for<T>(
        &self,
        operation: &'static str,
        path: &str,
        work: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T>> {
        let client = self.client();
        async move {
            let scope = &client.0.scope;
            let path = scope.resolve(operation, path)?;
            Limits::new(client, operation)
                .wait_for(work)
                .await
                .map_err(|kind| scope.error(operation, Some(&path), kind))
        }
    }

    /// Uses one retry of this view's policy and sleeps its delay. For recipes that repeat a step themselves, on a
    /// view [with shared retries](Self::with_shared_retries).
    ///
    /// # Errors
    /// Gives `error` back if there is no retry or time left.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect but the retry that it used.
    fn back_off(&self, error: Error) -> impl Future<Output = Result<()>> + Send {
        let client = self.client();
        async move {
            let Err(kind) = Limits::new(client, error.operation()).pause(error.kind().clone()).await else {
                return Ok(());
            };
            let stop = Error::new(error.operation(), None, kind);
            Err(if stop.is_closed() && !error.is_outcome_unknown() { stop } else { error })
        }
    }

    /// Reads the clock that the client's timers use.
    fn now(&self) -> Instant {
        self.client().core().runtimes.now()
    }

    /// As `tokio::time::sleep`, on any executor.
    fn sleep(&self, duration: Duration) -> Sleep {
        self.client().core().runtimes.sleep(duration)
    }

    /// As `tokio::time::sleep_until`, on any executor.
    fn sleep_until(&self, deadline: Instant) -> Sleep {
        self.client().core().runtimes.sleep_until(deadline)
    }

    /// As `tokio::time::timeout`, on any executor.
    fn timeout<F: Future>(&self, duration: Duration, work: F) -> Timeout<F> {
        let runtimes = &self.client().core().runtimes;
        runtimes.timeout_at(runtimes.after(duration), work)
    }

    /// As `tokio::time::timeout_at`, on any executor.
    fn timeout_at<F: Future>(&self, deadline: Instant, work: F) -> Timeout<F> {
        self.client().core().runtimes.timeout_at(deadline, work)
    }

    /// Starts a recipe's background task. It shares two threads with all others in the process, so it must not
    /// block. Give users' code and long jobs to [`run_blocking`](Self::run_blocking), and log through
    /// [`report`](Self::report). The calls that it makes are timed, but not traced.
    fn spawn_background<F>(&self, task: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.client().core().runtimes.spawn(task)
    }

    /// Starts a task on the thread that sends heartbeats. It is only for what tells a holder of its loss. It must
    /// not call users' code, do a long job, or log other than through [`report`](Self::report). The calls that it
    /// makes are not traced or timed.
    fn spawn_watcher<F>(&self, task: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.client().core().runtimes.session().spawn(task)
    }

    /// Runs a closure that logs or counts something, on a thread where a subscriber that blocks does no harm.
    /// Reports run in order. If 65,536 are waiting, further ones are dropped.
    fn report(&self, report: impl FnOnce() + Send + 'static) {
        self.client().core().runtimes.report(report);
    }

    /// Runs users' code that may block, or a long job, on a thread of its own. Gives `None` if it panicked.
    ///
    /// # Cancel safety
    /// The job starts when the future is first polled, and then runs to its end.
    fn run_blocking<T, F>(&self, job: F) -> impl Future<Output = Option<T>> + Send + use<Self, T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        self.client().core().runtimes.run_blocking(job)
    }

    /// The runtime for a user's section or task: the caller's if it has one, and otherwise a shared one that runs
    /// nothing of the client's.
    fn user_runtime(&self) -> Handle {
        self.client().core().runtimes.for_user()
    }
}
