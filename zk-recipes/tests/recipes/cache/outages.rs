use std::sync::atomic::Ordering;
use std::time::Duration;

use testkit::{Fixture, Match, SESSION_TIMEOUT, eventually};
use tokio::time::{Instant, sleep};
use zk_client::RetryPolicy;

use super::*;

#[tokio::test]
async fn after_a_reconnect_or_an_expiry_exactly_the_difference_is_published() {
    let fixture = Fixture::start().await;
    let writer = fixture.client().await;
    for expire in [false, true] {
        let (client, proxy) =
            fixture.proxied_client_with(|builder| builder.retry_policy(RetryPolicy::none())).await;
        remove(&writer, "/c").await;
        for path in ["/c/changed", "/c/gone/x", "/c/kept", "/c/remade"] {
            put(&writer, path, "1").await;
        }
        let cache = start(&client, "/c").await;
        let (mut events, mut asleep) = (from_now(&cache), from_now(&cache));
        proxy.refuse();
        assert_eq!(until(&mut events, "Stale").await.len(), 1);
        assert!(cache.is_stale() && cache.snapshot().stale_cause().is_some());
        assert_eq!(cache.len(), 6);
        if expire {
            assert_eq!(proxy.expire_sessions().await.unwrap(), 1);
        }
        put(&writer, "/c/changed", "2").await;
        remove(&writer, "/c/gone").await;
        remove(&writer, "/c/remade").await;
        put(&writer, "/c/remade", "2").await;
        put(&writer, "/c/kept/new", "2").await;
        proxy.heal();

        let mut expected = vec![
            "-/c/remade=1",
            "-/c/gone/x=1",
            "-/c/gone=",
            "~/c/changed=1>2",
            "+/c/kept/new=2",
            "+/c/remade=2",
            "InStep",
        ];
        assert_eq!(until(&mut events, "InStep").await, expected);
        assert!(!cache.is_stale());
        expected.insert(0, "Stale");
        assert_eq!(ready(&mut asleep), expected);
        put(&writer, "/c/kept", "3").await;
        assert_eq!(until(&mut events, "~/c/kept=1>3").await.len(), 1);
    }
}

#[tokio::test]
async fn a_connection_lost_at_any_step_of_the_load_only_delays_it() {
    let fixture = Fixture::start().await;
    let writer = fixture.client().await;
    put(&writer, "/c/a/x", "1").await;
    for lost in [Match::watch(), Match::get_data(), Match::get_children(), Match::get_children().nth(2)] {
        let (client, proxy) = fixture.proxied_client().await;
        let fault = proxy.lose_reply(lost);
        let cache = start(&client, "/c").await;
        assert!(fault.has_fired());
        assert_eq!(ready(&mut cache.subscribe()), ["+/c=", "+/c/a=", "+/c/a/x=1", "Loaded"]);
    }
}

#[tokio::test]
async fn a_wiped_ensemble_replaces_the_content() {
    let fixture = Fixture::dedicated().await;
    let client = fixture.client_with(|builder| builder.session_timeout(Duration::from_secs(3))).await;
    put(&client, "/c/a", "old").await;
    put(&client, "/c/b", "old").await;
    let cache = start(&client, "/c").await;
    let mut replay = Replay::new(&cache);
    replay.read(usize::MAX);
    fixture.restart_wiped().await;
    let writer = fixture.client().await;
    put(&writer, "/c/a", "new").await;
    let expected = on_server(&writer, "/c").await;
    soon(cache.wait_until(|snapshot| nodes(snapshot) == expected)).await.unwrap();
    replay.read(usize::MAX);
    assert!(replay.shows(&expected));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_cut_off_but_answers_pings_does_not_keep_the_cache_fresh() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let client = fixture
        .client_with(|builder| builder.session_timeout(Duration::from_secs(6)).quorum_check(true))
        .await;
    put(&client, "/c", "1").await;
    let cache = start(&client, "/c").await;
    let mut events = from_now(&cache);
    let member = fixture.cluster().member_of(client.session_id().unwrap()).unwrap();
    member.cut_off();
    let cut = Instant::now();
    assert_eq!(until(&mut events, "Stale").await.len(), 1);
    assert!(cut.elapsed() < client.session_timeout() * 2 / 5, "{:?}", cut.elapsed());
    put(&fixture.client().await, "/c", "2").await;
    soon(cache.wait_until(|snapshot| !snapshot.is_stale() && snapshot.get("/c").unwrap().data == "2"))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn by_default_a_member_that_is_cut_off_keeps_the_cache_fresh_only_up_to_the_sync_limit() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let client = fixture.client().await;
    put(&client, "/c", "1").await;
    let cache = start(&client, "/c").await;
    let mut events = from_now(&cache);
    fixture.cluster().member_of(client.session_id().unwrap()).unwrap().cut_off();
    let cut = Instant::now();
    assert_eq!(until(&mut events, "Stale").await.len(), 1);
    assert!(cut.elapsed() <= Duration::from_millis(10_200), "{:?}", cut.elapsed());
    put(&fixture.client().await, "/c", "2").await;
    soon(cache.wait_until(|snapshot| !snapshot.is_stale() && snapshot.get("/c").unwrap().data == "2"))
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn by_default_sync_does_not_trust_a_member_that_is_cut_off() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let cluster = fixture.cluster();
    let client = fixture.client().await;
    let cache = start(&client, "/c").await;
    let member = cluster.member_of(client.session_id().unwrap()).unwrap();
    let other = cluster.members().iter().find(|other| other.index() != member.index()).unwrap();
    member.cut_off();
    let writer = fixture
        .client_with(|builder| builder.connect_string(other.connect_string() + fixture.chroot()))
        .await;
    put(&writer, "/c", "1").await;
    assert!(cache.is_empty());
    cache.sync().await.unwrap();
    assert_eq!(cache.get("/c").unwrap().data, "1");
}

#[tokio::test(start_paused = true)]
async fn by_default_a_silent_server_makes_the_cache_stale_within_the_session_timeout() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let cache = start(&client, "/c").await;
    let mut events = from_now(&cache);
    proxy.silence();
    let began = Instant::now();
    assert_eq!(until(&mut events, "Stale").await.len(), 1);
    assert!(began.elapsed() < SESSION_TIMEOUT, "{:?}", began.elapsed());
}

#[tokio::test]
async fn a_server_whose_watch_manager_has_no_persistent_watches_is_named() {
    let fixture = Fixture::with_settings(&[testkit::Setting::WatchManagerOptimized]).await;
    let client = fixture.client().await;
    let in_background = Cache::builder(&client, "/c").start_in_background().unwrap();
    let errors = [
        Cache::builder(&client, "/c").start().await.unwrap_err(),
        soon(in_background.loaded()).await.unwrap_err(),
        zk_recipes::Config::<u32>::subscribe(&client, "/c", zk_recipes::format::Text).await.unwrap_err(),
    ];
    for error in errors {
        assert!(error.to_string().contains("WatchManagerOptimized") && !error.is_transient(), "{error}");
    }
    assert!(in_background.is_stale());
}

#[tokio::test(start_paused = true)]
async fn sync_shows_the_writes_of_other_clients_on_a_member_that_lags() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let cluster = fixture.cluster();
    let leader = cluster.leader().unwrap();
    let follower = cluster.members().iter().find(|member| member.index() != leader.index()).unwrap();
    let on = |hosts: String| fixture.client_with(|builder| builder.connect_string(hosts + fixture.chroot()));
    let (client, writer) = (on(follower.connect_string()).await, on(leader.connect_string()).await);
    let cache = start(&client, "/c").await;
    follower.lag();
    put(&writer, "/c", "1").await;
    assert!(cache.is_empty());
    cache.sync().await.unwrap();
    assert_eq!(cache.get("/c").unwrap().data, "1");
}

#[tokio::test(start_paused = true)]
async fn a_read_only_server_gives_a_loaded_cache_that_is_stale() {
    let fixture = Fixture::in_memory().await;
    put(&fixture.client().await, "/c", "1").await;
    fixture.cluster().set_read_only(true);
    let client = fixture.client_with(|builder| builder.can_be_read_only(true)).await;
    let cache = start(&client, "/c").await;
    let mut events = cache.subscribe();
    assert_eq!(ready(&mut events), ["+/c=1", "Loaded", "Stale"]);
    fixture.cluster().set_read_only(false);
    assert_eq!(until(&mut events, "InStep").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cache_is_stale_at_the_first_look_after_a_process_pause() {
    pause_the_process(true).await;
}

#[tokio::test(start_paused = true)]
async fn by_default_a_cache_is_stale_at_the_first_look_after_a_process_pause() {
    pause_the_process(false).await;
}

async fn pause_the_process(quorum_check: bool) {
    let fixture = Fixture::in_memory().await;
    let cache = start(&fixture.client_with(|builder| builder.quorum_check(quorum_check)).await, "/c").await;
    sleep(SESSION_TIMEOUT * 5).await;
    assert_eq!(ready(&mut cache.subscribe()), ["Loaded"]);
    // The first poll moves the clock; no other task has run since.
    let _ = tokio::time::advance(SESSION_TIMEOUT).now_or_never();
    assert!(cache.is_stale());
    eventually("the cache is in sync", async || !cache.is_stale()).await;
}

#[tokio::test(start_paused = true)]
async fn without_a_server_start_fails_in_time_and_a_background_start_keeps_trying() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    put(&client, "/c", "1").await;
    fixture.stop();
    let (began, patience) = (Instant::now(), Duration::from_secs(2));
    let hasty = client.with_deadline(began + patience);
    let error = Cache::builder(&hasty, "/c").start().await.unwrap_err();
    assert_eq!((error.code(), began.elapsed()), (Some(ErrorCode::ConnectionLoss), patience));

    let cache = Cache::builder(&hasty, "/c").start_in_background().unwrap();
    let mut events = cache.subscribe();
    sleep(SESSION_TIMEOUT * 20).await;
    assert!(cache.is_stale() && ready(&mut events).is_empty());
    fixture.restart().await;
    assert_eq!(until(&mut events, "Loaded").await, ["+/c=1", "Loaded"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_without_persistent_watches_is_an_error_and_is_not_asked_again() {
    let fixture = Fixture::in_memory().await;
    let (client, faults) = relay::client(&fixture, false).await;
    faults.no_add_watch.store(true, Ordering::Relaxed);
    for _ in 0..2 {
        let error = Cache::builder(&client, "/c").start().await.unwrap_err();
        assert_eq!(error.code(), Some(ErrorCode::Unimplemented), "{error}");
    }
    sleep(SESSION_TIMEOUT).await;
    assert_eq!(client.status().connections, 2);
}

#[tokio::test(start_paused = true)]
async fn a_read_that_outlasts_its_deadline_on_a_live_connection_makes_the_cache_stale() {
    trickle_a_large_value(true).await;
}

#[tokio::test(start_paused = true)]
async fn by_default_a_read_that_outlasts_its_deadline_on_a_live_connection_makes_the_cache_stale() {
    trickle_a_large_value(false).await;
}

async fn trickle_a_large_value(quorum_check: bool) {
    let fixture = Fixture::in_memory().await;
    let ((client, faults), writer) = (relay::client(&fixture, quorum_check).await, fixture.client().await);
    let cache = start(&client, "/c").await;
    let mut events = from_now(&cache);
    faults.trickle.store(true, Ordering::Relaxed);
    put(&writer, "/c", [b'x'; 100_000]).await;
    assert_eq!(until(&mut events, "Stale").await.len(), 1);
    for _ in 0..8 {
        // Other calls keep the session alive while its heartbeat waits behind the reply.
        tokio::spawn(client.check_exists().for_path("/"));
        sleep(SESSION_TIMEOUT / 4).await;
        assert!(cache.is_stale());
    }
    faults.trickle.store(false, Ordering::Relaxed);
    assert_eq!(until(&mut events, "InStep").await.len(), 2);
    assert_eq!((cache.get("/c").unwrap().data.len(), client.status().connections), (100_000, 1));
}

#[tokio::test(start_paused = true)]
async fn a_read_that_holds_up_the_heartbeat_is_finished_and_not_begun_again() {
    trickle_a_small_value(true).await;
}

#[tokio::test(start_paused = true)]
async fn by_default_a_read_that_holds_up_the_heartbeat_is_finished_and_not_begun_again() {
    trickle_a_small_value(false).await;
}

async fn trickle_a_small_value(quorum_check: bool) {
    let fixture = Fixture::in_memory().await;
    let ((client, faults), writer) = (relay::client(&fixture, quorum_check).await, fixture.client().await);
    let cache = Cache::builder(&client, "/c").recheck_interval(Duration::MAX).start().await.unwrap();
    sleep(SESSION_TIMEOUT).await;
    let mut events = from_now(&cache);
    faults.trickle.store(true, Ordering::Relaxed);
    fixture.cluster().reset_request_counts();
    // It takes 24 s: longer than the lease has left, shorter than the session.
    writer.create().for_path("/c", [b'x'; 6000]).await.unwrap();
    let seen = until(&mut events, "InStep").await;
    assert_eq!((seen.len(), &*seen[0]), (3, "Stale"));
    assert_eq!(fixture.cluster().request_count(testkit::OpCode::GetData), 1);
}

#[tokio::test(start_paused = true)]
async fn a_cache_outlives_the_deadline_and_the_session_of_the_view_that_started_it() {
    let fixture = Fixture::in_memory().await;
    let (writer, (client, proxy)) = (fixture.client().await, fixture.proxied_client().await);
    let hasty = start(&client.with_deadline(Instant::now() + SESSION_TIMEOUT), "/c").await;
    let bound = start(&client.in_session(client.session_id().unwrap()), "/c").await;
    // The caches alone keep the client open.
    drop(client);
    proxy.expire_sessions().await.unwrap();
    sleep(SESSION_TIMEOUT * 2).await;
    put(&writer, "/c", "1").await;
    for cache in [hasty, bound] {
        cache.sync().await.unwrap();
        assert_eq!(paths(&cache), ["/c"]);
    }
}
