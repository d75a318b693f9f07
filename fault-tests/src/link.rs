//! Faults between one client and the servers.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use zk_testserver::{Aftermath, FaultProxy, Match};

use crate::Count;
use crate::record::Journal;
use crate::schedule::{FaultSchedule, RngExt};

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
    pub(crate) session_timeout: Duration,
    proxy: FaultProxy,
    latency: Duration,
    /// How many partitions keep the worker from other servers. They overlap with the link's own faults.
    partitions: Cell<u32>,
    is_broken: Cell<bool>,
}

impl Link {
    pub(crate) fn new(
        worker: usize,
        proxy: FaultProxy,
        latency: Duration,
        session_timeout: Duration,
    ) -> Self {
        Self {
            worker,
            session_timeout,
            proxy,
            latency,
            partitions: Cell::new(0),
            is_broken: Cell::new(false),
        }
    }

    /// Leaves the worker only the server that it has, as on that side of a partition, until `rejoin`.
    pub(crate) fn strand(&self) {
        self.partitions.update(|partitions| partitions + 1);
        self.proxy.refuse_new();
    }

    pub(crate) fn rejoin(&self) {
        self.partitions.update(|partitions| partitions - 1);
        if !self.is_broken.get() {
            self.heal();
        }
    }

    /// Breaks the link again and again, and leaves it whole.
    pub(crate) async fn disrupt(&self, mut schedule: FaultSchedule, journal: &Journal) {
        while schedule.next().await {
            self.is_broken.set(true);
            self.break_once(&mut schedule, journal).await;
            self.is_broken.set(false);
            self.proxy.disarm();
            self.proxy.clear_log();
            self.heal();
        }
    }

    fn heal(&self) {
        self.proxy.heal();
        self.proxy.delay(self.latency);
        if self.partitions.get() > 0 {
            self.proxy.refuse_new();
        }
    }

    async fn break_once(&self, schedule: &mut FaultSchedule, journal: &Journal) {
        let proxy = &self.proxy;
        let patience = schedule.timeout / 2;
        let outage = schedule.outage();
        let strike = async |what: String, length: Duration| {
            journal.fault(Count::LinkFaults, format!("worker {}: {what}, {length:?}", self.worker));
            sleep(length).await;
        };
        let (frame, choice) = schedule.rng.pick(&CHOICES);
        let choice = choice().nth(schedule.rng.usize(1..=3));
        match schedule.rng.u8(..12) {
            kind @ 0..6 => {
                let aftermath = schedule.rng.pick(&AFTERMATHS);
                let proxy = proxy.with_aftermath(aftermath);
                let (what, loss) = match kind {
                    0 => ("an event".to_owned(), proxy.lose_notification(|_| true)),
                    1 | 2 => (format!("the request of {frame}"), proxy.lose_request(choice)),
                    _ => (format!("the reply to {frame}"), proxy.lose_reply(choice)),
                };
                if timeout(patience, loss.fired()).await.is_ok() {
                    let length = if aftermath == Aftermath::Cut { Duration::ZERO } else { outage };
                    strike(format!("lost {what}, then {aftermath:?}"), length).await;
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
                let delay = schedule.rng.up_to(schedule.timeout / 8);
                proxy.delay(delay);
                strike(format!("delay of {delay:?}"), outage).await;
            }
            _ => {
                let (what, begin) = schedule.rng.pick(&OUTAGES);
                begin(proxy);
                strike(what.to_owned(), outage).await;
            }
        }
    }
}
