//! What a cache has read: its nodes, and the paths that it could not read.

use zk_client::{Error, ErrorCode, Stat, path};

use super::node::CachedNode;
use super::tree::{HasPath, Tree};

/// A path that could not be read or listed.
#[derive(Clone)]
pub(super) struct Unreadable {
    pub(super) path: String,
    pub(super) error: Error,
}

impl HasPath for Unreadable {
    fn path(&self) -> &str {
        &self.path
    }
}

/// What was read. Every node but the cache's root has its parent here, and so has every unreadable path.
/// A clone copies nothing.
#[derive(Clone, Default)]
pub(super) struct Content {
    pub(super) nodes: Tree<CachedNode>,
    /// A path that is also in `nodes` is one whose children could not be listed.
    pub(super) unreadable: Tree<Unreadable>,
    /// Those of `unreadable` that the client has the permission to read. They make the cache stale.
    failures: Tree<Unreadable>,
}

impl Content {
    pub(super) fn is_same_version(&self, other: &Self) -> bool {
        self.nodes.is_same_version(&other.nodes) && self.unreadable.is_same_version(&other.unreadable)
    }

    /// Returns the number of nodes and unreadable paths.
    pub(super) fn len(&self) -> usize {
        self.nodes.len() + self.unreadable.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether `path` is a node or an unreadable path.
    pub(super) fn knows(&self, path: &str) -> bool {
        self.nodes.get(path).is_some() || self.unreadable.get(path).is_some()
    }

    /// Returns every node's path, then every unreadable path. With neither, it returns `root`.
    pub(super) fn paths_or<'a>(&'a self, root: &'a str) -> impl Iterator<Item = &'a str> {
        let nodes = self.nodes.iter().map(|node| node.path());
        let unreadable = self.unreadable.iter().map(|unreadable| unreadable.path());
        nodes.chain(unreadable).chain(self.is_empty().then_some(root))
    }

    /// Whether the node with this stat may have children that are not known, so that it has to be listed.
    pub(super) fn may_lack_children(&self, parent: &str, stat: &Stat) -> bool {
        if stat.num_children == 0 {
            return false;
        }
        let hidden = self.unreadable.children(parent).filter(|child| self.nodes.get(&child.path).is_none());
        let known = self.nodes.children(parent).count() + hidden.count();
        self.unreadable.get(parent).is_some() || usize::try_from(stat.num_children) != Ok(known)
    }

    /// Returns why a node that the client is allowed to read is missing, if one is.
    pub(super) fn failure(&self) -> Option<&Error> {
        self.failures.iter().next().map(|unreadable| &unreadable.error)
    }

    /// Notes that `path` cannot be read, and returns whether that is news.
    pub(super) fn mark_unreadable(&mut self, path: &str, error: Error) -> bool {
        if self.unreadable.get(path).is_some_and(|known| known.error.kind() == error.kind()) {
            return false;
        }
        self.clear_unreadable(path);
        let unreadable = Unreadable { path: path.to_owned(), error };
        if unreadable.error.code() != Some(ErrorCode::NoAuth) {
            self.failures.insert(unreadable.clone());
        }
        self.unreadable.insert(unreadable);
        true
    }

    pub(super) fn clear_unreadable(&mut self, path: &str) {
        if self.unreadable.get(path).is_some() {
            self.unreadable.remove(path);
            self.failures.remove(path);
        }
    }

    /// Removes a node and all that is known below it.
    pub(super) fn remove_subtree(&mut self, path: &str) {
        if self.nodes.get(path).is_none() {
            return;
        }
        let prefix = path::child(path, "");
        self.nodes.remove_with_prefix(&prefix);
        self.unreadable.remove_with_prefix(&prefix);
        self.failures.remove_with_prefix(&prefix);
        self.nodes.remove(path);
    }
}
