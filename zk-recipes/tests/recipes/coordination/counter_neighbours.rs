//! A change of a counter is not affected by the drop or the deadline of another change on the same handle.

use futures::future::join_all;
use futures::poll;
use tokio::time::{Instant, sleep, timeout};
use zk_client::RetryPolicy;
use zk_recipes::{AtomicChange, DistributedAtomicLong};

use super::*;

const DEADLINE: Duration = Duration::from_secs(1);

/// A counter at 5, whose calls end only at their deadline.
async fn counter(client: &Client, deadline: Duration) -> DistributedAtomicLong {
    let patient = RetryPolicy::bounded_exponential_backoff(TRIP, TRIP, u32::MAX);
    let client = client.with_timeout(deadline).with_retry_policy(patient);
    let counter = DistributedAtomicLong::new(&client, "/hits").unwrap();
    counter.set(5).await.unwrap();
    sleep(A_MOMENT).await;
    counter
}

async fn disconnect(client: &Client, proxy: &FaultProxy) {
    proxy.refuse();
    soon(client.wait_for_status(|status| !status.is_connected())).await;
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_dropped_in_an_outage_is_not_applied_by_the_next() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let hits = counter(&client, DEADLINE * 60).await;
    disconnect(&client, &proxy).await;
    let reset = async {
        timeout(DEADLINE, hits.set(0)).await.unwrap_err();
        proxy.heal();
    };
    let ((), next) = tokio::join!(biased; reset, hits.increment());
    assert_eq!(next.unwrap(), AtomicChange { before: 5, after: 6 });
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_dropped_while_its_write_waits_for_a_connection_is_not_applied() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = distant_client(&fixture).await;
    let hits = counter(&client, DEADLINE * 60).await;
    proxy.clear_log();
    let mut reset = Box::pin(hits.set(0));
    assert!(poll!(&mut reset).is_pending());
    sleep(A_MOMENT).await;
    assert_eq!((proxy.count(Match::get_data()), proxy.count(Match::set_data())), (1, 0));
    disconnect(&client, &proxy).await;

    // The value has been read, so this poll makes the write.
    assert!(poll!(&mut reset).is_pending());
    let mut next = Box::pin(hits.increment());
    assert!(poll!(&mut next).is_pending());
    drop(reset);
    proxy.heal();
    assert_eq!(next.await.unwrap(), AtomicChange { before: 5, after: 6 });
}

#[tokio::test(start_paused = true)]
async fn a_change_does_not_fail_at_the_deadline_of_an_earlier_one() {
    for quarter_trips in 1..12 {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = distant_client(&fixture).await;
        let hits = counter(&client, DEADLINE).await;
        let hold = proxy.hold_reply(Match::set_data());
        let late = async {
            sleep(DEADLINE - TRIP * quarter_trips / 4).await;
            hold.release();
            hits.increment().await
        };
        let (_, _, late) = tokio::join!(hits.increment(), hits.increment(), late);
        assert_eq!(late.unwrap().after, hits.get().await.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn each_change_keeps_its_own_deadline_in_an_outage() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let hits = counter(&client, DEADLINE).await;
    disconnect(&client, &proxy).await;
    let start = Instant::now();
    let timeouts = join_all((0..3).map(async |turn| {
        sleep(A_MOMENT * turn).await;
        let error = hits.increment().await.unwrap_err();
        assert!(error.is_transient() && !error.is_outcome_unknown(), "{error}");
        start.elapsed()
    }));
    assert_eq!(timeouts.await, [DEADLINE, DEADLINE + A_MOMENT, DEADLINE + A_MOMENT * 2]);
}
