//! Local copies of subtrees, each kept in sync by one watch.
//!
//! Start at [`Cache::builder`].
#![cfg_attr(all(doc, not(doctest)), doc = include_str!("../manual_links.md"), doc = include_str!("../../docs/caches.md"))]

mod budget;
mod builder;
mod content;
mod dirty_paths;
mod engine;
mod event;
mod handle;
mod node;
mod publisher;
mod reader;
mod recheck;
mod selection;
mod snapshot;
mod streams;
pub(crate) mod tree;
mod views;

pub(crate) use budget::{REQUEST_COST, RecheckBudget};
pub use builder::CacheBuilder;
pub use event::CacheEvent;
pub use handle::Cache;
pub use node::CachedNode;
pub use snapshot::Snapshot;
pub use streams::{CacheEvents, Snapshots};
pub use views::{NodeCache, PathChildrenCache, TreeCache};
