//! Owning one partition: holding its lock, and keeping the user's task running under it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::layout::Layout;
use crate::error::Result;
use crate::lock::{Lease, TaskEnd, TaskRunner};
use crate::telemetry::{self, warn_limited};

/// How long a task that has ended unasked is left out, so that one that fails at once cannot spin.
const RESTART_DELAY: Duration = Duration::from_secs(1);

/// Owns the partition at `index`, and takes it again after each loss. Once `stop` is cancelled, it asks the task
/// to stop, and returns when that has ended and the lock is released.
pub(super) async fn own<T, F>(
    layout: &Layout,
    index: usize,
    stop: CancellationToken,
    task: &Mutex<T>,
) -> Result<()>
where
    T: FnMut(String, Lease) -> F,
    F: Future<Output = ()> + Send + 'static,
{
    let Some(partition) = layout.partitions.get(index) else { return Ok(()) };
    let lock = layout.partition_lock(partition)?;
    while let Some(runner) = TaskRunner::acquire(&lock, &stop).await? {
        let owned = telemetry::partition_owned();
        while runner.may_start() {
            let running = (task.lock())(partition.clone(), runner.lease());
            if runner.run(running).await == TaskEnd::Panicked {
                let path = lock.path().to_owned();
                warn_limited!(&layout.client, "a partition's task panicked", ?path);
            }
            runner.sleep(RESTART_DELAY).await;
        }
        drop(owned);
        runner.release().await?;
    }
    Ok(())
}
