//! Writes that share transactions: `write_all`, and batched transactions side by side. Some are sure to fail,
//! which must not touch the others. They leave the same marks as [plain writes](super::writes).

use futures::FutureExt;
use futures::future::join_all;
use zk_client::{CreateMode, Error, ErrorCode, Op, path};

use super::actor::{Actor, Attempt, code, story};
use super::writes::{LEDGER, OWN, forbid_refusal};
use crate::record::{Expect, Record};
use crate::schedule::RngExt;
use crate::{Check, Count};

/// One write, and what may come of it.
struct Planned {
    op: Op,
    mark: String,
    fate: Fate,
}

#[derive(Clone, Copy)]
enum Fate {
    /// No server has a reason to refuse it.
    Succeeds,
    /// The same, if the write at this position has succeeded.
    SucceedsAfter(usize),
    /// Every server refuses it with this code.
    Fails(ErrorCode),
}

pub(super) async fn step(actor: &mut Actor) -> Option<()> {
    if actor.rng.one_in(3) { batched_transactions(actor).await } else { write_all(actor).await }
}

fn own_node(actor: &mut Actor) -> Planned {
    let mark = actor.new_mark();
    Planned { op: Op::create(path::child(OWN, &mark), ""), mark, fate: Fate::Succeeds }
}

/// The servers would apply it again if it were sent again.
fn ledger_entry(actor: &mut Actor) -> Planned {
    let mark = actor.new_mark();
    let op = Op::create(path::child(LEDGER, "entry-"), mark.clone());
    Planned { op: op.with_mode(CreateMode::PersistentSequential), mark, fate: Fate::Succeeds }
}

fn failing_write(actor: &mut Actor) -> Planned {
    let mark = actor.new_mark();
    let (op, code) = match actor.rng.bool() {
        true => (Op::create(format!("{OWN}/missing/{mark}"), ""), ErrorCode::NoNode),
        false => (Op::set_data(LEDGER, mark.clone()).with_version(i32::MAX), ErrorCode::BadVersion),
    };
    Planned { op, mark, fate: Fate::Fails(code) }
}

fn plan_writes(actor: &mut Actor) -> Vec<Planned> {
    let mut writes: Vec<Planned> = Vec::new();
    // The positions of the creates that no later write depends on yet.
    let mut unused = Vec::new();
    for _ in 0..actor.rng.usize(1..=16) {
        let write = match actor.rng.u8(..8) {
            0 => failing_write(actor),
            1 | 2 => ledger_entry(actor),
            3 | 4 if !unused.is_empty() => {
                let position: usize = unused.swap_remove(actor.rng.usize(..unused.len()));
                let name = &writes[position].mark;
                let fate = Fate::SucceedsAfter(position);
                if actor.rng.bool() {
                    Planned {
                        op: Op::set_data(path::child(OWN, name), "new"),
                        mark: format!("{name}/set"),
                        fate,
                    }
                } else {
                    let mark = actor.new_mark();
                    Planned { op: Op::create(format!("{OWN}/{name}/{mark}"), ""), mark, fate }
                }
            }
            _ => {
                unused.push(writes.len());
                own_node(actor)
            }
        };
        writes.push(write);
    }
    writes
}

async fn write_all(actor: &mut Actor) -> Option<()> {
    let client = actor.view();
    let writes = plan_writes(actor);
    let call = client.write_all(writes.iter().map(|write| write.op.clone()));
    let results = match actor.attempt(call).await {
        Some(Ok(results)) => results,
        failed => {
            // The call as a whole fails only before anything is sent.
            let expect = if failed.is_none() { Expect::AtMostOnce } else { Expect::Never };
            record_all(actor, &writes, expect, &story(&failed));
            return None;
        }
    };
    if results.len() != writes.len() {
        actor
            .journal
            .violation(Check::Writes, format!("{} results for {} writes", results.len(), writes.len()));
    }
    let succeeded: Vec<_> = results.iter().map(Result::is_ok).collect();
    for (write, result) in writes.into_iter().zip(results) {
        let result = Some(result.map_err(Into::into));
        match write.fate {
            Fate::SucceedsAfter(position) if !succeeded[position] => {}
            fate => check_fate(actor, fate, &result),
        }
        actor.wrote(write.mark, result);
    }
    Some(())
}

/// Each transaction has several writes, of which all are applied or none.
async fn batched_transactions(actor: &mut Actor) -> Option<()> {
    let client = actor.view();
    let mut groups = Vec::new();
    for _ in 0..actor.rng.usize(2..=8) {
        let mut writes = vec![own_node(actor), ledger_entry(actor)];
        if actor.rng.one_in(4) {
            writes.insert(actor.rng.usize(..=2), failing_write(actor));
        }
        groups.push(writes);
    }
    let commit = |writes: &Vec<Planned>| {
        writes.iter().fold(client.transaction().batched(), |all, write| all.op(write.op.clone())).commit()
    };
    let commits: Vec<_> = groups.iter().map(commit).collect();
    let Some(Ok(results)) = actor.attempt(join_all(commits).map(Ok::<_, Error>)).await else {
        let writes: Vec<_> = groups.into_iter().flatten().collect();
        record_all(actor, &writes, Expect::AtMostOnce, "dropped");
        return None;
    };
    for (writes, result) in groups.iter().zip(results) {
        let result = Some(result.map_err(Into::into));
        let failure = writes.iter().map(|write| write.fate).find(|fate| matches!(fate, Fate::Fails(_)));
        check_fate(actor, failure.unwrap_or(Fate::Succeeds), &result);
        let expect = if failure.is_some() { Expect::Never } else { actor.expect(&result) };
        record_all(actor, writes, expect, &story(&result));
    }
    Some(())
}

/// Records one result for all these writes.
fn record_all(actor: &Actor, writes: &[Planned], expect: Expect, story: &str) {
    for write in writes {
        actor.journal.record(Record::Wrote { mark: write.mark.clone(), expect, story: story.to_owned() });
    }
}

/// No write may be given another's result.
fn check_fate<T>(actor: &Actor, fate: Fate, result: &Attempt<T>) {
    match fate {
        Fate::Fails(due) if code(result) == Some(due) => actor.journal.count(Count::RefusedInBatches),
        Fate::Fails(due) if matches!(result, Some(Ok(_))) => {
            actor.journal.violation(Check::Writes, format!("a write succeeded that must fail with {due:?}"));
        }
        _ => forbid_refusal(actor, result),
    }
}
