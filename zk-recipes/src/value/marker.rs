//! The marker: an ephemeral, sequential child that an update creates below a value's node before it reads the node.
//!
//! The update's transaction writes the marker together with the node. That serves three purposes:
//!
//! 1. The node cannot be deleted while it has the marker. So the transaction commits only on the node that was read,
//!    although no request can check a `czxid`.
//! 2. After a lost reply, the marker's version shows whether the transaction committed.
//! 3. Rivals wait for the marker before their own, so they take turns and none starves. This only saves work: the
//!    node's version is what keeps writes apart, so a rival that stalls can safely be passed.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use zk_client::{
    Client, CreateMode, ErrorCode, ErrorKind, NodeData, Op, OpResult, ProtectedNode, RecipeExt, Result, Stat,
    WatchEvent, path,
};

use crate::steps::{create_and_delete, failure, tolerate};

/// What a marker's name has between its protection prefix and its sequence number.
const LABEL: &str = "-update-";

/// A node with more children than this is not listed, and its rivals do not take turns.
const MOST_LISTED_CHILDREN: i32 = 2048;

/// The least time that a waiter allows for each turn ahead of it. On a slow link it allows more.
const SHORTEST_TURN: Duration = Duration::from_millis(50);
const ROUND_TRIPS_PER_TURN: u32 = 8;

/// After this many turns at most, a waiter first checks that the queue is moving. It then doubles the interval.
const TURNS_UNTIL_FIRST_CHECK: u32 = 20;

/// How many stalled markers a client remembers.
const REMEMBERED_STALLS: usize = 64;

/// The markers that a client has passed. A crashed process's markers stay until its session expires, and must not
/// delay every update until then.
#[derive(Default)]
struct StalledMarkers(Mutex<VecDeque<String>>);

/// The node at which a client last had to list the markers. Its next update there is likely to have rivals again.
#[derive(Default)]
struct BusyNode(Mutex<Option<String>>);

/// Dropping it deletes the marker in the background.
pub(super) struct Marker {
    node: ProtectedNode,
    /// The listing that came with the create, and how long it took.
    first_listing: Option<(Vec<String>, Duration)>,
}

/// Returns the sequence number in a marker's name, or `None` if the name is not a marker's.
pub(super) fn sequence_number(name: &str) -> Option<i64> {
    name.strip_prefix("_c_")?.split_once(LABEL)?.1.parse().ok()
}

impl Marker {
    /// Creates a marker below `path`, and reads that node in the same round trip. A busy node is listed too.
    pub(super) async fn create(client: &Client, path: &str) -> Result<(Self, Result<NodeData>)> {
        let server_path = client.server_path(path)?;
        let mut node = client.protected_node(path::child(path, LABEL.trim_start_matches('-')))?;
        let create = Op::create(node.path(), "").with_mode(CreateMode::EphemeralSequential);
        let busy_node = client.extension::<BusyNode>();
        let was_busy = busy_node.0.lock().take_if(|busy| *busy == server_path).is_some();
        let asked = client.now();
        // In a loop of updates, the create can share a transaction with the delete of the last marker.
        let mut pipeline = client.pipeline().batched();
        let created =
            pipeline.transaction(client.transaction().ops(create_and_delete(node.path())).op(create));
        let read = pipeline.read(client.get_data(), path);
        let listing = was_busy.then(|| pipeline.read(client.get_children(), path));
        let results = match pipeline.send().await {
            Ok(mut replies) => replies.take(created).map(|results| (results, replies)),
            Err(error) => Err(error),
        };
        match results {
            Ok((results, mut replies)) => {
                let Some(OpResult::Created { path: created, .. }) = results.last() else {
                    return Err(failure("create", path, ErrorKind::BadReply));
                };
                node.confirm(created);
                let read = replies.take(read);
                let mut first_listing = None;
                if read
                    .as_ref()
                    .is_ok_and(|node| (2..=MOST_LISTED_CHILDREN).contains(&node.stat.num_children))
                {
                    *busy_node.0.lock() = Some(server_path);
                    let names = listing.and_then(|listing| replies.take(listing).ok());
                    first_listing = names.map(|names| (names, client.now() - asked));
                }
                Ok((Self { node, first_listing }, read))
            }
            Err(error) => {
                if !error.is_outcome_unknown() {
                    node.forget();
                }
                Err(error)
            }
        }
    }

    pub(super) fn path(&self) -> &str {
        self.node.path()
    }

    /// The operation that an update's transaction includes. It fails with `NoNode` if the marker is gone.
    pub(super) fn write(&self) -> Op {
        Op::set_data(self.path(), "").with_version(0)
    }

    /// Reads the marker's stat, whose version is 1 if the update committed. `None` if the marker cannot be read.
    pub(super) async fn stat(&self, client: &Client) -> Option<Stat> {
        client.check_exists().for_path(self.path()).await.ok().flatten()
    }

    /// Waits until the markers ahead of this one have been used, or have stalled. `parent` is the stat of the
    /// value's node. Returns `false` if this marker turns out to be gone.
    pub(super) async fn wait_for_turn(&mut self, client: &Client, parent: &Stat) -> Result<bool> {
        if parent.num_children > MOST_LISTED_CHILDREN {
            return Ok(true);
        }
        let (directory, own_name) = path::split(self.node.path());
        let mut most_turns = TURNS_UNTIL_FIRST_CHECK;
        // How many markers were ahead when the wait that has just timed out began.
        let mut timed_out_behind = None;
        loop {
            let (names, round_trip) = match self.first_listing.take() {
                Some(listing) => listing,
                None => {
                    let asked = client.now();
                    let listing = client.get_children().for_path(directory).await;
                    let Some(names) = tolerate(listing, ErrorCode::NoNode)? else { return Ok(false) };
                    (names, client.now() - asked)
                }
            };
            let turn = (round_trip * ROUND_TRIPS_PER_TURN).max(SHORTEST_TURN);
            if !names.iter().any(|name| name == own_name) {
                return Ok(false);
            }
            let stalled = client.extension::<StalledMarkers>();
            let ahead = stalled.live_markers_before(own_name, &names);
            let Some(predecessor) = ahead.last() else { return Ok(true) };
            if timed_out_behind == Some(ahead.len()) {
                stalled.remember(&ahead);
                return Ok(true);
            }
            let watch = match client.get_data().watched().for_path(path::child(directory, predecessor)).await
            {
                Ok((marker, watch)) if marker.stat.version == 0 => watch,
                Ok(_) => return Ok(true),
                Err(error) if matches!(error.kind(), ErrorKind::Refused(_)) => return Ok(true),
                Err(error) => return Err(error),
            };
            let turns = most_turns.min(u32::try_from(ahead.len()).unwrap_or(u32::MAX));
            match client.wait_for("update", directory, client.timeout(turn * turns, watch)).await? {
                // The predecessor has given up, and those ahead of it may still be waiting.
                Ok(WatchEvent::Deleted(_)) => timed_out_behind = None,
                Ok(_) => return Ok(true),
                Err(_) => {
                    timed_out_behind = Some(ahead.len());
                    most_turns = most_turns.saturating_mul(2);
                }
            }
        }
    }
}

impl StalledMarkers {
    /// Returns the markers among `names` that come before `own_name` and have not stalled, in their order.
    fn live_markers_before<'a>(&self, own_name: &str, names: &'a [String]) -> Vec<&'a str> {
        let own = sequence_number(own_name);
        let stalled = self.0.lock();
        let mut ahead = Vec::new();
        for name in names {
            let sequence = sequence_number(name);
            if sequence.is_some() && sequence < own && !stalled.contains(name) {
                ahead.push((sequence, name.as_str()));
            }
        }
        ahead.sort_unstable();
        ahead.into_iter().map(|(_, name)| name).collect()
    }

    fn remember(&self, names: &[&str]) {
        let mut stalled = self.0.lock();
        stalled.extend(names.iter().map(|name| (*name).to_owned()));
        let excess = stalled.len().saturating_sub(REMEMBERED_STALLS);
        stalled.drain(..excess);
    }
}
