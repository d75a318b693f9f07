//! Locks, caches, elections, discovery and queues for Apache ZooKeeper, in Curator's layouts.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod error;

pub use error::{Error, Result};
