//! What one member of the ensemble has to itself.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use super::ConnId;
use super::connection::Connection;
use super::replication::Proposal;
use super::sessions::Sessions;
use super::tree::Tree;
use super::txn::Txn;
use super::watches::Watches;
use crate::config::{Config, Millis};

/// How a member stands to the rest.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Link {
    InSync,
    /// Applies commits only when one of its clients waits for them.
    Lagging,
    /// Applies each commit this much late.
    Delayed(Millis),
    /// Reaches nobody, and finds that out at this time.
    CutOff(Millis),
    /// Reaches nobody, and knows it.
    Alone,
    /// Reads nothing from anybody, like a paused process. The others give up on it at this time.
    Stalled(Millis),
    Stopped,
}

impl Link {
    pub(crate) fn is_up(self) -> bool {
        matches!(self, Self::InSync | Self::Lagging | Self::Delayed(_))
    }
}

/// What a member offers to clients.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    None,
    ReadOnly,
    Full,
}

pub(crate) struct MemberState {
    pub address: String,
    pub link: Link,
    pub service: Service,
    /// It takes itself for the leader, which a deposed one still does.
    pub leads: bool,
    /// It was out of reach for too long, or while a leader came or went, so it starts afresh when it is back.
    pub outdated: bool,
    /// Its own copy of the tree, unless it is in sync.
    pub view: Option<Tree>,
    /// The commits that `view` lacks, each with its time.
    pub backlog: VecDeque<(Millis, Arc<Txn>)>,
    /// Requests for the leader, held while it is cut off.
    pub outbox: VecDeque<Proposal>,
    /// The sessions that it has heard from since it last told the leader.
    pub touched: BTreeSet<i64>,
    /// Those that it has told the leader of, on a link that has not delivered the news.
    pub told: BTreeSet<i64>,
    /// Sessions opened in read-only mode, which no other member knows.
    pub local_sessions: Sessions,
    pub watches: Watches,
    pub by_session: HashMap<i64, ConnId>,
    /// Connections whose next answer waits for the leader or for a commit.
    pub waiting: BTreeSet<ConnId>,
    /// The frames received on connections that are closed by now.
    pub received: u64,
    /// The frames sent on them.
    pub sent: u64,
}

impl MemberState {
    pub(crate) fn new(address: &str, config: &Config) -> Self {
        Self {
            address: address.to_owned(),
            link: Link::InSync,
            service: Service::None,
            leads: false,
            outdated: false,
            view: None,
            backlog: VecDeque::new(),
            outbox: VecDeque::new(),
            touched: BTreeSet::new(),
            told: BTreeSet::new(),
            local_sessions: Sessions::new(config.tick),
            watches: Watches::new(config.version),
            by_session: HashMap::new(),
            waiting: BTreeSet::new(),
            received: 0,
            sent: 0,
        }
    }

    pub(crate) fn forget(&mut self, conn: &Connection) {
        self.watches.remove_connection(conn.id);
        self.waiting.remove(&conn.id);
        if let Some(session) = conn.session {
            self.by_session.remove(&session);
        }
        self.received += conn.received;
        self.sent += conn.sent;
    }

    /// When the oldest commit of the backlog is applied without being asked for.
    pub(crate) fn next_apply(&self) -> Option<Millis> {
        let Link::Delayed(delay) = self.link else { return None };
        self.backlog.front().map(|(committed, _)| committed.saturating_add(delay))
    }
}
