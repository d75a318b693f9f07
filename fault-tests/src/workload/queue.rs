//! A work queue that every worker fills and drains.

use std::time::Duration;

use zk_recipes::{DistributedQueue, QueueConsumer};

use super::actor::{Actor, story};
use crate::Count;
use crate::record::{Expect, Record};
use crate::schedule::RngExt;
use crate::tree::{self, Tree};

const QUEUE: &str = "/queue";

/// The bytes that Curator's format puts before an item. One more follows it.
const HEADER: usize = 9;

pub(super) fn marks(tree: &Tree) -> impl Iterator<Item = String> {
    let items = tree::under(tree, QUEUE).filter_map(|(_, node)| node.data.split_last()?.1.get(HEADER..));
    items.map(|item| String::from_utf8_lossy(item).into_owned())
}

pub(super) async fn step(actor: &mut Actor, consumer: &mut Option<QueueConsumer>) -> Option<()> {
    let queue = DistributedQueue::new(&actor.view(), QUEUE).ok()?;
    if !actor.is_healed() && actor.rng.u8(..5) < 2 {
        let mark = actor.new_mark();
        let put = actor.attempt(queue.put(&mark)).await;
        return actor.wrote(mark, put);
    }
    if consumer.is_none() || actor.rng.one_in(30) {
        *consumer = Some(actor.attempt(queue.consumer()).await?.ok()?);
    }
    let consumer = consumer.as_mut()?;
    if !actor.is_healed() {
        return consume(actor, consumer).await;
    }
    // No item may stay locked, or hidden from the consumers.
    while queue.count().await.ok()? > 0 {
        consume(actor, consumer).await;
    }
    Some(())
}

async fn consume(actor: &mut Actor, consumer: &mut QueueConsumer) -> Option<()> {
    let delivery = match actor.rng.one_in(6) {
        true if !actor.is_healed() => actor.attempt(consumer.try_take()).await?.ok()??,
        _ => actor.attempt(consumer.take_timeout(Duration::from_secs(1))).await?.ok()??,
    };
    let mark = String::from_utf8_lossy(delivery.item()).into_owned();
    actor.journal.count(Count::Deliveries);
    if !actor.is_healed() {
        actor.rest().await;
    }
    let (removal, story) = match actor.rng.u8(..10) {
        0 => (Expect::Never, "dropped".to_owned()),
        1 => (Expect::Never, format!("released: {}", story(&actor.attempt(delivery.release()).await))),
        2 => (Expect::Never, format!("requeued: {}", story(&actor.attempt(delivery.requeue()).await))),
        _ => {
            let acknowledged = actor.attempt(delivery.ack()).await;
            (actor.expect(&acknowledged), story(&acknowledged))
        }
    };
    tracing::debug!("{} had {mark}: {story}", actor.name);
    actor.journal.record(Record::Delivered { mark, removal });
    Some(())
}
