//! What workers and faults write down for the judge.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use zk_client::SessionId;

use crate::Count;

/// A reading of the clock that all workers share.
pub(crate) type Moment = Duration;

/// What was checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Check {
    /// A session lasts for as long as its lease says.
    Lease,
    /// Holders never exceed what a lock admits, and a loss is final.
    Exclusion,
    /// Tokens grow from grant to grant, and from fenced write to fenced write.
    Fencing,
    /// A write is applied as often as its result says, and an own success is not reported as a refusal.
    Writes,
    /// A read that claims to be current shows the writes before it.
    Freshness,
    /// A cache, and the replay of its events, end equal to the tree.
    Convergence,
    /// After healing, every waiter proceeds.
    Progress,
    /// No node, watch, task or memory is left behind.
    Leaks,
}

/// A guarantee that did not hold.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    /// The check that failed.
    pub check: Check,
    /// The evidence.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.check, self.detail)
    }
}

/// A stretch of time in which a guard would have said that it is held.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub(crate) lock: String,
    pub(crate) worker: usize,
    pub(crate) session: SessionId,
    /// How much of the lock's `capacity` it takes.
    pub(crate) share: u32,
    pub(crate) capacity: u32,
    pub(crate) token: Option<i64>,
    pub(crate) from: Moment,
    pub(crate) until: Moment,
}

/// How often a write's mark may be in the tree at the end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Expect {
    Once,
    Never,
    AtMostOnce,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Record {
    Held(Hold),
    /// A write that leaves `mark` each time it is applied. `story` is what its caller was told.
    /// The last record of a mark counts.
    Wrote {
        mark: String,
        expect: Expect,
        story: String,
    },
    /// An addition of 1 to the counter.
    Added(Expect),
    /// Success in a race that only one can win.
    Won {
        prize: String,
    },
    /// An entry in such a race that may have won.
    MayHaveWon {
        prize: String,
    },
    /// A queue item reached a consumer, which tried to remove it with this result.
    Delivered {
        mark: String,
        removal: Expect,
    },
    /// A value that only grows was acknowledged to be this large.
    Raised {
        register: String,
        value: i64,
        at: Moment,
    },
    /// It was read by something that claims to show all writes before `as_of`.
    Read {
        register: String,
        value: i64,
        as_of: Moment,
        by: String,
    },
    /// Like `Read`, by a cache whose client has no quorum check. It cannot tell that its server is behind.
    ReadWithoutQuorum {
        register: String,
        value: i64,
        as_of: Moment,
        by: String,
    },
    /// A server may have lacked the writes from `from` on, until it was healed.
    Behind {
        from: Moment,
        until: Moment,
    },
    /// A lease said that the session would last at least this long.
    Promised {
        session: SessionId,
        until: Moment,
    },
    /// The servers no longer had the session. Only the simulation can tell.
    Ended {
        session: SessionId,
        at: Moment,
    },
    /// The session was ended from outside, which no lease can foresee.
    Evicted {
        session: SessionId,
        at: Moment,
    },
    Fault {
        what: String,
        at: Moment,
    },
    Counted(Count),
    Violated(Violation),
    /// A worker has carried out an order.
    Done,
    /// A worker's process has ended.
    Gone,
}

/// Where records go, and the clock that they are stamped by.
#[derive(Clone)]
pub(crate) struct Journal {
    records: mpsc::UnboundedSender<Record>,
    clock: Arc<dyn Fn() -> Moment + Send + Sync>,
}

impl Journal {
    pub(crate) fn new(
        clock: impl Fn() -> Moment + Send + Sync + 'static,
    ) -> (Self, mpsc::UnboundedReceiver<Record>) {
        let (records, receiver) = mpsc::unbounded_channel();
        (Self { records, clock: Arc::new(clock) }, receiver)
    }

    pub(crate) fn now(&self) -> Moment {
        (self.clock)()
    }

    pub(crate) fn record(&self, record: Record) {
        if !matches!(record, Record::Counted(_)) {
            tracing::info!("{record:?}");
        }
        self.forward(record);
    }

    /// For a record that has been logged already.
    pub(crate) fn forward(&self, record: Record) {
        // Nobody listens once the run is over.
        let _ = self.records.send(record);
    }

    pub(crate) fn count(&self, count: Count) {
        self.record(Record::Counted(count));
    }

    pub(crate) fn fault(&self, count: Count, what: String) {
        self.count(count);
        self.record(Record::Fault { what, at: self.now() });
    }

    pub(crate) fn violation(&self, check: Check, detail: String) {
        self.record(Record::Violated(Violation { check, detail }));
    }
}
