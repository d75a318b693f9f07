//! Reading a subtree in order, with many requests in flight.
//!
//! The walk keeps a queue of nodes in the order of its output. Each round reads the first unread ones and puts
//! their children right behind them. So it holds the listings along the current path and a window of nodes for
//! each level, not the whole tree.

use std::collections::VecDeque;

use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use zk_client::{Acl, Bytes, Client, Error, ErrorCode, ErrorKind, Stat, Watch, path};

use crate::connection::while_reachable;
use crate::failure::{Failure, Outcome};
use crate::progress::{Counter, Progress};

/// How many nodes one round reads, and the most that one batch holds.
const WINDOW: usize = 4096;

/// How far into the queue a round looks for unread nodes. It bounds those that are read and must still wait.
const LOOK_AHEAD: usize = 4 * WINDOW;

/// The most data that the nodes of a batch have together, unless one node alone has more.
pub(crate) const BATCH_BYTES: usize = 8 << 20;

/// What is read of each node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Detail {
    /// Only its children. These reads share requests, so this is by far the cheapest.
    Names,
    /// Its children, with a watch on them.
    WatchedNames,
    /// Its metadata, at one request for each node.
    Stat,
    /// Its ACL and metadata, at one request for each node.
    Acl,
}

/// A node of the subtree. What the walk's [`Detail`] does not include is empty.
#[derive(Default)]
pub(crate) struct Node {
    pub(crate) path: String,
    pub(crate) depth: usize,
    pub(crate) is_last_child: bool,
    pub(crate) stat: Stat,
    pub(crate) acl: Vec<Acl>,
    /// Empty until [`load_data`].
    pub(crate) data: Bytes,
    pub(crate) watch: Option<Watch>,
    /// Why the node could not be read or listed. The walk goes on without its descendants.
    pub(crate) error: Option<Error>,
}

impl Node {
    pub(crate) fn at(path: String) -> Self {
        Self { path, ..Self::default() }
    }

    pub(crate) fn size(&self) -> usize {
        usize::try_from(self.stat.data_length).unwrap_or(0)
    }

    /// Whether the node does not exist, as when it was deleted after its parent was listed.
    pub(crate) fn is_missing(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.code() == Some(ErrorCode::NoNode))
    }
}

/// A node in the queue. An unread one is small, since one listing can bring millions.
enum Queued {
    Unread { path: String, depth: usize, is_last_child: bool },
    Read(Box<Node>),
}

/// The nodes of a subtree, each followed by its descendants, in order of name. It reads ahead in a task.
pub(crate) struct Walk {
    batches: mpsc::Receiver<Outcome<Option<Vec<Node>>>>,
    task: JoinHandle<()>,
}

impl Walk {
    /// Starts at `root`, and goes down `max_depth` levels or all. The bar's total is the nodes found so far.
    pub(crate) fn start(
        client: &Client,
        root: &str,
        max_depth: Option<usize>,
        detail: Detail,
        progress: &Progress,
    ) -> Self {
        let mut reader = Reader {
            client: client.clone(),
            detail,
            max_depth: max_depth.unwrap_or(usize::MAX),
            queue: VecDeque::from([Queued::Unread { path: root.to_owned(), depth: 0, is_last_child: true }]),
            done: 0,
            counter: progress.counter(),
        };
        let (sender, batches) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            loop {
                let batch = reader.next_batch().await;
                let is_last = !matches!(batch, Ok(Some(_)));
                if sender.send(batch).await.is_err() || is_last {
                    return;
                }
            }
        });
        Self { batches, task }
    }

    /// The next nodes. It fails if the root cannot be read, or in a lasting outage.
    pub(crate) async fn next(&mut self) -> Outcome<Option<Vec<Node>>> {
        self.batches.recv().await.unwrap_or_else(|| Err(Failure::failed("reading the subtree has stopped")))
    }
}

impl Drop for Walk {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Reader {
    client: Client,
    detail: Detail,
    max_depth: usize,
    queue: VecDeque<Queued>,
    done: usize,
    counter: Counter,
}

impl Reader {
    async fn next_batch(&mut self) -> Outcome<Option<Vec<Node>>> {
        while let Some(Queued::Unread { .. }) = self.queue.front() {
            self.read_round().await?;
        }
        let mut batch = Vec::new();
        let mut bytes = 0;
        while let Some(Queued::Read(node)) = self.queue.front() {
            bytes += node.size();
            if batch.len() == WINDOW || (bytes > BATCH_BYTES && !batch.is_empty()) {
                break;
            }
            if let Some(Queued::Read(node)) = self.queue.pop_front() {
                batch.push(*node);
            }
        }
        self.done += batch.len();
        self.counter.set(self.done, self.done + self.queue.len());
        Ok((!batch.is_empty()).then_some(batch))
    }

    /// Reads the first unread nodes, and queues their children.
    async fn read_round(&mut self) -> Outcome {
        // `places` keeps the order: a node that was read earlier, or `None` for the next one of `nodes`.
        let mut places = Vec::new();
        let mut nodes = Vec::new();
        while nodes.len() < WINDOW && places.len() < LOOK_AHEAD {
            match self.queue.pop_front() {
                Some(Queued::Read(node)) => places.push(Some(node)),
                Some(Queued::Unread { path, depth, is_last_child }) => {
                    nodes.push(Node { depth, is_last_child, ..Node::at(path) });
                    places.push(None);
                }
                None => break,
            }
        }
        load_metadata(&self.client, &mut nodes, self.detail).await?;
        let listings = self.list_children(&mut nodes).await?;
        if let Some(Node { depth: 0, error: Some(error), .. }) = nodes.first() {
            return Err(error.clone().into());
        }
        let mut read = nodes.into_iter().zip(listings);
        for place in places.into_iter().rev() {
            if let Some(node) = place {
                self.queue.push_front(Queued::Read(node));
            } else if let Some((node, children)) = read.next_back() {
                self.queue_in_front(node, children);
            }
        }
        self.counter.set(self.done, self.done + self.queue.len());
        Ok(())
    }

    fn queue_in_front(&mut self, node: Node, mut children: Vec<String>) {
        if node.is_missing() {
            return;
        }
        if node.depth < self.max_depth {
            children.sort_unstable();
            for (position, name) in children.into_iter().rev().enumerate() {
                let path = path::child(&node.path, &name);
                self.queue.push_front(Queued::Unread {
                    path,
                    depth: node.depth + 1,
                    is_last_child: position == 0,
                });
            }
        }
        self.queue.push_front(Queued::Read(Box::new(node)));
    }

    fn needs_listing(&self, node: &Node) -> bool {
        match self.detail {
            // The root is listed even at the depth limit, since nothing else shows that it exists.
            Detail::Names | Detail::WatchedNames => node.depth < self.max_depth || node.depth == 0,
            Detail::Stat | Detail::Acl => node.depth < self.max_depth && node.stat.num_children > 0,
        }
    }

    /// The names of each node's children.
    async fn list_children(&self, nodes: &mut [Node]) -> Outcome<Vec<Vec<String>>> {
        let mut listings = vec![Vec::new(); nodes.len()];
        let parents: Vec<_> =
            nodes.iter_mut().zip(&mut listings).filter(|(node, _)| self.needs_listing(node)).collect();
        let paths: Vec<&str> = parents.iter().map(|(node, _)| node.path.as_str()).collect();
        let results: Vec<_> = if self.detail == Detail::WatchedNames {
            let list = |client: Client| client.get_children().watched().for_paths(paths);
            let results = while_reachable(&self.client, list).await?.into_iter();
            results.map(|result| result.map(|(children, watch)| (children.names, Some(watch)))).collect()
        } else {
            let list = |client: Client| client.get_children().for_paths(paths);
            let results = while_reachable(&self.client, list).await?.into_iter();
            results.map(|result| result.map(|names| (names, None))).collect()
        };
        for ((node, listing), result) in parents.into_iter().zip(results) {
            match result {
                Ok((names, watch)) => {
                    *listing = names;
                    node.watch = watch;
                }
                Err(error) => node.error = Some(error),
            }
        }
        Ok(listings)
    }
}

/// Reads the metadata, and the ACL, of each node, as far as `detail` asks for them.
pub(crate) async fn load_metadata(client: &Client, nodes: &mut [Node], detail: Detail) -> Outcome {
    let paths: Vec<&str> = nodes.iter().map(|node| node.path.as_str()).collect();
    let results: Vec<_> = match detail {
        Detail::Names | Detail::WatchedNames => return Ok(()),
        Detail::Acl => while_reachable(client, |client| client.get_acl().for_paths(&paths)).await?,
        Detail::Stat => {
            let stats = while_reachable(client, |client| client.check_exists().for_paths(&paths)).await?;
            let missing = |path| Error::new("stat", Some(path), ErrorKind::Refused(ErrorCode::NoNode));
            let results = stats.into_iter().zip(&paths);
            results.map(|(stat, path)| Ok((Vec::new(), stat?.ok_or_else(|| missing(*path))?))).collect()
        }
    };
    for (node, result) in nodes.iter_mut().zip(results) {
        match result {
            Ok((acl, stat)) => {
                node.acl = acl;
                node.stat = stat;
            }
            Err(error) => node.error = Some(error),
        }
    }
    Ok(())
}

/// Reads the data of those nodes whose metadata shows any.
pub(crate) async fn load_data(client: &Client, nodes: impl Iterator<Item = &mut Node>) -> Outcome {
    let nodes: Vec<_> = nodes.filter(|node| node.size() > 0 && node.error.is_none()).collect();
    let paths = nodes.iter().map(|node| &node.path);
    let results = while_reachable(client, |client| client.get_data().for_paths(paths)).await?;
    for (node, result) in nodes.into_iter().zip(results) {
        match result {
            Ok(read) => {
                node.data = read.data;
                node.stat = read.stat;
            }
            Err(error) => node.error = Some(error),
        }
    }
    Ok(())
}
