//! The exponential schedule. This is the only use of the `backoff` crate.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;

use crate::clock::FOREVER;

/// Enough to take a nanosecond past `FOREVER`.
const MAX_DOUBLINGS: u32 = 64;

/// `first`, doubled `step` times, and at most `longest`.
pub(crate) fn exponential(first: Duration, longest: Duration, step: u32) -> Duration {
    let longest = longest.min(FOREVER);
    let mut schedule = ExponentialBackoffBuilder::new()
        .with_initial_interval(first.min(longest))
        .with_max_interval(longest)
        .with_multiplier(2.0)
        // Jitter comes from the client's own generator, which can be seeded.
        .with_randomization_factor(0.0)
        .with_max_elapsed_time(None)
        .build();
    for _ in 0..step.min(MAX_DOUBLINGS) {
        schedule.next_backoff();
    }
    schedule.current_interval
}
