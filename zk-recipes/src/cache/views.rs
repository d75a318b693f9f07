//! Curator's three older caches, as views of [`Cache`].

use std::ops::Deref;
use std::sync::Arc;

use zk_client::{Client, path};

use super::{Cache, CacheEvents, CachedNode};
use crate::Result;

macro_rules! view {
    ($(#[$doc:meta])* $name:ident, $depth:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone)]
        #[must_use = "dropping a cache stops it"]
        pub struct $name(Cache);

        impl $name {
            /// Starts the cache and waits until it has loaded; see [`CacheBuilder::start`](crate::CacheBuilder::start).
            ///
            /// # Cancel safety
            /// Dropping the future stops the cache and removes its watch.
            pub async fn start(client: &Client, path: impl AsRef<str>) -> Result<Self> {
                Cache::builder(client, path).max_depth($depth).start().await.map(Self)
            }
        }

        impl Deref for $name {
            type Target = Cache;

            fn deref(&self) -> &Cache {
                &self.0
            }
        }
    };
}

view! {
    /// A [`Cache`] of one node.
    NodeCache, 0
}

view! {
    /// A [`Cache`] of a node's direct children. Only its snapshots hold the node itself.
    PathChildrenCache, 1
}

view! {
    /// A [`Cache`] of a whole subtree, with the names of Curator's methods.
    TreeCache, usize::MAX
}

impl NodeCache {
    /// The node, if it exists.
    pub fn current_data(&self) -> Option<Arc<CachedNode>> {
        self.get(self.root())
    }
}

impl PathChildrenCache {
    /// The children, sorted by name.
    pub fn current_data(&self) -> Vec<Arc<CachedNode>> {
        self.children(self.root())
    }

    /// The child of this name.
    pub fn child(&self, name: impl AsRef<str>) -> Option<Arc<CachedNode>> {
        path::validate_name(name.as_ref()).ok()?;
        self.get(path::child(self.root(), name.as_ref()))
    }

    /// The number of children.
    pub fn len(&self) -> usize {
        self.0.len().saturating_sub(1)
    }

    /// Whether there is no child.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The children that are there now, then every change to them.
    pub fn subscribe(&self) -> CacheEvents {
        CacheEvents::new(self.snapshots(), Some(self.root().to_owned()))
    }
}

impl TreeCache {
    /// The node at a whole path.
    pub fn current_data(&self, path: impl AsRef<str>) -> Option<Arc<CachedNode>> {
        self.get(path)
    }

    /// The direct children of the node at a whole path, sorted by name; `None` if there is no such node.
    pub fn current_children(&self, path: impl AsRef<str>) -> Option<Vec<Arc<CachedNode>>> {
        let (snapshot, path) = (self.snapshot(), path.as_ref());
        snapshot.get(path).map(|_| snapshot.children(path).cloned().collect())
    }
}
