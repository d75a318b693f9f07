//! Distributed locks, leader election, live config, caches, service discovery, queues, partitions and scheduled
//! jobs for Apache ZooKeeper, on [`zk_client`].
//!
//! The recipes use Apache Curator's node layouts, so Rust and Java services can share them. A lock tells its
//! holder that it is lost before a rival can have it, and a cache says when it is stale.
//!
//! ```
//! use zk_recipes::{Cache, InterProcessMutex};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let server = zk_testserver::TestServer::start().await?;
//!     let client = zk_client::Client::connect(server.connect_string()).await?;
//!
//!     // The section runs on one replica at a time, and its write commits only while the lock is held.
//!     let mutex = InterProcessMutex::new(&client, "/locks/motd")?;
//!     mutex
//!         .try_with_lock_spawned(|lease| async move {
//!             lease.transaction().create("/motd", "hello").commit().await?;
//!             Ok(())
//!         })
//!         .await?;
//!
//!     // The cache follows the server, and is read without a request.
//!     let cache = Cache::builder(&client, "/motd").start().await?;
//!     assert_eq!(cache.get("/motd").ok_or("no node")?.data, "hello");
//!     client.close().await;
//!     Ok(())
//! }
//! ```
//!
//! # Which recipe
//!
//! Each module opens with its guide. Its types are also exported here, at the crate's root.
//!
//! | To | Use | Module |
//! |---|---|---|
//! | run code on one replica at a time | [`InterProcessMutex`], or [`KeyedMutex`] for one lock for each key | [`lock`] |
//! | admit many readers, or a limited number | [`InterProcessReadWriteLock`], [`InterProcessSemaphore`] | [`lock`] |
//! | elect a leader | [`LeaderLatch`], [`LeaderSelector`] | [`election`] |
//! | spread shards over replicas | [`Partitioner`] | [`partition`] |
//! | run a periodic job on one replica | [`ScheduledJob`] | [`schedule`] |
//! | follow typed settings | [`Config`], [`ConfigFolder`] | [`config`] |
//! | keep a local copy of a subtree | [`Cache`] | [`cache`] |
//! | register and find services | `ServiceDiscovery` | `discovery` |
//! | know who else is running | [`GroupMember`] | [`group`] |
//! | keep a node through expiries | [`PersistentNode`] | [`node`] |
//! | hand out work | [`DistributedQueue`] | [`queue`] |
//! | wait for each other | [`DistributedBarrier`], [`DistributedDoubleBarrier`] | [`barrier`] |
//! | count, or share a value | [`DistributedAtomicLong`], [`SharedValue`] | [`value`] |
//!
//! # What all recipes have in common
//!
//! - **Dropping cleans up.** Drop a future, guard, stream or cache at any point, and its nodes, watches and
//!   tasks go away, through any outage. A [spawned section](Lock::with_lock_spawned) runs to its end first.
//! - **Any executor works,** or none: synchronous code needs only a `block_on`.
//! - **Paths are the client's,** below its chroot and namespace. Missing parents are created when needed.
//! - **There is one [`Error`].** It is a failed call to ZooKeeper, a lost lock, or the error of your section.
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `json`, `toml`, `yaml`, `properties` | These [formats](config::format) for typed config |
//! | `serde` | Config with one node for each key. Each of the formats includes it. |
//! | `discovery` | Service discovery, in Curator's JSON |
//! | `tower` | Service discovery as a `Discover`, for tower's load balancer |
//! | `cron` | Cron expressions with time zones for [`ScheduledJob`] |
//! | `metrics` | Metrics of the recipes and the client, through the `metrics` crate |

// Most modules include a page of the manual. They leave it out of doctests, because the crate `examples` runs the
// Rust of every page, with the features and libraries that it needs.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod barrier;
pub mod cache;
pub mod config;
#[cfg(feature = "discovery")]
pub mod discovery;
pub mod election;
pub mod group;
pub mod lock;
pub mod node;
pub mod partition;
pub mod queue;
pub mod schedule;
pub mod value;

mod error;
mod lock_lost;
mod receipt;
mod steps;
mod telemetry;

#[doc(no_inline)]
pub use barrier::{BarrierMember, DistributedBarrier, DistributedDoubleBarrier};
#[doc(no_inline)]
pub use cache::{
    Cache, CacheBuilder, CacheEvent, CacheEvents, CachedNode, NodeCache, PathChildrenCache, Snapshot,
    Snapshots, TreeCache,
};
#[doc(no_inline)]
pub use config::{
    Config, ConfigEntry, ConfigFolder, ConfigState, ConfigStatus, ConfigStream, ConfigWriter, FolderState,
    format,
};
#[cfg(feature = "tower")]
#[doc(no_inline)]
pub use discovery::ServiceChanges;
#[cfg(feature = "discovery")]
#[doc(no_inline)]
pub use discovery::{
    ProviderStrategy, Registration, ServiceDiscovery, ServiceInstance, ServiceProvider,
    ServiceProviderBuilder, ServiceType, UriSpec,
};
#[doc(no_inline)]
pub use election::{Election, LeaderLatch, LeaderSelector, LeaderStream, Leadership};
pub use error::{Error, Result};
#[doc(no_inline)]
pub use group::{GroupEvent, GroupMember};
#[doc(no_inline)]
pub use lock::{
    Acquire, FencingToken, InterProcessMultiLock, InterProcessMutex, InterProcessReadWriteLock,
    InterProcessSemaphore, InterProcessSemaphoreMutex, KeyedMutex, Lease, Lock, LockGuard, LockLost,
    MultiLockBuilder, NodeKind, Owner, Participant, SectionEnd, SectionOutput, SectionResult, lock_kind,
};
#[doc(no_inline)]
pub use node::{PersistentNode, PersistentNodeBuilder, PersistentTtlNode};
#[doc(no_inline)]
pub use partition::Partitioner;
#[doc(no_inline)]
pub use queue::{
    Delivery, DistributedDelayQueue, DistributedIdQueue, DistributedPriorityQueue, DistributedQueue, Queue,
    QueueConsumer,
};
#[doc(no_inline)]
pub use schedule::{InterruptedRuns, JobRun, MissedRuns, RunState, ScheduledJob};
#[doc(no_inline)]
pub use value::{
    AtomicChange, CachedAtomicLong, DistributedAtomicInteger, DistributedAtomicLong, DistributedAtomicNumber,
    DistributedAtomicValue, NodeVersion, Shared, SharedCount, SharedValue, VersionedValue,
};
