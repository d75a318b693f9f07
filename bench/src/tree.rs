//! The nodes that a row works on, and how their values are checked.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use zk_client::Client;

/// Keeps a transaction well under the server's limit of 1 MB.
const TRANSACTION_BYTES: usize = 400_000;
const BYTES_PER_OPERATION: usize = 200;
const TRANSACTIONS_IN_FLIGHT: usize = 4;
const SMALL_VALUE: usize = 8;

/// A tree that is filled level by level, with up to `fanout` children a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) nodes: usize,
    pub(crate) fanout: usize,
    pub(crate) value_size: usize,
    /// So many of the first nodes have values of [`SMALL_VALUE`] bytes instead.
    pub(crate) small_nodes: usize,
}

impl Shape {
    pub(crate) const EMPTY: Self = Self { nodes: 0, fanout: 1, value_size: 100, small_nodes: 0 };

    fn size_of(self, node: usize) -> usize {
        if node < self.small_nodes { SMALL_VALUE } else { self.value_size }
    }

    fn nodes_per_request(self) -> usize {
        (TRANSACTION_BYTES / (self.value_size + BYTES_PER_OPERATION)).max(1)
    }

    pub(crate) fn is_flat(self) -> bool {
        self.nodes <= self.fanout
    }
}

/// A value starts with its node's number, as far as that fits, so that a reply given to the wrong caller shows.
pub(crate) fn value(node: usize, size: usize, filler: u8) -> Vec<u8> {
    let mut value = vec![filler; size];
    for (slot, byte) in value.iter_mut().zip((node as u32).to_le_bytes()) {
        *slot = byte;
    }
    value
}

pub(crate) fn check_value(node: usize, size: usize, value: &[u8]) -> Result<()> {
    let numbered = value.iter().copied().zip((node as u32).to_le_bytes()).all(|(found, due)| found == due);
    ensure!(value.len() == size && numbered, "the value read for node {node} is not that node's");
    Ok(())
}

/// One node's share of a checksum that is their sum, and so needs no order.
pub(crate) fn digest(path: &str, value: &[u8]) -> u64 {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(path.as_bytes());
    checksum.update(value);
    checksum.finalize().into()
}

/// `count` of the nodes, at even distances and ending with the last.
pub(crate) fn spread(nodes: usize, count: usize) -> impl Iterator<Item = usize> {
    (1..=count).map(move |step| step * nodes / count - 1)
}

/// What the server holds.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Contents {
    pub(crate) digest: u64,
    pub(crate) writes: usize,
}

#[derive(Debug)]
pub(crate) struct Tree {
    pub(crate) shape: Shape,
    pub(crate) root: String,
    pub(crate) paths: Vec<String>,
    pub(crate) contents: Contents,
    client: Client,
    filler: u8,
}

impl Tree {
    /// Creates the nodes below `root`, which exists.
    pub(crate) async fn create(client: &Client, root: String, shape: Shape) -> Result<Self> {
        let mut paths: Vec<String> = Vec::with_capacity(shape.nodes);
        for node in 0..shape.nodes {
            let parent = (node / shape.fanout).checked_sub(1).map_or(&root, |parent| &paths[parent]);
            paths.push(format!("{parent}/n{node}"));
        }
        let mut tree =
            Self { shape, root, paths, contents: Contents::default(), client: client.clone(), filler: 0 };
        tree.write((0..shape.nodes).collect(), true).await?;
        Ok(tree)
    }

    /// Gives a new value to `count` nodes, spread evenly over the tree.
    pub(crate) async fn change(&mut self, count: usize) -> Result<()> {
        self.filler = self.filler.wrapping_add(1);
        self.write(spread(self.shape.nodes, count).collect(), false).await
    }

    async fn write(&mut self, nodes: Vec<usize>, create: bool) -> Result<()> {
        let commits = nodes.chunks(self.shape.nodes_per_request()).map(|nodes| {
            let filled = nodes.iter().fold(self.client.transaction(), |transaction, &node| {
                let path = &self.paths[node];
                let value = value(node, self.shape.size_of(node), self.filler);
                if create { transaction.create(path, value) } else { transaction.set_data(path, value) }
            });
            filled.commit()
        });
        stream::iter(commits).buffered(TRANSACTIONS_IN_FLIGHT).try_for_each(async |_| Ok(())).await?;
        self.read_back().await
    }

    pub(crate) async fn read_back(&mut self) -> Result<()> {
        let mut contents = Contents::default();
        let mut found = Vec::with_capacity(self.paths.len());
        // Large values are read one by one, or this check would set the peak of the server's memory.
        for paths in self.paths.chunks(self.shape.nodes_per_request()) {
            found.extend(self.client.get_data().for_paths(paths).await?);
        }
        for (node, (path, found)) in self.paths.iter().zip(found).enumerate() {
            let found = found?;
            check_value(node, self.shape.size_of(node), &found.data)?;
            contents.digest += digest(path, &found.data);
            contents.writes += found.stat.version as usize;
        }
        self.contents = contents;
        Ok(())
    }
}
