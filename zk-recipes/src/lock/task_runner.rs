//! Running the user's tasks one after another under one grant, for partitions and scheduled jobs.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;
use zk_client::RecipeExt;

use super::guard::LockGuard;
use super::handle::Lock;
use super::lease::Lease;
use crate::error::Result;
use crate::lock_lost::LockLost;

/// How a task ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TaskEnd {
    Returned,
    Panicked,
    /// The lock was lost, or the task's runtime shut down.
    Dropped,
}

/// A held lock, and the token that asks its holder to stop.
pub(crate) struct TaskRunner {
    /// A running task shares it, so that the lock is not released while the task is on another thread.
    guard: Arc<LockGuard>,
    stop: CancellationToken,
}

impl TaskRunner {
    /// Waits for the lock through any outage. Returns `None` once `stop` is cancelled.
    pub(crate) async fn acquire(lock: &Lock, stop: &CancellationToken) -> Result<Option<Self>> {
        tokio::select! {
            biased;
            () = stop.cancelled() => Ok(None),
            guard = lock.acquire_patiently() => Ok(Some(Self { guard: Arc::new(guard?), stop: stop.clone() })),
        }
    }

    pub(crate) fn lease(&self) -> Lease {
        self.guard.lease()
    }

    /// Whether the lock is held, and nobody has asked for it back.
    pub(crate) fn may_start(&self) -> bool {
        self.guard.is_held() && !self.guard.is_revoke_requested() && !self.stop.is_cancelled()
    }

    /// Sleeps for `duration`, or until no task [may start](Self::may_start).
    pub(crate) async fn sleep(&self, duration: Duration) {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => {}
            _ = self.guard.lost() => {}
            () = self.guard.revoke_requested() => {}
            () = self.guard.grant.client.sleep(duration) => {}
        }
    }

    /// Spawns `task` on the user's runtime and waits for its end. A stop reaches it as a request to revoke. It is
    /// dropped at its next await if the lock is lost or this future is dropped.
    pub(crate) async fn run(&self, task: impl Future<Output = ()> + Send + 'static) -> TaskEnd {
        // As a pair, so that the task is dropped before the guard even if it is never polled.
        let pair = (task, self.guard.clone());
        let task = std::future::ready(pair).then(|(task, guard)| async move {
            guard.until_lost(AssertUnwindSafe(task).catch_unwind()).await
        });
        let runtime = self.guard.grant.client.user_runtime();
        let mut task = AbortOnDropHandle::new(runtime.spawn(task.in_current_span()));
        let ended = tokio::select! {
            biased;
            ended = &mut task => ended,
            () = self.stop.cancelled() => {
                self.guard.mark_revoke_requested();
                task.await
            }
        };
        match ended {
            Ok(Ok(Ok(()))) => TaskEnd::Returned,
            Ok(Ok(Err(_))) => TaskEnd::Panicked,
            Ok(Err(_)) | Err(_) => TaskEnd::Dropped,
        }
    }

    /// Releases the lock without waiting out an outage. It fails only with a loss that every later grant would
    /// meet too, which is that of a node that may not be read.
    pub(crate) async fn release(self) -> Result<()> {
        let Some(guard) = Arc::into_inner(self.guard) else { return Ok(()) };
        match guard.run(|_| async {}).await {
            Err(error) if error.lock_lost() == Some(LockLost::Unwatched) => Err(error),
            _ => Ok(()),
        }
    }
}
