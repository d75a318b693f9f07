//! Consumers that compete, a round trip away from the server.

use futures::future::join_all;
use tokio::time::{Instant, sleep};
use zk_recipes::DistributedPriorityQueue;

use super::queue::{consumer_of, queue, take};
use super::*;

const CROWD: usize = 32;

#[tokio::test(start_paused = true)]
async fn a_crowd_takes_several_items_in_each_round_trip() {
    const EACH: usize = 4;
    let fixture = Fixture::in_memory().await;
    queue(&fixture.client().await).put_all(["a"; CROWD * EACH * 2]).await.unwrap();
    let clients = join_all((0..CROWD).map(|_| distant_client(&fixture))).await;
    let mut consumers = join_all(clients.iter().map(|(client, _)| consumer_of(client, &[]))).await;
    let start = Instant::now();
    join_all(consumers.iter_mut().map(async |consumer| {
        for _ in 0..EACH {
            take(consumer, "a").await.ack().await.unwrap();
        }
    }))
    .await;
    let trips = start.elapsed().div_duration_f64(TRIP) as usize;
    let tries: usize = clients.iter().map(|(_, proxy)| proxy.count(Match::create())).sum();
    assert!(trips < CROWD * EACH / 2 && tries < CROWD * EACH * 5, "{trips} round trips, {tries} tries");
}

#[tokio::test(start_paused = true)]
async fn a_crowd_never_passes_over_a_more_urgent_item() {
    let fixture = Fixture::in_memory().await;
    let ranked = |client| DistributedPriorityQueue::new(client, "/jobs").unwrap();
    let clients = join_all((0..8).map(|_| distant_client(&fixture))).await;
    ranked(&clients[0].0).put_all([("later", 1); 50].into_iter().chain([("urgent", 0); 8])).await.unwrap();
    join_all(clients.iter().map(async |(client, _)| {
        let mut consumer = ranked(client).consumer().await.unwrap();
        take(&mut consumer, "urgent").await.ack().await.unwrap();
    }))
    .await;
}

#[tokio::test(start_paused = true)]
async fn consumers_that_take_turns_keep_the_order() {
    let fixture = Fixture::in_memory().await;
    let (client, _proxy) = distant_client(&fixture).await;
    let items: Vec<_> = (0..100).map(|n| n.to_string()).collect();
    queue(&client).put_all(&items).await.unwrap();
    let mut ours = consumer_of(&client, &[]).await;
    let mut theirs = consumer_of(&fixture.client().await, &[]).await;
    let mut held = Vec::new();
    for next in ["9", "19", "29", "39"] {
        held.extend(theirs.take_up_to(9).await.unwrap());
        take(&mut ours, next).await.ack().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn an_item_that_a_rival_held_only_briefly_is_free_for_the_next_try() {
    let fixture = Fixture::in_memory().await;
    let (client, _proxy) = distant_client(&fixture).await;
    let mut ours = consumer_of(&client, &["a"]).await;
    let mut theirs = consumer_of(&fixture.client().await, &[]).await;
    let held = take(&mut theirs, "a").await;
    let release = async {
        sleep(TRIP * 3 / 4).await;
        held.release().await.unwrap();
    };
    let first = tokio::join!(ours.try_take(), release).0.unwrap();
    assert!(first.is_some() || ours.try_take().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn locks_without_marks_cost_one_failed_try_and_their_items_are_taken_up_at_once() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let mut consumer = consumer_of(&client, &[]).await;
    // This is how Curator locks an item.
    let java = fixture.client().await;
    for number in 0..5 {
        let lock = format!("/jobs-locks/queue-{number:010}");
        queue(&java).put("a").await.unwrap();
        java.create().with_mode(zk_client::CreateMode::Ephemeral).for_path(lock, "").await.unwrap();
        assert!(consumer.take_timeout(A_MOMENT).await.unwrap().is_none());
    }
    assert_eq!(proxy.count(Match::create().path_contains("/jobs-locks/queue-")), 1);
    java.close().await;
    assert!(consumer.take_timeout(A_MOMENT).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn items_that_were_locked_or_released_during_an_outage_are_known_afterwards() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let mut theirs = consumer_of(&fixture.client().await, &["a", "b"]).await;
    let mut ours = consumer_of(&client, &[]).await;
    let mut held = theirs.take_up_to(2).await.unwrap();
    assert!(ours.try_take().await.unwrap().is_none());
    proxy.refuse();
    held.pop().unwrap().release().await.unwrap();
    proxy.heal();
    take(&mut ours, "b").await.ack().await.unwrap();
    drop(held);
    assert!(ours.take_timeout(A_MOMENT).await.unwrap().is_some());
}
