//! Reading nodes into a cache's content, with several batches in flight.
//!
//! Only the read of a node changes that node; events and listings just say what to read. A read is made after
//! the event that asks for it, and whatever changes after the read brings another event. So the last read of
//! each node is right, however reads and changes interleave.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use zk_client::{Client, Error, ErrorCode, ErrorKind, NodeData, ReadBuilder, RecipeExt, Result, Stat, path};

use super::content::Content;
use super::node::{CachedNode, data_length};
use super::selection::Selection;
use crate::telemetry::warn_limited;

/// Batches are small, since each is held whole until its last reply; their number hides the round trip.
const BATCHES_IN_FLIGHT: usize = 8;
const MAX_BATCH: usize = 256;
const FIRST_BATCH: usize = 8;
const BATCH_BYTES: usize = 512 << 10;

/// Above this size, a request of its own for the stat is cheaper than the data in a batch.
const LARGE_VALUE: usize = 4096;

/// Sorting more names than this is a long job, which must not hold up other caches.
const LONG_LISTING: usize = 4096;

/// Why a node is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// It was created, written or deleted.
    Changed,
    /// A child came or went, which changes its stat.
    ChildrenChanged,
    /// Its ACL may have changed, or children may have come unseen. It is listed if the number of children says so.
    Recheck,
    /// Anything may have happened to it, or to its list of children.
    Reload,
}

pub(super) type Job = (String, Reason);

/// Applies the replies of one batch.
type ApplyReplies = Box<dyn FnOnce(&mut Reader) -> Result<()> + Send>;

pub(super) struct Reader {
    client: Client,
    selection: Arc<Selection>,
    pub(super) content: Content,
    queues: Queues,
    /// The size of recent values; the largest counts most.
    value_size: usize,
    batch_size: usize,
    has_seen_large_values: bool,
    /// A node that is known to be in the content, so that siblings share one lookup of their parent.
    last_parent: String,
    /// The most nodes that the content has had, which shows that the first load makes progress.
    most_nodes: Arc<AtomicUsize>,
    /// Held by the job on the blocking pool. A filter that never returns thus takes one thread, however often
    /// the cache reloads.
    blocking_turn: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Queues {
    fetches: VecDeque<Job>,
    /// Large nodes whose stat may show that their data is not needed.
    stats: VecDeque<Job>,
    listings: VecDeque<Job>,
    /// Parents with the names of their children, among which the new ones have yet to be found.
    listed: Vec<(String, Vec<String>)>,
    /// Parents that are listed because a recheck missed one of their children.
    relisted: BTreeSet<String>,
}

/// Whether a node's data is fetched again only if its stat has changed.
pub(super) fn is_large(stat: &Stat) -> bool {
    data_length(stat) > LARGE_VALUE
}

fn take(queue: &mut VecDeque<Job>, most: usize) -> Option<Vec<Job>> {
    (!queue.is_empty()).then(|| queue.drain(..most.min(queue.len())).collect())
}

impl Reader {
    pub(super) fn new(client: Client, selection: Arc<Selection>, most_nodes: Arc<AtomicUsize>) -> Self {
        Self {
            client,
            selection,
            content: Content::default(),
            queues: Queues::default(),
            value_size: 0,
            batch_size: FIRST_BATCH,
            has_seen_large_values: false,
            last_parent: String::new(),
            most_nodes,
            blocking_turn: Arc::default(),
        }
    }

    /// Reads every path that is known.
    pub(super) async fn read_all(&mut self, reason: Reason) -> Result<()> {
        let known = self.content.clone();
        let selection = self.selection.clone();
        let mut paths = known.paths_or(&selection.root);
        self.read(&mut std::iter::from_fn(|| Some((paths.next()?.to_owned(), reason)))).await
    }

    /// Reads those of the changed paths that the filter accepts.
    pub(super) async fn read_changes(&mut self, mut jobs: Vec<Job>) -> Result<()> {
        if self.selection.filter.is_some() && !jobs.iter().all(|(path, _)| self.content.knows(path)) {
            let filter = move |content: &Content, selection: &Selection| {
                jobs.retain(|(path, _)| content.knows(path) || selection.accepts_with_ancestors(path));
                jobs
            };
            jobs = self.on_blocking_pool(filter).await?;
        }
        self.read(&mut jobs.into_iter()).await
    }

    /// Reads these nodes, and everything new below them. If it fails or is dropped, the content is only good as
    /// the start of a reload.
    pub(super) async fn read(&mut self, jobs: &mut (dyn Iterator<Item = Job> + Send)) -> Result<()> {
        self.queues = Queues::default();
        let mut batches = FuturesOrdered::new();
        loop {
            while batches.len() < BATCHES_IN_FLIGHT {
                // Jobs are taken as they are needed, so that a large reload is no one long step.
                let room = MAX_BATCH.saturating_sub(self.queues.fetches.len() + self.queues.stats.len());
                for job in (&mut *jobs).take(room) {
                    self.enqueue(job);
                }
                let Some(batch) = self.next_batch() else { break };
                batches.push_back(batch);
            }
            let Some(apply_replies) = batches.next().await else { break };
            apply_replies(self)?;
            self.most_nodes.fetch_max(self.content.nodes.len(), Ordering::Relaxed);
            if !batches.is_empty() {
                // Replies can come as fast as they are applied, and other caches share this thread.
                tokio::task::yield_now().await;
            }
        }
        self.queues = Queues::default();
        Ok(())
    }

    fn enqueue(&mut self, (path, reason): Job) {
        let names_only = self.selection.names_only;
        let may_spare_data = self.has_seen_large_values && (reason != Reason::Changed || names_only);
        // Among large values a names-only cache fetches by listing, which would name a parent's children.
        let is_costly =
            |node: &Arc<CachedNode>| is_large(&node.stat) || (names_only && node.stat.num_children != 0);
        if may_spare_data && self.content.nodes.get(&path).is_some_and(is_costly) {
            self.queues.stats.push_back((path, reason));
        } else {
            self.queues.fetches.push_back((path, reason));
        }
    }

    fn next_batch(&mut self) -> Option<BoxFuture<'static, ApplyReplies>> {
        let client = &self.client;
        if !self.queues.listed.is_empty() {
            return Some(self.select_children());
        }
        if let Some(jobs) = take(&mut self.queues.stats, MAX_BATCH) {
            return Some(send_batch(client.check_exists(), jobs, Self::apply_stat));
        }
        let Some(jobs) = take(&mut self.queues.fetches, self.batch_size) else {
            let jobs = take(&mut self.queues.listings, MAX_BATCH)?;
            return Some(send_batch(client.get_children(), jobs, Self::apply_listing));
        };
        if self.selection.names_only && self.value_size > LARGE_VALUE {
            // Unlike `check_exists`, a listing needs the permission to read on every version of the server.
            return Some(send_batch(client.get_children().with_stat(), jobs, |reader, job, listing| {
                reader.apply_data(
                    job,
                    listing.map(|listing| NodeData { data: Bytes::new(), stat: listing.stat }),
                );
            }));
        }
        Some(send_batch(client.get_data(), jobs, Self::apply_data))
    }

    /// Runs `job`, which may call the filter or take long, where it holds up nobody else.
    fn on_blocking_pool<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Content, &Selection) -> T + Send + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let client = self.client.clone();
        let content = self.content.clone();
        let selection = self.selection.clone();
        let turn = self.blocking_turn.clone();
        Box::pin(async move {
            let turn = turn.lock_owned().await;
            let shared = selection.clone();
            let done = client.run_blocking(move || {
                let _turn = turn;
                job(&content, &shared)
            });
            done.await.ok_or_else(|| {
                let cause = match selection.filter {
                    Some(_) => ErrorKind::InvalidArgument("the filter panicked".into()),
                    None => ErrorKind::Closed,
                };
                Error::new("cache", Some(&selection.root), cause)
            })
        })
    }

    /// Finds the new children in the listings that have waited for the blocking pool.
    fn select_children(&mut self) -> BoxFuture<'static, ApplyReplies> {
        let listed = std::mem::take(&mut self.queues.listed);
        let found = self.on_blocking_pool(move |content, selection| {
            let mut jobs = Vec::new();
            for (parent, names) in listed {
                jobs.append(&mut new_children(content, selection, &parent, names));
            }
            jobs
        });
        let enqueue = |jobs: Result<Vec<Job>>| -> ApplyReplies {
            Box::new(move |reader| {
                reader.queues.fetches.extend(jobs?);
                Ok(())
            })
        };
        found.map(enqueue).boxed()
    }

    /// Batches shrink at once when values grow, and grow back by steps.
    fn adjust_batch_size(&mut self, stat: &Stat) {
        self.has_seen_large_values |= is_large(stat);
        self.value_size = data_length(stat).max(self.value_size - self.value_size.div_ceil(8));
        self.batch_size = (BATCH_BYTES / self.value_size.max(1)).clamp(1, MAX_BATCH.min(self.batch_size + 1));
    }

    fn apply_stat(&mut self, job: Job, outcome: Result<Option<Stat>>) {
        if let Ok(Some(stat)) = outcome
            && let Some(known) = self.content.nodes.get(&job.0)
            && known.is_same_node(&stat)
            && (self.selection.names_only || known.is_same_write(&stat))
            // Older servers give anyone the stat, so only a read shows what a new ACL allows.
            && known.stat.aversion == stat.aversion
        {
            self.store(job, NodeData { data: known.data.clone(), stat });
        } else {
            self.queues.fetches.push_back(job);
        }
    }

    fn apply_data(&mut self, job: Job, outcome: Result<NodeData>) {
        match outcome {
            Ok(node) => {
                self.adjust_batch_size(&node.stat);
                self.store(job, node);
            }
            Err(error) => self.remove(job, error),
        }
    }

    fn apply_listing(&mut self, job: Job, outcome: Result<Vec<String>>) {
        if self.content.nodes.get(&job.0).is_none() {
            return;
        }
        match outcome {
            Ok(names) => {
                let (parent, _) = job;
                self.content.clear_unreadable(&parent);
                if self.selection.filter.is_some() || names.len() > LONG_LISTING {
                    self.queues.listed.push((parent, names));
                } else {
                    self.queues.fetches.extend(new_children(&self.content, &self.selection, &parent, names));
                }
            }
            Err(error) if matches!(error.code(), Some(ErrorCode::NoNode | ErrorCode::NoAuth)) => {
                self.remove(job, error)
            }
            Err(error) => self.mark_unreadable(&job.0, error),
        }
    }

    /// A node without its parent is skipped: when the parent is read, its listing brings the node back.
    fn has_parent(&mut self, path: &str) -> bool {
        let parent = path::split(path).0;
        if parent != self.last_parent && self.content.nodes.get(parent).is_some() {
            parent.clone_into(&mut self.last_parent);
        }
        parent == self.last_parent || path == self.selection.root
    }

    fn remove_subtree(&mut self, path: &str) {
        self.last_parent.clear();
        self.content.remove_subtree(path);
    }

    fn mark_unreadable(&mut self, path: &str, error: Error) {
        if self.content.mark_unreadable(path, error.clone()) {
            let path = path.to_owned();
            warn_limited!(&self.client, "cache cannot read a node", ?path, cause = %error);
        }
    }

    /// Removes a node that could not be read.
    fn remove(&mut self, (path, reason): Job, error: Error) {
        self.remove_subtree(&path);
        if error.code() != Some(ErrorCode::NoNode) {
            if self.has_parent(&path) {
                self.mark_unreadable(&path, error);
            }
            return;
        }
        self.content.clear_unreadable(&path);
        // Another child may have come unseen as this one went, which the number of children would not show.
        if reason == Reason::Recheck && path != self.selection.root && self.has_parent(&path) {
            let parent = path::split(&path).0;
            if self.queues.relisted.insert(parent.to_owned()) {
                self.queues.listings.push_back((parent.to_owned(), reason));
            }
        }
    }

    fn store(&mut self, (path, reason): Job, NodeData { data, stat }: NodeData) {
        let data = if self.selection.names_only { &[] } else { &data[..] };
        if !self.has_parent(&path) {
            return;
        }
        let (is_new, with_same_data) = match self.content.nodes.get(&path) {
            Some(known) if known.is_same_node(&stat) => {
                (false, Some(known).filter(|known| known.data == data))
            }
            Some(_) => {
                self.remove_subtree(&path);
                (true, None)
            }
            None => (true, None),
        };
        if with_same_data.is_none_or(|known| known.stat != stat) {
            // A reply's bytes can share a larger buffer, which one node must not keep alive.
            let data =
                with_same_data.map_or_else(|| Bytes::copy_from_slice(data), |known| known.data.clone());
            self.content.nodes.insert(CachedNode { path: path.as_str().into(), data, stat });
        }
        if is_new || stat.num_children == 0 {
            self.content.clear_unreadable(&path);
        }
        if stat.num_children == 0 || !self.selection.descends_into(&path) {
            return;
        }
        let needs_listing = match reason {
            _ if is_new => true,
            Reason::Reload => true,
            Reason::Recheck => self.content.may_lack_children(&path, &stat),
            Reason::Changed | Reason::ChildrenChanged => false,
        };
        if needs_listing {
            self.queues.listings.push_back((path, reason));
        }
    }
}

/// Returns a job for each of the listed children that is not known and that the filter accepts.
fn new_children(content: &Content, selection: &Selection, parent: &str, mut names: Vec<String>) -> Vec<Job> {
    names.sort_unstable();
    let mut known = content.nodes.children(parent).map(|child| child.name()).peekable();
    let mut jobs = Vec::new();
    for name in names {
        while known.next_if(|known| *known < name.as_str()).is_some() {}
        if known.next_if_eq(&name.as_str()).is_some() {
            continue;
        }
        let path = path::child(parent, &name);
        if content.unreadable.get(&path).is_none() && selection.accepts(&path) {
            jobs.push((path, Reason::Changed));
        }
    }
    jobs
}

/// Runs one kind of read for each job. `apply` is given what the server said about a node; a failure that says
/// nothing about the node ends the round.
fn send_batch<T: Send + 'static>(
    read: ReadBuilder<T>,
    jobs: Vec<Job>,
    apply: fn(&mut Reader, Job, Result<T>),
) -> BoxFuture<'static, ApplyReplies> {
    let outcomes = read.for_paths(jobs.iter().map(|(path, _)| path));
    let apply_all = move |outcomes: Result<Vec<Result<T>>>| -> ApplyReplies {
        Box::new(move |reader| {
            for (job, outcome) in jobs.into_iter().zip(outcomes?) {
                match outcome {
                    Err(error) if error.is_transient() || error.is_closed() => return Err(error),
                    outcome => apply(reader, job, outcome),
                }
            }
            Ok(())
        })
    };
    outcomes.map(apply_all).boxed()
}
