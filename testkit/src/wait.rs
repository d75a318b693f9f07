//! Waiting for conditions, with a bound that only a broken test reaches.

use std::panic::Location;
use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long every wait in this crate lasts at most, on tokio's clock.
pub const PATIENCE: Duration = Duration::from_secs(60);

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Waits until `condition` holds, as in `eventually("the lock is free", async || ...).await`.
/// It panics after [`PATIENCE`], saying `what` it waited for.
///
/// # Cancel safety
/// Dropping the future drops the check under way.
#[track_caller]
pub fn eventually(what: &str, condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let caller = Location::caller();
    async move { assert!(comes_true(condition).await, "{caller}: waited {PATIENCE:?} in vain for: {what}") }
}

/// Awaits `future`, and panics after [`PATIENCE`] instead of hanging.
///
/// # Cancel safety
/// That of `future`.
#[track_caller]
pub fn soon<F: IntoFuture>(future: F) -> impl Future<Output = F::Output> {
    let caller = Location::caller();
    let future = future.into_future();
    async move { timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("{caller}: not done in {PATIENCE:?}")) }
}

pub(crate) async fn comes_true(mut condition: impl AsyncFnMut() -> bool) -> bool {
    let poll = async {
        let mut pause = FIRST_PAUSE;
        while !condition().await {
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    };
    timeout(PATIENCE, poll).await.is_ok()
}
