//! A config that has one node for each key, as Spring Cloud ZooKeeper stores it.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use zk_client::{Client, path};

use super::decoding::Decoder;
use super::entry::{ConfigEntry, ConfigStatus, Invalid, is_helper, run_decoder};
use super::format::binding::bind;
use super::format::document::Document;
use super::format::error::FormatError;
use super::format::text::to_text;
use super::node::{Config, ConfigState};
use super::status_log::StatusLog;
use super::subscription::Subscription;
use crate::cache::{Cache, Snapshot};
use crate::error::Result;

impl<T: DeserializeOwned + Send + Sync + 'static> Config<T> {
    /// Subscribes to a tree that has one node for each key, as Spring Cloud ZooKeeper stores it.
    ///
    /// The nodes `db/host` and `db.host` below `path` both hold the key `db.host`. Their text fills typed fields as
    /// that of a properties file does. The data of `path` itself is ignored, and a tree without keys is
    /// [empty](ConfigStatus::Empty). A key has at most 32 parts.
    ///
    /// Nodes are read as they change, so a value can show one of two writes that belong together. The state has no
    /// stat or version. Needs the feature `serde`, which the feature of each format includes.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_testserver::TestServer::start().await?;
    /// # let client = zk_client::Client::connect(server.connect_string()).await?;
    /// #[derive(serde::Deserialize)]
    /// struct Settings {
    ///     page_size: u32,
    /// }
    ///
    /// client.create().creating_parents_if_needed().for_path("/config/shop,dev/page-size", "50").await?;
    /// let config = zk_recipes::Config::<Settings>::subscribe_tree(&client, "/config/shop,dev").await?;
    /// assert_eq!(config.state().require()?.page_size, 50);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Fails as [`subscribe`](Self::subscribe) does, for any node of the tree.
    ///
    /// # Cancel safety
    /// Dropping the future removes the watch.
    #[doc(alias = "ZookeeperPropertySource")]
    pub async fn subscribe_tree(client: &Client, path: impl AsRef<str>) -> Result<Self> {
        let cache = Cache::builder(client, path).start().await?;
        let root = cache.root().to_owned();
        let entry = Arc::new(ConfigEntry::missing(&root));
        let decoder = TreeDecoder { entry, decoded: Snapshot::default(), log: StatusLog::new(client) };
        Subscription::start(client, &root, vec![cache], decoder).await.map(Self)
    }
}

struct TreeDecoder<T> {
    entry: Arc<ConfigEntry<T>>,
    decoded: Snapshot,
    log: StatusLog,
}

/// Whether the node has children that are keys, or parents of keys.
fn has_keys_below(snapshot: &Snapshot, path: &str) -> bool {
    snapshot.children(path).any(|child| !is_helper(child.path()))
}

/// Fills a `T` from the nodes below `root`.
fn decode_tree<T: DeserializeOwned>(snapshot: &Snapshot, root: &str) -> Result<T, Invalid> {
    let mut pairs = Vec::new();
    for node in snapshot.iter().filter(|node| node.path() != root && !is_helper(node.path())) {
        // An empty parent is no key, but an empty leaf is one with empty text.
        if node.data.is_empty() && has_keys_below(snapshot, node.path()) {
            continue;
        }
        let key = path::relative_to(node.path(), root)
            .unwrap_or_default()
            .trim_start_matches('/')
            .replace('/', ".");
        let text = run_decoder(|| Ok(to_text(&node.data)?)).map_err(|failure| failure.at(node.path()))?;
        pairs.push((key, text, None));
    }
    let value = run_decoder(|| Ok(bind(&[Some(&Document::flat(pairs)?)]).map_err(FormatError::from)?));
    value.map_err(|failure| failure.at(root))
}

impl<T: DeserializeOwned + Send + Sync + 'static> TreeDecoder<T> {
    fn read(&self, snapshot: &Snapshot) -> (Option<Arc<T>>, ConfigStatus) {
        let root = self.entry.path();
        let last_good = self.entry.value().cloned();
        // A key that cannot be read may override a default, so the others do not make a value without it.
        if let Some((_, error)) = snapshot.unreadable().find(|(path, _)| !is_helper(path)) {
            return (last_good, ConfigStatus::Unreadable(error.clone().into()));
        }
        if !has_keys_below(snapshot, root) {
            return (None, if snapshot.is_empty() { ConfigStatus::Missing } else { ConfigStatus::Empty });
        }
        match decode_tree(snapshot, root) {
            Ok(value) => (Some(Arc::new(value)), ConfigStatus::Valid),
            Err(invalid) => (last_good, ConfigStatus::Invalid(invalid.error)),
        }
    }
}

impl<T: DeserializeOwned + Send + Sync + 'static> Decoder for TreeDecoder<T> {
    type State = ConfigState<T>;

    fn update(&mut self, snapshots: &[Snapshot]) -> bool {
        let older = std::mem::replace(&mut self.decoded, snapshots[0].clone());
        if self.decoded.paths_changed_since(&older).iter().all(|path| is_helper(path)) {
            return false;
        }
        let (value, status) = self.read(&self.decoded);
        let entry = ConfigEntry::merged(self.entry.path(), value, status);
        self.log.report(entry.path(), self.entry.condition(), entry.condition());
        self.entry = Arc::new(entry);
        true
    }

    fn state(&self) -> ConfigState<T> {
        ConfigState::new(self.entry.clone())
    }
}
