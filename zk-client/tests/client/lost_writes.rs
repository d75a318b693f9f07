//! Every kind of write, with its request lost and with its reply lost.

use futures::{FutureExt, TryFutureExt};
use testkit::{Aftermath, Fixture, Match, OpCode, eventually, soon};
use zk_client::{Acl, Client, ConnectionState, CreateMode, ErrorCode, Pending, Perms, Result, RetryPolicy};

use crate::support::*;

/// The children of `/p`, plus how often the data and the ACL of `/p/n` were written.
async fn marks(client: &Client) -> i32 {
    let parent = client.check_exists().for_path("/p").await.unwrap().unwrap();
    let node = client.check_exists().for_path("/p/n").await.unwrap();
    parent.cversion + node.map_or(0, |node| node.version + node.aversion)
}

/// Runs a write on a tree with `/p/n`, and checks that it left `expected` marks.
async fn run(lose_reply: bool, expected: i32, write: impl FnOnce(&Client) -> Pending<()>) -> Result<()> {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::start().await;
    put(&client, "/p/n", "old").await;
    let before = marks(&rival).await;
    let lost = if lose_reply { proxy.lose_reply(Match::write()) } else { proxy.lose_request(Match::write()) };
    let result = write(&client).await;
    assert!(lost.has_fired());
    assert_eq!(marks(&rival).await - before, expected);
    result
}

fn known(result: Result<()>) {
    result.unwrap();
}

macro_rules! lost {
    ($($name:ident: $after_lost_reply:ident, applied $times:literal, |$client:ident| $write:expr;)+) => {$(
        mod $name {
            use super::*;

            fn write($client: &Client) -> Pending<()> {
                $write.map_ok(drop).boxed()
            }

            #[tokio::test]
            async fn goes_again_when_its_request_is_lost() {
                run(false, 1, write).await.unwrap();
            }

            #[tokio::test]
            async fn tells_the_truth_when_its_reply_is_lost() {
                $after_lost_reply(run(true, $times, write).await);
            }
        }
    )+};
}

fn create(client: &Client, mode: CreateMode) -> zk_client::CreateBuilder {
    client.create().with_mode(mode)
}

const TTL: std::time::Duration = secs(600);

lost! {
    persistent_create: unknown, applied 1, |c| c.create().for_path("/p/x", "new");
    ephemeral_create: known, applied 1, |c| create(c, CreateMode::Ephemeral).for_path("/p/x", "new");
    sequential_create: unknown, applied 1, |c| create(c, CreateMode::PersistentSequential).for_path("/p/", "new");
    ephemeral_sequential_create: unknown, applied 1, |c| create(c, CreateMode::EphemeralSequential).for_path("/p/x", "");
    container_create: unknown, applied 1, |c| create(c, CreateMode::Container).for_path("/p/x", "");
    ttl_create: unknown, applied 1, |c| create(c, CreateMode::PersistentWithTtl(TTL)).for_path("/p/x", "");
    sequential_ttl_create: unknown, applied 1, |c| create(c, CreateMode::PersistentSequentialWithTtl(TTL)).for_path("/p/x", "");
    protected_create: known, applied 1, |c| c.create().with_protection().for_path("/p/x", "");
    protected_sequential_create: known, applied 1, |c| create(c, CreateMode::EphemeralSequential).with_protection().for_path("/p/x", "");
    idempotent_create: known, applied 1, |c| c.create().idempotent().for_path("/p/x", "new");
    create_with_parents: known, applied 1, |c| c.create().creating_parents_if_needed().for_path("/p/x/y/z", "");
    create_or_set: known, applied 1, |c| c.create().or_set_data().for_path("/p/n", "new");
    set: unknown, applied 1, |c| c.set_data().for_path("/p/n", "new");
    versioned_set: unknown, applied 1, |c| c.set_data().with_version(0).for_path("/p/n", "new");
    idempotent_set: known, applied 2, |c| c.set_data().idempotent().for_path("/p/n", "new");
    idempotent_versioned_set: known, applied 1, |c| c.set_data().with_version(0).idempotent().for_path("/p/n", "new");
    update: unknown, applied 1, |c| { let c = c.clone(); async move { c.update("/p/n", |_| "new").await } };
    delete: unknown, applied 1, |c| c.delete().for_path("/p/n");
    versioned_delete: unknown, applied 1, |c| c.delete().with_version(0).for_path("/p/n");
    quiet_delete: known, applied 1, |c| c.delete().quietly().for_path("/p/n");
    guaranteed_delete: known, applied 1, |c| c.delete().guaranteed().for_path("/p/n");
    set_acl: unknown, applied 1, |c| c.set_acl().for_path("/p/n", [Acl::anyone(Perms::READ)]);
    transaction: unknown, applied 1, |c| c.transaction().check("/p/n", 0).set_data("/p/n", "new").commit();
}

/// Loses the write's request, and lets the rival act before the client can look.
async fn with_rival_in_the_gap<T: Send + 'static>(
    write: impl FnOnce(&Client) -> Pending<T>,
    act: impl AsyncFnOnce(&Client),
) -> (Result<T>, Scene) {
    let scene = Scene::start().await;
    put(&scene.client, "/p/n", "old").await;
    let lost = scene.proxy.with_aftermath(Aftermath::Refuse).lose_request(Match::write());
    let write = tokio::spawn(write(&scene.client));
    soon(lost).await;
    act(&scene.rival).await;
    scene.proxy.heal();
    (write.await.unwrap(), scene)
}

#[tokio::test]
async fn a_rivals_equal_write_is_not_claimed() {
    let write = |client: &Client| client.set_data().with_version(0).for_path("/p/n", "same");
    unknown(with_rival_in_the_gap(write, async |rival| put(rival, "/p/n", "same").await).await.0);

    let ephemeral = |client: &Client| create(client, CreateMode::Ephemeral).for_path("/p/x", "same");
    unknown(with_rival_in_the_gap(ephemeral, async |rival| drop(ephemeral(rival).await.unwrap())).await.0);

    let delete = |client: &Client| client.delete().for_path("/p/n");
    unknown(with_rival_in_the_gap(delete, async |rival| remove(rival, "/p/n").await).await.0);
}

#[tokio::test]
async fn a_rivals_different_write_is_a_true_bad_version() {
    let write = |client: &Client| client.set_data().with_version(0).for_path("/p/n", "ours");
    let (result, _) = with_rival_in_the_gap(write, async |rival| put(rival, "/p/n", "theirs").await).await;
    assert_eq!(refusal(result), ErrorCode::BadVersion);
}

#[tokio::test]
async fn a_write_is_not_repeated_on_a_node_that_was_made_anew() {
    let write = |client: &Client| client.set_data().with_version(0).for_path("/p/n", "ours");
    let remake = async |rival: &Client| {
        drop(rival.transaction().delete("/p/n").create("/p/n", "theirs").commit().await.unwrap())
    };
    let (result, scene) = with_rival_in_the_gap(write, remake).await;
    unknown(result);
    assert_eq!(text(&scene.rival, "/p/n").await, "theirs");
}

#[tokio::test]
async fn a_protected_create_goes_again_under_a_busy_parent() {
    let write = |client: &Client| {
        create(client, CreateMode::EphemeralSequential).with_protection().for_path("/p/x", "")
    };
    let (result, scene) =
        with_rival_in_the_gap(write, async |rival| put(rival, "/p/sibling", "").await).await;
    assert_eq!(scene.fixture.ephemerals().await, [result.unwrap().path]);
}

#[tokio::test]
async fn two_calls_of_one_session_do_not_both_claim_an_ephemeral_node() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    proxy.lose_reply(Match::create());
    let claim = || create(&client, CreateMode::Ephemeral).for_path("/leader", "");
    let (first, second) = tokio::join!(claim(), claim());
    assert!(first.is_err() || second.is_err());
    assert!(first.is_ok() || first.unwrap_err().is_outcome_unknown());
}

#[tokio::test]
async fn without_retries_a_lost_write_is_unknown_and_a_protected_node_is_hunted_down() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::start().await;
    proxy.with_aftermath(Aftermath::Refuse).lose_reply(Match::create());
    let impatient = client.with_retry_policy(RetryPolicy::none());
    unknown(create(&impatient, CreateMode::PersistentSequential).with_protection().for_path("/x", "").await);
    assert_eq!(children(&rival, "/").await.len(), 1);
    proxy.heal();
    eventually("the orphan goes", async || children(&rival, "/").await.is_empty()).await;
}

#[tokio::test]
async fn a_protected_ephemeral_of_an_expired_session_is_made_afresh() {
    let Scene { fixture, client, proxy, .. } = Scene::start().await;
    let lost = proxy.with_aftermath(Aftermath::Refuse).lose_reply(Match::create());
    let write =
        tokio::spawn(create(&client, CreateMode::EphemeralSequential).with_protection().for_path("/x", ""));
    soon(lost).await;
    proxy.expire_sessions().await.unwrap();
    proxy.heal();
    let created = write.await.unwrap().unwrap();
    assert_eq!(Some(created.stat.ephemeral_owner), client.session_id());
    assert_eq!(fixture.ephemerals().await, [created.path]);
}

#[tokio::test]
async fn the_look_after_a_lost_write_goes_behind_a_quorum_write_with_a_later_xid() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    proxy.lose_request(Match::create());
    client.create().for_path("/x", "").await.unwrap();
    let mut requests = proxy.requests();
    requests.retain(|seen| seen.xid > 0);
    assert_eq!(requests[1].request.opcode(), OpCode::Multi);
    assert!(requests[0].connection < requests[1].connection && requests.is_sorted_by(|a, b| a.xid < b.xid));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_commits_late_is_found_and_not_repeated() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let (client, proxy) = fixture.proxied_client().await;
    let home = fixture.cluster().member_of(client.session_id().unwrap()).unwrap().index();
    let others = fixture.cluster().members().iter().filter(|member| member.index() != home);
    others.for_each(|member| member.lag());
    proxy.lose_reply(Match::create());
    let created =
        create(&client, CreateMode::PersistentSequential).with_protection().for_path("/x", "").await.unwrap();
    assert_eq!(fixture.cluster().children(&fixture.server_path("/")), [&created.path[1..]]);
}

#[tokio::test(start_paused = true)]
async fn a_write_stuck_in_a_session_given_up_on_cannot_land_after_its_repeat() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) =
        fixture.proxied_client_with(|builder| builder.session_timeout(secs(4)).call_timeout(secs(60))).await;
    put(&client, "/n", "").await;
    let stuck = proxy.hold_request(Match::set_data());
    let write = tokio::spawn(client.set_data().for_path("/n", "x"));
    stuck.fired().await;
    // A read-only server expires nothing, so the old session outlives the client's patience.
    fixture.cluster().set_read_only(true);
    until_state(&client, ConnectionState::Lost).await;
    fixture.cluster().set_read_only(false);
    assert_eq!(write.await.unwrap().unwrap().version, 1);
    assert_eq!(fixture.cluster().sessions().iter().filter(|session| session.timeout == secs(4)).count(), 1);
    stuck.release();
    tokio::time::sleep(secs(1)).await;
    assert_eq!(client.get_data().for_path("/n").await.unwrap().stat.version, 1);
}

#[tokio::test(start_paused = true)]
async fn a_parent_whose_counter_has_overflowed_proves_nothing() {
    let Scene { fixture, client, proxy, .. } = Scene::in_memory().await;
    put(&client, "/q", "").await;
    fixture.cluster().preset_sequence(&fixture.server_path("/q"), i32::MAX).unwrap();
    proxy.lose_reply(Match::create());
    unknown(create(&client, CreateMode::PersistentSequential).for_path("/q/x", "").await);
}
