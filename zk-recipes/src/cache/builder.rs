//! Choosing what a cache holds, and starting it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use zk_client::{Client, ErrorKind, path};

use super::handle::Cache;
use super::selection::Selection;
use crate::Result;

/// The settings of a [`Cache`]. By default it holds the whole subtree, with data.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// for path in ["/jobs/report/log", "/jobs/tmp-1"] {
///     client.create().creating_parents_if_needed().for_path(path, "").await?;
/// }
/// let builder = zk_recipes::Cache::builder(&client, "/jobs").direct_children();
/// let jobs = builder.filter(|path| !path.starts_with("/jobs/tmp-")).start().await?;
/// assert!(jobs.snapshot().iter().map(|node| node.path()).eq(["/jobs", "/jobs/report"]));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "call start to run it"]
pub struct CacheBuilder {
    client: Client,
    selection: Selection,
    recheck_interval: Option<Duration>,
}

impl Cache {
    /// Starts to configure a cache of the subtree at `root`.
    pub fn builder(client: &Client, root: impl AsRef<str>) -> CacheBuilder {
        let root = root.as_ref().to_owned();
        let selection = Selection {
            root,
            max_depth: usize::MAX,
            names_only: false,
            counts_deeper_children: true,
            filter: None,
        };
        CacheBuilder { client: client.clone(), selection, recheck_interval: None }
    }
}

impl CacheBuilder {
    /// Holds the root and this many levels below it.
    pub fn max_depth(mut self, levels: usize) -> Self {
        self.selection.max_depth = levels;
        self
    }

    /// Holds the root only.
    pub fn single_node(self) -> Self {
        self.max_depth(0)
    }

    /// Holds the root and its direct children.
    pub fn direct_children(self) -> Self {
        self.max_depth(1)
    }

    /// Leaves out each node whose whole path `keep` rejects, with everything below it. The root is always kept.
    ///
    /// `keep` must give the same answer for a path every time. It runs on a blocking pool, so a slow one delays
    /// only this cache, which is stale once it has waited for half a session timeout. If it panics, the cache stops.
    pub fn filter(mut self, keep: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.selection.filter = Some(Arc::new(keep));
        self
    }

    /// Keeps paths and stats, but no data.
    pub fn names_only(mut self) -> Self {
        self.selection.names_only = true;
        self
    }

    /// Does not read a node again for children that lie beyond the depth. Its stat then lags in the fields about
    /// children. That spares a config's subscribers the reads for a writer's helper nodes.
    pub(crate) fn ignoring_deeper_children(mut self) -> Self {
        self.selection.counts_deeper_children = false;
        self
    }

    /// Reads the next 1,024 nodes again this often, outside the client's
    /// [budget for rechecks](zk_client::ClientBuilder::recheck_budget).
    ///
    /// Rechecks find what servers report to no watch: changed ACLs, and nodes that come, change or go while they
    /// are unreadable. By default a cache rechecks its nodes as fast as its share of that budget allows, and at
    /// most once in half a session timeout. `Duration::MAX` turns rechecks off, also those of [`Cache::sync`].
    pub fn recheck_interval(mut self, interval: Duration) -> Self {
        self.recheck_interval = Some(interval);
        self
    }

    /// Starts the cache, and waits until it has loaded.
    ///
    /// A root that does not exist gives an empty cache, which fills when the root is created.
    ///
    /// # Errors
    /// Fails if the settings are invalid, the root may not be read, a reply is above the client's limit, or the
    /// server has no persistent watches. It also fails if no node arrives within the client's timeout for a call,
    /// or the view's [deadline](Client::with_deadline) passes. A load that makes progress is not given up.
    ///
    /// # Cancel safety
    /// Dropping the future stops the cache and removes its watch.
    pub async fn start(self) -> Result<Cache> {
        let caller = self.client.clone();
        let cache = self.start_in_background()?;
        let snapshot = cache.first_load(&caller).await?;
        match snapshot.why_unreadable(cache.root()).or_else(|| snapshot.0.content.failure()) {
            Some(error) => Err(error.clone().into()),
            None => Ok(cache),
        }
    }

    /// Starts the cache without waiting for a server. It is empty and stale until it has
    /// [loaded](Cache::loaded), and keeps trying for as long as it lives.
    ///
    /// # Errors
    /// Fails if the root is no valid path, or the recheck interval is zero.
    pub fn start_in_background(self) -> Result<Cache> {
        let root = &self.selection.root;
        let invalid = |kind| zk_client::Error::new("cache", Some(root), kind);
        path::validate(root).map_err(|cause| invalid(ErrorKind::InvalidPath(cause)))?;
        if self.recheck_interval == Some(Duration::ZERO) {
            return Err(
                invalid(ErrorKind::InvalidArgument("recheck_interval must be above zero".into())).into()
            );
        }
        Ok(Cache::spawn(self.client, self.selection, self.recheck_interval))
    }
}

impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder").field("root", &self.selection.root).finish_non_exhaustive()
    }
}
