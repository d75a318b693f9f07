use std::time::UNIX_EPOCH;

use zk_client::{Acl, ErrorCode, Perms};
use zk_recipes::{DistributedDelayQueue, DistributedPriorityQueue, QueueConsumer};

use super::queue::{consumer_of, drain, queue, take};
use super::*;

#[tokio::test]
async fn an_interrupted_put_adds_one_item_even_if_it_is_consumed_meanwhile() {
    for lose in [Lose::Reply, Lose::Request] {
        let fixture = Fixture::start().await;
        let ((client, proxy), other) = (fixture.proxied_client().await, fixture.client().await);
        let (mut consumer, mut items) = (consumer_of(&other, &[]).await, String::new());
        let meanwhile = async {
            queue(&other).put("b").await.unwrap();
            items = drain(&mut consumer).await;
        };
        interrupted(&proxy, (lose, Match::create()), queue(&client).put("a"), meanwhile).await.unwrap();
        items += &drain(&mut consumer).await;
        assert!(items == "ab" || items == "ba", "{lose:?}: {items}");
    }
}

#[tokio::test]
async fn an_interrupted_put_keeps_its_priority_or_due_time() {
    for lose in [Lose::Reply, Lose::Request] {
        let fixture = Fixture::start().await;
        let (client, proxy) = fixture.proxied_client().await;
        let ranked = DistributedPriorityQueue::new(&client, "/ranked").unwrap();
        ranked.put("b", 2).await.unwrap();
        interrupted(&proxy, (lose, Match::create()), ranked.put("a", 1), async {}).await.unwrap();
        assert_eq!(drain(&mut ranked.consumer().await.unwrap()).await, "ab", "{lose:?}");

        let delayed = DistributedDelayQueue::new(&client, "/delayed").unwrap();
        let put = |item, due| delayed.put_at(item, UNIX_EPOCH + Duration::from_secs(due));
        put("b", 2).await.unwrap();
        interrupted(&proxy, (lose, Match::create()), put("a", 1), async {}).await.unwrap();
        assert_eq!(drain(&mut delayed.consumer().await.unwrap()).await, "ab", "{lose:?}");
    }
}

#[tokio::test]
async fn a_put_whose_session_expires_unanswered_says_so_and_is_not_repeated() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let mut consumer = consumer_of(&fixture.client().await, &[]).await;
    let lost = (Lose::Reply, Match::create());
    let error =
        interrupted(&proxy, lost, queue(&client).put("a"), proxy.expire_sessions()).await.unwrap_err();
    assert!(error.is_outcome_unknown(), "{error}");
    assert_eq!(drain(&mut consumer).await, "a");
}

#[tokio::test]
async fn interrupted_takes_acknowledgements_and_requeues_happen_once() {
    for lose in [Lose::Reply, Lose::Request] {
        let fixture = Fixture::start().await;
        let (client, proxy) = fixture.proxied_client().await;
        let mut consumer = consumer_of(&client, &["a", "b", "c"]).await;
        let a = interrupted(&proxy, (lose, Match::create()), take(&mut consumer, "a"), async {}).await;
        interrupted(&proxy, (lose, Match::delete()), a.ack(), async {}).await.unwrap();
        let b = take(&mut consumer, "b").await;
        interrupted(&proxy, (lose, Match::delete()), b.requeue(), async {}).await.unwrap();
        assert_eq!(drain(&mut consumer).await, "cb", "{lose:?}");
        drop(consumer);
        assert_no_leaks(&fixture, &client).await;
    }
}

#[tokio::test]
async fn a_lock_that_a_rival_won_during_an_outage_is_not_taken_for_ours() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let mut theirs = consumer_of(&fixture.client().await, &["a", "b"]).await;
    let (mut ours, mut held) = (consumer_of(&client, &[]).await, None);
    let meanwhile = async { held = Some(take(&mut theirs, "a").await) };
    drop(interrupted(&proxy, (Lose::Request, Match::create()), take(&mut ours, "b"), meanwhile).await);
    held.unwrap().ack().await.unwrap();
}

#[tokio::test]
async fn an_item_is_held_through_a_disconnect_and_taken_up_after_an_expiry() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let mut ours = consumer_of(&client, &["a"]).await;
    let late = take(&mut ours, "a").await;
    let mut theirs = consumer_of(&fixture.client().await, &[]).await;
    reconnect(&client, &proxy).await;
    assert!(theirs.try_take().await.unwrap().is_none());
    let mut held = None;
    expire_during(&client, &proxy, async { held = Some(take(&mut theirs, "a").await) }).await;
    let error = late.ack().await.unwrap_err();
    assert!(error.code() == Some(ErrorCode::SessionExpired) && !error.is_outcome_unknown(), "{error}");
    assert!(ours.try_take().await.unwrap().is_none());
    drop(held);
    take(&mut ours, "a").await.ack().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_take_outlasts_a_long_outage_and_ends_with_the_client() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let mut consumer = consumer_of(&client, &["a"]).await;
    proxy.refuse();
    assert!(consumer.try_take().await.is_err());
    through_long_outage(&proxy, consumer.take()).await.unwrap().ack().await.unwrap();
    let (taken, ()) = tokio::join!(soon(consumer.take()), client.close());
    assert!(taken.unwrap_err().client_error().unwrap().is_closed());
}

#[tokio::test]
async fn an_acknowledgement_spares_the_namesake_in_a_queue_that_was_made_again() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let mut consumer = consumer_of(&client, &["old"]).await;
    let old = take(&mut consumer, "old").await;
    let other = fixture.client().await;
    let name = old.name().to_owned();
    let refill = async {
        other.delete().deleting_children_if_needed().for_path("/jobs").await.unwrap();
        queue(&other).put("new").await.unwrap();
    };
    // The queue is replaced while the acknowledgement is on its way.
    let hold = proxy.hold_request(Match::delete().path(fixture.server_path(&format!("/jobs/{name}"))));
    let meanwhile = async move {
        hold.fired().await;
        refill.await;
        drop(hold);
    };
    soon(futures::future::join(old.ack(), meanwhile)).await.0.unwrap();
    assert_eq!(children(&client, "/jobs").await, [name]);
    client.delete().deleting_children_if_needed().for_path("/jobs-locks").await.unwrap();
    take(&mut consumer, "new").await.ack().await.unwrap();
}

#[tokio::test]
async fn a_cancelled_take_or_acknowledgement_loses_no_item_and_keeps_no_lock() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut consumer = consumer_of(&client, &["a"; 100]).await;
    let acks_begun = std::cell::Cell::new(0);
    let call = async || {
        let delivery = QueueConsumer::take(&mut consumer).await.unwrap();
        acks_begun.set(acks_begun.get() + 1);
        delivery.ack().await.unwrap();
    };
    let check = async || {
        assert!(queue(&client).count().await.unwrap() + acks_begun.get() >= 100);
        eventually("no lock", async || children(&client, "/jobs-locks").await.is_empty()).await;
    };
    cancel_everywhere(call, check).await;
    eventually("an empty queue", async || {
        drain(&mut consumer).await;
        children(&client, "/jobs").await.is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_cancelled_put_or_start_leaves_nothing_but_items() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let call = async || consumer_of(&client, &["a"]).await;
    cancel_everywhere(call, async || assert_no_leaks(&fixture, &client).await).await;
}

#[tokio::test]
async fn an_item_that_takes_no_children_is_still_consumed() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let mut consumer = consumer_of(&client, &[]).await;
    queue(&client.with_default_acl([Acl::anyone(Perms::READ)])).put_all(["a", "b"]).await.unwrap();
    take(&mut consumer, "a").await.release().await.unwrap();
    assert_eq!(drain(&mut consumer).await, "ab");
    drop(consumer);
    assert_no_leaks(&fixture, &client).await;
}
