//! A lock's create or delete shares a transaction that another member fails, and is sent again.

use std::time::Duration;

use futures::future::try_join_all;
use futures::poll;
use testkit::{FaultProxy, Fixture, Match, Request};
use zk_client::{Client, Op, OpResult, Pending};
use zk_recipes::InterProcessMutex;

use super::{KINDS, Kind, is_busy, mutex, take};

const MISSING: &str = "/missing";

/// Queues a write that fails, and that shares its transaction with the batched writes right behind it.
async fn queue_failing_write(client: &Client) -> Pending<Vec<OpResult>> {
    let mut write = client.transaction().op(Op::delete(MISSING)).batched().commit();
    assert!(poll!(&mut write).is_pending());
    write
}

fn shared_rollbacks(fixture: &Fixture, proxy: &FaultProxy) -> usize {
    let is_shared = |request: &Request| matches!(request, Request::Multi(ops) if ops.len() > 1);
    proxy.count(Match::delete().path(fixture.server_path(MISSING)).and(is_shared))
}

/// Drops a guard, and then `other_locks` more, so that its delete is rolled back. A try follows at once.
async fn try_after_rolled_back_release(kind: Kind, transacts: bool, other_locks: usize) {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    proxy.delay(Duration::from_millis(10));
    let other = |key| InterProcessMutex::new(&client, format!("/keys/{key}")).unwrap().acquire();
    // A create that is refused would make the client's later transactions smaller, and those would hold up the try.
    for parent in ["/keys", "/locks"] {
        client.create().for_path(parent, "").await.unwrap();
    }
    let others = try_join_all((0..other_locks).map(other)).await.unwrap();
    let guard = take(&kind.lock(&client)).await;
    if transacts {
        guard.transaction().op(Op::create("/written", "")).commit().await.unwrap();
    }
    // A semaphore's node at the gate is gone after this, so the transaction below is the only one in flight.
    client.sync().for_path("/").await.unwrap();

    let failing = queue_failing_write(&client).await;
    drop(guard);
    drop(others);
    // This read keeps the try's create out of the transaction that fails.
    let mut read = client.check_exists().for_path("/");
    assert!(poll!(&mut read).is_pending());
    let (failed, tried) = tokio::join!(failing, kind.rival(&client).try_acquire());
    assert!(failed.is_err());
    assert_eq!(shared_rollbacks(&fixture, &proxy), 1, "{kind:?}");
    assert!(tried.unwrap().is_some(), "{kind:?} was busy");
    fixture.assert_no_leaks().await;
}

#[tokio::test(start_paused = true)]
async fn a_try_gets_a_lock_whose_release_was_rolled_back() {
    for kind in KINDS {
        try_after_rolled_back_release(kind, false, 0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_try_gets_a_lock_whose_release_was_rolled_back_after_a_transaction() {
    for kind in KINDS {
        try_after_rolled_back_release(kind, true, 0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_try_gets_a_lock_whose_release_was_rolled_back_before_many_others() {
    for kind in [Kind::Mutex, Kind::Write] {
        try_after_rolled_back_release(kind, false, 300).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_that_was_rolled_back_gives_one_node_and_its_token() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let lock = mutex(&client);
    take(&lock).await.release().await.unwrap();

    let failing = queue_failing_write(&client).await;
    let (failed, tried) = tokio::join!(failing, lock.try_acquire());
    assert!(failed.is_err());
    assert_eq!(shared_rollbacks(&fixture, &proxy), 1);
    let guard = tried.unwrap().unwrap();
    assert_eq!(fixture.ephemerals().await, [guard.node_path()]);
    let stat = client.check_exists().for_path(guard.node_path()).await.unwrap().unwrap();
    assert_eq!(guard.fencing_token(), stat.czxid);
    assert!(is_busy(&mutex(&fixture.client().await)).await);
    guard.release().await.unwrap();
    fixture.assert_no_leaks().await;
}
