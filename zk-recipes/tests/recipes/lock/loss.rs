//! The holder knows first.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use testkit::{FaultProxy, Fixture, Match, OpCode, Request, SESSION_TIMEOUT, eventually, soon};
use tokio::runtime::{Handle, Runtime};
use tokio::time::{Instant, sleep, sleep_until};
use zk_client::{Client, ErrorKind};
use zk_recipes::{InterProcessMutex, Lock, LockGuard, LockLost};
use zk_testserver::{ApacheEnsemble, ApacheServer};

use super::{KINDS, PATH, Waiter, for_each_kind, is_busy, mutex, take};

const SHORT_SESSION: Duration = Duration::from_secs(3);

async fn assert_knows_first<K: 'static>(lock: &Lock<K>, rival: &Lock<K>, fault: impl FnOnce(&LockGuard<K>)) {
    let guard = take(lock).await;
    let (lease, token, waiter) = (guard.lease(), guard.cancellation_token(), rival.acquire());
    fault(&guard);
    let rival = soon(waiter).await.unwrap();
    assert!(!lease.is_held() && token.is_cancelled() && rival.is_held(), "{lock:?}");
    assert!(lease.lost().now_or_never().is_some());
    assert_eq!(lease.lease_remaining(), Duration::ZERO);
}

#[tokio::test]
async fn a_holder_that_is_cut_off_stops_before_a_rival_starts() {
    let faults: [fn(&FaultProxy); 3] =
        [FaultProxy::silence, FaultProxy::lose_all_requests, FaultProxy::refuse];
    let with_fault = |fault: fn(&FaultProxy)| {
        for_each_kind(async move |kind, fixture: Fixture| {
            let rival = kind.rival(&fixture.client().await);
            let (client, proxy) =
                fixture.proxied_client_with(|builder| builder.session_timeout(SHORT_SESSION)).await;
            assert_knows_first(&kind.lock(&client), &rival, |_| fault(&proxy)).await;
        })
    };
    futures::future::join_all(faults.map(with_fault)).await;
}

#[tokio::test(start_paused = true)]
async fn a_holder_on_a_member_without_quorum_stops_before_a_rival_starts() {
    for (kind, victim) in KINDS.into_iter().flat_map(|kind| (0..3).map(move |victim| (kind, victim))) {
        let fixture = Fixture::in_memory_cluster(3).await;
        let members = fixture.cluster().members();
        let on = |member: usize| members[member % 3].connect_string() + fixture.chroot();
        let client = fixture.client_with(|builder| builder.connect_string(on(victim))).await;
        let other = fixture.client_with(|builder| builder.connect_string(on(victim + 1))).await;
        assert_knows_first(&kind.lock(&client), &kind.rival(&other), |_| members[victim].cut_off()).await;
    }
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn a_holder_on_an_isolated_apache_member_stops_before_a_rival_starts() {
    let ensemble = ApacheEnsemble::start().await.unwrap();
    let (victim, leader) = (ensemble.follower().await.unwrap(), ensemble.leader().await.unwrap());
    let on = |member: usize| Client::builder().connect_string(ensemble.members()[member].connect_string());
    let client = on(victim).session_timeout(SHORT_SESSION).connect().await.unwrap();
    let other = on(leader).connect().await.unwrap();
    assert_knows_first(&mutex(&client), &mutex(&other), |_| ensemble.isolate(victim).unwrap()).await;
}

/// `client` is idle on a follower that no longer reports it, and goes on to ask for a free lock. `flicker` lets
/// that one request through and back.
async fn assert_one_exchange_grants_nothing(client: &Client, other: &Client, flicker: impl AsyncFnOnce()) {
    sleep(client.session_timeout() * 2 / 3).await;
    let late = tokio::spawn(mutex(client).acquire());
    flicker().await;
    assert_eq!(other.get_children().for_path(PATH).await.unwrap().len(), 1);
    let rival = soon(mutex(other).acquire()).await.unwrap();
    let late = late.now_or_never().and_then(|acquired| acquired.unwrap().ok());
    assert!(rival.is_held() && !late.is_some_and(|guard| guard.is_held()));
}

#[tokio::test(start_paused = true)]
async fn a_commit_without_the_followers_report_grants_nothing() {
    let fixture = Fixture::in_memory_cluster(3).await;
    let members = fixture.cluster().members();
    let on = |member: usize| members[member].connect_string() + fixture.chroot();
    let client =
        fixture.client_with(|builder| builder.connect_string(on(0)).session_timeout(SHORT_SESSION)).await;
    let other = fixture.client_with(|builder| builder.connect_string(on(1))).await;
    other.create().creating_parents_if_needed().for_path(PATH, "").await.unwrap();
    members[0].cut_off();
    assert_one_exchange_grants_nothing(&client, &other, async || {
        eventually("the create", async || members[0].flicker()).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Apache ZooKeeper"]
async fn a_commit_without_an_apache_followers_report_grants_nothing() {
    let ensemble = ApacheServer::builder().config("syncLimit", 200).start_ensemble().await.unwrap();
    let (victim, leader) = (ensemble.follower().await.unwrap(), ensemble.leader().await.unwrap());
    let on = |member: usize| Client::builder().connect_string(ensemble.members()[member].connect_string());
    let other = on(leader).connect().await.unwrap();
    other.create().creating_parents_if_needed().for_path(PATH, "").await.unwrap();
    let client = on(victim).session_timeout(SHORT_SESSION * 4).connect().await.unwrap();
    ensemble.hold(leader, victim).unwrap();
    assert_one_exchange_grants_nothing(&client, &other, async || {
        eventually("the commit", async || !other.get_children().for_path(PATH).await.unwrap().is_empty())
            .await;
        ensemble.hold(victim, leader).unwrap();
        ensemble.release(leader, victim).unwrap();
    })
    .await;
}

#[tokio::test]
async fn the_first_check_after_a_process_pause_says_lost() {
    let fixture = Fixture::start().await;
    let builder = fixture.builder().session_timeout(SHORT_SESSION);
    // The session runs on a runtime of its own, whose only thread is then put to sleep.
    let paused = tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let client = builder.runtime(Handle::current()).connect().await.unwrap();
            let guard = take(&mutex(&client)).await;
            let lease = guard.lease();
            let section = guard.run(async |lease| {
                std::thread::sleep(SHORT_SESSION);
                assert!(!lease.is_held());
                tokio::task::yield_now().await;
                unreachable!("the section went on without the lock");
            });
            (section.await.unwrap_err().lock_lost(), lease.is_held())
        })
    });
    assert_eq!(paused.await.unwrap(), (Some(LockLost::LeaseRanOut), false));
}

#[tokio::test]
async fn a_holder_is_told_that_an_operator_deleted_its_node() {
    for_each_kind(async |kind, fixture| {
        let (client, operator) = (fixture.client().await, fixture.client().await);
        let guard = take(&kind.lock(&client)).await;
        operator.delete().for_path(guard.node_paths().last().unwrap()).await.unwrap();
        assert_eq!(soon(guard.lost()).await, LockLost::NodeDeleted);
        assert!(!guard.is_held() && guard.cancellation_token().is_cancelled());
        let refused = guard.transaction().create("/written", "").commit().await.unwrap_err();
        assert_eq!(*refused.kind(), ErrorKind::RequiredNodeGone);
        assert_eq!(guard.release().await.unwrap_err().lock_lost(), Some(LockLost::NodeDeleted));
        fixture.assert_no_leaks().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_nobody_awaits_notices_a_delete_within_a_second() {
    let fixture = Fixture::in_memory().await;
    let (client, operator) = (fixture.client().await, fixture.client().await);
    for (kind, held_for) in KINDS.into_iter().flat_map(|kind| [0, 199, 5000].map(|held_for| (kind, held_for)))
    {
        let guard = take(&kind.lock(&client)).await;
        sleep(Duration::from_millis(held_for)).await;
        operator.delete().for_path(guard.node_path()).await.unwrap();
        sleep(Duration::from_millis(250)).await;
        assert!(!guard.is_held(), "{kind:?}");
    }
}

/// Takes `count` locks at once, of which only some get their watches in the first second.
async fn take_many(client: &Client, count: usize) -> Vec<LockGuard> {
    let acquire = |key| InterProcessMutex::new(client, format!("/{key}")).unwrap().acquire();
    futures::future::try_join_all((0..count).map(acquire)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn thousands_of_holders_get_their_watches_by_steps_and_notice_a_delete_meanwhile() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let operator = fixture.client().await;
    let mut guards = take_many(&client.using_namespace("many").unwrap(), 4000).await;
    let operator = operator.using_namespace("many").unwrap();
    let is_watch = |request: &Request| matches!(request, Request::GetData { watch: true, .. });
    for checks in [5, 10] {
        let deleted = guards.pop().unwrap();
        let revoked = guards.pop().unwrap();
        operator.delete().for_path(deleted.node_path()).await.unwrap();
        operator.set_data().for_path(revoked.node_path(), "__REVOKE__").await.unwrap();
        sleep(Duration::from_millis(510)).await;
        assert!(!deleted.is_held() && revoked.is_revoke_requested());
        assert!(proxy.count(Match::any().and(is_watch)) <= checks * 256 + 4);
    }
    assert!(guards.iter().all(|guard| guard.is_held()));
}

/// Makes a round trip take 50 ms, and lets the client measure that.
async fn move_far_away(client: &Client, proxy: &FaultProxy) {
    proxy.delay(Duration::from_millis(25));
    for _ in 0..2 {
        client.check_exists().for_path("/").await.unwrap();
    }
    proxy.clear_log();
}

#[tokio::test(start_paused = true)]
async fn thousands_of_holders_far_from_the_server_notice_a_delete_within_a_second() {
    for holders in [1000, 10_000] {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = fixture.proxied_client().await;
        let operator = fixture.client().await;
        let mut guards = take_many(&client, holders).await;
        move_far_away(&client, &proxy).await;
        let all_watched = Instant::now() + Duration::from_secs(5);
        for _ in 0..6 {
            let guard = guards.pop().unwrap();
            operator.delete().for_path(guard.node_path()).await.unwrap();
            let deleted_at = Instant::now();
            assert_eq!(guard.lost().await, LockLost::NodeDeleted);
            assert!(deleted_at.elapsed() < Duration::from_secs(1), "{:?}", deleted_at.elapsed());
        }
        sleep_until(all_watched).await;
        assert!(proxy.traffic().requests <= holders as u64 * 11 / 10, "{:?}", proxy.traffic());
        assert_eq!(fixture.watches().await.len(), guards.len());
    }
}

#[tokio::test(start_paused = true)]
async fn holders_whose_reads_cannot_share_requests_get_their_watches_at_once() {
    const HOLDERS: usize = 1500;
    for (read_batching, identity_size) in [(false, 10), (true, 1000)] {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = fixture
            .proxied_client_with(|builder| {
                builder.read_batching(read_batching).identity("x".repeat(identity_size))
            })
            .await;
        let _guards = take_many(&client, HOLDERS).await;
        move_far_away(&client, &proxy).await;
        sleep(Duration::from_secs(1)).await;
        assert!(proxy.traffic().requests <= HOLDERS as u64 + 5, "{:?}", proxy.traffic());
        assert_eq!(proxy.total(OpCode::MultiRead), 0);
        assert_eq!(fixture.watches().await.len(), HOLDERS);
    }
}

#[tokio::test(start_paused = true)]
async fn no_probe_is_sent_while_the_last_is_unanswered() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let _guards = take_many(&client, 4000).await;
    proxy.clear_log();
    proxy.delay(Duration::from_secs(1));
    sleep(Duration::from_secs(10)).await;
    let mut probed = 0;
    for seen in proxy.requests() {
        if let Request::MultiRead(reads) = &*seen.request {
            probed += reads.len();
        }
    }
    assert!((1..4000).contains(&probed), "{probed}");
}

#[test]
fn a_holder_without_a_watch_is_told_when_its_clients_runtime_shuts_down() {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    let (_fixture, guard) = runtime.block_on(async {
        let fixture = Fixture::in_memory().await;
        let guard = take(&mutex(&fixture.client().await)).await;
        (fixture, guard)
    });
    let token = guard.cancellation_token();
    drop(runtime);
    assert!(token.is_cancelled() && !guard.is_held());
}

#[tokio::test]
async fn a_section_too_short_to_be_watched_still_reports_a_deleted_node() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let section = mutex(&client).with_lock(async |lease| client.delete().for_path(lease.node_path()).await);
    assert_eq!(section.await.unwrap_err().lock_lost(), Some(LockLost::NodeDeleted));
}

#[tokio::test(start_paused = true)]
async fn a_section_that_ends_in_the_poll_in_which_the_lease_does_is_an_error() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let section = mutex(&client).with_lock(async |lease| {
        proxy.silence();
        // Moves the clock with no await in between, as a pause does.
        let _ = tokio::time::advance(lease.lease_remaining()).now_or_never();
    });
    assert_eq!(section.await.unwrap_err().lock_lost(), Some(LockLost::LeaseRanOut));
}

#[tokio::test(start_paused = true)]
async fn a_section_that_ended_in_time_succeeds_although_its_release_is_held_up() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let started = Instant::now();
    assert_eq!(mutex(&client).with_lock(async |_| (proxy.silence(), 7).1).await.unwrap(), 7);
    assert!(started.elapsed() < SESSION_TIMEOUT);
    proxy.heal();
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_section_is_dropped_when_its_session_expires() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let witness = Arc::new(());
    let (guard, inside) = (take(&mutex(&client)).await, witness.clone());
    let section = tokio::spawn(guard.run(|_| async move { (pending::<()>().await, inside) }));
    proxy.expire_sessions().await.unwrap();
    assert_eq!(soon(section).await.unwrap().unwrap_err().lock_lost(), Some(LockLost::SessionLost));
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[tokio::test]
async fn closing_ends_guards_before_their_nodes_go_and_fails_waiters() {
    for_each_kind(async |kind, fixture| {
        let (client, proxy) = fixture.proxied_client().await;
        let guard = take(&kind.lock(&client)).await;
        let waiter = Waiter::queue(&kind.rival(&client)).await;
        let close = proxy.hold_request(Match::op(testkit::OpCode::CloseSession));
        let closing = tokio::spawn(async move { client.close().await });
        soon(close.fired()).await;
        assert_eq!(guard.lost().now_or_never(), Some(LockLost::Closed));
        close.release();
        closing.await.unwrap();
        assert!(soon(waiter.task).await.unwrap().unwrap_err().client_error().unwrap().is_closed());
    })
    .await;
}

#[tokio::test]
async fn a_reconnect_inside_the_lease_loses_nothing() {
    for_each_kind(async |kind, fixture| {
        let (client, proxy) = fixture.proxied_client().await;
        let guard = take(&kind.lock(&client)).await;
        let waiter = Waiter::queue(&kind.rival(&client)).await;
        proxy.cut();
        eventually("a new connection", async || client.status().connections > 1).await;
        guard.transaction().create("/written", "").commit().await.unwrap();
        assert!(guard.is_held());
        assert!(client.check_exists().for_path(&waiter.node).await.unwrap().is_some());
        guard.release().await.unwrap();
        drop(waiter.granted().await);
        fixture.assert_no_leaks().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_ran_out_is_final_for_the_holder_and_costs_a_waiter_nothing() {
    for kind in KINDS {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = fixture.proxied_client().await;
        let guard = take(&kind.lock(&client)).await;
        let waiter = Waiter::queue(&kind.rival(&client)).await;
        sleep(SESSION_TIMEOUT).await;
        proxy.silence();
        assert_eq!(guard.lost().await, LockLost::LeaseRanOut);
        proxy.heal();
        sleep(SESSION_TIMEOUT * 2).await;

        assert_eq!(client.session_id(), Some(guard.session_id()), "the session lives on");
        assert!(!guard.is_held() && !waiter.task.is_finished());
        assert!(is_busy(&kind.rival(&fixture.client().await)).await, "the node stays until the guard goes");
        assert!(fixture.ephemerals().await.contains(&waiter.node));
        drop(guard);
        assert!(waiter.granted().await.is_held());
    }
}

#[tokio::test]
async fn tokens_grow_across_a_directory_that_was_deleted_and_made_again() {
    let fixture = Fixture::start().await;
    let (client, operator) = (fixture.client().await, fixture.client().await);
    let stale = take(&mutex(&client)).await;
    operator.delete().deleting_children_if_needed().for_path(PATH).await.unwrap();
    let usurper = take(&mutex(&operator)).await;
    assert!(usurper.node_path().ends_with("0000000000") && usurper.fencing_token() > stale.fencing_token());

    // What the client knew of the old directory says nothing about the new one.
    let waiter = Waiter::queue(&mutex(&client)).await;
    drop(stale);
    waiter.assert_waits().await;
    drop(usurper);
    drop(waiter.granted().await);
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_released_holders_transaction_never_commits_after_the_next_holder_starts() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    for is_built_while_held in [true, false] {
        let guard = take(&mutex(&client)).await;
        let (lease, waiter) = (guard.lease(), Waiter::queue(&mutex(&client)).await);
        let early = is_built_while_held.then(|| lease.transaction());
        let lost = proxy.lose_request(Match::delete());
        drop(guard);
        soon(lost).await;
        let next = waiter.granted().await;
        let stale = early.unwrap_or_else(|| lease.transaction()).create("/stale", "").commit().await;
        assert_eq!(*stale.unwrap_err().kind(), ErrorKind::RequiredNodeGone);
        next.release().await.unwrap();
        fixture.assert_no_leaks().await;
    }
}

/// Runs `future` on a runtime of its own, which then stands still.
async fn on_another_runtime<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> (T, Runtime) {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        (runtime.block_on(future), runtime)
    };
    tokio::task::spawn_blocking(run).await.unwrap()
}

#[tokio::test]
async fn a_lock_does_not_depend_on_the_runtime_that_acquired_it() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let (guard, idle) = on_another_runtime(mutex(&client).acquire()).await;
    let waiter = Waiter::queue(&mutex(&client)).await;
    waiter.assert_waits().await;
    drop(guard.unwrap());
    let next = waiter.granted().await;
    idle.shutdown_background();
    next.release().await.unwrap();
}

#[tokio::test]
async fn a_guard_is_lost_when_its_clients_runtime_goes_away() {
    let fixture = Fixture::start().await;
    let builder = fixture.builder();
    let (guard, runtime) = on_another_runtime(async {
        take(&mutex(&builder.runtime(Handle::current()).connect().await.unwrap())).await
    })
    .await;
    assert!(guard.is_held());
    tokio::task::spawn_blocking(|| drop(runtime)).await.unwrap();
    assert!(!guard.is_held() && guard.lost().now_or_never().is_some());
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn each_loss_is_counted_once_and_a_waiters_lost_node_is_none() {
    let recorder = metrics_util::debugging::DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let mut series = crate::telemetry::Series::of(&recorder);
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    // The first hold is too short to be watched, so only its release finds the loss.
    for (losses, held_for) in [(1.0, Duration::ZERO), (2.0, Duration::from_secs(1))] {
        let guard = take(&mutex(&client)).await;
        client.delete().for_path(guard.node_path()).await.unwrap();
        if !held_for.is_zero() {
            sleep(held_for).await;
        }
        assert!(guard.release().await.is_err());
        assert_eq!(series.read()["lock_losses_total node_deleted"], losses);
    }

    let guard = take(&mutex(&client)).await;
    let waiter = Waiter::queue(&mutex(&client)).await;
    client.delete().for_path(&waiter.node).await.unwrap();
    waiter.assert_waits().await;
    assert_eq!((series.read()["lock_holders mutex"], series.read()["lock_waiters mutex"]), (1.0, 1.0));
    drop(guard);
    drop(waiter.granted().await);
    assert_eq!((series.read()["lock_holders mutex"], series.read()["lock_waiters mutex"]), (0.0, 0.0));
    assert_eq!(series.read()["lock_losses_total node_deleted"], 2.0);
}
