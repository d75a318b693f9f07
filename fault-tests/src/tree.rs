//! The server's tree as a client without faults reads it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use zk_client::{Client, ErrorCode, Result, Stat, path};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) data: Vec<u8>,
    pub(crate) version: i32,
    pub(crate) czxid: i64,
    pub(crate) mzxid: i64,
    pub(crate) is_ephemeral: bool,
}

impl Node {
    pub(crate) fn new(data: &[u8], stat: &Stat) -> Self {
        let Stat { version, czxid, mzxid, .. } = *stat;
        Self { data: data.to_vec(), version, czxid, mzxid, is_ephemeral: stat.is_ephemeral() }
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.data).into_owned()
    }
}

pub(crate) type Tree = BTreeMap<String, Node>;

/// The nodes at and below `root`.
pub(crate) fn under<'a>(tree: &'a Tree, root: &'a str) -> impl Iterator<Item = (&'a String, &'a Node)> {
    tree.iter().filter(move |(node, _)| path::relative_to(node, root).is_some())
}

/// Reads every node of the client's namespace, with all writes before the call.
pub(crate) async fn read(client: &Client) -> Result<Tree> {
    client.transaction().requiring("/").commit().await?;
    let mut tree = Tree::new();
    let mut level = vec!["/".to_owned()];
    while !level.is_empty() {
        let nodes = client.get_data().for_paths(&level).await?;
        for (path, node) in std::mem::take(&mut level).into_iter().zip(nodes) {
            let Some(node) = unless_gone(node)? else { continue };
            if node.stat.num_children > 0 {
                let names = unless_gone(client.get_children().for_path(&path).await)?;
                level.extend(names.iter().flatten().map(|name| path::child(&path, name)));
            }
            tree.insert(path, Node::new(&node.data, &node.stat));
        }
    }
    Ok(tree)
}

/// Clean-up and the sweep of containers go on during the read.
fn unless_gone<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == Some(ErrorCode::NoNode) => Ok(None),
        result => result.map(Some),
    }
}
