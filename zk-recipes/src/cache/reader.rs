//! Reading nodes into a cache's content, with several flights in the air.
//!
//! Only the read of a node changes that node; events and listings just say what to read. A read is made after
//! the event that asks for it, and whatever changes after the read brings another event. So the last read of
//! each node is right, however reads and changes interleave.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt};
use zk_client::{Client, Error, ErrorCode, NodeData, ReadBuilder, Result, Stat, path};

use super::CachedNode;
use super::content::Content;
use super::selection::Selection;

/// Flights are small, since each is held whole until its last reply; their number hides the round trip.
const BATCHES_IN_FLIGHT: usize = 8;
const MAX_BATCH: usize = 256;
const FIRST_BATCH: usize = 8;
const BATCH_BYTES: usize = 512 << 10;

/// Above this size, a request of its own for the stat is cheaper than the data in a batch.
const LARGE_VALUE: usize = 4096;

/// Why a node is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// It was created, written or deleted.
    Changed,
    /// A child came or went, which moves its stat.
    Children,
    /// Anything may have happened to it, or to its list of children.
    Doubt,
}

pub(super) type Job = (String, Reason);

/// Applies the replies of one flight.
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
    /// A node that is known to be in the content, so that siblings share one look for their parent.
    last_parent: String,
}

#[derive(Default)]
struct Queues {
    fetches: VecDeque<Job>,
    /// Large nodes whose stat may show that their data is not needed.
    probes: VecDeque<Job>,
    listings: VecDeque<Job>,
}

fn size_of_data(stat: &Stat) -> usize {
    usize::try_from(stat.data_length).unwrap_or(0)
}

fn take(queue: &mut VecDeque<Job>, most: usize) -> Option<Vec<Job>> {
    (!queue.is_empty()).then(|| queue.drain(..most.min(queue.len())).collect())
}

impl Reader {
    pub(super) fn new(client: Client, selection: Arc<Selection>) -> Self {
        let (content, queues) = Default::default();
        Self {
            client,
            selection,
            content,
            queues,
            value_size: 0,
            batch_size: FIRST_BATCH,
            has_seen_large_values: false,
            last_parent: String::new(),
        }
    }

    /// Reads these nodes, and everything new below them. If it fails or is dropped, the content is only good
    /// as the start of a run that doubts every node.
    pub(super) async fn run(&mut self, jobs: Vec<Job>) -> Result<()> {
        self.queues = Queues::default();
        for (path, reason) in jobs {
            let may_spare_data = reason != Reason::Changed || self.selection.names_only;
            // Among large values a names-only cache fetches by listing, which would name a parent's children.
            let is_large = |node: &Arc<CachedNode>| {
                size_of_data(&node.stat) > LARGE_VALUE
                    || (self.selection.names_only && node.stat.num_children != 0)
            };
            if may_spare_data
                && self.has_seen_large_values
                && self.content.nodes.get(&path).is_some_and(is_large)
            {
                self.queues.probes.push_back((path, reason));
            } else {
                self.queues.fetches.push_back((path, reason));
            }
        }
        let mut flights = FuturesOrdered::new();
        loop {
            while flights.len() < BATCHES_IN_FLIGHT
                && let Some(flight) = self.next_batch()
            {
                flights.push_back(flight);
            }
            let Some(landing) = flights.next().await else { break };
            landing(self)?;
        }
        self.queues = Queues::default();
        Ok(())
    }

    fn next_batch(&mut self) -> Option<BoxFuture<'static, ApplyReplies>> {
        let client = &self.client;
        if let Some(jobs) = take(&mut self.queues.probes, MAX_BATCH) {
            return Some(send_batch(client.check_exists(), jobs, Self::probed));
        }
        let Some(jobs) = take(&mut self.queues.fetches, self.batch_size) else {
            let jobs = take(&mut self.queues.listings, MAX_BATCH)?;
            return Some(send_batch(client.get_children(), jobs, Self::listed));
        };
        // Unlike `check_exists`, a listing needs the permission to read on every version of the server.
        Some(if self.selection.names_only && self.value_size > LARGE_VALUE {
            send_batch(client.get_children().with_stat(), jobs, |reader, job, listing| {
                reader
                    .fetched(job, listing.map(|listing| NodeData { data: Bytes::new(), stat: listing.stat }))
            })
        } else {
            send_batch(client.get_data(), jobs, Self::fetched)
        })
    }

    /// Flights shrink at once when values grow, and grow back by steps.
    fn pace(&mut self, stat: &Stat) {
        self.has_seen_large_values |= size_of_data(stat) > LARGE_VALUE;
        self.value_size = size_of_data(stat).max(self.value_size - self.value_size.div_ceil(8));
        self.batch_size = (BATCH_BYTES / self.value_size.max(1)).clamp(1, MAX_BATCH.min(self.batch_size + 1));
    }

    fn probed(&mut self, job: Job, outcome: Result<Option<Stat>>) {
        let known = self.content.nodes.get(&job.0);
        // Older servers give anyone the stat, so only a read shows what a new ACL allows.
        let unchanged = outcome.ok().flatten().zip(known).filter(|(stat, known)| {
            let has_data = self.selection.names_only || known.is_same_write(stat);
            has_data && known.is_same_node(stat) && known.stat.aversion == stat.aversion
        });
        match unchanged {
            Some((stat, known)) => self.store(job, NodeData { data: known.data.clone(), stat }),
            None => self.queues.fetches.push_back(job),
        }
    }

    fn fetched(&mut self, job: Job, outcome: Result<NodeData>) {
        match outcome {
            Ok(node) => {
                self.pace(&node.stat);
                self.store(job, node);
            }
            Err(error) => self.lose(&job.0, error),
        }
    }

    /// A node without its parent is passed over: when the parent is read, its listing brings the node back.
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

    fn lose(&mut self, path: &str, error: Error) {
        self.remove_subtree(path);
        if error.code() == Some(ErrorCode::NoNode) {
            self.content.withdraw_report(path);
        } else if self.has_parent(path) {
            self.content.report(path, error);
        }
    }

    fn store(&mut self, (path, reason): Job, NodeData { data, stat }: NodeData) {
        let data = if self.selection.names_only { &[] } else { &data[..] };
        if !self.has_parent(&path) {
            return;
        }
        let (is_new, kept) = match self.content.nodes.get(&path) {
            Some(known) if known.is_same_node(&stat) => {
                (false, Some(known).filter(|known| known.data == data))
            }
            Some(_) => {
                self.remove_subtree(&path);
                (true, None)
            }
            None => (true, None),
        };
        if kept.is_none_or(|kept| kept.stat != stat) {
            // A reply's bytes share a large buffer, which one small node must not keep alive.
            let data = kept.map_or_else(|| Bytes::copy_from_slice(data), |kept| kept.data.clone());
            self.content.nodes.insert(CachedNode { path: path.as_str().into(), data, stat });
        }
        if is_new || stat.num_children == 0 {
            self.content.withdraw_report(&path);
        }
        if stat.num_children != 0
            && (is_new || reason == Reason::Doubt)
            && self.selection.descends_into(&path)
        {
            self.queues.listings.push_back((path, reason));
        }
    }

    fn listed(&mut self, (parent, _): Job, outcome: Result<Vec<String>>) {
        let mut names = match outcome {
            _ if self.content.nodes.get(&parent).is_none() => return,
            Ok(names) => names,
            Err(error) if matches!(error.code(), Some(ErrorCode::NoNode | ErrorCode::NoAuth)) => {
                return self.lose(&parent, error);
            }
            Err(error) => return self.content.report(&parent, error),
        };
        self.content.withdraw_report(&parent);
        names.sort_unstable();
        let mut known = self.content.children(&parent).map(|child| child.name()).peekable();
        names.retain(|name| {
            while known.next_if(|known| *known < name.as_str()).is_some() {}
            known.next_if_eq(&name.as_str()).is_none()
        });
        let paths = names.into_iter().map(|name| path::child(&parent, &name));
        let wanted =
            paths.filter(|path| self.content.unreadable.get(path).is_none() && self.selection.accepts(path));
        self.queues.fetches.extend(wanted.map(|path| (path, Reason::Changed)));
    }
}

/// Runs one kind of read for each job. `apply` is given what the server said about a node; a failure that says
/// nothing about the node ends the run.
fn send_batch<T: Send + 'static>(
    read: ReadBuilder<T>,
    jobs: Vec<Job>,
    apply: fn(&mut Reader, Job, Result<T>),
) -> BoxFuture<'static, ApplyReplies> {
    let outcomes = read.for_paths(jobs.iter().map(|(path, _)| path));
    let land = move |outcomes: Result<Vec<Result<T>>>| -> ApplyReplies {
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
    outcomes.map(land).boxed()
}
