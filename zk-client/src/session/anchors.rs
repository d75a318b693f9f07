//! How long the ensemble is sure to keep the session, with T its timeout.
//!
//! A follower answers on its own and passes session touches to the leader only every half tick, which is at most
//! T/4. A write proves that the follower was still in touch with a leader that had its quorum. So a request that
//! was answered 0.3 T before the write was sent has reached that leader, and the session lasts T from then.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::Moment;

#[derive(Debug)]
struct Exchange {
    sent: Moment,
    answered: Moment,
}

/// The requests of one connection that a lease can rest on.
#[derive(Debug)]
pub(super) struct Anchors {
    timeout: Duration,
    /// When the latest request that has qualified was sent. The handshake, which the leader checks, does at once.
    anchor: Moment,
    /// Answered requests that are too recent to qualify, thinned to one in T/100.
    ripening: VecDeque<Exchange>,
}

impl Anchors {
    pub(super) fn new(timeout: Duration, handshake_sent: Moment) -> Self {
        Self { timeout, anchor: handshake_sent, ripening: VecDeque::new() }
    }

    /// Notes an answered request. They come in the order sent.
    pub(super) fn record(&mut self, sent: Moment, answered: Moment) {
        let wait = self.timeout * 3 / 10;
        while let Some(ripe) = self.ripening.front().filter(|exchange| exchange.answered + wait <= sent) {
            self.anchor = ripe.sent;
            self.ripening.pop_front();
        }
        if self.ripening.back().is_none_or(|last| last.sent + self.timeout / 100 < sent) {
            self.ripening.push_back(Exchange { sent, answered });
        }
    }

    /// The end of the lease, if the request recorded last went through the quorum.
    pub(super) fn lease_end(&self) -> Moment {
        self.anchor + self.timeout * 9 / 10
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
        let mut anchors = Anchors::new(ms(1000), ms(50));
        anchors.record(ms(60), ms(61));
        assert_eq!(anchors.lease_end(), ms(950));
    }

    #[test]
    fn a_request_anchors_from_when_it_was_sent_once_its_answer_is_old_enough() {
        let mut anchors = Anchors::new(ms(1000), ms(0));
        anchors.record(ms(100), ms(150));
        anchors.record(ms(449), ms(900));
        assert_eq!(anchors.lease_end(), ms(900));
        anchors.record(ms(450), ms(900));
        assert_eq!(anchors.lease_end(), ms(1000));
    }

    #[test]
    fn heavy_traffic_keeps_few_anchors() {
        let mut anchors = Anchors::new(ms(1000), ms(0));
        (0..100_000).map(|step| Duration::from_micros(step * 50)).for_each(|at| anchors.record(at, at));
        assert!(anchors.ripening.len() <= 31);
        assert!(anchors.lease_end() > ms(5000 - 300 - 20 + 900));
    }
}
