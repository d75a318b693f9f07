//! `du` and `find`: what is in a subtree.

use std::cmp::Reverse;
use std::time::Duration;

use serde_json::{Value, json};
use zk_client::path;

use super::Runner;
use crate::failure::Outcome;
use crate::grammar::Find;
use crate::output::{server_time, stat_json};
use crate::progress::Progress;
use crate::walk::{Detail, Node, Walk, load_data};

/// The nodes of a subtree, its top node included, and the size of their data.
#[derive(Default)]
struct Usage {
    path: String,
    nodes: u64,
    bytes: u64,
}

impl Usage {
    fn add(&mut self, node: &Node) {
        self.nodes += 1;
        self.bytes += node.size() as u64;
    }

    fn to_json(&self) -> Value {
        json!({ "path": self.path, "nodes": self.nodes, "bytes": self.bytes })
    }
}

impl Find {
    /// Whether it asks about more than names, which costs a request for each node.
    fn needs_metadata(&self) -> bool {
        self.data.is_some()
            || self.min_size.or(self.max_size).is_some()
            || self.older_than.or(self.newer_than).is_some()
            || self.owner.is_some()
            || self.ephemeral
    }

    /// Whether the node passes every test but the one on its data.
    fn admits(&self, node: &Node) -> bool {
        let age = || server_time(node.stat.mtime).elapsed().unwrap_or(Duration::ZERO);
        self.name.as_ref().is_none_or(|pattern| pattern.matches(path::split(&node.path).1))
            && self.min_size.is_none_or(|least| node.size() >= least)
            && self.max_size.is_none_or(|most| node.size() <= most)
            && self.older_than.is_none_or(|least| age() > least)
            && self.newer_than.is_none_or(|most| age() <= most)
            && self.owner.is_none_or(|session| node.stat.ephemeral_owner == session)
            && (!self.ephemeral || node.stat.is_ephemeral())
    }
}

impl Runner {
    /// Prints what it could read, and then fails if that was not all.
    pub(super) async fn disk_usage(&mut self, root: &str) -> Outcome {
        let progress = Progress::start("Measuring");
        let mut walk = Walk::start(&self.client, root, None, Detail::Stat, &progress);
        let mut total = Usage { path: root.to_owned(), ..Usage::default() };
        let mut children = Vec::new();
        let mut obstacle = None;
        while let Some(nodes) = walk.next().await? {
            for node in nodes {
                if node.depth == 1 {
                    children.push(Usage { path: node.path.clone(), ..Usage::default() });
                }
                // A child's descendants come right after it.
                if let Some(child) = children.last_mut() {
                    child.add(&node);
                }
                total.add(&node);
                obstacle = obstacle.or(node.error);
            }
        }
        drop(progress);
        children.sort_by_key(|child| Reverse((child.bytes, child.nodes)));
        let value = || {
            let mut value = total.to_json();
            value["children"] = children.iter().map(Usage::to_json).collect();
            value
        };
        let heading = format!("{:>12} {:>9} PATH", "BYTES", "NODES");
        let rows = children.iter().chain([&total]);
        let lines = rows.map(|Usage { path, nodes, bytes }| format!("{bytes:12} {nodes:9} {path}"));
        self.output.result(value, [heading].into_iter().chain(lines), None)?;
        obstacle.map_or(Ok(()), |error| Err(error.into()))
    }

    /// Prints each match as it is found, and then fails if a node could not be searched.
    pub(super) async fn find(&mut self, find: Find) -> Outcome {
        let has_stat = find.needs_metadata();
        let detail = if has_stat { Detail::Stat } else { Detail::Names };
        let progress = Progress::start("Searching");
        let mut walk = Walk::start(&self.client, &find.path, find.depth, detail, &progress);
        let text = find.data.as_ref().map(|text| memchr::memmem::Finder::new(text.as_encoded_bytes()));
        let mut obstacle = None;
        while let Some(mut nodes) = walk.next().await? {
            if text.is_some() {
                load_data(&self.client, nodes.iter_mut().filter(|node| find.admits(node))).await?;
            }
            nodes.retain(|node| !node.is_missing());
            obstacle = obstacle.or_else(|| nodes.iter().find_map(|node| node.error.clone()));
            // The name of an unreadable node is known, but its metadata may not be.
            nodes.retain(|node| {
                (node.error.is_none() || !has_stat)
                    && find.admits(node)
                    && text.as_ref().is_none_or(|text| text.find(&node.data).is_some())
            });
            progress.hidden_during(|| {
                for node in &nodes {
                    let value =
                        || json!({ "path": node.path, "stat": has_stat.then(|| stat_json(&node.stat)) });
                    self.output.result(value, [&node.path], None)?;
                }
                self.output.flush()
            })?;
        }
        obstacle.map_or(Ok(()), |error| Err(error.into()))
    }
}
