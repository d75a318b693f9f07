//! Runs a step that must finish even if its caller is no longer polled.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use zk_client::{Client, Error, ErrorKind, RecipeExt};

/// `None` once the step has finished or was cancelled.
type SharedStep = Arc<Mutex<Option<BoxFuture<'static, ()>>>>;

/// Drops the step in the caller's own `drop`. An aborted task would do so later, and until then the step's nodes
/// would be in the way of the caller's next acquire.
struct CancelOnDrop {
    step: SharedStep,
    task: JoinHandle<()>,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        *self.step.lock() = None;
        self.task.abort();
    }
}

/// Has one of the client's tasks poll `step`. Dropping the returned future drops the step, or its result, at once.
pub(super) async fn in_background<T: Send + 'static>(
    client: &Client,
    step: impl Future<Output = T> + Send + 'static,
) -> Result<T, Error> {
    let (sender, mut result) = oneshot::channel();
    let step: SharedStep = Arc::new(Mutex::new(Some(step.map(|output| drop(sender.send(output))).boxed())));
    let polled = step.clone();
    let task = client.spawn_background(poll_fn(move |context| {
        polled.lock().as_mut().map_or(Poll::Ready(()), |step| step.poll_unpin(context))
    }));
    let mut cancel = CancelOnDrop { step, task };
    // The task fails only if its runtime shuts down, which stops the client too.
    let _ = (&mut cancel.task).await;
    result.try_recv().map_err(|_| Error::new("acquire", None, ErrorKind::Closed))
}
