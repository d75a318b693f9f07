//! Commands on a node and all below it.

use std::io::{self, IsTerminal};
use std::time::Duration;

use serde_json::json;
use zk_client::{Client, path};

use super::Runner;
use crate::connection::while_reachable;
use crate::failure::{Failure, Outcome};
use crate::grammar::{Ls, Subtree};
use crate::progress::Progress;
use crate::walk::{Detail, Walk};
use crate::watches::WatchKind;

/// Counting costs the server a pass over its whole tree, so it is not done more often.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

const SERVERS_OWN: [&str; 3] = ["/zookeeper", "/zookeeper/config", "/zookeeper/quota"];

struct Entry {
    path: String,
    depth: usize,
    is_last_child: bool,
}

/// The nodes of a subtree, each followed by its descendants, in order of name.
pub(super) struct Listing {
    entries: Vec<Entry>,
    /// The first node that could not be listed.
    obstacle: Option<zk_client::Error>,
}

impl Listing {
    pub(super) fn paths(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.path.as_str())
    }

    pub(super) fn take_obstacle(&mut self) -> Outcome {
        self.obstacle.take().map_or(Ok(()), |error| Err(error.into()))
    }

    fn to_json(&self) -> serde_json::Value {
        let mut paths = self.paths();
        json!({ "path": paths.next(), "descendants": paths.collect::<Vec<_>>() })
    }

    fn drawing(&self) -> impl Iterator<Item = String> {
        self.entries.iter().scan(Vec::<&str>::new(), |margin, Entry { path, depth, is_last_child }| {
            let Some(indent) = depth.checked_sub(1) else { return Some(path.clone()) };
            let (branch, below) =
                if *is_last_child { ("└── ", "    ") } else { ("├── ", "│   ") };
            margin.truncate(indent);
            let line = margin.concat() + branch + path::split(path).1;
            margin.push(below);
            Some(line)
        })
    }
}

impl Runner {
    pub(super) async fn listing(
        &mut self,
        root: &str,
        depth: Option<usize>,
        watch: bool,
    ) -> Outcome<Listing> {
        let detail = if watch { Detail::WatchedNames } else { Detail::Names };
        let progress = Progress::start("Listing");
        let mut walk = Walk::start(&self.client, root, depth, detail, &progress);
        let mut listing = Listing { entries: Vec::new(), obstacle: None };
        while let Some(nodes) = walk.next().await? {
            for node in nodes {
                if let Some(watch) = node.watch {
                    self.watches.add_one_shot(&node.path, WatchKind::Children, watch);
                }
                listing.obstacle = listing.obstacle.or(node.error);
                listing.entries.push(Entry {
                    path: node.path,
                    depth: node.depth,
                    is_last_child: node.is_last_child,
                });
            }
        }
        Ok(listing)
    }

    pub(super) async fn list_recursively(&mut self, Ls { stat, node, .. }: Ls) -> Outcome {
        let mut listing = self.listing(&node.path, None, node.is_watched()).await?;
        let stat = if stat { self.client.check_exists().for_path(&node.path).await? } else { None };
        self.output.result(|| listing.to_json(), listing.paths(), stat.as_ref())?;
        listing.take_obstacle()
    }

    pub(super) async fn tree(&mut self, Subtree { depth, path }: Subtree) -> Outcome {
        let mut listing = self.listing(&path, depth, false).await?;
        self.output.result(|| listing.to_json(), listing.drawing(), None)?;
        listing.take_obstacle()
    }

    pub(super) async fn delete_all(&mut self, path: &str) -> Outcome {
        if path == "/" {
            return Err(Failure::misuse("deleteall / is refused; name the nodes below it"));
        }
        if SERVERS_OWN.contains(&self.client.server_path(path)?.as_str()) {
            return Err(Failure::misuse(format!(
                "deleteall {path} is refused; the node is the server's own"
            )));
        }
        let delete = |client: Client| client.delete().deleting_children_if_needed().for_path(path);
        tokio::select! {
            deleted = while_reachable(&self.client, delete) => deleted?,
            () = show_progress(&self.client, path), if io::stderr().is_terminal() => {}
        }
        Ok(self.output.summary(|| json!({ "path": path }), None)?)
    }
}

/// Never ends. It draws nothing for a quick delete, and clears its bar when dropped.
async fn show_progress(client: &Client, path: &str) {
    let progress = Progress::start("Deleting");
    let mut total = 0;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        if let Ok(left) = client.count_descendants().for_path(path).await {
            total = left.max(total);
            progress.counter().set(total - left, total);
        }
    }
}
