//! `locks` and `unlock`.

use testkit::{Fixture, eventually, soon};
use zk_client::CreateMode;
use zk_recipes::{InterProcessMutex, InterProcessReadWriteLock, InterProcessSemaphore};

use crate::support::{run, script};

#[tokio::test]
async fn locks_shows_the_node_its_owner_and_its_age_or_says_that_there_is_none() {
    let fixture = Fixture::start().await;
    assert_eq!(run(&fixture, "locks /l").await.text_with_notice("does not exist"), "");
    run(&fixture, "create -p /l/other").await.text();
    assert_eq!(run(&fixture, "locks /l").await.text_with_notice("nobody holds"), "");
    run(&fixture, "unlock /l").await.assert_failed(1, "nobody holds");

    let client = fixture.client_with(|builder| builder.identity("pod-1")).await;
    let _guard = InterProcessMutex::new(&client, "/l").unwrap().acquire().await.unwrap();
    let node = fixture.ephemerals().await.remove(0);
    let line = run(&fixture, "locks /l").await.text();
    let ["holder", "exclusive", _, "pod-1", age, shown] = line.split_whitespace().collect::<Vec<_>>()[..]
    else {
        panic!("{line}")
    };
    assert!(shown == node && humantime::parse_duration(age).unwrap() < testkit::PATIENCE, "{line}");
    let created = run(&fixture, &format!("--json stat {node}")).await.json()["stat"]["ctime"].take();
    assert_eq!(run(&fixture, "--json locks /l").await.json()["participants"][0]["created"], created);
}

#[tokio::test]
async fn every_lock_and_election_below_a_path_is_found_once() {
    let fixture = Fixture::start().await;
    script(&fixture, "create -p -s /app/chain/block- data\ncreate /app/leader").await.text();
    assert_eq!(run(&fixture, "locks -R /app").await.text_with_notice("no lock or election"), "");
    run(&fixture, "unlock --force /app/chain").await.assert_failed(1, "no session");

    let client = fixture.client().await;
    let _mutex = InterProcessMutex::new(&client, "/app/deep/mutex").unwrap().acquire().await.unwrap();
    let _reader =
        InterProcessReadWriteLock::new(&client, "/app/rw").unwrap().read_lock().acquire().await.unwrap();
    client
        .create()
        .with_mode(CreateMode::EphemeralSequential)
        .for_path("/app/leader/latch-", "pod-1")
        .await
        .unwrap();
    let _lease = InterProcessSemaphore::new(&client, "/app/pool", 1).unwrap().acquire().await.unwrap();
    let rival = InterProcessSemaphore::new(&fixture.client().await, "/app/pool", 1).unwrap();
    let _waiting = tokio::spawn(async move { rival.acquire().await });
    let expected = "/app/deep/mutex (mutex), holder exclusive, /app/leader (election), holder exclusive, \
                    /app/pool (semaphore), holder shared, waiter shared, /app/rw (read-write, holder shared";
    eventually("the waiter is listed", async || {
        let output = run(&fixture, "locks -R /app").await.text();
        let starts = output.lines().map(|line| line.split_whitespace().take(2).collect::<Vec<_>>().join(" "));
        starts.collect::<Vec<_>>().join(", ") == expected
    })
    .await;
    assert_eq!(run(&fixture, "--json locks -R /").await.json()["locks"][1]["participants"][0]["id"], "pod-1");

    run(&fixture, "unlock /app/leader").await.assert_failed(1, "--force");
    assert!(run(&fixture, "unlock --force /app/leader").await.text().contains("pod-1"));
}

#[tokio::test]
async fn unlock_asks_the_holder_and_with_force_deletes_its_node_and_names_it() {
    let fixture = Fixture::start().await;
    let client = fixture.client_with(|builder| builder.identity("pod-1")).await;
    let guard = InterProcessMutex::new(&client, "/l").unwrap().acquire().await.unwrap();
    let node = fixture.ephemerals().await.remove(0);
    let rival = InterProcessMutex::new(&fixture.client().await, "/l").unwrap();
    let waiter = tokio::spawn(async move { rival.acquire().await.unwrap() });
    eventually("one waits", async || fixture.ephemerals().await.len() == 2).await;

    let owner = format!("pod-1 (session {:#x})", client.session_id().unwrap());
    assert_eq!(run(&fixture, "unlock /l").await.text(), format!("Asked {owner} to release /l\n"));
    soon(guard.revoke_requested()).await;
    let listing = run(&fixture, "locks /l").await.text();
    assert!(
        guard.is_held() && listing.contains(" pod-1 ") && listing.matches("asked").count() == 1,
        "{listing}"
    );

    assert_eq!(
        run(&fixture, "unlock --force /l").await.text(),
        format!("Deleted {node}, the node of {owner}\n")
    );
    soon(guard.lost()).await;
    assert!(soon(waiter).await.unwrap().is_held());
}

#[tokio::test]
async fn force_deletes_several_holders_only_when_told_to() {
    let fixture = Fixture::start().await;
    let semaphore = InterProcessSemaphore::new(&fixture.client().await, "/s", 3).unwrap();
    let _leases =
        [semaphore.acquire().await, semaphore.acquire().await, semaphore.acquire().await].map(Result::unwrap);
    eventually("only leases are left", async || fixture.ephemerals().await.len() == 3).await;
    run(&fixture, "unlock --force /s").await.assert_failed(1, "3 holders");
    let nodes = fixture.ephemerals().await;
    run(&fixture, &format!("unlock --force {}", nodes[0])).await.text();
    assert_eq!(fixture.ephemerals().await, nodes[1..]);
    assert_eq!(run(&fixture, "unlock --force --all /s").await.text().lines().count(), 2);
    assert!(fixture.ephemerals().await.is_empty());
}
