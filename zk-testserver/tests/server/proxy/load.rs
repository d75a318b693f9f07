//! The bandwidth limit, throttling, and the counts of traffic.

use tokio::time::Instant;
use zk_proto::{ErrorCode, Request};
use zk_testserver::Match;

use super::{Setup, stalls};
use crate::wire::{create, get, ms, set};

#[tokio::test(start_paused = true)]
async fn a_bandwidth_limit_slows_each_direction_until_healed() {
    let setup = Setup::start().await;
    let mut wire = setup.peer().await;
    setup.proxy.limit_bandwidth(180_000);
    for request in [set("/", vec![0; 900_000]), get("/", false)] {
        let started = Instant::now();
        wire.ok(request).await;
        assert!((ms(4_950)..ms(5_050)).contains(&started.elapsed()), "took {:?}", started.elapsed());
    }
    setup.proxy.heal();
    let started = Instant::now();
    wire.ok(get("/", false)).await;
    assert_eq!(started.elapsed(), ms(0));
}

#[tokio::test(start_paused = true)]
async fn a_slow_link_delivers_gradually_and_blocks_a_large_write() {
    let setup = Setup::start().await;
    let mut wire = setup.peer().await;
    wire.ok(set("/", vec![0; 900_000])).await;
    setup.proxy.limit_bandwidth(10_000);
    wire.send(&get("/", false)).await;
    assert!(!wire.is_silent_for(ms(100)).await);
    assert!(stalls(wire.send(&set("/", vec![0; 900_000]))).await);
}

#[tokio::test(start_paused = true)]
async fn throttled_requests_are_not_run_and_keep_their_order() {
    let setup = Setup::start().await;
    let mut wire = setup.peer().await;
    setup.proxy.throttle(Match::any().path("/b"));
    for path in ["/a", "/b", "/c"] {
        wire.send(&create(path)).await;
    }
    for error in [None, Some(ErrorCode::Throttled), None] {
        assert_eq!(wire.outcome().await.err(), error);
    }
    assert_eq!(setup.cluster.paths(), ["/a", "/c"]);
    setup.proxy.heal();
    wire.ok(create("/b")).await;
}

#[tokio::test(start_paused = true)]
async fn the_proxy_and_the_server_count_the_same_traffic() {
    let setup = Setup::start().await;
    // The first election has taken a zxid too.
    setup.cluster.reset_request_counts();
    let mut wire = setup.peer().await;
    for request in [create("/a"), get("/a", true), set("/a", vec![0; 1000]), Request::Ping] {
        wire.ok(request).await;
    }
    assert_eq!(wire.call(create("/a")).await, Err(ErrorCode::NodeExists));
    let traffic = setup.proxy.traffic();
    assert_eq!((traffic.requests, traffic.pings, traffic.notifications), (5, 1, 1));
    assert_eq!(traffic.transactions, 4, "the session's start and three writes");
    assert!((1000..1400).contains(&traffic.bytes_to_server), "{traffic:?}");
    assert_eq!(setup.cluster.traffic(), traffic);

    setup.proxy.clear_log();
    setup.cluster.reset_request_counts();
    assert_eq!(setup.proxy.traffic().bytes() + setup.cluster.traffic().bytes(), 0);
}
