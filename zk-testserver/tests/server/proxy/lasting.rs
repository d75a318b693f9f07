//! Faults that last until healed, and what the proxy counts.

use std::time::Duration;

use tokio::time::Instant;
use zk_proto::{OpCode, Request};
use zk_testserver::Match;

use super::{Setup, stalls};
use crate::wire::{create, ephemeral};

#[tokio::test(start_paused = true)]
async fn silence_holds_frames_back_for_clients_that_wait() {
    let setup = Setup::start().await;
    let (mut patient, mut impatient) = (setup.peer().await, setup.peer().await);
    setup.proxy.silence();
    impatient.send(&create("/abandoned")).await;
    drop(impatient);
    assert!(stalls(patient.call(create("/delayed"))).await);
    assert_eq!(setup.cluster.connection_count(), 2);
    setup.proxy.heal();
    patient.outcome().await.unwrap();
    assert_eq!(setup.cluster.paths(), ["/delayed"]);
}

#[tokio::test(start_paused = true)]
async fn silence_hides_that_the_server_has_stopped() {
    let setup = Setup::start().await;
    let mut peer = setup.peer().await;
    setup.proxy.silence();
    setup.cluster.stop();
    assert!(stalls(peer.is_closed()).await && stalls(setup.peer()).await);
    setup.proxy.heal();
    assert!(peer.is_closed().await && setup.dial(0).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn open_and_new_connections_can_be_struck_apart() {
    let setup = Setup::start().await;
    let mut old = setup.peer().await;
    setup.proxy.silence_open();
    let mut new = setup.peer().await;
    assert!(stalls(old.call(Request::Ping)).await);
    setup.proxy.silence_new();
    assert!(stalls(setup.peer()).await);
    setup.proxy.refuse_new();
    assert!(setup.dial(0).await.is_err());
    new.ok(create("/a")).await;
}

#[tokio::test(start_paused = true)]
async fn one_direction_can_be_lost() {
    let setup = Setup::start().await;
    for (path, reaches_the_server) in [("/request", false), ("/reply", true)] {
        let mut peer = setup.peer().await;
        if reaches_the_server {
            setup.proxy.lose_all_replies()
        } else {
            setup.proxy.lose_all_requests()
        }
        assert!(stalls(peer.call(create(path))).await);
        setup.proxy.heal();
        assert!(peer.is_closed().await);
        assert_eq!(setup.cluster.node(path).is_some(), reaches_the_server);
    }
}

#[tokio::test(start_paused = true)]
async fn delays_overlap_and_round_trips_are_counted() {
    let setup = Setup::start().await;
    let mut peer = setup.peer().await;
    setup.proxy.delay(Duration::from_millis(50));
    let started = Instant::now();
    peer.send(&create("/a")).await;
    peer.ok(create("/b")).await;
    peer.outcome().await.unwrap();
    peer.ok(create("/c")).await;
    assert_eq!(started.elapsed(), Duration::from_millis(200));
    assert_eq!((setup.proxy.count(Match::any()), setup.proxy.round_trips(Match::any())), (3, 2));

    setup.proxy.delay(Duration::MAX);
    assert!(stalls(peer.call(Request::Ping)).await);
    setup.proxy.heal();
    peer.outcome().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_view_strikes_one_upstream_only() {
    let setup = Setup::start().await;
    let (mut first, mut second) = (setup.peer().await, setup.peer_of(1).await);
    setup.proxy.at(setup.address(0)).refuse();
    assert!(first.is_closed().await && setup.dial(0).await.is_err());
    second.ok(create("/a")).await;
    assert_eq!(setup.proxy.open_connections(), 1);
    assert_eq!(setup.proxy.at(setup.address(0)).count(Match::create()), 0);
    setup.proxy.heal();
    assert!(setup.peer().await.stat("/a").await.is_some());
}

#[tokio::test(start_paused = true)]
async fn the_log_lets_old_requests_go_and_the_totals_do_not() {
    let setup = Setup::start().await;
    let mut peer = setup.peer().await;
    let write = Request::SetData { path: "/".into(), data: Some(vec![0; 1_000_000].into()), version: -1 };
    for _ in 0..40 {
        peer.call(write.clone()).await.unwrap();
    }
    assert_eq!((setup.proxy.count(OpCode::SetData), setup.proxy.total(OpCode::SetData)), (33, 40));
    setup.proxy.clear_log();
    assert!(setup.proxy.requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn sessions_on_every_upstream_expire_in_no_time() {
    let setup = Setup::start().await;
    let mut owners = [setup.peer_of(1).await, setup.peer_of(2).await];
    owners[0].ok(ephemeral("/a")).await;
    setup.proxy.silence();
    let started = Instant::now();
    assert_eq!(setup.proxy.expire_sessions().await.unwrap(), 2);
    assert!(started.elapsed().is_zero() && setup.cluster.sessions().is_empty());
    setup.cluster.assert_no_leaks();
}
