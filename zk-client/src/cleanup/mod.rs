//! Deletes that go on in the background until they are done, through any outage.

mod guaranteed;
mod listings;
mod protected;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use guaranteed::Conditions;
pub(crate) use guaranteed::Guaranteed;
pub use protected::ProtectedNode;
use tokio::sync::{mpsc, oneshot};
use zk_proto::Request;

use crate::retry::{Call, exponential};
use crate::scope::ServerPath;
use crate::session::{PendingReplies, RequestGroup, SendOptions};
use crate::shared::{Command, Shared};
use crate::{Client, ConnectionState, Result, Status};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

enum Task {
    Guaranteed(Guaranteed),
    Protected(protected::Removal),
}

/// Whether the node was there to delete.
type Done = oneshot::Sender<Result<bool>>;

struct Job {
    client: Client,
    path: ServerPath,
    task: Task,
    waiters: Vec<Done>,
}

/// Where jobs are handed in.
pub(crate) struct Cleanups {
    jobs: mpsc::UnboundedSender<Job>,
    pending: AtomicUsize,
    listings: listings::Listings,
}

/// The task that runs them.
pub(crate) struct CleanupTask(mpsc::UnboundedReceiver<Job>);

/// A job's result, for a caller who may wait for it.
pub(crate) struct PendingDelete(oneshot::Receiver<Result<bool>>);

impl Cleanups {
    pub(crate) fn new() -> (Self, CleanupTask) {
        let (jobs, inbox) = mpsc::unbounded_channel();
        (Self { jobs, pending: AtomicUsize::new(0), listings: Default::default() }, CleanupTask(inbox))
    }

    pub(crate) fn are_pending(&self) -> bool {
        self.count() > 0
    }

    fn count(&self) -> usize {
        self.pending.load(Ordering::Acquire)
    }
}

/// Never blocks, spawns or fails, so `Drop` can call it.
fn submit(client: &Client, path: ServerPath, task: Task) -> PendingDelete {
    let (done, progress) = oneshot::channel();
    let cleanups = &client.shared().cleanups;
    cleanups.pending.fetch_add(1, Ordering::AcqRel);
    // After a close the job is dropped, which tells whoever waits for it.
    let _ = cleanups.jobs.send(Job { client: client.for_cleanup(), path, task, waiters: vec![done] });
    PendingDelete(progress)
}

/// Queues a job's first requests ahead of every later call, unless they are too large to send.
fn send_now(shared: &Shared, requests: Vec<Request>) -> Option<PendingReplies> {
    if requests.iter().any(|request| request.frame_length() > shared.settings.max_request_size) {
        return None;
    }
    let (group, pending) = RequestGroup::new(
        requests,
        SendOptions { cleanup: true, needs_quorum: true, ..SendOptions::default() },
    );
    shared.post(Command::Send(group));
    Some(pending)
}

impl PendingDelete {
    /// Waits as long as a call would. The job goes on if this gives up.
    pub(crate) async fn wait(self, client: &Client, path: &str) -> Result<bool> {
        let mut call = Call::new(client, "delete", Some(path));
        call.in_doubt = true;
        call.outlast(self.0).await?.unwrap_or_else(|_| Err(call.error(client.shared().stop_reason())))
    }
}

impl Task {
    async fn persist(mut self, client: &Client, path: &str) -> Result<bool> {
        let mut in_doubt = false;
        let mut round = 0_u32;
        loop {
            let mut call = Call::new(client, "delete", Some(path));
            (call.options.cleanup, call.options.needs_quorum) = (true, true);
            let result = match &mut self {
                Self::Guaranteed(delete) => delete.try_once(&mut call, path, round > 0).await,
                Self::Protected(removal) => removal.try_once(&mut call, path).await,
            };
            match result {
                Err(error) if error.is_transient() => in_doubt |= error.is_outcome_unknown(),
                Err(error) if in_doubt && !self.is_pinned() => return Err(error.with_outcome_unknown()),
                result => return result.map(|deleted| deleted || in_doubt),
            }
            tokio::time::sleep(client.shared().jitter(exponential(FIRST_PAUSE, LONGEST_PAUSE, round))).await;
            let is_writable =
                |status: &Status| status.is_connected() && status.state != Some(ConnectionState::ReadOnly);
            client.wait_for_status(is_writable).await;
            round = round.saturating_add(1);
        }
    }

    /// Whether each try first sees that the node is still the same one, which settles any earlier try.
    fn is_pinned(&self) -> bool {
        matches!(self, Self::Guaranteed(delete) if delete.is_pinned())
    }
}

/// Equal for guaranteed deletes that run one after the other.
type Key = (ServerPath, Conditions);

impl Job {
    fn key(&self) -> Option<Key> {
        match &self.task {
            Task::Guaranteed(delete) => Some((self.path.clone(), delete.conditions)),
            Task::Protected(_) => None,
        }
    }

    /// Waits behind a running job, which may mean an older node, and stands in for one that already waited.
    fn wait_in(mut self, place: &mut Option<Self>, shared: &Shared) {
        if let Task::Guaranteed(delete) = &mut self.task {
            delete.has_waited = true;
        }
        if let Some(Self { mut waiters, .. }) = place.take() {
            if waiters.len() == waiters.capacity() {
                waiters.retain(|done| !done.is_closed());
            }
            waiters.append(&mut self.waiters);
            self.waiters = waiters;
            release(shared);
        }
        *place = Some(self);
    }

    async fn run(self) -> Option<Key> {
        let key = self.key();
        let result = self.task.persist(&self.client, &self.path).await;
        let heard =
            self.waiters.into_iter().fold(false, |heard, done| done.send(result.clone()).is_ok() | heard);
        if let (Err(error), false) = (result, heard) {
            tracing::warn!(%error, "a background delete has failed for good");
        }
        key
    }
}

impl CleanupTask {
    pub(crate) async fn run(mut self, shared: Arc<Shared>) {
        let mut running = FuturesUnordered::new();
        // For each guaranteed delete that runs, the one that comes next.
        let mut next: HashMap<Key, Option<Job>> = HashMap::new();
        let mut closed = std::pin::pin!(shared.status.wait(|_| false));
        loop {
            tokio::select! {
                biased;
                _ = &mut closed => return,
                Some(key) = running.next() => {
                    if let Some(Entry::Occupied(mut place)) = Option::map(key, |key| next.entry(key)) {
                        match place.get_mut().take() {
                            Some(job) => running.push(job.run()),
                            None => drop(place.remove()),
                        }
                    }
                    release(&shared);
                }
                Some(job) = self.0.recv() => match job.key().map(|key| next.entry(key)) {
                    Some(Entry::Occupied(place)) => job.wait_in(place.into_mut(), &shared),
                    free => {
                        free.map(Entry::or_default);
                        running.push(job.run());
                    }
                },
            }
        }
    }
}

fn release(shared: &Shared) {
    if shared.cleanups.pending.fetch_sub(1, Ordering::AcqRel) == 1 && shared.closing.is_cancelled() {
        shared.post(Command::Close);
    }
}
