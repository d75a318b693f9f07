//! The nodes, and the indexes over them. All changes go through [`Tree::put`].

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use zk_proto::{Acl, Perms, Stat, path};

const CONFIG_PATH: &str = "/zookeeper/config";
pub(crate) const QUOTA_PATH: &str = "/zookeeper/quota";

/// The nodes of a fresh tree, parents first. They cannot be deleted.
pub(crate) const BUILT_IN: [&str; 4] = ["/", "/zookeeper", CONFIG_PATH, QUOTA_PATH];

/// What ends a node's life. Clients cannot tell container and TTL nodes from persistent ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    /// Only a delete.
    Persistent,
    /// The end of the session with this id.
    Ephemeral(i64),
    /// Losing its last child.
    Container,
    /// Having no children, and no write for this long.
    Ttl(Duration),
}

/// A node without its children.
#[derive(Debug, Clone)]
pub(crate) struct Znode {
    pub data: Option<Bytes>,
    pub acl: Arc<[Acl]>,
    pub kind: NodeKind,
    pub czxid: i64,
    pub mzxid: i64,
    pub pzxid: i64,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub aversion: i32,
    /// How many children were ever created, which is the next sequence number.
    pub creates: i32,
}

impl Znode {
    pub(crate) fn new(data: Option<Bytes>, acl: Arc<[Acl]>, kind: NodeKind, zxid: i64, time: i64) -> Self {
        let czxid = zxid;
        let mzxid = zxid;
        let pzxid = zxid;
        let ctime = time;
        let mtime = time;
        Self { data, acl, kind, czxid, mzxid, pzxid, ctime, mtime, version: 0, aversion: 0, creates: 0 }
    }

    pub(crate) fn size(&self) -> usize {
        self.data.as_ref().map_or(0, Bytes::len)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub path: Arc<str>,
    pub node: Znode,
    /// Ordered by hash: the same in every run, yet unsorted, so that a client which forgets to sort is caught.
    children: BTreeSet<(u32, Arc<str>)>,
}

impl Entry {
    pub(crate) fn stat(&self) -> Stat {
        let node = &self.node;
        let num_children = wire_count(self.children.len());
        Stat {
            czxid: node.czxid,
            mzxid: node.mzxid,
            ctime: node.ctime,
            mtime: node.mtime,
            version: node.version,
            cversion: node.creates.wrapping_mul(2).wrapping_sub(num_children),
            aversion: node.aversion,
            ephemeral_owner: if let NodeKind::Ephemeral(owner) = node.kind { owner } else { 0 },
            data_length: wire_count(node.size()),
            num_children,
            pzxid: node.pzxid,
        }
    }

    pub(crate) fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    pub(crate) fn child_names(&self) -> Vec<String> {
        self.children.iter().map(|(_, child)| path::split(child).1.to_owned()).collect()
    }

    /// The wall time after which a sweep deletes the node, with its path.
    fn reap_key(&self) -> Option<(i64, Arc<str>)> {
        let due = match self.node.kind {
            _ if self.has_children() => return None,
            NodeKind::Container if self.node.creates > 0 => 0,
            NodeKind::Ttl(ttl) => self.node.mtime.saturating_add_unsigned(crate::config::millis(ttl)),
            _ => return None,
        };
        Some((due, self.path.clone()))
    }

    /// Changes the entry, and keeps its place among the nodes to reap up to date.
    fn edit<T>(&mut self, reapable: &mut BTreeSet<(i64, Arc<str>)>, edit: impl FnOnce(&mut Self) -> T) -> T {
        if let Some(key) = self.reap_key() {
            reapable.remove(&key);
        }
        let result = edit(self);
        reapable.extend(self.reap_key());
        result
    }
}

pub(crate) fn wire_count(count: usize) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}

fn child_key(path: &Arc<str>) -> (u32, Arc<str>) {
    let mix = |hash: u32, byte: u8| (hash.rotate_left(13) ^ u32::from(byte)).wrapping_mul(0x9E37_79B1);
    (path::split(path).1.bytes().fold(0, mix), path.clone())
}

/// A flat map by full path, so that nothing recurses however deep the tree is.
#[derive(Debug, Clone)]
pub(crate) struct Tree {
    /// The last transaction applied.
    pub zxid: i64,
    /// Shared by all the nodes that have it.
    pub open_acl: Arc<[Acl]>,
    nodes: HashMap<Arc<str>, Entry>,
    ephemerals: BTreeSet<(i64, Arc<str>)>,
    reapable: BTreeSet<(i64, Arc<str>)>,
}

impl Tree {
    /// A fresh tree. `members` is the text of the config node, which is empty on a standalone server.
    pub(crate) fn new(members: Bytes) -> Self {
        let open_acl: Arc<[Acl]> = Arc::new([Acl::anyone(Perms::ALL)]);
        let blank = Znode::new(Some(Bytes::new()), open_acl.clone(), NodeKind::Persistent, 0, 0);
        let (nodes, ephemerals, reapable) = Default::default();
        let mut tree = Self { zxid: 0, open_acl, nodes, ephemerals, reapable };
        for path in BUILT_IN {
            tree.put(&path.into(), Some(blank.clone()));
        }
        let version = if members.is_empty() { 0 } else { -1 };
        let acl = Arc::new([Acl::anyone(Perms::READ)]);
        tree.put(
            &CONFIG_PATH.into(),
            Some(Znode { data: Some(members), acl, version, aversion: -1, ..blank }),
        );
        tree
    }

    /// The empty path names the root, as on Apache ZooKeeper.
    pub(crate) fn get(&self, path: &str) -> Option<&Entry> {
        self.nodes.get(if path.is_empty() { "/" } else { path })
    }

    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Every node, in an order that differs from run to run.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.nodes.values()
    }

    /// The entry and all its descendants.
    pub(crate) fn subtree<'a>(&'a self, top: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        let mut stack = vec![top];
        std::iter::from_fn(move || {
            let entry = stack.pop()?;
            stack.extend(entry.children.iter().filter_map(|(_, child)| self.nodes.get(child)));
            Some(entry)
        })
    }

    /// Every ephemeral node, after its owner.
    pub(crate) fn ephemerals(&self) -> impl ExactSizeIterator<Item = &(i64, Arc<str>)> {
        self.ephemerals.iter()
    }

    pub(crate) fn ephemerals_of(&self, session: i64) -> impl Iterator<Item = &Arc<str>> {
        let from_first = self.ephemerals.range((session, Arc::from(""))..);
        from_first.take_while(move |(owner, _)| *owner == session).map(|(_, path)| path)
    }

    /// The nodes that a sweep may delete, each after the wall time that must have passed, soonest first.
    pub(crate) fn reapable(&self) -> impl Iterator<Item = &(i64, Arc<str>)> {
        self.reapable.iter()
    }

    /// Adds, replaces or removes a node, and returns what was there. Putting that back undoes the change.
    pub(crate) fn put(&mut self, path: &Arc<str>, node: Option<Znode>) -> Option<Znode> {
        let Some(node) = node else { return self.remove(path) };
        if let Some(entry) = self.nodes.get_mut(path) {
            return Some(entry.edit(&mut self.reapable, |entry| std::mem::replace(&mut entry.node, node)));
        }
        if let NodeKind::Ephemeral(owner) = node.kind {
            self.ephemerals.insert((owner, path.clone()));
        }
        let entry = Entry { path: path.clone(), node, children: BTreeSet::new() };
        self.reapable.extend(entry.reap_key());
        self.nodes.insert(path.clone(), entry);
        self.edit_parent(path, |parent| parent.children.insert(child_key(path)));
        None
    }

    fn remove(&mut self, path: &Arc<str>) -> Option<Znode> {
        let entry = self.nodes.remove(path)?;
        if let Some(key) = entry.reap_key() {
            self.reapable.remove(&key);
        }
        if let NodeKind::Ephemeral(owner) = entry.node.kind {
            self.ephemerals.remove(&(owner, entry.path));
        }
        self.edit_parent(path, |parent| parent.children.remove(&child_key(path)));
        Some(entry.node)
    }

    fn edit_parent(&mut self, path: &str, edit: impl FnOnce(&mut Entry) -> bool) {
        if let Some(parent) = path::parent(path).and_then(|parent| self.nodes.get_mut(parent)) {
            parent.edit(&mut self.reapable, edit);
        }
    }
}
