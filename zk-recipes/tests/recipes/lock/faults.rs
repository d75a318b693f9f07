//! Waiters and releases under lost frames, outages and expiry.

use std::time::Duration;

use futures::poll;
use testkit::{Aftermath, Fixture, Match, SESSION_TIMEOUT, eventually, soon};
use tokio::time::{Instant, sleep};
use zk_client::{Client, CreateMode, ErrorKind, RetryPolicy};

use super::{A_WHILE, KINDS, Kind, PATH, Waiter, for_each_kind, is_busy, mutex, take};

/// Loses the `n`th frame of a free acquire, a contended one and their releases. Returns whether there was one.
async fn survives_a_lost_frame(
    kind: Kind,
    fixture: &Fixture,
    other: &Client,
    n: usize,
    is_reply: bool,
) -> bool {
    let rival = kind.rival(other);
    let quick = RetryPolicy::n_times(3, Duration::from_millis(1));
    let (client, proxy) = fixture.proxied_client_with(|builder| builder.retry_policy(quick)).await;
    let frame = Match::any().under(fixture.server_path("/")).nth(n);
    let fault = if is_reply { proxy.lose_reply(frame) } else { proxy.lose_request(frame) };
    let context = format!("{kind:?}, frame {n}, reply: {is_reply}");

    let guard = take(&kind.lock(&client)).await;
    let held = guard.node_paths().count();
    eventually(&context, async || fixture.ephemerals().await.len() == held).await;
    assert!(is_busy(&rival).await, "{context}");
    guard.release().await.expect(&context);

    let blocker = take(&rival).await;
    let waiter = tokio::spawn(kind.lock(&client).acquire());
    let has_queued = async || rival.participants().await.unwrap().iter().any(|one| !one.is_holder);
    eventually(&context, has_queued).await;
    sleep(Duration::from_millis(5)).await;
    assert!(!waiter.is_finished(), "{context}");
    blocker.release().await.unwrap();
    soon(waiter).await.unwrap().expect(&context).release().await.expect(&context);
    fixture.assert_no_leaks().await;
    client.close().await;
    fault.has_fired()
}

#[tokio::test]
async fn any_one_lost_request_or_reply_is_survived() {
    let losing = |is_reply| {
        for_each_kind(async move |kind, fixture: Fixture| {
            let (other, mut n) = (fixture.client().await, 1);
            while survives_a_lost_frame(kind, &fixture, &other, n, is_reply).await {
                n += 1;
            }
            assert!(n > 6, "{kind:?} sent only {n} requests");
        })
    };
    tokio::join!(losing(true), losing(false));
}

#[tokio::test]
async fn a_create_whose_reply_is_lost_keeps_its_one_node() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    client.create().creating_parents_if_needed().for_path(PATH, "").await.unwrap();
    let lost = proxy.lose_reply(Match::create());
    let guard = take(&mutex(&client)).await;
    assert!(lost.has_fired() && guard.node_path().ends_with("0000000000"));
    assert_eq!(fixture.ephemerals().await, [guard.node_path()]);
    let stat = client.check_exists().for_path(guard.node_path()).await.unwrap().unwrap();
    assert_eq!(guard.fencing_token(), stat.czxid);
}

#[tokio::test]
async fn a_lost_notification_only_delays_the_hand_over() {
    for_each_kind(async |kind, fixture| {
        let (client, proxy) = fixture.proxied_client().await;
        let guard = take(&kind.rival(&fixture.client().await)).await;
        let waiter = Waiter::queue(&kind.lock(&client)).await;
        let awaited =
            |path: &String| path.ends_with("/leases") || guard.node_paths().any(|node| node == path);
        eventually("the waiter watches", async || proxy.count(Match::watch()) > 0).await;
        eventually("the watch is set", async || fixture.watches().await.iter().any(awaited)).await;
        let lost = proxy.lose_notification(|_| true);
        drop(guard);
        drop(waiter.granted().await);
        soon(lost).await;
        fixture.assert_no_leaks().await;
    })
    .await;
}

#[tokio::test]
async fn a_waiter_whose_node_was_deleted_goes_to_the_back() {
    for_each_kind(async |kind, fixture| {
        let (client, operator) = (fixture.client().await, fixture.client().await);
        let guard = take(&kind.rival(&operator)).await;
        let waiter = Waiter::queue(&kind.lock(&client)).await;
        operator.delete().for_path(&waiter.node).await.unwrap();
        waiter.assert_waits().await;
        drop(guard);
        let granted = waiter.granted().await;
        for node in granted.node_paths() {
            assert!(client.check_exists().for_path(node).await.unwrap().is_some(), "{kind:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_waiter_deleted_together_with_the_holder_does_not_share_the_lock() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let operator = fixture.client().await;
    for is_away in [false, true, true, true] {
        let guard = take(&mutex(&operator)).await;
        let deleted = Waiter::queue(&mutex(&client)).await;
        let next = Waiter::queue(&mutex(&operator)).await;
        eventually("it watches", async || {
            fixture.watches().await.iter().filter(|at| **at == deleted.node).count() == 2
        })
        .await;
        if is_away {
            proxy.refuse();
        }
        operator.delete().for_path(&deleted.node).await.unwrap();
        drop(guard);
        let next = next.granted().await;
        proxy.heal();
        client.sync().for_path("/").await.unwrap();
        deleted.assert_waits().await;
        drop(next);
        deleted.granted().await.release().await.unwrap();
    }
}

#[tokio::test]
async fn a_waiter_whose_session_expires_queues_again() {
    for_each_kind(async |kind, fixture| {
        let (client, proxy) = fixture.proxied_client().await;
        let guard = take(&kind.rival(&fixture.client().await)).await;
        let (waiter, first_session) = (Waiter::queue(&kind.lock(&client)).await, client.session_id());
        proxy.expire_sessions().await.unwrap();
        waiter.assert_waits().await;
        drop(guard);
        let granted = waiter.granted().await;
        assert!(granted.is_held() && Some(granted.session_id()) != first_session);
        drop(granted);
        fixture.assert_no_leaks().await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_rides_out_an_outage_far_beyond_its_retries() {
    for kind in KINDS {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) =
            fixture.proxied_client_with(|builder| builder.retry_policy(RetryPolicy::none())).await;
        let guard = take(&kind.rival(&fixture.client().await)).await;
        let waiter = Waiter::queue(&kind.lock(&client.fail_fast())).await;
        sleep(A_WHILE).await;
        proxy.refuse();
        drop(guard);
        sleep(SESSION_TIMEOUT * 20).await;
        waiter.assert_waits().await;
        proxy.heal();
        assert!(waiter.granted().await.is_held());
    }
}

#[tokio::test(start_paused = true)]
async fn one_deadline_and_one_budget_bound_an_acquire_with_no_server() {
    for kind in KINDS {
        let fixture = Fixture::in_memory().await;
        let second = Duration::from_secs(1);
        let client = fixture
            .client_with(|builder| {
                builder.connection_timeout(second).retry_policy(RetryPolicy::n_times(3, second))
            })
            .await;
        fixture.stop();
        client.wait_for_status(|status| !status.is_connected()).await;

        let started = Instant::now();
        let error = kind.lock(&client).acquire_timeout(second * 2).await.unwrap_err();
        assert!(matches!(error.client_error().unwrap().kind(), ErrorKind::NotConnected(_)), "{error}");
        assert_eq!(started.elapsed(), second * 2);

        let started = Instant::now();
        let error = kind.lock(&client).acquire().await.unwrap_err();
        assert!(error.to_string().starts_with("acquire \"/locks/a\": not connected"), "{error}");
        assert_eq!(started.elapsed(), second * 7, "four waits and three pauses");
    }
}

#[tokio::test]
async fn a_release_into_a_silent_link_is_carried_out_later() {
    for_each_kind(async |kind, fixture| {
        let (client, proxy) = fixture.proxied_client().await;
        let guard = take(&kind.lock(&client)).await;
        let waiter = Waiter::queue(&kind.rival(&fixture.client().await)).await;
        proxy.silence();
        assert!(tokio::time::timeout(A_WHILE, guard.release()).await.is_err());
        proxy.refuse();
        waiter.assert_waits().await;
        let session = client.session_id();
        proxy.heal();
        drop(waiter.granted().await);
        assert_eq!(client.session_id(), session);
    })
    .await;
}

#[tokio::test]
async fn an_acquire_that_gives_up_with_its_create_in_doubt_leaves_no_node() {
    let fixture = Fixture::start().await;
    let (client, proxy) =
        fixture.proxied_client_with(|builder| builder.retry_policy(RetryPolicy::none())).await;
    client.create().creating_parents_if_needed().for_path(PATH, "").await.unwrap();
    let _lost = proxy.with_aftermath(Aftermath::Refuse).lose_reply(Match::create());
    let error = soon(mutex(&client).acquire()).await.unwrap_err();
    assert!(!error.is_outcome_unknown(), "{error}");
    assert_eq!(fixture.ephemerals().await.len(), 1);
    proxy.heal();
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn the_node_of_an_earlier_session_is_not_taken_for_ours() {
    let fixture = Fixture::dedicated().await;
    let client = fixture.client_with(|builder| builder.session_timeout(Duration::from_secs(3))).await;
    let old = take(&mutex(&client)).await;
    fixture.stop();
    soon(client.wait_for_status(|status| status.session_id.is_none())).await;
    fixture.restart().await;
    let patient = mutex(&client.with_timeout(testkit::PATIENCE));
    let new = take(&patient).await;
    assert!(!old.is_held() && new.session_id() != old.session_id());
    assert_eq!(client.get_children().for_path(PATH).await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_future_that_was_not_polled_for_long_is_not_granted_on_old_news() {
    for kind in KINDS {
        let fixture = Fixture::in_memory().await;
        let (client, operator) = (fixture.client().await, fixture.client().await);
        let mut stalled = kind.lock(&client).acquire();
        while fixture.ephemerals().await.is_empty() {
            assert!(poll!(&mut stalled).is_pending());
            sleep(A_WHILE).await;
        }
        sleep(Duration::from_secs(2)).await;
        operator.delete().deleting_children_if_needed().for_path("/locks").await.unwrap();
        let usurper = take(&kind.rival(&operator)).await;
        assert!(tokio::time::timeout(SESSION_TIMEOUT, &mut stalled).await.is_err(), "{kind:?}");
        drop(usurper);
        assert!(soon(stalled).await.unwrap().is_held());
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_not_polled_holds_up_only_its_own_place() {
    let fixture = Fixture::in_memory().await;
    let (client, operator) = (fixture.client().await, fixture.client().await);
    let guard = take(&mutex(&operator)).await;
    let mut stalled = mutex(&client).acquire();
    assert!(tokio::time::timeout(A_WHILE, &mut stalled).await.is_err());
    let waiter = Waiter::queue(&mutex(&client)).await;
    drop(guard);
    waiter.assert_waits().await;

    // Its turn has come. Then its node is deleted, and the next one is served.
    operator.delete().for_path(mutex(&client).holder().await.unwrap().unwrap().node_path).await.unwrap();
    let next = waiter.granted().await;
    assert!(tokio::time::timeout(SESSION_TIMEOUT, &mut stalled).await.is_err());
    drop(next);
    assert!(soon(stalled).await.unwrap().is_held());
}

#[tokio::test]
async fn after_a_reconnect_a_waiter_does_not_act_on_half_of_the_missed_events() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let operator = fixture.client().await;
    // Watches are restored in the order of their paths, so this one's event comes first.
    let create = operator.create().creating_parents_if_needed().with_mode(CreateMode::EphemeralSequential);
    let holder = create.for_path(format!("{PATH}/0-lock-"), "").await.unwrap();
    let waiter = Waiter::queue(&mutex(&client)).await;
    eventually("it watches both nodes", async || fixture.watches().await.len() == 2).await;
    client.sync().for_path("/").await.unwrap();

    proxy.refuse();
    operator.transaction().delete(&waiter.node).delete(holder.path).commit().await.unwrap();
    let usurper = take(&mutex(&operator)).await;
    let own_delete = proxy.hold_notification(|event| event.path.contains("_c_"));
    proxy.heal();
    soon(own_delete.fired()).await;
    waiter.assert_waits().await;
    own_delete.release();
    waiter.assert_waits().await;
    drop(usurper);
    drop(waiter.granted().await);
}

#[tokio::test(start_paused = true)]
async fn a_node_of_a_deleted_directory_says_nothing_about_the_new_one() {
    for is_stat_lost in [false, true] {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = fixture.proxied_client().await;
        let operator = fixture.client().await;
        let _old_holder = take(&mutex(&operator)).await;
        // Behind eight of its client's own, a waiter only asks for the directory's stat.
        let mut idle: Vec<_> = (0..8).map(|_| mutex(&client).acquire()).collect();
        for waiter in &mut idle {
            assert!(tokio::time::timeout(A_WHILE, waiter).await.is_err());
        }
        let lost = is_stat_lost.then(|| proxy.lose_reply(Match::op(testkit::OpCode::Exists)));
        let mut late = mutex(&client).acquire();
        assert!(poll!(&mut late).is_pending());
        sleep(Duration::from_secs(1)).await;
        assert!(fixture.ephemerals().await.len() == 10 && lost.is_none_or(|lost| lost.has_fired()));

        // In the new directory, a rival gets the counter that `late` had in the old one.
        operator.delete().deleting_children_if_needed().for_path(PATH).await.unwrap();
        let holder = take(&mutex(&operator)).await;
        for _ in 0..7 {
            assert!(is_busy(&mutex(&operator)).await);
        }
        let ours = Waiter::queue(&mutex(&client)).await;
        ours.assert_waits().await;
        let rival = Waiter::queue(&mutex(&operator)).await;
        assert!(rival.node.ends_with("09"));
        assert!(tokio::time::timeout(Duration::from_secs(1), &mut late).await.is_err());
        drop(holder);
        drop(ours.granted().await);
        let rival = rival.granted().await;
        assert!(tokio::time::timeout(SESSION_TIMEOUT, &mut late).await.is_err(), "two hold the lock");
        drop(rival);
        assert!(soon(late).await.unwrap().is_held());
    }
}

#[tokio::test(start_paused = true)]
async fn a_multi_lock_survives_a_lost_reply_while_it_makes_sure_of_an_early_member() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let last = zk_recipes::InterProcessMutex::new(&fixture.client().await, "/locks/b").unwrap();
    let guard = take(&last).await;
    let waiter = Waiter::queue(&Kind::Multi.lock(&client)).await;
    sleep(Duration::from_secs(1)).await;
    let lost = proxy.lose_reply(Match::op(testkit::OpCode::Multi).under(fixture.server_path(PATH)));
    drop(guard);
    assert!(waiter.granted().await.is_held() && lost.has_fired());
}
