//! A subscription to one node.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use zk_client::Client;

use super::format::Decode;
use super::subscription::{Subscription, subscription_methods};
use super::{ConfigEntry, ConfigStream};
use crate::{Cache, Result, Snapshot};

/// One node's data as a `T`, kept up to date. A bad value leaves the last good one in place.
///
/// Clones share one subscription, and each has its own place in [`changed`](Self::changed). Dropping the last
/// handle and stream removes the watch.
///
/// ```no_run
/// # async fn run(client: zk_client::Client) -> zk_recipes::Result<()> {
/// use zk_recipes::{Config, format::Text};
///
/// let mut limit = Config::<u32>::subscribe(&client, "/config/rate-limit", Text).await?;
/// println!("starting with {}", limit.state().require()?);
/// while let Ok(state) = limit.changed().await {
///     println!("{:?}: using {:?}", state.status(), state.value());
/// }
/// # Ok(()) }
/// ```
#[must_use = "dropping a config ends its subscription"]
pub struct Config<T>(Subscription<ConfigState<T>>);

subscription_methods!(Config, ConfigState);

impl<T: Send + Sync + 'static> Config<T> {
    /// Subscribes, and waits within the client's deadline for a call until the node has been read. A missing,
    /// empty or bad value is a [state](Self::state); a node that may not be read is an error.
    ///
    /// # Cancel safety
    /// Dropping the future removes the watch.
    pub async fn subscribe(client: &Client, path: impl AsRef<str>, format: impl Decode<T>) -> Result<Self> {
        let cache = Cache::builder(client, path).single_node().start().await?;
        let (path, snapshot) = (cache.root().to_owned(), cache.snapshot());
        let first = ConfigState::new(Arc::new(ConfigEntry::read(&format, &snapshot, &path, None)), &snapshot);
        Ok(Self(Subscription::start(cache, snapshot, first, move |state, snapshot, changed| {
            if changed.is_empty() {
                return Some(ConfigState::new(state.entry.clone(), snapshot))
                    .filter(|next| next.stale != state.stale);
            }
            Some(ConfigState::new(
                Arc::new(ConfigEntry::read(&format, snapshot, &path, Some(state))),
                snapshot,
            ))
        })))
    }

    /// The value to use now: the node's, or the last good one while the node is invalid or unreadable.
    pub fn current(&self) -> Option<Arc<T>> {
        self.state().value().cloned()
    }

    /// The value together with what the node holds.
    pub fn state(&self) -> ConfigState<T> {
        self.0.state()
    }
}

/// A [`Config`] at one moment: its [`ConfigEntry`], to which it dereferences, and whether that was stale.
pub struct ConfigState<T> {
    entry: Arc<ConfigEntry<T>>,
    stale: bool,
}

impl<T> ConfigState<T> {
    fn new(entry: Arc<ConfigEntry<T>>, snapshot: &Snapshot) -> Self {
        Self { stale: snapshot.is_stale() || entry.is_unreadable(), entry }
    }

    /// Whether changes may have been going unnoticed at that moment.
    pub fn is_stale(&self) -> bool {
        self.stale
    }
}

impl<T> Deref for ConfigState<T> {
    type Target = ConfigEntry<T>;

    fn deref(&self) -> &ConfigEntry<T> {
        &self.entry
    }
}

impl<T> Clone for ConfigState<T> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), stale: self.stale }
    }
}

impl<T> fmt::Debug for ConfigState<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigState").field("entry", &self.entry).field("stale", &self.stale).finish()
    }
}
