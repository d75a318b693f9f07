//! Reading a cache's nodes again in turn, to find what servers report to no watch.
//!
//! No watch fires for a changed ACL, and servers hold back the events of a node that the client may not read.
//! A *pass* reads every node and every unreadable path once, in one or more *rechecks*.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;
use zk_client::{Client, ErrorKind, RecipeExt};

use super::budget::{Payment, REQUEST_COST, RecheckBudget};
use super::content::Content;
use super::node::CachedNode;
use super::reader::is_large;
use super::selection::Selection;

/// The most paths that one recheck reads.
const MAX_PATHS: usize = 1024;

/// What reading one node costs in a batch, besides its path and its data: two headers and the stat.
const READ_COST: usize = 96;

/// A generous size for one name in a listing. The names of children that a cache leaves out are not known.
const NAME_COST: usize = 64;

/// As good as never, and safe to add to an instant.
const NEVER: Duration = Duration::from_secs(30 * 365 * 86_400);

enum Pace {
    /// One recheck in each interval, whatever it costs.
    Interval(Duration),
    /// As fast as the client's budget allows, and one pass in half a session timeout at most.
    Budget(RecheckBudget),
}

enum Step {
    Sleeping { until: Instant },
    Paying { paths: Vec<String>, payment: Payment },
    Due { paths: Vec<String> },
}

/// A pass that is under way.
struct Pass {
    began: Instant,
    /// The newest node's `czxid` when the pass began. Later nodes wait for the next pass, or a queue that grows
    /// ahead of the pass would keep it from ending.
    newest_czxid: i64,
    /// Where the next recheck starts among the nodes; `None` once they have all been read.
    next_node: Option<String>,
    /// The same for the unreadable paths, which come after the nodes.
    next_unreadable: Option<String>,
}

/// Decides which paths of one cache are read again, and when.
pub(super) struct Rechecks {
    client: Client,
    selection: Arc<Selection>,
    /// The length of the chroot and namespace, which every request carries.
    prefix_length: usize,
    pace: Pace,
    step: Step,
    pass: Option<Pass>,
}

impl Rechecks {
    pub(super) fn new(client: Client, selection: Arc<Selection>, interval: Option<Duration>) -> Self {
        let pace = match interval {
            Some(interval) => Pace::Interval(interval.min(NEVER)),
            None => Pace::Budget(RecheckBudget::of(&client)),
        };
        let prefix_length = client.server_path("/").map_or(0, |root| root.len());
        let step = Step::Sleeping { until: client.now() + NEVER };
        Self { client, selection, prefix_length, pace, step, pass: None }
    }

    /// Starts over, after every node has been read.
    pub(super) fn restart(&mut self) {
        self.pass = None;
        self.step = Step::Sleeping { until: self.client.now() + self.interval() };
    }

    fn interval(&self) -> Duration {
        match self.pace {
            Pace::Interval(interval) => interval,
            Pace::Budget(_) => self.client.session_timeout() / 2,
        }
    }

    /// Waits until a recheck is due. Dropping the future loses nothing.
    pub(super) async fn due(&mut self, content: &Content) {
        loop {
            match &mut self.step {
                Step::Sleeping { until } => {
                    if self.client.now() < *until {
                        self.client.sleep_until(*until).await;
                    }
                    self.step = self.plan(content);
                }
                Step::Paying { paths, payment } => {
                    payment.await;
                    self.step = Step::Due { paths: std::mem::take(paths) };
                }
                Step::Due { .. } => return,
            }
        }
    }

    /// Returns the paths of the recheck that is due, or none.
    pub(super) fn take_due(&mut self, content: &Content) -> Vec<String> {
        let now = self.client.now();
        // A cache that always has changes to read never waits for `due`.
        let is_sleeping = matches!(self.step, Step::Sleeping { until } if now < until);
        if is_sleeping || self.due(content).now_or_never().is_none() {
            return Vec::new();
        }
        let finished = self.pass.take_if(|pass| pass.next_node.is_none() && pass.next_unreadable.is_none());
        let until = match (&self.pace, finished) {
            (Pace::Interval(interval), _) => now + *interval,
            (Pace::Budget(_), Some(pass)) => pass.began + self.interval(),
            (Pace::Budget(_), None) => now,
        };
        let Step::Due { mut paths } = std::mem::replace(&mut self.step, Step::Sleeping { until }) else {
            return Vec::new();
        };
        // Nodes can have been deleted while the recheck waited for the budget.
        paths.retain(|path| *path == self.selection.root || content.knows(path));
        paths
    }

    /// Chooses the paths of the next recheck, and asks the budget for their bytes.
    fn plan(&mut self, content: &Content) -> Step {
        let most_bytes = match &self.pace {
            Pace::Interval(_) => usize::MAX,
            Pace::Budget(budget) => budget.slice(),
        };
        let mut pass = self.pass.take().unwrap_or_else(|| Pass {
            began: self.client.now(),
            newest_czxid: content.nodes.iter().map(|node| node.stat.czxid).max().unwrap_or(0),
            next_node: Some(String::new()),
            next_unreadable: Some(String::new()),
        });
        let mut plan = Plan { paths: Vec::new(), bytes: REQUEST_COST, most_bytes };
        if content.is_empty() {
            plan.fill([(self.selection.root.as_str(), self.read_cost(&self.selection.root))].into_iter());
        }
        if let Some(start) = &pass.next_node {
            let nodes = content.nodes.iter_from(start).filter(|node| node.stat.czxid <= pass.newest_czxid);
            pass.next_node = plan.fill(nodes.map(|node| (node.path(), self.node_cost(content, node))));
        }
        if let (None, Some(start)) = (&pass.next_node, &pass.next_unreadable) {
            pass.next_unreadable = plan.fill(content.unreadable.iter_from(start).map(|report| {
                let reply =
                    if let ErrorKind::ReplyTooLarge { size, .. } = report.error.kind() { *size } else { 0 };
                (report.path.as_str(), self.read_cost(&report.path) + reply)
            }));
        }
        self.pass = Some(pass);
        match &self.pace {
            Pace::Interval(_) => Step::Due { paths: plan.paths },
            Pace::Budget(budget) => Step::Paying { payment: budget.spend(plan.bytes), paths: plan.paths },
        }
    }

    fn read_cost(&self, path: &str) -> usize {
        READ_COST + self.prefix_length + path.len()
    }

    /// Returns how many bytes it takes to recheck a node that has not changed.
    fn node_cost(&self, content: &Content, node: &CachedNode) -> usize {
        let mut cost = self.read_cost(node.path());
        // For a large value only the stat is read, with a request of its own.
        cost += if is_large(&node.stat) { REQUEST_COST } else { node.data_length() };
        if self.selection.descends_into(node.path()) && content.may_lack_children(node.path(), &node.stat) {
            cost += REQUEST_COST + NAME_COST * usize::try_from(node.stat.num_children).unwrap_or(0);
        }
        cost
    }
}

/// The paths of one recheck, and what reading them costs.
struct Plan {
    paths: Vec<String>,
    bytes: usize,
    most_bytes: usize,
}

impl Plan {
    /// Adds paths until the recheck is full, and returns the first that did not fit. The first path always fits.
    fn fill<'a>(&mut self, candidates: impl Iterator<Item = (&'a str, usize)>) -> Option<String> {
        for (path, cost) in candidates {
            let bytes = self.bytes.saturating_add(cost);
            if self.paths.len() == MAX_PATHS || (bytes > self.most_bytes && !self.paths.is_empty()) {
                return Some(path.to_owned());
            }
            self.paths.push(path.to_owned());
            self.bytes = bytes;
        }
        None
    }
}
