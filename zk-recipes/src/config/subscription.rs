//! A cache with a task that decodes its snapshots, as they come, so that the last good value is kept even while
//! nobody reads.

use std::collections::BTreeSet;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::stream::{self, BoxStream, Stream, StreamExt};
use tokio::sync::watch;
use zk_client::ErrorKind;

use crate::{Cache, Error, Result, Snapshot};

struct Decoded<S> {
    state: S,
    /// Grows when the state changes.
    revision: u64,
    /// That of the latest snapshot that the state stands for.
    serial: u64,
}

#[derive(Clone)]
pub(super) struct Subscription<S> {
    pub(super) cache: Cache,
    decoded: watch::Receiver<Decoded<S>>,
    seen: u64,
}

impl<S: Clone + Send + Sync + 'static> Subscription<S> {
    /// `state` is decoded from `known`. `next` is given the state, a later snapshot and the paths that changed, and
    /// returns the new state if there is one.
    pub(super) fn start(
        cache: Cache,
        mut known: Snapshot,
        mut state: S,
        next: impl Fn(&S, &Snapshot, BTreeSet<String>) -> Option<S> + Send + 'static,
    ) -> Self {
        let (mut snapshots, mut revision) = (cache.snapshots(), 0);
        let (sender, decoded) =
            watch::channel(Decoded { state: state.clone(), revision, serial: known.serial() });
        // It ends with the cache, which it does not keep alive.
        tokio::spawn(async move {
            while let Some(snapshot) = snapshots.next().await {
                if let Some(changed) = next(&state, &snapshot, snapshot.paths_changed_since(&known)) {
                    (state, revision) = (changed, revision + 1);
                }
                sender.send_replace(Decoded { state: state.clone(), revision, serial: snapshot.serial() });
                known = snapshot;
            }
        });
        Self { cache, decoded, seen: 0 }
    }

    pub(super) fn state(&self) -> S {
        self.decoded.borrow().state.clone()
    }

    /// The task ends before the cache only if a value's destructor panics.
    pub(super) fn is_cut_off(&self) -> bool {
        self.cache.is_stale() || self.decoded.has_changed().is_err()
    }

    fn stopped(&self) -> Error {
        let cause = self.cache.snapshot().stale_cause().cloned();
        cause
            .unwrap_or_else(|| zk_client::Error::new("config", Some(self.cache.root()), ErrorKind::Closed))
            .into()
    }

    pub(super) async fn changed(&mut self) -> Result<S> {
        let news = self.decoded.wait_for(|decoded| decoded.revision != self.seen).await;
        let news = news.map(|decoded| (decoded.state.clone(), decoded.revision));
        let (state, revision) = news.map_err(|_| self.stopped())?;
        self.seen = revision;
        Ok(state)
    }

    pub(super) async fn sync(&self) -> Result<()> {
        self.cache.sync().await?;
        let (mut decoded, serial) = (self.decoded.clone(), self.cache.snapshot().serial());
        decoded.wait_for(|decoded| decoded.serial >= serial).await.map(drop).map_err(|_| self.stopped())
    }

    pub(super) fn stream(&self) -> ConfigStream<S> {
        let decoded = self.decoded.borrow();
        let later = stream::unfold(Self { seen: decoded.revision, ..self.clone() }, async |mut own| {
            Some((own.changed().await.ok()?, own))
        });
        ConfigStream(stream::iter([decoded.state.clone()]).chain(later).fuse().boxed())
    }
}

/// The state of a [`Config`](crate::Config) or [`ConfigFolder`](crate::ConfigFolder) now, then the latest one
/// after each change. It keeps the subscription alive, and ends, after a stale state, when the client closes.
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
            /// Whether changes may be going unnoticed; see [`Cache::is_stale`](crate::Cache::is_stale).
            /// It is also true while the subscribed path, or a child whose last value is served, is unreadable.
            pub fn is_stale(&self) -> bool {
                self.0.is_cut_off() || self.0.state().is_stale()
            }

            /// Waits for a state that this method has not returned yet: a write, good or bad, a deletion, or a
            /// change in staleness. Changes in between are merged. Fails once the client has closed.
            ///
            /// # Cancel safety
            /// Dropping the future loses no change.
            pub async fn changed(&mut self) -> Result<$state<T>> {
                self.0.changed().await
            }

            /// The state now, then the latest one after each change.
            pub fn stream(&self) -> ConfigStream<$state<T>> {
                self.0.stream()
            }

            /// Waits until every write that was acknowledged before the call shows here; see
            /// [`Cache::sync`](crate::Cache::sync).
            ///
            /// # Cancel safety
            /// Dropping the future has no effect.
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
                f.debug_struct(stringify!($handle))
                    .field("path", &self.0.cache.root())
                    .finish_non_exhaustive()
            }
        }
    };
}

pub(super) use subscription_methods;
