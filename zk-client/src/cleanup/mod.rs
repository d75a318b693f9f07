//! Deletes that go on in the background until they are done, through any outage.

mod guaranteed;
mod listings;
mod protected;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
pub(crate) use guaranteed::{Conditions, Guaranteed};
pub use protected::ProtectedNode;
use tokio::sync::{mpsc, oneshot};
use zk_proto::Request;

use crate::call::{Call, Doubt, Limits};
use crate::handle::Core;
use crate::retry::exponential;
use crate::scope::ServerPath;
use crate::session::{Command, PendingReplies, RequestGroup, SendOptions};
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

/// What a client's jobs have in common.
#[derive(Default)]
struct Cleanups {
    /// Where jobs are handed in, from when the client is built.
    jobs: OnceLock<mpsc::UnboundedSender<Job>>,
    listings: listings::Listings,
}

/// A job's result, for a caller who may wait for it.
pub(crate) struct PendingDelete(oneshot::Receiver<Result<bool>>);

/// Starts the task that runs a client's jobs until it closes.
pub(crate) fn spawn(core: &Arc<Core>) {
    let (jobs, inbox) = mpsc::unbounded_channel();
    core.extensions.get::<Cleanups>().jobs.get_or_init(|| jobs);
    core.runtimes.spawn(run_jobs(core.clone(), inbox));
}

/// Hands in a job. It never blocks, spawns or fails, so `Drop` can call it.
fn submit(client: &Client, path: ServerPath, task: Task) -> PendingDelete {
    let (done, pending) = begin_job(client.core());
    hand_in(client, path, task, done);
    pending
}

/// Counts a job as pending, until [`finish_job`].
fn begin_job(core: &Core) -> (Done, PendingDelete) {
    let (done, result) = oneshot::channel();
    core.driver.demand.add_cleanup();
    (done, PendingDelete(result))
}

/// Gives a job that has been counted to the task that runs them.
fn hand_in(client: &Client, path: ServerPath, task: Task, done: Done) {
    if let Some(jobs) = client.core().extensions.get::<Cleanups>().jobs.get() {
        // After a close the job is dropped, which tells whoever waits for it.
        let _ = jobs.send(Job { client: client.for_cleanup(), path, task, waiters: vec![done] });
    }
}

fn first_try_options() -> SendOptions {
    SendOptions { cleanup: true, needs_quorum: true, shares_transaction: true, ..SendOptions::default() }
}

/// Queues a job's first requests ahead of every later call, unless they are too large to send.
fn send_now(core: &Core, requests: Vec<Request>) -> Option<PendingReplies> {
    if requests.iter().any(|request| request.frame_length() > core.settings.max_request_size) {
        return None;
    }
    let (group, pending) = RequestGroup::new(requests, first_try_options());
    core.driver.post(Command::Send(group));
    Some(pending)
}

impl PendingDelete {
    /// Waits as long as a call would. The job goes on if this gives up.
    pub(crate) async fn wait(self, client: &Client, path: &str) -> Result<bool> {
        let gave_up = |kind| Doubt::UNFINISHED.mark(client.0.scope.error("delete", Some(path), kind));
        let result = Limits::new(client, "delete").wait_for(self.0).await.map_err(gave_up)?;
        result.unwrap_or_else(|_| Err(gave_up(client.core().driver.published.stop_reason())))
    }
}

impl Task {
    async fn persist(mut self, client: &Client, path: &str) -> Result<bool> {
        let mut doubt = Doubt::default();
        let mut round = 0_u32;
        loop {
            let mut call = Call::new(client, "delete", Some(path));
            call.options.cleanup = true;
            call.options.needs_quorum = true;
            call.options.shares_transaction = round == 0;
            let result = match &mut self {
                Self::Guaranteed(delete) => delete.try_once(&mut call, path, round > 0).await,
                Self::Protected(removal) => removal.try_once(&mut call, path).await,
            };
            match result {
                Err(error) if error.is_transient() => doubt.add(Doubt::of(&error)),
                Err(error) if !self.is_pinned() => return Err(doubt.mark(error)),
                result => return result.map(|deleted| deleted || doubt.exists()),
            }
            client
                .core()
                .runtimes
                .sleep(client.core().random.jitter(exponential(FIRST_PAUSE, LONGEST_PAUSE, round)))
                .await;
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
    fn wait_in(mut self, place: &mut Option<Self>, core: &Core) {
        if let Task::Guaranteed(delete) = &mut self.task {
            delete.has_waited = true;
        }
        if let Some(Self { mut waiters, .. }) = place.take() {
            if waiters.len() == waiters.capacity() {
                waiters.retain(|done| !done.is_closed());
            }
            waiters.append(&mut self.waiters);
            self.waiters = waiters;
            finish_job(core);
        }
        *place = Some(self);
    }

    async fn run(self) -> Option<Key> {
        let key = self.key();
        let result = self.task.persist(&self.client, &self.path).await;
        let mut heard = false;
        for done in self.waiters {
            heard |= done.send(result.clone()).is_ok();
        }
        if let (Err(error), false) = (result, heard) {
            self.client
                .core()
                .runtimes
                .report(move || tracing::warn!(%error, "a background delete has failed for good"));
        }
        key
    }
}

async fn run_jobs(core: Arc<Core>, mut inbox: mpsc::UnboundedReceiver<Job>) {
    let mut running = FuturesUnordered::new();
    // For each guaranteed delete that runs, the one that comes next.
    let mut next: HashMap<Key, Option<Job>> = HashMap::new();
    let mut closed = std::pin::pin!(core.driver.published.status.wait(|_| false));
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
                finish_job(&core);
            }
            Some(job) = inbox.recv() => match job.key().map(|key| next.entry(key)) {
                Some(Entry::Occupied(place)) => job.wait_in(place.into_mut(), &core),
                Some(Entry::Vacant(place)) => {
                    place.insert(None);
                    running.push(job.run());
                }
                None => running.push(job.run()),
            },
        }
    }
}

/// Counts a job as done. A client that is closing waits for the last.
fn finish_job(core: &Core) {
    if core.driver.demand.remove_cleanup() && core.driver.published.closing.is_cancelled() {
        core.driver.post(Command::Close);
    }
}
