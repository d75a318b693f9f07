//! Retry policies and deadlines.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use testkit::{Fixture, Match};
use tokio::time::{Instant, sleep};
use zk_client::{ConnectionState, ErrorKind, RecipeExt, RetryPolicy};

use crate::support::*;

fn delays(policy: &RetryPolicy) -> Vec<u128> {
    (0..5)
        .map_while(|used| policy.next_delay(used, secs(used.into())))
        .map(|delay| delay.as_millis())
        .collect()
}

#[test]
fn each_policy_has_its_schedule() {
    assert_eq!(delays(&RetryPolicy::default()), [50, 100, 200, 400, 800]);
    assert_eq!(delays(&RetryPolicy::exponential_backoff(secs(3), 4)), [3000, 6000, 10_000, 10_000]);
    assert_eq!(delays(&RetryPolicy::bounded_exponential_backoff(ms(10), ms(25), 3)), [10, 20, 25]);
    assert_eq!(delays(&RetryPolicy::n_times(2, ms(7))), [7, 7]);
    assert_eq!(delays(&RetryPolicy::until_elapsed(secs(3), ms(7))), [7, 7, 7]);
    assert_eq!(delays(&RetryPolicy::forever(ms(7))), [7; 5]);
    assert_eq!(delays(&RetryPolicy::none()), []);
    assert_eq!(delays(&RetryPolicy::custom(|used, elapsed| (used < 2).then_some(elapsed))), [0, 1000]);
}

#[test]
fn extreme_attempts_and_delays_do_not_overflow() {
    for base in [Duration::ZERO, Duration::from_nanos(1), Duration::MAX] {
        let policy = RetryPolicy::bounded_exponential_backoff(base, Duration::MAX, u32::MAX);
        assert!(policy.next_delay(u32::MAX - 1, Duration::MAX) >= policy.next_delay(0, Duration::ZERO));
        assert_eq!(policy.next_delay(u32::MAX, Duration::MAX), None);
        assert_eq!(RetryPolicy::forever(base).next_delay(u32::MAX, Duration::MAX), Some(base));
    }
}

#[tokio::test(start_paused = true)]
async fn the_longest_timeouts_and_delays_work_and_a_zero_timeout_sends_nothing() {
    let fixture = Fixture::in_memory().await;
    let max = Duration::MAX;
    let adjust = |builder: zk_client::ClientBuilder| {
        builder.session_timeout(max).connection_timeout(max).call_timeout(max).close_timeout(max)
    };
    let (client, proxy) = fixture.proxied_client_with(adjust).await;
    assert_eq!(
        definite(client.with_timeout(Duration::ZERO).create().for_path("/a", "").await),
        ErrorKind::Timeout
    );
    proxy.lose_reply(Match::get_data());
    let sleepy =
        client.with_retry_policy(RetryPolicy::exponential_backoff(max, u32::MAX)).with_timeout(secs(5));
    assert_eq!(definite(sleepy.get_data().for_path("/").await), ErrorKind::ConnectionLoss);
    assert!(!exists(&client, "/a").await);
    client.close().await;
}

#[tokio::test]
async fn n_retries_are_n_plus_one_tries() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    (0..10).for_each(|_| drop(proxy.lose_request(Match::get_data())));
    let result = client.with_retry_policy(RetryPolicy::n_times(3, ms(1))).get_data().for_path("/").await;
    assert_eq!((definite(result), proxy.count(Match::get_data())), (ErrorKind::ConnectionLoss, 4));
}

#[tokio::test(start_paused = true)]
async fn the_steps_of_a_call_and_of_a_shared_view_draw_on_one_budget() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::in_memory().await;
    let granted = Arc::new(AtomicU32::new(0));
    let counter = granted.clone();
    let policy = RetryPolicy::custom(move |used, _| {
        (used < 3).then(|| ms(counter.fetch_add(1, Ordering::SeqCst).into()))
    });
    let client = client.with_retry_policy(policy);
    for step in [
        Match::create().path_contains("/c"),
        Match::op(testkit::OpCode::Exists),
        Match::op(testkit::OpCode::CreateContainer),
    ] {
        (0..2).for_each(|_| drop(proxy.lose_request(step.clone())));
    }
    client.create().creating_parents_if_needed().for_path("/a/b/c", "").await.unwrap_err();
    assert_eq!(granted.swap(0, Ordering::SeqCst), 3);

    proxy.disarm();
    let shared = client.with_shared_retries();
    for expected in [true, true, true, false] {
        proxy.lose_request(Match::get_data());
        assert_eq!(shared.get_data().for_path("/").await.is_ok(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_steps_of_a_shared_view_also_share_the_time_that_a_policy_allows() {
    let Scene { fixture: _fixture, client, .. } = Scene::in_memory().await;
    let shared = client.with_retry_policy(RetryPolicy::until_elapsed(secs(1), ms(300))).with_shared_retries();
    sleep(secs(10)).await;
    for expected in [true, true, true, true, false] {
        let error = zk_client::Error::new("step", None, ErrorKind::ConnectionLoss);
        assert_eq!(shared.back_off(error).await.is_ok(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_waiting_for_a_connection_and_the_request_is_never_sent_later() {
    let scene = Scene::in_memory().await;
    scene.begin_outage().await;
    let started = Instant::now();
    let result = scene.client.with_timeout(secs(2)).create().for_path("/late", "").await;
    assert!(matches!(definite(result), ErrorKind::NotConnected(_)));
    assert_eq!(started.elapsed(), secs(2));

    let result = scene.client.fail_fast().create().for_path("/late", "").await;
    assert!(matches!(definite(result), ErrorKind::NotConnected(_)));
    assert_eq!(started.elapsed(), secs(2));

    scene.proxy.heal();
    until_state(&scene.client, ConnectionState::Reconnected).await;
    sleep(secs(5)).await;
    assert_eq!(scene.proxy.count(Match::create()), 0);
}

#[tokio::test(start_paused = true)]
async fn each_try_waits_the_connection_timeout() {
    let fixture = Fixture::in_memory().await;
    let client = fixture
        .client_with(|builder| {
            builder.connection_timeout(secs(2)).retry_policy(RetryPolicy::n_times(1, secs(1)))
        })
        .await;
    fixture.stop();
    until_state(&client, ConnectionState::Suspended).await;
    let started = Instant::now();
    assert!(matches!(definite(client.create().for_path("/a", "").await), ErrorKind::NotConnected(_)));
    assert_eq!(started.elapsed(), secs(2 + 1 + 2));
}

#[tokio::test]
async fn a_deadline_that_passes_under_a_sent_write_is_an_unknown_outcome() {
    let Scene { fixture: _fixture, client, proxy, .. } = Scene::start().await;
    let held = proxy.hold_reply(Match::create());
    let error = loop {
        // On a loaded machine the deadline can pass before the write is sent, which is a definite failure.
        let error = client.with_timeout(ms(100)).create().for_path("/a", "").await.unwrap_err();
        if error.is_outcome_unknown() {
            break error;
        }
    };
    assert_eq!(error.kind(), &ErrorKind::Timeout);
    held.release();
    assert!(exists(&client, "/a").await);
}
