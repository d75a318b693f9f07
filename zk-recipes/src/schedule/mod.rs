//! Periodic jobs that run on one replica of a service at a time.
//!
//! Start at [`ScheduledJob`].
#![cfg_attr(all(doc, not(doctest)), doc = include_str!("../manual_links.md"), doc = include_str!("../../docs/scheduled-jobs.md"))]

mod due_times;
mod policy;
mod record;
mod runner;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use due_times::DueTimes;
pub use policy::{InterruptedRuns, MissedRuns};
pub use record::{JobRun, RunState};
use runner::{Clock, Settings};
use tokio_util::sync::CancellationToken;
use zk_client::{Client, ErrorKind, RecipeExt};

use crate::error::Result;
use crate::lock::Lease;
use crate::steps::failure;

/// Runs a task at each due time, on one of the replicas that share the job's path.
///
/// Runs never overlap, and a failover never repeats one unless you [ask for that](InterruptedRuns::Repeat).
/// Clones are cheap.
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use zk_recipes::ScheduledJob;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// # let shutdown = tokio::time::sleep(Duration::from_millis(100));
/// let job = ScheduledJob::every(&client, "/jobs/report", Duration::from_secs(60))?;
/// job.run_until(shutdown, |due: SystemTime, _lease| async move { println!("report for {due:?}") }).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ScheduledJob {
    client: Client,
    settings: Settings,
}

impl ScheduledJob {
    fn new(client: &Client, path: &str, due_times: Result<DueTimes, String>) -> Result<Self> {
        client.server_path(path)?;
        let due_times =
            due_times.map_err(|problem| failure("schedule", path, ErrorKind::InvalidArgument(problem)))?;
        let settings = Settings {
            client: client.for_background(),
            path: path.to_owned(),
            due_times: Arc::new(due_times),
            missed: MissedRuns::default(),
            interrupted: InterruptedRuns::default(),
            clock: system_clock(client.for_background()),
        };
        Ok(Self { client: client.clone(), settings })
    }

    /// A job at `path` that is due at each multiple of `interval` since the Unix epoch. So an hourly job is due
    /// on the hour in UTC, whenever its replicas started. Nothing is sent.
    ///
    /// # Errors
    /// If `path` is not a valid path, or `interval` is under a millisecond or over 100 years. A fraction of a
    /// millisecond is ignored.
    pub fn every(client: &Client, path: impl AsRef<str>, interval: Duration) -> Result<Self> {
        Self::new(client, path.as_ref(), DueTimes::every(interval))
    }

    /// A job at `path` that is due when the cron `expression` matches in `time_zone`, which is an IANA name such
    /// as `Europe/Berlin` or `UTC`. Nothing is sent. Needs the feature `cron`.
    ///
    /// The expression has the five fields of a crontab, or six with the seconds first. A time of day that
    /// daylight saving skips is due right after the gap, and one that it repeats is due once.
    ///
    /// ```
    /// # fn example(client: &zk_client::Client) -> zk_recipes::Result<()> {
    /// let job = zk_recipes::ScheduledJob::cron(client, "/jobs/invoices", "30 2 * * MON-FRI", "Europe/Berlin")?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// If `path` is not a valid path, the time zone is unknown, or the expression is invalid or never matches.
    #[cfg(feature = "cron")]
    pub fn cron(client: &Client, path: impl AsRef<str>, expression: &str, time_zone: &str) -> Result<Self> {
        Self::new(client, path.as_ref(), DueTimes::cron(expression, time_zone))
    }

    /// Chooses what happens to due times that passed without a run. Default: [`MissedRuns::RunLatest`].
    #[must_use]
    pub fn on_missed(mut self, policy: MissedRuns) -> Self {
        self.settings.missed = policy;
        self
    }

    /// Chooses what happens to a run that started and did not finish. Default: [`InterruptedRuns::Skip`].
    #[must_use]
    pub fn on_interrupted(mut self, policy: InterruptedRuns) -> Self {
        self.settings.interrupted = policy;
        self
    }

    /// Reads the time of day from `now`, for tests of skewed clocks and of particular dates. By default it is
    /// the system's time, which in a test advances with tokio's paused clock.
    #[must_use]
    pub fn with_clock(mut self, now: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.settings.clock = Arc::new(now);
        self
    }

    /// The path of the job.
    pub fn path(&self) -> &str {
        &self.settings.path
    }

    /// The first due time after `time`, or `None` if there is no other.
    pub fn next_due_after(&self, time: SystemTime) -> Option<SystemTime> {
        self.settings.due_times.next_after(due_times::to_millis(time)).map(due_times::from_millis)
    }

    /// The latest run that any replica has started, or `None` before the first.
    ///
    /// # Errors
    /// If the job's record cannot be read, or is not in the format that a job writes.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn last_run(&self) -> Result<Option<JobRun>> {
        Ok(record::read(&self.client, self.path()).await?.and_then(|(record, _)| record.into_run()))
    }

    /// Offers this replica for the job, and spawns `task` for each due time that falls to it. It outlasts any
    /// outage. It returns `Ok` only if a cron expression has no further due time.
    ///
    /// The task gets the due time, and the [`Lease`] of the job's lock. If the lease is lost, the task is dropped
    /// at its next await. If the task panics, that is logged and recorded, and the job goes on.
    ///
    /// # Errors
    /// If the client closes, the server refuses a request, or the job's record is not in the format that a job
    /// writes.
    ///
    /// # Cancel safety
    /// Dropping the future drops a running task at its next await, which makes that an interrupted run. Another
    /// replica then takes over. To let the task finish, use [`run_until`](Self::run_until).
    pub fn run<T, F>(&self, task: T) -> impl Future<Output = Result<()>> + use<T, F>
    where
        T: FnMut(SystemTime, Lease) -> F,
        F: Future<Output = ()> + Send + 'static,
    {
        self.run_until(std::future::pending::<()>(), task)
    }

    /// Like [`run`](Self::run), but stops gracefully when `shutdown` completes. A running task is told through
    /// [`Lease::revoke_requested`], and is waited for. When it returns, its run counts as finished.
    pub fn run_until<S, T, F>(&self, shutdown: S, task: T) -> impl Future<Output = Result<()>> + use<S, T, F>
    where
        S: Future,
        T: FnMut(SystemTime, Lease) -> F,
        F: Future<Output = ()> + Send + 'static,
    {
        let job = self.clone();
        async move {
            // The whole handle is kept, because its client keeps the session open.
            let job = job;
            let stop = CancellationToken::new();
            let mut running = std::pin::pin!(runner::run(&job.settings, &stop, task));
            tokio::select! {
                biased;
                _ = shutdown => stop.cancel(),
                result = &mut running => return result,
            }
            running.await
        }
    }
}

/// The system's time, moved by as much as the client's clock differs from the real one. They differ only under
/// tokio's paused clock. In this order of readings, a delay between them makes the result late, never early.
fn system_clock(client: Client) -> Clock {
    Arc::new(move || {
        let system = SystemTime::now();
        let ours = client.now().into_std();
        let real = std::time::Instant::now();
        system + ours.saturating_duration_since(real) - real.saturating_duration_since(ours)
    })
}

impl fmt::Debug for ScheduledJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScheduledJob")
            .field("path", &self.path())
            .field("missed", &self.settings.missed)
            .field("interrupted", &self.settings.interrupted)
            .finish_non_exhaustive()
    }
}
