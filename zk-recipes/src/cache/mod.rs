//! Local copies of subtrees, each kept in sync by one watch.
//!
//! A [`Cache`] holds a node and what lies below it in memory, so that reading it costs no request. It follows the
//! server through reconnects and new sessions, and it says when it [may be behind](Cache::is_stale).
//!
//! | To | Use |
//! |---|---|
//! | choose the depth, a filter, or names only | [`Cache::builder`] |
//! | read one node | [`Cache::get`], which gives a [`CachedNode`] |
//! | make several reads that agree | [`Cache::snapshot`], which gives a [`Snapshot`] |
//! | react to changes | [`Cache::subscribe`], a stream of [`CacheEvent`]s |
//! | see a write that was just made | [`Cache::sync`] |
//! | port code from Curator | [`NodeCache`], [`PathChildrenCache`] and [`TreeCache`] |
//! | decode nodes into your own types | the [`config`](crate::config) module |
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let server = zk_testserver::TestServer::start().await?;
//! # let client = zk_client::Client::connect(server.connect_string()).await?;
//! let cache = zk_recipes::Cache::builder(&client, "/routes").start().await?;
//! client.create().creating_parents_if_needed().for_path("/routes/search", "10.0.0.7").await?;
//! cache.sync().await?;
//! assert_eq!(cache.get("/routes/search").unwrap().data, "10.0.0.7");
//! # Ok(()) }
//! ```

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
