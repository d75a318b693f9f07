//! The implementations that are measured, and what each cannot do.

use std::fmt;

use crate::job::{Lock, Work};
use crate::tree::Shape;

/// Beyond about this many nodes, Curator 5.4.0's cache stops loading and reports itself loaded.
const CURATOR_CACHE_LIMIT: usize = 65_000;

/// Java's client takes a reply of up to 1 MiB, which lists about this many items of a queue.
const CURATOR_LISTING_LIMIT: usize = 52_000;

/// zookeeper-client 0.11.2 splits watches at 128 KiB, about this many, and gives every part the same xid.
const ZOOKEEPER_CLIENT_WATCH_LIMIT: usize = 7_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(crate) enum Implementation {
    /// This project's client, test server or command.
    Ours,
    /// Our client with `ClientBuilder::runtime`, so with no background thread.
    OursOnRuntime,
    /// Our client with a request for each node, where `Ours` works in bulk.
    OursUnbatched,
    Curator,
    ZookeeperClient,
    ZookeeperAsync,
    /// Apache's server or its zkCli.sh.
    Apache,
    /// A blocking socket with no client logic.
    Floor,
}

impl Implementation {
    pub(crate) fn is_peer(self) -> bool {
        !matches!(self, Self::Ours | Self::OursOnRuntime | Self::OursUnbatched | Self::Floor)
    }

    /// Whether the floor means anything for this work. Elsewhere its absence needs no reason.
    pub(crate) fn has_floor(work: &Work) -> bool {
        matches!(
            work,
            Work::Requests { .. }
                | Work::FreeLock { lock: Lock::Mutex, new_paths: false }
                | Work::LockPerKey { some_fail: false, .. }
                | Work::Drain { overlaps: false, .. }
        )
    }

    /// Why this client cannot do the work.
    pub(crate) fn cannot(self, work: &Work, tree: Option<Shape>, tls: bool) -> Option<&'static str> {
        use Work::*;
        let caches = matches!(work, CacheLoad | CacheFollow { .. } | CacheChange);
        let nodes = tree.map_or(0, |tree| tree.nodes);
        Some(match (self, work) {
            (Self::Curator, _) if caches && nodes > CURATOR_CACHE_LIMIT => {
                "its cache stops loading near 65,000 nodes"
            }
            (Self::Curator, TakeOne { items, .. }) if *items > CURATOR_LISTING_LIMIT => {
                "the listing of so long a queue is above its limit for a reply"
            }
            (Self::ZookeeperClient | Self::ZookeeperAsync, Increment { .. }) => "it has no counter",
            (Self::ZookeeperClient, _) if caches => "it has no cache",
            (Self::ZookeeperClient, _) if tls && !cfg!(feature = "peer-tls") => {
                "its TLS needs `--features peer-tls`"
            }
            (Self::ZookeeperClient, Watches { .. }) if nodes > ZOOKEEPER_CLIENT_WATCH_LIMIT => {
                "it loses its session when the watches to restore take more than one request"
            }
            (Self::ZookeeperClient, DeleteTree) => "it has no recursive delete",
            (Self::ZookeeperClient, Drain { .. }) => "it has no queue",
            (Self::ZookeeperAsync, _) if tls => "it has no TLS",
            (Self::ZookeeperAsync, Requests { batch: 2.., .. }) => "it has no multiRead",
            (Self::ZookeeperAsync, Watches { .. } | CacheFollow { reconnect: true, .. }) => {
                "it does not restore watches on a new connection"
            }
            (Self::ZookeeperAsync, _) if caches && !tree.is_some_and(Shape::is_flat) => {
                "its cache holds one level only"
            }
            (Self::ZookeeperAsync, Contend { .. } | Waiters { .. }) => "its lock panics under contention",
            (Self::ZookeeperAsync, Failover) => "its latch has no way to wait for leadership",
            (Self::ZookeeperClient | Self::ZookeeperAsync, FreeLock { lock: Lock::Semaphore, .. }) => {
                "it has no semaphore"
            }
            (Self::ZookeeperClient | Self::ZookeeperAsync, FreeLock { lock: Lock::Multi, .. }) => {
                "it has no multi-lock"
            }
            (Self::ZookeeperClient | Self::ZookeeperAsync, Discover { .. }) => "it has no service discovery",
            _ => return None,
        })
    }
}

impl fmt::Display for Implementation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ours => "ours",
            Self::OursOnRuntime => "ours-on-runtime",
            Self::OursUnbatched => "ours-unbatched",
            Self::Curator => "Curator",
            Self::ZookeeperClient => "zookeeper-client",
            Self::ZookeeperAsync => "zookeeper-async",
            Self::Apache => "Apache",
            Self::Floor => "floor",
        })
    }
}
