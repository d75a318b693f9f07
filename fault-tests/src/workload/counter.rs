//! A counter that every worker adds to.

use futures::FutureExt;
use futures::future::join_all;
use zk_recipes::{DistributedAtomicLong, Error};

use super::actor::Actor;
use crate::record::Record;
use crate::schedule::RngExt;

pub(crate) const COUNTER: &str = "/counter";

pub(super) async fn step(actor: &mut Actor) -> Option<()> {
    let counter = DistributedAtomicLong::new(&actor.view(), COUNTER).ok()?;
    let register = COUNTER.to_owned();
    let called = actor.journal.now();
    if actor.rng.one_in(3) {
        let value = actor.attempt(counter.get()).await?.ok()?;
        actor.journal.record(Record::Read { register, value, as_of: called, by: actor.name.clone() });
        return Some(());
    }
    // Increments of one client also take turns with each other.
    let count = if actor.rng.one_in(3) { 4 } else { 1 };
    let increments = join_all((0..count).map(|_| counter.increment()));
    let attempts = match actor.attempt(increments.map(Ok::<_, Error>)).await {
        Some(Ok(results)) => results.into_iter().map(Some).collect(),
        _ => vec![None; count],
    };
    let mut outcome = Some(());
    for added in attempts {
        actor.journal.record(Record::Added(actor.expect(&added)));
        let Some(Ok(change)) = added else {
            outcome = None;
            continue;
        };
        let value = change.after;
        actor.journal.record(Record::Won { prize: format!("the count {value}") });
        actor.journal.record(Record::Raised { register: register.clone(), value, at: actor.journal.now() });
    }
    outcome
}
