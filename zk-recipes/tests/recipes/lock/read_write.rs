//! The read-write lock.

use testkit::{Fixture, Match, eventually, soon};
use zk_client::CreateMode;
use zk_recipes::{LockLost, Owner};

use super::{PATH, Waiter, is_busy, read_write, take};

#[tokio::test]
async fn readers_share_and_nobody_overtakes_a_writer() {
    let fixture = Fixture::start().await;
    let (one, other) = (read_write(&fixture.client().await), read_write(&fixture.client().await));
    let readers = (take(one.read_lock()).await, take(other.read_lock()).await);
    let writer = Waiter::queue(one.write_lock()).await;
    assert!(is_busy(other.read_lock()).await);
    let late = [Waiter::queue(one.read_lock()).await, Waiter::queue(other.read_lock()).await];
    let participants = one.read_lock().participants().await.unwrap();
    let seen: Vec<_> = participants.iter().map(|one| (one.is_shared, one.is_holder)).collect();
    assert_eq!(seen, [(true, true), (true, true), (false, false), (true, false), (true, false)]);

    drop(readers.1);
    writer.assert_waits().await;
    drop(readers.0);
    let writer = writer.granted().await;
    late[0].assert_waits().await;
    drop(writer);
    drop(futures::future::join_all(late.map(Waiter::granted)).await);
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_reader_watches_the_nearest_writer_ahead_and_ignores_later_ones() {
    let fixture = Fixture::start().await;
    let writers = read_write(&fixture.client().await);
    let (client, proxy) = fixture.proxied_client().await;
    let first = take(writers.write_lock()).await;
    let nearest = Waiter::queue(writers.write_lock()).await;
    let reader = Waiter::queue(read_write(&client).read_lock()).await;
    let later = Waiter::queue(writers.write_lock()).await;
    let watches_on = |node: &str| proxy.count(Match::watch().path(fixture.server_path(node)));
    eventually("it watches the nearest", async || watches_on(&nearest.node) == 1).await;
    assert_eq!(watches_on(first.node_path()), 0);

    nearest.cancel().await;
    reader.assert_waits().await;
    drop(first);
    let reader = reader.granted().await;
    later.assert_waits().await;
    drop(reader);
    drop(later.granted().await);
}

#[tokio::test]
async fn a_downgrade_keeps_its_place_ahead_of_a_waiting_writer() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let (ours, theirs) = (read_write(&client), read_write(&fixture.client().await));
    for (rival, loses) in [(&ours, 0), (&theirs, 0), (&ours, 1), (&theirs, 2)] {
        let write = take(ours.write_lock()).await;
        let reader = Waiter::queue(rival.read_lock()).await;
        let writer = Waiter::queue(rival.write_lock()).await;
        let (counter, was_write) = (write.node_path().rsplit_once("__").unwrap().1.to_owned(), write.lease());
        let lost = match loses {
            1 => Some(proxy.lose_reply(Match::create())),
            2 => Some(proxy.lose_request(Match::create())),
            _ => None,
        };
        let read = soon(write.downgrade()).await.unwrap();
        assert!(lost.is_none_or(|lost| lost.has_fired()));
        assert!(read.is_held() && !was_write.is_held());
        assert!(read.node_path().ends_with(&format!("__READ__{counter}")));
        reader.granted().await.release().await.unwrap();
        writer.assert_waits().await;
        read.release().await.unwrap();
        writer.granted().await.release().await.unwrap();
    }
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_writer_waits_for_the_node_that_javas_downgrade_puts_ahead_of_it() {
    let fixture = Fixture::start().await;
    let java = fixture.client().await;
    let create = |mode| java.create().creating_parents_if_needed().with_mode(mode);
    let write =
        create(CreateMode::EphemeralSequential).for_path(format!("{PATH}/_c_1-__WRIT__"), "").await.unwrap();
    let writer = Waiter::queue(read_write(&fixture.client().await).write_lock()).await;
    let read = write.path.replace("1-__WRIT__", "2-__READ__");
    create(CreateMode::Ephemeral).for_path(&read, "").await.unwrap();
    java.delete().for_path(write.path).await.unwrap();
    writer.assert_waits().await;
    java.delete().for_path(read).await.unwrap();
    drop(writer.granted().await);
}

#[tokio::test]
async fn a_writer_whose_node_is_gone_cannot_downgrade() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let write = take(read_write(&client).write_lock()).await;
    client.delete().for_path(write.node_path()).await.unwrap();
    assert_eq!(write.downgrade().await.unwrap_err().lock_lost(), Some(LockLost::NodeDeleted));
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn an_owner_reads_under_its_write_lock_and_cannot_upgrade() {
    let fixture = Fixture::start().await;
    let (lock, owner) = (read_write(&fixture.client().await), Owner::new());
    let write = lock.write_lock().acquire_as(&owner).await.unwrap();
    let writer = Waiter::queue(lock.write_lock()).await;
    let read = soon(lock.read_lock().acquire_as(&owner)).await.unwrap();
    let again = soon(lock.read_lock().acquire_as(&owner)).await.unwrap();
    write.release().await.unwrap();
    let error = lock.write_lock().acquire_as(&owner).await.unwrap_err();
    assert!(error.to_string().contains("cannot be upgraded"), "{error}");
    drop(read);
    writer.assert_waits().await;
    drop(again);
    drop(writer.granted().await);
}

#[tokio::test]
async fn an_owner_re_enters_at_once_while_another_of_its_calls_is_under_way() {
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client().await;
    let lock = read_write(&client);
    let write = take(lock.write_lock()).await;
    let create = proxy.hold_request(Match::create());
    let read = tokio::spawn(lock.read_lock().acquire_as(&write.owner()));
    soon(create.fired()).await;
    assert!(lock.write_lock().try_acquire_as(&write.owner()).await.unwrap().is_some());
    create.release();
    assert!(soon(read).await.unwrap().unwrap().is_held());
}
