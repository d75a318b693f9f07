//! Servers without a quorum, for clients that opt in.

use std::time::Duration;

use futures::StreamExt;
use testkit::{PATIENCE, soon};
use zk_client::{Client, ClientBuilder, ConnectionState, CreateMode, ErrorCode, RecipeExt, WatchEvent};
use zk_testserver::{ApacheServer, TestCluster};

use crate::support::until_state;

/// `builder` names one member only, the one that outlives the quorum.
async fn reads_through_an_outage(
    builder: impl Fn() -> ClientBuilder,
    lose_quorum: impl AsyncFnOnce(),
    regain_quorum: impl AsyncFnOnce(),
) {
    let builder = || builder().session_timeout(Duration::from_secs(6)).connection_timeout(PATIENCE);
    let strict = builder().connect().await.unwrap();
    let early = builder().can_be_read_only(true).connect().await.unwrap();
    early.create().for_path("/a", "kept").await.unwrap();
    let mut events = early.watch().for_path("/a").await.unwrap();

    lose_quorum().await;
    until_state(&strict, ConnectionState::Suspended).await;
    let late = builder().can_be_read_only(true).connect().await.unwrap();
    for client in [&late, &early] {
        until_state(client, ConnectionState::ReadOnly).await;
        let connections = client.status().connections;
        let refusals = [
            client.set_data().for_path("/a", "no").await.err(),
            client.create().with_mode(CreateMode::Ephemeral).for_path("/b", "").await.err(),
            client.transaction().delete("/a").commit().await.err(),
            client.sync().for_path("/").await.err(),
        ];
        for error in refusals.map(Option::unwrap) {
            assert_eq!(error.code(), Some(ErrorCode::NotReadOnly), "{error}");
            assert!(error.is_transient() && !error.is_outcome_unknown());
        }
        assert_eq!(client.get_data().for_path("/a").await.unwrap().data, "kept");
        assert_eq!(client.status().connections, connections);
    }
    assert!(!strict.status().is_connected());

    regain_quorum().await;
    until_state(&late, ConnectionState::Connected).await;
    until_state(&early, ConnectionState::Reconnected).await;
    early.sync().for_path("/").await.unwrap();
    late.set_data().for_path("/a", "new").await.unwrap();
    while soon(events.next()).await.unwrap() != WatchEvent::DataChanged("/a".into()) {}
}

async fn cluster() -> TestCluster {
    TestCluster::builder(3).in_memory().read_only_without_quorum(true).start().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn reads_go_on_and_writes_are_refused_until_the_quorum_returns() {
    let cluster = cluster().await;
    let [survivor, others @ ..] = cluster.members() else { panic!() };
    reads_through_an_outage(
        || Client::builder().connect_string(survivor.connect_string()).dialer(cluster.dialer()),
        async || others.iter().for_each(|member| member.stop()),
        async || others.iter().for_each(|member| member.restart().unwrap()),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn on_apache_reads_go_on_and_writes_are_refused_until_the_quorum_returns() {
    let ensemble = ApacheServer::builder().read_only_mode().start_ensemble().await.unwrap();
    let [survivor, others @ ..] = ensemble.members() else { panic!() };
    reads_through_an_outage(
        || Client::builder().connect_string(survivor.connect_string()),
        async || others.iter().for_each(ApacheServer::kill),
        async || others[0].restart().await.unwrap(),
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_client_leaves_a_read_only_server_for_a_writable_one_and_holds_no_lease_meanwhile() {
    let cluster = cluster().await;
    let [lonely, others @ ..] = cluster.members() else { panic!() };
    let (proxy, dialer) = testkit::FaultProxy::in_memory(cluster.dialer());
    others.iter().for_each(|member| proxy.at(member.connect_string()).refuse());
    lonely.cut_off();
    let builder = Client::builder().connect_string(cluster.connect_string()).dialer(dialer);
    let client = builder.connection_timeout(PATIENCE).can_be_read_only(true).connect().await.unwrap();
    let (mut states, first) = (client.states(), client.session_id());
    assert_eq!(states.next().await, Some(ConnectionState::ReadOnly));
    let keeper = client.lease_keeper();
    assert!(tokio::time::timeout(Duration::from_secs(120), keeper.lease()).await.is_err());
    assert_eq!(client.session_id(), first);

    proxy.heal();
    let expected = [ConnectionState::Suspended, ConnectionState::Lost, ConnectionState::Connected];
    assert_eq!(soon(states.take(3).collect::<Vec<_>>()).await, expected);
    client.create().for_path("/a", "").await.unwrap();
    assert_ne!(cluster.member_of(client.session_id().unwrap()).unwrap().index(), lonely.index());
}
