//! The multi-lock.

use std::time::Duration;

use futures::future::join_all;
use testkit::{Fixture, eventually, soon};
use tokio::time::{Instant, sleep};
use zk_client::{Acl, Client, ErrorCode, Perms};
use zk_recipes::{
    InterProcessMultiLock, InterProcessMutex, InterProcessReadWriteLock, InterProcessSemaphore,
    InterProcessSemaphoreMutex,
};

use super::{Waiter, is_busy, take};

fn at(client: &Client, path: &str) -> InterProcessMutex {
    InterProcessMutex::new(client, path).unwrap()
}

#[tokio::test]
async fn callers_that_name_the_paths_in_any_order_do_not_deadlock() {
    let fixture = Fixture::start().await;
    let work = async |paths: [&str; 3]| {
        let lock = InterProcessMultiLock::new(&fixture.client().await, paths).unwrap();
        for _ in 0..15 {
            take(&lock).await.release().await.unwrap();
        }
    };
    join_all([["/a", "/b", "/c"], ["/c", "/b", "/a"], ["/b", "/c", "/b"], ["/c", "/a", "/a"]].map(work))
        .await;
}

#[tokio::test]
async fn a_waiter_holds_only_the_members_before_the_one_it_waits_for() {
    let fixture = Fixture::start().await;
    let (client, other) = (fixture.client().await, fixture.client().await);
    let members = ["/c", "/b", "/a"].map(|path| at(&client, path));
    let builder = members.iter().fold(InterProcessMultiLock::builder(), |builder, one| builder.with(one));
    for (builder, held, free) in [(builder.clone(), "/a", "/c"), (builder.in_given_order(), "/c", "/a")] {
        let blocker = take(&at(&other, "/b")).await;
        let waiter = Waiter::queue(&builder.build().unwrap()).await;
        take(&at(&other, free)).await.release().await.unwrap();
        assert!(is_busy(&at(&other, held)).await);
        drop(blocker);
        let guard = waiter.granted().await;
        assert_eq!(guard.fencing_tokens().map(|(path, _)| path).collect::<Vec<_>>(), [held, "/b", free]);
        guard.release().await.unwrap();
    }
}

#[tokio::test]
async fn any_mix_is_held_together_with_a_token_for_each_exclusive_member() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let [read, write] =
        ["/read", "/write"].map(|path| InterProcessReadWriteLock::new(&client, path).unwrap());
    let lock = InterProcessMultiLock::builder()
        .with(&at(&client, "/mutex"))
        .with(read.read_lock())
        .with(write.write_lock())
        .with(&InterProcessSemaphore::new(&client, "/pool", 2).unwrap().leases(2).unwrap())
        .with(&InterProcessSemaphoreMutex::new(&client, "/single").unwrap());
    let guard = take(&lock.build().unwrap()).await;
    assert_eq!(
        guard.fencing_tokens().map(|(path, _)| path).collect::<Vec<_>>(),
        ["/mutex", "/single", "/write"]
    );
    assert!(guard.fencing_token_of("/write").is_some() && guard.fencing_token_of("/read").is_none());
    assert!(is_busy(read.write_lock()).await && !is_busy(read.read_lock()).await);
    guard.transaction().create("/written", "").commit().await.unwrap();
    guard.release().await.unwrap();
    fixture.assert_no_leaks().await;
}

#[tokio::test(start_paused = true)]
async fn one_deadline_covers_all_members() {
    let fixture = Fixture::in_memory().await;
    let (client, other) = (fixture.client().await, fixture.client().await);
    for (path, seconds) in [("/a", 4), ("/b", 8)] {
        let guard = take(&at(&other, path)).await;
        tokio::spawn(guard.run(move |_| sleep(Duration::from_secs(seconds))));
    }
    let (lock, started) = (InterProcessMultiLock::new(&client, ["/a", "/b"]).unwrap(), Instant::now());
    assert!(lock.acquire_timeout(Duration::from_secs(5)).await.unwrap().is_none());
    assert_eq!(started.elapsed(), Duration::from_secs(5));
    assert!(!is_busy(&at(&client, "/a")).await);
}

#[tokio::test]
async fn an_error_on_one_member_rolls_the_others_back() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    client.create().with_acl([Acl::anyone(Perms::READ)]).for_path("/b", "").await.unwrap();
    let lock = InterProcessMultiLock::new(&client, ["/a", "/b", "/c"]).unwrap();
    assert_eq!(soon(lock.acquire()).await.unwrap_err().code(), Some(ErrorCode::NoAuth));
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_member_that_is_lost_while_waiting_for_another_is_taken_again() {
    let fixture = Fixture::start().await;
    let (client, other) = (fixture.client().await, fixture.client().await);
    let blocker = take(&at(&other, "/b")).await;
    let waiter = Waiter::queue(&InterProcessMultiLock::new(&client, ["/a", "/b"]).unwrap()).await;
    let first = at(&other, "/a").holder().await.unwrap().unwrap().node_path;
    eventually("it watches its node", async || fixture.watches().await.contains(&first)).await;
    other.delete().for_path(&first).await.unwrap();
    let usurper = take(&at(&other, "/a")).await;
    drop(blocker);
    waiter.assert_waits().await;
    drop(usurper);
    assert_ne!(waiter.granted().await.node_path(), first);
}

#[tokio::test]
async fn members_that_cannot_go_together_are_refused() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let refusal = |builder: zk_recipes::MultiLockBuilder| builder.build().unwrap_err().to_string();
    let (builder, both) =
        (InterProcessMultiLock::builder, InterProcessReadWriteLock::new(&client, "/a").unwrap());
    assert!(refusal(builder()).contains("at least one"));
    assert!(
        refusal(builder().with(both.read_lock()).with(both.write_lock())).contains("wait for each other")
    );
    let foreign = at(&fixture.client().await, "/b");
    assert!(refusal(builder().with(both.read_lock()).with(&foreign)).contains("one client"));
}

#[tokio::test(start_paused = true)]
async fn the_participants_of_all_parts_are_read_side_by_side_and_come_in_order() {
    const TRIP: Duration = Duration::from_millis(20);
    for count in [8, 80] {
        let fixture = Fixture::in_memory().await;
        let paths: Vec<_> = (0..count).map(|part| format!("/part-{part:02}")).collect();
        let _guard = take(&InterProcessMultiLock::new(&fixture.client().await, &paths).unwrap()).await;
        let (client, proxy) = fixture.proxied_client().await;
        proxy.delay(TRIP / 2);
        let start = Instant::now();
        let found = InterProcessMultiLock::new(&client, &paths).unwrap().participants().await.unwrap();
        assert!(start.elapsed() <= TRIP * 3, "{count} parts: {:?}", start.elapsed());
        let directories: Vec<_> = found.iter().map(|who| zk_client::path::split(&who.node_path).0).collect();
        assert_eq!(directories, paths);
    }
}
