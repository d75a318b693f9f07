//! What a cache has read: its nodes, and the paths that it could not read.

use std::sync::Arc;

use zk_client::{Error, ErrorCode, path};

use super::node::CachedNode;
use super::tree::{HasPath, Tree};

/// A path that could not be read or listed.
#[derive(Clone)]
pub(super) struct Report {
    pub(super) path: String,
    pub(super) error: Error,
}

impl HasPath for Report {
    fn path(&self) -> &str {
        &self.path
    }
}

/// What was read. Every node but the cache's root has its parent here, and so has every unreadable one.
#[derive(Clone, Default)]
pub(super) struct Content {
    pub(super) nodes: Tree<CachedNode>,
    /// A path that is also in `nodes` is one whose children could not be listed.
    pub(super) unreadable: Tree<Report>,
    /// Those of `unreadable` that are no matter of permission.
    shortfalls: Tree<Report>,
}

impl Content {
    pub(super) fn is_same_version(&self, other: &Self) -> bool {
        self.nodes.is_same_version(&other.nodes) && self.unreadable.is_same_version(&other.unreadable)
    }

    pub(super) fn children<'a>(
        &'a self,
        parent: &str,
    ) -> impl Iterator<Item = &'a Arc<CachedNode>> + use<'a> {
        let (tree, prefix) = (&self.nodes, path::child(parent, ""));
        let mut nodes = tree.iter_from(&prefix);
        std::iter::from_fn(move || {
            loop {
                let node = nodes.next()?;
                match node.path().strip_prefix(&prefix)?.split_once('/') {
                    // '0' follows '/', so this passes over all of the child's descendants.
                    Some((child, _)) => nodes = tree.iter_from(&format!("{prefix}{child}0")),
                    None if node.path() == prefix => {}
                    None => return Some(node),
                }
            }
        })
    }

    /// Why a node that the client is allowed to read is missing, if one is.
    pub(super) fn shortfall(&self) -> Option<&Error> {
        self.shortfalls.iter_from("").next().map(|report| &report.error)
    }

    pub(super) fn report(&mut self, path: &str, error: Error) {
        if self.unreadable.get(path).is_none_or(|known| known.error.kind() != error.kind()) {
            tracing::warn!(%error, "a cache leaves out what it cannot read");
            self.withdraw_report(path);
            let report = Report { path: path.to_owned(), error };
            if report.error.code() != Some(ErrorCode::NoAuth) {
                self.shortfalls.insert(report.clone());
            }
            self.unreadable.insert(report);
        }
    }

    pub(super) fn withdraw_report(&mut self, path: &str) {
        if self.unreadable.get(path).is_some() {
            self.unreadable.remove(path);
            self.shortfalls.remove(path);
        }
    }

    /// Drops a node and all that is known below it.
    pub(super) fn remove_subtree(&mut self, path: &str) {
        if self.nodes.get(path).is_none() {
            return;
        }
        let prefix = path::child(path, "");
        self.nodes.remove_with_prefix(&prefix);
        self.unreadable.remove_with_prefix(&prefix);
        self.shortfalls.remove_with_prefix(&prefix);
        self.nodes.remove(path);
    }
}
