//! Faults between one client and the servers.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use zk_testserver::{Aftermath, FaultProxy, Match};

use crate::Count;
use crate::pace::{Dice, Pace};
use crate::record::Journal;

const AFTERMATHS: [Aftermath; 6] = {
    use Aftermath::*;
    [Cut, Cut, Cut, Refuse, Silence, SilenceConnection]
};

type Choice = (&'static str, fn() -> Match);
type Outage = (&'static str, fn(&FaultProxy));

const CHOICES: [Choice; 8] = [
    ("a write", Match::write),
    ("a write", Match::write),
    ("a create", Match::create),
    ("a create", Match::create),
    ("a delete", Match::delete),
    ("a watch", Match::watch),
    ("a listing", Match::get_children),
    ("a request", Match::any),
];

const OUTAGES: [Outage; 6] = [
    ("cut", FaultProxy::cut),
    ("refusal", FaultProxy::refuse),
    ("silence", FaultProxy::silence),
    ("silence on the open connection", FaultProxy::silence_open),
    ("loss of all requests", FaultProxy::lose_all_requests),
    ("loss of all replies", FaultProxy::lose_all_replies),
];

/// One worker's way to the servers.
pub(crate) struct Link {
    pub(crate) worker: usize,
    pub(crate) proxy: FaultProxy,
    pub(crate) latency: Duration,
    pub(crate) session_timeout: Duration,
}

impl Link {
    /// Breaks the link again and again, and leaves it whole.
    pub(crate) async fn plague(&self, mut pace: Pace, journal: &Journal) {
        while pace.next().await {
            self.break_once(&mut pace, journal).await;
            self.proxy.disarm();
            self.proxy.clear_log();
            self.heal();
        }
    }

    pub(crate) fn heal(&self) {
        self.proxy.heal();
        self.proxy.delay(self.latency);
    }

    async fn break_once(&self, pace: &mut Pace, journal: &Journal) {
        let (proxy, patience, outage) = (&self.proxy, pace.timeout / 2, pace.outage());
        let strike = async |what: String, length: Duration| {
            journal.fault(Count::LinkFaults, format!("worker {}: {what}, {length:?}", self.worker));
            sleep(length).await;
        };
        let (frame, choice) = pace.rng.pick(&CHOICES);
        let choice = choice().nth(pace.rng.usize(1..=3));
        match pace.rng.u8(..12) {
            kind @ 0..6 => {
                let aftermath = pace.rng.pick(&AFTERMATHS);
                let proxy = proxy.with_aftermath(aftermath);
                let (what, loss) = match kind {
                    0 => ("an event after", proxy.lose_notification(|_| true)),
                    1 | 2 => ("the request of", proxy.lose_request(choice)),
                    _ => ("the reply to", proxy.lose_reply(choice)),
                };
                if timeout(patience, loss.fired()).await.is_ok() {
                    let length = if aftermath == Aftermath::Cut { Duration::ZERO } else { outage };
                    strike(format!("lost {what} {frame}, then {aftermath:?}"), length).await;
                }
            }
            kind @ (6 | 7) => {
                // A held request is delivered even after its client has moved on: a late commit.
                let (what, hold) = match kind {
                    6 => ("the request of", proxy.hold_request(choice)),
                    _ => ("the reply to", proxy.hold_reply(choice)),
                };
                if timeout(patience, hold.fired()).await.is_ok() {
                    strike(format!("held {what} {frame}"), outage).await;
                }
            }
            8 => {
                let delay = pace.rng.up_to(pace.timeout / 8);
                proxy.delay(delay);
                strike(format!("delay of {delay:?}"), outage).await;
            }
            _ => {
                let (what, begin) = pace.rng.pick(&OUTAGES);
                begin(proxy);
                strike(what.to_owned(), outage).await;
            }
        }
    }
}
