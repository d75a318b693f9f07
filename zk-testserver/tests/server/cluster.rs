//! The simulated ensemble, under a paused clock.

use tokio::time::{Instant, sleep};
use zk_proto::{ConnectRequest, ErrorCode, EventType, Request, Response};
use zk_testserver::TestCluster;

use crate::wire::{Wire, create, ephemeral, exists, get, hello, ms, set, sync};

const LEADER: usize = 2;

async fn three() -> TestCluster {
    TestCluster::builder(3).in_memory().start().await.unwrap()
}

async fn join(cluster: &TestCluster, member: usize, request: &ConnectRequest) -> Wire {
    Wire::link(cluster, member).await.opened(request).await
}

async fn refuses(cluster: &TestCluster, member: usize, request: &ConnectRequest) -> bool {
    Wire::link(cluster, member).await.handshake(request).await.is_none()
}

/// A cluster, with a session of 30 s on its first member.
async fn with_client() -> (TestCluster, Wire) {
    let cluster = three().await;
    let client = Wire::session(&cluster).await;
    (cluster, client)
}

#[tokio::test(start_paused = true)]
async fn members_share_one_tree_and_name_each_other() {
    let (cluster, mut reader) = with_client().await;
    assert_eq!(reader.call(exists("/a", true)).await, Err(ErrorCode::NoNode));
    join(&cluster, 1, &hello(30_000)).await.ok(create("/a")).await;
    assert_eq!(reader.take_events().await, [(EventType::NodeCreated, "/a".into())]);
    assert_eq!(cluster.leader().unwrap().index(), LEADER);
    assert_eq!(cluster.member_of(reader.id()).unwrap().index(), 0);
    let config = cluster.node("/zookeeper/config").unwrap().data;
    assert!(config.ends_with(b"participant;zk3.invalid:2181\nversion=100000000"), "{config:?}");
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_member_answers_pings_and_reads_after_the_session_has_expired() {
    let cluster = three().await;
    let mut holder = join(&cluster, 0, &hello(4_000)).await;
    holder.ok(ephemeral("/lock")).await;
    cluster.members()[0].cut_off();
    let cut = Instant::now();
    while cluster.node("/lock").is_some() {
        holder.ok(Request::Ping).await;
        sleep(ms(100)).await;
    }
    assert!((ms(4_000)..=ms(4_200)).contains(&cut.elapsed()), "{:?}", cut.elapsed());
    assert!(holder.stat("/lock").await.is_some());
    assert!(holder.is_closed().await);
    assert_eq!(cut.elapsed(), ms(10_000));
    assert!(refuses(&cluster, 0, &hello(4_000)).await);
}

#[tokio::test(start_paused = true)]
async fn a_cut_off_member_holds_writes_syncs_and_handshakes_until_it_is_healed() {
    let (cluster, mut writer) = with_client().await;
    let mut syncer = Wire::session(&cluster).await;
    cluster.members()[0].cut_off();
    let mut newcomer = Wire::link(&cluster, 0).await;
    writer.send(&create("/a")).await;
    writer.send(&Request::Ping).await;
    syncer.send(&sync()).await;
    newcomer.send_handshake(&hello(4_000)).await;
    for wire in [&mut writer, &mut syncer, &mut newcomer] {
        assert!(wire.is_silent_for(ms(1_000)).await);
    }
    assert_eq!(cluster.node("/a"), None);
    cluster.members()[0].heal();
    assert!(matches!(writer.outcome().await, Ok(Response::Created(..))));
    assert_eq!(writer.outcome().await, Ok(Response::Empty));
    assert!(syncer.outcome().await.is_ok());
    assert!(newcomer.frame().await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_follower_passes_touches_on_only_every_half_tick() {
    for (cut_after, expiry) in [(ms(400), ms(6_000)), (ms(600), ms(8_000))] {
        let cluster = TestCluster::builder(3).in_memory().tick_time(ms(2_000)).start().await.unwrap();
        let start = Instant::now();
        let mut client = join(&cluster, 0, &hello(4_000)).await;
        sleep(ms(2_500)).await;
        client.ok(Request::Ping).await;
        sleep(cut_after).await;
        cluster.members()[0].cut_off();
        cluster.wait_until(|cluster| cluster.sessions().is_empty()).await;
        assert_eq!(start.elapsed(), expiry);
    }
}

#[tokio::test(start_paused = true)]
async fn a_healed_follower_passes_on_the_touches_that_waited() {
    let cluster = TestCluster::builder(3).in_memory().tick_time(ms(2_000)).start().await.unwrap();
    let (start, follower) = (Instant::now(), &cluster.members()[0]);
    let mut client = join(&cluster, 0, &hello(4_000)).await;
    follower.cut_off();
    client.ok(Request::Ping).await;
    sleep(ms(2_500)).await;
    follower.heal();
    follower.cut_off();
    cluster.wait_until(|cluster| cluster.sessions().is_empty()).await;
    assert_eq!(start.elapsed(), ms(8_000));
}

#[tokio::test(start_paused = true)]
async fn a_lagging_member_shows_an_old_view_and_refuses_a_client_from_the_future() {
    let (cluster, mut reader) = with_client().await;
    let mut writer = join(&cluster, 1, &hello(30_000)).await;
    cluster.members()[0].lag();
    writer.ok(create("/a")).await;
    assert_eq!(reader.call(exists("/a", true)).await, Err(ErrorCode::NoNode));
    let from_the_future = ConnectRequest { last_zxid_seen: cluster.zxid(), ..writer.ticket.clone() };
    assert!(refuses(&cluster, 0, &from_the_future).await);
    reader.ok(sync()).await;
    assert_eq!(reader.take_events().await, [(EventType::NodeCreated, "/a".into())]);
    assert!(!refuses(&cluster, 0, &from_the_future).await);
}

#[tokio::test(start_paused = true)]
async fn a_delayed_member_pipelines_writes_and_keeps_reads_between_them() {
    let (cluster, mut client) = with_client().await;
    client.ok(create("/a")).await;
    cluster.members()[0].lag_by(ms(500));
    let start = Instant::now();
    for request in [set("/a", "first"), get("/a", false), set("/a", "second")] {
        client.send(&request).await;
    }
    client.outcome().await.unwrap();
    assert!(matches!(client.outcome().await, Ok(Response::Data(Some(data), _)) if data == "first"));
    client.outcome().await.unwrap();
    assert_eq!(start.elapsed(), ms(500));
}

#[tokio::test(start_paused = true)]
async fn a_moved_session_can_read_on_its_old_follower_but_not_write() {
    let (cluster, mut old) = with_client().await;
    let mut on_leader = join(&cluster, LEADER, &old.ticket).await;
    let _current = join(&cluster, 1, &old.ticket).await;
    old.ok(sync()).await;
    old.send(&create("/a")).await;
    on_leader.send(&exists("/", false)).await;
    assert!(old.is_closed().await && on_leader.is_closed().await);
    assert_eq!(cluster.node("/a"), None);
}

#[tokio::test(start_paused = true)]
async fn a_session_can_be_closed_from_its_old_connection() {
    let (cluster, mut old) = with_client().await;
    let mut current = join(&cluster, 1, &old.ticket).await;
    old.ok(Request::CloseSession).await;
    assert!(old.is_closed().await && current.is_closed().await);
    assert_eq!(cluster.sessions(), []);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_reaches_the_leader_after_the_resume_is_refused() {
    for resume in [false, true] {
        let (cluster, mut old) = with_client().await;
        cluster.members()[0].cut_off();
        old.send(&create("/late")).await;
        let ticket = old.ticket.clone();
        drop(old);
        cluster.wait_until(|cluster| cluster.connection_count() == 0).await;
        if resume {
            join(&cluster, 1, &ticket).await;
        }
        cluster.members()[0].heal();
        assert_eq!(cluster.node("/late").is_some(), !resume);
    }
}

#[tokio::test(start_paused = true)]
async fn a_committed_write_can_be_missed_by_a_read_after_the_resume() {
    let (cluster, mut old) = with_client().await;
    cluster.members()[1].lag();
    old.send(&create("/late")).await;
    cluster.wait_until(|cluster| cluster.node("/late").is_some()).await;
    let mut current = join(&cluster, 1, &old.ticket).await;
    assert_eq!(current.stat("/late").await, None);
    current.ok(sync()).await;
    assert!(current.stat("/late").await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_write_behind_a_stale_handshake_commits_even_after_a_sync() {
    let (cluster, first) = with_client().await;
    cluster.members()[1].stall();
    let mut stale = Wire::link(&cluster, 1).await;
    stale.send_handshake(&first.ticket).await;
    stale.send(&create("/late")).await;
    assert!(stale.is_silent_for(ms(1_000)).await);
    drop(stale);
    let mut current = join(&cluster, 0, &first.ticket).await;
    current.ok(sync()).await;
    assert_eq!(current.stat("/late").await, None);
    cluster.members()[1].heal();
    assert!(current.stat("/late").await.is_some());
    current.send(&create("/next")).await;
    assert!(current.is_closed().await);
}

#[tokio::test(start_paused = true)]
async fn without_a_quorum_nothing_is_served_and_nothing_expires() {
    let (cluster, mut client) = with_client().await;
    client.ok(ephemeral("/mine")).await;
    cluster.members()[1].stop();
    client.ok(create("/still-a-majority")).await;
    cluster.members()[LEADER].stop();
    assert!(client.is_closed().await && cluster.leader().is_none());
    assert!(refuses(&cluster, 0, &client.ticket).await);
    sleep(ms(300_000)).await;
    cluster.members()[1].restart().unwrap();
    sleep(ms(29_000)).await;
    assert!(join(&cluster, 1, &client.ticket).await.stat("/mine").await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_deposed_leader_answers_syncs_and_its_writes_are_lost() {
    let (cluster, mut on_follower) = with_client().await;
    let mut on_leader = join(&cluster, LEADER, &hello(30_000)).await;
    let epoch = cluster.zxid() >> 32;
    cluster.members()[LEADER].cut_off();
    assert!(on_follower.is_closed().await);
    assert_eq!((cluster.leader().unwrap().index(), cluster.zxid() >> 32), (1, epoch + 1));
    on_leader.ok(sync()).await;
    on_leader.send(&create("/lost")).await;
    assert!(on_leader.is_silent_for(ms(1_000)).await);
    cluster.members()[LEADER].heal();
    assert!(on_leader.is_closed().await);
    assert_eq!(join(&cluster, LEADER, &on_leader.ticket).await.stat("/lost").await, None);
}

#[tokio::test(start_paused = true)]
async fn a_member_without_a_quorum_can_turn_read_only() {
    let builder = TestCluster::builder(3).in_memory().read_only_without_quorum(true).sync_limit(ms(1_000));
    let cluster = builder.start().await.unwrap();
    cluster.members()[0].cut_off();
    join(&cluster, 1, &hello(30_000)).await.ok(create("/unseen")).await;
    sleep(ms(1_001)).await;
    let mut reader = join(&cluster, 0, &ConnectRequest { read_only: Some(true), ..hello(30_000) }).await;
    assert_eq!(reader.stat("/unseen").await, None);
    assert_eq!(reader.call(sync()).await, Err(ErrorCode::NotReadOnly));
    cluster.members()[0].heal();
    assert!(reader.is_closed().await);
    assert!(Wire::session(&cluster).await.stat("/unseen").await.is_some());
}

#[tokio::test(start_paused = true)]
async fn a_stalled_member_wakes_to_its_old_view() {
    let (cluster, mut reader) = with_client().await;
    cluster.members()[0].stall();
    join(&cluster, 1, &hello(30_000)).await.ok(create("/a")).await;
    reader.send(&exists("/a", true)).await;
    assert!(reader.is_silent_for(ms(1_000)).await);
    cluster.members()[0].heal();
    assert_eq!(reader.outcome().await, Err(ErrorCode::NoNode));
    assert_eq!(reader.take_events().await, [(EventType::NodeCreated, "/a".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_stalls_past_the_sync_limit_loses_its_clients_and_their_writes() {
    for (stall, survives) in [(ms(4_999), true), (ms(5_000), false)] {
        let (cluster, mut client) = with_client().await;
        cluster.members()[0].cut_off();
        sleep(ms(5_000)).await;
        cluster.members()[0].stall();
        client.send(&create("/held")).await;
        sleep(stall).await;
        cluster.members()[0].heal();
        assert_eq!((client.reply().await.is_some(), cluster.node("/held").is_some()), (survives, survives));
    }
}

#[tokio::test(start_paused = true)]
async fn the_stall_of_a_lone_server_counts_against_its_sessions() {
    for (stall, survives) in [(ms(29_000), true), (ms(31_000), false)] {
        let cluster = TestCluster::builder(1).in_memory().start().await.unwrap();
        let mut client = Wire::session(&cluster).await;
        cluster.members()[0].stall();
        assert!(client.is_silent_for(stall).await);
        cluster.members()[0].heal();
        client.send(&Request::Ping).await;
        assert_eq!(client.reply().await.is_some(), survives);
    }
}
