use std::time::SystemTime;

use futures::future::{join_all, try_join_all};
use tokio::time::Instant;
use zk_client::ErrorKind;
use zk_recipes::{
    Delivery, DistributedDelayQueue, DistributedPriorityQueue, DistributedQueue, QueueConsumer,
};

use super::*;

pub(super) fn queue(client: &Client) -> DistributedQueue {
    DistributedQueue::new(client, "/jobs").unwrap()
}

pub(super) async fn consumer_of(client: &Client, items: &[&str]) -> QueueConsumer {
    queue(client).put_all(items).await.unwrap();
    queue(client).consumer().await.unwrap()
}

pub(super) async fn take(consumer: &mut QueueConsumer, expected: &str) -> Delivery {
    let delivery = soon(consumer.take()).await.unwrap();
    assert_eq!(delivery.item(), expected);
    delivery
}

/// Acknowledges all that is free, and joins it.
pub(super) async fn drain(consumer: &mut QueueConsumer) -> String {
    let mut items = String::new();
    while let Some(delivery) = consumer.try_take().await.unwrap() {
        items += str::from_utf8(delivery.item()).unwrap();
        delivery.ack().await.unwrap();
    }
    items
}

#[tokio::test]
async fn items_come_in_order_and_stay_until_acknowledged() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut consumer = consumer_of(&client, &["a", "b", "c"]).await;
    take(&mut consumer, "a").await.release().await.unwrap();
    take(&mut consumer, "a").await.requeue().await.unwrap();
    let held = take(&mut consumer, "b").await;
    queue(&client).put("d").await.unwrap();
    assert_eq!(drain(&mut consumer).await, "cad");
    assert!(consumer.take_timeout(A_MOMENT).await.unwrap().is_none());
    drop(held);
    take(&mut consumer, "b").await.ack().await.unwrap();
    assert_eq!(queue(&client).count().await.unwrap(), 0);
    drop(consumer);
    assert_no_leaks(&fixture, &client).await;
}

#[tokio::test]
async fn the_lowest_priority_comes_first_and_a_requeued_item_keeps_its_own() {
    let fixture = Fixture::start().await;
    let queue = DistributedPriorityQueue::new(&fixture.client().await, "/jobs").unwrap();
    let mut consumer = queue.consumer().await.unwrap();
    queue.put_all([("f", i32::MAX), ("d", 0), ("c", -1), ("b", -1), ("e", 10)]).await.unwrap();
    take(&mut consumer, "c").await.requeue().await.unwrap();
    queue.put("a", i32::MIN).await.unwrap();
    assert_eq!(drain(&mut consumer).await, "abcdef");
}

#[tokio::test]
async fn delayed_items_come_by_due_time_and_never_early() {
    let fixture = Fixture::start().await;
    let queue = DistributedDelayQueue::new(&fixture.client().await, "/jobs").unwrap();
    let mut consumer = queue.consumer().await.unwrap();
    queue.put_after("never", Duration::MAX).await.unwrap();
    let due = SystemTime::now() + A_MOMENT;
    queue.put_all([("b", due), ("c", due), ("a", SystemTime::UNIX_EPOCH)]).await.unwrap();
    take(&mut consumer, "a").await.ack().await.unwrap();
    take(&mut consumer, "b").await.ack().await.unwrap();
    assert!(SystemTime::now() >= due);
    assert_eq!(drain(&mut consumer).await, "c");
}

#[tokio::test(start_paused = true)]
async fn a_delay_follows_a_paused_clock() {
    let fixture = Fixture::in_memory().await;
    let queue = DistributedDelayQueue::new(&fixture.client().await, "/jobs").unwrap();
    let (mut consumer, start) = (queue.consumer().await.unwrap(), Instant::now());
    queue.put_after("a", Duration::from_secs(40)).await.unwrap();
    take(&mut consumer, "a").await.ack().await.unwrap();
    assert_eq!(start.elapsed().as_secs(), 40);
}

#[tokio::test]
async fn rival_consumers_get_each_item_once() {
    let fixture = Fixture::start().await;
    let clients = [fixture.client().await, fixture.client().await];
    queue(&clients[0]).put_all((0..100_u8).map(|n| [n])).await.unwrap();
    let work = async |client: &Client| {
        let (mut consumer, mut items) = (queue(client).consumer().await.unwrap(), Vec::new());
        while queue(client).count().await.unwrap() > 0 {
            if let Some(delivery) = consumer.try_take().await.unwrap() {
                items.push(delivery.item()[0]);
                delivery.ack().await.unwrap();
            }
        }
        items
    };
    let mut items = soon(join_all(clients.iter().chain(&clients).map(work))).await.concat();
    items.sort_unstable();
    assert_eq!(items, Vec::from_iter(0..100));
}

#[tokio::test]
async fn draining_does_not_list_the_folder_again_and_again() {
    const COUNT: u32 = 2000;
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    queue(&client).put_all((0..COUNT).map(u32::to_be_bytes)).await.unwrap();
    let mut consumer = queue(&client).consumer().await.unwrap();
    let mut items = Vec::new();
    while items.len() < COUNT as usize {
        let batch = soon(consumer.take_up_to(100)).await.unwrap();
        items
            .extend(batch.iter().map(|delivery| u32::from_be_bytes(delivery.item()[..].try_into().unwrap())));
        try_join_all(batch.into_iter().map(Delivery::ack)).await.unwrap();
    }
    assert_eq!(items, Vec::from_iter(0..COUNT));
    // One at the start; on a slow machine the cache's periodic recheck can add some.
    assert!(proxy.count(Match::get_children().path(fixture.server_path("/jobs"))) < 5);
}

#[tokio::test(start_paused = true)]
async fn an_item_costs_two_round_trips_or_one_where_they_overlap() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let mut consumer = consumer_of(&client, &["a"; 101]).await;
    proxy.delay(TRIP / 2);
    let start = Instant::now();
    for _ in 0..50 {
        take(&mut consumer, "a").await.ack().await.unwrap();
    }
    assert_eq!(start.elapsed(), TRIP * 100);
    let mut delivery = take(&mut consumer, "a").await;
    for _ in 0..50 {
        let (acked, next) = tokio::join!(delivery.ack(), take(&mut consumer, "a"));
        delivery = acked.map(|()| next).unwrap();
    }
    assert_eq!(start.elapsed(), TRIP * 151);
}

#[tokio::test]
async fn an_item_that_cannot_be_decoded_is_reported_and_kept() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    write(&client, "/jobs/queue-", b"raw").await;
    write(&client, "/jobs/notes", b"no item").await;
    queue(&client).put_all(["one", "2"]).await.unwrap();
    let decode = |item: &Bytes| String::from_utf8_lossy(item).parse::<u8>();
    let mut consumer = queue(&client).consumer_with(decode).await.unwrap();
    let delivery = soon(consumer.take()).await.unwrap();
    assert_eq!(*delivery.item(), 2);
    delivery.ack().await.unwrap();
    assert!(consumer.try_take().await.unwrap().is_none());
    let reports: Vec<_> = consumer.undecodable().iter().map(ToString::to_string).collect();
    assert!(
        matches!(&reports[..], [a, b] if a.contains("format") && b.contains("invalid digit")),
        "{reports:?}"
    );
    assert_eq!(children(&client, "/jobs").await.len(), 3);
    write(&client, "/jobs/queue-", b"\0\x01\0\x01\x01\0\0\0\x017\x02").await;
    assert_eq!(*soon(consumer.take()).await.unwrap().item(), 7);
}

#[tokio::test]
async fn a_node_with_several_items_goes_with_the_last_acknowledgement() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    write(&client, "/jobs/queue-", b"\0\x01\0\x01\x02").await;
    write(&client, "/jobs/queue-0", b"\0\x01\0\x01\x01\0\0\0\x01a\x01\0\0\0\x01b\x02").await;
    let mut consumer = consumer_of(&client, &[]).await;
    take(&mut consumer, "a").await.ack().await.unwrap();
    take(&mut consumer, "b").await.release().await.unwrap();
    take(&mut consumer, "a").await.requeue().await.unwrap();
    assert_eq!(drain(&mut consumer).await, "ba");
    assert!(children(&client, "/jobs").await.is_empty());
}

#[tokio::test]
async fn a_full_queue_refuses_a_put() {
    let fixture = Fixture::start().await;
    let queue = queue(&fixture.client().await).with_max_items(2);
    queue.put("a").await.unwrap();
    let error = queue.put_all(["b", "c"]).await.unwrap_err();
    assert_eq!(*error.client_error().unwrap().kind(), ErrorKind::QueueFull { limit: 2 });
    queue.put("b").await.unwrap();
    assert!(queue.put("c").await.is_err());
    assert_eq!(drain(&mut queue.consumer().await.unwrap()).await, "ab");
    queue.put("c").await.unwrap();
}

#[tokio::test]
async fn items_are_locked_under_the_given_lock_path() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let queue = queue(&client).with_lock_path("/elsewhere").unwrap();
    queue.put("a").await.unwrap();
    let delivery = take(&mut queue.consumer().await.unwrap(), "a").await;
    assert_eq!(client.get_children().for_path("/elsewhere").await.unwrap(), [delivery.name()]);
}

#[cfg(feature = "metrics")]
#[tokio::test]
async fn metrics_count_deliveries_and_what_became_of_them() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};

    let fixture = Fixture::start().await;
    let mut consumer = consumer_of(&fixture.client().await, &["a"]).await;
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    drop(take(&mut consumer, "a").await);
    take(&mut consumer, "a").await.release().await.unwrap();
    take(&mut consumer, "a").await.requeue().await.unwrap();
    take(&mut consumer, "a").await.ack().await.unwrap();

    let series = recorder.snapshotter().snapshot().into_vec();
    for (name, count) in [("deliveries", 4), ("requeues", 3), ("acknowledgements", 1)] {
        let name = format!("zk_recipes_queue_{name}_total");
        let value = series.iter().find(|(key, ..)| key.key().name() == name).map(|(.., value)| value);
        assert_eq!(value, Some(&DebugValue::Counter(count)), "{name}");
    }
}
