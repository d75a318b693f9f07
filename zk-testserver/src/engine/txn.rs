//! Transactions: changes to the tree, with the events that they cause.

use std::sync::Arc;

use bytes::Bytes;
use zk_proto::{Acl, ErrorCode, EventType, path};

use super::quota::{self, Usage};
use super::tree::{NodeKind, Tree, Znode};

/// A change that watchers are told of, if `acl` lets them read.
pub(crate) struct Event {
    pub kind: EventType,
    pub path: Arc<str>,
    pub acl: Arc<[Acl]>,
}

type Put = (Arc<str>, Option<Znode>);

/// A committed transaction, as each member applies it. A failed write is one with no changes.
pub(crate) struct Txn {
    pub zxid: i64,
    pub events: Vec<Event>,
    pub closed_session: Option<i64>,
    puts: Vec<Put>,
}

impl Txn {
    pub(crate) fn replay(&self, view: &mut Tree) {
        view.zxid = self.zxid;
        for (path, node) in &self.puts {
            view.put(path, node.clone());
        }
    }
}

/// A transaction under way on the leader's tree. Its methods check nothing.
pub(crate) struct Draft<'a> {
    pub tree: &'a mut Tree,
    time: i64,
    txn: Txn,
    undo: Vec<Put>,
}

impl<'a> Draft<'a> {
    pub(crate) fn new(tree: &'a mut Tree, zxid: i64, time: i64) -> Self {
        let txn = Txn { zxid, events: Vec::new(), closed_session: None, puts: Vec::new() };
        Self { tree, time, txn, undo: Vec::new() }
    }

    pub(crate) fn commit(self) -> Txn {
        self.tree.zxid = self.txn.zxid;
        self.txn
    }

    pub(crate) fn roll_back(&mut self) {
        while let Some((path, node)) = self.undo.pop() {
            self.tree.put(&path, node);
        }
        self.txn.puts.clear();
        self.txn.events.clear();
    }

    fn put(&mut self, path: Arc<str>, node: Option<Znode>, event: Option<EventType>) {
        let old = self.tree.put(&path, node.clone());
        if let (Some(kind), Some(Znode { acl, .. })) = (event, node.as_ref().or(old.as_ref())) {
            self.txn.events.push(Event { kind, path: path.clone(), acl: acl.clone() });
        }
        let change = Usage::change(old.as_ref().map(Znode::size), node.as_ref().map(Znode::size));
        self.undo.push((path.clone(), old));
        self.txn.puts.push((path.clone(), node));
        // The update of the usage has no event, so it is not charged in turn.
        if event.is_some_and(|event| event != EventType::NodeChildrenChanged)
            && let Some((_, stats)) = quota::covering(self.tree, &path)
        {
            self.edit(&stats, None, |stats| change.add_to(stats));
        }
    }

    /// As on Apache ZooKeeper, the usage that counts is that from before the transaction.
    pub(crate) fn check_quota(&self, path: &str, change: Usage) -> Result<(), ErrorCode> {
        let Some((limits, stats)) = quota::covering(self.tree, path) else { return Ok(()) };
        let current = |path| self.tree.get(path).map(|entry| &entry.node);
        let before = self.undo.iter().find(|(path, _)| **path == stats);
        match (current(&limits), before.map_or(current(&stats), |(_, node)| node.as_ref())) {
            (Some(limits), Some(stats)) => change.check(limits, stats),
            _ => Ok(()),
        }
    }

    pub(crate) fn edit(&mut self, path: &str, event: Option<EventType>, edit: impl FnOnce(&mut Znode)) {
        if let Some(entry) = self.tree.get(path) {
            let path = entry.path.clone();
            let mut node = entry.node.clone();
            edit(&mut node);
            self.put(path, Some(node), event);
        }
    }

    pub(crate) fn create(&mut self, path: &str, data: Option<&[u8]>, acl: Arc<[Acl]>, kind: NodeKind) {
        let zxid = self.txn.zxid;
        let mut node = Znode::new(detach(data), acl, kind, zxid, self.time);
        if let Some(usage) = quota::first_usage(self.tree, path) {
            usage.store_in(&mut node);
        }
        self.put(path.into(), Some(node), Some(EventType::NodeCreated));
        self.edit(path::split(path).0, Some(EventType::NodeChildrenChanged), |parent| {
            // Apache ZooKeeper's counter sticks at its maximum, and then creates leave pzxid alone.
            if let Some(creates) = parent.creates.checked_add(1) {
                parent.creates = creates;
                parent.pzxid = zxid;
            }
        });
    }

    pub(crate) fn delete(&mut self, path: &Arc<str>) {
        let zxid = self.txn.zxid;
        self.put(path.clone(), None, Some(EventType::NodeDeleted));
        self.edit(path::split(path).0, Some(EventType::NodeChildrenChanged), |parent| parent.pzxid = zxid);
    }

    pub(crate) fn set_data(&mut self, path: &str, data: Option<&[u8]>, version: i32) {
        let zxid = self.txn.zxid;
        let time = self.time;
        self.edit(path, Some(EventType::NodeDataChanged), |node| {
            node.data = detach(data);
            node.version = version;
            node.mzxid = zxid;
            node.mtime = time;
        });
    }

    pub(crate) fn close_session(&mut self, session: i64) {
        for path in self.tree.ephemerals_of(session).cloned().collect::<Vec<_>>() {
            self.delete(&path);
        }
        self.txn.closed_session = Some(session);
    }
}

/// Stored data is a copy, or one small node would keep a whole receive buffer alive.
fn detach(data: Option<&[u8]>) -> Option<Bytes> {
    data.map(Bytes::copy_from_slice)
}
