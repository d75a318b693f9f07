//! The one compare-and-set loop, under counters, shared values and config writes.
//!
//! An update creates a [marker](super::marker), waits for its turn, reads the node, and writes it on condition that
//! the version is unchanged and the marker is still there. If a rival was faster, it starts over.
//!
//! Where the server refuses the marker, the update syncs before it reads, and compares the `czxid` in the write's
//! reply. A node that is replaced between that read and the write is then overwritten, and the error says so.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use zk_client::{
    Bytes, Client, Error, ErrorCode, ErrorKind, NodeData, Op, OpResult, RecipeExt, Result, RetryPolicy, Stat,
};

use super::container;
use super::marker::Marker;
use crate::receipt::commit_once;
use crate::steps::{ensure_parents, failure, is_helper_refused, is_refusal, tolerate, without_doubt};

/// The bounds of the pause after losing to a rival.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How many updates of one node a client has under way. The others wait in memory, in order and with no marker.
const MOST_UPDATES_UNDER_WAY: usize = 4;

/// What an update did.
pub(crate) enum Outcome {
    /// Nothing was written, because the caller declined.
    Declined,
    /// The node was missing, and has been created.
    Created,
    /// The node was written, and has this stat.
    Written(Stat),
}

/// Writes what `decide` makes of the node, exactly once, within the client's deadline for a call.
///
/// `decide` is given the node, or `None` if it is missing, and returns the new data, or `None` to decline. It sees
/// every write that had finished before the call. It runs again whenever a rival was faster.
pub(crate) async fn update(
    client: &Client,
    operation: &'static str,
    path: &str,
    mut decide: impl FnMut(Option<&NodeData>) -> crate::Result<Option<Bytes>>,
) -> crate::Result<Outcome> {
    let client = client.as_one_call();
    let limit = client.extension::<Limits>().of(client.server_path(path)?);
    let _permit = client.wait_for(operation, path, limit.permits.acquire()).await?;
    // Losing to a rival uses up none of the caller's retries.
    let pauses = client.with_shared_retries();
    let mut update = Update { client, operation, path, marker: None, may_mark: true, may_replace: true };
    loop {
        let node = update.read().await?;
        let Some(data) = decide(node.as_ref())? else { return Ok(Outcome::Declined) };
        let began = update.client.now();
        let outcome = match node {
            Some(node) => update.write(&node.stat, data).await?,
            None => update.create(data).await?,
        };
        if let Some(outcome) = outcome {
            return Ok(outcome);
        }
        // Some rivals do not take turns. One wins each round, so without pauses n of them would make n² tries.
        let first = (update.client.now() - began).saturating_mul(2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let policy = RetryPolicy::bounded_exponential_backoff(first, LONGEST_PAUSE, u32::MAX);
        pauses.with_retry_policy(policy).back_off(failure(operation, path, ErrorKind::Timeout)).await?;
    }
}

/// Writes `data` if the node is missing or is only a parent, and returns whether it did.
pub(super) async fn initialize(client: &Client, path: &str, data: &Bytes) -> crate::Result<bool> {
    let client = client.as_one_call();
    let has_value = |node: &NodeData| !container::is_only_parent(&node.stat);
    // The node is read without a marker first, because a marker would make an empty value look like a parent.
    if read_latest(&client, path).await?.as_ref().is_some_and(has_value) {
        return Ok(false);
    }
    let first_value = |node: Option<&NodeData>| Ok((!node.is_some_and(has_value)).then(|| data.clone()));
    Ok(!matches!(update(&client, "initialize", path, first_value).await?, Outcome::Declined))
}

/// Reads a node with every write that had finished before the call. Returns `None` if it is missing.
pub(super) async fn read_latest(client: &Client, path: &str) -> Result<Option<NodeData>> {
    let mut pipeline = client.pipeline();
    let synced = pipeline.read(client.sync(), path);
    let node = pipeline.read(client.get_data(), path);
    let mut replies = pipeline.send().await?;
    replies.take(synced)?;
    tolerate(replies.take(node), ErrorCode::NoNode)
}

struct Update<'a> {
    client: Client,
    operation: &'static str,
    path: &'a str,
    marker: Option<Marker>,
    /// False once the server has refused a marker.
    may_mark: bool,
    /// False once the server has refused to replace a node that may be a container.
    may_replace: bool,
}

/// The transaction of one write.
struct Plan {
    /// The first is about the marker, if there is one. The last writes the data.
    ops: Vec<Op>,
    replaces_node: bool,
}

impl Update<'_> {
    /// Reads the node once it is this update's turn. Returns `None` if the node is missing.
    async fn read(&mut self) -> Result<Option<NodeData>> {
        let client = &self.client;
        while self.may_mark {
            let (mut marker, read) = match self.marker.take() {
                Some(marker) => (marker, client.get_data().for_path(self.path).await),
                None => match Marker::create(client, self.path).await {
                    Ok(created) => created,
                    Err(error) if is_refusal(&error, ErrorCode::NoNode) => return Ok(None),
                    Err(error) if is_helper_refused(&error, 0) => break,
                    Err(error) => {
                        self.retry_if_in_doubt(&error).await?;
                        continue;
                    }
                },
            };
            let read = match read {
                Ok(node) if node.stat.num_children <= 1 => Ok(node),
                Ok(node) => {
                    if !marker.wait_for_turn(client, &node.stat).await? {
                        continue;
                    }
                    client.get_data().for_path(self.path).await
                }
                // The connection broke between the marker's reply and the read's.
                Err(error) if error.is_transient() => {
                    client.back_off(error).await?;
                    self.marker = Some(marker);
                    continue;
                }
                Err(error) => Err(error),
            };
            if let Some(node) = tolerate(read, ErrorCode::NoNode)? {
                self.marker = Some(marker);
                return Ok(Some(node));
            }
        }
        self.may_mark = false;
        read_latest(client, self.path).await
    }

    /// Backs off after a lost reply that left the value untouched. Any other error is returned.
    async fn retry_if_in_doubt(&self, error: &Error) -> Result<()> {
        if error.is_outcome_unknown() && error.is_transient() {
            return self.client.back_off(without_doubt(error)).await;
        }
        Err(without_doubt(error))
    }

    /// Creates the node. Returns `None` if the update must start over.
    async fn create(&self, data: Bytes) -> Result<Option<Outcome>> {
        let mut ops = vec![Op::create(self.path, data.clone())];
        if data.is_empty() {
            // An empty node that was never written could not be told from a container.
            ops.push(Op::set_data(self.path, data));
        }
        loop {
            match commit_once(&self.client, self.path, &ops).await {
                Ok(()) => return Ok(Some(Outcome::Created)),
                Err(error) if is_refusal(&error, ErrorCode::NodeExists) => return Ok(None),
                Err(error) if is_refusal(&error, ErrorCode::NoNode) => {
                    ensure_parents(&self.client, self.path).await.map_err(|error| without_doubt(&error))?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Writes the node that was read with the stat `read`. Returns `None` if the update must start over.
    async fn write(&mut self, read: &Stat, data: Bytes) -> Result<Option<Outcome>> {
        let planned = tolerate(self.plan(read, &data).await, ErrorCode::NoNode)?;
        let Some(Plan { ops, replaces_node }) = planned else { return Ok(None) };
        let last = ops.len() - 1;
        let error = match self.client.transaction().ops(ops).commit().await {
            Ok(results) => return self.check_reply(read, &results).map(Some),
            Err(error) => error,
        };
        if error.is_outcome_unknown() {
            return self.settle(read, &data, error).await;
        }
        let is_about_marker = self.marker.is_some() && error.failed_index() == Some(0);
        let is_about_value = error.failed_index() == Some(last);
        match error.kind() {
            ErrorKind::Refused(ErrorCode::NoNode | ErrorCode::BadVersion) if is_about_marker => {
                self.marker = None
            }
            ErrorKind::Refused(
                ErrorCode::NoNode | ErrorCode::BadVersion | ErrorCode::NodeExists | ErrorCode::NotEmpty,
            ) => {}
            _ if is_about_value || error.failed_index().is_none() => return Err(error),
            _ if replaces_node => self.may_replace = false,
            // The client's default ACL does not let it write its own marker.
            ErrorKind::Refused(ErrorCode::NoAuth) if is_about_marker => {
                self.marker = None;
                self.may_mark = false;
            }
            _ if is_about_marker => return Err(error),
            _ => return Err(container::cannot_keep(self.operation, self.path, &error)),
        }
        Ok(None)
    }

    /// Puts the write's transaction together, with what it takes to keep a node that may be a container.
    async fn plan(&self, read: &Stat, data: &Bytes) -> Result<Plan> {
        let mut ops = Vec::from_iter(self.marker.as_ref().map(Marker::write));
        // A container that has never had a child is not deleted. Without a marker, this write gives it none.
        if container::is_only_parent(read) {
            if let Some(marker) = self.marker.as_ref().filter(|_| self.may_replace)
                && let Some(ops) = container::replacement(&self.client, self.path, read, marker, data).await?
            {
                return Ok(Plan { ops, replaces_node: true });
            }
            ops.extend(container::keeping_child(&self.client, self.path).await?);
        }
        ops.push(Op::set_data(self.path, data.clone()).with_version(read.version));
        Ok(Plan { ops, replaces_node: false })
    }

    /// Takes the node's new stat from the reply, and checks that a write without a marker went to the right node.
    fn check_reply(&self, read: &Stat, results: &[OpResult]) -> Result<Outcome> {
        let kind = match results.last() {
            Some(OpResult::DataSet(stat)) if self.marker.is_some() || stat.czxid == read.czxid => {
                return Ok(Outcome::Written(*stat));
            }
            Some(OpResult::DataSet(_)) => ErrorKind::InvalidData(
                "the node was deleted and created again after it was read, and the new node was overwritten"
                    .into(),
            ),
            _ => ErrorKind::BadReply,
        };
        Err(failure(self.operation, self.path, kind).with_outcome_unknown())
    }

    /// Finds out from the marker what became of a write whose reply was lost. Returns `None` if it was not applied.
    async fn settle(&self, read: &Stat, data: &Bytes, doubt: Error) -> Result<Option<Outcome>> {
        let Some(marker) = &self.marker else { return Err(doubt) };
        let Some(marked) = marker.stat(&self.client).await else { return Err(doubt) };
        if marked.version == 0 {
            self.retry_if_in_doubt(&doubt).await?;
            return Ok(None);
        }
        // The node may have been written again since, but the marker shows the transaction that wrote both.
        let mut stat = *read;
        stat.version = read.version.wrapping_add(1);
        stat.mzxid = marked.mzxid;
        stat.mtime = marked.mtime;
        stat.data_length = i32::try_from(data.len()).unwrap_or(i32::MAX);
        let was_replaced = marked.czxid == marked.mzxid;
        if was_replaced {
            stat.czxid = marked.czxid;
            stat.ctime = marked.ctime;
        }
        Ok(Some(Outcome::Written(stat)))
    }
}

/// One client's limits on updates under way, by the node's path on the server.
#[derive(Default)]
struct Limits(Mutex<HashMap<String, Weak<Limit>>>);

/// Exists while the client has an update of this node, under way or waiting.
struct Limit {
    all: Arc<Limits>,
    server_path: String,
    permits: Semaphore,
}

impl Limits {
    fn of(self: Arc<Self>, server_path: String) -> Arc<Limit> {
        let mut limits = self.0.lock();
        if let Some(limit) = limits.get(&server_path).and_then(Weak::upgrade) {
            return limit;
        }
        let permits = Semaphore::new(MOST_UPDATES_UNDER_WAY);
        let limit = Arc::new(Limit { all: self.clone(), server_path: server_path.clone(), permits });
        limits.insert(server_path, Arc::downgrade(&limit));
        limit
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        let mut limits = self.all.0.lock();
        if limits.get(&self.server_path).is_some_and(|limit| limit.strong_count() == 0) {
            limits.remove(&self.server_path);
        }
    }
}
