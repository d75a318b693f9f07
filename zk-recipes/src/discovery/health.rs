//! Whether one instance is ejected, judged by the errors that callers have noted.

use std::time::Duration;

use tokio::time::Instant;

/// An instance is ejected once it has at least this many recent errors, and they are at least this share of its
/// recent picks.
const FEWEST_ERRORS: f64 = 3.0;
const ERROR_SHARE: f64 = 0.5;

/// "Recent" is kept short by halving both counts: when there are this many picks, so that a busy instance that dies
/// is ejected quickly,
const MOST_PICKS: f64 = 100.0;
/// and after each such interval, so that a quiet one is too. Time alone never takes them below `FEWEST_PICKS`.
const HALF_LIFE: Duration = Duration::from_secs(5);
const FEWEST_PICKS: f64 = 6.0;

/// An ejection lasts twice as long as the one before it, unless the instance has gone without errors for the
/// longest of these times.
const FIRST_EJECTION: Duration = Duration::from_secs(30);
const LONGEST_EJECTION: Duration = Duration::from_secs(300);

/// How a provider judges its instances.
#[derive(Debug, Clone, Copy)]
pub(super) enum EjectionRule {
    /// By the share of recent picks that failed. This is the default.
    ErrorShare,
    /// Curator's rule: eject for `period` after this many errors, each within `period` of the one before.
    ErrorCount { errors: u32, period: Duration },
}

#[derive(Debug, Default)]
pub(super) struct Health {
    picks: f64,
    errors: f64,
    last_halving: Option<Instant>,
    last_error: Option<Instant>,
    /// When the last ejection began, and how long it lasts.
    ejection: Option<(Instant, Duration)>,
}

impl Health {
    /// How much longer the instance is ejected; `None` if it is not.
    pub(super) fn ejected_for(&self, now: Instant) -> Option<Duration> {
        let (start, length) = self.ejection?;
        length.checked_sub(now - start).filter(|left| !left.is_zero())
    }

    pub(super) fn note_pick(&mut self, rule: EjectionRule, now: Instant) {
        if !matches!(rule, EjectionRule::ErrorShare) || self.ejected_for(now).is_some() {
            return;
        }
        let last_halving = *self.last_halving.get_or_insert(now);
        let half_lives = (now - last_halving).as_secs_f64() / HALF_LIFE.as_secs_f64();
        if self.picks >= MOST_PICKS || half_lives >= 1.0 {
            let kept = (self.picks / half_lives.max(1.0).exp2()).max(FEWEST_PICKS);
            if kept < self.picks {
                self.errors *= kept / self.picks;
                self.picks = kept;
            }
            self.last_halving = Some(now);
        }
        self.picks += 1.0;
    }

    /// Counts an error. If that ejects the instance, returns for how long.
    pub(super) fn note_error(&mut self, rule: EjectionRule, now: Instant) -> Option<Duration> {
        let was_ejected = self.ejected_for(now).is_some();
        let length = match rule {
            // These are calls that were under way when the instance was ejected.
            EjectionRule::ErrorShare if was_ejected => None,
            EjectionRule::ErrorShare => self.judge_by_share(now),
            EjectionRule::ErrorCount { errors, period } => {
                if self.last_error.is_some_and(|last| now - last >= period) {
                    self.errors = 0.0;
                }
                self.errors += 1.0;
                (self.errors >= f64::from(errors)).then_some(period)
            }
        };
        self.last_error = Some(now);
        self.ejection = Some((now, length?));
        length.filter(|_| !was_ejected)
    }

    fn judge_by_share(&mut self, now: Instant) -> Option<Duration> {
        let ejection_end = self.ejection.map(|(start, length)| start + length);
        if self.last_error.max(ejection_end).is_some_and(|last| now - last >= LONGEST_EJECTION) {
            self.errors = 0.0;
            self.ejection = None;
        }
        self.errors += 1.0;
        // A caller that chooses among `instances()` makes no picks.
        self.picks = self.picks.max(self.errors);
        if self.errors < FEWEST_ERRORS || self.errors < self.picks * ERROR_SHARE {
            return None;
        }
        // One error among its first picks ejects it again.
        self.errors = FEWEST_ERRORS - 1.0;
        self.picks = self.errors;
        Some(self.ejection.map_or(FIRST_EJECTION, |(_, last)| (last * 2).min(LONGEST_EJECTION)))
    }
}
