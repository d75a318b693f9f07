//! Looking into a running server, past its ACLs and without a session.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use zk_proto::{Acl, OpCode, Stat};

use crate::engine::{BUILT_IN, Engine};
use crate::{Control, NodeKind, Traffic, WatchKind};

/// A node as the leader has it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeInfo {
    /// Its data; null data shows as empty.
    pub data: Bytes,
    /// Its metadata.
    pub stat: Stat,
    /// Its ACL.
    pub acl: Vec<Acl>,
    /// What ends its life.
    pub kind: NodeKind,
}

/// An open session.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SessionInfo {
    /// Its id.
    pub id: i64,
    /// The negotiated timeout.
    pub timeout: Duration,
    /// The index of the member that it last shook hands with.
    pub member: usize,
    /// Whether it has a connection to that member.
    pub connected: bool,
    /// The paths of its ephemeral nodes, sorted.
    pub ephemerals: Vec<String>,
}

/// A watch that is set.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct WatchInfo {
    /// The watched path.
    pub path: String,
    /// What it reports.
    pub kind: WatchKind,
    /// The session whose connection set it.
    pub session_id: i64,
}

/// What clients have left on the server.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("left on the server: ephemeral nodes {ephemerals:?}, watches {watches:?}")]
#[non_exhaustive]
pub struct Leaks {
    /// The paths of the ephemeral nodes.
    pub ephemerals: Vec<String>,
    /// The watches.
    pub watches: Vec<WatchInfo>,
}

impl Control {
    /// The node at this path.
    pub fn node(&self, path: &str) -> Option<NodeInfo> {
        self.host.inspect(|engine| {
            engine.tree.get(path).map(|entry| NodeInfo {
                data: entry.node.data.clone().unwrap_or_default(),
                stat: entry.stat(),
                acl: entry.node.acl.to_vec(),
                kind: entry.node.kind,
            })
        })
    }

    /// The names of a node's children, sorted. A missing node has none.
    pub fn children(&self, path: &str) -> Vec<String> {
        sorted(
            self.host.inspect(|engine| engine.tree.get(path).map(|at| at.child_names()).unwrap_or_default()),
        )
    }

    /// The path of every node, sorted, but for the four that a fresh tree has.
    pub fn paths(&self) -> Vec<String> {
        sorted(self.host.inspect(|Engine { tree, .. }| {
            let all = tree.entries().map(|entry| &*entry.path);
            all.filter(|path| !BUILT_IN.contains(path)).map(str::to_owned).collect()
        }))
    }

    /// The id of the last transaction.
    pub fn zxid(&self) -> i64 {
        self.host.inspect(|engine| engine.tree.zxid)
    }

    /// The open sessions, by id.
    pub fn sessions(&self) -> Vec<SessionInfo> {
        self.host.inspect(|engine| {
            let ids = engine.session_tables().flat_map(|table| table.iter().map(|(id, _)| id)).collect();
            sorted(ids).into_iter().filter_map(|id| describe_session(engine, id)).collect()
        })
    }

    /// The session with this id, if it is open.
    pub fn session(&self, session_id: i64) -> Option<SessionInfo> {
        self.host.inspect(|engine| describe_session(engine, session_id))
    }

    /// The watches on all members, by path.
    pub fn watches(&self) -> Vec<WatchInfo> {
        self.host.inspect(list_watches)
    }

    /// How many connections are open.
    pub fn connection_count(&self) -> usize {
        self.host.inspect(|engine| engine.connections.len())
    }

    /// How many requests of each kind have arrived. A multi counts once, and a handshake not at all.
    pub fn request_counts(&self) -> BTreeMap<OpCode, u64> {
        self.host.inspect(|engine| engine.request_counts.clone())
    }

    /// How many requests of this kind have arrived.
    pub fn request_count(&self, opcode: OpCode) -> u64 {
        self.host.inspect(|engine| engine.request_counts.get(&opcode).copied().unwrap_or(0))
    }

    /// The requests, transactions, notifications and bytes of all clients on all members, since the start or
    /// [`reset_request_counts`](Self::reset_request_counts).
    pub fn traffic(&self) -> Traffic {
        self.host.inspect(|engine| engine.traffic)
    }

    /// Fails if any ephemeral node or watch is left. Open sessions and other nodes are no leak.
    pub fn check_leaks(&self) -> Result<(), Leaks> {
        let leaks = self.host.inspect(|engine| Leaks {
            ephemerals: sorted(engine.tree.ephemerals().map(|(_, path)| path.to_string()).collect()),
            watches: list_watches(engine),
        });
        if leaks.ephemerals.is_empty() && leaks.watches.is_empty() { Ok(()) } else { Err(leaks) }
    }

    /// [`check_leaks`](Self::check_leaks) as an assertion.
    ///
    /// # Panics
    /// If an ephemeral node or a watch is left; the message lists them.
    #[track_caller]
    #[expect(clippy::panic, reason = "an assertion for tests")]
    pub fn assert_no_leaks(&self) {
        if let Err(leaks) = self.check_leaks() {
            panic!("{leaks}");
        }
    }

    /// Waits until `condition` holds, testing it whenever the server has done something. The condition should
    /// only inspect the server. There is no time limit; `tokio::time::timeout` adds one.
    ///
    /// # Cancel safety
    /// Dropping the future has no effect.
    pub async fn wait_until(&self, mut condition: impl FnMut(&Self) -> bool) {
        loop {
            let changed = self.host.changed.notified();
            if condition(self) {
                return;
            }
            changed.await;
        }
    }
}

fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items
}

fn describe_session(engine: &Engine, id: i64) -> Option<SessionInfo> {
    let session = engine.session_tables().find_map(|table| table.get(id))?;
    Some(SessionInfo {
        id,
        timeout: Duration::from_millis(session.timeout),
        member: session.owner,
        connected: engine.members[session.owner].by_session.contains_key(&id),
        ephemerals: engine.tree.ephemerals_of(id).map(|path| path.to_string()).collect(),
    })
}

fn list_watches(engine: &Engine) -> Vec<WatchInfo> {
    let all = engine.members.iter().flat_map(|member| member.watches.list());
    let described = all.filter_map(|(conn, path, kind)| {
        Some(WatchInfo { path: path.to_string(), kind, session_id: engine.connections.get(&conn)?.session? })
    });
    sorted(described.collect())
}
