//! The replica that holds a job's lock: choosing the next due time, claiming it, running it and recording that.
//!
//! The lock keeps runs from overlapping. A due time is claimed by a write to the record that names the version
//! which was read, so only one replica can claim it, whatever the state of its lock or its clock.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio_util::sync::CancellationToken;
use zk_client::{Client, ErrorCode, path};

use super::due_times::{DueTimes, Millis, from_millis, to_millis};
use super::policy::{InterruptedRuns, MissedRuns};
use super::record::{self, Record, RunState};
use crate::error::Result;
use crate::lock::{Lease, Lock, Role, TaskEnd, TaskRunner};
use crate::steps::{PAUSE_AFTER_FAILURE, ensure_node, patient};
use crate::telemetry::{self, JobOutcome, LockKind, warn_limited};

/// The time of day is read at least this often, because it can be set while a sleep goes on.
const LONGEST_SLEEP: Duration = Duration::from_secs(10);

/// A record that is further ahead of this replica's clock than this is worth a warning.
const NOTABLE_SKEW: Millis = 60_000;

pub(super) type Clock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

#[derive(Clone)]
pub(super) struct Settings {
    /// A view for background work.
    pub(super) client: Client,
    pub(super) path: String,
    pub(super) due_times: Arc<DueTimes>,
    pub(super) missed: MissedRuns,
    pub(super) interrupted: InterruptedRuns,
    pub(super) clock: Clock,
}

/// Runs the job whenever this replica has its lock, until `stop` is cancelled or nothing more is due.
pub(super) async fn run<T, F>(job: &Settings, stop: &CancellationToken, mut task: T) -> Result<()>
where
    T: FnMut(SystemTime, Lease) -> F,
    F: Future<Output = ()> + Send + 'static,
{
    let lock = Lock::queue(&job.client, &path::child(&job.path, "lock"), Role::Mutex, job.client.identity())?;
    let lock = lock.reported_as(LockKind::Job);
    telemetry::job_offered();
    while let Some(runner) = TaskRunner::acquire(&lock, stop).await? {
        let holder = Holder { job, runner: &runner };
        let mut has_more = true;
        while has_more && runner.may_start() {
            has_more = tokio::select! {
                biased;
                has_more = holder.run_next(&mut task) => has_more?,
                // A write to the record waits out any outage, but must not hold up a shutdown for so long.
                _ = async { stop.cancelled().await; runner.lease().lost().await } => true,
            };
        }
        runner.release().await?;
        if !has_more {
            break;
        }
    }
    Ok(())
}

struct Holder<'a> {
    job: &'a Settings,
    runner: &'a TaskRunner,
}

impl Holder<'_> {
    /// Reads the record and takes the one step that follows from it. Returns false if nothing more is due.
    async fn run_next<T, F>(&self, task: &mut T) -> Result<bool>
    where
        T: FnMut(SystemTime, Lease) -> F,
        F: Future<Output = ()> + Send + 'static,
    {
        let client = &self.job.client;
        let Some((last, version)) = record::read(&patient(client), &self.job.path).await? else {
            let created = self.record(self.now(), None).to_string();
            ensure_node(&patient(client), &record::path_of(&self.job.path), created.into()).await?;
            return Ok(true);
        };
        // After a loss, a run that has started may be the next holder's.
        if !self.runner.may_start() {
            return Ok(true);
        }
        let was_interrupted = last.state == Some(RunState::Started);
        if was_interrupted && self.job.interrupted == InterruptedRuns::Skip {
            let skipped = Record { state: Some(RunState::Interrupted), ..last };
            if self.write(&skipped, version).await?.is_some() {
                self.report_interrupted(&skipped);
            }
            return Ok(true);
        }
        let due = if was_interrupted { Some(last.due) } else { self.wait_until_due(last.due).await };
        let Some(due) = due else { return Ok(false) };
        if !self.runner.may_start() {
            return Ok(true);
        }

        let started = self.record(due, Some(RunState::Started));
        let Some(version) = self.write(&started, version).await? else { return Ok(true) };
        // An interrupted run is repeated however late it is.
        if !self.runner.may_start() || (!was_interrupted && self.is_too_late(due, self.now())) {
            // The claim took too long. Taking it back lets the next step, ours or the next holder's, run or skip it.
            self.write(&last, version).await?;
            return Ok(true);
        }
        if was_interrupted {
            self.report_interrupted(&last);
        }
        let state = match self.runner.run(task(from_millis(due), self.runner.lease())).await {
            TaskEnd::Returned => {
                telemetry::job_run(JobOutcome::Finished);
                RunState::Finished
            }
            TaskEnd::Panicked => {
                telemetry::job_run(JobOutcome::Panicked);
                let path = self.job.path.clone();
                warn_limited!(client, "a job's task panicked", ?path, due);
                RunState::Panicked
            }
            TaskEnd::Dropped => {
                // If the lock is still held, the task's runtime has shut down, and a repeat must not spin.
                self.runner.sleep(PAUSE_AFTER_FAILURE).await;
                return Ok(true);
            }
        };
        // This is true even if the lock has been lost since, and it spares the next holder a repeat.
        self.write(&self.record(due, Some(state)), version).await?;
        Ok(true)
    }

    /// Sleeps until the next run after `last` is to start, or until no run may start, and returns its due time.
    async fn wait_until_due(&self, last: Millis) -> Option<Millis> {
        let Settings { client, path, due_times, missed, .. } = self.job;
        let ahead = last.saturating_sub(self.now());
        if ahead > NOTABLE_SKEW {
            let path = path.clone();
            let ahead = Duration::from_millis(ahead);
            warn_limited!(client, "a job's last run is ahead of this clock; the job waits", ?path, ?ahead);
        }
        let mut next = due_times.next_after(last)?;
        while self.runner.may_start() {
            let now = self.now();
            if now < next {
                self.runner.sleep(Duration::from_millis(next - now).min(LONGEST_SLEEP)).await;
                continue;
            }
            let due = if *missed == MissedRuns::RunAll { next } else { due_times.latest(next, now) };
            let is_too_late = self.is_too_late(due, now);
            if is_too_late || due > next {
                telemetry::job_run(JobOutcome::Missed);
                let path = path.clone();
                warn_limited!(client, "a job skips runs that it missed", ?path, first_due = next);
            }
            if !is_too_late {
                return Some(due);
            }
            next = due_times.next_after(due)?;
        }
        Some(next)
    }

    /// Whether the job's policy skips the run for `due` if it would start at `now`.
    fn is_too_late(&self, due: Millis, now: Millis) -> bool {
        let lateness = Duration::from_millis(now.saturating_sub(due));
        matches!(self.job.missed, MissedRuns::SkipIfLaterThan(limit) if lateness > limit)
    }

    /// Replaces this `version` of the record, and returns the new version. `None` means that it must be read
    /// again, because somebody else has changed it.
    async fn write(&self, record: &Record, version: i32) -> Result<Option<i32>> {
        let client = patient(&self.job.client);
        let write = client.set_data().with_version(version).idempotent();
        match write.for_path(record::path_of(&self.job.path), record.to_string()).await {
            Ok(stat) => Ok(Some(stat.version)),
            Err(error) if matches!(error.code(), Some(ErrorCode::BadVersion | ErrorCode::NoNode)) => Ok(None),
            Err(error) if error.is_outcome_unknown() && !error.is_closed() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn record(&self, due: Millis, state: Option<RunState>) -> Record {
        let token = self.runner.lease().fencing_token();
        Record { due, state, token, runner: self.job.client.identity().to_owned() }
    }

    fn now(&self) -> Millis {
        to_millis((self.job.clock)())
    }

    fn report_interrupted(&self, run: &Record) {
        telemetry::job_run(JobOutcome::Interrupted);
        let path = self.job.path.clone();
        let Record { due, runner, .. } = run.clone();
        let repeated = self.job.interrupted == InterruptedRuns::Repeat;
        warn_limited!(&self.job.client, "a job's run was interrupted", ?path, due, ?runner, repeated);
    }
}
