//! Real Curator on the other side of each lock.

use testkit::{Fixture, JavaProcess, JavaProgram, NAMESPACE, eventually, soon};
use zk_recipes::{InterProcessSemaphore, SharedCount};

use super::{KINDS, Kind, PATH, Waiter, is_busy, mutex, read_write, take};

pub(crate) struct Java(JavaProcess);

impl Java {
    pub(crate) async fn start(fixture: &Fixture) -> Self {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recipes/lock/Contender.java");
        let program = JavaProgram::compile(source).await.unwrap();
        Self(program.spawn([&fixture.connect_string(), NAMESPACE]).unwrap())
    }

    pub(crate) async fn ask(&mut self, line: &str) -> String {
        soon(self.0.ask(line)).await.unwrap()
    }

    pub(crate) async fn run(&mut self, line: &str) {
        assert_eq!(self.ask(line).await, "ok");
    }
}

fn rival(kind: Kind) -> Kind {
    if kind == Kind::Read { Kind::Write } else { kind }
}

#[tokio::test]
#[ignore = "needs a JDK and Apache Curator"]
async fn each_lock_excludes_curators_in_both_orders() {
    let fixture = Fixture::start().await;
    let (client, mut java) = (fixture.client().await, Java::start(&fixture).await);
    let pairs = KINDS.map(|kind| (kind, rival(kind))).into_iter().chain([(Kind::Write, Kind::Read)]);
    for (ours, theirs) in pairs {
        let lock = ours.lock(&client);
        java.run(&format!("acquire {theirs:?}")).await;
        assert!(is_busy(&lock).await, "{ours:?}");
        let waiter = Waiter::queue(&lock).await;
        waiter.assert_waits().await;
        java.run(&format!("release {theirs:?}")).await;
        let guard = waiter.granted().await;

        assert_eq!(java.ask(&format!("try {theirs:?}")).await, "false", "{ours:?}");
        java.0.send(&format!("acquire {theirs:?}")).await.unwrap();
        eventually("Java waits", async || {
            lock.participants().await.unwrap().iter().any(|one| !one.is_holder)
        })
        .await;
        guard.release().await.unwrap();
        assert_eq!(soon(java.0.read_line()).await.unwrap(), "ok");
        assert!(is_busy(&lock).await, "{ours:?}");
        java.run(&format!("release {theirs:?}")).await;
    }
}

#[tokio::test]
#[ignore = "needs a JDK and Apache Curator"]
async fn no_increment_is_lost_beside_curator() {
    const TURNS: usize = 30;
    let fixture = Fixture::start().await;
    let (client, mut java) = (fixture.client().await, Java::start(&fixture).await);
    let read = async || {
        str::from_utf8(&client.get_data().for_path("/count").await.unwrap().data)
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    for kind in [Kind::Mutex, Kind::SemaphoreMutex, Kind::Write, Kind::Multi] {
        client.create().or_set_data().for_path("/count", "0").await.unwrap();
        java.run(&format!("count {kind:?} 1")).await;
        let count = async || {
            for _ in 0..TURNS {
                let _guard = take(&kind.lock(&client)).await;
                client.set_data().for_path("/count", (read().await + 1).to_string()).await.unwrap();
            }
        };
        let command = format!("count {kind:?} {TURNS}");
        tokio::join!(java.run(&command), count(), count());
        assert_eq!(read().await, 3 * TURNS + 1, "{kind:?}");
    }
}

#[tokio::test]
#[ignore = "needs a JDK and Apache Curator"]
async fn downgrades_revocation_and_shared_counts_work_across_languages() {
    let fixture = Fixture::start().await;
    let (client, mut java) = (fixture.client().await, Java::start(&fixture).await);

    java.run("count Write 0").await;
    let write = take(read_write(&client).write_lock()).await;
    java.0.send("acquire Write").await.unwrap();
    eventually("Java waits", async || fixture.ephemerals().await.len() == 2).await;
    let read = write.downgrade().await.unwrap();
    assert!(tokio::time::timeout(super::A_WHILE * 5, java.0.read_line()).await.is_err());
    drop(read);
    assert_eq!(soon(java.0.read_line()).await.unwrap(), "ok");
    java.run("acquire Read").await;
    java.run("release Write").await;
    assert!(
        is_busy(read_write(&client).write_lock()).await && !is_busy(read_write(&client).read_lock()).await
    );
    java.run("release Read").await;

    let guard = take(&mutex(&client)).await;
    java.run("revoke").await;
    soon(guard.revoke_requested()).await;
    drop(guard);
    java.run("revocable").await;
    java.run("acquire Mutex").await;
    mutex(&client).request_revoke(&mutex(&client).holder().await.unwrap().unwrap()).await.unwrap();
    java.run("revoked").await;
    java.run("release Mutex").await;

    java.run("acquire Counted").await;
    let waiter =
        Waiter::queue(&InterProcessSemaphore::with_shared_count(&client, PATH, "/limit").unwrap()).await;
    waiter.assert_waits().await;
    SharedCount::start(&client, "/limit", 0).await.unwrap().set(2).await.unwrap();
    drop(waiter.granted().await);
}
