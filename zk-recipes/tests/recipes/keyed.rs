//! The keyed mutex.

use futures::future::try_join_all;
use testkit::{Fixture, eventually};
use zk_recipes::{InterProcessMutex, KeyedMutex};

#[tokio::test]
async fn any_text_is_a_key_that_excludes_only_itself() {
    let fixture = Fixture::start().await;
    let own = KeyedMutex::new(&fixture.client().await, "/keys").unwrap();
    let rival = KeyedMutex::new(&fixture.client().await, "/keys").unwrap();
    let long = "x".repeat(2_000_000);
    let longer = format!("{long}y");
    let keys =
        ["", "%", "a", "A", "a/b", "a%2Fb", "/", ".", "..", "🦀", "\0", "\u{fffd}", " ", &long, &longer];
    let mut guards = Vec::new();
    for key in keys {
        guards.push(own.lock_for(key).unwrap().try_acquire().await.unwrap().unwrap());
    }
    for key in keys {
        assert!(rival.lock_for(key).unwrap().try_acquire().await.unwrap().is_none());
    }
    drop(guards);
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_plain_key_is_the_mutex_at_its_own_path() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let keyed = KeyedMutex::new(&client, "/keys").unwrap().lock_for("ann@example.com").unwrap();
    let _guard = keyed.acquire().await.unwrap();
    let plain = InterProcessMutex::new(&client, "/keys/ann@example.com").unwrap();
    assert!(plain.try_acquire().await.unwrap().is_none());
    assert!(KeyedMutex::new(&client, "keys/").is_err());
}

#[tokio::test(start_paused = true)]
async fn keys_cost_the_same_at_ten_times_their_number_and_leave_no_node() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    client.create().for_path("/keys", "").await.unwrap();
    let keyed = KeyedMutex::new(&client, "/keys").unwrap();
    for count in [100, 1_000] {
        proxy.clear_log();
        let section = |key: u64| keyed.lock_for(key.to_string()).unwrap().with_lock(|_| async {});
        try_join_all((0..count).map(section)).await.unwrap();
        let requests = proxy.traffic().requests;
        println!("{count} keys: {requests} requests");
        assert!(requests <= 4 * count + 10, "{requests} requests for {count} keys");
        let is_empty = async || client.get_children().for_path("/keys").await.unwrap().is_empty();
        eventually("the keys' nodes are gone", is_empty).await;
    }
}
