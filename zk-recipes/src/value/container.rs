//! The first write to a node that may be a container.
//!
//! Recipes create missing parents as containers, so a lock at `/invoices/lock` makes `/invoices` one. The server
//! deletes a container once its last child has gone, whatever data it holds, and no stat shows that a node is one.
//! So the first write to an empty node makes sure that the node stays: it replaces the node with a persistent one
//! where it can, and otherwise gives it a persistent child.

use zk_client::{Acl, Bytes, Client, CreateMode, Error, ErrorKind, Op, Result, Stat, path};

use super::marker::{self, Marker};
use crate::receipt::is_receipt_name;
use crate::steps::failure;

/// The name of the child that keeps a container from being deleted.
pub(crate) const KEEP: &str = "_keep";

/// The most markers that are deleted to replace a node. It bounds the size of the transaction.
const MOST_DELETED_MARKERS: i32 = 128;

/// Whether the node is as a missing parent is created: empty, and never written.
pub(crate) fn may_be_container(stat: &Stat) -> bool {
    stat.version == 0 && stat.data_length == 0 && !stat.is_ephemeral()
}

/// Whether the node is only the parent of other nodes, and so holds no value, not even an empty one.
pub(super) fn is_only_parent(stat: &Stat) -> bool {
    may_be_container(stat) && stat.cversion != 0
}

/// Whether a child with this name was created by a write to its parent or a sibling, and is none of the user's data.
pub(crate) fn is_helper_name(name: &str) -> bool {
    name == KEEP || marker::sequence_number(name).is_some() || is_receipt_name(name)
}

/// Returns a transaction that replaces the node with a persistent one that holds `data` and has the same ACL.
/// Returns `None` if the node has children other than markers, or if its ACL cannot be copied.
///
/// The new node gets version 1, so that a Java rival that has read version 0 of the old one starts over. Rivals'
/// markers are deleted, which makes them start over too. Our own marker is created again below the new node.
pub(super) async fn replacement(
    client: &Client,
    path: &str,
    stat: &Stat,
    marker: &Marker,
    data: &Bytes,
) -> Result<Option<Vec<Op>>> {
    if path == "/" || stat.num_children > MOST_DELETED_MARKERS {
        return Ok(None);
    }
    let names = client.get_children().for_path(path).await?;
    if names.iter().any(|name| marker::sequence_number(name).is_none()) {
        return Ok(None);
    }
    let (acl, _) = client.get_acl().for_path(path).await?;
    if acl.iter().any(is_masked) {
        return Ok(None);
    }
    let rivals = names.iter().map(|name| path::child(path, name)).filter(|child| child != marker.path());
    let mut ops = vec![Op::delete(marker.path())];
    ops.extend(rivals.map(Op::delete));
    ops.extend([
        Op::delete(path).with_version(0),
        Op::create(path, "").with_acl(acl),
        Op::create(marker.path(), "").with_mode(CreateMode::Ephemeral),
        marker.write(),
        Op::set_data(path, data.clone()),
    ]);
    Ok(Some(ops))
}

/// Servers hide a digest's hash from a client that may not administer the node.
fn is_masked(entry: &Acl) -> bool {
    entry.scheme == "digest" && entry.id.ends_with(":x")
}

/// Returns the create of the child that keeps the node from being deleted, or `None` if the child is there.
pub(super) async fn keeping_child(client: &Client, path: &str) -> Result<Option<Op>> {
    let child = path::child(path, KEEP);
    let is_there = client.check_exists().for_path(&child).await?.is_some();
    Ok((!is_there).then(|| Op::create(child, "")))
}

/// The error of a first write whose keeping child was refused.
pub(super) fn cannot_keep(operation: &'static str, path: &str, cause: &Error) -> Error {
    let problem = format!(
        "the node is empty and has had children, so it may be a container, which the server would delete with \
         its value; a child to prevent that was refused ({}). Use another path, or, if the node is persistent, \
         give it a first value with set_data",
        cause.kind()
    );
    failure(operation, path, ErrorKind::InvalidData(problem))
}
