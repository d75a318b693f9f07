//! When heartbeats are sent. T is the session timeout.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::Moment;
use crate::lease::least_left;

/// How soon a throttled heartbeat is sent again, where something depends on it.
const THROTTLED_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Beat {
    First,
    /// The write that follows a sync's answer, to renew the lease.
    Second,
}

/// One heartbeat every T/6. An unanswered one does not hold back the next: while a long reply trickles in,
/// nothing else may be keeping the session alive.
#[derive(Debug)]
pub(super) struct Heartbeat {
    timeout: Duration,
    due: Moment,
    /// When each was sent.
    unanswered: VecDeque<Moment>,
    owes_second: bool,
    /// Somebody waits for a lease, so the next one is due as soon as none is unanswered.
    pub(super) wanted: bool,
}

impl Heartbeat {
    pub(super) fn new(timeout: Duration, now: Moment) -> Self {
        Self { timeout, due: now, unanswered: VecDeque::new(), owes_second: false, wanted: false }
    }

    pub(super) fn interval(&self) -> Duration {
        self.timeout / 6
    }

    /// Returns what to send now, if anything. It counts as sent.
    pub(super) fn start(&mut self, now: Moment) -> Option<Beat> {
        let beat = if std::mem::take(&mut self.owes_second) {
            Beat::Second
        } else if self.due <= now || (self.wanted && self.unanswered.is_empty()) {
            self.due = now + self.interval();
            Beat::First
        } else {
            return None;
        };
        self.wanted = false;
        self.unanswered.push_back(now);
        Some(beat)
    }

    pub(super) fn answered(&mut self, needs_second: bool) {
        self.unanswered.pop_front();
        self.owes_second |= needs_second;
    }

    /// Brings the next heartbeat forward, after one that the server throttled.
    pub(super) fn repeat_soon(&mut self, now: Moment) {
        self.due = self.due.min(now + THROTTLED_PAUSE);
    }

    /// Whether heartbeats have time to renew a lease with so much `left`. Less is asked for on a slow link,
    /// because a lease has already lost two round trips there when it begins.
    pub(super) fn can_renew(&self, left: Duration, latency: Duration) -> bool {
        left >= least_left(self.timeout).saturating_sub(2 * latency).max(self.interval())
    }

    pub(super) fn due(&self) -> Moment {
        self.due
    }

    /// When the oldest unanswered heartbeat was sent.
    pub(super) fn waiting_since(&self) -> Option<Moment> {
        self.unanswered.front().copied()
    }
}
