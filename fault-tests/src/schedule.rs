//! When things happen, and for how long.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep_until};

/// Random times and choices.
pub(crate) trait RngExt {
    /// Anything from nothing to `longest`.
    fn up_to(&mut self, longest: Duration) -> Duration;
    fn one_in(&mut self, odds: u32) -> bool;
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T;
}

impl RngExt for Rng {
    fn up_to(&mut self, longest: Duration) -> Duration {
        longest * self.u32(..=1000) / 1000
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.u32(..odds) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())].clone()
    }
}

/// The timing of one series of faults. Several series run side by side, so their faults overlap.
#[derive(Debug)]
pub(crate) struct FaultSchedule {
    pub(crate) rng: Rng,
    pub(crate) end: Instant,
    pub(crate) longest_gap: Duration,
    /// The session timeout that outages are measured against.
    pub(crate) timeout: Duration,
    /// Outages stay short, because an expiry also clears away what its session has leaked.
    pub(crate) is_mild: bool,
}

impl FaultSchedule {
    /// Waits for the next fault's turn, if there is to be one.
    pub(crate) async fn next(&mut self) -> bool {
        let turn = self.end.min(Instant::now() + self.rng.up_to(self.longest_gap));
        sleep_until(turn).await;
        turn < self.end
    }

    /// The length of an outage. Many end near the moments when a lease runs out and a session expires.
    pub(crate) fn outage(&mut self) -> Duration {
        let timeout = self.timeout;
        match self.rng.u8(..if self.is_mild { 2 } else { 5 }) {
            0 => self.rng.up_to(timeout / 20),
            1 => self.rng.up_to(timeout / 3),
            2 | 3 => timeout / 3 + self.rng.up_to(timeout),
            _ => timeout + self.rng.up_to(timeout * 3 / 2),
        }
    }
}
