//! Conditional writes to nodes that rivals delete and create again, and a counter in a container.
//!
//! Each life of a node has a number, and its values run upwards from that number times [`SPAN`]. The transaction that
//! begins a life also creates a witness, named after the number. So a value that was worked out from one life and
//! written to the next shows: its witness has another `czxid` than its node.

use std::time::Duration;

use tokio::time::sleep;
use zk_client::{Op, path};
use zk_recipes::format::Text;
use zk_recipes::{Config, ConfigWriter, DistributedAtomicInteger, InterProcessMutex, SharedCount};

use super::actor::Actor;
use crate::Check;
use crate::record::Record;
use crate::schedule::RngExt;

pub(super) const VALUES: &str = "/values";
const NUMBER: &str = "/values/number";
const TEXT: &str = "/values/text";

const SPAN: i32 = 100_000;

pub(super) async fn step(actor: &mut Actor) -> Option<()> {
    if actor.rng.one_in(8) {
        return count_in_a_container(actor).await;
    }
    let node = actor.rng.pick(&[NUMBER, TEXT]);
    if actor.rng.one_in(3) || actor.client.check_exists().for_path(node).await.ok()?.is_none() {
        return replace(actor, node).await;
    }
    let raised = if node == NUMBER { raise_number(actor).await } else { raise_text(actor).await };
    if let Some(value) = raised {
        actor.journal.record(Record::Won { prize: format!("the value {value} of {node}") });
    }
    check_life(actor, node).await
}

fn witness(node: &str, life: i32) -> String {
    format!("{node}-life-{life}")
}

/// Deletes the node with its children, and creates it again at version 0.
async fn replace(actor: &mut Actor, node: &str) -> Option<()> {
    let life = actor.rng.i32(1..i32::MAX / SPAN);
    let first = life * SPAN;
    let data = if node == NUMBER { first.to_be_bytes().to_vec() } else { first.to_string().into_bytes() };
    let mut transaction = actor.view().transaction();
    if let Ok(names) = actor.client.get_children().for_path(node).await {
        transaction =
            transaction.ops(names.iter().map(|name| Op::delete(path::child(node, name)))).delete(node);
    }
    let replaced = transaction.create(node, data).create(witness(node, life), "").commit();
    actor.attempt(replaced).await?.ok().map(drop)
}

/// Adds 1, and returns the new value if that was acknowledged.
async fn raise_number(actor: &mut Actor) -> Option<i32> {
    let client = actor.view();
    if actor.rng.bool() {
        let counter = DistributedAtomicInteger::new(&client, NUMBER).ok()?;
        return Some(actor.attempt(counter.increment()).await?.ok()?.after);
    }
    let count = actor.attempt(SharedCount::start(&client, NUMBER, 0)).await?.ok()?;
    let seen = count.versioned().ok()?;
    actor.rest().await;
    actor.attempt(count.try_set(&seen, seen.value + 1)).await?.ok()?.then_some(seen.value + 1)
}

/// Adds 1, and returns the new value if that was acknowledged.
async fn raise_text(actor: &mut Actor) -> Option<i32> {
    let client = actor.view();
    let writer = ConfigWriter::<i32>::new(&client, TEXT, Text).ok()?;
    let mut raised = 0;
    if actor.rng.bool() {
        let add_one = |value: &mut i32| {
            *value += 1;
            raised = *value;
        };
        actor.attempt(writer.update(add_one)).await?.ok()?;
    } else {
        let seen = actor.attempt(Config::<i32>::subscribe(&client, TEXT, Text)).await?.ok()?.state();
        actor.rest().await;
        raised = *seen.require().ok()? + 1;
        actor.attempt(writer.write(&raised, seen.version()?)).await?.ok()?;
    }
    Some(raised)
}

async fn check_life(actor: &Actor, node: &str) -> Option<()> {
    let read = actor.client.get_data().for_path(node).await.ok()?;
    let value = match node {
        NUMBER => i32::from_be_bytes(read.data[..].try_into().ok()?),
        _ => str::from_utf8(&read.data).ok()?.parse().ok()?,
    };
    let born = actor.client.check_exists().for_path(witness(node, value / SPAN)).await.ok()?;
    if born.map(|stat| stat.czxid) != Some(read.stat.czxid) {
        actor.journal.violation(Check::Writes, format!("{node} holds {value}, from a node that was deleted"));
    }
    Some(())
}

/// Counts in a node that a lock has created as its parent, and leaves time for a sweep.
async fn count_in_a_container(actor: &mut Actor) -> Option<()> {
    let node = path::child(VALUES, &actor.new_mark());
    let client = actor.view();
    let mutex = InterProcessMutex::new(&client, path::child(&node, "lock")).ok()?;
    let counter = DistributedAtomicInteger::new(&client, &node).ok()?;
    let guard = actor.attempt(mutex.acquire()).await?.ok()?;
    actor.attempt(counter.increment()).await?.ok()?;
    drop(guard);
    sleep(Duration::from_secs(1)).await;
    let value = actor.attempt(counter.get()).await?.ok()?;
    if value != 1 {
        actor.journal.violation(Check::Writes, format!("{node} was counted up to 1, and is now {value}"));
    }
    Some(())
}
