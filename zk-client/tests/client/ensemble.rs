//! Reading, changing and following the ensemble's configuration.

use std::time::Duration;

use testkit::{FaultProxy, Fixture, Match, OpCode, PATIENCE, eventually, soon};
use tokio::time::sleep;
use zk_client::{Client, CreateMode, EnsembleConfig, ErrorCode, ErrorKind, WatchEvent};
use zk_testserver::{ApacheEnsemble, ApacheServer};

use crate::support::reconnect;

fn ids(config: &EnsembleConfig) -> Vec<i64> {
    config.members.iter().map(|member| member.id).collect()
}

#[tokio::test(start_paused = true)]
async fn the_members_are_read_from_outside_chroot_and_namespace() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let config = fixture.client().await.get_config().for_ensemble().await.unwrap();
    let addresses: Vec<_> =
        config.members.iter().filter_map(|member| member.client_address.clone()).collect();
    assert_eq!(
        (ids(&config), addresses.join(","), config.version),
        (vec![1, 2, 3], fixture.hosts(), 1 << 32)
    );
}

#[tokio::test]
async fn a_standalone_server_lists_no_members_and_refuses_a_change() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    assert_eq!(client.get_config().for_ensemble().await.unwrap().members, []);
    let error = client.reconfig().leaving([1]).for_ensemble().await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::ReconfigDisabled));
    for unclear in [client.reconfig(), client.reconfig().leaving([1]).with_new_members(["server.2=a:1:2;3"])]
    {
        assert!(matches!(unclear.for_ensemble().await.unwrap_err().kind(), ErrorKind::InvalidArgument(_)));
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_tracking_client_moves_to_a_member_that_it_was_not_given() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let first = &fixture.cluster().members()[0];
    let hosts = first.connect_string() + fixture.chroot();
    let plain = fixture.client_with(|builder| builder.connect_string(&hosts)).await;
    let tracking = fixture.client_with(|builder| builder.connect_string(&hosts).ensemble_tracker(true)).await;
    tracking.create().with_mode(CreateMode::Ephemeral).for_path("/mine", "").await.unwrap();
    sleep(Duration::from_secs(1)).await;

    let session = tracking.session_id();
    reconnect(&tracking, async || first.stop()).await;
    assert_eq!(tracking.session_id(), session);
    assert_eq!(tracking.get_children().for_path("/").await.unwrap(), ["mine"]);
    sleep(Duration::from_secs(10)).await;
    assert!(!plain.status().is_connected());
}

#[tokio::test(start_paused = true)]
async fn the_users_own_host_serves_when_no_listed_member_can_be_reached() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let cluster = fixture.cluster();
    let (proxy, dial) = FaultProxy::in_memory(cluster.dialer());
    let (direct, behind) = (cluster.dialer(), cluster.members()[0].connect_string());
    proxy.silence();
    let builder = fixture.builder().connect_string("balancer.invalid").ensemble_tracker(true);
    let client = builder.dialer(move |address| {
        let (balanced, listed) = (direct(behind.clone()), dial(address.clone()));
        async move { if address.starts_with("balancer") { balanced.await } else { listed.await } }
    });
    let client = client.connect().await.unwrap();
    sleep(Duration::from_secs(1)).await;
    let session = client.session_id();
    reconnect(&client, async || assert_eq!(cluster.drop_connections(), 1)).await;
    assert_eq!((client.session_id(), proxy.connections_opened()), (session, 3));
}

#[tokio::test(start_paused = true)]
async fn tracking_goes_on_in_a_new_session_and_ends_with_the_last_handle() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let (client, proxy) = fixture.proxied_client_with(|builder| builder.ensemble_tracker(true)).await;
    reconnect(&client, async || assert!(fixture.cluster().expire_session(client.session_id().unwrap())))
        .await;
    sleep(Duration::from_secs(1)).await;
    let watches = fixture.cluster().watches();
    assert_eq!(watches.iter().map(|watch| &*watch.path).collect::<Vec<_>>(), ["/zookeeper/config"]);
    proxy.clear_log();
    sleep(Duration::from_secs(600)).await;
    assert_eq!(proxy.count(Match::get_data()), 0);
    drop(client);
    eventually("the session ends", async || fixture.cluster().sessions().is_empty()).await;
}

async fn reconfigurable() -> ApacheEnsemble {
    let superuser = zk_proto::digest_id("super:pw");
    let settings = ApacheServer::builder().reconfig();
    settings
        .property("zookeeper.DigestAuthenticationProvider.superDigest", superuser)
        .start_ensemble()
        .await
        .unwrap()
}

fn patient(hosts: String) -> zk_client::ClientBuilder {
    Client::builder().connect_string(hosts).connection_timeout(PATIENCE)
}

/// One ensemble serves all steps, since each start costs three JVMs.
#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn a_real_ensemble_is_changed_through_lost_frames_and_followed() {
    let ensemble = reconfigurable().await;
    let (leader, moving) = (ensemble.leader().await.unwrap(), ensemble.follower().await.unwrap());
    let (staying, moving_id) = (3 - leader - moving, moving as i64 + 1);
    let address = |member: usize| ensemble.members()[member].connect_string();
    let proxy = FaultProxy::start(address(leader)).await.unwrap();
    let admin = patient(proxy.connect_string()).digest_auth("super", "pw").connect().await.unwrap();
    let (first, watch) = admin.get_config().watched().for_ensemble().await.unwrap();
    assert_eq!(first.members[moving].client_address, Some(address(moving)));

    let anonymous = patient(address(leader)).connect().await.unwrap();
    let refused = anonymous.reconfig().leaving([moving_id]).for_ensemble().await.unwrap_err();
    assert_eq!(refused.code(), Some(ErrorCode::NoAuth));
    let stale = admin.reconfig().leaving([moving_id]).from_config(first.version + 1).for_ensemble().await;
    assert_eq!(stale.unwrap_err().code(), Some(ErrorCode::BadVersion));

    let lost = proxy.lose_request(OpCode::Reconfig);
    let smaller =
        admin.reconfig().leaving([moving_id]).from_config(first.version).for_ensemble().await.unwrap();
    assert!(lost.has_fired() && smaller.version > first.version);
    assert!(ids(&smaller).len() == 2 && !ids(&smaller).contains(&moving_id));
    assert_eq!(soon(watch).await, WatchEvent::DataChanged("/zookeeper/config".into()));

    // It starts out knowing a proxy and two members, and must learn of the third from the change.
    admin.create().for_path("/app", "").await.unwrap();
    let entrance = FaultProxy::start(address(staying)).await.unwrap();
    let unreachable = [address(leader), address(staying)];
    let builder = patient(entrance.connect_string() + "/app").ensemble_tracker(true).dialer(move |address| {
        let is_blocked = unreachable.contains(&address);
        async move {
            if is_blocked {
                Err(std::io::Error::other("blocked"))
            } else {
                tokio::net::TcpStream::connect(address).await
            }
        }
    });
    let tracking = builder.connect().await.unwrap();
    let config_reads = async |count| {
        eventually("the tracker reads", async || {
            entrance.count(Match::get_data().path("/zookeeper/config")) >= count
        })
        .await
    };
    config_reads(1).await;
    tracking.create().with_mode(CreateMode::Ephemeral).for_path("/mine", "").await.unwrap();

    ensemble.wait_until_serving().await.unwrap();
    proxy.clear_log();
    proxy.lose_reply(OpCode::Reconfig);
    let rejoin = admin.reconfig().joining([&first.members[moving]]).from_config(smaller.version);
    let error = rejoin.for_ensemble().await.unwrap_err();
    assert!(error.is_outcome_unknown(), "{error}");
    assert_eq!(proxy.count(OpCode::Reconfig), 1);
    assert_eq!(admin.get_config().for_ensemble().await.unwrap().members, first.members);

    config_reads(2).await;
    tracking.sync().for_path("/").await.unwrap();
    let session = tracking.session_id();
    reconnect(&tracking, async || entrance.refuse()).await;
    assert_eq!(tracking.session_id(), session);
    assert_eq!(tracking.get_children().for_path("/").await.unwrap(), ["mine"]);

    let replaced = admin.reconfig().with_new_members(&smaller.members).for_ensemble().await.unwrap();
    assert_eq!(replaced.members, smaller.members);
}
