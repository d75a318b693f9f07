//! The semaphore.

use futures::future::join_all;
use testkit::{Fixture, Match, eventually, soon};
use zk_client::{Client, ErrorCode};
use zk_recipes::{InterProcessSemaphore, InterProcessSemaphoreMutex, SharedCount};

use super::{PATH, Waiter, is_busy, take};

fn semaphore(client: &Client, limit: usize) -> InterProcessSemaphore {
    InterProcessSemaphore::new(client, PATH, limit).unwrap()
}

#[tokio::test]
async fn as_many_hold_as_the_limit_allows() {
    let fixture = Fixture::start().await;
    let (one, other) = (semaphore(&fixture.client().await, 3), semaphore(&fixture.client().await, 3));
    let mut held = vec![take(&one).await, take(&other).await, take(&one).await];
    assert!(is_busy(&one).await && is_busy(&other).await);
    let (first, second) = (Waiter::queue(&other).await, Waiter::queue(&one).await);
    let holders: Vec<_> = one.participants().await.unwrap().iter().map(|one| one.is_holder).collect();
    assert_eq!(holders, [true, true, true, false, false]);
    drop(held.remove(1));
    held.push(first.granted().await);
    second.assert_waits().await;
    drop(held.remove(0));
    drop((second.granted().await, held));
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn several_leases_come_all_or_none_and_are_not_overtaken() {
    let fixture = Fixture::start().await;
    let (one, other) = (semaphore(&fixture.client().await, 3), semaphore(&fixture.client().await, 3));
    let held = take(&one).await;
    assert!(is_busy(&other.leases(3).unwrap()).await);
    eventually("no part is kept", async || fixture.ephemerals().await == [held.node_path()]).await;

    let greedy = Waiter::queue(&other.leases(3).unwrap()).await;
    assert!(is_busy(&semaphore(&fixture.client().await, 3)).await);
    let modest = Waiter::queue(&semaphore(&fixture.client().await, 3)).await;
    modest.assert_waits().await;
    drop(held);
    let all = greedy.granted().await;
    assert_eq!(all.node_paths().count(), 3);
    modest.assert_waits().await;
    drop(all);
    drop(modest.granted().await);
}

#[tokio::test]
async fn callers_that_each_want_most_leases_do_not_deadlock() {
    let fixture = Fixture::start().await;
    let work = async |_| {
        let most = semaphore(&fixture.client().await, 3).leases(2).unwrap();
        for _ in 0..10 {
            take(&most).await.release().await.unwrap();
        }
    };
    join_all((0..4).map(work)).await;
}

#[tokio::test(start_paused = true)]
async fn tries_that_meet_at_the_gate_all_succeed_while_there_is_room() {
    let fixture = Fixture::in_memory().await;
    let clients = join_all((0..3).map(|_| fixture.client())).await;
    let tries = clients.iter().chain(&clients).map(|client| semaphore(client, 6).try_acquire());
    let held: Vec<_> = join_all(tries).await.into_iter().filter_map(Result::unwrap).collect();
    assert_eq!(held.len(), 6);
}

#[tokio::test]
async fn impossible_requests_are_errors() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    assert!(InterProcessSemaphore::new(&client, PATH, 0).is_err());
    for count in [0, 4, usize::MAX] {
        assert!(semaphore(&client, 3).leases(count).unwrap_err().to_string().contains("1 to 3"));
    }
    drop(take(&semaphore(&client, usize::MAX)).await);
}

#[tokio::test]
async fn clients_that_disagree_on_the_limit_are_told() {
    let fixture = Fixture::start().await;
    let held = take(&InterProcessSemaphoreMutex::new(&fixture.client().await, PATH).unwrap()).await;
    let other = semaphore(&fixture.client().await, 5);
    let error = soon(other.acquire()).await.unwrap_err().to_string();
    assert!(error.contains("5 here, but 1"), "{error}");
    held.release().await.unwrap();
    drop(take(&other).await);
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_missing_count_at_the_semaphores_own_path_is_not_made_as_a_parent() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let lock = InterProcessSemaphore::with_shared_count(&client, PATH, PATH).unwrap();
    assert_eq!(lock.acquire().await.unwrap_err().code(), Some(ErrorCode::NoNode));
    let _count = SharedCount::start(&client, PATH, 1).await.unwrap();
    assert!(take(&lock).await.is_held());
}

#[tokio::test]
async fn a_shared_count_lets_waiters_in_and_takes_no_lease_away() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let lock = InterProcessSemaphore::with_shared_count(&client, PATH, "/limit").unwrap();
    let missing = lock.acquire().await.unwrap_err();
    assert!(missing.code() == Some(ErrorCode::NoNode) && missing.to_string().contains("/limit"));

    let count = SharedCount::start(&fixture.client().await, "/limit", 1).await.unwrap();
    let first = take(&lock).await;
    let waiter = Waiter::queue(&lock.leases(2).unwrap()).await;
    waiter.assert_waits().await;
    count.set(3).await.unwrap();
    let second = waiter.granted().await;
    count.set(-1).await.unwrap();
    assert!(first.is_held() && second.is_held());
    drop((first, second));
    assert!(is_busy(&lock).await);

    client.set_data().for_path("/limit", "12").await.unwrap();
    assert!(lock.acquire().await.unwrap_err().to_string().contains("2 bytes"));
    drop(count);
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_lease_that_went_ahead_is_taken_back_while_another_is_at_the_gate() {
    let fixture = Fixture::start().await;
    let (slow, proxy) = fixture.proxied_client().await;
    let client = fixture.client().await;
    let held = take(&semaphore(&client, 1)).await;
    let first = Waiter::queue(&semaphore(&slow, 1)).await;
    eventually("it watches the leases", async || fixture.watches().await.contains(&format!("{PATH}/leases")))
        .await;
    let recount = proxy.hold_request(Match::get_children().path(fixture.server_path("/locks/a/leases")));
    held.release().await.unwrap();
    soon(recount.fired()).await;

    let second = Waiter::queue(&semaphore(&client, 1)).await;
    second.assert_waits().await;
    recount.release();
    drop(first.granted().await);
    drop(second.granted().await);
}

#[tokio::test(start_paused = true)]
async fn a_try_at_a_busy_gate_does_not_poll_a_missing_lease_directory() {
    let fixture = Fixture::in_memory().await;
    let gate = zk_recipes::InterProcessMutex::new(&fixture.client().await, format!("{PATH}/locks")).unwrap();
    let _blocker = take(&gate).await;
    let (client, proxy) = fixture.proxied_client().await;
    proxy.delay(std::time::Duration::from_millis(1));
    let semaphore = semaphore(&client, 1);
    // The first try makes the directory. After it, the handle knows of the contention and does not.
    assert!(is_busy(&semaphore).await);
    eventually("the directory is swept", async || {
        client.check_exists().for_path(format!("{PATH}/leases")).await.unwrap().is_none()
    })
    .await;
    proxy.clear_log();
    assert!(is_busy(&semaphore).await);
    assert_eq!(proxy.count(Match::get_children().path(fixture.server_path("/locks/a/leases"))), 1);
}

#[tokio::test]
async fn the_semaphore_mutex_has_growing_tokens() {
    let fixture = Fixture::start().await;
    let lock = InterProcessSemaphoreMutex::new(&fixture.client().await, PATH).unwrap();
    let first = take(&lock).await;
    let (token, waiter) = (first.fencing_token(), Waiter::queue(&lock).await);
    assert!(
        first.node_path().starts_with("/locks/a/leases/_c_")
            && first.node_path().ends_with("-lease-0000000000")
    );
    drop(first);
    assert!(waiter.granted().await.fencing_token() > token);
}

#[tokio::test]
async fn the_leases_that_a_waiter_has_asked_for_are_not_listed_as_held() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let count = SharedCount::start(&client, "/limit", 3).await.unwrap();
    let lock = InterProcessSemaphore::with_shared_count(&client, PATH, "/limit").unwrap();
    let held = take(&lock.leases(2).unwrap()).await;
    let _waiter = Waiter::queue(&lock.leases(3).unwrap()).await;
    eventually("it has asked", async || fixture.ephemerals().await.len() == 6).await;
    for limit in [3, 1] {
        count.set(limit).await.unwrap();
        let participants = lock.participants().await.unwrap();
        let holders = participants.iter().filter(|one| one.is_holder).map(|one| one.node_path.as_str());
        assert_eq!(holders.collect::<Vec<_>>(), held.node_paths().collect::<Vec<_>>());
    }
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_that_is_no_longer_polled_does_not_block_the_waiter_ahead_of_it() {
    let fixture = Fixture::in_memory().await;
    let held = take(&semaphore(&fixture.client().await, 1)).await;
    let waiter = Waiter::queue(&semaphore(&fixture.client().await, 1)).await;
    let mut newcomer = semaphore(&fixture.client().await, 1).acquire();
    assert!(futures::poll!(&mut newcomer).is_pending());
    waiter.assert_waits().await;
    drop(held);
    drop(waiter.granted().await);
    assert!(soon(newcomer).await.unwrap().is_held());
}

#[tokio::test(start_paused = true)]
async fn a_try_passes_those_at_the_gate_only_if_it_leaves_them_room() {
    let fixture = Fixture::in_memory().await;
    let (slow, proxy) = fixture.proxied_client().await;
    let client = fixture.client().await;
    let at_gate = proxy.hold_request(Match::create().path_contains("lease-"));
    let three = tokio::spawn(semaphore(&slow, 4).leases(3).unwrap().try_acquire());
    soon(at_gate.fired()).await;
    assert!(is_busy(&semaphore(&client, 4).leases(2).unwrap()).await);
    let one = semaphore(&client, 4).try_acquire().await.unwrap().expect("there is room for both");
    at_gate.release();
    assert!(soon(three).await.unwrap().unwrap().is_some() && one.is_held());
}
