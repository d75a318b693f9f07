//! A client's random numbers, which a seed makes repeatable.

use std::time::Duration;

use parking_lot::Mutex;
use uuid::Uuid;

#[derive(Debug)]
pub(crate) struct Random {
    generator: Mutex<fastrand::Rng>,
    is_seeded: bool,
}

impl Random {
    pub(crate) fn new(seed: Option<u64>) -> Self {
        let start = seed.unwrap_or_else(|| Uuid::new_v4().as_u64_pair().0);
        Self { generator: Mutex::new(fastrand::Rng::with_seed(start)), is_seeded: seed.is_some() }
    }

    pub(crate) fn number(&self) -> u64 {
        self.generator.lock().u64(..)
    }

    pub(crate) fn shuffle<T>(&self, items: &mut [T]) {
        self.generator.lock().shuffle(items);
    }

    /// Returns between half of `delay` and all of it, so that clients do not all act at the same moment.
    pub(crate) fn jitter(&self, delay: Duration) -> Duration {
        delay - (delay / 2).mul_f64(self.generator.lock().f64())
    }

    /// Returns a random UUID. Without a seed it comes from the system, since 64 bits of state are too few
    /// for names that must never collide.
    pub(crate) fn uuid(&self) -> Uuid {
        if self.is_seeded {
            uuid::Builder::from_random_bytes(self.generator.lock().u128(..).to_be_bytes()).into_uuid()
        } else {
            Uuid::new_v4()
        }
    }
}
