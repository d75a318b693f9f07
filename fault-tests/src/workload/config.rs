//! A subtree that changes, the caches that follow it, and other watches on the same paths and client.

use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use zk_client::path;
use zk_recipes::{Cache, CacheEvent, CacheEvents, CachedNode};

use super::actor::Actor;
use crate::record::Record;
use crate::round::PATIENCE;
use crate::schedule::RngExt;
use crate::tree::{Node, Tree};
use crate::{Check, Count};

pub(crate) const CONFIG: &str = "/config";

/// Nodes that are never deleted, so the zxid of their last write only grows.
pub(super) const REGISTERS: [&str; 3] = ["/config/r0", "/config/r1", "/config/r2"];

fn any_path(actor: &mut Actor) -> String {
    let depth = actor.rng.usize(1..=3);
    (0..depth).fold(CONFIG.to_owned(), |parent, _| path::child(&parent, actor.rng.pick(&["a", "b"])))
}

pub(super) async fn step(actor: &mut Actor) -> Option<()> {
    // A change after healing would repair a cache that had missed an earlier one.
    if actor.is_healed() {
        return Some(());
    }
    let client = actor.view();
    let node = any_path(actor);
    let data = actor.new_mark();
    match actor.rng.u8(..8) {
        0 | 1 => {
            let create = client.create().creating_parents_if_needed().or_set_data();
            actor.attempt(create.for_path(node, data)).await?.ok().map(drop)
        }
        2 => {
            actor.attempt(client.delete().quietly().deleting_children_if_needed().for_path(node)).await?.ok()
        }
        3 => actor
            .attempt(client.transaction().delete(&node).create(&node, data).commit())
            .await?
            .ok()
            .map(drop),
        4 | 5 => {
            let register = actor.rng.pick(&REGISTERS).to_owned();
            let value = actor.attempt(client.set_data().for_path(&register, data)).await?.ok()?.mzxid;
            actor.journal.record(Record::Raised { register, value, at: actor.journal.now() });
            Some(())
        }
        _ => {
            let node = if actor.rng.bool() { CONFIG.to_owned() } else { node };
            let _watch: Box<dyn Send> = match actor.rng.u8(..4) {
                0 => Box::new(actor.attempt(client.get_data().watched().for_path(node)).await?.ok()?),
                1 => Box::new(actor.attempt(client.get_children().watched().for_path(node)).await?.ok()?),
                2 => Box::new(actor.attempt(client.check_exists().watched().for_path(node)).await?.ok()?),
                _ => Box::new(actor.attempt(client.watch().for_path(node)).await?.ok()?),
            };
            actor.rest().await;
            Some(())
        }
    }
}

/// A cache, and what its events add up to.
struct Subscriber {
    cache: Cache,
    events: CacheEvents,
    replay: Tree,
    was_told_stale: bool,
}

/// Reads a cache, at times slowly, until the true tree is known. Then both must come to equal that.
pub(crate) async fn subscribe(mut actor: Actor, mut truth: oneshot::Receiver<Tree>) {
    let mut subscriber = Subscriber::start(&mut actor).await;
    let truth = loop {
        match actor.rng.u8(..60) {
            _ if actor.is_healed() => {}
            0 => subscriber = Subscriber::start(&mut actor).await,
            1 | 2 => sleep(actor.rng.up_to(actor.client.session_timeout())).await,
            3..6 => {
                let called = actor.journal.now();
                if let Some(Ok(())) = actor.attempt(subscriber.cache.sync()).await {
                    for (register, value) in subscriber.registers() {
                        let (register, by) =
                            (register.to_owned(), format!("a synced cache of {}", actor.name));
                        actor.journal.record(Record::Read { register, value, as_of: called, by });
                    }
                }
            }
            _ => {}
        }
        if !subscriber.cache.is_stale() {
            for (register, value) in subscriber.registers() {
                actor.read_while_fresh(register, value);
            }
        }
        let told = timeout(actor.longest_rest * 2, &mut truth).await;
        subscriber.take_events(&actor);
        if let Ok(tree) = told {
            break tree.unwrap_or_default();
        }
    };

    let deadline = Instant::now() + PATIENCE / 2;
    while let Some(difference) = subscriber.differs_from(&truth) {
        if Instant::now() >= deadline {
            return actor.journal.violation(Check::Convergence, format!("{}: {difference}", actor.name));
        }
        sleep(Duration::from_millis(250)).await;
        subscriber.take_events(&actor);
    }
}

fn content(node: &CachedNode) -> Node {
    Node::new(&node.data, &node.stat)
}

impl Subscriber {
    async fn start(actor: &mut Actor) -> Self {
        loop {
            let mut builder = Cache::builder(&actor.view(), CONFIG);
            // Rechecks would repair what a resync has missed, so most caches do without.
            if !actor.rng.one_in(4) {
                builder = builder.recheck_interval(Duration::MAX);
            }
            if let Some(Ok(cache)) = actor.attempt(builder.start()).await {
                return Self { events: cache.subscribe(), cache, replay: Tree::new(), was_told_stale: false };
            }
            actor.rest().await;
        }
    }

    /// Each register, and the zxid of its last write that the cache shows.
    fn registers(&self) -> [(&'static str, i64); REGISTERS.len()] {
        REGISTERS.map(|register| (register, self.cache.get(register).map_or(0, |node| node.stat.mzxid)))
    }

    fn take_events(&mut self, actor: &Actor) {
        while let Some(Some(event)) = self.events.next().now_or_never() {
            let fits = match &event {
                CacheEvent::Created(node) => self.replay.insert(node.path().into(), content(node)).is_none(),
                CacheEvent::Changed { old, new } => {
                    self.replay.insert(new.path().into(), content(new)) == Some(content(old))
                        && old.stat.mzxid < new.stat.mzxid
                }
                CacheEvent::Deleted(node) => self.replay.remove(node.path()) == Some(content(node)),
                CacheEvent::Stale => !std::mem::replace(&mut self.was_told_stale, true),
                CacheEvent::InStep => {
                    actor.journal.count(Count::Resyncs);
                    std::mem::take(&mut self.was_told_stale)
                }
                other => matches!(other, CacheEvent::Loaded),
            };
            if !fits {
                let detail = format!("{}: {event:?} does not follow from the events before it", actor.name);
                actor.journal.violation(Check::Convergence, detail);
            }
        }
    }

    fn differs_from(&self, truth: &Tree) -> Option<String> {
        if self.cache.is_stale() || self.was_told_stale {
            return Some(format!("the cache stays stale: {:?}", self.cache.snapshot().stale_cause()));
        }
        let cached: Tree =
            self.cache.snapshot().iter().map(|node| (node.path().into(), content(node))).collect();
        [("cache", &cached), ("replay", &self.replay)].into_iter().find_map(|(what, copy)| {
            let path = truth.keys().chain(copy.keys()).find(|path| truth.get(*path) != copy.get(*path))?;
            Some(format!(
                "at {path} the {what} has {:?}, and the server {:?}",
                copy.get(path),
                truth.get(path)
            ))
        })
    }
}
