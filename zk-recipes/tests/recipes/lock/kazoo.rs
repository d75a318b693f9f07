//! Real kazoo on the other side of a lock. These tests hold each claim that the manual makes about it.

use std::process::Stdio;

use testkit::{Fixture, eventually, soon};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use super::{Kind, PATH, is_busy, mutex, take};

struct Kazoo {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Kazoo {
    fn start(fixture: &Fixture) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recipes/lock/kazoo_contender.py");
        let mut command = Command::new("/usr/bin/python3");
        command.args([script, &fixture.hosts(), &fixture.server_path(PATH)]);
        let mut process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, answers }
    }

    async fn ask(&mut self, line: &str) -> String {
        self.process.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
        soon(self.answers.next_line()).await.unwrap().expect("kazoo has stopped; is it installed?")
    }

    /// Makes a lock from a class and its extra patterns, and returns whether it could be taken.
    async fn takes(&mut self, lock: &str) -> bool {
        assert_eq!(self.ask(&format!("new {lock}")).await, "ok");
        self.ask("try").await.to_lowercase().parse().unwrap()
    }
}

#[tokio::test]
#[ignore = "needs Python's kazoo"]
async fn kazoo_waits_for_our_locks_only_with_the_patterns_in_the_manual() {
    let fixture = Fixture::start().await;
    let (client, mut kazoo) = (fixture.client().await, Kazoo::start(&fixture));
    client.create().creating_parents_if_needed().for_path(PATH, "").await.unwrap();
    for (ours, theirs, is_excluded) in [
        (Kind::Mutex, "Lock -lock-", true),
        (Kind::Write, "WriteLock __WRIT__ __READ__", true),
        (Kind::Read, "WriteLock __WRIT__ __READ__", true),
        (Kind::Write, "ReadLock __WRIT__", true),
        (Kind::Read, "ReadLock __WRIT__", false),
        (Kind::Mutex, "Lock", false),
        (Kind::Write, "WriteLock -lock-", false),
        (Kind::Write, "ReadLock -lock-", false),
    ] {
        let guard = take(&ours.lock(&client)).await;
        assert_eq!(kazoo.takes(theirs).await, !is_excluded, "{theirs} beside {ours:?}");
        kazoo.ask("release").await;
        guard.release().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Python's kazoo"]
async fn our_locks_wait_for_kazoos() {
    let fixture = Fixture::start().await;
    let (client, mut kazoo) = (fixture.client().await, Kazoo::start(&fixture));
    for (theirs, ours, is_excluded) in [
        ("Lock", Kind::Mutex, true),
        ("WriteLock", Kind::Write, true),
        ("WriteLock", Kind::Read, true),
        ("ReadLock", Kind::Write, true),
        ("ReadLock", Kind::Read, false),
    ] {
        assert!(kazoo.takes(theirs).await);
        assert_eq!(is_busy(&ours.lock(&client)).await, is_excluded, "{ours:?} beside {theirs}");
        kazoo.ask("release").await;
        take(&ours.lock(&client)).await.release().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Python's kazoo"]
async fn kazoo_fails_once_a_lock_path_that_was_not_persistent_is_removed() {
    let fixture = Fixture::start().await;
    let (client, mut kazoo) = (fixture.client().await, Kazoo::start(&fixture));
    let guard = take(&mutex(&client)).await;
    assert!(!kazoo.takes("Lock -lock-").await);
    drop(guard);
    eventually("the container is removed", async || {
        client.check_exists().for_path(PATH).await.unwrap().is_none()
    })
    .await;
    assert_eq!(kazoo.ask("try").await, "NoNodeError");
}
