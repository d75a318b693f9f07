//! A config that is merged from several nodes.

use std::sync::Arc;

use futures::future::try_join_all;
use serde::de::DeserializeOwned;
use zk_client::{Client, ErrorKind};

use super::decoding::Decoder;
use super::entry::{ConfigEntry, ConfigStatus, FollowedNode, Invalid, run_decoder};
use super::format::binding::bind;
use super::format::document::Document;
use super::format::error::FormatError;
use super::format::text::FromFn;
use super::format::{Cause, Mergeable};
use super::node::{Config, ConfigState};
use super::status_log::{Condition, StatusLog};
use super::subscription::Subscription;
use crate::cache::{Cache, Snapshot};
use crate::error::Result;

const MAX_LAYERS: usize = 32;

impl<T: DeserializeOwned + Send + Sync + 'static> Config<T> {
    /// Subscribes to up to 32 nodes and merges them in order, so that later ones override earlier ones. Tables are
    /// merged key by key. A list or a single value is replaced whole.
    ///
    /// A layer that is missing or empty is skipped. A layer is bad if it does not parse, or if the merged value
    /// does not fit `T` with it. Its last good content then stays in use, and the other layers are still followed.
    /// If a layer is bad at the start, there is no value, and [`require`](ConfigEntry::require) names the layer.
    ///
    /// The state has the last layer's path, and no stat or version. Needs one of the features `json`, `toml`,
    /// `yaml` and `properties`.
    ///
    /// ```
    /// # #[cfg(not(feature = "yaml"))] fn main() {}
    /// # #[cfg(feature = "yaml")]
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let server = zk_testserver::TestServer::start().await?;
    /// # let client = zk_client::Client::connect(server.connect_string()).await?;
    /// use zk_recipes::{Config, format::Yaml};
    ///
    /// #[derive(serde::Deserialize)]
    /// struct Settings {
    ///     host: String,
    ///     workers: u32,
    /// }
    ///
    /// client.create().for_path("/app", "host: db1\nworkers: 4").await?;
    /// client.create().for_path("/pod-1", "workers: 16").await?;
    /// let config = Config::<Settings>::subscribe_layers(&client, ["/app", "/pod-1"], Yaml).await?;
    /// let settings = config.state().require()?;
    /// assert_eq!((settings.host.as_str(), settings.workers), ("db1", 16));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Fails if there are no paths or too many, and otherwise as [`subscribe`](Self::subscribe) does for any layer.
    ///
    /// # Cancel safety
    /// Dropping the future removes the watches.
    pub async fn subscribe_layers(
        client: &Client,
        paths: impl IntoIterator<Item = impl AsRef<str>>,
        format: impl Mergeable<T>,
    ) -> Result<Self> {
        let paths: Vec<String> =
            paths.into_iter().take(MAX_LAYERS + 1).map(|path| path.as_ref().into()).collect();
        let Some(last) = paths.last().filter(|_| paths.len() <= MAX_LAYERS) else {
            let cause = ErrorKind::InvalidArgument(format!("a config needs from 1 to {MAX_LAYERS} layers"));
            return Err(zk_client::Error::new("config", None, cause).into());
        };
        let mut starts = Vec::new();
        let mut layers = Vec::new();
        for path in &paths {
            starts.push(Cache::builder(client, path).single_node().ignoring_deeper_children().start());
            layers.push(Layer {
                node: FollowedNode::new(path),
                in_use: None,
                misfit: None,
                logged: Condition::Missing,
            });
        }
        let caches = try_join_all(starts).await?;
        let merged = Arc::new(ConfigEntry::missing(last));
        let decoder = LayersDecoder { format: Arc::new(format), layers, merged, log: StatusLog::new(client) };
        Subscription::start(client, last, caches, decoder).await.map(Self)
    }
}

struct Layer {
    /// What the node holds now.
    node: FollowedNode<Document>,
    /// The last good content, which is part of the merged value.
    in_use: Option<Arc<Document>>,
    /// Why the node's content, although it parses, is not in use.
    misfit: Option<Invalid>,
    logged: Condition,
}

impl Layer {
    /// Returns the content that should be in use: the node's, unless that cannot be read or parsed.
    fn wanted(&self) -> Option<&Arc<Document>> {
        if self.node.entry.error().is_some() { self.in_use.as_ref() } else { self.node.entry.value() }
    }

    fn is_up_to_date(&self) -> bool {
        self.wanted().map(Arc::as_ptr) == self.in_use.as_ref().map(Arc::as_ptr)
    }

    fn accept(&mut self) {
        self.in_use = self.wanted().cloned();
        self.misfit = None;
    }

    fn condition(&self) -> Condition {
        match &self.misfit {
            Some(misfit) => Condition::Invalid {
                version: self.node.entry.stat().map(|stat| stat.version),
                line: misfit.line,
            },
            None => self.node.entry.condition(),
        }
    }
}

struct LayersDecoder<T, F> {
    format: Arc<F>,
    layers: Vec<Layer>,
    merged: Arc<ConfigEntry<T>>,
    log: StatusLog,
}

impl<T: DeserializeOwned, F: Mergeable<T>> LayersDecoder<T, F> {
    /// Merges the wanted content of the layers for which `is_tried` holds with what is in use of the others.
    /// An error comes with the index of the layer that it names: the one with the faulty key, or else `suspect`.
    fn merge(
        &self,
        is_tried: impl Fn(usize) -> bool,
        suspect: usize,
    ) -> Result<Option<Arc<T>>, (usize, Invalid)> {
        let mut documents = Vec::new();
        for (index, layer) in self.layers.iter().enumerate() {
            let document = if is_tried(index) { layer.wanted() } else { layer.in_use.as_ref() };
            documents.push(document.map(Arc::as_ref));
        }
        if documents.iter().all(Option::is_none) {
            return Ok(None);
        }
        let mut culprit = suspect;
        let merged = run_decoder(|| {
            let value = bind(&documents).map_err(|error| {
                culprit = error.layer().unwrap_or(suspect);
                Cause::from(FormatError::from(error))
            })?;
            self.format.check(&value)?;
            Ok(Some(Arc::new(value)))
        });
        merged.map_err(|failure| (culprit, failure.at(self.layers[culprit].node.entry.path())))
    }

    /// Puts as many layers into use as fit together, and returns the merged value.
    fn merge_what_fits(&mut self) -> Option<Arc<T>> {
        let mut value = self.merged.value().cloned();
        for layer in &mut self.layers {
            layer.misfit = None;
        }
        // Without a last good value to fall back on, a layer that is left out could hold settings that matter.
        if value.is_none() && self.layers.iter().any(|layer| layer.node.entry.error().is_some()) {
            return None;
        }
        let Some(last_changed) = self.layers.iter().rposition(|layer| !layer.is_up_to_date()) else {
            return value;
        };
        match self.merge(|_| true, last_changed) {
            Ok(merged) => {
                for layer in &mut self.layers {
                    layer.accept();
                }
                return merged;
            }
            Err((culprit, misfit)) if value.is_none() => {
                self.layers[culprit].misfit = Some(misfit);
                return None;
            }
            Err(_) => {}
        }
        // A layer that is accepted can make an earlier one fit, so each success starts the search again.
        let mut index = 0;
        while index < self.layers.len() {
            if !self.layers[index].is_up_to_date() {
                match self.merge(|tried| tried == index, index) {
                    Ok(merged) => {
                        value = merged;
                        self.layers[index].accept();
                        index = 0;
                        continue;
                    }
                    Err((_, misfit)) => self.layers[index].misfit = Some(misfit),
                }
            }
            index += 1;
        }
        value
    }

    /// Returns the worst status among the layers.
    fn status(&self, has_value: bool) -> ConfigStatus {
        let entries = || self.layers.iter().map(|layer| &layer.node.entry);
        let misfit = self.layers.iter().find_map(|layer| Some(&layer.misfit.as_ref()?.error));
        if let Some(error) = entries().find_map(|entry| entry.why_unreadable()) {
            ConfigStatus::Unreadable(error.clone())
        } else if let Some(error) = entries().find_map(|entry| entry.error()).or(misfit) {
            ConfigStatus::Invalid(error.clone())
        } else if has_value {
            ConfigStatus::Valid
        } else if entries().any(|entry| entry.stat().is_some()) {
            ConfigStatus::Empty
        } else {
            ConfigStatus::Missing
        }
    }
}

impl<T: DeserializeOwned + Send + Sync + 'static, F: Mergeable<T>> Decoder for LayersDecoder<T, F> {
    type State = ConfigState<T>;

    fn update(&mut self, snapshots: &[Snapshot]) -> bool {
        let format = self.format.clone();
        let parser = FromFn(move |data: &[u8]| format.parse(data));
        let mut has_changed = false;
        for (layer, snapshot) in self.layers.iter_mut().zip(snapshots) {
            has_changed |= layer.node.update(&parser, snapshot);
        }
        if !has_changed {
            return false;
        }
        let value = self.merge_what_fits();
        let status = self.status(value.is_some());
        self.merged = Arc::new(ConfigEntry::merged(self.merged.path(), value, status));
        for layer in &mut self.layers {
            let condition = layer.condition();
            self.log.report(layer.node.entry.path(), layer.logged, condition);
            layer.logged = condition;
        }
        true
    }

    fn state(&self) -> ConfigState<T> {
        ConfigState::new(self.merged.clone())
    }
}
