//! Choosing what a cache holds, and starting it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use zk_client::{Client, ErrorKind, RecipeExt, path};

use super::Cache;
use super::selection::Selection;
use crate::Result;

/// The settings of a [`Cache`]. By default it holds the whole subtree, with data.
#[derive(Clone)]
#[must_use = "call start to run it"]
pub struct CacheBuilder {
    pub(super) client: Client,
    pub(super) selection: Selection,
    pub(super) recheck_interval: Option<Duration>,
}

impl CacheBuilder {
    pub(super) fn new(client: &Client, root: &str) -> Self {
        let selection =
            Selection { root: root.to_owned(), max_depth: usize::MAX, names_only: false, filter: None };
        Self { client: client.clone(), selection, recheck_interval: None }
    }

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
    /// It must give the same answer for a path every time, and quickly. If it panics, the cache stops.
    pub fn filter(mut self, keep: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.selection.filter = Some(Arc::new(keep));
        self
    }

    /// Keeps paths and stats, but no data.
    pub fn names_only(mut self) -> Self {
        self.selection.names_only = true;
        self
    }

    /// How often the next 1,024 nodes are read again. That finds what servers report to no watch: changed ACLs,
    /// and nodes that come, change or go while unreadable. Default: half the session timeout.
    /// `Duration::MAX` means never.
    pub fn recheck_interval(mut self, interval: Duration) -> Self {
        self.recheck_interval = Some(interval);
        self
    }

    /// Starts the cache and waits, within the client's deadline for a call, until it has loaded.
    ///
    /// A root that does not exist gives an empty cache, which fills when the root is created. It is an error if
    /// the root cannot be read, a reply is above the client's limit, or the server has no persistent watches.
    ///
    /// # Cancel safety
    /// Dropping the future stops the cache and removes its watch.
    pub async fn start(self) -> Result<Cache> {
        let (client, cache) = (self.client.clone(), self.start_in_background()?);
        let snapshot = client.wait_for("cache", cache.root(), cache.loaded()).await??;
        match snapshot.why_unreadable(cache.root()).or_else(|| snapshot.0.content.shortfall()) {
            Some(error) => Err(error.clone().into()),
            None => Ok(cache),
        }
    }

    /// Starts the cache without waiting for a server. It is empty and stale until it has
    /// [loaded](Cache::loaded), and keeps trying for as long as it lives. Needs a tokio runtime.
    pub fn start_in_background(self) -> Result<Cache> {
        let root = &self.selection.root;
        let invalid = |kind| zk_client::Error::new("cache", Some(root), kind);
        path::validate(root).map_err(|cause| invalid(ErrorKind::InvalidPath(cause)))?;
        if self.recheck_interval.is_some_and(|interval| interval.is_zero()) {
            return Err(
                invalid(ErrorKind::InvalidArgument("recheck_interval must be above zero".into())).into()
            );
        }
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|cause| invalid(ErrorKind::InvalidArgument(cause.to_string())))?;
        Ok(Cache::spawn(self, &runtime))
    }
}

impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder").field("root", &self.selection.root).finish_non_exhaustive()
    }
}
