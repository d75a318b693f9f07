//! What the handles of all kinds of config have in common.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::try_join_all;
use futures::stream::{self, BoxStream, Stream, StreamExt};
use tokio::sync::watch;
use zk_client::{Client, ErrorKind, RecipeExt};

use super::decoding::{self, Decoded, Decoder, State};
use crate::cache::Cache;
use crate::error::{Error, Result};

/// One or more caches, and the state that is decoded from them.
#[derive(Clone)]
pub(super) struct Subscription<S> {
    client: Client,
    pub(super) path: Arc<str>,
    caches: Arc<[Cache]>,
    decoded: watch::Receiver<Decoded<S>>,
    /// The revision that `changed` last returned.
    seen: u64,
}

impl<S: State> Subscription<S> {
    /// Decodes the first state from loaded caches. `path` names the subscription in errors and logs.
    pub(super) async fn start(
        client: &Client,
        path: &str,
        caches: Vec<Cache>,
        decoder: impl Decoder<State = S>,
    ) -> Result<Self> {
        let decoded = decoding::start(client, path, &caches, decoder).await?;
        Ok(Self {
            client: client.for_background(),
            path: path.into(),
            caches: caches.into(),
            decoded,
            seen: 0,
        })
    }

    pub(super) fn state(&self) -> S {
        self.decoded.borrow().state.clone()
    }

    pub(super) fn is_stale(&self) -> bool {
        // The caches are asked first: one that has recovered since then shows in its count of outages.
        if self.caches.iter().any(Cache::is_stale) || self.decoded.has_changed().is_err() {
            return true;
        }
        let decoded = self.decoded.borrow();
        let mut pairs = self.caches.iter().zip(&decoded.snapshots);
        decoded.state.is_stale() || pairs.any(|(cache, used)| cache.snapshot().outages() != used.outages())
    }

    /// Returns why the task has ended.
    fn stop_reason(&self) -> Error {
        let of_cache = self.caches.iter().find_map(|cache| cache.snapshot().stale_cause().cloned());
        let reason = of_cache.map(Error::from).or_else(|| self.decoded.borrow().fault.clone());
        reason.unwrap_or_else(|| zk_client::Error::new("config", Some(&self.path), ErrorKind::Closed).into())
    }

    pub(super) async fn changed(&mut self) -> Result<S> {
        let news = self.decoded.wait_for(|decoded| decoded.revision != self.seen).await;
        let news = news.map(|decoded| (decoded.state.clone(), decoded.revision));
        let (state, revision) = news.map_err(|_| self.stop_reason())?;
        self.seen = revision;
        Ok(state)
    }

    pub(super) async fn sync(&self) -> Result<()> {
        // Servers report no write to a node that may no longer be read, so every node is read again.
        try_join_all(self.caches.iter().map(Cache::sync_and_recheck)).await?;
        let serials: Vec<u64> = self.caches.iter().map(|cache| cache.snapshot().serial()).collect();
        let mut receiver = self.decoded.clone();
        let is_decoded = |decoded: &Decoded<S>| {
            decoded.snapshots.iter().zip(&serials).all(|(used, wanted)| used.serial() >= *wanted)
        };
        let decoded = async { receiver.wait_for(is_decoded).await.map(|decoded| decoded.state.clone()) };
        let state =
            self.client.wait_for("sync", &self.path, decoded).await?.map_err(|_| self.stop_reason())?;
        match state.why_unreadable() {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    pub(super) fn stream(&self) -> ConfigStream<S> {
        let mut own = self.clone();
        let decoded = self.decoded.borrow();
        own.seen = decoded.revision;
        let later = stream::unfold(own, async |mut own| Some((own.changed().await.ok()?, own)));
        ConfigStream(stream::iter([decoded.state.clone()]).chain(later).fuse().boxed())
    }
}

/// The state of a [`Config`](crate::Config) or [`ConfigFolder`](crate::ConfigFolder) now, then the latest one
/// after each change. It keeps the subscription alive. When the client closes, it gives a stale state and ends.
#[must_use = "streams do nothing unless polled"]
pub struct ConfigStream<S>(BoxStream<'static, S>);

impl<S> Stream for ConfigStream<S> {
    type Item = S;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S>> {
        self.0.poll_next_unpin(cx)
    }
}

impl<S> fmt::Debug for ConfigStream<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfigStream").finish_non_exhaustive()
    }
}

/// The methods that the handles on a node and on a folder have in common.
macro_rules! subscription_methods {
    ($handle:ident, $state:ident) => {
        impl<T: Send + Sync + 'static> $handle<T> {
            /// Returns whether changes may be going unnoticed; see [`Cache::is_stale`](crate::Cache::is_stale).
            ///
            /// It is also true while a node whose last value is served may not be read, and while a decoder has
            /// been running for more than a second.
            pub fn is_stale(&self) -> bool {
                self.0.is_stale()
            }

            /// Waits for a state that this method has not returned yet: a write, good or bad, a deletion, or a
            /// change in staleness. Changes in between are merged.
            ///
            /// # Errors
            /// Fails once the client has closed.
            ///
            /// # Cancel safety
            /// Dropping the future loses no change.
            pub async fn changed(&mut self) -> Result<$state<T>> {
                self.0.changed().await
            }

            /// Returns a stream of the state now, then of the latest one after each change.
            pub fn stream(&self) -> ConfigStream<$state<T>> {
                self.0.stream()
            }

            /// Waits until every write that was acknowledged before the call shows here. It reads each node of the
            /// subscription again, since servers do not report a changed ACL.
            ///
            /// # Errors
            /// Fails with `NoAuth` if a node whose last value is served may no longer be read, and otherwise as
            /// [`Cache::sync`](crate::Cache::sync) does. A bad value is no error, but a state.
            ///
            /// # Cancel safety
            /// If the future is dropped, the nodes may still be read.
            pub async fn sync(&self) -> Result<()> {
                self.0.sync().await
            }
        }

        impl<T> Clone for $handle<T> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<T> std::fmt::Debug for $handle<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($handle)).field("path", &self.0.path).finish_non_exhaustive()
            }
        }
    };
}

pub(super) use subscription_methods;
