//! Removes the directories of locks that are no longer used.
//!
//! A server sweeps only about 160 empty containers a second, so a lock for each key would make the tree grow
//! without bound. A client therefore removes the containers that it created itself. It does so after a second of
//! disuse, and never as part of a release: a busy lock must not slow down, and Curator creates a missing parent
//! only once for each attempt. Whatever is left here is still swept by the server.
//!
//! A delete cannot name a `czxid`, and could hit a node that has replaced the directory since it was read. So the
//! client creates an ephemeral child, the marker, then reads the directory, and then deletes both in one transaction.
//! The directory cannot be replaced while it has the marker, and the transaction fails once the marker is gone.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;
use zk_client::{
    Client, CreateMode, ErrorCode, NodeData, Op, Pipeline, ProtectedNode, RecipeExt, Result, RetryPolicy,
    Slot, path,
};

use super::directory::Directory;
use super::names::REMOVAL_MARKER;
use super::planner::DISUSE;
use crate::steps::{patient, tolerate};

/// How often the removal of a directory is tried, while others use it or calls fail.
const MAX_ATTEMPTS: u8 = 4;

/// How many locks' directories take each step of their removal together. Their deletes fill one transaction.
const LOCKS_PER_BATCH: usize = 64;

/// With so many batches under way, the removals keep up with the locks of a few hundred tasks.
const CONCURRENT_BATCHES: usize = 16;

/// A removal is not worth waiting out an outage for, since the server sweeps what is left.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// A container that this client created for a lock.
#[derive(Debug)]
struct CreatedDirectory {
    /// A detached view, in whose namespace `path` is.
    client: Client,
    path: String,
    czxid: i64,
    attempts: u8,
    /// It is gone, or is no longer ours to remove.
    is_done: bool,
}

impl CreatedDirectory {
    fn add_read(&self, pipeline: &mut Pipeline) -> Slot<NodeData> {
        pipeline.read(self.client.get_data(), &self.path)
    }

    /// Returns the number of children if `read` shows this container, with the data and the ACL that it was created
    /// with. If it shows another node or none, the directory is done with.
    fn count_children(&mut self, read: Result<NodeData>) -> Option<i32> {
        let stat = tolerate(read, ErrorCode::NoNode).ok()?.map(|node| node.stat);
        let unchanged =
            stat.filter(|stat| stat.czxid == self.czxid && stat.version == 0 && stat.aversion == 0);
        self.is_done = unchanged.is_none();
        unchanged.map(|stat| stat.num_children)
    }
}

/// What a client knows about a lock that it uses, or has used within the last second or two.
#[derive(Debug)]
struct Usage {
    users: usize,
    last_used: Instant,
    is_scheduled: bool,
    /// The server's paths of the lock's directories that contenders were sent to.
    entered: Vec<Arc<str>>,
    created: Vec<CreatedDirectory>,
}

/// There is one for each client. Locks are named by their paths on the server.
#[derive(Debug, Default)]
struct UsedLocks {
    usage: HashMap<Arc<str>, Usage>,
    /// When to look at each idle lock again, in the order of time.
    schedule: VecDeque<(Instant, Arc<str>)>,
    is_task_running: bool,
}

type SharedUsedLocks = Arc<Mutex<UsedLocks>>;

/// A lock that has gone unused, with the directories that are still to be removed. Parents come before children.
struct UnusedLock {
    path: Arc<str>,
    created: Vec<CreatedDirectory>,
}

impl UnusedLock {
    /// Schedules another attempt, after one at the last directory has failed.
    fn retry_later(mut self) {
        let Some(failed) = self.created.last_mut() else { return };
        failed.attempts += 1;
        if failed.attempts < MAX_ATTEMPTS {
            let retry = InUse::of(failed.client.clone(), self.path);
            for directory in self.created {
                retry.adopt(directory);
            }
        }
    }
}

/// Keeps a lock's directories from being removed for as long as it lives.
#[derive(Debug)]
pub(super) struct InUse {
    locks: SharedUsedLocks,
    client: Client,
    lock_path: Arc<str>,
}

impl InUse {
    pub(super) fn new(directory: &Directory) -> Self {
        Self::of(directory.client.detached(), directory.lock_path.clone())
    }

    fn of(client: Client, lock_path: Arc<str>) -> Self {
        let locks: SharedUsedLocks = client.extension();
        let unused = || Usage {
            users: 0,
            last_used: client.now(),
            is_scheduled: false,
            entered: Vec::new(),
            created: Vec::new(),
        };
        locks.lock().usage.entry(lock_path.clone()).or_insert_with(unused).users += 1;
        Self { locks, client, lock_path }
    }

    /// Records that a contender is sent to `directory`. Returns whether one has been lately.
    pub(super) fn record_entry(&self, directory: &Directory) -> bool {
        let mut locks = self.locks.lock();
        let Some(usage) = locks.usage.get_mut(&self.lock_path) else { return false };
        let was_entered = usage.entered.contains(&directory.server_path);
        if !was_entered {
            usage.entered.push(directory.server_path.clone());
        }
        was_entered
    }

    /// Records that this client created the container at `path`, in the namespace of `directory`.
    pub(super) fn record_created(&self, directory: &Directory, path: String, czxid: i64) {
        self.adopt(CreatedDirectory {
            client: directory.client.detached(),
            path,
            czxid,
            attempts: 0,
            is_done: false,
        });
    }

    fn adopt(&self, created: CreatedDirectory) {
        if let Some(usage) = self.locks.lock().usage.get_mut(&self.lock_path) {
            // Of two containers at one path, only the later can still exist.
            match usage.created.iter_mut().find(|known| known.path == created.path) {
                Some(known) if known.czxid < created.czxid => *known = created,
                Some(_) => {}
                None => usage.created.push(created),
            }
        }
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut guard = self.locks.lock();
        let locks = &mut *guard;
        let Some(usage) = locks.usage.get_mut(&self.lock_path) else { return };
        usage.users = usage.users.saturating_sub(1);
        usage.last_used = self.client.now();
        if usage.users > 0 || usage.is_scheduled {
            return;
        }
        usage.is_scheduled = true;
        locks.schedule.push_back((usage.last_used + DISUSE, self.lock_path.clone()));
        let was_running = std::mem::replace(&mut locks.is_task_running, true);
        drop(guard);
        if !was_running {
            self.client.spawn_background(run(patient(&self.client), self.locks.clone()));
        }
    }
}

impl UsedLocks {
    /// Returns when the next lock is due. With none, the task must end.
    fn next_due(&mut self) -> Option<Instant> {
        self.is_task_running = !self.schedule.is_empty();
        self.schedule.front().map(|(at, _)| *at)
    }

    /// Forgets the locks that have gone unused, and returns the directories that were created for them.
    fn take_unused(&mut self, now: Instant) -> Vec<UnusedLock> {
        let mut unused = Vec::new();
        while self.schedule.front().is_some_and(|(at, _)| *at <= now)
            && let Some((_, lock_path)) = self.schedule.pop_front()
        {
            let Some(usage) = self.usage.get_mut(&lock_path) else { continue };
            if usage.users > 0 {
                usage.is_scheduled = false;
            } else if now < usage.last_used + DISUSE {
                self.schedule.push_back((now + DISUSE, lock_path));
            } else if let Some(mut usage) = self.usage.remove(&lock_path)
                && !usage.created.is_empty()
            {
                usage.created.sort_by_key(|directory| directory.path.len());
                unused.push(UnusedLock { path: lock_path, created: usage.created });
            }
        }
        unused
    }
}

/// The client's one clean-up task. It ends when no lock is idle, or when the client closes.
async fn run(client: Client, locks: SharedUsedLocks) {
    loop {
        let Some(due) = locks.lock().next_due() else { return };
        // Waiting a little longer lets the locks that are due at about the same time share their requests.
        let closed = client.wait_for_status(|_| false);
        if client.timeout_at(due + DISUSE / 20, closed).await.is_ok() {
            *locks.lock() = UsedLocks::default();
            return;
        }
        let unused = locks.lock().take_unused(client.now());
        let batches = stream::iter(unused).chunks(LOCKS_PER_BATCH);
        batches.for_each_concurrent(CONCURRENT_BATCHES, |batch| remove_all(&client, batch)).await;
    }
}

/// Removes the locks' directories, children before parents. What cannot be removed yet is scheduled again.
async fn remove_all(client: &Client, mut locks: Vec<UnusedLock>) {
    let client = client.for_background().with_retry_policy(RetryPolicy::none()).with_timeout(CALL_TIMEOUT);
    while !locks.is_empty() {
        let directories = locks.iter_mut().filter_map(|lock| lock.created.last_mut()).collect();
        // Whatever the error is, each directory that is not done with gets another attempt.
        let _ = remove(&client, directories).await;
        for mut lock in std::mem::take(&mut locks) {
            if lock.created.pop_if(|directory| directory.is_done).is_none() {
                lock.retry_later();
            } else if !lock.created.is_empty() {
                locks.push(lock);
            }
        }
    }
}

/// Deletes those of the directories that are empty and still as this client created them.
///
/// Each step is one pipeline for all of them, in which each has its own result. Reads that were sent one by one would
/// fall between the session's writes, and keep those from sharing transactions.
async fn remove(client: &Client, directories: Vec<&mut CreatedDirectory>) -> Result<()> {
    let empty = find_empty(client, directories).await?;
    let marked = mark(client, empty).await?;
    let mut pipeline = client.pipeline().batched();
    let mut deletes = Vec::new();
    for (directory, marker) in &marked {
        let both = [Op::delete(marker.path()), Op::delete(&directory.path).with_version(0)];
        deletes.push(pipeline.transaction(directory.client.transaction().ops(both)));
    }
    let mut replies = pipeline.send().await?;
    for ((directory, marker), delete) in marked.into_iter().zip(deletes) {
        if replies.take(delete).is_ok() {
            marker.forget();
            directory.is_done = true;
        }
    }
    Ok(())
}

/// Returns the directories that look removable. This keeps markers out of those that are busy or not ours, and spares
/// shared transactions a failure.
async fn find_empty<'a>(
    client: &Client,
    directories: Vec<&'a mut CreatedDirectory>,
) -> Result<Vec<&'a mut CreatedDirectory>> {
    let mut pipeline = client.pipeline();
    let reads: Vec<_> = directories.iter().map(|directory| directory.add_read(&mut pipeline)).collect();
    let mut replies = pipeline.send().await?;
    let mut empty = Vec::new();
    for (directory, read) in directories.into_iter().zip(reads) {
        if directory.count_children(replies.take(read)) == Some(0) {
            empty.push(directory);
        }
    }
    Ok(empty)
}

/// Creates a marker in each directory, and returns the directories that are then proven to be ours and to have no
/// other child. Dropping a marker deletes it.
async fn mark<'a>(
    client: &Client,
    directories: Vec<&'a mut CreatedDirectory>,
) -> Result<Vec<(&'a mut CreatedDirectory, ProtectedNode)>> {
    let mut pipeline = client.pipeline().batched();
    let mut markers = Vec::new();
    for directory in &directories {
        let marker = directory.client.protected_node(path::child(&directory.path, REMOVAL_MARKER))?;
        let create = Op::create(marker.path(), "").with_mode(CreateMode::Ephemeral);
        // A transaction has the namespace and the ACL of its own client, and a plain write those of the pipeline's.
        markers.push((marker, pipeline.transaction(directory.client.transaction().op(create))));
    }
    // The reads follow writes of this session, so even a server that lags shows the markers' parents.
    let reads: Vec<_> = directories.iter().map(|directory| directory.add_read(&mut pipeline)).collect();
    let mut replies = pipeline.send().await?;
    let mut marked = Vec::new();
    for ((directory, (mut marker, create)), read) in directories.into_iter().zip(markers).zip(reads) {
        match replies.take(create) {
            Ok(_) => {
                let marker_path = marker.path().to_owned();
                marker.confirm(&marker_path);
                if directory.count_children(replies.take(read)) == Some(1) {
                    marked.push((directory, marker));
                }
            }
            Err(error) if error.is_outcome_unknown() => drop(marker),
            Err(_) => marker.forget(),
        }
    }
    Ok(marked)
}
