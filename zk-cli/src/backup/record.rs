//! One node of a backup.

use std::cmp::Ordering;

use zk_client::{Acl, Bytes};

/// The part of the tree that belongs to the server.
pub(super) const SERVERS_OWN: &str = "/zookeeper";

pub(super) struct Record {
    /// The path as seen from the subtree's top node, which is `/`.
    pub(super) path: String,
    pub(super) acl: Vec<Acl>,
    pub(super) data: Bytes,
}

/// The path of a record's node when the top node is `root`.
pub(super) fn below(root: &str, path: &str) -> String {
    match path {
        "/" => root.to_owned(),
        _ => [root.strip_suffix('/').unwrap_or(root), path].concat(),
    }
}

/// The order of an export: each node is followed by its descendants, and siblings go by name.
pub(super) fn tree_order(left: &str, right: &str) -> Ordering {
    let slash_first = |byte| if byte == b'/' { 0 } else { byte };
    left.bytes().map(slash_first).cmp(right.bytes().map(slash_first))
}
