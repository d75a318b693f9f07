//! Paces one direction of a connection to a number of bytes a second.

use std::num::NonZeroU64;
use std::time::Duration;

use tokio::time::Instant;

/// Bytes move in portions of this much time, so that a large frame arrives gradually.
const PORTION: Duration = Duration::from_millis(10);

pub(super) struct Pacer {
    /// When the bytes moved so far would have passed a link of the limited speed.
    pub(super) busy_until: Instant,
}

impl Pacer {
    pub(super) fn new() -> Self {
        Self { busy_until: Instant::now() }
    }

    /// How many bytes may move now. If none, some may at `busy_until`.
    pub(super) fn allowance(&self, bytes_per_second: Option<NonZeroU64>) -> usize {
        match bytes_per_second {
            None => usize::MAX,
            Some(_) if Instant::now() < self.busy_until => 0,
            Some(rate) => (rate.get() as f64 * PORTION.as_secs_f64()).ceil() as usize,
        }
    }

    pub(super) fn record(&mut self, bytes: usize, bytes_per_second: Option<NonZeroU64>) {
        let Some(rate) = bytes_per_second.filter(|_| bytes > 0) else { return };
        // A timer that fires late costs no bandwidth, but an idle link saves none up.
        let now = Instant::now();
        if now > self.busy_until + PORTION {
            self.busy_until = now;
        }
        self.busy_until += Duration::from_secs_f64(bytes as f64 / rate.get() as f64);
    }
}
