//! A subscription to a node's children.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use zk_client::{Client, path};

use super::format::Decode;
use super::subscription::{Subscription, subscription_methods};
use super::{ConfigEntry, ConfigStatus, ConfigStream};
use crate::cache::tree::Tree;
use crate::{Cache, Error, Result, Snapshot};

/// Each direct child of a node as a `T`, by name, kept up to date. A bad child keeps its last good value and does
/// not affect the others. Only children that changed are decoded again.
///
/// Clones share one subscription, as those of a [`Config`](crate::Config) do.
#[must_use = "dropping a config ends its subscription"]
pub struct ConfigFolder<T>(Subscription<FolderState<T>>);

subscription_methods!(ConfigFolder, FolderState);

impl<T: Send + Sync + 'static> ConfigFolder<T> {
    /// Subscribes, and waits within the client's deadline for a call until the children have been read. A missing
    /// folder is a [state](FolderState::exists); one that may not be read is an error.
    ///
    /// # Cancel safety
    /// Dropping the future removes the watch.
    pub async fn subscribe(client: &Client, path: impl AsRef<str>, format: impl Decode<T>) -> Result<Self> {
        let cache = Cache::builder(client, path).direct_children().start().await?;
        let snapshot = cache.snapshot();
        let blank = FolderState {
            path: cache.root().into(),
            entries: Tree::default(),
            stranded: 0,
            hidden: None,
            exists: false,
            stale: true,
        };
        let first = blank.after(&format, &snapshot, snapshot.paths_changed_since(&Snapshot::default()));
        Ok(Self(Subscription::start(cache, snapshot, first, move |state, snapshot, changed| {
            Some(state.after(&format, snapshot, changed)).filter(|next| {
                !next.entries.is_same_version(&state.entries)
                    || (next.exists, next.stale, next.hidden.is_some())
                        != (state.exists, state.stale, state.hidden.is_some())
            })
        })))
    }

    /// All children as they are now.
    pub fn current(&self) -> FolderState<T> {
        self.0.state()
    }

    /// The value to use now for the child of this name.
    pub fn get(&self, name: impl AsRef<str>) -> Option<Arc<T>> {
        self.current().get(name).cloned()
    }
}

/// A [`ConfigFolder`] at one moment. It costs nothing to clone.
pub struct FolderState<T> {
    path: Arc<str>,
    entries: Tree<ConfigEntry<T>>,
    /// How many children are unreadable and still have a value.
    stranded: usize,
    /// Why the folder itself is unreadable.
    hidden: Option<Error>,
    exists: bool,
    stale: bool,
}

impl<T: 'static> FolderState<T> {
    fn after(&self, format: &dyn Decode<T>, snapshot: &Snapshot, mut changed: BTreeSet<String>) -> Self {
        let mut next = self.clone();
        // The children of a folder that cannot be read are out of sight, not deleted.
        if let (None, Some(error)) = (snapshot.get(&self.path), snapshot.why_unreadable(&self.path)) {
            return Self { stale: true, hidden: Some(error.clone().into()), ..next };
        }
        if self.hidden.is_some() {
            let paths = self.entries().map(ConfigEntry::path);
            let is_gone =
                |path: &&str| snapshot.get(path).is_none() && snapshot.why_unreadable(path).is_none();
            changed.extend(paths.filter(is_gone).map(str::to_owned));
        }
        changed.remove(&*self.path);
        for path in changed {
            let before = self.entries.get(&path).map(Arc::as_ref);
            let entry = ConfigEntry::read(format, snapshot, &path, before);
            let is_stranded = |entry: &ConfigEntry<T>| entry.is_unreadable() && entry.value().is_some();
            next.stranded += usize::from(is_stranded(&entry));
            next.stranded -= usize::from(before.is_some_and(is_stranded));
            match entry.status() {
                ConfigStatus::Missing => next.entries.remove(&path),
                _ => next.entries.insert(entry),
            }
        }
        let stale = snapshot.is_stale() || next.stranded > 0;
        Self { exists: snapshot.get(&self.path).is_some(), hidden: None, stale, ..next }
    }
}

impl<T> FolderState<T> {
    /// The value to use for the child of this name.
    pub fn get(&self, name: impl AsRef<str>) -> Option<&Arc<T>> {
        self.entry(name)?.value()
    }

    /// The child of this name, whatever it holds.
    pub fn entry(&self, name: impl AsRef<str>) -> Option<&ConfigEntry<T>> {
        self.entries.get(&path::child(&self.path, name.as_ref())).map(Arc::as_ref)
    }

    /// Every child, sorted by name.
    pub fn entries(&self) -> impl Iterator<Item = &ConfigEntry<T>> {
        self.entries.iter_from("").map(Arc::as_ref)
    }

    /// The name and value of every child that has a value, sorted by name.
    pub fn values(&self) -> impl Iterator<Item = (&str, &Arc<T>)> {
        self.entries().filter_map(|entry| Some((entry.name(), entry.value()?)))
    }

    /// The error of the folder if it is unreadable, and of every child that is invalid or unreadable.
    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.hidden.iter().chain(self.entries().filter_map(ConfigEntry::error))
    }

    /// Whether the folder's own node exists.
    pub fn exists(&self) -> bool {
        self.exists
    }

    /// Whether changes may have been going unnoticed at that moment.
    pub fn is_stale(&self) -> bool {
        self.stale
    }
}

impl<T> Clone for FolderState<T> {
    fn clone(&self) -> Self {
        Self { path: self.path.clone(), entries: self.entries.clone(), hidden: self.hidden.clone(), ..*self }
    }
}

impl<T> fmt::Debug for FolderState<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FolderState")
            .field("path", &self.path)
            .field("entries", &self.entries.len())
            .field("exists", &self.exists)
            .field("stale", &self.stale)
            .finish()
    }
}
