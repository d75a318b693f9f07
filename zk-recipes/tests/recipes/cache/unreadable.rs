use std::time::Duration;

use testkit::Fixture;
use zk_client::ErrorKind;

use super::*;

#[tokio::test]
async fn an_unreadable_node_is_reported_and_appears_with_the_right_credentials() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/c/open", "1").await;
    put(&client, "/c/secret/x", "2").await;
    client.set_acl().for_path("/c/secret", [Acl::digest(Perms::ALL, "user", "password")]).await.unwrap();
    let cache = start(&client, "/c").await;
    let mut events = cache.subscribe();
    assert_eq!(ready(&mut events), ["+/c=", "+/c/open=1", "?/c/secret", "Loaded"]);
    assert_eq!(cache.snapshot().unreadable().next().unwrap().1.code(), Some(ErrorCode::NoAuth));
    let error = Cache::builder(&client, "/c/secret").start().await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::NoAuth));

    client.add_auth("digest", "user:password").await.unwrap();
    assert_eq!(until(&mut events, "InStep").await, ["Stale", "+/c/secret=", "+/c/secret/x=2", "InStep"]);
    assert_eq!(cache.snapshot().unreadable().count(), 0);
}

#[tokio::test]
async fn rechecks_find_what_servers_report_to_no_watch() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/c/a/x", "1").await;
    put(&client, "/c/large", [b'x'; 10_000]).await;
    let cache =
        Cache::builder(&client, "/c").recheck_interval(Duration::from_millis(20)).start().await.unwrap();
    let mut events = from_now(&cache);
    set_readable(&client, "/c/a", false).await;
    assert_eq!(until(&mut events, "?/c/a").await, ["-/c/a/x=1", "-/c/a=", "?/c/a"]);
    put(&client, "/c/a/x", "2").await;
    set_readable(&client, "/c/a", true).await;
    assert_eq!(until(&mut events, "+/c/a/x=2").await, ["+/c/a=", "+/c/a/x=2"]);

    client.create().with_acl(acl(false)).for_path("/c/born-unreadable", "").await.unwrap();
    assert_eq!(until(&mut events, "?/c/born-unreadable").await.len(), 1);
    client.delete().for_path("/c/born-unreadable").await.unwrap();
    soon(cache.wait_until(|snapshot| snapshot.unreadable().count() == 0)).await.unwrap();
    set_readable(&client, "/c/large", false).await;
    assert_eq!(until(&mut events, "?/c/large").await.len(), 2);
}

#[tokio::test(start_paused = true)]
async fn default_rechecks_come_round_to_every_node_of_a_large_cache() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client_with(|builder| builder.recheck_budget(1_000_000)).await;
    cost::fill(&client, "/c", 2500, 0).await;
    let cache = start(&client, "/c").await;
    for path in ["/c/02499", "/c/00000"] {
        set_readable(&client, path, false).await;
        soon(cache.wait_until(|snapshot| snapshot.get(path).is_none())).await.unwrap();
    }
}

#[tokio::test]
async fn a_listing_above_the_reply_limit_is_never_taken_for_a_whole_cache() {
    let fixture = Fixture::start().await;
    let (writer, client) =
        (fixture.client().await, fixture.client_with(|builder| builder.max_reply_size(1000)).await);
    put(&writer, "/c/other", "1").await;
    let cache = Cache::builder(&client, "/c").recheck_interval(Duration::MAX).start().await.unwrap();
    cost::fill(&writer, "/c/wide", 200, 0).await;
    let errors =
        [cache.refresh().await.unwrap_err(), Cache::builder(&client, "/c").start().await.unwrap_err()];
    for error in errors {
        let error = error.client_error().unwrap();
        assert!(
            matches!(error.kind(), ErrorKind::ReplyTooLarge { .. }) && error.path() == Some("/c/wide"),
            "{error}"
        );
    }
    put(&writer, "/c/other", "2").await;
    soon(cache.wait_until(|snapshot| snapshot.get("/c/other").unwrap().data == "2")).await.unwrap();
    assert!(cache.is_stale());
    remove(&writer, "/c/wide").await;
    cache.sync().await.unwrap();
    assert!(!cache.is_stale());
}

#[tokio::test(start_paused = true)]
async fn rechecks_get_past_a_queue_that_grows_as_fast_as_they_read() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    put(&client, "/c/settings", "1").await;
    cost::fill(&client, "/c/queue-0", 1100, 0).await;
    let interval = Duration::from_secs(10);
    let cache = Cache::builder(&client, "/c").recheck_interval(interval).start().await.unwrap();
    set_readable(&client, "/c/settings", false).await;
    tokio::time::sleep(interval / 2).await;
    for round in 1..=3 {
        remove(&client, &format!("/c/queue-{}", round - 1)).await;
        cost::fill(&client, &format!("/c/queue-{round}"), 1100, 0).await;
        tokio::time::sleep(interval).await;
    }
    assert_eq!(cache.get("/c/settings"), None);
}

#[tokio::test]
async fn sync_finds_what_changed_acls_have_hidden_from_a_small_cache() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/c/hidden", "1").await;
    put(&client, "/c/large", [b'x'; 10_000]).await;
    let cache = start(&client, "/c").await;
    for path in ["/c/hidden", "/c/large"] {
        set_readable(&client, path, false).await;
        client.set_data().for_path(path, "2").await.unwrap();
    }
    cache.sync().await.unwrap();
    assert_eq!((paths(&cache), cache.snapshot().unreadable().count()), (vec!["/c".to_owned()], 2));

    // One child goes and another comes, both unseen, so the number of children stays the same.
    client.delete().for_path("/c/hidden").await.unwrap();
    client.create().with_acl(acl(false)).for_path("/c/new", "3").await.unwrap();
    set_readable(&client, "/c/new", true).await;
    cache.sync().await.unwrap();
    assert_eq!(nodes(&cache.snapshot()), on_server(&client, "/c").await);
    assert_eq!(cache.get("/c/new").unwrap().data, "3");
}
