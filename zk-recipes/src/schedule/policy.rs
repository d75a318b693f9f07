//! The user's choices about runs that did not go as planned.

use std::time::Duration;

/// What happens to due times that passed while no replica was up, or while an earlier run went on.
/// A warning is logged for those that are skipped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MissedRuns {
    /// Runs the latest at once, and skips those before it.
    #[default]
    RunLatest,
    /// Runs each of them, oldest first. Use it where each due time stands for work of its own.
    RunAll,
    /// Like `RunLatest`, but skips the latest too if it would start more than this long after it was due.
    /// Every run starts a little late, so allow at least a second.
    SkipIfLaterThan(Duration),
}

/// What happens to a run that started and was not recorded as finished, because its replica crashed or lost
/// the lock. Any part of its work may have been done, or all of it. A warning is logged in both cases.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum InterruptedRuns {
    /// Goes on with the next due time, so each one runs at most once.
    #[default]
    Skip,
    /// Runs it again, however late, before any later due time. The task must be safe to repeat.
    Repeat,
}
