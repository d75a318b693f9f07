//! What one client can make a server hold, and large transfers on slow links.

use futures::future::join_all;
use testkit::{FaultProxy, Fixture, Match, OpCode, Request};
use zk_client::{Client, CreateMode, ErrorKind, Op, RecipeExt, Result};

use crate::support::*;

async fn ephemeral(client: &Client, path: String) -> Result<()> {
    client.create().with_mode(CreateMode::Ephemeral).for_path(path, "").await.map(drop)
}

#[tokio::test]
async fn a_sessions_ephemeral_paths_stay_within_1_mib_and_a_refusal_loses_nothing() {
    let Scene { fixture, client, rival, .. } = Scene::start().await;
    let path = |index: usize| format!("/{index:010000}");
    let results = join_all((0..300).map(|index| ephemeral(&client, path(index)))).await;
    let fitting = 1_048_575 / (4 + fixture.server_path(&path(0)).len());
    for (index, result) in results.into_iter().enumerate() {
        assert_eq!(result.is_ok(), index < fitting);
        if let Err(error) = result {
            assert_eq!(*error.kind(), ErrorKind::TooManyEphemerals { limit: 1_048_575 });
            assert!(!error.is_transient() && !error.is_outcome_unknown());
        }
    }
    assert_eq!(fixture.ephemerals().await.len(), fitting);
    let in_multi = client.transaction().op(Op::create(path(300), "").with_mode(CreateMode::Ephemeral));
    assert!(matches!(definite(in_multi.commit().await), ErrorKind::TooManyEphemerals { .. }));
    put(&client, &path(301), "persistent nodes do not count").await;

    remove(&client, &path(0)).await;
    ephemeral(&client, path(300)).await.unwrap();
    remove(&rival, &path(1)).await;
    testkit::eventually("a node that another deleted counts no more", async || {
        ephemeral(&client, path(302)).await.is_ok()
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_lower_request_limit_lowers_the_budget_and_only_its_own_option_raises_it() {
    let fixture = Fixture::in_memory().await;
    let limit = async |client: Client| {
        let results = join_all((0..1500).map(|index| ephemeral(&client, format!("/{index:0900}")))).await;
        client.close().await;
        results.into_iter().find_map(Result::err).map(|error| error.kind().clone())
    };
    let refused = |limit| Some(ErrorKind::TooManyEphemerals { limit });
    assert_eq!(
        limit(fixture.client_with(|builder| builder.max_request_size(5000)).await).await,
        refused(5000)
    );
    assert_eq!(
        limit(fixture.client_with(|builder| builder.max_request_size(8 << 20)).await).await,
        refused(1 << 20)
    );
    assert_eq!(limit(fixture.client_with(|builder| builder.max_ephemeral_bytes(3 << 19)).await).await, None);
}

#[tokio::test(start_paused = true)]
async fn reads_of_one_node_are_plain_reads_and_batched_entries_in_flight_are_bounded() {
    for tasks in [200, 2000] {
        let Scene { fixture: _fixture, client, proxy, .. } = Scene::in_memory().await;
        join_all((0..tasks).map(|_| client.get_data().for_path("/"))).await;
        assert!(proxy.total(OpCode::MultiRead) == 0 && proxy.total(OpCode::GetData) <= tasks / 8);

        client.get_data().for_paths(missing_paths(1024)).await.unwrap();
        assert_eq!(entries_in_flight(&client, &proxy, tasks).await, 64);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_new_or_has_met_a_large_value_batches_few_entries() {
    let Scene { fixture: _fixture, client, proxy, rival } = Scene::in_memory().await;
    put(&rival, "/large", &"x".repeat(500_000)).await;
    for _ in 0..2 {
        for _ in 0..10 {
            client.get_data().for_path("/").await.unwrap();
        }
        assert_eq!(entries_in_flight(&client, &proxy, 1024).await, 16);
        assert_eq!(entries_in_flight(&client, &proxy, 1024).await, 64);
        client.get_data().for_path("/large").await.unwrap();
    }
}

fn missing_paths(count: u64) -> impl Iterator<Item = String> {
    (0..count).map(|index| format!("/{index}"))
}

/// Reads so many nodes, and returns how many batched entries the client sends before it has a reply.
async fn entries_in_flight(client: &Client, proxy: &FaultProxy, nodes: u64) -> usize {
    proxy.clear_log();
    let hold = proxy.hold_reply(Match::op(OpCode::MultiRead));
    let reads = tokio::spawn(client.get_data().for_paths(missing_paths(nodes)));
    tokio::time::sleep(secs(1)).await;
    let entries = proxy.requests().into_iter().map(|seen| match &*seen.request {
        Request::MultiRead(ops) => ops.len(),
        _ => 0,
    });
    let entries = entries.sum();
    hold.release();
    assert_eq!(reads.await.unwrap().unwrap().len() as u64, nodes);
    entries
}

#[tokio::test]
async fn a_small_value_shares_no_buffer_with_its_neighbours() {
    let Scene { fixture: _fixture, client, .. } = Scene::start().await;
    put(&client, "/small", "x").await;
    put(&client, "/large", &"x".repeat(500_000)).await;
    for node in client.get_data().for_paths(["/small", "/large", "/small"]).await.unwrap() {
        let data = node.unwrap().data;
        let length = data.len();
        assert_eq!(data.try_into_mut().map(|own| own.capacity()), Ok(length));
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_write_on_a_slow_link_is_sent_once_and_succeeds() {
    for keeps_lease in [false, true] {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = fixture.proxied_client_with(|builder| builder.session_timeout(secs(10))).await;
        let _keeper = keeps_lease.then(|| client.lease_keeper());
        tokio::time::sleep(ms(1600)).await;
        proxy.limit_bandwidth(180_000);
        client.create().for_path("/large", vec![0; 900_000]).await.unwrap();
        assert_eq!((proxy.count(Match::create()), client.status().connections), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn reading_16_mb_at_10_mbit_a_second_keeps_the_lease() {
    for size in [2000, 40_000] {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = fixture.proxied_client_with(|builder| builder.session_timeout(secs(10))).await;
        let paths: Vec<_> = (0..16_000_000 / size).map(|index| format!("/{index}")).collect();
        client.write_all(paths.iter().map(|path| Op::create(path, vec![0; size]))).await.unwrap();
        client.get_data().for_path("/0").await.unwrap();
        let keeper = client.lease_keeper();
        let lease = keeper.lease().await.unwrap();
        proxy.limit_bandwidth(1_250_000);
        tokio::time::sleep(secs(2)).await;
        let nodes = client.with_timeout(secs(20)).get_data().for_paths(&paths).await.unwrap();
        assert!(nodes.iter().all(Result::is_ok) && lease.is_valid(), "values of {size} bytes");
    }
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_gets_no_storm_of_connections() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client_with(|builder| builder.session_timeout(secs(10))).await;
    let keeper = client.lease_keeper();
    keeper.lease().await.unwrap();
    fixture.cluster().set_throttled(true);
    tokio::time::sleep(secs(20)).await;
    assert!(client.status().connections <= 3, "{:?}", client.status());
    fixture.cluster().set_throttled(false);
    testkit::soon(keeper.lease()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_server_that_throttles_the_restoring_of_watches_is_tried_ever_more_rarely() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client_with(|builder| builder.session_timeout(secs(40))).await;
    let session = client.session_id();
    let (_, created) = client.check_exists().watched().for_path("/n").await.unwrap();
    fixture.cluster().set_throttled(true);
    proxy.cut();
    tokio::time::sleep(secs(60)).await;
    assert!(client.status().connections <= 20, "{:?}", client.status());
    fixture.cluster().set_throttled(false);
    put(&fixture.client().await, "/n", "").await;
    assert_eq!(testkit::soon(created).await.path(), Some("/n"));
    assert_eq!(client.session_id(), session);
}

#[tokio::test(start_paused = true)]
async fn a_holder_goes_on_trying_each_second_while_the_restoring_of_watches_is_throttled() {
    for overload in 10..15 {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = fixture.proxied_client_with(|builder| builder.session_timeout(secs(40))).await;
        let keeper = client.lease_keeper();
        let lease = keeper.lease().await.unwrap();
        let _watch = client.check_exists().watched().for_path("/n").await.unwrap();
        fixture.cluster().set_throttled(true);
        proxy.cut();
        tokio::time::sleep(secs(overload)).await;
        fixture.cluster().set_throttled(false);
        tokio::time::sleep(ms(1100)).await;
        assert!(client.status().is_connected() && lease.is_valid(), "{overload} s");
    }
}

#[tokio::test(start_paused = true)]
async fn health_follows_the_connection_and_sends_nothing() {
    let scene = Scene::in_memory().await;
    let client = &scene.client;
    assert!(client.health().is_ready());
    scene.proxy.silence();
    tokio::time::sleep(client.session_timeout() * 55 / 100).await;
    assert!(client.health().to_string().contains("has not answered") && client.status().is_connected());
    scene.begin_outage().await;
    assert!(client.health().to_string().starts_with("not connected"));
    reconnect(client, async || scene.proxy.heal()).await;
    assert_eq!(client.health().to_string(), "ready");
    assert_eq!(scene.proxy.traffic().requests_without_pings(), 0);
}
