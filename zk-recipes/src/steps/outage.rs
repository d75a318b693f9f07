//! Waiting out an outage.

use std::time::Duration;

use zk_client::{Client, RecipeExt, RetryPolicy};

/// How long a background loop sleeps after a failure, so that it cannot spin.
pub(crate) const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(10);
const LONGEST_RETRY_DELAY: Duration = Duration::from_millis(500);

/// Returns a view whose calls wait out any outage, whatever the deadline and retry policy of `client`.
///
/// Its calls fail only when the server refuses them, when a write's outcome is unknown, or when the client closes.
/// They share one backoff, so a loop that calls `back_off` on the view slows down. The view does not keep the
/// session open.
pub(crate) fn patient(client: &Client) -> Client {
    let policy = RetryPolicy::bounded_exponential_backoff(FIRST_RETRY_DELAY, LONGEST_RETRY_DELAY, u32::MAX);
    client.for_background().with_timeout(Duration::MAX).with_retry_policy(policy).with_shared_retries()
}
