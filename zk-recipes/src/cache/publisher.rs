//! What passes between a cache's handles and its task.

use std::sync::Arc;

use tokio::sync::watch;
use zk_client::{Client, Error, ErrorKind, SessionLease};

use super::Snapshot;
use super::content::Content;
use super::snapshot::Version;

/// What the handles have asked for, as counts that only grow.
#[derive(Clone, Copy, Default)]
pub(super) struct SyncRequests {
    pub(super) catch_ups: u64,
    /// Those catch-ups that read every node again.
    pub(super) refreshes: u64,
}

/// What being in step rests on.
#[derive(Clone)]
pub(super) struct Freshness {
    pub(super) connections: u64,
    /// A server that is cut off from its quorum still answers pings and reads, but renews no lease.
    pub(super) lease: SessionLease,
}

#[derive(Clone, Default)]
pub(super) struct Published {
    pub(super) snapshot: Snapshot,
    /// How many catch-ups the snapshot satisfies.
    pub(super) caught_up: u64,
    pub(super) stopped: Option<Error>,
    freshness: Option<Freshness>,
}

impl Published {
    /// Looks at the connection and the clock, so it is right before the task has noticed, as after a pause.
    pub(super) fn is_stale(&self, client: &Client) -> bool {
        let status = client.status();
        let holds = |freshness: &Freshness| {
            status.is_connected() && status.connections == freshness.connections && freshness.lease.is_valid()
        };
        self.snapshot.is_stale() || !self.freshness.as_ref().is_some_and(holds)
    }

    fn mark_stale(&mut self, cause: Error) {
        self.replace(self.snapshot.0.content.clone(), self.snapshot.is_loaded(), Some(cause));
    }

    fn replace(&mut self, content: Content, loaded: bool, stale: Option<Error>) {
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

/// The task's end. However the task ends, by a filter's panic too, the cache is left stale and stopped.
pub(super) struct Publisher {
    published: watch::Sender<Published>,
    pub(super) stop_reason: Error,
}

impl Publisher {
    pub(super) fn new(root: &str) -> (Self, watch::Receiver<Published>) {
        let (published, receiver) = watch::channel(Published::default());
        (Self { published, stop_reason: Error::new("cache", Some(root), ErrorKind::Closed) }, receiver)
    }

    pub(super) fn publish(&self, content: &Content, freshness: Result<Freshness, Error>, caught_up: u64) {
        let mut next = self.published.borrow().clone();
        let stale = freshness.as_ref().err().or_else(|| content.shortfall());
        next.replace(content.clone(), true, stale.cloned());
        (next.freshness, next.caught_up) = (freshness.ok(), caught_up);
        // The old content is freed here, outside the lock that readers take.
        self.published.send_replace(next);
    }

    pub(super) fn mark_stale(&self, cause: Error) {
        self.published.send_modify(|published| published.mark_stale(cause));
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.published.send_modify(|published| {
            published.mark_stale(self.stop_reason.clone());
            published.stopped = Some(self.stop_reason.clone());
        });
    }
}
