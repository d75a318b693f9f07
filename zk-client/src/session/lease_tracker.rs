//! How long the ensemble is sure to keep the session, with T its timeout.
//!
//! A follower answers on its own. It reports its sessions when the leader pings it, every half tick, which is at
//! most T/4. The link between the two keeps its order in each direction, so the proof has three steps:
//!
//! 1. A request is answered: the *anchor*. The follower has noted it.
//! 2. A write or sync that is sent 0.3 T later is answered. That came from the leader behind a ping, so the
//!    follower has sent its report.
//! 3. A write that is sent after that succeeds. It reached the leader behind the report, and found the session
//!    alive and the quorum whole. So the session lasts T from the anchor.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::Moment;

#[derive(Debug)]
struct Exchange {
    sent: Moment,
    answered: Moment,
}

/// The requests of one connection that a lease can rest on, each by when it was sent.
#[derive(Debug)]
pub(super) struct LeaseTracker {
    timeout: Duration,
    /// The latest that the follower has reported. The handshake, which the leader checks, counts at once.
    reported: Moment,
    /// Answered requests that may not have been reported, thinned to one in T/100.
    unreported: VecDeque<Exchange>,
    /// The latest that was answered 0.3 T before the last one was sent.
    latest_reportable: Moment,
}

impl LeaseTracker {
    pub(super) fn new(timeout: Duration, handshake_sent: Moment) -> Self {
        Self {
            timeout,
            reported: handshake_sent,
            unreported: VecDeque::new(),
            latest_reportable: handshake_sent,
        }
    }

    /// Notes an answered request. They come in the order sent.
    pub(super) fn record(&mut self, sent: Moment, answered: Moment, by_leader: bool) {
        let wait = self.timeout * 3 / 10;
        while let Some(latest_reportable) =
            self.unreported.front().filter(|exchange| exchange.answered + wait <= sent)
        {
            self.latest_reportable = latest_reportable.sent;
            self.unreported.pop_front();
        }
        if by_leader {
            self.reported = self.latest_reportable;
        }
        if self.unreported.back().is_none_or(|last| last.sent + self.timeout / 100 < sent) {
            self.unreported.push_back(Exchange { sent, answered });
        }
    }

    /// The end of the lease that a write earns if it is sent now, and succeeds.
    pub(super) fn lease_end(&self) -> Moment {
        self.reported + self.timeout * 9 / 10
    }

    /// Whether a sync would find no later report to speak of.
    pub(super) fn is_fresh(&self, now: Moment) -> bool {
        now < self.reported + self.timeout / 3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    #[test]
    fn the_handshake_anchors_without_a_wait() {
        let mut anchors = LeaseTracker::new(ms(1000), ms(50));
        assert_eq!(anchors.lease_end(), ms(950));
        anchors.record(ms(60), ms(61), true);
        assert_eq!(anchors.lease_end(), ms(950));
    }

    #[test]
    fn a_request_anchors_from_when_it_was_sent_once_the_leader_answers_one_sent_late_enough() {
        let mut anchors = LeaseTracker::new(ms(1000), ms(0));
        anchors.record(ms(100), ms(150), false);
        anchors.record(ms(449), ms(900), true);
        anchors.record(ms(450), ms(900), false);
        assert_eq!(anchors.lease_end(), ms(900));
        anchors.record(ms(450), ms(900), true);
        assert_eq!(anchors.lease_end(), ms(1000));
    }

    #[test]
    fn heavy_traffic_keeps_few_anchors() {
        let mut anchors = LeaseTracker::new(ms(1000), ms(0));
        (0..100_000).map(|step| Duration::from_micros(step * 50)).for_each(|at| anchors.record(at, at, true));
        assert!(anchors.unreported.len() <= 31);
        assert!(anchors.lease_end() > ms(5000 - 300 - 20 + 900));
    }
}
