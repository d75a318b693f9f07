//! A subscription to one value, and the decoder for a value in one node.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use zk_client::Client;

use super::decoding::{Decoder, State};
use super::entry::{ConfigEntry, FollowedNode};
use super::format::Decode;
use super::status_log::StatusLog;
use super::subscription::{ConfigStream, Subscription, subscription_methods};
use crate::cache::{Cache, Snapshot};
use crate::error::{Error, Result};

/// A `T` that is kept up to date from ZooKeeper. A bad value leaves the last good one in place.
///
/// Clones share one subscription, and each has its own place in [`changed`](Self::changed). Dropping the last
/// handle and stream removes the watch.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// use zk_recipes::{Config, format::Text};
///
/// client.create().for_path("/rate-limit", "100").await?;
/// let mut limit = Config::<u32>::subscribe(&client, "/rate-limit", Text).await?;
/// assert_eq!(*limit.state().require()?, 100);
///
/// client.set_data().for_path("/rate-limit", "200").await?;
/// assert_eq!(*limit.changed().await?.require()?, 200);
/// # Ok(()) }
/// ```
#[must_use = "dropping a config ends its subscription"]
pub struct Config<T>(pub(super) Subscription<ConfigState<T>>);

subscription_methods!(Config, ConfigState);

impl<T: Send + Sync + 'static> Config<T> {
    /// Subscribes to one node, and waits until it has been read. A missing, empty or bad value is no error, but a
    /// [state](Self::state).
    ///
    /// # Errors
    /// Fails if the node may not be read, and otherwise as [`CacheBuilder::start`](crate::CacheBuilder::start) does.
    ///
    /// # Cancel safety
    /// Dropping the future removes the watch.
    pub async fn subscribe(client: &Client, path: impl AsRef<str>, format: impl Decode<T>) -> Result<Self> {
        let cache = Cache::builder(client, path).single_node().ignoring_deeper_children().start().await?;
        let path = cache.root().to_owned();
        let decoder = NodeDecoder { format, node: FollowedNode::new(&path), log: StatusLog::new(client) };
        Subscription::start(client, &path, vec![cache], decoder).await.map(Self)
    }

    /// Returns the value to use now: the stored one, or the last good one while that is invalid or unreadable.
    pub fn current(&self) -> Option<Arc<T>> {
        self.state().value().cloned()
    }

    /// Returns the value together with its status.
    pub fn state(&self) -> ConfigState<T> {
        self.0.state()
    }
}

struct NodeDecoder<T, F> {
    format: F,
    node: FollowedNode<T>,
    log: StatusLog,
}

impl<T: Send + Sync + 'static, F: Decode<T>> Decoder for NodeDecoder<T, F> {
    type State = ConfigState<T>;

    fn update(&mut self, snapshots: &[Snapshot]) -> bool {
        let before = self.node.entry.condition();
        let has_changed = self.node.update(&self.format, &snapshots[0]);
        self.log.report(self.node.entry.path(), before, self.node.entry.condition());
        has_changed
    }

    fn state(&self) -> ConfigState<T> {
        ConfigState::new(self.node.entry.clone())
    }
}

/// A [`Config`] at one moment: its [`ConfigEntry`], to which it dereferences, and whether that was stale.
pub struct ConfigState<T> {
    entry: Arc<ConfigEntry<T>>,
    stale: bool,
}

impl<T> ConfigState<T> {
    pub(super) fn new(entry: Arc<ConfigEntry<T>>) -> Self {
        Self { entry, stale: false }
    }

    /// Returns whether changes may have been going unnoticed at that moment.
    pub fn is_stale(&self) -> bool {
        self.stale
    }
}

impl<T: Send + Sync + 'static> State for ConfigState<T> {
    fn is_stale(&self) -> bool {
        self.stale
    }

    fn set_stale(&mut self, is_stale: bool) {
        self.stale = is_stale;
    }

    fn why_unreadable(&self) -> Option<&Error> {
        self.entry.why_unreadable()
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
