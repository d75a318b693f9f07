//! The task behind a cache. It sets one watch, and then works in rounds: it reads what has changed, and publishes.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use tokio::sync::watch;
use zk_client::{
    Client, ConnectionState, ContactKeeper, Error, ErrorCode, ErrorKind, LeaseEnd, RecipeExt, Result,
    RetryPolicy,
};

use super::dirty_paths::DirtyPaths;
use super::publisher::{Freshness, Publisher, SyncRequests};
use super::reader::{Job, Reader, Reason};
use super::recheck::Rechecks;
use super::selection::Selection;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Engine {
    client: Client,
    selection: Arc<Selection>,
    reader: Reader,
    rechecks: Rechecks,
    publisher: Publisher,
    sync_requests: watch::Receiver<SyncRequests>,
    contact_keeper: ContactKeeper,
    /// Failures since the last round that was finished.
    consecutive_failures: u32,
}

/// What one round reads.
enum Round {
    /// Every node and every listing.
    Reload,
    /// The paths that have changed, and then every node that is known.
    RecheckAll(Vec<Job>),
    /// The paths that have changed, and then those of a recheck, if one is due.
    Changes(Vec<Job>, Vec<String>),
}

impl Round {
    async fn read(self, reader: &mut Reader) -> Result<()> {
        match self {
            Self::Reload => reader.read_all(Reason::Reload).await,
            Self::RecheckAll(changes) => {
                reader.read_changes(changes).await?;
                reader.read_all(Reason::Recheck).await
            }
            Self::Changes(changes, rechecked) => {
                reader.read_changes(changes).await?;
                reader.read(&mut rechecked.into_iter().map(|path| (path, Reason::Recheck))).await
            }
        }
    }
}

/// Whether the contact has ended. On a read-only server there is none that could end.
fn has_lost_contact(freshness: &Result<Freshness>) -> bool {
    freshness.as_ref().is_ok_and(|freshness| !freshness.contact.is_valid())
}

/// Waits for the contact to end, and returns why it has.
async fn contact_lost(freshness: &Result<Freshness>, root: &str) -> Error {
    let Ok(freshness) = freshness else { return pending().await };
    let cause = match freshness.contact.ended().await {
        LeaseEnd::Closed => ErrorKind::Closed,
        LeaseEnd::SessionLost => ErrorKind::NotConnected("the session has ended".into()),
        _ => ErrorKind::NotConnected("the ensemble has not answered in time".into()),
    };
    Error::new("cache", Some(root), cause)
}

fn too_slow(root: &str) -> Error {
    Error::new("read changes for the cache", Some(root), ErrorKind::Timeout)
}

impl Engine {
    /// `most_nodes` is raised to the number of nodes as they are read.
    pub(super) fn new(
        client: &Client,
        selection: Selection,
        recheck_interval: Option<Duration>,
        publisher: Publisher,
        sync_requests: watch::Receiver<SyncRequests>,
        most_nodes: Arc<AtomicUsize>,
    ) -> Self {
        // A failed read is not retried, since the cache must first say that it is stale.
        let client = client.with_timeout(client.session_timeout()).with_retry_policy(RetryPolicy::none());
        let selection = Arc::new(selection);
        Self {
            // Reads have no deadline, or a load on a slow link would start again and again. A slow round makes
            // the cache stale instead.
            reader: Reader::new(client.with_timeout(Duration::MAX), selection.clone(), most_nodes),
            rechecks: Rechecks::new(client.clone(), selection.clone(), recheck_interval),
            contact_keeper: client.contact_keeper(),
            consecutive_failures: 0,
            client,
            selection,
            publisher,
            sync_requests,
        }
    }

    pub(super) async fn run(mut self) {
        let Err(error) = self.follow().await;
        self.publisher.stop_reason = error.clone();
        if !error.is_closed() {
            self.client.report(move || tracing::error!(%error, "a cache has stopped"));
        }
    }

    async fn follow(&mut self) -> Result<Infallible> {
        let mut dirty = loop {
            let watch = self.client.watch();
            let watch = if self.selection.max_depth == 0 { watch } else { watch.recursive() };
            match watch.for_path(&self.selection.root).await {
                Ok(events) => break DirtyPaths::new(events, self.selection.clone()),
                Err(error) => self.recover_from(error).await?,
            }
        };
        loop {
            dirty.restart().await?;
            let Err(error) = self.keep_in_sync(&mut dirty).await;
            self.recover_from(error).await?;
        }
    }

    /// Marks the cache stale and pauses, except after the first failure. Returns an error that will not pass.
    async fn recover_from(&mut self, error: Error) -> Result<()> {
        if !error.is_transient() {
            return Err(error);
        }
        self.publisher.mark_stale(error);
        let schedule = RetryPolicy::bounded_exponential_backoff(FIRST_PAUSE, LONGEST_PAUSE, u32::MAX);
        if let Some(retries) = self.consecutive_failures.checked_sub(1) {
            self.client.sleep(schedule.next_delay(retries, Duration::ZERO).unwrap_or(LONGEST_PAUSE)).await;
        }
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        Ok(())
    }

    /// Waits for contact with the ensemble. The inner error says that the server is read-only.
    async fn await_freshness(&self, dirty: &mut DirtyPaths) -> Result<Result<Freshness>> {
        let status = self.client.status();
        if status.state == Some(ConnectionState::ReadOnly) {
            let cause = ErrorKind::Refused(ErrorCode::NotReadOnly);
            return Ok(Err(Error::new("cache", Some(&self.selection.root), cause)));
        }
        let contact = dirty.during(self.contact_keeper.contact()).await?;
        Ok(Ok(Freshness { connections: status.connections, contact }))
    }

    /// Reads everything, then follows the changes until one may have been missed.
    async fn keep_in_sync(&mut self, dirty: &mut DirtyPaths) -> Result<Infallible> {
        let mut freshness = self.await_freshness(dirty).await?;
        let mut met: Option<SyncRequests> = None;
        loop {
            // The requests are read first: the events that a caller waits for arrived before its request.
            let requests = *self.sync_requests.borrow_and_update();
            dirty.drain()?;
            let changes = dirty.take();
            let round = match met.replace(requests) {
                Some(met) if met.reloads == requests.reloads && met.rechecks == requests.rechecks => {
                    Round::Changes(changes, self.rechecks.take_due(&self.reader.content))
                }
                Some(met) if met.reloads == requests.reloads => Round::RecheckAll(changes),
                _ => Round::Reload,
            };
            self.run_round(round, dirty, &freshness, requests.total).await?;
            while dirty.is_empty() {
                tokio::select! {
                    biased;
                    Ok(()) = self.sync_requests.changed() => break,
                    () = self.rechecks.due(&self.reader.content) => break,
                    _ = contact_lost(&freshness, &self.selection.root) => break,
                    received = dirty.receive() => received?,
                }
            }
            if has_lost_contact(&freshness) {
                self.publisher.mark_stale(contact_lost(&freshness, &self.selection.root).await);
                freshness = self.await_freshness(dirty).await?;
            }
        }
    }

    /// Reads and publishes. Changes wait while a round runs, so the cache is stale once the round has taken half
    /// a session timeout, and until those changes have been read as well.
    async fn run_round(
        &mut self,
        round: Round,
        dirty: &mut DirtyPaths,
        freshness: &Result<Freshness>,
        synced: u64,
    ) -> Result<()> {
        let root = &self.selection.root;
        let reads_every_node = !matches!(round, Round::Changes(..));
        let late_at = self.client.now() + self.client.session_timeout() / 2;
        // Neither cause loses an event, so the round goes on. On a slow link it might never end otherwise.
        let watchdog = async {
            self.publisher.mark_stale(tokio::select! {
                biased;
                cause = contact_lost(freshness, root) => cause,
                () = self.client.sleep_until(late_at) => too_slow(root),
            });
            pending().await
        };
        tokio::select! {
            biased;
            read = dirty.during(round.read(&mut self.reader)) => read?,
            never = watchdog => return never,
        }
        let freshness = if has_lost_contact(freshness) {
            Err(contact_lost(freshness, root).await)
        } else if !dirty.is_empty() && self.client.now() >= late_at {
            Err(too_slow(root))
        } else {
            freshness.clone()
        };
        self.publisher.publish(&self.reader.content, freshness, synced);
        self.consecutive_failures = 0;
        if reads_every_node {
            self.rechecks.restart();
        }
        Ok(())
    }
}
