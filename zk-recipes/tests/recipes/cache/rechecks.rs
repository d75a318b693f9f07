//! The budget that a client's rechecks share.

use std::time::Duration;

use testkit::{FaultProxy, Fixture, Match, SESSION_TIMEOUT};
use tokio::time::{Instant, sleep};

use super::cost::fill;
use super::*;

const MINUTE: Duration = Duration::from_secs(60);

/// The bytes that cross the proxy in each of the next minutes, without those of pings.
async fn bytes_by_minute(proxy: &FaultProxy, minutes: usize) -> Vec<u64> {
    const PING_AND_REPLY: u64 = 32;
    let mut bytes = Vec::new();
    for _ in 0..minutes {
        proxy.clear_log();
        sleep(MINUTE).await;
        let traffic = proxy.traffic();
        bytes.push(traffic.bytes() - traffic.pings * PING_AND_REPLY);
    }
    bytes
}

async fn time_to_notice(cache: &Cache, writer: &Client, path: &str) -> Duration {
    set_readable(writer, path, false).await;
    let began = Instant::now();
    let noticed = cache.wait_until(|snapshot| snapshot.get(path).is_none());
    tokio::time::timeout(MINUTE * 60, noticed).await.unwrap().unwrap();
    began.elapsed()
}

#[tokio::test(start_paused = true)]
async fn idle_caches_spend_one_budget_evenly_whatever_their_number_and_size() {
    for (caches, nodes, size) in
        [(1, 100, 300), (1, 1000, 300), (10, 100, 300), (100, 1, 3000), (1, 100, 10_000)]
    {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = fixture.proxied_client().await;
        let mut running = Vec::new();
        for index in 0..caches {
            fill(&client, &format!("/c{index}"), nodes, size).await;
            running.push(start(&client, &format!("/c{index}")).await);
        }
        sleep(SESSION_TIMEOUT).await;
        let bytes = bytes_by_minute(&proxy, 3).await;
        let is_even = bytes.iter().all(|bytes| (5_000..=22_000).contains(bytes));
        assert!(is_even, "{caches} caches of {nodes} nodes of {size} bytes: {bytes:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_cache_comes_first_and_a_large_one_still_gets_its_share() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    fill(&client, "/large", 300, 100).await;
    put(&client, "/small", "1").await;
    let (large, small) = (start(&client, "/large").await, start(&client, "/small").await);
    sleep(MINUTE).await;
    let waited = time_to_notice(&small, &client, "/small").await;
    assert!(waited <= SESSION_TIMEOUT / 2 + Duration::from_secs(5), "{waited:?}");
    // A pass over 300 nodes costs about 75 kB, and two caches share 20 kB a minute.
    let waited = time_to_notice(&large, &client, "/large/00000").await;
    assert!(waited > MINUTE && waited < MINUTE * 5, "{waited:?}");
}

#[tokio::test(start_paused = true)]
async fn small_caches_that_could_use_up_the_budget_starve_no_larger_one() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let mut small = Vec::new();
    for index in 0..30 {
        small.push(start(&client, &format!("/small-{index}")).await);
    }
    put(&client, "/larger", [b'x'; 2000]).await;
    let larger = start(&client, "/larger").await;
    // 31 caches share the budget, and a pass over this one costs 2.3 kB.
    let waited = time_to_notice(&larger, &client, "/larger").await;
    assert!(waited < SESSION_TIMEOUT / 2 + MINUTE * 31 * 2300 / 20_000, "{waited:?}");
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_is_never_idle_still_rechecks() {
    let fixture = Fixture::in_memory().await;
    let (writer, (client, proxy)) = (fixture.client().await, fixture.proxied_client().await);
    put(&writer, "/c/hidden", "1").await;
    let cache = start(&client, "/c").await;
    set_readable(&writer, "/c/hidden", false).await;
    proxy.delay(Duration::from_millis(500));
    for _ in 0..100 {
        put(&writer, "/c/busy", "").await;
        sleep(Duration::from_millis(200)).await;
    }
    assert_eq!(cache.get("/c/hidden"), None);
}

#[tokio::test(start_paused = true)]
async fn an_explicit_interval_is_exempt_and_a_budget_of_zero_means_no_rechecks() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client_with(|builder| builder.recheck_budget(0)).await;
    fill(&client, "/c", 100, 1000).await;
    let _budgeted = start(&client, "/c").await;
    assert_eq!(bytes_by_minute(&proxy, 2).await, [0, 0]);

    let _exempt = Cache::builder(&client, "/c").recheck_interval(MINUTE / 4).start().await.unwrap();
    assert!(bytes_by_minute(&proxy, 1).await[0] > 300_000);
    assert_eq!(proxy.count(Match::get_children()), 0);
}
