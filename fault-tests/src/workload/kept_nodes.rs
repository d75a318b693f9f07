//! Persistent nodes, group members, registrations and TTL nodes, which rivals delete, overwrite and replace.
//!
//! Each step keeps a node of its own, and meanwhile disturbs the nodes of others. It then waits for its own node to
//! be back, so a node that never returns fails the check of progress.

use std::time::Duration;

use tokio::time::sleep;
use zk_client::{Acl, CreateMode, NodeData, Op, Perms, path};
use zk_recipes::{GroupMember, PersistentNode, PersistentTtlNode, ServiceDiscovery, ServiceInstance};

use super::actor::Actor;
use crate::Check;
use crate::record::Record;
use crate::schedule::RngExt;

const NODES: &str = "/kept";
const GROUP: &str = "/group";
const SERVICES: &str = "/services";
const SERVICE: &str = "/services/web";

/// The data of every persistent node. Writing it again must undo a rival's write.
const OWN_DATA: &str = "own";

const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn persistent_node(actor: &mut Actor) -> Option<()> {
    use CreateMode::{Ephemeral, EphemeralSequential, Persistent, PersistentSequential};
    let mode = actor.rng.pick(&[Ephemeral, EphemeralSequential, Persistent, PersistentSequential]);
    let builder = PersistentNode::builder(&actor.view(), path::child(NODES, &actor.new_mark()), OWN_DATA);
    let node = actor.attempt(builder.with_mode(mode).start()).await?.ok()?;
    let own = node.wait_created().await.ok()?;
    for _ in 0..actor.rng.u8(1..4) {
        if actor.rng.one_in(3) {
            disturb(actor, NODES).await;
        } else {
            overwrite(actor).await;
        }
        actor.rest().await;
        let called = actor.journal.now();
        if let Some(Ok(())) = actor.attempt(node.set_data(OWN_DATA)).await
            && let Some(found) = read_latest(actor, &own).await?.filter(|found| found.data != OWN_DATA)
        {
            // The rival's write is still there, so it must not have been acknowledged before the call.
            let register = write_at(found.stat.mzxid);
            let by = format!("set_data of {own}");
            actor.journal.record(Record::Read { register, value: 0, as_of: called, by });
        }
    }
    while node.path().is_none() || !matches!(read_latest(actor, &own).await, Some(Some(_))) {
        sleep(POLL_INTERVAL).await;
    }
    actor.attempt(node.close()).await?.ok()
}

pub(super) async fn group(actor: &mut Actor) -> Option<()> {
    let client = actor.view();
    let id = actor.new_mark();
    let member = actor.attempt(GroupMember::join(&client, GROUP, &id, "joining")).await?.ok()?;
    disturb(actor, GROUP).await;
    actor.attempt(member.set_payload("ready")).await;
    actor.rest().await;
    // The write goes on in the background, whatever became of its call.
    while !member.members().iter().any(|node| node.name() == id && node.data == "ready") {
        sleep(POLL_INTERVAL).await;
    }
    actor.attempt(member.leave()).await?.ok()?;
    if read_latest(actor, &path::child(GROUP, &id)).await?.is_some_and(|node| node.data == "ready") {
        actor.journal.violation(Check::Leaks, format!("{id} is in the group after it has left"));
    }
    Some(())
}

pub(super) async fn discovery(actor: &mut Actor) -> Option<()> {
    let discovery = ServiceDiscovery::new(&actor.view(), SERVICES).ok()?;
    let provider = actor.attempt(discovery.provider("web").start()).await?.ok()?;
    let id = actor.new_mark();
    let port_on_offer = || provider.instances().iter().find(|instance| instance.id == id)?.port;
    let mut instance = ServiceInstance::new("web", "localhost", 1).with_id(&id);
    // The wall clock would keep a seed from replaying exactly.
    instance.registration_time_utc = 1;
    let mut registration = actor.attempt(discovery.register(instance)).await?.ok()?;
    disturb(actor, SERVICE).await;
    if let Some(Ok(())) = actor.attempt(registration.update(|instance| instance.port = Some(2))).await
        && let Some(Ok(())) = actor.attempt(provider.sync()).await
        && port_on_offer() == Some(1)
    {
        actor.journal.violation(Check::Freshness, format!("{id} is on offer as it was before its update"));
    }
    actor.rest().await;
    while !registration.is_registered() || port_on_offer() != Some(2) {
        sleep(POLL_INTERVAL).await;
    }
    actor.attempt(registration.withdraw()).await?.ok()?;
    actor.attempt(provider.sync()).await?.ok()?;
    if port_on_offer().is_some() {
        actor.journal.violation(Check::Freshness, format!("{id} is on offer after it was withdrawn"));
    }
    Some(())
}

/// Takes over from a handle with a short time to live, and checks that the node then stays.
pub(super) async fn ttl_node(actor: &mut Actor) -> Option<()> {
    const SHORT: Duration = Duration::from_millis(900);
    /// Longer than any round.
    const LONG: Duration = Duration::from_secs(3600);
    let client = actor.view();
    let own = path::child("/ttl", &actor.new_mark());
    drop(actor.attempt(PersistentTtlNode::start(&client, &own, SHORT, "predecessor")).await);
    let node = actor.attempt(PersistentTtlNode::start(&client, &own, LONG, OWN_DATA)).await?.ok()?;
    if actor.rng.one_in(3) {
        // It is awaited, so that no late delete can strike the node that comes back.
        actor.client.delete().deleting_children_if_needed().for_path(&own).await.ok()?;
    }
    let created = loop {
        match read_latest(actor, &own).await {
            Some(Some(found)) => break found.stat.czxid,
            _ => sleep(POLL_INTERVAL).await,
        }
    };
    let _node = actor.rng.bool().then_some(node);
    sleep(SHORT * 3).await;
    if read_latest(actor, &own).await?.is_none_or(|found| found.stat.czxid != created) {
        actor.journal.violation(Check::Writes, format!("{own} was deleted before its time to live was over"));
    }
    Some(())
}

/// Reads a node with all writes before the call. The outer `None` is a failure, and the inner one a missing node.
async fn read_latest(actor: &Actor, node: &str) -> Option<Option<NodeData>> {
    actor.client.sync().for_path(node).await.ok()?;
    match actor.client.get_data().for_path(node).await {
        Err(error) if error.code() == Some(zk_client::ErrorCode::NoNode) => Some(None),
        read => read.ok().map(Some),
    }
}

/// Picks a child of `directory`, as long as the faults last.
async fn pick_victim(actor: &mut Actor, directory: &str) -> Option<String> {
    if actor.is_healed() {
        return None;
    }
    let mut names = actor.client.get_children().for_path(directory).await.ok()?;
    names.sort_unstable();
    Some(path::child(directory, &actor.rng.choice(names)?))
}

/// The name of the register that is raised to 1 when a rival's write with this zxid is acknowledged.
fn write_at(zxid: i64) -> String {
    format!("the rival's write {zxid:#x}")
}

async fn overwrite(actor: &mut Actor) -> Option<()> {
    let victim = pick_victim(actor, NODES).await?;
    let stat = actor.client.set_data().for_path(victim, "a rival's").await.ok()?;
    actor.journal.record(Record::Raised {
        register: write_at(stat.mzxid),
        value: 1,
        at: actor.journal.now(),
    });
    Some(())
}

/// Deletes a child of `directory`, or for a while puts an ephemeral node of this session in its place.
async fn disturb(actor: &mut Actor, directory: &str) -> Option<()> {
    let victim = pick_victim(actor, directory).await?;
    if actor.rng.bool() {
        return actor.client.delete().for_path(victim).await.ok();
    }
    let session = actor.client.session_id()?;
    // Nobody may write it, so its data shows that it is not the owner's.
    let create =
        Op::create(&victim, "").with_mode(CreateMode::Ephemeral).with_acl([Acl::anyone(Perms::READ)]);
    let replace = actor.client.in_session(session).transaction().delete(&victim).op(create);
    if replace.commit().await.is_ok() {
        actor.rest().await;
    }
    actor.client.delete().owned_by(session).in_background(victim).ok()
}
