//! Curator's three older caches, as views of [`Cache`].

use std::convert::identity;
use std::ops::Deref;
use std::sync::Arc;

use zk_client::{Client, path};

use super::handle::Cache;
use super::node::CachedNode;
use crate::Result;

macro_rules! view {
    ($(#[$doc:meta])* $name:ident, $depth:expr, $adapt:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone)]
        #[must_use = "dropping a cache stops it"]
        pub struct $name(Cache);

        impl $name {
            /// Starts the cache and waits until it has loaded.
            ///
            /// # Errors
            /// Fails as [`CacheBuilder::start`](crate::CacheBuilder::start) does.
            ///
            /// # Cancel safety
            /// Dropping the future stops the cache and removes its watch.
            pub async fn start(client: &Client, path: impl AsRef<str>) -> Result<Self> {
                Cache::builder(client, path).max_depth($depth).start().await.map($adapt).map(Self)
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
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_testserver::TestServer::start().await?;
    /// # let client = zk_client::Client::connect(server.connect_string()).await?;
    /// client.create().for_path("/mode", "read-only").await?;
    /// let mode = zk_recipes::NodeCache::start(&client, "/mode").await?;
    /// assert_eq!(mode.current_data().unwrap().data, "read-only");
    /// # Ok(()) }
    /// ```
    NodeCache, 0, identity
}

view! {
    /// A [`Cache`] of a node's direct children.
    ///
    /// [`len`](Cache::len) and [`subscribe`](Cache::subscribe) leave out the node itself, also when they are called
    /// through a `&Cache`. Snapshots hold it.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_testserver::TestServer::start().await?;
    /// # let client = zk_client::Client::connect(server.connect_string()).await?;
    /// client.create().creating_parents_if_needed().for_path("/workers/a", "idle").await?;
    /// let workers = zk_recipes::PathChildrenCache::start(&client, "/workers").await?;
    /// assert_eq!(workers.len(), 1);
    /// assert_eq!(workers.child("a").unwrap().data, "idle");
    /// # Ok(()) }
    /// ```
    PathChildrenCache, 1, Cache::hiding_root
}

view! {
    /// A [`Cache`] of a whole subtree, with the names of Curator's methods.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_testserver::TestServer::start().await?;
    /// # let client = zk_client::Client::connect(server.connect_string()).await?;
    /// client.create().creating_parents_if_needed().for_path("/app/db/host", "db1").await?;
    /// let tree = zk_recipes::TreeCache::start(&client, "/app").await?;
    /// assert_eq!(tree.current_children("/app/db").unwrap()[0].name(), "host");
    /// # Ok(()) }
    /// ```
    TreeCache, usize::MAX, identity
}

impl NodeCache {
    /// Returns the node, if it exists.
    pub fn current_data(&self) -> Option<Arc<CachedNode>> {
        self.get(self.root())
    }
}

impl PathChildrenCache {
    /// Returns the children, sorted by name.
    pub fn current_data(&self) -> Vec<Arc<CachedNode>> {
        self.children(self.root())
    }

    /// Returns the child of this name.
    pub fn child(&self, name: impl AsRef<str>) -> Option<Arc<CachedNode>> {
        path::validate_name(name.as_ref()).ok()?;
        self.get(path::child(self.root(), name.as_ref()))
    }
}

impl TreeCache {
    /// Returns the node at a whole path.
    pub fn current_data(&self, path: impl AsRef<str>) -> Option<Arc<CachedNode>> {
        self.get(path)
    }

    /// Returns the direct children of the node at a whole path, sorted by name; `None` if there is no such node.
    pub fn current_children(&self, path: impl AsRef<str>) -> Option<Vec<Arc<CachedNode>>> {
        let (snapshot, path) = (self.snapshot(), path.as_ref());
        snapshot.get(path).map(|_| snapshot.children(path).cloned().collect())
    }
}
