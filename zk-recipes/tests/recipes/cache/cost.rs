//! What a cache asks of the server, counted in requests.

use testkit::{Fixture, Match, OpCode};
use zk_client::Op;

use super::*;

pub(crate) async fn fill(client: &Client, parent: &str, count: usize, size: usize) {
    put(client, parent, "").await;
    let names: Vec<_> = (0..count).map(|index| format!("{parent}/{index:05}")).collect();
    for chunk in names.chunks((500_000 / (size + 100)).max(1)) {
        let creates = chunk.iter().map(|path| Op::create(path, vec![b'x'; size]));
        client.transaction().ops(creates).commit().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_load_is_batched_and_lists_no_leaf_and_a_change_reads_only_what_changed() {
    let fixture = Fixture::in_memory().await;
    let (writer, (client, proxy)) = (fixture.client().await, fixture.proxied_client().await);
    fill(&writer, "/c", 5000, 100).await;
    let cache = start(&client, "/c").await;
    assert_eq!((cache.len(), proxy.count(Match::get_children())), (5001, 1));
    assert!(proxy.count(Match::any()) < 220, "{}", proxy.count(Match::any()));

    proxy.clear_log();
    put(&writer, "/c/new", "").await;
    cache.sync().await.unwrap();
    assert_eq!((proxy.count(Match::get_data()), proxy.count(Match::get_children())), (1, 0));

    proxy.clear_log();
    let writes = (0..5000).map(|index| Op::set_data(format!("/c/{:05}", index % 10), index.to_string()));
    writer.transaction().ops(writes).commit().await.unwrap();
    cache.sync().await.unwrap();
    assert_eq!(cache.get("/c/00009").unwrap().data, "4999");
    assert!(proxy.count(Match::get_data()) < 50, "{}", proxy.count(Match::get_data()));
}

#[tokio::test]
async fn large_values_are_sent_again_only_if_they_changed() {
    let fixture = Fixture::start().await;
    let (writer, (client, proxy)) = (fixture.client().await, fixture.proxied_client().await);
    fill(&writer, "/c", 6, 1_000_000).await;
    let cache = start(&client, "/c").await;
    let mut events = from_now(&cache);
    proxy.refuse();
    until(&mut events, "Stale").await;
    put(&writer, "/c/00003", vec![b'y'; 1_000_000]).await;
    proxy.clear_log();
    proxy.heal();
    assert_eq!(until(&mut events, "InStep").await.len(), 2);
    assert_eq!(proxy.count(Match::get_data().path_contains("/c/0000")), 1);
    assert_eq!(nodes(&cache.snapshot()), on_server(&writer, "/c").await);
}

#[tokio::test]
async fn a_names_only_cache_stops_fetching_values_once_they_are_large() {
    let fixture = Fixture::start().await;
    let (writer, (client, proxy)) = (fixture.client().await, fixture.proxied_client().await);
    fill(&writer, "/c", 300, 10_000).await;
    let cache = Cache::builder(&client, "/c").names_only().start().await.unwrap();
    assert_eq!(cache.len(), 301);
    assert!(proxy.count(Match::op(OpCode::GetChildren2)) > 200);
    proxy.clear_log();
    put(&writer, "/c/00001", [b'y'; 20_000]).await;
    cache.sync().await.unwrap();
    assert_eq!(
        (cache.get("/c/00001").unwrap().stat.data_length, proxy.count(Match::get_data())),
        (20_000, 0)
    );
}

#[tokio::test]
async fn a_deep_tree_loads_and_goes() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let leaf = "/d".repeat(300);
    put(&client, &leaf, "deep").await;
    let cache = start(&client, "/d").await;
    assert_eq!((cache.len(), &cache.get(&leaf).unwrap().data[..]), (300, &b"deep"[..]));
    remove(&client, "/d").await;
    cache.sync().await.unwrap();
    assert!(cache.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_new_child_among_large_values_does_not_list_its_siblings() {
    let fixture = Fixture::in_memory().await;
    let (writer, (client, proxy)) = (fixture.client().await, fixture.proxied_client().await);
    fill(&writer, "/c", 20, 10_000).await;
    let cache = Cache::builder(&client, "/c").names_only().start().await.unwrap();
    proxy.clear_log();
    for index in 0..5 {
        put(&writer, &format!("/c/new-{index}"), [b'x'; 10_000]).await;
        cache.sync().await.unwrap();
    }
    assert_eq!(cache.get("/c").unwrap().stat.num_children, 25);
    assert_eq!(proxy.count(Match::get_children().path(fixture.server_path("/c"))), 0);
}
