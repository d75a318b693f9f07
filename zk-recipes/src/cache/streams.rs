//! The streams of a cache. Each subscriber keeps its last snapshot and computes the difference itself, so the
//! cache does nothing for it but wake it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::stream::{self, BoxStream, FusedStream, Stream, StreamExt};
use tokio::sync::watch;

use super::event::CacheEvent;
use super::publisher::Published;
use super::snapshot::Snapshot;

/// The snapshot at the time of [`Cache::snapshots`](crate::Cache::snapshots), then the latest one whenever content
/// or staleness has changed. It ends after the last, stale one of a cache that stops.
#[must_use = "streams do nothing unless polled"]
pub struct Snapshots(stream::Fuse<BoxStream<'static, Snapshot>>);

impl Snapshots {
    pub(super) fn new(receiver: watch::Receiver<Published>) -> Self {
        let first = receiver.borrow().snapshot.clone();
        let later = stream::unfold((receiver, first.serial()), async |(mut receiver, seen)| {
            let is_news = |published: &Published| published.snapshot.serial() != seen;
            let snapshot = receiver.wait_for(is_news).await.ok()?.snapshot.clone();
            let seen = snapshot.serial();
            Some((snapshot, (receiver, seen)))
        });
        Self(stream::iter([first]).chain(later).boxed().fuse())
    }
}

impl Stream for Snapshots {
    type Item = Snapshot;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Snapshot>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Snapshots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshots").finish_non_exhaustive()
    }
}

/// What a cache holds now, then every change, with no gap; from [`Cache::subscribe`](crate::Cache::subscribe).
///
/// Changes that come faster than they are read are merged. Among those reported together, deletions come first,
/// children before parents, and then the rest, parents before children. The stream ends when the cache stops.
#[must_use = "streams do nothing unless polled"]
pub struct CacheEvents {
    snapshots: Snapshots,
    /// The snapshot that the subscriber knows once it has read `ready`.
    delivered: Snapshot,
    ready: std::vec::IntoIter<CacheEvent>,
    /// A node whose own changes are left out.
    hidden: Option<String>,
}

impl CacheEvents {
    pub(super) fn new(snapshots: Snapshots, hidden: Option<String>) -> Self {
        Self { snapshots, delivered: Snapshot::default(), ready: Vec::new().into_iter(), hidden }
    }

    fn advance_to(&mut self, snapshot: Snapshot) {
        let mut events = snapshot.changes_since(&self.delivered);
        if let Some(hidden) = &self.hidden {
            events.retain(|event| {
                event.path() != Some(hidden) || matches!(event, CacheEvent::Unreadable { .. })
            });
        }
        let was_stale = self.delivered.is_loaded() && self.delivered.is_stale();
        if !self.delivered.is_loaded() {
            events.push(CacheEvent::Loaded);
        }
        match (was_stale, snapshot.is_stale()) {
            (false, true) => events.push(CacheEvent::Stale),
            (true, false) => events.push(CacheEvent::InStep),
            (false, false)
                if self.delivered.is_loaded() && self.delivered.outages() != snapshot.outages() =>
            {
                events.insert(0, CacheEvent::Stale);
                events.push(CacheEvent::InStep);
            }
            _ => {}
        }
        self.delivered = snapshot;
        self.ready = events.into_iter();
    }
}

impl Stream for CacheEvents {
    type Item = CacheEvent;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<CacheEvent>> {
        loop {
            if let Some(event) = self.ready.next() {
                return Poll::Ready(Some(event));
            }
            self.ready = Vec::new().into_iter();
            match ready!(self.snapshots.poll_next_unpin(cx)) {
                Some(snapshot) if snapshot.is_loaded() => self.advance_to(snapshot),
                Some(_) => {}
                None => return Poll::Ready(None),
            }
        }
    }
}

impl FusedStream for CacheEvents {
    fn is_terminated(&self) -> bool {
        self.snapshots.0.is_terminated()
    }
}

impl fmt::Debug for CacheEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheEvents").field("ready", &self.ready.len()).finish_non_exhaustive()
    }
}
