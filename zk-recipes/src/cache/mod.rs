//! Local copies of subtrees, kept in step by one watch each.

mod builder;
mod content;
mod dirty_paths;
mod engine;
mod event;
mod node;
mod publisher;
mod reader;
mod selection;
mod snapshot;
mod streams;
pub(crate) mod tree;
mod views;

use std::fmt;
use std::sync::Arc;

pub use builder::CacheBuilder;
use engine::Engine;
pub use event::CacheEvent;
pub use node::CachedNode;
use publisher::{Published, Publisher, SyncRequests};
pub use snapshot::Snapshot;
pub use streams::{CacheEvents, Snapshots};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::AbortHandle;
pub use views::{NodeCache, PathChildrenCache, TreeCache};
use zk_client::{Client, RecipeExt};

use crate::Result;

/// A local copy of a subtree that follows the server's, and says when it may be behind.
///
/// It never writes. After a reconnect or a new session it reads again and publishes the difference; until then
/// it serves what it had and [is stale](Self::is_stale). Clones share one cache. Dropping the last one removes
/// the watch and ends every subscription.
///
/// ```no_run
/// # async fn run(client: zk_client::Client) -> zk_recipes::Result<()> {
/// use futures::StreamExt;
///
/// let cache = zk_recipes::Cache::builder(&client, "/config").start().await?;
/// println!("{:?}", cache.get("/config/db"));
/// let mut events = cache.subscribe();
/// while let Some(event) = events.next().await {
///     println!("{event:?}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "CuratorCache")]
#[must_use = "dropping a cache stops it"]
pub struct Cache(Arc<Inner>);

struct Inner {
    /// Keeps the session open.
    _owner: Client,
    client: Client,
    root: String,
    board: watch::Receiver<Published>,
    sync_requests: watch::Sender<SyncRequests>,
    task: AbortHandle,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Cache {
    /// Starts to configure a cache of the subtree at `root`.
    pub fn builder(client: &Client, root: impl AsRef<str>) -> CacheBuilder {
        CacheBuilder::new(client, root.as_ref())
    }

    fn spawn(mut settings: CacheBuilder, runtime: &Handle) -> Self {
        // The caller's deadline and session are for starting only.
        let client = settings.client.for_background();
        let _owner = std::mem::replace(&mut settings.client, client.clone());
        let root = settings.selection.root.clone();
        let (publisher, board) = Publisher::new(&root);
        let (sync_requests, wished) = watch::channel(SyncRequests::default());
        let task = runtime.spawn(Engine::new(settings, publisher, wished).run()).abort_handle();
        Self(Arc::new(Inner { _owner, client, root, board, sync_requests, task }))
    }

    /// The path that the cache was built for.
    pub fn root(&self) -> &str {
        &self.0.root
    }

    /// The node at a whole path, such as `/config/db`.
    pub fn get(&self, path: impl AsRef<str>) -> Option<Arc<CachedNode>> {
        let path = path.as_ref();
        self.0.board.borrow().snapshot.get(path).cloned()
    }

    /// The direct children of `parent`, sorted by name.
    pub fn children(&self, parent: impl AsRef<str>) -> Vec<Arc<CachedNode>> {
        self.snapshot().children(parent).cloned().collect()
    }

    /// The number of nodes, the root included.
    pub fn len(&self) -> usize {
        self.0.board.borrow().snapshot.len()
    }

    /// Whether there is no node, not even the root.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The content as it is now, for several reads that must agree.
    pub fn snapshot(&self) -> Snapshot {
        self.0.board.borrow().snapshot.clone()
    }

    /// Whether changes may be going unnoticed: before the first load, from a broken connection until the
    /// difference is published, on a server without a quorum, while a reply is above the client's limit, and
    /// once the cache has stopped. It reads the clock, so it is right straight after a process pause.
    pub fn is_stale(&self) -> bool {
        self.0.board.borrow().is_stale(&self.0.client)
    }

    /// What is there now, then every change. A subscriber that reads slowly, or never, delays nobody.
    pub fn subscribe(&self) -> CacheEvents {
        CacheEvents::new(self.snapshots(), None)
    }

    /// The snapshot now, then the latest one after each change.
    pub fn snapshots(&self) -> Snapshots {
        Snapshots::new(self.0.board.clone())
    }

    /// Waits, without a deadline, until the first load is over. Fails if the cache stops first.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn loaded(&self) -> Result<Snapshot> {
        self.wait_until(|_| true).await
    }

    /// Waits, without a deadline, for a loaded snapshot that meets `condition`, and fails if the cache stops
    /// first. One that is replaced at once may not be seen. Stale ones are offered too.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn wait_until(&self, mut condition: impl FnMut(&Snapshot) -> bool) -> Result<Snapshot> {
        self.wait(|published| published.snapshot.is_loaded() && condition(&published.snapshot)).await
    }

    async fn wait(&self, mut condition: impl FnMut(&Published) -> bool) -> Result<Snapshot> {
        let mut board = self.0.board.clone();
        loop {
            // Cloned, so that the caller's code does not run under the lock.
            let published = board.borrow_and_update().clone();
            if condition(&published) {
                return Ok(published.snapshot);
            }
            if let Some(error) = published.stopped {
                return Err(error.into());
            }
            drop(published);
            // The task publishes that it has stopped before it closes the channel.
            let _ = board.changed().await;
        }
    }

    /// Waits, within the client's deadline for a call, until the cache shows every write that was acknowledged
    /// before the call, to this client or any other. For a change to an ACL, use [`refresh`](Self::refresh).
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn sync(&self) -> Result<()> {
        self.catch_up(false).await
    }

    /// As [`sync`](Self::sync), but reads every node again, and so finds changed ACLs at once.
    ///
    /// # Cancel safety
    /// If the future is dropped, the nodes may still be read.
    #[doc(alias = "rebuild")]
    pub async fn refresh(&self) -> Result<()> {
        self.catch_up(true).await
    }

    async fn catch_up(&self, refresh: bool) -> Result<()> {
        let Inner { client, root, sync_requests, .. } = &*self.0;
        let caught_up = async {
            client.sync().for_path(root).await?;
            let mut ticket = 0;
            sync_requests.send_modify(|sync_requests| {
                sync_requests.catch_ups += 1;
                sync_requests.refreshes += u64::from(refresh);
                ticket = sync_requests.catch_ups;
            });
            self.wait(|published| published.caught_up >= ticket).await
        };
        let snapshot = client.wait_for("sync", root, caught_up).await??;
        snapshot.0.content.shortfall().map_or(Ok(()), |error| Err(error.clone().into()))
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("root", &self.0.root).field("content", &self.snapshot()).finish()
    }
}
