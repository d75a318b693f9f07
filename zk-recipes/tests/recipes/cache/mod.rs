//! Caches, and the means to compare them with the server.

mod basics;
pub(crate) mod cost;
mod fleet;
mod model;
mod outages;
mod rechecks;
mod relay;
mod threads;
mod unreadable;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use testkit::soon;
use zk_client::{Acl, Bytes, Client, ErrorCode, Perms, Stat, path};
use zk_recipes::{Cache, CacheEvent, CacheEvents, CachedNode, Snapshot};

type Nodes = BTreeMap<String, (Bytes, Stat)>;

pub(crate) async fn put(client: &Client, path: &str, data: impl AsRef<[u8]>) {
    client.create().creating_parents_if_needed().or_set_data().for_path(path, data.as_ref()).await.unwrap();
}

pub(crate) async fn remove(client: &Client, path: &str) {
    client.delete().quietly().deleting_children_if_needed().for_path(path).await.unwrap();
}

pub(crate) fn acl(readable: bool) -> [Acl; 1] {
    [Acl::anyone(if readable {
        Perms::ALL
    } else {
        Perms::WRITE | Perms::CREATE | Perms::DELETE | Perms::ADMIN
    })]
}

pub(crate) async fn set_readable(client: &Client, path: &str, readable: bool) {
    client.set_acl().for_path(path, acl(readable)).await.unwrap();
}

async fn start(client: &Client, root: &str) -> Cache {
    Cache::builder(client, root).start().await.unwrap()
}

fn paths(cache: &Cache) -> Vec<String> {
    cache.snapshot().iter().map(|node| node.path().to_owned()).collect()
}

fn nodes(snapshot: &Snapshot) -> Nodes {
    snapshot.iter().map(|node| (node.path().to_owned(), (node.data.clone(), node.stat))).collect()
}

/// The readable part of the server's tree, by plain reads.
async fn on_server(client: &Client, root: &str) -> Nodes {
    let (mut found, mut unread) = (Nodes::new(), vec![root.to_owned()]);
    while let Some(path) = unread.pop() {
        match client.get_data().for_path(&path).await {
            Ok(node) => {
                let names = client.get_children().for_path(&path).await.unwrap_or_default();
                unread.extend(names.iter().map(|name| path::child(&path, name)));
                found.insert(path, (node.data, node.stat));
            }
            Err(error) => {
                assert!(matches!(error.code(), Some(ErrorCode::NoNode | ErrorCode::NoAuth)), "{error}")
            }
        }
    }
    found
}

fn describe(event: &CacheEvent) -> String {
    let text = |node: &CachedNode| String::from_utf8_lossy(&node.data).into_owned();
    match event {
        CacheEvent::Created(node) => format!("+{}={}", node.path(), text(node)),
        CacheEvent::Changed { old, new } => format!("~{}={}>{}", new.path(), text(old), text(new)),
        CacheEvent::Deleted(node) => format!("-{}={}", node.path(), text(node)),
        CacheEvent::Unreadable { path, .. } => format!("?{path}"),
        signal => format!("{signal:?}"),
    }
}

/// The events that can be had without waiting.
fn ready(events: &mut CacheEvents) -> Vec<String> {
    let next = || tokio::task::unconstrained(events.next()).now_or_never().flatten();
    std::iter::from_fn(next).map(|event| describe(&event)).collect()
}

/// The events up to and including `last`.
async fn until(events: &mut CacheEvents, last: &str) -> Vec<String> {
    let mut seen = Vec::new();
    while seen.last().is_none_or(|event| event != last) {
        seen.push(describe(&soon(events.next()).await.unwrap_or_else(|| panic!("ended after {seen:?}"))));
    }
    seen
}

/// A subscription that has been read up to the present.
fn from_now(cache: &Cache) -> CacheEvents {
    let mut events = cache.subscribe();
    assert_eq!(ready(&mut events).last().unwrap(), "Loaded");
    events
}

/// A subscriber that rebuilds the tree, and checks that each event fits what came before.
struct Replay {
    events: CacheEvents,
    nodes: BTreeMap<String, Arc<CachedNode>>,
    root: String,
    loaded: bool,
    stale: bool,
}

impl Replay {
    fn new(cache: &Cache) -> Self {
        let root = cache.root().to_owned();
        Self { events: cache.subscribe(), nodes: BTreeMap::new(), root, loaded: false, stale: false }
    }

    fn read(&mut self, most: usize) {
        for _ in 0..most {
            let Some(event) = tokio::task::unconstrained(self.events.next()).now_or_never() else { return };
            match event.unwrap() {
                CacheEvent::Created(node) => {
                    assert!(node.path() == self.root || self.nodes.contains_key(path::split(node.path()).0));
                    assert_eq!(self.nodes.insert(node.path().to_owned(), node), None);
                }
                CacheEvent::Changed { old, new } => {
                    assert!(new.stat.mzxid > old.stat.mzxid && new.stat.czxid == old.stat.czxid);
                    let known = self.nodes.insert(new.path().to_owned(), new).unwrap();
                    assert_eq!((known.stat.mzxid, &known.data), (old.stat.mzxid, &old.data));
                }
                CacheEvent::Deleted(node) => {
                    assert_eq!(self.nodes.remove(node.path()).unwrap().stat.mzxid, node.stat.mzxid);
                    assert!(!self.nodes.keys().any(|other| path::parent(other) == Some(node.path())));
                }
                CacheEvent::Loaded => assert!(!std::mem::replace(&mut self.loaded, true)),
                CacheEvent::Stale => assert!(!std::mem::replace(&mut self.stale, true)),
                CacheEvent::InStep => assert!(std::mem::replace(&mut self.stale, false)),
                _ => {}
            }
        }
    }

    fn shows(&self, expected: &Nodes) -> bool {
        let own = self.nodes.iter().map(|(path, node)| (path, &node.data, node.stat.mzxid));
        own.eq(expected.iter().map(|(path, (data, stat))| (path, data, stat.mzxid)))
    }
}
