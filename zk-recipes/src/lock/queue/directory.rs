//! A directory of contenders, as one lock handle sees it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use zk_client::{Client, RecipeExt, Result, path};

use super::departures::{Departures, EarlierDeletes};

/// Equal for all handles of one client on one directory, whatever their namespaces.
pub(crate) type DirectoryId = (usize, Arc<str>);

#[derive(Debug)]
pub(crate) struct Directory {
    pub(crate) client: Client,
    /// The path in the namespace of `client`.
    pub(crate) path: String,
    pub(crate) server_path: Arc<str>,
    /// The server's path of the lock that this directory belongs to. It differs only in a semaphore.
    pub(super) lock_path: Arc<str>,
    pub(super) departures: Arc<Departures>,
    /// How many nodes, counted from this directory upwards, the handle had to create the last time that it tried.
    /// Before its first use, these are the lock's own.
    pub(super) missing_levels: AtomicUsize,
}

impl Directory {
    /// The directory at a lock's own path.
    pub(crate) fn new(client: &Client, path: &str) -> Result<Arc<Self>> {
        let server_path: Arc<str> = client.server_path(path)?.into();
        Ok(Arc::new(Self {
            client: client.clone(),
            path: path.to_owned(),
            lock_path: server_path.clone(),
            server_path,
            departures: client.extension(),
            missing_levels: AtomicUsize::new(1),
        }))
    }

    /// A directory inside this one that belongs to the same lock. Its first use creates `own_levels` nodes.
    pub(crate) fn subdirectory(&self, name: &str, own_levels: usize) -> Result<Arc<Self>> {
        let path = self.child(name);
        Ok(Arc::new(Self {
            client: self.client.clone(),
            server_path: self.client.server_path(&path)?.into(),
            path,
            lock_path: self.lock_path.clone(),
            departures: self.departures.clone(),
            missing_levels: AtomicUsize::new(own_levels),
        }))
    }

    pub(crate) fn child(&self, name: &str) -> String {
        path::child(&self.path, name)
    }

    pub(crate) fn id(&self) -> DirectoryId {
        (Arc::as_ptr(&self.departures).addr(), self.server_path.clone())
    }

    /// Whether this is a node that this client has given up, and whose delete may still be on its way.
    pub(crate) fn has_departed(&self, name: &str) -> bool {
        self.departures.contains(name)
    }

    /// This client's deletes that are unfinished now, in all of the lock's directories.
    pub(crate) fn unfinished_deletes(&self) -> EarlierDeletes {
        self.departures.unfinished_deletes(&self.lock_path)
    }
}
