//! Deciding what an import has to write, by comparing the archive with what exists.

use zk_client::{Acl, Client, path};

use super::archive::{Archive, Entry};
use super::record::{SERVERS_OWN, below};
use crate::acl;
use crate::failure::{Failure, Outcome, RAISE_REQUEST_LIMIT};
use crate::progress::Progress;
use crate::walk::{BATCH_BYTES, Detail, Node, load_data, load_metadata};

/// How many existing nodes are read at once.
const READS_AT_ONCE: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Create,
    /// Each version is the existing node's, and is set if that part differs.
    Update {
        data_version: Option<i32>,
        acl_version: Option<i32>,
    },
    Keep,
}

/// The size of the request that creates a node: the header, the path, the data, the ACL and the flags.
fn create_size(server_path_size: usize, data_size: usize, acl: &[Acl]) -> usize {
    let acl_size: usize = acl.iter().map(|entry| 12 + entry.scheme.len() + entry.id.len()).sum();
    8 + (4 + server_path_size) + (4 + data_size) + (4 + acl_size) + 4
}

/// Fails if a node would land among the server's own.
pub(super) fn check_paths(client: &Client, root: &str, archive: &Archive) -> Outcome {
    let server_root = client.server_path(root)?;
    let is_own = |path: &str| path::relative_to(path, SERVERS_OWN).is_some();
    if is_own(&server_root) || (server_root == "/" && archive.entries.iter().any(|entry| is_own(&entry.path)))
    {
        return Err(Failure::failed(format!("{SERVERS_OWN} is the server's own, so nothing was written")));
    }
    Ok(())
}

/// Fails if a node cannot be created with this ACL in one request.
pub(super) fn check_size(client: &Client, server_root: &str, entry: &Entry, acl: &[Acl]) -> Outcome {
    let path = below(server_root, &entry.path);
    let size = create_size(path.len(), entry.size, acl);
    let limit = client.max_request_size();
    if size > limit {
        let problem = format!(
            "{path:?} needs a request of {size} bytes, above the limit of {limit}, so nothing was written"
        );
        return Err(Failure::failed(problem).with_advice(RAISE_REQUEST_LIMIT));
    }
    Ok(())
}

fn action_for(archive: &Archive, entry: &Entry, node: &Node) -> Outcome<Action> {
    let path = &node.path;
    match &node.error {
        Some(_) if node.is_missing() => return Ok(Action::Create),
        Some(error) => return Err(error.clone().into()),
        None => {}
    }
    if node.stat.is_ephemeral() {
        return Err(Failure::failed(format!("{path:?} exists and is ephemeral")));
    }
    if node.acl.iter().any(acl::is_masked) {
        return Err(Failure::failed(format!(
            "{path:?} exists, and comparing its digest ACL needs ADMIN permission"
        )));
    }
    let data_differs = node.size() != entry.size || node.data != archive.data(entry)?;
    let acl_differs = !acl::are_equal(&node.acl, &entry.acl);
    if !data_differs && !acl_differs {
        return Ok(Action::Keep);
    }
    Ok(Action::Update {
        data_version: data_differs.then_some(node.stat.version),
        acl_version: acl_differs.then_some(node.stat.aversion),
    })
}

/// Splits items into batches of at most `max_items` that hold at most [`BATCH_BYTES`] of data, or one item.
pub(super) fn batches<T>(mut items: &[T], max_items: usize, size: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let mut batches = Vec::new();
    while !items.is_empty() {
        let mut bytes = 0;
        let fitting = items.iter().take(max_items).take_while(|item| {
            bytes += size(item);
            bytes <= BATCH_BYTES
        });
        let (batch, rest) = items.split_at(fitting.count().max(1));
        batches.push(batch);
        items = rest;
    }
    batches
}

/// The action for each entry. It goes level by level and reads nothing below a missing node, so an import to a
/// new path costs one read.
pub(super) async fn make(client: &Client, root: &str, archive: &Archive) -> Outcome<Vec<Action>> {
    let entries = &archive.entries;
    let mut actions = vec![Action::Create; entries.len()];
    let mut levels: Vec<Vec<usize>> = Vec::new();
    for (position, entry) in entries.iter().enumerate() {
        let depth = if position == 0 { 0 } else { entry.path.matches('/').count() };
        // A parent comes before its children, so the depth grows by at most one.
        match levels.get_mut(depth) {
            Some(level) => level.push(position),
            None => levels.push(vec![position]),
        }
    }
    let progress = Progress::start("Comparing");
    let mut done = 0;
    for mut level in levels {
        level.retain(|position| *position == 0 || actions[entries[*position].parent] != Action::Create);
        for batch in batches(&level, READS_AT_ONCE, |position| entries[*position].size) {
            let mut nodes: Vec<_> =
                batch.iter().map(|position| Node::at(below(root, &entries[*position].path))).collect();
            load_metadata(client, &mut nodes, Detail::Acl).await?;
            // Data of another size differs, and need not be read.
            let same_size = nodes
                .iter_mut()
                .zip(batch)
                .filter(|(node, position)| node.size() == entries[**position].size);
            load_data(client, same_size.map(|(node, _)| node)).await?;
            for (node, position) in nodes.iter().zip(batch) {
                actions[*position] = action_for(archive, &entries[*position], node)?;
            }
            done += batch.len();
            progress.counter().set(done, entries.len());
        }
    }
    Ok(actions)
}
