//! What every lock does when nothing goes wrong, and what is particular to the mutex.

use std::time::Duration;

use testkit::{Fixture, Match, eventually, soon};
use zk_client::{Acl, CreateMode, ErrorCode, ErrorKind, Perms};
use zk_recipes::{InterProcessMutex, InterProcessSemaphoreMutex, LockLost, Owner};

use super::{A_WHILE, Kind, PATH, Waiter, for_each_kind, is_busy, mutex, take};

#[tokio::test]
async fn a_held_lock_keeps_a_rival_out_until_it_is_released() {
    for_each_kind(async |kind, fixture| {
        let (one, other) = (fixture.client().await, fixture.client().await);
        let (lock, rival) = (kind.lock(&one), kind.rival(&other));
        let guard = take(&lock).await;
        assert!(guard.is_held() && guard.lease_remaining() > Duration::ZERO);
        assert!(is_busy(&rival).await, "{kind:?}");
        assert!(rival.acquire_timeout(Duration::ZERO).await.unwrap().is_none());
        assert!(rival.acquire_timeout(A_WHILE).await.unwrap().is_none());
        let held = guard.node_paths().count();
        eventually("those who gave up have left", async || fixture.ephemerals().await.len() == held).await;

        let waiter = Waiter::queue(&rival).await;
        waiter.assert_waits().await;
        let (lease, token) = (guard.lease(), guard.cancellation_token());
        guard.release().await.unwrap();
        assert!(!lease.is_held() && token.is_cancelled());
        assert_eq!(lease.lost().await, LockLost::Released);
        drop(waiter.granted().await);
        assert_eq!(lock.with_lock(async |lease| lease.is_held()).await.ok(), Some(true));
        drop(rival.acquire_timeout(Duration::MAX).await.unwrap().unwrap());
        fixture.assert_no_leaks().await;
    })
    .await;
}

#[tokio::test]
async fn a_dropped_guard_frees_the_lock_for_the_very_next_try() {
    for_each_kind(async |kind, fixture| {
        let client = fixture.client().await;
        let (lock, rival) = (kind.lock(&client), kind.rival(&client));
        for _ in 0..5 {
            let guard = lock.try_acquire().await.unwrap().expect("the lock is free");
            assert!(is_busy(&rival).await, "{kind:?}");
            drop(guard);
            drop(rival.try_acquire().await.unwrap().expect("the lock is free"));
        }
    })
    .await;
}

#[tokio::test]
async fn waiters_are_served_in_order_with_growing_tokens() {
    let fixture = Fixture::start().await;
    let clients = [fixture.client().await, fixture.client().await, fixture.client().await];
    let mut guard = take(&mutex(&clients[0])).await;
    let mut waiters = Vec::new();
    for client in [0, 0, 1, 2, 2, 0, 1, 1, 0] {
        waiters.push(Waiter::queue(&mutex(&clients[client])).await);
    }
    while !waiters.is_empty() {
        assert!(waiters.iter().all(|waiter| !waiter.task.is_finished()));
        let token = guard.fencing_token();
        drop(guard);
        guard = waiters.remove(0).granted().await;
        assert!(guard.fencing_token() > token);
    }
}

#[tokio::test]
async fn a_waiter_that_leaves_does_not_pass_the_lock_on() {
    let fixture = Fixture::start().await;
    let (one, other) = (fixture.client().await, fixture.client().await);
    let guard = take(&mutex(&fixture.client().await)).await;
    let mut leavers = Vec::new();
    for client in [&one, &one, &one, &other, &one, &other] {
        leavers.push(Waiter::queue(&mutex(client)).await);
    }
    let last = Waiter::queue(&mutex(&other)).await;
    for leaver in leavers.into_iter().rev() {
        leaver.cancel().await;
        last.assert_waits().await;
    }
    drop(guard);
    drop(last.granted().await);
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn nodes_are_in_curators_layout_and_name_their_client() {
    let fixture = Fixture::start().await;
    let holder = fixture.client_with(|builder| builder.identity("holder")).await;
    let other = fixture.client_with(|builder| builder.identity("waiter")).await;
    assert_eq!(mutex(&other).holder().await.unwrap(), None);
    let guard = take(&mutex(&holder)).await;
    let name = guard.node_path().strip_prefix("/locks/a/_c_").unwrap();
    assert_eq!(&name[36..], "-lock-0000000000");
    let stat = other.check_exists().for_path(guard.node_path()).await.unwrap().unwrap();
    assert_eq!((guard.fencing_token(), guard.session_id()), (stat.czxid, stat.ephemeral_owner));

    let waiter = Waiter::queue(&mutex(&other)).await;
    let participants = mutex(&other).participants().await.unwrap();
    let seen: Vec<_> =
        participants.iter().map(|one| (&*one.id, one.is_holder, Some(one.session_id))).collect();
    assert_eq!(seen, [("holder", true, holder.session_id()), ("waiter", false, other.session_id())]);

    waiter.cancel().await;
    drop(guard);
    let is_swept = async || other.check_exists().for_path("/locks").await.unwrap().is_none();
    eventually("the parents are swept away", is_swept).await;
}

#[tokio::test]
async fn an_owner_re_enters_and_everybody_else_waits() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let outer = take(&mutex(&client)).await;
    let inner = mutex(&client).acquire_as(&outer.owner()).await.unwrap();
    assert_eq!(inner.fencing_token(), outer.fencing_token());
    assert!(mutex(&client).acquire_timeout_as(&outer.owner(), testkit::PATIENCE).await.unwrap().is_some());
    assert!(is_busy(&mutex(&client)).await);
    assert!(mutex(&client).try_acquire_as(&Owner::new()).await.unwrap().is_none());
    assert!(mutex(&fixture.client().await).try_acquire_as(&outer.owner()).await.unwrap().is_none());

    let owner = inner.owner();
    outer.release().await.unwrap();
    assert!(inner.is_held() && is_busy(&mutex(&client)).await);
    inner.release().await.unwrap();
    assert!(fixture.ephemerals().await.is_empty(), "an owner alone holds nothing");

    let lock = mutex(&client);
    let (one, other) = soon(async { tokio::join!(lock.acquire_as(&owner), lock.acquire_as(&owner)) }).await;
    let (one, other) = (one.unwrap(), other.unwrap());
    assert_eq!(one.node_path(), other.node_path());
    client.delete().for_path(one.node_path()).await.unwrap();
    soon(other.lost()).await;
    assert_eq!(lock.acquire_as(&owner).await.unwrap_err().lock_lost(), Some(LockLost::NodeDeleted));

    let refused = InterProcessSemaphoreMutex::new(&client, "/s").unwrap().acquire_as(&owner).await;
    assert!(refused.unwrap_err().to_string().contains("not re-entrant"));
}

#[tokio::test]
async fn a_holder_hears_a_request_to_let_go_and_keeps_the_lock() {
    for_each_kind(async |kind, fixture| {
        let rival = kind.rival(&fixture.client().await);
        let guard = take(&kind.lock(&fixture.client().await)).await;
        let waiter = Waiter::queue(&rival).await;
        assert!(!guard.is_revoke_requested());
        let participants = rival.participants().await.unwrap();
        for participant in &participants {
            rival.request_revoke(participant).await.unwrap();
        }
        soon(guard.revoke_requested()).await;
        assert!(guard.is_revoke_requested() && guard.is_held());
        for (before, after) in participants.iter().zip(rival.participants().await.unwrap()) {
            assert!(!before.revoke_requested && after.revoke_requested);
            assert!(!after.id.is_empty() && after.id == before.id, "{after:?}");
            assert!(after.created.elapsed().unwrap() < testkit::PATIENCE);
        }
        waiter.assert_waits().await;
        guard.release().await.unwrap();
        drop(waiter.granted().await);
        rival.request_revoke(&participants[0]).await.unwrap();
        fixture.assert_no_leaks().await;
    })
    .await;
}

#[tokio::test]
async fn other_clients_nodes_are_waited_for_and_unrelated_children_are_not() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    for unrelated in ["0", "readme", "order-0000000000", "lock-", "block-9999999999"] {
        client
            .create()
            .creating_parents_if_needed()
            .for_path(format!("{PATH}/{unrelated}"), "")
            .await
            .unwrap();
    }
    for foreign in ["lock-", "0a1b__lock__", "0a1b__rlock__", "lock-x-", "_c_0a1b-lock-"] {
        let create = client.create().with_mode(CreateMode::EphemeralSequential);
        let node = create.for_path(format!("{PATH}/{foreign}"), "").await.unwrap();
        let waiter = Waiter::queue(&mutex(&client)).await;
        waiter.assert_waits().await;
        client.delete().for_path(node.path).await.unwrap();
        waiter.granted().await.release().await.unwrap();
    }
}

#[tokio::test]
async fn an_overflowed_name_is_an_error_that_says_what_to_do() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    client
        .create()
        .creating_parents_if_needed()
        .for_path(format!("{PATH}/lock--2147483648"), "")
        .await
        .unwrap();
    let error = mutex(&client).acquire().await.unwrap_err().to_string();
    assert!(error.contains(PATH) && error.contains("overflowed") && error.contains("delete the directory"));
    fixture.assert_no_leaks().await;
}

#[tokio::test(start_paused = true)]
async fn a_counter_at_its_end_grants_nothing() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    client.create().creating_parents_if_needed().for_path(PATH, "").await.unwrap();
    fixture.cluster().preset_sequence(&fixture.server_path(PATH), i32::MAX - 1).unwrap();
    drop(take(&mutex(&client)).await);
    for _ in 0..2 {
        assert!(mutex(&client).acquire().await.unwrap_err().to_string().contains("overflowed"));
    }
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn bad_paths_and_refusals_are_errors_that_name_the_path() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    for path in ["", "locks", "/locks/", "/a//b"] {
        let error = InterProcessMutex::new(&client, path).unwrap_err();
        assert!(matches!(error.client_error().unwrap().kind(), ErrorKind::InvalidPath(_)), "{path:?}");
    }
    client.create().with_acl([Acl::anyone(Perms::READ)]).for_path("/locks", "").await.unwrap();
    let error = soon(mutex(&client).acquire()).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::NoAuth));
    assert!(error.to_string().contains(PATH), "{error}");

    client.create().with_mode(CreateMode::Ephemeral).for_path("/leaf", "").await.unwrap();
    let error = soon(InterProcessMutex::new(&client, "/leaf/a").unwrap().acquire()).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::NoChildrenForEphemerals));
}

#[tokio::test]
async fn a_waiter_that_may_not_watch_the_holder_fails_and_leaves() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let create = client.create().creating_parents_if_needed().with_mode(CreateMode::PersistentSequential);
    create.with_acl([Acl::anyone(Perms::WRITE)]).for_path(format!("{PATH}/lock-"), "").await.unwrap();
    assert_eq!(soon(mutex(&client).acquire()).await.unwrap_err().code(), Some(ErrorCode::NoAuth));
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn views_with_different_namespaces_share_one_queue() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let inner = InterProcessMutex::new(&client.using_namespace("ns/locks").unwrap(), "/a").unwrap();
    let guard = take(&mutex(&client)).await;
    let waiter = Waiter::queue(&inner).await;
    waiter.assert_waits().await;
    drop(guard);
    assert!(waiter.granted().await.node_path().starts_with("/a/_c_"));
}

#[tokio::test]
async fn a_guard_keeps_its_client_open_and_can_be_dropped_on_any_thread() {
    fn assert_owned<T: Send + Sync + 'static>(value: T) -> T {
        value
    }
    let fixture = Fixture::start().await;
    let rival = assert_owned(mutex(&fixture.client().await));
    let guard = assert_owned(take(&mutex(&fixture.client().await)).await);
    let section = tokio::spawn(rival.with_lock(|lease| async move { assert_owned(lease).fencing_token() }));
    assert!(is_busy(&rival).await && guard.is_held());
    let token = guard.fencing_token();
    std::thread::spawn(move || drop(guard)).join().unwrap();
    assert!(soon(section).await.unwrap().unwrap() > token);
}

#[tokio::test(start_paused = true)]
async fn of_two_tries_that_cross_one_wins() {
    for kind in [Kind::SemaphoreMutex, Kind::Semaphore, Kind::Multi] {
        let fixture = Fixture::in_memory().await;
        let ((one, first_link), (other, second_link)) =
            (fixture.proxied_client().await, fixture.proxied_client().await);
        for directory in ["/locks/a/locks", "/locks/a/leases", "/locks/b"] {
            one.create().creating_parents_if_needed().for_path(directory, "").await.unwrap();
        }
        let (halfway, withdrawal) = (
            first_link.hold_request(Match::create().path_contains("_c_").nth(2)),
            second_link.hold_request(Match::delete()),
        );
        let first = tokio::spawn(kind.lock(&one).try_acquire());
        soon(halfway.fired()).await;
        let second = tokio::spawn(kind.lock(&other).try_acquire());
        tokio::time::sleep(A_WHILE).await;
        halfway.release();
        let first = soon(first).await.unwrap().unwrap();
        withdrawal.release();
        assert!(first.is_some() && soon(second).await.unwrap().unwrap().is_none(), "{kind:?}");
    }
}
