//! Locks, caches, elections, discovery and queues for Apache ZooKeeper, in Curator's layouts.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod cache;
mod error;

pub use cache::{
    Cache, CacheBuilder, CacheEvent, CacheEvents, CachedNode, NodeCache, PathChildrenCache, Snapshot,
    Snapshots, TreeCache,
};
pub use error::{Error, Result};
