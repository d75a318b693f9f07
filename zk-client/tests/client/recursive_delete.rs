//! Deleting a whole subtree.

use testkit::{Fixture, Match, OpCode, soon};
use zk_client::{Acl, Client, ErrorCode, Op, Perms};

use crate::support::*;

async fn plant(client: &Client, root: &str, folders: usize, leaves: usize) {
    put(client, root, "").await;
    for folder in (0..folders).map(|folder| format!("{root}/{folder}")) {
        let leaves = (0..leaves).map(|leaf| Op::create(format!("{folder}/{leaf}"), ""));
        client.transaction().create(&folder, "").ops(leaves).commit().await.unwrap();
    }
}

#[tokio::test]
async fn a_tree_of_100_000_nodes_goes() {
    let fixture = Fixture::dedicated().await;
    let client = fixture.client_with(|builder| builder.call_timeout(secs(600))).await;
    plant(&client, "/t", 400, 250).await;
    client.delete().deleting_children_if_needed().for_path("/t").await.unwrap();
    assert!(!exists(&client, "/t").await);
}

#[tokio::test]
async fn a_chain_of_1000_levels_goes_within_the_request_limit() {
    let fixture = Fixture::start().await;
    let client = fixture.client_with(|builder| builder.max_request_size(16 << 10)).await;
    put(&client, &"/d".repeat(1000), "").await;
    client.delete().deleting_children_if_needed().for_path("/d").await.unwrap();
    assert!(!exists(&client, "/d").await);
}

#[tokio::test(start_paused = true)]
async fn round_trips_follow_the_depth_and_not_the_size() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::in_memory().await;
    plant(&rival, "/t", 30, 100).await;
    proxy.delay(ms(5));
    let started = tokio::time::Instant::now();
    client.delete().deleting_children_if_needed().for_path("/t").await.unwrap();
    assert!(started.elapsed() < 9 * ms(10), "{:?}", started.elapsed());
}

#[tokio::test]
async fn a_rival_can_add_and_remove_nodes_meanwhile() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::start().await;
    plant(&rival, "/t", 3, 3).await;
    let hold = proxy.hold_request(Match::op(OpCode::Multi).and(|request| Match::delete().matches(request)));
    let delete = tokio::spawn(client.delete().deleting_children_if_needed().for_path("/t"));
    soon(hold.fired()).await;
    remove(&rival, "/t/0/0").await;
    put(&rival, "/t/1/1/new/newer", "").await;
    hold.release();
    delete.await.unwrap().unwrap();
    assert!(!exists(&rival, "/t").await);
}

#[tokio::test]
async fn a_rival_that_deletes_the_same_tree_first_is_no_error() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::start().await;
    plant(&rival, "/t", 3, 3).await;
    let hold = proxy.hold_request(Match::delete().nth(2));
    let delete = tokio::spawn(client.delete().deleting_children_if_needed().for_path("/t"));
    soon(hold.fired()).await;
    rival.delete().deleting_children_if_needed().for_path("/t").await.unwrap();
    hold.release();
    delete.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_lost_request_or_reply_at_any_step_does_not_stop_it() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::start().await;
    for (step, reply) in (1..=3).flat_map(|step| [(step, false), (step, true)]) {
        plant(&client, "/t", 2, 2).await;
        let choice = Match::delete().nth(step);
        let lost = if reply { proxy.lose_reply(choice) } else { proxy.lose_request(choice) };
        client.delete().deleting_children_if_needed().for_path("/t").await.unwrap();
        assert!(lost.has_fired() && !exists(&rival, "/t").await);
    }
}

#[tokio::test]
async fn a_wrong_version_spares_the_children() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    plant(&client, "/t", 2, 2).await;
    let result = client.delete().with_version(9).deleting_children_if_needed().for_path("/t").await;
    assert_eq!(refusal(result), ErrorCode::BadVersion);
    assert_eq!(client.count_descendants().for_path("/t").await.unwrap(), 6);
}

#[tokio::test]
async fn unreadable_leaves_go_and_an_undeletable_node_is_named() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/t/locked/child", "").await;
    client.create().with_acl([Acl::anyone(Perms::WRITE)]).for_path("/t/unreadable", "").await.unwrap();
    client.set_acl().for_path("/t/locked", [Acl::anyone(Perms::READ)]).await.unwrap();
    let error = client.delete().deleting_children_if_needed().for_path("/t").await.unwrap_err();
    assert_eq!((error.code(), error.path()), (Some(ErrorCode::NoAuth), Some("/t/locked/child")));
    assert_eq!(children(&client, "/t").await, ["locked"]);
}

#[tokio::test(start_paused = true)]
async fn unreadable_leaves_share_transactions() {
    for count in [100, 1000] {
        let Scene { fixture: _fixture, client, proxy, rival } = Scene::in_memory().await;
        let leaf = |n| Op::create(format!("/t/{n}"), "").with_acl([Acl::anyone(Perms::WRITE)]);
        rival.transaction().create("/t", "").ops((0..count).map(leaf)).commit().await.unwrap();
        proxy.clear_log();
        client.delete().deleting_children_if_needed().for_path("/t").await.unwrap();
        assert!(!exists(&rival, "/t").await);
        assert!(proxy.traffic().requests <= 15, "{count} leaves: {:?}", proxy.traffic());
    }
}

#[tokio::test]
async fn an_unreadable_node_with_children_is_named_and_its_readable_siblings_stay() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/t/hidden/child", "").await;
    put(&client, "/t/readable", "").await;
    client.set_acl().for_path("/t/hidden", [Acl::anyone(Perms::DELETE)]).await.unwrap();
    let error = client.delete().deleting_children_if_needed().for_path("/t").await.unwrap_err();
    assert_eq!((error.code(), error.path()), (Some(ErrorCode::NoAuth), Some("/t/hidden")));
    assert!(exists(&client, "/t/readable").await);
}

#[tokio::test]
async fn the_servers_root_is_refused_before_anything_goes() {
    let fixture = Fixture::start().await;
    let client = Client::connect(fixture.hosts()).await.unwrap();
    assert_eq!(
        refusal(client.delete().deleting_children_if_needed().for_path("/").await),
        ErrorCode::BadArguments
    );
    assert!(exists(&client, fixture.chroot()).await);
}
