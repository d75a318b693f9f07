//! Guessing which of a lock's directories do not exist. A right guess saves a round trip. A needless create is
//! refused, and costs the ensemble a write.

use std::iter;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use zk_client::path;

/// After this many new handles in a row have found their directory, the next is expected to find its own.
const STREAK: u8 = 8;

/// Servers sweep empty containers once a minute, so one that was entered this lately is rarely gone.
const LATELY: Duration = Duration::from_secs(1);

/// What to create in the flight of a contender's node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Missing {
    /// The directory and its nearest ancestors: so many nodes in all.
    Levels(usize),
    Everything,
}

impl Missing {
    pub(super) const NOTHING: Self = Self::Levels(0);
}

/// What one client has met so far.
#[derive(Debug, Default)]
pub(super) struct Forecast {
    streak: u8,
    /// The server's path of the last directory that was entered, and when.
    last: Option<(Arc<str>, Instant)>,
}

impl Forecast {
    /// `was_new` is what the handle found last time, if it has been used.
    pub(super) fn guess(&self, directory: &str, was_new: Option<bool>) -> Missing {
        match &self.last {
            _ if !was_new.unwrap_or(self.streak < STREAK) => Missing::NOTHING,
            Some((last, entered)) if entered.elapsed() < LATELY => {
                let levels = iter::once(directory).chain(path::ancestors(directory));
                Missing::Levels(levels.take_while(|level| path::relative_to(last, level).is_none()).count())
            }
            _ => Missing::Everything,
        }
    }

    pub(super) fn note(&mut self, directory: &Arc<str>, is_new: bool, is_first_use: bool) {
        self.last = Some((directory.clone(), Instant::now()));
        if is_first_use {
            self.streak = if is_new { 0 } else { self.streak.saturating_add(1) };
        }
    }
}
