//! A client removes the directories that it created for a lock, once the lock has gone unused.

use std::time::Duration;

use futures::future::try_join_all;
use testkit::{Fixture, Match, Setting, eventually, soon};
use tokio::time::sleep;
use zk_client::{Acl, Client, CreateMode, Perms};
use zk_recipes::{InterProcessMutex, InterProcessSemaphore};

use super::java::Java;
use super::{KINDS, Kind, PATH, live_tasks, mutex, take};

const NO_SWEEPS: [Setting; 1] = [Setting::SweepInterval(Duration::from_secs(3600))];

/// Long enough for every attempt at a removal.
const SETTLED: Duration = Duration::from_secs(10);

/// The requests that a client spends once, because its first thousand reads go in smaller batches.
const SMALLER_FIRST_BATCHES: u64 = 45;

async fn exists(client: &Client, path: &str) -> bool {
    client.check_exists().for_path(path).await.unwrap().is_some()
}

#[tokio::test(start_paused = true)]
async fn a_lock_for_each_key_leaves_nothing_and_its_removal_shares_requests() {
    for keys in [100, 1000] {
        let fixture = Fixture::in_memory_with(1, &NO_SWEEPS).await;
        let (client, proxy) = fixture.proxied_client().await;
        client.create().for_path("/keys", "").await.unwrap();
        let tasks = live_tasks();
        let use_key =
            |key| InterProcessMutex::new(&client, format!("/keys/{key}")).unwrap().with_lock(async |_| ());
        try_join_all((0..keys).map(use_key)).await.unwrap();
        sleep(Duration::from_millis(900)).await;
        assert_eq!(client.get_children().for_path("/keys").await.unwrap().len(), keys);
        proxy.clear_log();
        sleep(Duration::from_millis(300)).await;
        let limit = 5 + SMALLER_FIRST_BATCHES + keys as u64 / 8;
        assert!(proxy.traffic().requests <= limit, "{:?}", proxy.traffic());
        assert!(client.get_children().for_path("/keys").await.unwrap().is_empty());
        assert_eq!(live_tasks(), tasks);
    }
}

#[tokio::test(start_paused = true)]
async fn removals_beside_busy_tasks_keep_up_and_leave_transactions_full() {
    let fixture = Fixture::in_memory_with(1, &NO_SWEEPS).await;
    let (client, proxy) = fixture.proxied_client().await;
    client.create().for_path("/keys", "").await.unwrap();
    let use_key =
        |key| InterProcessMutex::new(&client, format!("/keys/{key}")).unwrap().with_lock(async |_| ());
    try_join_all((0..3000).map(use_key)).await.unwrap();
    proxy.delay(Duration::from_millis(1));
    sleep(Duration::from_millis(1040)).await;
    proxy.clear_log();
    let work = async |task| {
        for key in 0..40 {
            use_key(3000 + 40 * task + key).await.unwrap();
        }
    };
    futures::future::join_all((0..32).map(work)).await;
    sleep(Duration::from_millis(300)).await;
    assert!(proxy.traffic().requests <= SMALLER_FIRST_BATCHES + 3000 / 8, "{:?}", proxy.traffic());
    assert_eq!(client.get_children().for_path("/keys").await.unwrap().len(), 32 * 40);
}

#[tokio::test]
async fn a_directory_that_refuses_its_marker_keeps_no_other_from_being_removed() {
    let fixture = Fixture::with_settings(&NO_SWEEPS).await;
    let (client, proxy) = fixture.proxied_client().await;
    let rival = fixture.client().await;
    for parent in ["/keys", "/inner", "/inner/keys"] {
        rival.create().for_path(parent, "").await.unwrap();
    }
    let views = [client.clone(), client.using_namespace(format!("{}/inner", client.namespace())).unwrap()];
    let acquire =
        |key: usize| InterProcessMutex::new(&views[key % 2], format!("/keys/{key}")).unwrap().acquire();
    let guards = try_join_all((0..20).map(acquire)).await.unwrap();
    let held = proxy.hold_request(Match::create().under(fixture.server_path("/keys/10")));
    drop(guards);
    soon(held.fired()).await;
    rival.set_acl().for_path("/keys/10", [Acl::anyone(Perms::READ)]).await.unwrap();
    held.release();
    eventually("only one directory is left", async || {
        let outer = rival.get_children().for_path("/keys").await.unwrap();
        outer == ["10"] && rival.get_children().for_path("/inner/keys").await.unwrap().is_empty()
    })
    .await;
    fixture.assert_no_leaks().await;
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_lock_removes_its_directories_and_their_new_parents_after_a_long_hold() {
    for kind in KINDS {
        let fixture = Fixture::in_memory_with(1, &NO_SWEEPS).await;
        let client = fixture.client().await;
        let guard = take(&kind.lock(&client)).await;
        sleep(SETTLED).await;
        drop(guard);
        sleep(SETTLED).await;
        assert_eq!(client.get_children().for_path("/").await.unwrap(), [""; 0], "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_lock_keeps_its_directory() {
    let fixture = Fixture::in_memory_with(1, &NO_SWEEPS).await;
    let (client, proxy) = fixture.proxied_client().await;
    for turn in 0..20 {
        let guard = take(&mutex(&client)).await;
        assert!(guard.node_path().ends_with(&format!("{turn:010}")));
        guard.release().await.unwrap();
        sleep(Duration::from_millis(900)).await;
    }
    assert_eq!(proxy.count(Match::delete()), 20);
}

#[tokio::test(start_paused = true)]
async fn a_directory_that_another_client_was_using_is_removed_later() {
    let fixture = Fixture::in_memory_with(1, &NO_SWEEPS).await;
    let (client, other) = (fixture.client().await, fixture.client().await);
    drop(take(&mutex(&client)).await);
    let guard = take(&mutex(&other)).await;
    sleep(Duration::from_millis(2500)).await;
    guard.release().await.unwrap();
    sleep(SETTLED).await;
    assert!(!exists(&client, "/locks").await);
}

#[tokio::test]
async fn only_a_directory_that_is_still_as_the_client_created_it_is_removed() {
    let fixture = Fixture::with_settings(&NO_SWEEPS).await;
    let (client, operator) = (fixture.client().await, fixture.client().await);
    operator.create().for_path("/persistent", "").await.unwrap();
    operator.create().with_mode(CreateMode::Container).for_path("/foreign", "").await.unwrap();
    let spared = ["/persistent", "/foreign", "/written", "/secured", "/replaced"];
    let mut guards = Vec::new();
    for path in spared.into_iter().chain(["/untouched"]) {
        guards.push(take(&InterProcessMutex::new(&client, path).unwrap()).await);
    }
    operator.set_data().for_path("/written", "").await.unwrap();
    operator.set_acl().for_path("/secured", [Acl::anyone(Perms::ALL)]).await.unwrap();
    operator.delete().deleting_children_if_needed().for_path("/replaced").await.unwrap();
    operator.create().for_path("/replaced", "").await.unwrap();
    drop(guards);
    eventually("the last is removed", async || !exists(&operator, "/untouched").await).await;
    client.close().await;
    for path in spared {
        assert!(exists(&operator, path).await, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_replaces_the_directory_during_its_removal_is_spared() {
    for step in [Match::delete(), Match::write()] {
        let fixture = Fixture::in_memory_with(1, &NO_SWEEPS).await;
        let (client, proxy) = fixture.proxied_client().await;
        let rival = fixture.client().await;
        take(&mutex(&client)).await.release().await.unwrap();
        let held = proxy.hold_request(step.under(fixture.server_path(PATH)));
        soon(held.fired()).await;
        rival.delete().deleting_children_if_needed().for_path(PATH).await.unwrap();
        rival.create().for_path(PATH, "precious").await.unwrap();
        held.release();
        sleep(SETTLED).await;
        assert_eq!(rival.get_data().for_path(PATH).await.unwrap().data, "precious");
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_removal_that_stalls_is_in_nobodys_way() {
    for (kind, directory) in [(Kind::Mutex, "/locks/a"), (Kind::SemaphoreMutex, "/locks/a/leases")] {
        let fixture = Fixture::in_memory_with(1, &NO_SWEEPS).await;
        let (client, proxy) = fixture.proxied_client().await;
        take(&kind.lock(&client)).await.release().await.unwrap();
        let held = proxy.hold_request(Match::delete().path(fixture.server_path(directory)));
        soon(held.fired()).await;
        let rival = kind.lock(&fixture.client().await);
        assert_eq!(rival.participants().await.unwrap(), [], "{kind:?}");
        let guard = rival.try_acquire().await.unwrap().expect("the lock is free");
        held.release();
        sleep(SETTLED).await;
        guard.release().await.unwrap();
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test]
#[ignore = "needs a JDK and Apache Curator"]
async fn curator_keeps_locking_while_its_directories_are_removed() {
    const KEYS: usize = 20;
    let fixture = Fixture::with_settings(&NO_SWEEPS).await;
    let (client, mut java) = (fixture.client().await, Java::start(&fixture).await);
    let paths = || (0..KEYS).map(|key| format!("{PATH}/{key}"));
    let newest_czxid = async || {
        let stats = client.check_exists().for_paths(paths()).await.unwrap();
        stats.into_iter().filter_map(|stat| Some(stat.unwrap()?.czxid)).max()
    };
    for kind in ["Mutex", "Semaphore"] {
        let mut guards = (Vec::new(), Vec::new());
        for path in paths() {
            match kind {
                "Mutex" => guards.0.push(take(&InterProcessMutex::new(&client, path).unwrap()).await),
                _ => guards.1.push(take(&InterProcessSemaphore::new(&client, path, 1).unwrap()).await),
            }
        }
        let ours = newest_czxid().await;
        drop(guards);
        // Java takes each key in turn, and fails the command if an acquire throws. Any one key's directory can stay,
        // because Java has put a node or a directory of its own there just as it was to be removed.
        eventually("Curator has had to create a directory again", async || {
            java.run(&format!("keys {kind} {KEYS}")).await;
            newest_czxid().await > ours
        })
        .await;
        client.delete().deleting_children_if_needed().for_path(PATH).await.unwrap();
    }
}
