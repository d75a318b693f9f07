//! Locks, caches, elections, discovery and queues for Apache ZooKeeper, in Curator's layouts.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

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
pub use barrier::*;
#[doc(no_inline)]
pub use cache::*;
#[doc(no_inline)]
pub use config::*;
#[cfg(feature = "discovery")]
#[doc(no_inline)]
pub use discovery::*;
#[doc(no_inline)]
pub use election::*;
pub use error::{Error, Result};
#[doc(no_inline)]
pub use group::*;
#[doc(no_inline)]
pub use lock::*;
#[doc(no_inline)]
pub use node::*;
#[doc(no_inline)]
pub use partition::*;
#[doc(no_inline)]
pub use queue::*;
#[doc(no_inline)]
pub use schedule::*;
#[doc(no_inline)]
pub use value::*;
