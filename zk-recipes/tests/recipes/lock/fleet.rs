//! What many sessions and many waiters cost the ensemble. Each count is taken at two sizes, and must not grow.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use testkit::{Fixture, Match, SESSION_TIMEOUT, Setting, Traffic};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use zk_client::Client;
use zk_recipes::{
    InterProcessMultiLock, InterProcessMutex, InterProcessSemaphore, LeaderLatch, Lock, LockGuard,
};

use super::{PATH, is_busy, mutex, read_write, take};

const STEP: Duration = Duration::from_millis(1);

/// How many of a client's waiters for one lock have nodes.
const MAX_WAITERS_WITH_NODES: usize = 128;

async fn clients(fixture: &Fixture, count: usize) -> Vec<Client> {
    join_all((0..count).map(|_| fixture.client())).await
}

/// A server that sweeps no container during the test.
async fn without_sweeps() -> Fixture {
    Fixture::in_memory_with(1, &[Setting::SweepInterval(Duration::from_secs(3600))]).await
}

fn pass_through<K: 'static>(lock: &Lock<K>, hold: Duration) -> JoinHandle<()> {
    let acquire = lock.acquire();
    tokio::spawn(async move {
        let guard = acquire.await.unwrap();
        sleep(hold).await;
        guard.release().await.unwrap();
    })
}

/// The orders in which the waiters of `sessions` sessions arrive: in turn, in runs, and at random.
fn arrival_orders(sessions: usize, each: usize) -> [Vec<usize>; 3] {
    let in_turn: Vec<_> = (0..sessions * each).map(|waiter| waiter % sessions).collect();
    let in_runs = (0..sessions * each).map(|waiter| waiter / each).collect();
    let mut at_random = in_turn.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut at_random);
    [in_turn, in_runs, at_random]
}

/// Queues a waiter of each session in `order` behind a holder, and returns what it costs to serve them all.
async fn cost_of_draining<K: 'static>(
    sessions: usize,
    order: &[usize],
    lock: impl Fn(&Client) -> Lock<K>,
) -> Traffic {
    let fixture = without_sweeps().await;
    let locks: Vec<_> = clients(&fixture, sessions).await.iter().map(&lock).collect();
    let holder = take(&lock(&fixture.client().await)).await;
    let mut waiters = Vec::new();
    for session in order {
        waiters.push(pass_through(&locks[*session], STEP));
        sleep(STEP).await;
    }
    // By now the waiters far from the front have no lease, and getting one is part of the cost.
    sleep(SESSION_TIMEOUT * 3).await;
    fixture.cluster().reset_request_counts();
    drop(holder);
    try_join_all(waiters).await.unwrap();
    fixture.cluster().traffic()
}

#[tokio::test(start_paused = true)]
async fn a_grant_costs_four_requests_and_three_notifications_however_many_wait() {
    for (sessions, each) in [(5, 5), (50, 3), (50, 1), (2, 200)] {
        for order in arrival_orders(sessions, each) {
            let traffic = cost_of_draining(sessions, &order, |client| Lock::clone(&mutex(client))).await;
            let grants = order.len() as u64;
            assert!(traffic.requests_without_pings() <= 4 * grants, "{sessions} x {each}: {traffic:?}");
            assert!(traffic.notifications <= 3 * grants, "{sessions} x {each}: {traffic:?}");
        }
    }
}

/// Such waiters join the queue while it is served, so that counts too. Sessions that take turns cost the most.
#[tokio::test(start_paused = true)]
async fn a_grant_costs_four_requests_when_some_waiters_were_in_memory() {
    for in_memory in [1, 10] {
        let [in_turn, _, _] = arrival_orders(6, MAX_WAITERS_WITH_NODES + in_memory);
        let traffic = cost_of_draining(6, &in_turn, |client| Lock::clone(&mutex(client))).await;
        let grants = in_turn.len() as u64;
        assert!(traffic.requests_without_pings() <= 4 * grants, "{grants}: {traffic:?}");
        assert!(traffic.notifications <= 3 * grants, "{grants}: {traffic:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_from_memory_costs_little_more_than_its_create_its_watch_and_its_delete() {
    for in_memory in [64, 640] {
        let order = vec![0; MAX_WAITERS_WITH_NODES + in_memory];
        let traffic = cost_of_draining(1, &order, |client| Lock::clone(&mutex(client))).await;
        let most = MAX_WAITERS_WITH_NODES + 3 * in_memory + in_memory / 4;
        assert!(traffic.requests_without_pings() <= most as u64, "{in_memory}: {traffic:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn tasks_that_come_back_together_need_no_listing() {
    let fixture = without_sweeps().await;
    let (client, proxy) = fixture.proxied_client().await;
    proxy.delay(STEP);
    for round in 0..10 {
        if round == 2 {
            proxy.clear_log();
        }
        let acquire = |key| InterProcessMutex::new(&client, format!("/{round}-{key}")).unwrap().acquire();
        let guards = try_join_all((0..20).map(acquire)).await.unwrap();
        try_join_all(guards.into_iter().map(LockGuard::release)).await.unwrap();
    }
    assert_eq!(proxy.count(Match::get_children()), 0);
}

#[tokio::test(start_paused = true)]
async fn a_write_lock_and_a_semaphore_have_no_herd_either() {
    for sessions in [4, 40] {
        let [_, _, order] = arrival_orders(sessions, 4);
        let grants = order.len() as u64;
        let traffic =
            cost_of_draining(sessions, &order, |client| read_write(client).write_lock().clone()).await;
        assert!(
            traffic.requests_without_pings() <= 4 * grants && traffic.notifications <= 3 * grants,
            "{traffic:?}"
        );
        let semaphore = |client: &Client| Lock::clone(&InterProcessSemaphore::new(client, PATH, 1).unwrap());
        let traffic = cost_of_draining(sessions, &order, semaphore).await;
        assert!(
            traffic.requests_without_pings() <= 10 * grants && traffic.notifications <= 5 * grants,
            "{traffic:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn sessions_that_try_a_semaphore_at_once_get_all_the_leases_that_it_has() {
    for (sessions, limit) in [(10, 20), (100, 200), (100, 100), (100, 30)] {
        let fixture = without_sweeps().await;
        let connected = join_all((0..sessions).map(|_| fixture.proxied_client())).await;
        let mut tries = Vec::new();
        for (client, proxy) in &connected {
            proxy.delay(Duration::from_millis(20));
            tries.push(InterProcessSemaphore::new(client, PATH, limit).unwrap().try_acquire());
        }
        fixture.cluster().reset_request_counts();
        let held: Vec<_> = try_join_all(tries).await.unwrap().into_iter().flatten().collect();
        assert_eq!(held.len(), sessions.min(limit));
        let traffic = fixture.cluster().traffic();
        assert!(
            traffic.requests_without_pings() <= 25 * sessions as u64,
            "{sessions} of {limit}: {traffic:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn idle_candidates_write_nothing_and_a_failover_is_one_round_trip() {
    const ROUND_TRIP: Duration = Duration::from_millis(10);
    for count in [20, 200] {
        let fixture = without_sweeps().await;
        let mut candidates = Vec::new();
        let mut links = Vec::new();
        for _ in 0..count {
            let (client, proxy) = fixture.proxied_client().await;
            proxy.delay(ROUND_TRIP / 2);
            candidates.push(tokio::spawn(LeaderLatch::new(&client, PATH, "").unwrap().lead()));
            links.push(proxy);
            sleep(ROUND_TRIP * 3).await;
        }
        let mut candidates = candidates.into_iter();
        let mut leader = candidates.next().unwrap().await.unwrap().unwrap();
        // After four failovers, the next leader is one that was far from the front at first.
        for next in candidates.take(4) {
            sleep(SESSION_TIMEOUT).await;
            fixture.cluster().reset_request_counts();
            sleep(SESSION_TIMEOUT).await;
            assert!(fixture.cluster().traffic().transactions <= 20, "{:?}", fixture.cluster().traffic());
            let resigned = Instant::now();
            drop(leader);
            leader = next.await.unwrap().unwrap();
            assert_eq!(resigned.elapsed(), ROUND_TRIP);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_beyond_the_bound_wait_in_memory_and_are_served_in_order() {
    for count in [300, 3000] {
        let fixture = Fixture::in_memory().await;
        let client = fixture.client().await;
        let holder = take(&mutex(&fixture.client().await)).await;
        let token = |_| mutex(&client).with_lock(async |lease| lease.fencing_token());
        let waiters: Vec<_> = (0..count).map(token).map(tokio::spawn).collect();
        sleep(SESSION_TIMEOUT * 3).await;
        assert_eq!(fixture.ephemerals().await.len(), 1 + MAX_WAITERS_WITH_NODES);
        drop(holder);
        let tokens: Vec<_> = try_join_all(waiters).await.unwrap().into_iter().map(Result::unwrap).collect();
        assert!(tokens.is_sorted());
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_in_memory_outlast_an_expiry_and_end_with_their_client() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let other = fixture.client().await;
    let semaphore = |client| InterProcessSemaphore::new(client, "/pool", 1).unwrap();
    let both = InterProcessMultiLock::new(&client, [PATH, "/locks/b"]).unwrap();
    for closes in [false, true] {
        let holders = (take(&mutex(&other)).await, take(&semaphore(&other)).await);
        let mut waiters = Vec::new();
        for _ in 0..150 {
            waiters.push(tokio::spawn(both.with_lock(async |_| ())));
        }
        let others: Vec<_> =
            (0..150).map(|_| tokio::spawn(semaphore(&client).with_lock(async |_| ()))).collect();
        sleep(Duration::from_secs(1)).await;
        // At most two holders, the waiters of two queues, and the lease that the first at the gate has asked for.
        assert!(fixture.ephemerals().await.len() <= 2 + 2 * MAX_WAITERS_WITH_NODES + 1);
        if closes {
            client.close().await;
        } else {
            proxy.expire_sessions().await.unwrap();
        }
        drop(holders);
        for outcome in
            try_join_all(waiters).await.unwrap().into_iter().chain(try_join_all(others).await.unwrap())
        {
            assert_eq!(outcome.err().map(|error| error.is_closed()), closes.then_some(true));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn holders_take_no_waiters_slot_and_only_a_plain_wait_is_in_memory() {
    let fixture = Fixture::in_memory().await;
    let lock = read_write(&fixture.client().await);
    let readers =
        try_join_all((0..3 * MAX_WAITERS_WITH_NODES).map(|_| lock.read_lock().acquire())).await.unwrap();
    drop(readers);

    let write = take(lock.write_lock()).await;
    let _waiters: Vec<_> =
        (0..2 * MAX_WAITERS_WITH_NODES).map(|_| tokio::spawn(lock.write_lock().acquire())).collect();
    sleep(Duration::from_secs(1)).await;
    let started = Instant::now();
    assert!(is_busy(lock.write_lock()).await && is_busy(lock.read_lock()).await);
    drop(lock.write_lock().acquire_as(&write.owner()).await.unwrap());
    assert!(write.downgrade().await.unwrap().is_held());
    assert!(started.elapsed() < Duration::from_millis(100));
}

#[tokio::test(start_paused = true)]
async fn locks_for_different_keys_share_transactions_and_need_no_listing() {
    for keys_per_task in [2, 20] {
        let fixture = without_sweeps().await;
        let (client, proxy) = fixture.proxied_client().await;
        proxy.delay(STEP);
        drop(take(&InterProcessMutex::new(&client, "/keys/first").unwrap()).await);
        proxy.clear_log();
        let work = |task| {
            let client = client.clone();
            tokio::spawn(async move {
                for key in 0..keys_per_task {
                    let lock = InterProcessMutex::new(&client, format!("/keys/{task}-{key}")).unwrap();
                    lock.acquire().await.unwrap().release().await.unwrap();
                }
            })
        };
        try_join_all((0..128).map(work)).await.unwrap();
        let locks = 128 * keys_per_task;
        let traffic = proxy.traffic();
        assert!(traffic.requests <= locks / 8 && traffic.transactions <= locks / 16, "{locks}: {traffic:?}");
        assert!(proxy.count(Match::get_children()) as u64 <= 2 * keys_per_task);
    }
}

#[tokio::test]
async fn contenders_that_start_together_get_different_tokens_and_exclude_each_other() {
    let fixture = Fixture::start().await;
    let clients = clients(&fixture, 2).await;
    drop(take(&InterProcessMutex::new(&clients[0], "/keys/first").unwrap()).await);
    // Each key has two tries of one client and one of another, all among the creates of other keys.
    let mut tries = Vec::new();
    for key in 0..40 {
        for client in [&clients[0], &clients[1], &clients[0]] {
            tries.push(InterProcessMutex::new(client, format!("/keys/{key}")).unwrap().try_acquire());
        }
    }
    let outcomes = try_join_all(tries).await.unwrap();
    for rivals in outcomes.chunks(3) {
        let [holder] = rivals.iter().flatten().collect::<Vec<_>>()[..] else { panic!("{rivals:?}") };
        let stat = clients[0].check_exists().for_path(holder.node_path()).await.unwrap().unwrap();
        assert_eq!(holder.fencing_token(), stat.czxid);
    }
    drop(outcomes);

    let token = |_| mutex(&clients[0]).with_lock(async |lease| lease.fencing_token());
    let mut tokens = try_join_all((0..40).map(token)).await.unwrap();
    tokens.sort_unstable();
    tokens.dedup();
    assert_eq!(tokens.len(), 40);
}
