//! The queue whose items can be removed by id.

use testkit::{JavaProgram, NAMESPACE};
use zk_client::{Acl, ErrorKind, Perms};
use zk_recipes::DistributedIdQueue;

use super::queue::{drain, take};
use super::*;

fn queue(client: &Client) -> DistributedIdQueue {
    DistributedIdQueue::new(client, "/jobs").unwrap()
}

#[tokio::test]
async fn items_come_in_the_order_of_their_puts_and_keep_their_id() {
    let fixture = Fixture::start().await;
    let queue = queue(&fixture.client().await);
    queue.put_all([("a", "z 9"), ("b", "订单"), ("c", "1")]).await.unwrap();
    let mut consumer = queue.consumer().await.unwrap();
    let first = take(&mut consumer, "a").await;
    assert_eq!((first.id(), first.name()), (Some("z 9"), "queue-|z 9|0000000000"));
    first.requeue().await.unwrap();
    let batch = consumer.take_up_to(3).await.unwrap();
    let ids: Vec<_> = batch.iter().filter_map(|delivery| delivery.id()).collect();
    assert_eq!(ids, ["订单", "1", "z 9"]);
}

#[tokio::test]
async fn a_removal_takes_every_free_item_with_the_id_and_no_other() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let queue = queue(&client);
    assert_eq!(queue.remove("x").await.unwrap(), 0);
    queue.put_all([("a", "x"), ("b", "x"), ("c", "xx"), ("d", "x")]).await.unwrap();
    let mut consumer = queue.consumer().await.unwrap();
    let held = take(&mut consumer, "a").await;
    assert_eq!(queue.remove("x").await.unwrap(), 2);
    held.release().await.unwrap();
    assert_eq!(drain(&mut consumer).await, "ac");
    drop(consumer);
    assert_no_leaks(&fixture, &client).await;
}

#[tokio::test]
async fn an_interrupted_removal_counts_what_it_removed() {
    for lose in [Lose::Reply, Lose::Request] {
        let fixture = Fixture::start().await;
        let (client, proxy) = fixture.proxied_client().await;
        let queue = queue(&client);
        queue.put_all([("a", "x"), ("b", "x")]).await.unwrap();
        let removal = (lose, Match::delete().path_contains("|x|"));
        assert_eq!(interrupted(&proxy, removal, queue.remove("x"), async {}).await.unwrap(), 2, "{lose:?}");
        assert_eq!(queue.count().await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_removal_needs_no_lock_directory() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    write(&client, "/app/jobs", b"").await;
    client.set_acl().for_path("/app", [Acl::anyone(Perms::READ)]).await.unwrap();
    let queue = DistributedIdQueue::new(&client, "/app/jobs").unwrap();
    queue.put("a", "x").await.unwrap();
    assert_eq!(queue.remove("x").await.unwrap(), 1);
}

#[tokio::test]
async fn an_id_that_a_name_cannot_hold_is_refused_with_its_cause() {
    let fixture = Fixture::start().await;
    let queue = queue(&fixture.client().await);
    let long = "x".repeat(257);
    for (id, cause) in
        [("", "empty"), ("a/b", "'_'"), ("a|b", "'_'"), ("a\n", "name"), ("😀", "name"), (&long, "256")]
    {
        let error = queue.put_all([("a", "fine"), ("b", id)]).await.unwrap_err();
        assert!(
            matches!(error.kind(), Some(ErrorKind::InvalidArgument(text)) if text.contains(cause)),
            "{error}"
        );
    }
    assert!(queue.remove("a/b").await.is_err());
    assert_eq!(queue.count().await.unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_removal_costs_one_listing_however_long_the_queue_is() {
    for count in [1000, 10_000] {
        let fixture = Fixture::in_memory().await;
        let producer = queue(&fixture.client().await);
        producer.put_all((0..count).map(|id| ("a", id.to_string()))).await.unwrap();
        let (client, proxy) = fixture.proxied_client().await;
        assert_eq!(queue(&client).remove("7").await.unwrap(), 1);
        let traffic = proxy.traffic();
        assert!(traffic.requests <= 6 && traffic.bytes() < 30 * count, "{count} items: {traffic:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn removals_that_wait_side_by_side_share_a_listing() {
    for count in [50, 500] {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = distant_client(&fixture).await;
        let queue = queue(&client);
        queue.put_all((0..count * 2).map(|id| ("a", id.to_string()))).await.unwrap();
        let removals = (0..count).chain([7]).map(|id| queue.remove(id.to_string()));
        let removed = futures::future::try_join_all(removals).await.unwrap();
        assert_eq!((removed.iter().sum::<usize>(), queue.count().await.unwrap()), (count, count));
        assert_eq!(proxy.count(Match::get_children()), 2);
    }
}

#[tokio::test]
async fn a_removal_does_not_use_a_listing_from_before_its_call() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let producer = queue(&fixture.client().await);
    producer.put("a", "early").await.unwrap();
    let queue = queue(&client);
    let hold = proxy.hold_reply(Match::get_children());
    let late = async {
        hold.fired().await;
        producer.put("b", "late").await.unwrap();
        let mut removal = Box::pin(queue.remove("late"));
        assert!(futures::poll!(&mut removal).is_pending());
        hold.release();
        removal.await
    };
    assert_eq!(soon(futures::future::try_join(queue.remove("early"), late)).await.unwrap(), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_is_dropped_in_an_outage_is_not_applied_by_the_next() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let queue = queue(&client);
    queue.put_all([("a", "dropped"), ("b", "next")]).await.unwrap();
    proxy.refuse();
    soon(client.wait_for_status(|status| !status.is_connected())).await;
    let dropped = async {
        tokio::time::timeout(A_MOMENT, queue.remove("dropped")).await.unwrap_err();
        proxy.heal();
    };
    let ((), next) = tokio::join!(biased; dropped, queue.remove("next"));
    assert_eq!((next.unwrap(), queue.remove("dropped").await.unwrap()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_removal_does_not_fail_at_the_deadline_of_an_earlier_one() {
    const DEADLINE: Duration = Duration::from_secs(1);
    for quarter_trips in 1..12 {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = distant_client(&fixture).await;
        let queue = queue(&client.with_timeout(DEADLINE));
        queue.put("a", "late").await.unwrap();
        let hold = proxy.hold_reply(Match::get_children());
        let late = async {
            tokio::time::sleep(DEADLINE - TRIP * quarter_trips / 4).await;
            hold.release();
            queue.remove("late").await
        };
        let (_, _, late) = tokio::join!(queue.remove("first"), queue.remove("second"), late);
        assert_eq!(late.unwrap(), 1);
    }
}

#[tokio::test]
#[ignore = "needs a JDK and Apache Curator"]
async fn an_id_queue_is_shared_with_curator() {
    let fixture = Fixture::start().await;
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recipes/coordination/IdQueuePeer.java");
    let program = JavaProgram::compile(source).await.unwrap();
    let mut java = program.spawn([&fixture.connect_string(), NAMESPACE]).unwrap();
    let mut ask = async |line: &str| soon(java.ask(line)).await.unwrap();
    let client = fixture.client().await;
    let queue = queue(&client);

    // We remove and consume what Java has put. Java stores `_` for `/`.
    for put in ["put a z", "put b order/7", "put c a"] {
        assert_eq!(ask(put).await, "ok");
    }
    assert_eq!(queue.remove("order_7").await.unwrap(), 1);
    let mut consumer = queue.consumer().await.unwrap();
    let held = take(&mut consumer, "a").await;
    assert_eq!(held.id(), Some("z"));

    // Java removes and consumes what we have put, and spares the item that we hold.
    queue.put_all([("d", "z"), ("e", "y"), ("f", "b")]).await.unwrap();
    assert_eq!(ask("remove z").await, "1");
    assert_eq!(ask("consume 3").await, "[c, e, f]");
    held.ack().await.unwrap();
}
