//! The priority queue and the delay queue. Each step has a queue of its own, so it knows which items are free.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use zk_recipes::{Delivery, DistributedDelayQueue, DistributedPriorityQueue, QueueConsumer};

use super::actor::{Actor, Attempt};
use crate::record::Expect;
use crate::schedule::RngExt;
use crate::{Check, Count};

/// The rank of an item that no round will see fall due.
const NEVER_DUE: u8 = u8::MAX;

/// What a step knows about its queue. An item is a rank and a number, one byte each.
#[derive(Default)]
struct Model {
    /// The items that are certainly in the queue and not held.
    free: BTreeSet<Vec<u8>>,
    /// The items that must not be delivered, each with the reason.
    forbidden: BTreeMap<Vec<u8>, &'static str>,
}

impl Model {
    fn note_put(&mut self, actor: &Actor, item: [u8; 2], put: &Attempt<()>) {
        match actor.expect(put) {
            Expect::Once => _ = self.free.insert(item.to_vec()),
            Expect::Never => _ = self.forbidden.insert(item.to_vec(), "its put was refused"),
            Expect::AtMostOnce => {}
        }
    }

    /// Checks the result of one take, which waited for nothing if `deliveries` is empty.
    fn check_take(&mut self, actor: &Actor, deliveries: &[Delivery]) {
        for delivery in deliveries {
            actor.journal.count(Count::Deliveries);
            let item = delivery.item().to_vec();
            if let Some(reason) = self.forbidden.get(&item) {
                actor.journal.violation(Check::Writes, format!("{} got {item:?}, but {reason}", actor.name));
            }
            self.free.remove(&item);
        }
        let worst_taken = deliveries.iter().map(|delivery| delivery.item()[0]).max();
        if let Some(best_free) = self.free.first()
            && worst_taken.is_none_or(|worst| worst > best_free[0])
        {
            let detail = format!("{} got rank {worst_taken:?} while {best_free:?} was free", actor.name);
            actor.journal.violation(Check::Freshness, detail);
        }
    }
}

pub(super) async fn priority(actor: &mut Actor) -> Option<()> {
    let path = format!("/priority/{}", actor.new_mark());
    let queue = DistributedPriorityQueue::new(&actor.view(), path).ok()?;
    let mut consumer = actor.attempt(queue.consumer()).await?.ok()?;
    let mut model = Model::default();
    for number in 0..actor.rng.u8(2..8) {
        let item = [actor.rng.u8(..4), number];
        let put = actor.attempt(queue.put(item, item[0].into())).await;
        model.note_put(actor, item, &put);
        if actor.rng.one_in(3) {
            consume(actor, &mut consumer, &mut model, true).await;
        }
    }
    while !model.free.is_empty() {
        consume(actor, &mut consumer, &mut model, true).await;
    }
    Some(())
}

/// The wall clock does not follow from the seed. So due times are long past or far ahead, and nothing is requeued.
pub(super) async fn delay(actor: &mut Actor) -> Option<()> {
    let due = |rank: u8| -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(if rank == NEVER_DUE { 1 << 36 } else { rank.into() })
    };
    let path = format!("/delay/{}", actor.new_mark());
    let queue = DistributedDelayQueue::new(&actor.view(), path).ok()?;
    let mut consumer = actor.attempt(queue.consumer()).await?.ok()?;
    let mut model = Model::default();
    for number in 0..actor.rng.u8(2..8) {
        let item = [actor.rng.pick(&[0, 1, 2, 3, NEVER_DUE]), number];
        let put = actor.attempt(queue.put_at(item, due(item[0]))).await;
        if item[0] == NEVER_DUE {
            model.forbidden.insert(item.to_vec(), "it is not due");
        } else {
            model.note_put(actor, item, &put);
        }
        if actor.rng.one_in(3) {
            consume(actor, &mut consumer, &mut model, false).await;
        }
    }
    while !model.free.is_empty() {
        consume(actor, &mut consumer, &mut model, false).await;
    }
    Some(())
}

/// Takes in one of the ways, and is done with each delivery in one of the ways.
async fn consume(actor: &mut Actor, consumer: &mut QueueConsumer, model: &mut Model, may_requeue: bool) {
    if actor.rng.one_in(3) {
        actor.rest().await;
    }
    let taken = match actor.rng.u8(..3) {
        0 if !model.free.is_empty() => actor.attempt(consumer.take_up_to(3)).await,
        1 if !model.free.is_empty() => actor.attempt(consumer.take_up_to(1)).await,
        _ => actor.attempt(consumer.try_take()).await.map(|taken| taken.map(Vec::from_iter)),
    };
    let Some(Ok(deliveries)) = taken else { return actor.rest().await };
    model.check_take(actor, &deliveries);
    for delivery in deliveries {
        let item = delivery.item().to_vec();
        match actor.rng.u8(..6) {
            0 => drop(delivery),
            1 => drop(actor.attempt(delivery.release()).await),
            2 | 3 if may_requeue => drop(actor.attempt(delivery.requeue()).await),
            _ => {
                let acknowledged = actor.attempt(delivery.ack()).await;
                match actor.expect(&acknowledged) {
                    Expect::Once => _ = model.forbidden.insert(item, "it was acknowledged"),
                    Expect::Never => _ = model.free.insert(item),
                    Expect::AtMostOnce => {}
                }
                continue;
            }
        }
        model.free.insert(item);
    }
}
