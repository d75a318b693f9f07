use testkit::{Fixture, Match, drop_at_pending, eventually};
use zk_client::{CreateMode, ErrorKind};
use zk_recipes::{NodeCache, PathChildrenCache, TreeCache};

use super::*;

#[tokio::test]
async fn a_subscriber_gets_what_is_there_and_then_each_change() {
    let fixture = Fixture::start().await;
    let (client, writer) = (fixture.client().await, fixture.client().await);
    put(&writer, "/c/a/x", "1").await;
    put(&writer, "/cousin", "").await;
    let cache = start(&client, "/c").await;
    assert_eq!((cache.len(), cache.is_stale()), (3, false));
    assert_eq!(cache.get("/c/a/x").unwrap().data, "1");

    let mut events = cache.subscribe();
    assert_eq!(ready(&mut events), ["+/c=", "+/c/a=", "+/c/a/x=1", "Loaded"]);
    put(&writer, "/c/a/x", "2").await;
    assert_eq!(until(&mut events, "~/c/a/x=1>2").await.len(), 1);
    put(&writer, "/c/a/x", "2").await;
    assert_eq!(until(&mut events, "~/c/a/x=2>2").await.len(), 1);
    put(&writer, "/c/b", "3").await;
    assert_eq!(until(&mut events, "+/c/b=3").await.len(), 1);
    remove(&writer, "/c/a").await;
    assert_eq!(until(&mut events, "-/c/a=").await, ["-/c/a/x=2", "-/c/a="]);
    cache.sync().await.unwrap();
    assert_eq!(nodes(&cache.snapshot()), on_server(&writer, "/c").await);
}

#[tokio::test]
async fn a_root_may_be_missing_and_come_and_go_and_is_never_created() {
    let fixture = Fixture::start().await;
    let (writer, (client, proxy)) = (fixture.client().await, fixture.proxied_client().await);
    let cache = start(&client, "/no/such/root").await;
    assert!(cache.is_empty() && !cache.is_stale());
    let mut events = from_now(&cache);
    for _ in 0..2 {
        put(&writer, "/no/such/root/a", "1").await;
        assert_eq!(until(&mut events, "+/no/such/root/a=1").await.len(), 2);
        remove(&writer, "/no").await;
        assert_eq!(until(&mut events, "-/no/such/root=").await.len(), 2);
    }
    assert_eq!(
        proxy.count(Match::create()) + proxy.count(Match::set_data()) + proxy.count(Match::delete()),
        0
    );
}

#[tokio::test]
async fn depth_filter_and_names_only_hold_for_the_load_and_for_changes() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let start_all = async || {
        let builder = || Cache::builder(&client, "/c");
        let builders = [
            builder().single_node(),
            builder().direct_children(),
            builder().max_depth(2).names_only(),
            builder().filter(|path| !path.ends_with("/a")),
        ];
        futures::future::try_join_all(builders.map(|builder| builder.start())).await.unwrap()
    };
    let early = start_all().await;
    for path in ["/c/a/b/c", "/c/z/a", "/c/z/y"] {
        put(&client, path, "data").await;
    }
    for caches in [early, start_all().await] {
        futures::future::try_join_all(caches.iter().map(Cache::sync)).await.unwrap();
        assert_eq!(paths(&caches[0]), ["/c"]);
        assert_eq!(caches[0].get("/c").unwrap().stat.num_children, 2);
        assert_eq!(paths(&caches[1]), ["/c", "/c/a", "/c/z"]);
        assert_eq!(paths(&caches[2]), ["/c", "/c/a", "/c/a/b", "/c/z", "/c/z/a", "/c/z/y"]);
        let node = caches[2].get("/c/z/y").unwrap();
        assert_eq!((node.data.len(), node.stat.data_length), (0, 4));
        assert_eq!(paths(&caches[3]), ["/c", "/c/z", "/c/z/y"]);
    }
}

#[tokio::test]
async fn children_are_sorted_and_exclude_descendants_and_lookalikes() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    for path in ["/a/b/c", "/a/b-1/c", "/a/b0", "/a/é", "/a-1/x", "/a0"] {
        put(&client, path, "").await;
    }
    let cache = start(&client, "/").await;
    let names = |parent| cache.children(parent).iter().map(|node| node.name().to_owned()).collect::<Vec<_>>();
    assert_eq!(names("/"), ["a", "a-1", "a0"]);
    assert_eq!(names("/a"), ["b", "b-1", "b0", "é"]);
    assert!(names("/a0").is_empty() && names("/none").is_empty());
}

#[tokio::test]
async fn a_snapshot_stays_fixed_and_a_slow_reader_gets_merged_changes() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/c/a", "0").await;
    let cache = start(&client, "/c").await;
    let (before, mut slow) = (cache.snapshot(), from_now(&cache));
    for round in 1..=20 {
        put(&client, "/c/passing", "").await;
        put(&client, "/c/a", round.to_string()).await;
        cache.sync().await.unwrap();
        assert_eq!(cache.get("/c/a").unwrap().data, round.to_string());
        remove(&client, "/c/passing").await;
    }
    cache.sync().await.unwrap();
    assert_eq!(before.get("/c/a").unwrap().data, "0");
    assert_eq!(ready(&mut slow), ["~/c/a=0>20"]);
}

#[tokio::test]
async fn a_node_replaced_in_one_transaction_is_deleted_and_created() {
    let fixture = Fixture::start().await;
    let (client, owner) = (fixture.client().await, fixture.client().await);
    put(&client, "/c/a", "same").await;
    let cache = start(&client, "/c").await;
    let mut events = from_now(&cache);
    let again = zk_client::Op::create("/c/a", "same").with_mode(CreateMode::Ephemeral);
    owner.transaction().delete("/c/a").op(again).commit().await.unwrap();
    assert_eq!(until(&mut events, "+/c/a=same").await, ["-/c/a=same", "+/c/a=same"]);
    assert_eq!(Some(cache.get("/c/a").unwrap().stat.ephemeral_owner), owner.session_id());
    owner.close().await;
    assert_eq!(until(&mut events, "-/c/a=same").await.len(), 1);
}

#[tokio::test]
async fn changes_between_any_two_reads_of_the_load_are_not_lost() {
    let fixture = Fixture::start().await;
    let writer = fixture.client().await;
    for held in [Match::get_data().nth(1), Match::get_children().nth(1), Match::get_data().nth(2)] {
        let (client, proxy) = fixture.proxied_client().await;
        remove(&writer, "/c").await;
        put(&writer, "/c/old/x", "1").await;
        put(&writer, "/c/kept", "1").await;
        let hold = proxy.hold_reply(held);
        let cache = Cache::builder(&client, "/c").start_in_background().unwrap();
        let mut replay = Replay::new(&cache);
        soon(hold.fired()).await;
        assert!(cache.is_stale() && cache.is_empty());
        remove(&writer, "/c/old").await;
        put(&writer, "/c/kept/y", "2").await;
        put(&writer, "/c/new/z", "2").await;
        hold.release();
        cache.sync().await.unwrap();
        replay.read(usize::MAX);
        let expected = on_server(&writer, "/c").await;
        assert_eq!(nodes(&cache.snapshot()), expected);
        assert!(replay.shows(&expected));
    }
}

#[tokio::test]
async fn the_views_show_a_node_its_children_or_its_tree() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/c/a/x", "1").await;
    let node = NodeCache::start(&client, "/c/a/x").await.unwrap();
    let children = PathChildrenCache::start(&client, "/c").await.unwrap();
    let tree = TreeCache::start(&client, "/c").await.unwrap();
    assert_eq!(node.current_data().unwrap().data, "1");
    assert_eq!((children.len(), children.current_data()), (1, vec![children.child("a").unwrap()]));
    assert_eq!(children.child("a/x"), None);
    assert_eq!(tree.current_children("/c/a").unwrap(), [tree.current_data("/c/a/x").unwrap()]);
    assert_eq!(tree.current_children("/c/none"), None);

    let mut events = children.subscribe();
    put(&client, "/c", "own data").await;
    put(&client, "/c/b", "2").await;
    assert_eq!(until(&mut events, "+/c/b=2").await, ["+/c/a=", "Loaded", "+/c/b=2"]);
}

#[tokio::test(start_paused = true)]
async fn a_view_gives_the_same_answers_as_the_cache_that_it_derefs_to() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    put(&client, "/c", "").await;
    let view = PathChildrenCache::start(&client, "/c").await.unwrap();
    let cache: &Cache = &view;
    assert!(view.is_empty() && cache.is_empty());
    put(&client, "/c/a", "1").await;
    view.sync().await.unwrap();
    assert_eq!((view.len(), cache.len()), (1, 1));
    assert_eq!(ready(&mut cache.subscribe()), ["+/c/a=1", "Loaded"]);
}

#[tokio::test]
async fn a_cache_that_is_dropped_or_loses_its_client_ends_its_streams_as_stale() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    put(&client, "/c", "1").await;
    let dropped = start(&client, "/c").await;
    let events = from_now(&dropped);
    drop(dropped);
    assert_eq!(soon(events.map(|event| describe(&event)).collect::<Vec<_>>()).await, ["Stale"]);
    fixture.assert_no_leaks().await;

    let cache = start(&client, "/c").await;
    let events = from_now(&cache);
    client.close().await;
    assert!(cache.is_stale());
    assert_eq!(soon(events.map(|event| describe(&event)).collect::<Vec<_>>()).await, ["Stale"]);
    assert_eq!(ready(&mut cache.subscribe()), ["+/c=1", "Loaded", "Stale"]);
    let errors = [
        cache.sync().await.unwrap_err(),
        cache.wait_until(Snapshot::is_empty).await.unwrap_err(),
        Cache::builder(&client, "/c").start().await.unwrap_err(),
    ];
    assert!(errors.iter().all(|error| error.client_error().unwrap().is_closed()), "{errors:?}");
}

#[tokio::test]
async fn a_filter_that_panics_stops_the_cache_as_stale() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let cache = Cache::builder(&client, "/c").filter(|_| panic!("a faulty filter")).start().await.unwrap();
    put(&client, "/c/a", "").await;
    eventually("the cache is stale", async || cache.is_stale()).await;
    assert_eq!(cache.sync().await.unwrap_err().to_string(), r#"cache "/c": the filter panicked"#);
    fixture.assert_no_leaks().await;
}

#[tokio::test(start_paused = true)]
async fn a_start_that_is_dropped_at_any_point_leaves_no_watch_or_task() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    put(&client, "/c/a/x", "").await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    proxy.delay(std::time::Duration::from_millis(5));
    let before = tasks();
    drop(drop_at_pending(1, Cache::builder(&client, "/c").start()).await);
    for millis in (0..).step_by(4) {
        let patience = std::time::Duration::from_millis(millis);
        let finished = tokio::time::timeout(patience, start(&client, "/c")).await.is_ok();
        client.sync().for_path("/").await.unwrap();
        fixture.assert_no_leaks().await;
        assert_eq!(tasks(), before);
        if finished {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn bad_settings_are_refused_and_data_stays_out_of_debug() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let error = Cache::builder(&client, "/c/").start().await.unwrap_err();
    assert!(matches!(error.client_error().unwrap().kind(), ErrorKind::InvalidPath(_)), "{error}");
    assert!(Cache::builder(&client, "/c").recheck_interval(Default::default()).start().await.is_err());
    put(&client, "/c", "hunter2").await;
    assert!(!format!("{:?}", start(&client, "/c").await.get("/c")).contains("hunter2"));
}
