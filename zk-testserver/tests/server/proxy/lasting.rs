//! Faults that last until healed, and what the proxy counts.

use std::time::Duration;

use tokio::time::Instant;
use zk_proto::{OpCode, Request};
use zk_testserver::Match;

use super::{Rig, stalls};
use crate::wire::{create, ephemeral};

#[tokio::test(start_paused = true)]
async fn silence_holds_frames_back_for_clients_that_wait() {
    let rig = Rig::start().await;
    let (mut patient, mut impatient) = (rig.peer().await, rig.peer().await);
    rig.proxy.silence();
    impatient.send(&create("/abandoned")).await;
    drop(impatient);
    assert!(stalls(patient.call(create("/delayed"))).await);
    assert_eq!(rig.cluster.connection_count(), 2);
    rig.proxy.heal();
    patient.outcome().await.unwrap();
    assert_eq!(rig.cluster.paths(), ["/delayed"]);
}

#[tokio::test(start_paused = true)]
async fn silence_hides_that_the_server_has_stopped() {
    let rig = Rig::start().await;
    let mut peer = rig.peer().await;
    rig.proxy.silence();
    rig.cluster.stop();
    assert!(stalls(peer.is_closed()).await && stalls(rig.peer()).await);
    rig.proxy.heal();
    assert!(peer.is_closed().await && rig.dial(0).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn open_and_new_connections_can_be_struck_apart() {
    let rig = Rig::start().await;
    let mut old = rig.peer().await;
    rig.proxy.silence_open();
    let mut new = rig.peer().await;
    assert!(stalls(old.call(Request::Ping)).await);
    rig.proxy.silence_new();
    assert!(stalls(rig.peer()).await);
    rig.proxy.refuse_new();
    assert!(rig.dial(0).await.is_err());
    new.ok(create("/a")).await;
}

#[tokio::test(start_paused = true)]
async fn one_direction_can_be_lost() {
    let rig = Rig::start().await;
    for (path, reaches_the_server) in [("/request", false), ("/reply", true)] {
        let mut peer = rig.peer().await;
        if reaches_the_server {
            rig.proxy.lose_all_replies()
        } else {
            rig.proxy.lose_all_requests()
        }
        assert!(stalls(peer.call(create(path))).await);
        rig.proxy.heal();
        assert!(peer.is_closed().await);
        assert_eq!(rig.cluster.node(path).is_some(), reaches_the_server);
    }
}

#[tokio::test(start_paused = true)]
async fn delays_overlap_and_round_trips_are_counted() {
    let rig = Rig::start().await;
    let mut peer = rig.peer().await;
    rig.proxy.delay(Duration::from_millis(50));
    let started = Instant::now();
    peer.send(&create("/a")).await;
    peer.ok(create("/b")).await;
    peer.outcome().await.unwrap();
    peer.ok(create("/c")).await;
    assert_eq!(started.elapsed(), Duration::from_millis(200));
    assert_eq!((rig.proxy.count(Match::any()), rig.proxy.round_trips(Match::any())), (3, 2));

    rig.proxy.delay(Duration::MAX);
    assert!(stalls(peer.call(Request::Ping)).await);
    rig.proxy.heal();
    peer.outcome().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_view_strikes_one_upstream_only() {
    let rig = Rig::start().await;
    let (mut first, mut second) = (rig.peer().await, rig.peer_of(1).await);
    rig.proxy.at(rig.address(0)).refuse();
    assert!(first.is_closed().await && rig.dial(0).await.is_err());
    second.ok(create("/a")).await;
    assert_eq!(rig.proxy.open_connections(), 1);
    assert_eq!(rig.proxy.at(rig.address(0)).count(Match::create()), 0);
    rig.proxy.heal();
    assert!(rig.peer().await.stat("/a").await.is_some());
}

#[tokio::test(start_paused = true)]
async fn the_log_lets_old_requests_go_and_the_totals_do_not() {
    let rig = Rig::start().await;
    let mut peer = rig.peer().await;
    let write = Request::SetData { path: "/".into(), data: Some(vec![0; 1_000_000].into()), version: -1 };
    for _ in 0..40 {
        peer.call(write.clone()).await.unwrap();
    }
    assert_eq!((rig.proxy.count(OpCode::SetData), rig.proxy.total(OpCode::SetData)), (33, 40));
    rig.proxy.clear_log();
    assert!(rig.proxy.requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn sessions_on_every_upstream_expire_in_no_time() {
    let rig = Rig::start().await;
    let mut owners = [rig.peer_of(1).await, rig.peer_of(2).await];
    owners[0].ok(ephemeral("/a")).await;
    rig.proxy.silence();
    let started = Instant::now();
    assert_eq!(rig.proxy.expire_sessions().await.unwrap(), 2);
    assert!(started.elapsed().is_zero() && rig.cluster.sessions().is_empty());
    rig.cluster.assert_no_leaks();
}
