//! What passes between a cache's handles and its task.

use std::sync::Arc;

use tokio::sync::watch;
use zk_client::{Client, Contact, Error, ErrorKind, RecipeExt};

use super::content::Content;
use super::snapshot::{Snapshot, Version};
use crate::telemetry::{self, Counted, warn_limited};

/// What the handles have asked for, as counts that only grow.
#[derive(Clone, Copy, Default)]
pub(super) struct SyncRequests {
    /// All requests. Each is met once the changes that were reported before it have been read.
    pub(super) total: u64,
    /// Those that also recheck every node.
    pub(super) rechecks: u64,
    /// Those that also read and list every node.
    pub(super) reloads: u64,
}

/// What a cache rests on when it says that it is in sync.
#[derive(Clone)]
pub(super) struct Freshness {
    /// The client's count of connections. Events are lost between one connection and the next.
    pub(super) connections: u64,
    /// Ends when the server has not answered for too long, or with the quorum check, when the quorum has not.
    pub(super) contact: Contact,
}

/// What the handles see.
#[derive(Clone, Default)]
pub(super) struct Published {
    pub(super) snapshot: Snapshot,
    /// How many sync requests the snapshot meets.
    pub(super) synced: u64,
    pub(super) stopped: Option<Error>,
    freshness: Option<Freshness>,
    /// Counts the cache as stale, also after a fault has stopped its task.
    stale_gauge: Option<Arc<Counted>>,
}

impl Published {
    /// Looks at the connection and the clock, so it is right before the task has noticed, as after a pause.
    pub(super) fn is_stale(&self, client: &Client) -> bool {
        let Some(freshness) = &self.freshness else { return true };
        let status = client.status();
        let is_same_connection = status.is_connected() && status.connections == freshness.connections;
        self.snapshot.is_stale() || !is_same_connection || !freshness.contact.is_valid()
    }

    fn mark_stale(&mut self, cause: Error) {
        self.set_snapshot(self.snapshot.0.content.clone(), self.snapshot.is_loaded(), Some(cause));
    }

    /// Makes a new snapshot, unless it would say the same as the last.
    fn set_snapshot(&mut self, content: Content, loaded: bool, stale: Option<Error>) {
        let old = &self.snapshot.0;
        let is_same = old.content.is_same_version(&content)
            && old.loaded == loaded
            && old.stale.as_ref().map(Error::kind) == stale.as_ref().map(Error::kind);
        if !is_same {
            let outages = old.outages + u64::from(old.stale.is_none() && stale.is_some());
            self.snapshot =
                Snapshot(Arc::new(Version { content, loaded, stale, outages, serial: old.serial + 1 }));
        }
    }
}

/// The task's end of the channel. However the task ends, the cache is left stale and stopped.
pub(super) struct Publisher {
    client: Client,
    root: String,
    published: watch::Sender<Published>,
    pub(super) stop_reason: Error,
}

impl Publisher {
    pub(super) fn new(client: Client, root: &str) -> (Self, watch::Receiver<Published>) {
        let (published, receiver) = watch::channel(Published::default());
        let stop_reason = Error::new("cache", Some(root), ErrorKind::Closed);
        (Self { client, root: root.to_owned(), published, stop_reason }, receiver)
    }

    /// Publishes what a round has read. `freshness` is an error if the cache is stale all the same.
    pub(super) fn publish(&self, content: &Content, freshness: Result<Freshness, Error>, synced: u64) {
        self.update(|next| {
            let stale = freshness.as_ref().err().or_else(|| content.failure()).cloned();
            next.set_snapshot(content.clone(), true, stale);
            next.freshness = freshness.ok();
            next.synced = synced;
        });
    }

    pub(super) fn mark_stale(&self, cause: Error) {
        self.update(|next| next.mark_stale(cause));
    }

    /// Changes a copy, so that nothing is logged or freed under the lock that readers take.
    fn update(&self, change: impl FnOnce(&mut Published)) {
        let mut next = self.published.borrow().clone();
        change(&mut next);
        self.report_staleness(&mut next);
        self.published.send_replace(next);
    }

    /// Logs and counts the start and the end of an outage. A cache that was closed on purpose is no outage.
    fn report_staleness(&self, next: &mut Published) {
        let cause = next.snapshot.stale_cause().filter(|cause| *cause.kind() != ErrorKind::Closed);
        match (cause.cloned(), &next.stale_gauge) {
            (Some(cause), None) => {
                next.stale_gauge = Some(Arc::new(telemetry::cache_stale()));
                let path = self.root.clone();
                warn_limited!(&self.client, "cache is stale", ?path, %cause);
            }
            (None, Some(_)) => {
                next.stale_gauge = None;
                if next.stopped.is_none()
                    && telemetry::admit(&self.client, "cache is in sync again").is_some()
                {
                    let path = self.root.clone();
                    self.client.report(move || tracing::info!(?path, "cache is in sync again"));
                }
            }
            _ => {}
        }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.update(|next| {
            next.mark_stale(self.stop_reason.clone());
            next.stopped = Some(self.stop_reason.clone());
        });
    }
}
