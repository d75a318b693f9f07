//! Deletes that go on in the background until they are done, through any outage.

mod guaranteed;
mod protected;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
pub(crate) use guaranteed::Guaranteed;
pub use protected::ProtectedNode;
use tokio::sync::{mpsc, oneshot};

use crate::retry::{Call, exponential};
use crate::scope::ServerPath;
use crate::shared::{Command, Shared};
use crate::{Client, ConnectionState, Error, Result, Status};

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
    done: Done,
}

/// Where jobs are handed in.
pub(crate) struct Cleanups {
    jobs: mpsc::UnboundedSender<Job>,
    pending: AtomicUsize,
}

/// The task that runs them.
pub(crate) struct Janitor(mpsc::UnboundedReceiver<Job>);

/// A job's result, for a caller who may wait for it.
pub(crate) struct Progress(oneshot::Receiver<Result<bool>>);

impl Cleanups {
    pub(crate) fn new() -> (Self, Janitor) {
        let (jobs, inbox) = mpsc::unbounded_channel();
        (Self { jobs, pending: AtomicUsize::new(0) }, Janitor(inbox))
    }

    pub(crate) fn are_pending(&self) -> bool {
        self.count() > 0
    }

    fn count(&self) -> usize {
        self.pending.load(Ordering::Acquire)
    }
}

/// Never blocks, spawns or fails, so `Drop` can call it.
fn submit(client: &Client, path: ServerPath, task: Task) -> Progress {
    let (done, progress) = oneshot::channel();
    let cleanups = &client.shared().cleanups;
    cleanups.pending.fetch_add(1, Ordering::AcqRel);
    // After a close the job is dropped, which tells whoever waits for it.
    let _ = cleanups.jobs.send(Job { client: client.for_cleanup(), path, task, done });
    Progress(progress)
}

impl Progress {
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
            (call.terms.cleanup, call.terms.needs_quorum) = (true, true);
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

impl Janitor {
    pub(crate) async fn run(mut self, shared: Arc<Shared>) {
        let mut running = FuturesUnordered::new();
        // Those who asked for a delete that was already under way.
        let mut joined: HashMap<(ServerPath, Guaranteed), Vec<Done>> = HashMap::new();
        let mut closed = std::pin::pin!(shared.status.wait(|_| false));
        loop {
            tokio::select! {
                biased;
                _ = &mut closed => return,
                Some((key, done, result)) = running.next() => {
                    let others = Option::and_then(key, |key| joined.remove(&key));
                    report(others.into_iter().flatten().chain([done]), &result);
                    release(&shared);
                }
                Some(Job { client, path, task, done }) = self.0.recv() => {
                    let key = match &task {
                        Task::Guaranteed(delete) => Some((path.clone(), delete.as_key())),
                        Task::Protected(_) => None,
                    };
                    if let Some(others) = key.as_ref().and_then(|key| joined.get_mut(key)) {
                        if others.len() == others.capacity() {
                            others.retain(|done| !done.is_closed());
                        }
                        others.push(done);
                        release(&shared);
                        continue;
                    }
                    joined.extend(key.clone().map(|key| (key, Vec::new())));
                    running.push(async move { (key, done, task.persist(&client, &path).await) });
                }
            }
        }
    }
}

/// An error that nobody waits for any more goes to the log.
fn report(waiters: impl Iterator<Item = Done>, result: &Result<bool, Error>) {
    let heard = waiters.fold(false, |heard, done| done.send(result.clone()).is_ok() | heard);
    if let (Err(error), false) = (result, heard) {
        tracing::warn!(%error, "a background delete has failed for good");
    }
}

fn release(shared: &Shared) {
    if shared.cleanups.pending.fetch_sub(1, Ordering::AcqRel) == 1 && shared.closing.is_cancelled() {
        shared.post(Command::Close);
    }
}
