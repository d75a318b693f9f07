//! Locks, caches, elections, discovery and queues for Apache ZooKeeper, in Curator's layouts.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod barrier;
mod cache;
mod config;
#[cfg(feature = "discovery")]
mod discovery;
mod election;
mod error;
mod group;
mod lock;
mod node;
mod queue;
mod receipt;
mod steps;
mod value;

pub use barrier::{BarrierMember, DistributedBarrier, DistributedDoubleBarrier};
pub use cache::{
    Cache, CacheBuilder, CacheEvent, CacheEvents, CachedNode, NodeCache, PathChildrenCache, Snapshot,
    Snapshots, TreeCache,
};
pub use config::{
    Config, ConfigEntry, ConfigFolder, ConfigState, ConfigStatus, ConfigStream, ConfigWriter, FolderState,
    format,
};
#[cfg(feature = "discovery")]
pub use discovery::{
    ProviderStrategy, Registration, ServiceDiscovery, ServiceInstance, ServiceProvider,
    ServiceProviderBuilder, ServiceType, UriSpec,
};
pub use election::{Election, LeaderLatch, LeaderSelector, LeaderStream, Leadership};
pub use error::{Error, Result};
pub use group::{GroupEvent, GroupMember};
pub use lock::{
    Acquire, FencingToken, InterProcessMultiLock, InterProcessMutex, InterProcessReadWriteLock,
    InterProcessSemaphore, InterProcessSemaphoreMutex, Lease, Lock, LockGuard, LockLost, MultiLockBuilder,
    Owner, Participant, lock_kind,
};
pub use node::{PersistentNode, PersistentNodeBuilder, PersistentTtlNode};
pub use queue::{
    Delivery, DistributedDelayQueue, DistributedPriorityQueue, DistributedQueue, Queue, QueueConsumer,
};
pub use value::{AtomicChange, DistributedAtomicLong, Shared, SharedCount, SharedValue, VersionedValue};
