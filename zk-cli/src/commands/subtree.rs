//! Commands on a node and all below it.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use zk_client::{Client, ErrorCode, path};

use super::Runner;
use crate::failure::{Failure, Outcome};
use crate::grammar::{Ls, Subtree};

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
    fn new(
        root: &str,
        mut children: HashMap<String, Vec<String>>,
        obstacle: Option<zk_client::Error>,
    ) -> Self {
        let mut entries = Vec::new();
        let mut waiting = vec![Entry { path: root.to_owned(), depth: 0, is_last_child: true }];
        while let Some(entry) = waiting.pop() {
            let mut below = children.remove(&entry.path).unwrap_or_default();
            below.sort_unstable();
            let child =
                |(position, path)| Entry { path, depth: entry.depth + 1, is_last_child: position == 0 };
            waiting.extend(below.into_iter().rev().enumerate().map(child));
            entries.push(entry);
        }
        Self { entries, obstacle }
    }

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

/// Work on a subtree can be large, so it has no deadline. An outage ends it as soon as it would end any call.
async fn while_reachable<T, F: Future<Output = zk_client::Result<T>>>(
    client: &Client,
    work: impl FnOnce(Client) -> F,
) -> Outcome<T> {
    let outage = async {
        loop {
            client.wait_for_status(|status| !status.is_connected()).await;
            client.wait_connected().await?;
        }
    };
    tokio::select! {
        biased;
        done = work(client.with_timeout(Duration::MAX)) => Ok(done?),
        failed = outage => failed,
    }
}

impl Runner {
    async fn list_all(
        &mut self,
        paths: &[String],
        watch: bool,
    ) -> Outcome<Vec<zk_client::Result<Vec<String>>>> {
        if !watch {
            return while_reachable(&self.client, |client| client.get_children().for_paths(paths)).await;
        }
        let level =
            while_reachable(&self.client, |client| client.get_children().watched().for_paths(paths)).await?;
        let keep_watch = |(children, watch): (zk_client::Children, _)| {
            self.watches.push(watch);
            children.names
        };
        Ok(level.into_iter().map(|listed| listed.map(keep_watch)).collect())
    }

    /// Lists one level at a time, so round trips grow with the depth and not with the nodes.
    pub(super) async fn walk(&mut self, root: &str, depth: Option<usize>, watch: bool) -> Outcome<Listing> {
        let (mut children, mut obstacle) = (HashMap::new(), None);
        let (mut level, mut levels_left) = (vec![root.to_owned()], depth.unwrap_or(usize::MAX));
        while !level.is_empty() {
            let listed = self.list_all(&level, watch).await?;
            for (parent, names) in std::mem::take(&mut level).into_iter().zip(listed) {
                match names {
                    Ok(names) if levels_left > 0 && !names.is_empty() => {
                        let below: Vec<_> = names.iter().map(|name| path::child(&parent, name)).collect();
                        level.extend(below.iter().filter(|_| levels_left > 1).cloned());
                        children.insert(parent, below);
                    }
                    Err(error) if parent == root => return Err(error.into()),
                    Err(error) if error.code() != Some(ErrorCode::NoNode) => {
                        obstacle.get_or_insert(error);
                    }
                    _ => {}
                }
            }
            levels_left = levels_left.saturating_sub(1);
        }
        Ok(Listing::new(root, children, obstacle))
    }

    pub(super) async fn list_recursively(&mut self, Ls { stat, watch, path, .. }: Ls) -> Outcome {
        let mut listing = self.walk(&path, None, watch).await?;
        let stat = if stat { self.client.check_exists().for_path(&path).await? } else { None };
        self.output.result(|| listing.to_json(), listing.paths(), stat.as_ref())?;
        listing.take_obstacle()
    }

    pub(super) async fn tree(&mut self, Subtree { depth, path }: Subtree) -> Outcome {
        let mut listing = self.walk(&path, depth, false).await?;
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
    let style = ProgressStyle::with_template("Deleting {wide_bar} {human_len} nodes, {percent}%");
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    let bar = bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        if let Ok(left) = client.count_descendants().for_path(path).await {
            let total = bar.length().unwrap_or(0).max(left as u64);
            bar.set_length(total);
            bar.set_position(total - left as u64);
        }
    }
}
