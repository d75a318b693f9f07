//! What a subscriber of a cache is told.

use std::sync::Arc;

use super::node::CachedNode;

/// A change to a cache, or a signal about its state.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum CacheEvent {
    /// The node is there: from the start, newly created, or newly readable.
    Created(Arc<CachedNode>),
    /// The node's data was written, once or more.
    Changed {
        /// The node as this subscriber last saw it.
        old: Arc<CachedNode>,
        /// The node now.
        new: Arc<CachedNode>,
    },
    /// The node is gone, or no longer readable. One that was deleted and made again gives this, then `Created`.
    Deleted(Arc<CachedNode>),
    /// The node cannot be read or listed. What is below it is left out; the rest of the cache goes on.
    Unreadable {
        /// The node's path.
        path: String,
        /// The cause.
        error: zk_client::Error,
    },
    /// The events so far add up to the whole content. It comes once to each subscriber.
    Loaded,
    /// Changes may go unreported from here on. It is also the last event of a loaded cache that stops.
    Stale,
    /// The cache is in sync again: the events since [`Stale`](Self::Stale) have made up the difference.
    #[doc(alias = "InSync")]
    InStep,
}

impl CacheEvent {
    /// Returns the path that the event is about, unless it is a signal.
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Created(node) | Self::Changed { new: node, .. } | Self::Deleted(node) => Some(node.path()),
            Self::Unreadable { path, .. } => Some(path),
            Self::Loaded | Self::Stale | Self::InStep => None,
        }
    }
}
