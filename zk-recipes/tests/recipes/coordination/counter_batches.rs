//! Changes of one counter's handle that wait side by side share a write.

use futures::future::{join_all, try_join_all};
use futures::poll;
use tokio::time::{Instant, sleep};
use zk_recipes::{AtomicChange, DistributedAtomicLong};

use super::*;

async fn counter_at(client: &Client, value: i64) -> DistributedAtomicLong {
    let counter = DistributedAtomicLong::new(client, "/hits").unwrap();
    counter.set(value).await.unwrap();
    counter
}

#[tokio::test(start_paused = true)]
async fn any_number_of_tasks_increment_in_two_writes_and_in_order() {
    for tasks in [100, 1000] {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = distant_client(&fixture).await;
        let hits = counter_at(&client, 0).await;
        proxy.clear_log();
        let start = Instant::now();
        let changes = try_join_all((0..tasks).map(async |_| hits.clone().increment().await)).await.unwrap();
        let expected: Vec<_> = (0..tasks).map(|before| AtomicChange { before, after: before + 1 }).collect();
        assert_eq!(changes, expected);
        assert_eq!((proxy.count(Match::set_data()), start.elapsed()), (2, TRIP * 4));
    }
}

#[tokio::test]
async fn an_overflow_fails_only_its_own_change() {
    let fixture = Fixture::start().await;
    let hits = counter_at(&fixture.client().await, 0).await;
    let (first, second, too_large, set, last) =
        tokio::join!(hits.increment(), hits.add(2), hits.add(i64::MAX), hits.set(10), hits.decrement());
    assert!(too_large.unwrap_err().to_string().contains("overflow"));
    let sides = [first, second, set, last].map(Result::unwrap).map(|change| (change.before, change.after));
    assert_eq!(sides, [(0, 1), (1, 3), (3, 10), (10, 9)]);
    assert_eq!(hits.get().await.unwrap(), 9);
}

#[tokio::test]
async fn an_interrupted_shared_write_counts_each_change_once_beside_a_rival() {
    for lose in [Lose::Reply, Lose::Request] {
        let fixture = Fixture::start().await;
        let (client, proxy) = fixture.proxied_client().await;
        let theirs = counter_at(&fixture.client().await, 0).await;
        let ours = counter_at(&client, 0).await;
        let mut numbers = Vec::new();
        let rival = async { numbers.push(theirs.increment().await.unwrap().after) };
        let increments = try_join_all((0..10).map(|_| ours.increment()));
        let changes = interrupted(&proxy, (lose, Match::set_data().nth(2)), increments, rival).await;
        numbers.extend(changes.unwrap().iter().map(|change| change.after));
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(1..=11), "{lose:?}");
        assert_no_leaks(&fixture, &client).await;
    }
}

#[tokio::test]
async fn an_unknown_outcome_reaches_every_change_of_the_write_and_none_is_repeated() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let hits = counter_at(&client, 0).await;
    let lost = (Lose::Reply, Match::set_data().nth(2));
    let increments = join_all((0..5).map(|_| hits.increment()));
    let results = interrupted(&proxy, lost, increments, proxy.expire_sessions()).await;
    assert!(results[1..].iter().all(|result| result.as_ref().is_err_and(|error| error.is_outcome_unknown())));
    assert_eq!(hits.get().await.unwrap(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_dropped_or_not_polled_holds_up_no_other() {
    let fixture = Fixture::in_memory().await;
    let (client, _proxy) = distant_client(&fixture).await;
    let hits = counter_at(&client, 0).await;
    let mut not_polled = Box::pin(hits.add(1));
    let mut dropped = Box::pin(hits.add(100));
    let mut last = Box::pin(hits.add(10));
    for change in [&mut not_polled, &mut dropped, &mut last] {
        assert!(poll!(change).is_pending());
    }
    drop(dropped);
    assert_eq!(soon(last).await.unwrap(), AtomicChange { before: 1, after: 11 });
    assert_eq!(not_polled.await.unwrap().after, 1);
}

#[tokio::test(start_paused = true)]
async fn each_change_keeps_its_own_deadline_in_an_outage() {
    const DEADLINE: Duration = Duration::from_secs(1);
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let patient = zk_client::RetryPolicy::bounded_exponential_backoff(TRIP, TRIP, u32::MAX);
    let hits = counter_at(&client.with_timeout(DEADLINE).with_retry_policy(patient), 0).await;
    proxy.refuse();
    soon(client.wait_for_status(|status| !status.is_connected())).await;
    let start = Instant::now();
    let timeouts = join_all((0..3).map(async |turn| {
        sleep(A_MOMENT * turn).await;
        let error = hits.increment().await.unwrap_err();
        assert!(error.is_transient() && !error.is_outcome_unknown(), "{error}");
        start.elapsed()
    }));
    assert_eq!(timeouts.await, [DEADLINE, DEADLINE + A_MOMENT, DEADLINE + A_MOMENT * 2]);
}
