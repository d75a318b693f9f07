//! A cache's content at one moment.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use zk_client::{Error, path};

use super::content::{Content, Unreadable};
use super::event::CacheEvent;
use super::node::CachedNode;
use super::tree::{HasPath, Tree};

/// What the clones of a snapshot share.
#[derive(Clone, Default)]
pub(super) struct Version {
    pub(super) content: Content,
    pub(super) loaded: bool,
    pub(super) stale: Option<Error>,
    /// How often the cache went stale, so that a slow reader learns of an outage that is over.
    pub(super) outages: u64,
    pub(super) serial: u64,
}

/// A cache's content at one moment. It stays fixed while the cache moves on, and costs nothing to take or clone.
///
/// The default is that of a cache that has not loaded.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let server = zk_testserver::TestServer::start().await?;
/// # let client = zk_client::Client::connect(server.connect_string()).await?;
/// client.create().for_path("/limit", "10").await?;
/// let cache = zk_recipes::Cache::builder(&client, "/limit").start().await?;
/// let before = cache.snapshot();
/// client.set_data().for_path("/limit", "20").await?;
/// cache.sync().await?;
/// assert_eq!(before.get("/limit").unwrap().data, "10");
/// assert_eq!(cache.snapshot().changes_since(&before).len(), 1);
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Snapshot(pub(super) Arc<Version>);

impl Snapshot {
    /// Returns the node at a whole path, such as `/config/db`.
    pub fn get(&self, path: impl AsRef<str>) -> Option<&Arc<CachedNode>> {
        self.0.content.nodes.get(path.as_ref())
    }

    /// Returns the direct children of `parent`, sorted by name.
    pub fn children(&self, parent: impl AsRef<str>) -> impl Iterator<Item = &Arc<CachedNode>> {
        self.0.content.nodes.children(parent.as_ref())
    }

    /// Returns every node, sorted by path, so parents come before their children.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<CachedNode>> {
        self.0.content.nodes.iter()
    }

    /// Returns the number of nodes, the cache's root included.
    pub fn len(&self) -> usize {
        self.0.content.nodes.len()
    }

    /// Returns whether there is no node, not even the cache's root.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the paths that could not be read or listed, each with the cause. What is below them is missing too.
    pub fn unreadable(&self) -> impl Iterator<Item = (&str, &Error)> {
        self.0.content.unreadable.iter().map(|unreadable| (unreadable.path(), &unreadable.error))
    }

    pub(crate) fn why_unreadable(&self, path: &str) -> Option<&Error> {
        self.0.content.unreadable.get(path).map(|unreadable| &unreadable.error)
    }

    /// Returns whether the first load was over.
    pub fn is_loaded(&self) -> bool {
        self.0.loaded
    }

    /// Returns whether the cache had not loaded, or was known to be stale, when this was taken.
    pub fn is_stale(&self) -> bool {
        !self.0.loaded || self.0.stale.is_some()
    }

    /// Returns what had made the cache stale.
    pub fn stale_cause(&self) -> Option<&Error> {
        self.0.stale.as_ref()
    }

    /// Returns the events that lead from `older` to this, without the signals about loading and staleness.
    /// The time it takes depends on the number of changes, if both are from one cache.
    pub fn changes_since(&self, older: &Self) -> Vec<CacheEvent> {
        let before = &older.0.content;
        let now = &self.0.content;
        let mut events = node_changes(&before.nodes, &now.nodes);
        before.unreadable.diff(&now.unreadable, |old, new| {
            if let (None, Some(Unreadable { path, error })) = (old, new.map(Arc::as_ref)) {
                events.push(CacheEvent::Unreadable { path: path.clone(), error: error.clone() });
            }
        });
        events
    }

    /// Returns the paths of the events since `older`, and those that are no longer unreadable.
    pub(crate) fn paths_changed_since(&self, older: &Self) -> BTreeSet<String> {
        let events = self.changes_since(older);
        let mut paths: BTreeSet<_> = events.iter().filter_map(CacheEvent::path).map(str::to_owned).collect();
        older.0.content.unreadable.diff(&self.0.content.unreadable, |old, new| {
            if let (Some(old), None) = (old, new) {
                paths.insert(old.path.clone());
            }
        });
        paths
    }

    /// Returns how often the cache had gone stale.
    pub(crate) fn outages(&self) -> u64 {
        self.0.outages
    }

    /// Returns a number that grows with each snapshot of one cache.
    pub(crate) fn serial(&self) -> u64 {
        self.0.serial
    }
}

/// Returns the deletions, children before parents, and then the other changes, parents before children.
fn node_changes(before: &Tree<CachedNode>, now: &Tree<CachedNode>) -> Vec<CacheEvent> {
    let mut events = Vec::new();
    let mut after_deletions = Vec::new();
    let mut kept = before.clone();
    before.diff(now, |old, new| match old.zip(new) {
        Some((old, new)) if old.is_same_write(&new.stat) && old.data == new.data => {}
        Some((old, new)) if old.is_same_node(&new.stat) => {
            after_deletions.push(CacheEvent::Changed { old: old.clone(), new: new.clone() });
        }
        both => {
            if let Some((replaced, _)) = both {
                kept.remove_with_prefix(&path::child(replaced.path(), ""));
            }
            events.extend(old.cloned().map(CacheEvent::Deleted));
            after_deletions.extend(new.cloned().map(CacheEvent::Created));
        }
    });
    // Nodes are read one by one, so a child of the new parent can have been stored below the old one. It is the same
    // in both trees, and must still go before the old parent and come back after the new one.
    if !kept.is_same_version(before) {
        return [node_changes(before, &kept), node_changes(&kept, now)].concat();
    }
    events.reverse();
    events.append(&mut after_deletions);
    events
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("len", &self.len()).field("stale", &self.is_stale()).finish()
    }
}

#[cfg(test)]
mod tests {
    use zk_client::Stat;

    use super::*;

    fn tree(nodes: &[(&str, i64)]) -> Tree<CachedNode> {
        let mut tree = Tree::default();
        for &(path, czxid) in nodes {
            let stat = Stat { czxid, ..Stat::default() };
            tree.insert(CachedNode { path: path.into(), data: Default::default(), stat });
        }
        tree
    }

    #[test]
    fn a_child_that_was_read_before_its_new_parent_goes_and_comes_with_it() {
        let before = tree(&[("/a", 1), ("/a-1", 2), ("/a/b", 4), ("/a/b/c", 5)]);
        let now = tree(&[("/a", 3), ("/a-1", 2), ("/a/b", 4), ("/a/b/c", 5)]);
        let events = node_changes(&before, &now);
        let describe = |event: &CacheEvent| {
            let sign = if matches!(event, CacheEvent::Deleted(_)) { '-' } else { '+' };
            format!("{sign}{}", event.path().unwrap())
        };
        let expected = ["-/a/b/c", "-/a/b", "-/a", "+/a", "+/a/b", "+/a/b/c"];
        assert_eq!(events.iter().map(describe).collect::<Vec<_>>(), expected);
    }
}
