//! What locks cost, in round trips and requests. The clock is paused, so the time taken counts round trips.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use testkit::{FaultProxy, Fixture, Match, SESSION_TIMEOUT, Setting};
use tokio::time::{Instant, sleep};
use zk_client::Client;
use zk_recipes::{InterProcessMultiLock, InterProcessMutex, Lock};

use super::{KINDS, PATH, Waiter, live_tasks, mutex, read_write, take};

const ROUND_TRIP: Duration = Duration::from_millis(10);

async fn delayed(fixture: &Fixture) -> (Client, FaultProxy) {
    let (client, proxy) = fixture.proxied_client().await;
    proxy.delay(ROUND_TRIP / 2);
    (client, proxy)
}

/// Keeps the directories from being swept between two steps of a test.
async fn make(client: &Client, directories: impl IntoIterator<Item = impl AsRef<str>>) {
    for directory in directories {
        client.create().creating_parents_if_needed().for_path(directory, "").await.unwrap();
    }
}

fn ours(fixture: &Fixture) -> Match {
    Match::any().under(fixture.server_path("/"))
}

fn round_trips_since(started: Instant) -> f64 {
    started.elapsed().div_duration_f64(ROUND_TRIP)
}

async fn flights_to_acquire<K: 'static>(lock: &Lock<K>, fixture: &Fixture, proxy: &FaultProxy) -> usize {
    proxy.clear_log();
    let started = Instant::now();
    let guard = take(lock).await;
    let flights = proxy.round_trips(ours(fixture));
    assert_eq!(round_trips_since(started), flights as f64, "{lock:?}");
    guard.release().await.unwrap();
    flights
}

#[tokio::test(start_paused = true)]
async fn a_free_lock_is_one_flight_on_a_new_path_too() {
    for kind in KINDS {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = delayed(&fixture).await;
        make(&client, ["/locks"]).await;
        let lock = kind.lock(&client);
        assert_eq!(flights_to_acquire(&lock, &fixture, &proxy).await, 1, "{kind:?}");
        for idle in [SESSION_TIMEOUT, Duration::ZERO] {
            sleep(idle).await;
            assert_eq!(flights_to_acquire(&lock, &fixture, &proxy).await, 1, "{kind:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_lock_after_long_idling_takes_a_second_flight_and_each_is_kept() {
    for step in 0..24 {
        let idle = SESSION_TIMEOUT + SESSION_TIMEOUT * step / 24;
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = delayed(&fixture).await;
        make(&client, [PATH]).await;
        let pause = SESSION_TIMEOUT * step / 24;
        for (idle, flights) in [(idle, 2), (pause, 1), (pause, 1), (idle + SESSION_TIMEOUT, 2)] {
            sleep(idle).await;
            assert_eq!(flights_to_acquire(&mutex(&client), &fixture, &proxy).await, flights, "{idle:?}");
        }
        sleep(idle).await;
        let guard = take(&mutex(&client)).await;
        sleep(SESSION_TIMEOUT * 2).await;
        assert!(guard.is_held(), "{idle:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_hold_is_three_requests_and_no_watch() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = delayed(&fixture).await;
    make(&client, [PATH]).await;
    let lock = mutex(&client);
    take(&lock).await.release().await.unwrap();
    proxy.clear_log();
    lock.with_lock(async |_| sleep(ROUND_TRIP * 10).await).await.unwrap();
    sleep(SESSION_TIMEOUT).await;
    assert_eq!((proxy.count(ours(&fixture)), proxy.count(Match::watch())), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn missing_parents_cost_a_flight_once_and_a_directory_in_use_is_not_created_again() {
    let fixture = Fixture::in_memory_with(1, &[Setting::SweepInterval(Duration::from_secs(3600))]).await;
    let (client, proxy) = delayed(&fixture).await;
    let cost =
        async |lock: &Lock| (flights_to_acquire(lock, &fixture, &proxy).await, proxy.count(Match::create()));
    let lock = mutex(&client);
    assert_eq!(cost(&lock).await.0, 2);
    assert_eq!(cost(&mutex(&client)).await, (1, 1));

    // The client has removed both directories by then, and the handle remembers that it had to create them.
    sleep(Duration::from_secs(3)).await;
    assert_eq!(cost(&lock).await, (1, 3));

    make(&client, ["/persistent"]).await;
    let lock = InterProcessMutex::new(&client, "/persistent").unwrap();
    assert_eq!(cost(&lock).await, (1, 2));
    sleep(Duration::from_secs(3)).await;
    assert_eq!(cost(&lock).await, (1, 1));
}

#[tokio::test(start_paused = true)]
async fn per_key_locks_are_one_flight_each_and_leave_nothing() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = delayed(&fixture).await;
    make(&client, ["/keys"]).await;
    for key in 0..20 {
        let lock = InterProcessMutex::new(&client, format!("/keys/{key}")).unwrap();
        assert_eq!(flights_to_acquire(&lock, &fixture, &proxy).await, 1);
        assert_eq!(proxy.count(Match::create()), 2, "the parent is taken to exist");
    }
    fixture.cluster().reap_now();
    assert!(client.get_children().for_path("/keys").await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn eight_free_paths_are_one_flight() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = delayed(&fixture).await;
    make(&client, ["/keys"]).await;
    let lock = InterProcessMultiLock::new(&client, (0..8).map(|key| format!("/keys/{key}"))).unwrap();
    for _ in 0..3 {
        assert_eq!(flights_to_acquire(&lock, &fixture, &proxy).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hand_over_needs_no_listing_and_disturbs_only_the_next_two() {
    let fixture = Fixture::in_memory().await;
    let mut guard = take(&mutex(&delayed(&fixture).await.0)).await;
    let mut waiters = Vec::new();
    for _ in 0..8 {
        let (client, proxy) = delayed(&fixture).await;
        waiters.push((Waiter::queue(&mutex(&client)).await, proxy));
    }
    sleep(ROUND_TRIP * 5).await;
    while !waiters.is_empty() {
        waiters.iter().for_each(|(_, proxy)| proxy.clear_log());
        let ((next, proxy), started) = (waiters.remove(0), Instant::now());
        drop(guard);
        guard = next.granted().await;
        assert_eq!((round_trips_since(started), proxy.count(ours(&fixture))), (1.0, 0));
        sleep(ROUND_TRIP * 5).await;
        assert!(waiters.iter().skip(1).all(|(_, proxy)| proxy.count(ours(&fixture)) == 0));
    }
}

/// Has each client's task take the lock `turns` times. Returns the tokens in the order of the grants.
async fn contend(clients: impl IntoIterator<Item = Client>, turns: usize) -> Vec<i64> {
    let tokens = Arc::new(Mutex::new(Vec::new()));
    let task = |client: Client| {
        let tokens = tokens.clone();
        tokio::spawn(async move {
            for _ in 0..turns {
                let guard = mutex(&client).acquire().await.unwrap();
                tokens.lock().push(guard.fencing_token());
                guard.release().await.unwrap();
            }
        })
    };
    try_join_all(clients.into_iter().map(task)).await.unwrap();
    let tokens = tokens.lock().clone();
    assert!(tokens.is_sorted(), "grants left the order of the queue");
    tokens
}

#[tokio::test(start_paused = true)]
async fn eight_sessions_get_one_grant_for_each_round_trip() {
    let fixture = Fixture::in_memory().await;
    let clients = join_all((0..8).map(async |_| delayed(&fixture).await.0)).await;
    let started = Instant::now();
    let grants = contend(clients.clone(), 25).await.len() as f64;
    assert!(round_trips_since(started) < grants * 1.05, "{} for {grants}", round_trips_since(started));
}

#[tokio::test(start_paused = true)]
async fn tasks_of_one_client_hand_over_without_a_round_trip() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = delayed(&fixture).await;
    let started = Instant::now();
    let grants = contend(vec![client.clone(); 64], 10).await.len();
    assert!(round_trips_since(started) < grants as f64 / 12.0, "{} for {grants}", round_trips_since(started));
    assert!(proxy.count(ours(&fixture)) < grants * 5);

    let others = [delayed(&fixture).await.0, fixture.client().await];
    contend(vec![client; 64].into_iter().chain(others), 10).await;
}

#[tokio::test(start_paused = true)]
async fn a_thousand_waiters_share_a_few_listings() {
    for client_count in [1, 8] {
        let fixture = Fixture::in_memory().await;
        let clients = join_all((0..client_count).map(|_| delayed(&fixture))).await;
        let guard = take(&mutex(&fixture.client().await)).await;
        let waiters = clients.iter().map(|(client, _)| client.clone()).cycle().take(1000);
        let release = async {
            sleep(ROUND_TRIP * 100).await;
            drop(guard);
        };
        assert_eq!(tokio::join!(contend(waiters, 1), release).0.len(), 1000);
        for (_, proxy) in &clients {
            let listings = proxy.count(Match::get_children().path(fixture.server_path(PATH)));
            assert!(listings <= 12, "{listings}");
            assert!(proxy.count(ours(&fixture)) <= 5 * 1000 / client_count);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_that_come_one_by_one_and_leave_together_share_a_few_listings() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = delayed(&fixture).await;
    let guard = take(&mutex(&fixture.client().await)).await;
    let mut waiters = Vec::new();
    for _ in 0..1000 {
        waiters.push(tokio::spawn(mutex(&client).acquire()));
        sleep(ROUND_TRIP * 2).await;
    }
    waiters.iter().for_each(|waiter| waiter.abort());
    drop(guard);
    fixture.assert_no_leaks().await;
    assert!(proxy.count(Match::get_children()) <= 12, "{}", proxy.count(Match::get_children()));
}

#[tokio::test(start_paused = true)]
async fn callers_that_give_up_with_their_creates_in_flight_share_a_few_listings() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = delayed(&fixture).await;
    make(&client, [PATH]).await;
    let attempts = (0..100).map(|_| tokio::spawn(mutex(&client).acquire_timeout(ROUND_TRIP / 2)));
    assert!(try_join_all(attempts).await.unwrap().into_iter().all(|taken| taken.unwrap().is_none()));
    sleep(ROUND_TRIP).await;
    fixture.assert_no_leaks().await;
    let created = client.check_exists().for_path(PATH).await.unwrap().unwrap();
    assert_eq!((created.cversion, created.num_children), (2 * 100, 0), "each node was created and deleted");
    assert!(proxy.count(Match::get_children()) <= 12, "{}", proxy.count(Match::get_children()));
}

#[tokio::test(start_paused = true)]
async fn two_thousand_held_locks_cost_only_the_sessions_heartbeat() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let tasks = live_tasks();
    let acquire = |key| tokio::spawn(InterProcessMutex::new(&client, format!("/{key}")).unwrap().acquire());
    let guards = try_join_all((0..2000).map(acquire)).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    proxy.clear_log();
    sleep(SESSION_TIMEOUT * 10).await;
    assert!(proxy.count(Match::any()) <= 2 * 61 && proxy.count(Match::write()) <= 61);
    assert!(guards.iter().all(|guard| guard.as_ref().unwrap().is_held()));
    drop(guards);
    sleep(Duration::from_secs(2)).await;
    fixture.assert_no_leaks().await;
    assert_eq!(live_tasks(), tasks);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_quiet_after_a_crowd_behind_it_has_gone() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = delayed(&fixture).await;
    let other = fixture.client().await;
    let guard = take(read_write(&other).write_lock()).await;
    let ahead = Waiter::queue(read_write(&other).write_lock()).await;
    let waiter = Waiter::queue(read_write(&client).write_lock()).await;
    let crowd: Vec<_> = (0..100).map(|_| tokio::spawn(read_write(&other).read_lock().acquire())).collect();
    sleep(ROUND_TRIP).await;
    assert!(read_write(&client).read_lock().acquire_timeout(ROUND_TRIP * 5).await.unwrap().is_none());
    crowd.iter().for_each(|reader| reader.abort());
    sleep(ROUND_TRIP).await;
    ahead.cancel().await;
    sleep(ROUND_TRIP * 5).await;
    proxy.clear_log();
    sleep(ROUND_TRIP * 50).await;
    assert_eq!(proxy.count(ours(&fixture)), 0);
    drop(guard);
    drop(waiter.granted().await);
}
