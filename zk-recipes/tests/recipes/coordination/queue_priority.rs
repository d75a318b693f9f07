//! No way of taking passes over a better priority.

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use zk_recipes::{Delivery, DistributedPriorityQueue};

use super::queue::{drain, take};
use super::*;

fn ranked(client: &Client) -> DistributedPriorityQueue {
    DistributedPriorityQueue::new(client, "/jobs").unwrap()
}

fn items(batch: &[Delivery]) -> String {
    batch.iter().map(|delivery| str::from_utf8(delivery.item()).unwrap()).collect()
}

#[tokio::test]
async fn an_item_that_was_given_back_in_any_way_still_comes_before_a_worse_one() {
    let fixture = Fixture::start().await;
    let queue = ranked(&fixture.client().await);
    queue.put_all([("0", 0), ("9", 9)]).await.unwrap();
    let mut consumer = queue.consumer().await.unwrap();
    for _ in 0..5 {
        take(&mut consumer, "0").await.requeue().await.unwrap();
        take(&mut consumer, "0").await.release().await.unwrap();
        drop(take(&mut consumer, "0").await);
    }
    assert_eq!(drain(&mut consumer).await, "09");
}

#[tokio::test(start_paused = true)]
async fn batches_of_a_crowd_leave_no_better_item_free() {
    // There are enough of the best items for all, but they do not end where a batch does.
    for best in [81, 85, 91, 95] {
        let fixture = Fixture::in_memory().await;
        let clients = join_all((0..8).map(|_| distant_client(&fixture))).await;
        let queue = ranked(&fixture.client().await);
        queue.put_all([vec![("0", 0); best], vec![("9", 9); 50]].concat()).await.unwrap();
        let batches =
            join_all(clients.iter().map(async |(client, _)| {
                ranked(client).consumer().await.unwrap().take_up_to(10).await.unwrap()
            }));
        for batch in batches.await {
            assert_eq!(items(&batch), "0".repeat(batch.len()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_take_on_a_server_that_lags_sees_an_earlier_put() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let cluster = fixture.cluster();
    let leader = cluster.leader().unwrap();
    let follower = cluster.members().iter().find(|member| member.index() != leader.index()).unwrap();
    let on = |hosts: String| fixture.client_with(|builder| builder.connect_string(hosts + fixture.chroot()));
    let producer = ranked(&on(leader.connect_string()).await);
    producer.put("9", 9).await.unwrap();
    let mut consumer = ranked(&on(follower.connect_string()).await).consumer().await.unwrap();
    follower.lag();
    producer.put("0", 0).await.unwrap();
    assert_eq!(drain(&mut consumer).await, "09");
}

#[tokio::test]
async fn the_rest_of_a_node_with_several_items_waits_for_a_better_one() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let three_items = b"\0\x01\0\x01\x01\0\0\0\x01a\x01\0\0\0\x01b\x01\0\0\0\x01c\x02";
    write(&client, "/jobs/queue-1000000050000000000", three_items).await;
    let queue = ranked(&client);
    let mut consumer = queue.consumer().await.unwrap();
    take(&mut consumer, "a").await.ack().await.unwrap();
    queue.put_all([("9", 9), ("0", 0)]).await.unwrap();
    assert_eq!(drain(&mut consumer).await, "0bc9");
}

#[tokio::test(start_paused = true)]
async fn a_take_whose_session_expires_goes_for_the_same_item_again() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    ranked(&client).put_all([("0", 0), ("9", 9)]).await.unwrap();
    let mut consumer = ranked(&client).consumer().await.unwrap();
    let lock = (Lose::Reply, Match::create().path_contains("/jobs-locks/queue-"));
    drop(interrupted(&proxy, lock, take(&mut consumer, "0"), proxy.expire_sessions()).await);
}

#[tokio::test(start_paused = true)]
async fn a_take_by_priority_costs_one_round_trip() {
    for count in [10, 100] {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = distant_client(&fixture).await;
        ranked(&client).put_all((0..count).map(|priority| ("a", priority))).await.unwrap();
        let mut consumer = ranked(&client).consumer().await.unwrap();
        sleep(A_MOMENT).await;
        proxy.clear_log();
        let start = Instant::now();
        for _ in 0..count {
            take(&mut consumer, "a").await.ack().await.unwrap();
        }
        assert_eq!(start.elapsed(), TRIP * 2 * count.unsigned_abs());
        assert_eq!(proxy.traffic().transactions, 2 * u64::from(count.unsigned_abs()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_take_that_is_overtaken_gives_its_item_back_and_the_next_ones_sync_first() {
    const TAKES: usize = 10;
    let fixture = Fixture::in_memory().await;
    let producer = ranked(&fixture.client().await);
    producer.put("9", 9).await.unwrap();
    let (client, proxy) = distant_client(&fixture).await;
    let mut consumer = ranked(&client).consumer().await.unwrap();
    for _ in 0..TAKES {
        // The event is still on its way when the take begins.
        producer.put("0", 0).await.unwrap();
        take(&mut consumer, "0").await.ack().await.unwrap();
        assert_eq!(fixture.ephemerals().await, [""; 0]);
    }
    assert_eq!(proxy.count(Match::create().path_contains("/jobs-locks/queue-")), TAKES + 1);
}

#[tokio::test(start_paused = true)]
async fn a_batch_keeps_only_the_items_that_were_not_overtaken() {
    let fixture = Fixture::in_memory().await;
    let producer = ranked(&fixture.client().await);
    producer.put_all([("1", 1), ("9", 9)]).await.unwrap();
    let (client, _proxy) = distant_client(&fixture).await;
    let mut consumer = ranked(&client).consumer().await.unwrap();
    producer.put("5", 5).await.unwrap();
    let batch = consumer.take_up_to(2).await.unwrap();
    assert_eq!(items(&batch), "1");
    assert_eq!(drain(&mut consumer).await, "59");
}

#[tokio::test(start_paused = true)]
async fn fifteen_takes_sync_first_after_one_was_overtaken() {
    let fixture = Fixture::in_memory().await;
    let producer = ranked(&fixture.client().await);
    producer.put_all([("9", 9); 20]).await.unwrap();
    let (client, proxy) = distant_client(&fixture).await;
    let mut consumer = ranked(&client).consumer().await.unwrap();
    producer.put("0", 0).await.unwrap();
    take(&mut consumer, "0").await.ack().await.unwrap();
    proxy.clear_log();
    for _ in 0..20 {
        take(&mut consumer, "9").await.ack().await.unwrap();
    }
    assert_eq!(proxy.count(Match::op(testkit::OpCode::Sync)), 15);
}

#[tokio::test(start_paused = true)]
async fn an_item_is_locked_again_if_the_session_expires_while_its_order_is_checked() {
    let fixture = Fixture::in_memory().await;
    let rival = fixture.client().await;
    ranked(&rival).put_all([("1", 1), ("2", 2)]).await.unwrap();
    let (client, proxy) = distant_client(&fixture).await;
    let mut consumer = ranked(&client).consumer().await.unwrap();
    sleep(A_MOMENT).await;
    // A lock without a mark, such as Java's, makes the consumer list the locks after its try.
    let second = children(&rival, "/jobs").await.pop().unwrap();
    write(&rival, &format!("/jobs-locks/{second}"), b"").await;
    let listing = (Lose::Request, Match::get_children().path(fixture.server_path("/jobs-locks")));
    let mut batch =
        interrupted(&proxy, listing, consumer.take_up_to(2), proxy.expire_sessions()).await.unwrap();
    assert_eq!(items(&batch), "1");
    assert_eq!(children(&rival, "/jobs-locks").await.len(), 2, "the item is not locked");
    batch.remove(0).ack().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_rest_of_a_node_is_not_handed_out_if_the_session_expires_while_its_order_is_checked() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = distant_client(&fixture).await;
    let two_items = b"\0\x01\0\x01\x01\0\0\0\x01a\x01\0\0\0\x01b\x02";
    write(&client, "/jobs/queue-1000000050000000000", two_items).await;
    let mut consumer = ranked(&client).consumer().await.unwrap();
    take(&mut consumer, "a").await.ack().await.unwrap();
    // The reconnection makes the consumer list the items after its sync.
    let _lost_sync = proxy.lose_request(Match::op(testkit::OpCode::Sync));
    let listing = (Lose::Request, Match::get_children());
    let delivery = interrupted(&proxy, listing, consumer.take(), proxy.expire_sessions()).await.unwrap();
    assert_eq!(children(&client, "/jobs-locks").await.len(), 1, "the item is not locked");
    assert_eq!(delivery.item(), "a");
}
