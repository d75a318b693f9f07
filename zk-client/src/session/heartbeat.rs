//! When heartbeats are sent, and when their server is given up on. T is the session timeout.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::Moment;
use crate::lease::least_left;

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

    /// What to send now, if anything. It counts as sent.
    pub(super) fn start(&mut self, now: Moment) -> Option<Beat> {
        let beat = if std::mem::take(&mut self.owes_second) {
            Beat::Second
        } else if self.due <= now || (self.wanted && self.unanswered.is_empty()) {
            self.due = now + self.timeout / 6;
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

    /// Whether heartbeats have time to renew a lease with so much `left`. A slow link never gets more than it needs.
    pub(super) fn can_renew(&self, left: Duration, latency: Duration) -> bool {
        left >= least_left(self.timeout).saturating_sub(2 * latency).max(self.timeout / 6)
    }

    /// When to change server: early enough to resume elsewhere before the lease runs out.
    pub(super) fn gives_up_at(&self, last_contact: Moment) -> Option<Moment> {
        self.unanswered.front().map(|sent| last_contact.max(*sent) + self.timeout / 5)
    }

    pub(super) fn next_deadline(&self, last_contact: Moment) -> Moment {
        self.gives_up_at(last_contact).map_or(self.due, |at| at.min(self.due))
    }
}
