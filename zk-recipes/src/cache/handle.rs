//! The handle through which a cache is read.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;
use zk_client::{Client, ErrorKind, RecipeExt};

use super::engine::Engine;
use super::node::CachedNode;
use super::publisher::{Published, Publisher, SyncRequests};
use super::selection::Selection;
use super::snapshot::Snapshot;
use super::streams::{CacheEvents, Snapshots};
use crate::Result;

/// Up to this many nodes, [`Cache::sync`] rechecks them all. They fit in one batch.
const SMALL_CACHE: usize = 256;

/// A local copy of a subtree that follows the server's, and says when it may be behind.
///
/// It never writes. After a reconnect or a new session it reads every node again and publishes the difference.
/// Until then it serves what it had, and [is stale](Self::is_stale).
///
/// Clones share one cache. Dropping the last one removes the watch and ends every subscription.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use futures::StreamExt;
/// use zk_recipes::{Cache, CacheEvent};
///
/// let cache = Cache::builder(&client, "/flags").start().await?;
/// let mut events = cache.subscribe();
/// client.create().for_path("/flags", "on").await?;
/// while let Some(event) = events.next().await {
///     if let CacheEvent::Created(node) = event {
///         assert_eq!((node.path(), &node.data[..]), ("/flags", &b"on"[..]));
///         break;
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[doc(alias = "CuratorCache")]
#[must_use = "dropping a cache stops it"]
pub struct Cache {
    inner: Arc<Inner>,
    /// Whether counts and events leave out the root, as those of a `PathChildrenCache` do.
    hides_root: bool,
}

struct Inner {
    /// Keeps the session open.
    _owner: Client,
    client: Client,
    root: String,
    rechecks_are_off: bool,
    published: watch::Receiver<Published>,
    sync_requests: watch::Sender<SyncRequests>,
    most_nodes: Arc<AtomicUsize>,
    task: AbortHandle,
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// What a sync reads besides the changes that the server has reported.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AlsoRead {
    Nothing,
    EveryNode,
    EveryNodeAndListing,
}

impl Cache {
    pub(super) fn spawn(owner: Client, selection: Selection, recheck_interval: Option<Duration>) -> Self {
        // The caller's deadline and session are for starting only.
        let client = owner.for_background();
        let root = selection.root.clone();
        let (publisher, published) = Publisher::new(client.clone(), &root);
        let (sync_requests, requested) = watch::channel(SyncRequests::default());
        let most_nodes = Arc::<AtomicUsize>::default();
        let engine =
            Engine::new(&client, selection, recheck_interval, publisher, requested, most_nodes.clone());
        let inner = Inner {
            task: client.spawn_background(engine.run()).abort_handle(),
            _owner: owner,
            client,
            root,
            rechecks_are_off: recheck_interval == Some(Duration::MAX),
            published,
            sync_requests,
            most_nodes,
        };
        Self { inner: Arc::new(inner), hides_root: false }
    }

    pub(super) fn hiding_root(self) -> Self {
        Self { hides_root: true, ..self }
    }

    /// Waits for the first load within `caller`'s deadline for a call, which starts again while nodes arrive.
    pub(super) async fn first_load(&self, caller: &Client) -> Result<Snapshot> {
        loop {
            let nodes_before = self.inner.most_nodes.load(Ordering::Relaxed);
            let error = match caller.wait_for("cache", self.root(), self.loaded()).await {
                Ok(loaded) => return loaded,
                Err(error) => error,
            };
            let has_progressed = self.inner.most_nodes.load(Ordering::Relaxed) > nodes_before;
            if *error.kind() != ErrorKind::Timeout || !has_progressed {
                return Err(error.into());
            }
        }
    }

    /// Returns the path that the cache was built for.
    pub fn root(&self) -> &str {
        &self.inner.root
    }

    /// Returns the node at a whole path, such as `/config/db`.
    pub fn get(&self, path: impl AsRef<str>) -> Option<Arc<CachedNode>> {
        let path = path.as_ref();
        self.inner.published.borrow().snapshot.get(path).cloned()
    }

    /// Returns the direct children of `parent`, sorted by name.
    pub fn children(&self, parent: impl AsRef<str>) -> Vec<Arc<CachedNode>> {
        self.snapshot().children(parent).cloned().collect()
    }

    /// Returns the number of nodes. The root counts, except in a [`PathChildrenCache`](crate::PathChildrenCache).
    pub fn len(&self) -> usize {
        self.inner.published.borrow().snapshot.len().saturating_sub(usize::from(self.hides_root))
    }

    /// Returns whether [`len`](Self::len) is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the content as it is now, for several reads that must agree.
    pub fn snapshot(&self) -> Snapshot {
        self.inner.published.borrow().snapshot.clone()
    }

    /// Returns whether changes may be going unnoticed. It reads the clock, so it is right straight after a
    /// process pause.
    ///
    /// A cache is stale:
    /// - before its first load, and once it has stopped;
    /// - from a broken connection until it has published the difference;
    /// - while its server does not answer, or is read-only;
    /// - while it takes more than half a session timeout to read what has changed;
    /// - while a value or a listing is above the client's limit for a reply.
    ///
    /// A server that is cut off from its quorum goes on answering for `syncLimit` ticks, and only then drops its
    /// clients. [`sync`](Self::sync) and the client's [quorum check](zk_client::ClientBuilder::quorum_check) do not
    /// trust such a server.
    pub fn is_stale(&self) -> bool {
        self.inner.published.borrow().is_stale(&self.inner.client)
    }

    /// Returns a stream of what is there now, then of every change. A subscriber that reads slowly, or never,
    /// delays nobody.
    pub fn subscribe(&self) -> CacheEvents {
        CacheEvents::new(self.snapshots(), self.hides_root.then(|| self.root().to_owned()))
    }

    /// Returns a stream of the snapshot now, then of the latest one after each change.
    pub fn snapshots(&self) -> Snapshots {
        Snapshots::new(self.inner.published.clone())
    }

    /// Waits, without a deadline, until the first load is over.
    ///
    /// # Errors
    /// Fails if the cache stops first.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn loaded(&self) -> Result<Snapshot> {
        self.wait_until(|_| true).await
    }

    /// Waits, without a deadline, for a loaded snapshot that meets `condition`. Stale snapshots are offered too,
    /// and one that is replaced at once may not be.
    ///
    /// # Errors
    /// Fails if the cache stops first.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn wait_until(&self, mut condition: impl FnMut(&Snapshot) -> bool) -> Result<Snapshot> {
        self.wait(|published| published.snapshot.is_loaded() && condition(&published.snapshot)).await
    }

    async fn wait(&self, mut condition: impl FnMut(&Published) -> bool) -> Result<Snapshot> {
        let mut receiver = self.inner.published.clone();
        loop {
            // Cloned, so that the caller's code does not run under the lock.
            let published = receiver.borrow_and_update().clone();
            if condition(&published) {
                return Ok(published.snapshot);
            }
            if let Some(error) = published.stopped {
                return Err(error.into());
            }
            drop(published);
            // The task publishes that it has stopped before it closes the channel.
            let _ = receiver.changed().await;
        }
    }

    /// Waits until the cache shows every write that was acknowledged before the call, to this client or any other.
    ///
    /// Servers do not report a changed ACL, nor a write to a node that the client may no longer read. So a cache
    /// of up to 256 nodes reads them all again, in one batch, and reports such a node as
    /// [unreadable](Snapshot::unreadable). A larger cache keeps the node until its next
    /// [recheck](crate::CacheBuilder::recheck_interval), unless you call [`refresh`](Self::refresh).
    ///
    /// # Errors
    /// Fails if the client's deadline for a call passes, if the cache has stopped, or if a value or a listing is
    /// above the client's limit for a reply.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn sync(&self) -> Result<()> {
        let rechecks = !self.inner.rechecks_are_off && self.snapshot().0.content.len() <= SMALL_CACHE;
        self.catch_up(if rechecks { AlsoRead::EveryNode } else { AlsoRead::Nothing }).await
    }

    /// Does what [`sync`](Self::sync) does for a small cache, whatever the size.
    pub(crate) async fn sync_and_recheck(&self) -> Result<()> {
        self.catch_up(AlsoRead::EveryNode).await
    }

    /// Does what [`sync`](Self::sync) does, and reads every node again. So it finds changed ACLs at once in a
    /// cache of any size.
    ///
    /// # Errors
    /// Fails as `sync` does.
    ///
    /// # Cancel safety
    /// If the future is dropped, the nodes may still be read.
    #[doc(alias = "rebuild")]
    pub async fn refresh(&self) -> Result<()> {
        self.catch_up(AlsoRead::EveryNodeAndListing).await
    }

    async fn catch_up(&self, also_read: AlsoRead) -> Result<()> {
        let Inner { client, root, sync_requests, .. } = &*self.inner;
        let caught_up = async {
            client.sync().for_path(root).await?;
            let mut number = 0;
            sync_requests.send_modify(|requests| {
                requests.total += 1;
                requests.rechecks += u64::from(also_read == AlsoRead::EveryNode);
                requests.reloads += u64::from(also_read == AlsoRead::EveryNodeAndListing);
                number = requests.total;
            });
            self.wait(|published| published.synced >= number).await
        };
        let snapshot = client.wait_for("sync", root, caught_up).await??;
        match snapshot.0.content.failure() {
            Some(error) => Err(error.clone().into()),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("root", &self.inner.root).field("content", &self.snapshot()).finish()
    }
}
