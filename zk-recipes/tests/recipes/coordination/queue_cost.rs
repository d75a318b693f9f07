//! What queues cost the servers, in requests, transactions and bytes.

use futures::future::{join_all, try_join_all};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use zk_recipes::Delivery;

use super::queue::{consumer_of, queue, take};
use super::*;

/// Puts items one by one for `consumers` idle consumers, which each work on an item for `work`. Returns all
/// clients' requests for an item, and the longest time until an item was taken.
async fn cost_with_idle_consumers(consumers: usize, work: Duration) -> (u64, Duration) {
    const ITEMS: u32 = 10;
    let fixture = Fixture::in_memory().await;
    let producer = queue(&fixture.client().await);
    let (report, mut taken) = mpsc::unbounded_channel();
    for _ in 0..consumers {
        let (client, proxy) = fixture.proxied_client().await;
        let mut consumer = consumer_of(&client, &[]).await;
        proxy.delay(Duration::from_millis(1));
        let report = report.clone();
        tokio::spawn(async move {
            while let Ok(delivery) = consumer.take().await {
                report.send(()).unwrap();
                sleep(work).await;
                delivery.ack().await.unwrap();
            }
        });
    }
    sleep(A_MOMENT).await;
    fixture.cluster().reset_request_counts();
    let mut longest_wait = Duration::ZERO;
    for _ in 0..ITEMS {
        let start = Instant::now();
        producer.put("a").await.unwrap();
        soon(taken.recv()).await;
        longest_wait = longest_wait.max(start.elapsed());
        sleep(A_MOMENT).await;
    }
    let traffic = fixture.cluster().traffic();
    // An item and its mark come and go. A consumer's first take also creates and deletes the mark once before.
    assert!(traffic.notifications <= 6 * consumers as u64 * u64::from(ITEMS), "{traffic:?}");
    println!("{} notifications for each consumer", traffic.notifications / consumers as u64);
    (traffic.requests_without_pings() / u64::from(ITEMS), longest_wait)
}

#[tokio::test(start_paused = true)]
async fn the_requests_for_an_item_do_not_grow_with_idle_consumers() {
    // With the longer time, the consumer that took the last item is still busy when the next one comes.
    for work in [Duration::ZERO, A_MOMENT * 5] {
        for consumers in [50, 500] {
            let (requests, wait) = cost_with_idle_consumers(consumers, work).await;
            println!("{consumers} consumers, {work:?} of work: {requests} requests, taken within {wait:?}");
            assert!(
                requests <= 15 && wait < A_MOMENT,
                "{consumers} consumers: {requests} requests, {wait:?}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_without_rivals_takes_a_new_item_at_once() {
    let fixture = Fixture::in_memory().await;
    let producer = queue(&fixture.client().await);
    let (client, _proxy) = distant_client(&fixture).await;
    let mut consumer = consumer_of(&client, &[]).await;
    // It does not know yet that it is alone, but must not let that use up its time.
    let (first, put) = tokio::join!(consumer.take_timeout(A_MOMENT), producer.put("a"));
    put.and(first).unwrap().unwrap().ack().await.unwrap();

    let start = Instant::now();
    let (_second, put) = tokio::join!(take(&mut consumer, "b"), producer.put("b"));
    put.unwrap();
    assert_eq!(start.elapsed(), TRIP / 2 + TRIP);
}

#[tokio::test(start_paused = true)]
async fn a_loop_of_take_and_ack_costs_three_requests_and_two_round_trips_an_item() {
    for count in [20, 200] {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = distant_client(&fixture).await;
        let mut consumer = consumer_of(&client, &vec!["a"; count as usize]).await;
        sleep(A_MOMENT).await;
        proxy.clear_log();
        let start = Instant::now();
        for _ in 0..count {
            take(&mut consumer, "a").await.ack().await.unwrap();
            assert_eq!(fixture.ephemerals().await, [""; 0], "nothing is locked ahead of a call");
        }
        assert_eq!(start.elapsed(), TRIP * 2 * count);
        assert_eq!(proxy.traffic().requests_without_pings(), 3 * u64::from(count));
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_starts_on_the_names_alone() {
    for count in [10_000, 100_000] {
        let fixture = Fixture::in_memory().await;
        let producer = queue(&fixture.client().await);
        for _ in 0..count / 1000 {
            producer.put_all([&[0; 800]; 1000]).await.unwrap();
        }
        let (client, proxy) = fixture.proxied_client().await;
        let _first = consumer_of(&client, &[]).await.take().await.unwrap();
        let traffic = proxy.traffic();
        println!("{count} items: {traffic:?}");
        assert!(traffic.bytes() < 25 * count && traffic.requests <= 10, "{count} items: {traffic:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_consumer_writes_nothing_and_keeps_to_the_recheck_budget() {
    const MINUTES: u32 = 10;
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let mut rival = consumer_of(&fixture.client().await, &["a"; 1000]).await;
    let held = rival.take_up_to(1000).await.unwrap();
    assert_eq!(held.len(), 1000);
    let mut consumer = consumer_of(&client, &[]).await;
    proxy.clear_log();
    assert!(consumer.take_timeout(Duration::from_secs(60) * MINUTES).await.unwrap().is_none());
    let traffic = proxy.traffic();
    assert!(traffic.transactions == 0 && traffic.bytes() < 2000 * u64::from(MINUTES), "{traffic:?}");
}

#[tokio::test(start_paused = true)]
async fn puts_takes_and_acknowledgements_that_wait_side_by_side_share_transactions() {
    for count in [100, 1000] {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = distant_client(&fixture).await;
        let mut consumer = consumer_of(&client, &[]).await;
        let producer = queue(&client);
        let assert_shared = async |what: &str| {
            sleep(A_MOMENT * 10).await;
            let traffic = proxy.traffic();
            println!("{count} {what}: {traffic:?}");
            assert!(traffic.transactions <= count / 10, "{count} {what}: {traffic:?}");
            proxy.clear_log();
        };
        proxy.clear_log();
        try_join_all((0..count).map(|_| producer.put("a"))).await.unwrap();
        assert!(proxy.traffic().requests <= count / 5, "{:?}", proxy.traffic());
        assert_shared("puts").await;
        let batch = consumer.take_up_to(count as usize).await.unwrap();
        assert_shared("takes").await;
        drop(batch);
        assert_shared("releases").await;
        let batch = consumer.take_up_to(count as usize).await.unwrap();
        assert_eq!(batch.len() as u64, count);
        assert_shared("takes").await;
        assert!(join_all(batch.into_iter().map(Delivery::ack)).await.iter().all(Result::is_ok));
        assert_shared("acknowledgements").await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_consumers_of_a_client_share_its_recheck_budget() {
    const BUDGET: usize = 3000;
    const MINUTES: u32 = 10;
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client_with(|builder| builder.recheck_budget(BUDGET)).await;
    let mut consumers = join_all((0..50).map(|_| consumer_of(&client, &[]))).await;
    proxy.clear_log();
    join_all(consumers.iter_mut().map(|consumer| consumer.take_timeout(Duration::from_secs(60) * MINUTES)))
        .await;
    let traffic = proxy.traffic();
    assert!(traffic.requests_without_pings() > 0 && traffic.transactions == 0, "{traffic:?}");
    assert!(traffic.bytes() <= BUDGET as u64 * u64::from(MINUTES), "{traffic:?}");
}
