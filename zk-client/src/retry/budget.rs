//! The retries that several calls share.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::time::Instant;

#[derive(Debug, Default)]
pub(crate) struct RetryBudget {
    used: AtomicU32,
    since: OnceLock<Instant>,
}

impl RetryBudget {
    /// Uses one retry. Returns how many were used before, and when the first call that needed one began.
    pub(crate) fn draw(&self, call_started: Instant) -> (u32, Instant) {
        (self.used.fetch_add(1, Ordering::Relaxed), *self.since.get_or_init(|| call_started))
    }
}
