//! A subscription to a node's children.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use zk_client::{Client, path};

use super::decoding::{Decoder, State};
use super::entry::{ConfigEntry, ConfigStatus, is_helper};
use super::format::Decode;
use super::status_log::{Condition, StatusLog};
use super::subscription::{ConfigStream, Subscription, subscription_methods};
use crate::cache::tree::Tree;
use crate::cache::{Cache, Snapshot};
use crate::error::{Error, Result};

/// Each direct child of a node as a `T`, by name, kept up to date. A bad child keeps its last good value and does
/// not affect the others. Only children that changed are decoded again.
///
/// Clones share one subscription, as those of a [`Config`](crate::Config) do.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use zk_recipes::{ConfigFolder, format::Text};
///
/// client.create().creating_parents_if_needed().for_path("/limits/search", "100").await?;
/// client.create().for_path("/limits/upload", "many").await?;
/// let limits = ConfigFolder::<u32>::subscribe(&client, "/limits", Text).await?;
/// assert_eq!(limits.get("search").as_deref(), Some(&100));
/// assert_eq!(limits.current().errors().count(), 1);
/// # Ok(()) }
/// ```
#[must_use = "dropping a config ends its subscription"]
pub struct ConfigFolder<T>(Subscription<FolderState<T>>);

subscription_methods!(ConfigFolder, FolderState);

impl<T: Send + Sync + 'static> ConfigFolder<T> {
    /// Subscribes, and waits until the children have been read. A missing parent node is no error, but a
    /// [state](FolderState::exists).
    ///
    /// # Errors
    /// Fails if the parent node may not be read, and otherwise as
    /// [`CacheBuilder::start`](crate::CacheBuilder::start) does.
    ///
    /// # Cancel safety
    /// Dropping the future removes the watch.
    pub async fn subscribe(client: &Client, path: impl AsRef<str>, format: impl Decode<T>) -> Result<Self> {
        let cache = Cache::builder(client, path).direct_children().ignoring_deeper_children().start().await?;
        let path: Arc<str> = cache.root().into();
        let state = FolderState {
            path: path.clone(),
            entries: Tree::default(),
            unreadable_values: 0,
            parent_error: None,
            exists: false,
            stale: false,
        };
        let decoder =
            FolderDecoder { format, state, decoded: Snapshot::default(), log: StatusLog::new(client) };
        Subscription::start(client, &path, vec![cache], decoder).await.map(Self)
    }

    /// Returns all children as they are now.
    pub fn current(&self) -> FolderState<T> {
        self.0.state()
    }

    /// Returns the value to use now for the child of this name.
    pub fn get(&self, name: impl AsRef<str>) -> Option<Arc<T>> {
        self.current().get(name).cloned()
    }
}

struct FolderDecoder<T, F> {
    format: F,
    state: FolderState<T>,
    decoded: Snapshot,
    log: StatusLog,
}

/// Whether the entry serves a value that can no longer be followed.
fn has_unreadable_value<T>(entry: &ConfigEntry<T>) -> bool {
    entry.why_unreadable().is_some() && entry.value().is_some()
}

impl<T: 'static, F: Decode<T>> FolderDecoder<T, F> {
    /// Returns the children to decode again.
    fn changed_children(&self, snapshot: &Snapshot) -> BTreeSet<String> {
        let mut paths = snapshot.paths_changed_since(&self.decoded);
        paths.retain(|path| *path != *self.state.path && !is_helper(path));
        if self.state.parent_error.is_some() {
            // Any child can have been deleted while the parent was unreadable.
            paths.extend(self.state.entries().map(|entry| entry.path().to_owned()));
        }
        paths
    }

    fn decode_child(&mut self, snapshot: &Snapshot, path: &str) {
        let before = self.state.entries.get(path).map(Arc::as_ref);
        let entry = ConfigEntry::read(&self.format, snapshot, path, before);
        self.log.report(path, before.map_or(Condition::Missing, ConfigEntry::condition), entry.condition());
        self.state.unreadable_values += usize::from(has_unreadable_value(&entry));
        self.state.unreadable_values -= usize::from(before.is_some_and(has_unreadable_value));
        match entry.status() {
            ConfigStatus::Missing => self.state.entries.remove(path),
            _ => self.state.entries.insert(entry),
        }
    }
}

impl<T: Send + Sync + 'static, F: Decode<T>> Decoder for FolderDecoder<T, F> {
    type State = FolderState<T>;

    fn update(&mut self, snapshots: &[Snapshot]) -> bool {
        let snapshot = &snapshots[0];
        let before = self.state.clone();
        match (snapshot.get(&before.path), snapshot.why_unreadable(&before.path)) {
            // The children of a parent that cannot be read are out of sight, not deleted.
            (None, Some(error)) => self.state.parent_error = Some(error.clone().into()),
            (parent, _) => {
                for path in self.changed_children(snapshot) {
                    self.decode_child(snapshot, &path);
                }
                self.state.exists = parent.is_some();
                self.state.parent_error = None;
            }
        }
        self.decoded = snapshot.clone();
        !self.state.entries.is_same_version(&before.entries)
            || self.state.exists != before.exists
            || self.state.parent_error.is_some() != before.parent_error.is_some()
    }

    fn state(&self) -> FolderState<T> {
        self.state.clone()
    }
}

/// A [`ConfigFolder`] at one moment. It costs nothing to clone.
pub struct FolderState<T> {
    path: Arc<str>,
    entries: Tree<ConfigEntry<T>>,
    /// How many children are unreadable and still have a value.
    unreadable_values: usize,
    /// Why the parent node is unreadable.
    parent_error: Option<Error>,
    exists: bool,
    stale: bool,
}

impl<T: Send + Sync + 'static> State for FolderState<T> {
    fn is_stale(&self) -> bool {
        self.stale
    }

    fn set_stale(&mut self, is_stale: bool) {
        self.stale = is_stale;
    }

    fn why_unreadable(&self) -> Option<&Error> {
        if self.parent_error.is_some() || self.unreadable_values == 0 {
            return self.parent_error.as_ref();
        }
        self.entries().find(|entry| has_unreadable_value(entry))?.why_unreadable()
    }
}

impl<T> FolderState<T> {
    /// Returns the value to use for the child of this name.
    pub fn get(&self, name: impl AsRef<str>) -> Option<&Arc<T>> {
        self.entry(name)?.value()
    }

    /// Returns the child of this name, whatever it holds.
    pub fn entry(&self, name: impl AsRef<str>) -> Option<&ConfigEntry<T>> {
        self.entries.get(&path::child(&self.path, name.as_ref())).map(Arc::as_ref)
    }

    /// Returns every child, sorted by name.
    pub fn entries(&self) -> impl Iterator<Item = &ConfigEntry<T>> {
        self.entries.iter().map(Arc::as_ref)
    }

    /// Returns the name and value of every child that has a value, sorted by name.
    pub fn values(&self) -> impl Iterator<Item = (&str, &Arc<T>)> {
        self.entries().filter_map(|entry| Some((entry.name(), entry.value()?)))
    }

    /// Returns the error of the parent node if it is unreadable, and of every child that is invalid or unreadable.
    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.parent_error.iter().chain(self.entries().filter_map(ConfigEntry::error))
    }

    /// Returns whether the parent node exists.
    pub fn exists(&self) -> bool {
        self.exists
    }

    /// Returns whether changes may have been going unnoticed at that moment.
    pub fn is_stale(&self) -> bool {
        self.stale
    }
}

impl<T> Clone for FolderState<T> {
    fn clone(&self) -> Self {
        Self {
            path: self.path.clone(),
            entries: self.entries.clone(),
            parent_error: self.parent_error.clone(),
            ..*self
        }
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
