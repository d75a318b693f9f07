//! What the harness and a worker say to each other, one line at a time. CuratorWorker.java says the same.
//!
//! | Harness | Worker |
//! |---|---|
//! | a [`Job`] | connects and prepares, then says `ready` |
//! | `go` | does the timed work, then says `done` |
//! | `report` | checks, cleans up and closes its sessions, then gives a [`Report`] |
//!
//! Any other line from the worker is the reason why it failed.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::implementation::Implementation;
use crate::tree::{Tree, check_value};

pub(crate) const SEMAPHORE_LEASES: usize = 4;
pub(crate) const MULTI_LOCK_PATHS: usize = 8;
pub(crate) const CREATES_IN_FLIGHT: usize = 256;
/// Where some operations are to fail, one in this many does.
pub(crate) const FAILING_SHARE: usize = 20;
/// The child of the root below which nothing can be created.
pub(crate) const READ_ONLY_NODE: &str = "read-only";
pub(crate) const LAST_VALUE: &str = "end";
pub(crate) const READ_INTERVAL: Duration = Duration::from_millis(250);
pub(crate) const BLOCKED_READ: Duration = Duration::from_secs(1);
/// They tempt a client to expect small replies.
pub(crate) const SMALL_READS: usize = 10;

/// Several delayed round trips: time for what a library does in the background to end, untimed.
pub(crate) const SETTLING: Duration = Duration::from_millis(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Lock {
    Mutex,
    Semaphore,
    Multi,
    Leadership,
}

/// Where a Rust client's caller runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Runtime {
    /// In tasks of the multi-thread runtime, like a service's handlers.
    MultiThread,
    CurrentThread,
    /// Beside the multi-thread runtime, as under `#[tokio::main]`. Each wake-up is then a switch of threads.
    Main,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "kind")]
pub(crate) enum Work {
    /// Each task sends one request after another, until time is up or all have sent `most` together.
    /// A read is of `batch` nodes.
    Requests {
        tasks: usize,
        writes_in_ten: usize,
        batch: usize,
        most: usize,
    },
    /// Takes and releases a lock that nobody else wants. Latencies are of the taking.
    FreeLock {
        lock: Lock,
        new_paths: bool,
    },
    /// Each session's tasks take one mutex over and over.
    Contend {
        tasks_by_session: Vec<usize>,
    },
    /// Waiters that have queued behind a holder take the mutex once each.
    Waiters {
        sessions: usize,
        waiters: usize,
    },
    /// Takes this many mutexes, and keeps them.
    Hold {
        tasks: usize,
        locks: usize,
    },
    /// Each task takes and releases the mutex of one new key after another.
    LockPerKey {
        tasks: usize,
        /// Whether every [`FAILING_SHARE`]th lock lies below [`READ_ONLY_NODE`].
        some_fail: bool,
    },
    /// Creates independent nodes: in bulk where a library can, or else with [`CREATES_IN_FLIGHT`].
    CreateAll {
        nodes: usize,
        /// Whether every [`FAILING_SHARE`]th node has no parent.
        some_fail: bool,
    },
    /// Each session increments one counter over and over. An increment that gives up is a failure.
    Increment {
        sessions: usize,
    },
    /// Each session caches the root, until the harness writes [`LAST_VALUE`] to it.
    Subscribe {
        sessions: usize,
        /// Whether each also reads every [`READ_INTERVAL`]. A read that takes [`BLOCKED_READ`] is a failure.
        reads: bool,
    },
    /// Sessions wait on an empty queue, and another puts one item at a time.
    IdleConsumers {
        consumers: usize,
        items: usize,
    },
    /// A consumer starts on a long queue, and takes one item.
    TakeOne {
        items: usize,
        item_size: usize,
    },
    /// After [`SMALL_READS`] of the root, each task reads one of the tree's nodes, all at once.
    ReadOnce {
        tasks: usize,
    },
    /// One client starts this many caches of the tree at once.
    LoadCaches {
        caches: usize,
    },
    /// Two sessions lead in turn. Latencies are from one's resigning to the other's leading.
    Failover,
    /// Watches every node, and waits for the changes made while its connection was cut.
    Watches {
        changes: usize,
    },
    CacheLoad,
    /// A loaded cache's subscriber waits for the changes made while the connection was held up, or cut.
    CacheFollow {
        changes: usize,
        reconnect: bool,
    },
    /// Writes a node, and waits until a loaded cache's subscriber hears of it.
    CacheChange,
    DeleteTree,
    /// Lists a service's instances, or picks one through a provider's cache.
    Discover {
        instances: usize,
        cached: bool,
    },
    /// One consumer takes and acknowledges every item of a queue.
    Drain {
        items: usize,
        /// Where a library can, each acknowledgement goes beside the next take.
        overlaps: bool,
    },
    /// Opens the sessions, and creates the nodes through them.
    Populate {
        sessions: usize,
        nodes: usize,
    },
}

impl Work {
    /// Whether the worker is told the paths of the tree's nodes.
    pub(crate) fn needs_paths(&self) -> bool {
        matches!(
            self,
            Self::Requests { .. } | Self::Watches { .. } | Self::CacheChange | Self::ReadOnce { .. }
        )
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) work: Work,
    pub(crate) address: String,
    /// A PEM file with a key and a self-signed certificate, which both sides present and trust.
    pub(crate) tls: Option<PathBuf>,
    pub(crate) runtime: Runtime,
    /// An existing node, below which all the work is done.
    pub(crate) root: String,
    pub(crate) paths: Vec<String>,
    pub(crate) value_size: usize,
    /// How long to go on with work that has no end of its own.
    pub(crate) millis: u64,
    /// Java then skips its rests, so that its compiler sees enough calls.
    pub(crate) warming_up: bool,
    /// Which worker it is for. The Rust worker fills this in.
    #[serde(skip)]
    pub(crate) implementation: Option<Implementation>,
}

impl Job {
    /// Work on a tree that has an end of its own, over plain TCP and on the multi-thread runtime.
    pub(crate) fn new(work: &Work, address: String, tree: &Tree) -> Self {
        Self {
            work: work.clone(),
            address,
            tls: None,
            runtime: Runtime::MultiThread,
            root: tree.root.clone(),
            paths: if work.needs_paths() { tree.paths.clone() } else { Vec::new() },
            value_size: tree.shape.value_size,
            millis: 0,
            warming_up: false,
            implementation: None,
        }
    }

    pub(crate) fn deadline(&self) -> Instant {
        Instant::now() + Duration::from_millis(self.millis)
    }

    /// The nodes of the request with this number: the next `batch` of them, round and round.
    pub(crate) fn nodes(&self, request: usize, batch: usize) -> impl Iterator<Item = usize> + Send + use<> {
        let count = self.paths.len();
        (request * batch..(request + 1) * batch).map(move |node| node % count)
    }

    pub(crate) fn check_values(&self, request: usize, batch: usize, values: &[Bytes]) -> Result<()> {
        ensure!(values.len() == batch, "{} values came for {batch} nodes", values.len());
        self.nodes(request, batch)
            .zip(values)
            .try_for_each(|(node, value)| check_value(node, self.value_size, value))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub(crate) operations: usize,
    /// In nanoseconds.
    pub(crate) latencies: Vec<u64>,
    /// How many of the operations were writes to the tree.
    pub(crate) writes: usize,
    /// Operations that gave up or were blocked, where the work allows for that.
    pub(crate) failures: usize,
    /// The [`digest`](crate::tree::digest) of a cache's contents.
    pub(crate) digest: Option<u64>,
    pub(crate) heap_bytes: Option<usize>,
    /// How long a JIT compiler worked during the timed part.
    pub(crate) compiling_millis: u64,
}

impl Report {
    pub(crate) fn of(operations: usize) -> Self {
        Self { operations, ..Self::default() }
    }

    /// Counts an operation that ends now, and returns now.
    pub(crate) fn record(&mut self, started: Instant) -> Instant {
        let now = Instant::now();
        self.operations += 1;
        self.latencies.push((now - started).as_nanos() as u64);
        now
    }

    pub(crate) fn merge(parts: Vec<Self>) -> Self {
        Self {
            operations: parts.iter().map(|part| part.operations).sum(),
            writes: parts.iter().map(|part| part.writes).sum(),
            failures: parts.iter().map(|part| part.failures).sum(),
            latencies: parts.into_iter().flat_map(|part| part.latencies).collect(),
            ..Self::default()
        }
    }
}

/// Whether the operation with this number is one of those that are to fail.
pub(crate) fn is_to_fail(number: usize, some_fail: bool) -> bool {
    some_fail && number.is_multiple_of(FAILING_SHARE)
}
