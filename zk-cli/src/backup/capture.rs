//! Reading a live subtree as records, and saying what was left out.

use zk_client::{Client, ErrorKind, WatchEvent, WatchStream, path};

use super::record::{Record, SERVERS_OWN};
use crate::acl;
use crate::failure::{Failure, Outcome, warn};
use crate::output::count;
use crate::progress::Progress;
use crate::walk::{Detail, Node, Walk, load_data};

/// Further nodes that cannot be read are only counted.
const MAX_NAMED_FAILURES: usize = 10;

pub(super) struct Capture {
    client: Client,
    root: String,
    /// `/zookeeper` as the client sees it, unless a chroot or namespace hides it.
    servers_own: Option<&'static str>,
    walk: Walk,
    /// `None` if the server refused the watch, as one with `WatchManagerOptimized` does.
    changes: Option<WatchStream>,
    /// The last node that was left out. Its descendants come next, and are left out with it.
    left_out: Option<String>,
    met_servers_own: bool,
    ephemerals: usize,
    failure_count: usize,
    failures: Vec<Failure>,
}

impl Capture {
    pub(super) async fn start(
        client: &Client,
        root: &str,
        detail: Detail,
        progress: &Progress,
    ) -> Outcome<Self> {
        if path::relative_to(&client.server_path(root)?, SERVERS_OWN).is_some() {
            return Err(Failure::misuse(format!(
                "{SERVERS_OWN} is the server's own, and cannot be exported, copied or compared"
            )));
        }
        // The watch is set before the first read, so no change falls between the two.
        let changes = match client.watch().recursive().for_path(root).await {
            Err(error) if matches!(error.kind(), ErrorKind::Refused(_)) => None,
            changes => Some(changes?),
        };
        Ok(Self {
            client: client.clone(),
            root: root.to_owned(),
            servers_own: (client.server_path("/")? == "/").then_some(SERVERS_OWN),
            walk: Walk::start(client, root, None, detail, progress),
            changes,
            left_out: None,
            met_servers_own: false,
            ephemerals: 0,
            failure_count: 0,
            failures: Vec::new(),
        })
    }

    /// The next records, in tree order. A record's parent always comes before it.
    pub(super) async fn next(&mut self) -> Outcome<Option<Vec<Record>>> {
        let Some(mut nodes) = self.walk.next().await? else { return Ok(None) };
        load_data(&self.client, nodes.iter_mut().filter(|node| !node.stat.is_ephemeral())).await?;
        let mut records = Vec::with_capacity(nodes.len());
        for node in nodes {
            if self.left_out.as_ref().is_some_and(|top| path::relative_to(&node.path, top).is_some()) {
                continue;
            }
            if self.admit(&node)? {
                let path = path::relative_to(&node.path, &self.root).unwrap_or(&node.path).to_owned();
                records.push(Record { path, acl: node.acl, data: node.data });
            } else {
                self.left_out = Some(node.path);
            }
        }
        Ok(Some(records))
    }

    /// Whether the node becomes a record. If not, it notes why, or fails if the node is the root.
    fn admit(&mut self, node: &Node) -> Outcome<bool> {
        let is_root = node.depth == 0;
        let failure = if self.servers_own == Some(&node.path) {
            self.met_servers_own = true;
            return Ok(false);
        } else if node.is_missing() && !is_root {
            return Ok(false);
        } else if let Some(error) = &node.error {
            error.clone().into()
        } else if node.stat.is_ephemeral() && !is_root {
            self.ephemerals += 1;
            return Ok(false);
        } else if node.stat.is_ephemeral() {
            Failure::failed(format!("{:?} is ephemeral, and such nodes are left out", node.path))
        } else if node.acl.iter().any(acl::is_masked) {
            Failure::failed(format!(
                "the digest ACL of {:?} came back masked; log in as a user with ADMIN permission on it",
                node.path
            ))
        } else {
            return Ok(true);
        };
        if is_root {
            return Err(failure);
        }
        self.failure_count += 1;
        if self.failures.len() < MAX_NAMED_FAILURES {
            self.failures.push(failure);
        }
        Ok(false)
    }

    /// Whether every node so far could be read.
    pub(super) fn is_complete(&self) -> bool {
        self.failure_count == 0
    }

    /// How the subtree changed while it was read, if it did.
    async fn change(&mut self) -> Outcome<Option<String>> {
        let Some(changes) = &mut self.changes else {
            return Ok(Some(
                "may have changed while it was read, since the server refuses to watch it".to_owned(),
            ));
        };
        // The events of all earlier changes arrive before this reply.
        self.client.check_exists().for_path(&self.root).await?;
        let mut has_gap = false;
        while let Some(event) = changes.next_ready() {
            match event.path() {
                Some(path) if self.servers_own.is_some_and(|own| path::relative_to(path, own).is_some()) => {}
                Some(path) => return Ok(Some(format!("changed while it was read, first at {path:?}"))),
                None => has_gap |= event != WatchEvent::Closed,
            }
        }
        Ok(has_gap.then(|| "may have changed while it was read, since some events were missed".to_owned()))
    }

    /// Says on standard error what was left out and whether the subtree changed. Fails if a node was unreadable.
    pub(super) async fn finish(mut self) -> Outcome {
        if self.met_servers_own {
            warn(&format!("left out {SERVERS_OWN}, which is the server's own"));
        }
        if self.ephemerals > 0 {
            warn(&format!("left out {} below {:?}", count(self.ephemerals, "ephemeral node"), self.root));
        }
        if let Some(change) = self.change().await? {
            warn(&format!("{:?} {change}; the result is no snapshot of one moment", self.root));
        }
        if self.is_complete() {
            return Ok(());
        }
        for failure in self.failures {
            failure.report();
        }
        let unreadable = count(self.failure_count, "node");
        Err(Failure::failed(format!(
            "{:?} is incomplete: {unreadable} could not be read, nor what is below",
            self.root
        )))
    }
}
