//! The harness itself, on the server that `ZK_TEST_SERVER` names.

use std::time::Duration;

use testkit::{Fixture, Match, SESSION_TIMEOUT, Setting, drop_at_pending, drop_when_woken, eventually, soon};
use tokio::time::{Instant, sleep};
use zk_client::{Client, CreateMode};

async fn create_ephemeral(client: &Client, path: &str) {
    client.create().with_mode(CreateMode::Ephemeral).for_path(path, "").await.unwrap();
}

#[tokio::test]
async fn a_fixture_sees_its_own_nodes_and_watches_only() {
    let (fixture, neighbour) = (Fixture::start().await, Fixture::start().await);
    let (client, proxy) = fixture.proxied_client().await;
    create_ephemeral(&client, "/a").await;
    let _watched = client.get_children().watched().for_path("/").await.unwrap();
    assert_eq!(proxy.count(Match::create().path(fixture.server_path("/a"))), 1);
    assert_eq!(fixture.ephemerals().await, ["/a"]);
    assert_eq!(fixture.watches().await, ["/"]);
    neighbour.assert_no_leaks().await;

    assert_eq!(proxy.expire_sessions().await.unwrap(), 1);
    assert!(fixture.ephemerals().await.is_empty());
}

#[tokio::test]
async fn emptied_containers_are_swept_quickly() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    client.create().creating_parent_containers_if_needed().for_path("/a/b", "").await.unwrap();
    client.delete().for_path("/a/b").await.unwrap();
    let is_swept = async || client.check_exists().for_path("/a").await.unwrap().is_none();
    eventually("the container is swept", is_swept).await;
}

#[tokio::test]
async fn a_dedicated_server_restarts_kept_or_wiped() {
    let fixture = Fixture::dedicated().await;
    let client = fixture.client().await;
    create_ephemeral(&client, "/a").await;
    fixture.stop();
    fixture.restart().await;
    assert_eq!(client.get_children().for_path("/").await.unwrap(), ["a"]);
    fixture.restart_wiped().await;
    assert!(fixture.client().await.get_children().for_path("/").await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_silenced_session_expires_on_the_paused_clock() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let (client, proxy) = fixture.proxied_client().await;
    let started = Instant::now();
    create_ephemeral(&client, "/a").await;
    proxy.silence();
    fixture.assert_no_leaks().await;
    assert!(started.elapsed() >= SESSION_TIMEOUT);
}

#[tokio::test(start_paused = true)]
async fn an_in_memory_run_repeats_exactly() {
    let run = async || {
        let fixture = Fixture::in_memory_cluster(3).await;
        let (client, proxy) = fixture.proxied_client().await;
        let started = Instant::now();
        proxy.delay(Duration::from_millis(3));
        for _ in 0..5 {
            let lost = proxy.lose_reply(Match::create());
            client.create().with_protection().for_path("/a", "").await.unwrap();
            soon(lost).await;
        }
        format!("{:?} {:?}", proxy.requests(), started.elapsed())
    };
    assert_eq!(run().await, run().await);
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "leaked: ephemeral nodes [\"/a\"]")]
async fn a_leak_is_named() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    create_ephemeral(&client, "/a").await;
    fixture.assert_no_leaks().await;
}

#[tokio::test(start_paused = true)]
async fn a_future_is_dropped_at_the_chosen_await() {
    let two_sleeps = async || {
        sleep(Duration::from_secs(1)).await;
        sleep(Duration::from_secs(1)).await;
    };
    let mut outcomes = Vec::new();
    for n in 0..4 {
        let started = Instant::now();
        let finished = drop_at_pending(n, two_sleeps()).await.is_some();
        let (at_pending, started) = (started.elapsed().as_secs(), Instant::now());
        assert_eq!(drop_when_woken(n, two_sleeps()).await.is_some(), finished);
        outcomes.push((finished, at_pending, started.elapsed().as_secs()));
    }
    assert_eq!(outcomes, [(false, 0, 0), (false, 0, 1), (false, 1, 2), (true, 2, 2)]);
}

#[tokio::test]
async fn a_hard_quota_refuses_the_node_above_it() {
    let fixture = Fixture::with_settings(&[Setting::EnforceQuotas]).await;
    let client = fixture.client().await;
    client.create().for_path("/q", "").await.unwrap();
    fixture.set_hard_quota("/q", 2).await;
    create_ephemeral(&client, "/q/a").await;
    let refused = client.create().for_path("/q/b", "").await.unwrap_err();
    assert_eq!(refused.code(), Some(zk_proto::ErrorCode::QuotaExceeded));
}
