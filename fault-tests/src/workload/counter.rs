//! A counter that every worker adds to.

use zk_recipes::DistributedAtomicLong;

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
    let added = actor.attempt(counter.increment()).await;
    actor.journal.record(Record::Added(actor.expect(&added)));
    let value = added?.ok()?.after;
    actor.journal.record(Record::Won { prize: format!("the count {value}") });
    actor.journal.record(Record::Raised { register, value, at: actor.journal.now() });
    Some(())
}
