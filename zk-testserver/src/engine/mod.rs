//! The server without I/O: it is given bytes and the time, and hands back bytes and its next deadline.
//!
//! The leader's tree is the truth. A member in sync reads that tree; one that is behind reads a copy, and
//! replays the transactions that it has missed. A standalone server is an ensemble of one.

mod auth;
mod connection;
mod eager_acl;
mod handshake;
mod member;
mod quorum;
mod quota;
mod read;
mod replication;
mod requests;
mod sasl;
mod sessions;
mod timers;
mod tree;
mod txn;
mod watches;
mod words;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use bytes::{Bytes, BytesMut};
use zk_proto::{ErrorCode, OpCode, Response, frame};

use self::connection::Connection;
pub(crate) use self::member::{Link, MemberState};
pub(crate) use self::requests::{can_be_throttled, is_transaction};
use self::sessions::Sessions;
pub use self::tree::NodeKind;
use self::tree::Tree;
pub(crate) use self::tree::{BUILT_IN, Znode};
pub use self::watches::WatchKind;
#[cfg(feature = "cli")]
pub(crate) use self::words::remote;
use crate::Traffic;
use crate::config::{Config, Millis};

/// Counts up, and is never reused.
pub(crate) type ConnId = u64;

type Outcome = Result<Response, ErrorCode>;

/// What a connection's transport should do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Read,
    Wait,
    Close,
}

pub(crate) struct Engine {
    pub config: Config,
    pub tree: Tree,
    pub sessions: Sessions,
    pub members: Vec<MemberState>,
    /// `None` without a quorum.
    pub leader: Option<usize>,
    pub connections: BTreeMap<ConnId, Connection>,
    pub request_counts: BTreeMap<OpCode, u64>,
    pub traffic: Traffic,
    /// Whether requests are refused with `Throttled`.
    pub is_overloaded: bool,
    /// Connections with news for their transport.
    pub ready: BTreeSet<ConnId>,
    /// The last output of closed connections, until their transport takes it.
    final_output: BTreeMap<ConnId, BytesMut>,
    now: Millis,
    /// The wall time at which `now` was 0.
    started: i64,
    next_connection: ConnId,
    sessions_opened: u64,
    random: fastrand::Rng,
}

impl Engine {
    /// Everything that looks random follows from `started`.
    pub(crate) fn new(config: Config, addresses: &[String], started: i64) -> Self {
        let members: Vec<_> = addresses.iter().map(|address| MemberState::new(address, &config)).collect();
        let mut engine = Self {
            tree: fresh_tree(&members),
            sessions: Sessions::new(config.tick),
            members,
            config,
            leader: None,
            connections: BTreeMap::new(),
            request_counts: BTreeMap::new(),
            traffic: Traffic::default(),
            is_overloaded: false,
            ready: BTreeSet::new(),
            final_output: BTreeMap::new(),
            now: 0,
            started,
            next_connection: 0,
            sessions_opened: 0,
            random: fastrand::Rng::with_seed(started.unsigned_abs()),
        };
        engine.review_quorum();
        engine
    }

    fn wall_time(&self) -> i64 {
        self.started.saturating_add_unsigned(self.now)
    }

    /// The leader's sessions, then each member's read-only ones.
    pub(crate) fn session_tables(&self) -> impl Iterator<Item = &Sessions> {
        std::iter::once(&self.sessions).chain(self.members.iter().map(|member| &member.local_sessions))
    }

    fn view_of(&self, member: usize) -> &Tree {
        self.members[member].view.as_ref().unwrap_or(&self.tree)
    }

    /// Forgets the nodes and sessions. Every member must be stopped.
    pub(crate) fn wipe(&mut self) {
        self.tree = fresh_tree(&self.members);
        self.sessions = Sessions::new(self.config.tick);
    }

    /// Takes a new connection, unless the member is stopped. One above `maxClientCnxns` is closed at once.
    pub(crate) fn accept(&mut self, member: usize, peer: SocketAddr) -> Option<ConnId> {
        if self.members[member].link == Link::Stopped {
            return None;
        }
        self.next_connection += 1;
        let id = self.next_connection;
        self.connections.insert(id, Connection::new(id, member, peer));
        let limit = self.config.max_client_connections;
        let from_peer = |conn: &&Connection| conn.member == member && conn.peer.ip() == peer.ip();
        if limit > 0 && self.connections.values().filter(from_peer).count() > limit {
            self.close(id);
        }
        Some(id)
    }

    /// Takes bytes from the peer. No bytes mean that it has closed.
    pub(crate) fn receive(&mut self, id: ConnId, bytes: &[u8]) {
        if let Some(conn) = self.connections.get_mut(&id) {
            self.traffic.bytes_to_server += bytes.len() as u64;
            conn.input.extend_from_slice(bytes);
            conn.input_ended |= bytes.is_empty();
        }
    }

    /// Handles what has been received. If `output` is empty, it is given what there is to send.
    pub(crate) fn exchange(&mut self, id: ConnId, output: &mut BytesMut) -> Flow {
        self.handle_input(id);
        self.ready.remove(&id);
        let Some(conn) = self.connections.get_mut(&id) else {
            output.unsplit(self.final_output.remove(&id).unwrap_or_default());
            return Flow::Close;
        };
        if output.is_empty() {
            conn.count_output(&mut self.traffic);
            std::mem::swap(output, &mut conn.output);
        }
        let has_room = conn.input.len() < self.config.max_request.saturating_add(frame::PREFIX);
        if has_room && !conn.input_ended { Flow::Read } else { Flow::Wait }
    }

    /// Closes a connection after the output that it already has. Its session lives on.
    pub(crate) fn close(&mut self, id: ConnId) {
        let Some(mut conn) = self.connections.remove(&id) else { return };
        conn.count_output(&mut self.traffic);
        self.members[conn.member].forget(&conn);
        self.final_output.insert(id, conn.output);
        self.ready.insert(id);
    }

    /// Closes the connections that `chosen` picks by member and session, and counts them.
    pub(crate) fn close_where(&mut self, chosen: impl Fn(usize, Option<i64>) -> bool) -> usize {
        let open = self.connections.values();
        let ids: Vec<_> = open.filter(|conn| chosen(conn.member, conn.session)).map(|conn| conn.id).collect();
        for id in ids.iter() {
            self.close(*id);
        }
        ids.len()
    }
}

fn fresh_tree(members: &[MemberState]) -> Tree {
    if members.len() == 1 {
        return Tree::new(Bytes::new());
    }
    let line = |(member, id): (&MemberState, usize)| {
        let host = member.address.rsplit_once(':').map_or("", |(host, _)| host);
        format!("server.{id}={host}:2888:3888:participant;{}\n", member.address)
    };
    let lines: String = members.iter().zip(1..).map(line).collect();
    Tree::new(format!("{lines}version=100000000").into())
}
