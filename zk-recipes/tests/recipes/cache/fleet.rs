//! What many subscribers, and large loads, cost the ensemble and the client's own session.

use std::time::Duration;

use testkit::{Fixture, Match, SESSION_TIMEOUT};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use zk_recipes::InterProcessMutex;

use super::cost::fill;
use super::*;

const SHORT_SESSION: Duration = Duration::from_secs(10);

async fn subscribers(fixture: &Fixture, count: usize) -> Vec<Cache> {
    let mut caches = Vec::new();
    for _ in 0..count {
        caches.push(start(&fixture.client().await, "/c").await);
    }
    caches
}

#[tokio::test(start_paused = true)]
async fn idle_subscribers_write_nothing_unless_they_check_the_quorum() {
    for count in [3, 30] {
        let fixture = Fixture::in_memory().await;
        let writer = fixture.client().await;
        put(&writer, "/c", "1").await;
        fixture.cluster().reset_request_counts();
        let caches = subscribers(&fixture, count).await;
        sleep(SESSION_TIMEOUT * 2).await;
        // Each has opened a session, and that is all.
        assert_eq!(fixture.cluster().traffic().transactions, count as u64);
        assert!(caches.iter().all(|cache| !cache.is_stale()));

        let _checked = start(&fixture.client_with(|builder| builder.quorum_check(true)).await, "/c").await;
        fixture.cluster().reset_request_counts();
        sleep(SESSION_TIMEOUT * 2).await;
        assert!((10..=14).contains(&fixture.cluster().traffic().transactions));
    }
}

/// Has a subscriber's follower hear nothing from its leader for 4 s. Returns how many of 40 plain reads were held
/// up, how often the cache was stale at one, and how often the client reconnected.
async fn stall_the_leader(quorum_check: bool) -> (usize, usize, u64) {
    let fixture = Fixture::in_memory_cluster(3).await;
    let leader = fixture.cluster().leader().unwrap();
    let follower =
        fixture.cluster().members().iter().find(|member| member.index() != leader.index()).unwrap();
    let builder = fixture.builder().connect_string(follower.connect_string() + fixture.chroot());
    let client = builder.session_timeout(SHORT_SESSION).quorum_check(quorum_check).connect().await.unwrap();
    put(&client, "/c", "1").await;
    let cache = start(&client, "/c").await;
    sleep(SHORT_SESSION).await;

    // A simulated cluster replaces a stalled leader at once, where a real one waits for the sync limit. So the
    // stall is staged as the follower sees it.
    follower.cut_off();
    let mut blocked = 0;
    let mut stale = 0;
    for _ in 0..40 {
        let next = Instant::now() + Duration::from_millis(100);
        blocked += usize::from(timeout_at(next, client.get_data().for_path("/c")).await.is_err());
        stale += usize::from(cache.is_stale());
        sleep_until(next).await;
    }
    follower.heal();
    put(&client, "/c", "2").await;
    soon(cache.wait_until(|snapshot| snapshot.get("/c").unwrap().data == "2")).await.unwrap();
    (blocked, stale, client.status().connections - 1)
}

#[tokio::test(start_paused = true)]
async fn a_stalled_leader_disconnects_no_subscriber_and_blocks_no_read() {
    assert_eq!(stall_the_leader(false).await, (0, 0, 0));
    let (blocked, stale, _) = stall_the_leader(true).await;
    assert!(blocked > 0 && stale > 0);
}

#[tokio::test(start_paused = true)]
async fn a_change_costs_each_subscriber_one_notification_and_one_request() {
    for count in [3, 30] {
        let fixture = Fixture::in_memory().await;
        let writer = fixture.client().await;
        fill(&writer, "/c", count, 100).await;
        let caches = subscribers(&fixture, count).await;
        for path in ["/c/00000", "/c/new"] {
            fixture.cluster().reset_request_counts();
            if path == "/c/new" {
                writer.create().for_path(path, "changed").await.unwrap();
            } else {
                writer.set_data().for_path(path, "changed").await.unwrap();
            }
            for cache in &caches {
                let shows =
                    |snapshot: &Snapshot| snapshot.get(path).is_some_and(|node| node.data == "changed");
                soon(cache.wait_until(shows)).await.unwrap();
            }
            let traffic = fixture.cluster().traffic();
            assert_eq!(
                (traffic.notifications, traffic.requests_without_pings()),
                (count as u64, count as u64 + 1)
            );
            assert!(traffic.bytes() < 500 * count as u64, "{traffic:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_load_on_a_slow_link_finishes_and_costs_no_lock() {
    let fixture = Fixture::in_memory().await;
    fill(&fixture.client().await, "/c", 8000, 2000).await;
    let (client, proxy) = fixture
        .proxied_client_with(|builder| builder.session_timeout(SHORT_SESSION).call_timeout(SHORT_SESSION))
        .await;
    let guard = InterProcessMutex::new(&client, "/lock").unwrap().acquire().await.unwrap();
    proxy.limit_bandwidth(10_000_000 / 8);
    let began = Instant::now();
    let cache = start(&client, "/c").await;
    assert!(began.elapsed() > SHORT_SESSION && proxy.traffic().bytes() < 18_000_000);
    assert_eq!((cache.len(), client.status().connections), (8001, 1));
    assert!(guard.is_held());
}

#[tokio::test(start_paused = true)]
async fn large_values_below_small_nodes_are_read_once_on_a_slow_link() {
    let fixture = Fixture::in_memory().await;
    let writer = fixture.client().await;
    fill(&writer, "/c", 300, 1).await;
    fill(&writer, "/c/00299", 60, 200_000).await;
    let (client, proxy) = fixture.proxied_client_with(|builder| builder.session_timeout(SHORT_SESSION)).await;
    proxy.limit_bandwidth(500_000);
    let cache = Cache::builder(&client, "/c").start_in_background().unwrap();
    assert_eq!(soon(cache.loaded()).await.unwrap().len(), 361);
    assert!(proxy.traffic().bytes() < 12_500_000, "{:?}", proxy.traffic());
    assert_eq!((proxy.count(Match::watch()), client.status().connections), (1, 1));
}

#[tokio::test]
async fn a_small_value_keeps_no_buffer_of_its_large_neighbours_alive() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/c/large", vec![b'x'; 500_000]).await;
    put(&client, "/c/small", "1").await;
    let cache = start(&client, "/c").await;
    let small = cache.get("/c/small").unwrap();
    // The bytes have no other owner although the large value lives, and no spare room.
    assert!(small.data.is_unique());
    let data = small.data.clone();
    drop((cache, small));
    testkit::eventually("the cache is gone", async || data.is_unique()).await;
    assert_eq!(data.try_into_mut().unwrap().capacity(), 1);
}
