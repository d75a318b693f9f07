//! What a lock reports from the call of `acquire` to its release or loss.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use zk_client::{Client, RecipeExt};

use super::recorder::{self, Counted};
use super::warn_limited;

/// The value of the label `reason`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LossReason {
    LeaseRanOut,
    SessionLost,
    NodeDeleted,
    Unwatched,
}

impl LossReason {
    const ALL: [Self; 4] = [Self::LeaseRanOut, Self::SessionLost, Self::NodeDeleted, Self::Unwatched];

    fn name(self) -> &'static str {
        match self {
            Self::LeaseRanOut => "lease_ran_out",
            Self::SessionLost => "session_lost",
            Self::NodeDeleted => "node_deleted",
            Self::Unwatched => "unwatched",
        }
    }
}

/// The value of the label `kind`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LockKind {
    Mutex,
    Read,
    Write,
    Semaphore,
    Multi,
    Leadership,
    Partition,
    Job,
}

impl LockKind {
    fn name(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::Read => "read",
            Self::Write => "write",
            Self::Semaphore => "semaphore",
            Self::Multi => "multi",
            Self::Leadership => "leadership",
            Self::Partition => "partition",
            Self::Job => "job",
        }
    }

    fn label(self) -> Option<(&'static str, &'static str)> {
        Some(("kind", self.name()))
    }
}

/// One call of `acquire`. It counts as a waiter until it is dropped, and then records how long it took.
#[derive(Debug)]
pub(crate) struct Waiting {
    client: Client,
    kind: LockKind,
    since: Instant,
    _waiter: Counted,
}

impl Waiting {
    pub(crate) fn start(client: &Client, kind: LockKind) -> Self {
        let waiter = Counted::new("zk_recipes_lock_waiters", kind.label());
        Self { client: client.clone(), kind, since: client.now(), _waiter: waiter }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let waited = self.client.now().saturating_duration_since(self.since);
        recorder::observe("zk_recipes_lock_wait_seconds", self.kind.label(), waited);
    }
}

/// One grant. It counts as a holder until it is released, lost or dropped, whichever comes first.
#[derive(Debug)]
pub(crate) struct Holding {
    client: Client,
    kind: LockKind,
    since: Instant,
    holder: Mutex<Option<Counted>>,
}

/// A grant that has ended. Dropping it records that.
struct Ended {
    kind: LockKind,
    held: Duration,
    loss_reason: Option<LossReason>,
    _holder: Counted,
}

/// Lost grants of one client that the logging thread has yet to record. They wait here because that thread's
/// queue drops events when it is full, as it may be when thousands of locks are lost at once.
#[derive(Default)]
struct UnrecordedLosses(Mutex<Vec<Ended>>);

/// Marks that a client's loss counters exist.
#[derive(Default)]
struct LossCounters(std::sync::OnceLock<()>);

impl Holding {
    pub(crate) fn start(client: &Client, kind: LockKind) -> Self {
        if cfg!(feature = "metrics") {
            // A rate misses the first step of a series that was not there at zero before.
            client.extension::<LossCounters>().0.get_or_init(|| {
                for reason in LossReason::ALL {
                    count_losses(reason, 0);
                }
            });
        }
        let holder = Counted::new("zk_recipes_lock_holders", kind.label());
        Self { client: client.detached(), kind, since: client.now(), holder: Mutex::new(Some(holder)) }
    }

    fn end(&self, loss_reason: Option<LossReason>) -> Option<Ended> {
        let holder = self.holder.lock().take()?;
        let held = self.client.now().saturating_duration_since(self.since);
        Some(Ended { kind: self.kind, held, loss_reason, _holder: holder })
    }

    /// Records the release, unless the grant has ended before. Call it on the holder's own thread.
    pub(crate) fn released(&self) {
        drop(self.end(None));
    }

    /// Records and logs the loss of the lock at `path`, unless the grant has ended before. It is safe on any
    /// thread. `reason` is `None` for an end that is no fault, such as closing.
    pub(crate) fn lost(&self, path: &str, reason: Option<LossReason>) {
        let Some(ended) = self.end(reason) else { return };
        if cfg!(feature = "metrics") {
            let losses = self.client.extension::<UnrecordedLosses>();
            losses.0.lock().push(ended);
            self.client.report(move || {
                let ended = std::mem::take(&mut *losses.0.lock());
                drop(ended);
            });
        }
        if let Some(reason) = reason {
            self.warn(path, reason);
        }
    }

    /// Records and logs a loss that only the release has found. Call it on the holder's own thread.
    pub(crate) fn lost_before_release(&self, path: &str, reason: LossReason) {
        count_losses(reason, 1);
        self.warn(path, reason);
    }

    fn warn(&self, path: &str, reason: LossReason) {
        let reason = reason.name();
        let path = path.to_owned();
        let kind = self.kind.name();
        if self.kind == LockKind::Leadership {
            warn_limited!(&self.client, "leadership lost", ?path, reason);
        } else {
            warn_limited!(&self.client, "lock lost", ?path, reason, kind);
        }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.released();
    }
}

impl Drop for Ended {
    fn drop(&mut self) {
        recorder::observe("zk_recipes_lock_hold_seconds", self.kind.label(), self.held);
        if let Some(reason) = self.loss_reason {
            count_losses(reason, 1);
        }
    }
}

fn count_losses(reason: LossReason, losses: u64) {
    recorder::count("zk_recipes_lock_losses_total", Some(("reason", reason.name())), losses);
}
