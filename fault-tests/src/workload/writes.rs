//! Plain writes. Each leaves a mark of its own, so the tree shows how often it was applied.

use zk_client::{CreateMode, ErrorCode, Op, path};

use super::actor::{Actor, Attempt, code, story};
use crate::Check;
use crate::record::{Expect, Record};
use crate::schedule::RngExt;
use crate::tree::{self, Tree};

/// Sequential nodes, with a mark as their data.
pub(super) const LEDGER: &str = "/ledger";
/// Marks with spaces between them.
const LIST: &str = "/list";
/// Nodes that one caller alone writes, named by their marks.
pub(super) const OWN: &str = "/own";
/// Rivals write the same data to it and below it.
const PRIZE: &str = "/prize";

pub(super) const NODES: [&str; 4] = [LEDGER, LIST, OWN, PRIZE];

pub(super) fn marks(tree: &Tree) -> impl Iterator<Item = String> {
    let texts = tree::under(tree, LEDGER).chain(tree::under(tree, LIST)).map(|(_, node)| node.text());
    let listed = texts.flat_map(|text| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>());
    let own = tree::under(tree, OWN).filter(|(node, _)| *node != OWN).flat_map(|(node, content)| {
        let name = path::split(node).1;
        (0..content.version).map(move |_| format!("{name}/set")).chain([name.to_owned()])
    });
    listed.chain(own)
}

/// Each race that somebody has won.
pub(crate) fn prizes(tree: &Tree) -> impl Iterator<Item = String> {
    let versions = 0..tree.get(PRIZE).map_or(0, |node| node.version);
    let nodes = tree::under(tree, PRIZE).map(|(node, _)| node.clone()).filter(|node| node != PRIZE);
    nodes.chain(versions.map(version_prize))
}

fn version_prize(version: i32) -> String {
    format!("version {version} of {PRIZE}")
}

pub(super) async fn step(actor: &mut Actor) -> Option<()> {
    let client = actor.view();
    let mark = actor.new_mark();
    let entry = path::child(LEDGER, "entry-");
    let sequential = client.create().with_mode(CreateMode::PersistentSequential);
    match actor.rng.u8(..9) {
        0 => {
            let created = actor.attempt(sequential.for_path(entry, mark.clone())).await;
            actor.wrote(mark, created).map(drop)
        }
        1 | 2 => {
            let created = actor.attempt(sequential.with_protection().for_path(entry, mark.clone())).await;
            // Unless its caller was given it, a protected node is deleted again.
            let expect = if actor.expect(&created) == Expect::Once { Expect::Once } else { Expect::Never };
            actor.journal.record(Record::Wrote {
                mark,
                expect,
                story: format!("protected, {}", story(&created)),
            });
            created?.ok().map(drop)
        }
        3 => {
            let create = Op::create(entry, mark.clone()).with_mode(CreateMode::PersistentSequential);
            let committed =
                actor.attempt(client.transaction().set_data(LEDGER, "").op(create).commit()).await;
            actor.wrote(mark, committed).map(drop)
        }
        4 => {
            let append = client.update(LIST, |list| [&list.data[..], b" ", mark.as_bytes()].concat());
            let updated = actor.attempt(append).await;
            actor.wrote(mark, updated).map(drop)
        }
        5 => race(actor).await,
        6 => own_ephemeral(actor, mark).await,
        _ => own_node(actor, mark).await,
    }
}

/// Makes a write that a rival may make too, byte for byte.
async fn race(actor: &mut Actor) -> Option<()> {
    let client = actor.view();
    let version = actor.attempt(client.get_data().for_path(PRIZE)).await?.ok()?.stat.version;
    actor.rest().await;
    let (prize, write) = if actor.rng.bool() {
        let node = path::child(PRIZE, &version.to_string());
        let created = actor.attempt(client.create().for_path(&node, "same")).await;
        (node, actor.expect(&created))
    } else {
        let set = actor.attempt(client.set_data().with_version(version).for_path(PRIZE, "same")).await;
        (version_prize(version), actor.expect(&set))
    };
    if write == Expect::AtMostOnce {
        actor.journal.record(Record::MayHaveWon { prize: prize.clone() });
    }
    (write == Expect::Once).then(|| actor.journal.record(Record::Won { prize }))
}

/// With no rival, a refusal can only be the echo of the caller's own success.
pub(super) fn forbid_refusal<T>(actor: &Actor, write: &Attempt<T>) {
    if matches!(code(write), Some(ErrorCode::NodeExists | ErrorCode::BadVersion | ErrorCode::NoNode)) {
        actor.journal.violation(Check::Writes, format!("with no rival, {}", story(write)));
    }
}

async fn own_node(actor: &mut Actor, mark: String) -> Option<()> {
    let client = actor.view();
    let node = path::child(OWN, &mark);
    let create = if actor.rng.bool() { client.create().idempotent() } else { client.create() };
    let created = actor.attempt(create.for_path(&node, "")).await;
    forbid_refusal(actor, &created);
    if !matches!(created, Some(Ok(_))) {
        return actor.wrote(mark, created).map(drop);
    }
    if actor.rng.bool() {
        actor.wrote(mark.clone(), created);
        let set = client.set_data();
        let set =
            actor.rng.pick(&[set.clone(), set.clone().with_version(0), set.with_version(0).idempotent()]);
        let set = actor.attempt(set.for_path(&node, "new")).await;
        forbid_refusal(actor, &set);
        return actor.wrote(format!("{mark}/set"), set).map(drop);
    }
    let is_guaranteed = actor.rng.bool();
    let delete = client.delete();
    let delete =
        if is_guaranteed { delete.guaranteed() } else { actor.rng.pick(&[delete.clone(), delete.quietly()]) };
    let deleted = actor.attempt(delete.for_path(&node)).await;
    forbid_refusal(actor, &deleted);
    let expect = match actor.expect(&deleted) {
        _ if is_guaranteed => Expect::Never,
        Expect::Once => Expect::Never,
        Expect::Never => Expect::Once,
        Expect::AtMostOnce => Expect::AtMostOnce,
    };
    let story = format!("created, then the delete (guaranteed: {is_guaranteed}): {}", story(&deleted));
    actor.journal.record(Record::Wrote { mark, expect, story });
    deleted?.ok()
}

/// Whatever comes of the create, a guaranteed delete after it leaves nothing.
async fn own_ephemeral(actor: &mut Actor, mark: String) -> Option<()> {
    let client = actor.view();
    let node = path::child(OWN, &mark);
    let session = actor.attempt(client.wait_connected()).await?.ok()?;
    let create = client.in_session(session).create().with_mode(CreateMode::Ephemeral);
    let created = actor.attempt(create.for_path(&node, "")).await;
    forbid_refusal(actor, &created);
    if actor.expect(&created) != Expect::Never {
        client.delete().owned_by(session).in_background(&node).ok()?;
    }
    created?.ok().map(drop)
}
