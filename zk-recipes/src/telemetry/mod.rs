//! The recipes' metrics and rate-limited warnings. `docs/operations.md` lists them for operators.
//!
//! Labels are static words, never paths or keys, so the number of series is fixed. A log subscriber or a
//! metrics recorder can block, so only [`Holding::lost`] and [`warn_limited`] may be used on the thread that
//! sends heartbeats. Both hand their work to the logging thread.

mod locks;
mod recorder;
mod warnings;

pub(crate) use locks::{Holding, LockKind, LossReason, Waiting};
pub(crate) use recorder::Counted;
pub(crate) use warnings::{admit, warn_limited};

/// Counts a cache as stale for as long as the result lives.
pub(crate) fn cache_stale() -> Counted {
    Counted::new("zk_recipes_caches_stale", None)
}

/// Counts a config node as invalid for as long as the result lives.
pub(crate) fn config_invalid() -> Counted {
    Counted::new("zk_recipes_configs_invalid", None)
}

/// Counts a partition as owned for as long as the result lives.
pub(crate) fn partition_owned() -> Counted {
    Counted::new("zk_recipes_partitions_owned", None)
}

/// What happened to a queue's item in this process.
#[derive(Debug, Clone, Copy)]
pub(crate) enum QueueEvent {
    /// A consumer was given the item.
    Delivered,
    /// The consumer removed it.
    Acknowledged,
    /// The consumer put it back, or dropped it without acknowledging.
    Requeued,
}

/// Counts one event of a queue's item.
pub(crate) fn queue_event(event: QueueEvent) {
    let name = match event {
        QueueEvent::Delivered => "zk_recipes_queue_deliveries_total",
        QueueEvent::Acknowledged => "zk_recipes_queue_acknowledgements_total",
        QueueEvent::Requeued => "zk_recipes_queue_requeues_total",
    };
    recorder::count(name, None, 1);
}

/// What became of a scheduled job's due time. Due times that are skipped together count as one `Missed`.
#[derive(Debug, Clone, Copy)]
pub(crate) enum JobOutcome {
    Finished,
    Panicked,
    Interrupted,
    Missed,
}

impl JobOutcome {
    fn count(self, runs: u64) {
        let name = match self {
            Self::Finished => "finished",
            Self::Panicked => "panicked",
            Self::Interrupted => "interrupted",
            Self::Missed => "missed",
        };
        recorder::count("zk_recipes_job_runs_total", Some(("outcome", name)), runs);
    }
}

/// Makes the jobs' series exist at zero, so that a rate shows their first step.
pub(crate) fn job_offered() {
    for outcome in [JobOutcome::Finished, JobOutcome::Panicked, JobOutcome::Interrupted, JobOutcome::Missed] {
        outcome.count(0);
    }
}

/// Counts one outcome of a scheduled job.
pub(crate) fn job_run(outcome: JobOutcome) {
    outcome.count(1);
}
