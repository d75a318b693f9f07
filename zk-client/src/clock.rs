//! Time that goes on while the machine is suspended, as a session's does.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::Instant;

/// A reading of a [`Clock`]: the time since it was made.
pub(crate) type Moment = Duration;

/// Stands in for longer waits, so that adding one to an `Instant` cannot overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// Smaller differences between the two system clocks come from reading them one after the other.
const NOISE: Duration = Duration::from_millis(2);

/// The instant `wait` from now, for a wait of any length.
pub(crate) fn after(wait: Duration) -> Instant {
    Instant::now() + wait.min(FOREVER)
}

/// tokio's clock, which tests can pause, plus the time spent in system suspend.
#[derive(Debug)]
pub(crate) struct Clock {
    origin: Instant,
    awake_origin: std::time::Instant,
    boot_origin: boot_time::Instant,
    suspended_micros: AtomicU64,
}

impl Clock {
    pub(crate) fn new() -> Self {
        // Read in this order here and in reverse in `now`, a delay between the readings never looks like suspend.
        let awake_origin = std::time::Instant::now();
        let boot_origin = boot_time::Instant::now();
        Self { origin: Instant::now(), awake_origin, boot_origin, suspended_micros: AtomicU64::new(0) }
    }

    pub(crate) fn now(&self) -> Moment {
        let measured = self.boot_origin.elapsed().saturating_sub(self.awake_origin.elapsed());
        let mut suspended = Duration::from_micros(self.suspended_micros.load(Ordering::Relaxed));
        if measured > suspended + NOISE {
            self.suspended_micros
                .fetch_max(u64::try_from(measured.as_micros()).unwrap_or(u64::MAX), Ordering::Relaxed);
            suspended = measured;
        }
        self.origin.elapsed() + suspended
    }
}
