//! The task behind a cache. It sets one watch, and then works in rounds: read what is in doubt, publish.

use std::convert::Infallible;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use zk_client::{
    Client, ConnectionState, Error, ErrorCode, ErrorKind, LeaseKeeper, RecipeExt, Result, RetryPolicy,
};

use super::CacheBuilder;
use super::dirty_paths::DirtyPaths;
use super::publisher::{Freshness, Publisher, SyncRequests};
use super::reader::{Job, Reader, Reason};
use super::selection::Selection;

/// How many nodes, and how many unreadable paths, one recheck reads.
const RECHECK_SIZE: usize = 1024;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// As good as never, and safe to add to an instant.
const NEVER: Duration = Duration::from_secs(30 * 365 * 86_400);

pub(super) struct Engine {
    client: Client,
    selection: Arc<Selection>,
    reader: Reader,
    board: Publisher,
    sync_requests: watch::Receiver<SyncRequests>,
    keeper: LeaseKeeper,
    recheck_interval: Option<Duration>,
    /// Where the next recheck starts among the nodes, and among the unreadable paths.
    cursors: [String; 2],
    /// The newest node's `czxid` when the rechecks began this turn. Later nodes wait for the next turn, or a
    /// queue that grows ahead of the cursor would keep this one from ending.
    horizon: i64,
    /// Setbacks since the last round that was finished.
    consecutive_failures: u32,
}

/// Why the lease has ended, if it has. On a read-only server there is none to end.
fn lapsed(freshness: &Result<Freshness>, root: &str) -> Option<Error> {
    let end = freshness.as_ref().ok()?.lease.remaining().err()?;
    Some(Error::new("cache", Some(root), ErrorKind::NotConnected(end.to_string())))
}

async fn lapse(freshness: &Result<Freshness>, root: &str) -> Error {
    if let Ok(freshness) = freshness {
        freshness.lease.ended().await;
    }
    match lapsed(freshness, root) {
        Some(cause) => cause,
        None => pending().await,
    }
}

impl Engine {
    pub(super) fn new(
        settings: CacheBuilder,
        board: Publisher,
        sync_requests: watch::Receiver<SyncRequests>,
    ) -> Self {
        let CacheBuilder { client, selection, recheck_interval } = settings;
        // A failed read is not retried, since the cache must say so first.
        let client = client.with_timeout(client.session_timeout());
        let (client, selection) = (client.with_retry_policy(RetryPolicy::none()), Arc::new(selection));
        Self {
            reader: Reader::new(client.clone(), selection.clone()),
            keeper: client.lease_keeper(),
            cursors: Default::default(),
            horizon: 0,
            consecutive_failures: 0,
            client,
            selection,
            board,
            sync_requests,
            recheck_interval,
        }
    }

    pub(super) async fn run(mut self) {
        let Err(error) = AssertUnwindSafe(self.follow()).catch_unwind().await.unwrap_or_else(|_| {
            let cause = ErrorKind::InvalidArgument("the filter panicked".into());
            Err(Error::new("cache", Some(&self.selection.root), cause))
        });
        if !error.is_closed() {
            tracing::error!(%error, "a cache has stopped");
        }
        self.board.stop_reason = error;
    }

    async fn follow(&mut self) -> Result<Infallible> {
        let mut feed = loop {
            let watch = self.client.watch();
            let watch = if self.selection.max_depth == 0 { watch } else { watch.recursive() };
            match watch.for_path(&self.selection.root).await {
                Ok(events) => break DirtyPaths::new(events, self.selection.clone()),
                Err(error) => self.recover_from(error).await?,
            }
        };
        loop {
            feed.restart().await?;
            let Err(error) = self.keep_in_sync(&mut feed).await;
            self.recover_from(error).await?;
        }
    }

    /// Gives back an error that will not pass. The first setback costs no pause.
    async fn recover_from(&mut self, error: Error) -> Result<()> {
        if !error.is_transient() {
            return Err(error);
        }
        tracing::debug!(%error, "a cache is stale");
        self.board.mark_stale(error);
        let schedule = RetryPolicy::bounded_exponential_backoff(FIRST_PAUSE, LONGEST_PAUSE, u32::MAX);
        if let Some(used) = self.consecutive_failures.checked_sub(1) {
            sleep(schedule.next_delay(used, Duration::ZERO).unwrap_or(LONGEST_PAUSE)).await;
        }
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        Ok(())
    }

    async fn await_freshness(&self, feed: &mut DirtyPaths) -> Result<Result<Freshness>> {
        let status = self.client.status();
        if status.state == Some(ConnectionState::ReadOnly) {
            let cause = ErrorKind::Refused(ErrorCode::NotReadOnly);
            return Ok(Err(Error::new("cache", Some(&self.selection.root), cause)));
        }
        let lease = feed.during(self.keeper.lease()).await?;
        Ok(Ok(Freshness { connections: status.connections, lease }))
    }

    /// Reads everything, then follows the changes until one may have been missed.
    async fn keep_in_sync(&mut self, feed: &mut DirtyPaths) -> Result<Infallible> {
        let mut freshness = self.await_freshness(feed).await?;
        let mut refreshed = None;
        let mut recheck_at = self.next_recheck();
        loop {
            // SyncRequests come first: the events that a caller waits for arrived before its wish.
            let sync_requests = *self.sync_requests.borrow_and_update();
            feed.drain()?;
            let mut jobs: Vec<Job> = std::mem::take(&mut feed.dirty).into_iter().collect();
            let is_refresh = refreshed.replace(sync_requests.refreshes) != Some(sync_requests.refreshes);
            let is_recheck = recheck_at <= Instant::now();
            if is_refresh {
                jobs.clear();
                self.cursors = Default::default();
                self.doubt(usize::MAX, &mut jobs);
            } else if is_recheck {
                self.doubt(RECHECK_SIZE, &mut jobs);
            }
            // A lease that ends loses no event, so the round goes on: on a slow link it might never end otherwise.
            let watchdog = async {
                self.board.mark_stale(lapse(&freshness, &self.selection.root).await);
                pending().await
            };
            tokio::select! {
                biased;
                never = watchdog => return never,
                read = feed.during(self.reader.run(jobs)) => read?,
            }
            let held = lapsed(&freshness, &self.selection.root).map_or_else(|| freshness.clone(), Err);
            self.board.publish(&self.reader.content, held, sync_requests.catch_ups);
            self.consecutive_failures = 0;
            if is_refresh || is_recheck {
                recheck_at = self.next_recheck();
            }
            while feed.dirty.is_empty() {
                tokio::select! {
                    biased;
                    Ok(()) = self.sync_requests.changed() => break,
                    () = sleep_until(recheck_at) => break,
                    _ = lapse(&freshness, &self.selection.root) => break,
                    advanced = feed.advance() => advanced?,
                }
            }
            if let Some(cause) = lapsed(&freshness, &self.selection.root) {
                self.board.mark_stale(cause);
                freshness = self.await_freshness(feed).await?;
            }
        }
    }

    fn next_recheck(&self) -> Instant {
        Instant::now() + self.recheck_interval.unwrap_or_else(|| self.client.session_timeout() / 2).min(NEVER)
    }

    /// Adds the next `most` nodes and unreadable paths, and the root if it is missing.
    fn doubt(&mut self, most: usize, jobs: &mut Vec<Job>) {
        let (content, root) = (&self.reader.content, &self.selection.root);
        if content.nodes.len() == 0 && content.unreadable.len() == 0 {
            jobs.push((root.clone(), Reason::Doubt));
        }
        let mut add = |paths: &mut dyn Iterator<Item = &str>| {
            jobs.extend(paths.take(most).map(|path| (path.to_owned(), Reason::Doubt)));
            paths.next().unwrap_or_default().to_owned()
        };
        let [nodes, unreadable] = std::mem::take(&mut self.cursors);
        if nodes.is_empty() {
            self.horizon = content.nodes.iter_from("").map(|node| node.stat.czxid).max().unwrap_or(0);
        }
        let due = content.nodes.iter_from(&nodes).filter(|node| node.stat.czxid <= self.horizon);
        self.cursors = [
            add(&mut due.map(|node| node.path())),
            add(&mut content.unreadable.iter_from(&unreadable).map(|report| report.path.as_str())),
        ];
    }
}
