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

/// A monotonic clock that also counts the time spent in system suspend.
#[derive(Debug)]
pub(crate) struct Clock {
    /// `None` for real time, which goes on even where the caller's runtime has paused its clock.
    tokio_origin: Option<Instant>,
    awake_origin: std::time::Instant,
    boot_origin: boot_time::Instant,
    suspended_micros: AtomicU64,
}

impl Clock {
    /// With `follows_tokio` it reads tokio's clock, which tests can pause.
    pub(crate) fn new(follows_tokio: bool) -> Self {
        // Read in this order here and in reverse in `now`, a delay between the readings never looks like suspend.
        let awake_origin = std::time::Instant::now();
        let boot_origin = boot_time::Instant::now();
        Self {
            tokio_origin: follows_tokio.then(Instant::now),
            awake_origin,
            boot_origin,
            suspended_micros: AtomicU64::new(0),
        }
    }

    pub(crate) fn now(&self) -> Moment {
        let since_boot_origin = self.boot_origin.elapsed();
        let awake = self.awake_origin.elapsed();
        let measured = since_boot_origin.saturating_sub(awake);
        let mut suspended = Duration::from_micros(self.suspended_micros.load(Ordering::Relaxed));
        if measured > suspended + NOISE {
            self.suspended_micros
                .fetch_max(u64::try_from(measured.as_micros()).unwrap_or(u64::MAX), Ordering::Relaxed);
            suspended = measured;
        }
        self.tokio_origin.map_or(awake, |origin| origin.elapsed()) + suspended
    }
}
