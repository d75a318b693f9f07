//! Dropping a future at a chosen await point.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use crate::soon;

/// Polls `future` until it has been pending `n` times, and drops it at once; for 0, unpolled.
///
/// Returns its output if it finished first, which ends a loop over `n`. A future that is never woken, such
/// as one that waits for a held lock, panics after [`PATIENCE`](crate::PATIENCE): race it against a timeout.
///
/// # Cancel safety
/// Dropping this drops `future`.
#[track_caller]
pub fn drop_at_pending<F: IntoFuture>(n: usize, future: F) -> impl Future<Output = Option<F::Output>> {
    soon(poll_times(n, future.into_future(), Poll::Ready(())))
}

/// Like [`drop_at_pending`], but drops `future` only when it is next woken: what it waited for has
/// happened, and it never gets to see that.
///
/// # Cancel safety
/// Dropping this drops `future`.
#[track_caller]
pub fn drop_when_woken<F: IntoFuture>(n: usize, future: F) -> impl Future<Output = Option<F::Output>> {
    soon(poll_times(n, future.into_future(), Poll::Pending))
}

async fn poll_times<F: Future>(mut polls_left: usize, future: F, after_last: Poll<()>) -> Option<F::Output> {
    let mut future = pin!(future);
    poll_fn(|context| {
        if polls_left == 0 {
            return Poll::Ready(None);
        }
        polls_left -= 1;
        match future.as_mut().poll(context) {
            Poll::Pending if polls_left == 0 => after_last.map(|()| None),
            polled => polled.map(Some),
        }
    })
    .await
}
