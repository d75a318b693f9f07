use futures::StreamExt;
use zk_client::ErrorCode;
use zk_recipes::{SharedCount, SharedValue};

use super::*;

async fn count(client: &Client) -> SharedCount {
    SharedCount::start(client, "/limits/workers", 258).await.unwrap()
}

#[tokio::test]
async fn the_first_seed_wins_and_writes_reach_everybody() {
    let fixture = Fixture::start().await;
    let first = SharedValue::start(&fixture.client().await, "/motd", "hello").await.unwrap();
    let second = SharedValue::start(&fixture.client().await, "/motd", "other").await.unwrap();
    let mut values = second.subscribe();
    assert_eq!(soon(values.next()).await.unwrap().unwrap(), "hello");
    let old = second.versioned().unwrap();
    first.set("你好").await.unwrap();
    assert_eq!(first.get().unwrap(), "你好");
    assert_eq!(soon(values.next()).await.unwrap().unwrap(), "你好");
    assert!(!second.try_set(&old, "late").await.unwrap());
    assert!(second.try_set(&second.versioned().unwrap(), "in time").await.unwrap());
    assert_eq!(second.get().unwrap(), "in time");
}

#[tokio::test]
async fn a_deleted_or_foreign_node_is_an_error_until_it_is_set() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let workers = count(&client).await;
    assert_eq!(data(&client, "/limits/workers").await.unwrap(), [0, 0, 1, 2][..]);
    let before = workers.versioned().unwrap();
    client.delete().for_path("/limits/workers").await.unwrap();
    eventually("the deletion", async || workers.get().is_err_and(|e| e.code() == Some(ErrorCode::NoNode)))
        .await;
    workers.set(1).await.unwrap();
    assert!(!workers.try_set(&before, 2).await.unwrap(), "the new node has the old one's version");
    write(&client, "/limits/workers", b"12").await;
    eventually("the text", async || workers.get().is_err_and(|e| e.to_string().contains("2 bytes"))).await;
}

#[tokio::test]
async fn an_interrupted_try_set_tells_its_own_write_from_an_equal_one() {
    for (lose, is_ours) in [(Lose::Reply, true), (Lose::Request, false)] {
        let fixture = Fixture::start().await;
        let (client, proxy) = fixture.proxied_client().await;
        let (ours, theirs) = (count(&client).await, count(&fixture.client().await).await);
        let before = ours.versioned().unwrap();
        let won =
            interrupted(&proxy, (lose, Match::set_data()), ours.try_set(&before, 7), theirs.set(7)).await;
        assert_eq!(won.unwrap(), is_ours, "{lose:?}");
    }
}

#[tokio::test]
async fn a_set_whose_reply_is_lost_does_not_undo_a_later_one() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let (ours, theirs) = (count(&client).await, count(&fixture.client().await).await);
    interrupted(&proxy, (Lose::Reply, Match::set_data()), ours.set(1), theirs.set(2)).await.unwrap();
    assert_eq!(ours.get().unwrap(), 2);
}

#[tokio::test]
async fn the_copy_says_that_it_is_stale_and_catches_up_after_an_expiry() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let (ours, theirs) = (count(&client).await, count(&fixture.client().await).await);
    expire_during(&client, &proxy, async {
        eventually("staleness", async || ours.is_stale()).await;
        theirs.set(3).await.unwrap();
        assert_eq!(ours.get().unwrap(), 258);
    })
    .await;
    eventually("the new value", async || !ours.is_stale() && ours.get().unwrap() == 3).await;
}

#[tokio::test]
async fn cancelling_a_start_or_a_write_leaves_nothing() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let call = async || count(&client).await.set(1).await.unwrap();
    cancel_everywhere(call, async || assert_no_leaks(&fixture, &client).await).await;
}

#[tokio::test(start_paused = true)]
async fn the_copy_is_stale_until_it_shows_a_write_that_met_its_deadline() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    // A write takes two round trips, and the copy needs a third.
    let ours = count(&client.with_timeout(TRIP * 5 / 2)).await;
    let clone = ours.clone();
    proxy.delay(TRIP / 2);
    ours.set(1).await.unwrap();
    assert_eq!((clone.get().unwrap(), clone.is_stale()), (258, true));
    eventually("freshness", async || !clone.is_stale()).await;
    assert!(ours.try_set(&ours.versioned().unwrap(), 2).await.unwrap());
    assert_eq!((clone.get().unwrap(), clone.is_stale()), (1, true));
    drop((ours, clone));
    assert_no_leaks(&fixture, &client).await;
}
