//! Re-entry through another handle than the one that took the lock.

use testkit::{Fixture, soon};
use zk_recipes::{InterProcessMultiLock, InterProcessMutex, InterProcessReadWriteLock, LockLost};

use super::{PATH, Waiter, is_busy, mutex, read_write, take};

#[tokio::test]
async fn a_guard_that_re_enters_from_another_namespace_works_in_that_namespace() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let inside = client.using_namespace("ns/locks").unwrap();
    let outer = take(&mutex(&client)).await;
    let inner = InterProcessMutex::new(&inside, "/a").unwrap().acquire_as(&outer.owner()).await.unwrap();
    assert_eq!((inner.path(), inner.fencing_token()), ("/a", outer.fencing_token()));
    assert_eq!(format!("/locks{}", inner.node_path()), outer.node_path());
    inner.transaction().create("/written", "").commit().await.unwrap();
    assert_eq!(client.get_children().for_path("/").await.unwrap(), ["locks"]);
    assert!(inside.check_exists().for_path("/written").await.unwrap().is_some());

    client.delete().for_path(outer.node_path()).await.unwrap();
    assert_eq!(soon(inner.lost()).await, LockLost::NodeDeleted);
    assert!(inner.ensure_held().unwrap_err().to_string().contains("\"/a\""));
}

#[tokio::test]
async fn a_writer_reads_and_downgrades_from_another_namespace() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let inside = InterProcessReadWriteLock::new(&client.using_namespace("ns/locks").unwrap(), "/a").unwrap();
    let write = take(read_write(&client).write_lock()).await;
    let rival = Waiter::queue(read_write(&fixture.client().await).write_lock()).await;
    drop(soon(inside.read_lock().acquire_as(&write.owner())).await.unwrap());
    let again = inside.write_lock().acquire_as(&write.owner()).await.unwrap();
    drop(write);
    let read = soon(again.downgrade()).await.unwrap();
    assert!(read.path() == "/a" && read.node_path().starts_with("/a/_c_"));
    rival.assert_waits().await;
    drop(read);
    drop(rival.granted().await);
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn the_owner_of_a_multi_lock_re_enters_each_member() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let second = InterProcessMutex::new(&client, "/locks/b").unwrap();
    let multi = InterProcessMultiLock::builder().with(read_write(&client).write_lock()).with(&second);
    let all = take(&multi.build().unwrap()).await;
    let owner = all.owner();
    let member = soon(second.acquire_as(&owner)).await.unwrap();
    assert_eq!((member.path(), Some(member.fencing_token())), ("/locks/b", all.fencing_token_of("/locks/b")));
    let write = soon(read_write(&client).write_lock().acquire_as(&owner)).await.unwrap();
    assert_eq!(Some(write.fencing_token()), all.fencing_token_of(PATH));
    assert!(soon(write.downgrade()).await.unwrap().is_held());

    all.release().await.unwrap();
    assert!(member.is_held() && is_busy(&second).await);
    member.release().await.unwrap();
    fixture.assert_no_leaks().await;
}
