//! Locks of an application that blocks its own threads. These tests run in real time.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use parking_lot::Mutex;
use testkit::{Fixture, eventually, soon};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;
use zk_client::RecipeExt;
use zk_recipes::{InterProcessMutex, LockLost};

use super::{A_WHILE, Waiter, mutex, take};

const SESSION: Duration = Duration::from_secs(3);
const WORKERS: usize = 2;

/// An application's runtime.
struct Application {
    runtime: Option<Runtime>,
    may_go_on: Arc<Barrier>,
}

impl Application {
    fn start() -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(WORKERS).enable_all().build().unwrap();
        Self { runtime: Some(runtime), may_go_on: Arc::new(Barrier::new(WORKERS + 1)) }
    }

    async fn run<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> T {
        self.runtime.as_ref().unwrap().spawn(task).await.unwrap()
    }

    /// Blocks every worker until the application is dropped.
    async fn block(&self) {
        for _ in 0..WORKERS {
            let (started, has_started) = tokio::sync::oneshot::channel();
            let may_go_on = self.may_go_on.clone();
            self.runtime.as_ref().unwrap().spawn(async move {
                started.send(()).unwrap();
                may_go_on.wait();
            });
            soon(has_started).await.unwrap();
        }
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.may_go_on.wait();
        }
        self.runtime.take().unwrap().shutdown_background();
    }
}

#[tokio::test]
async fn blocked_workers_cost_no_lock_and_the_token_is_still_cancelled_before_a_rival_starts() {
    let fixture = Fixture::start().await;
    let (builder, proxy) = fixture.proxied_builder().await;
    let application = Application::start();
    let (guard, doomed) = application
        .run(async {
            let client = builder.session_timeout(SESSION).connect().await.unwrap();
            (take(&mutex(&client)).await, take(&InterProcessMutex::new(&client, "/doomed").unwrap()).await)
        })
        .await;
    // Asking a guard would cancel its token, so from here on only the tokens are asked.
    let (token, doomed_token) = (guard.cancellation_token(), doomed.cancellation_token());
    application.block().await;
    let other = fixture.client().await;
    let rival = Waiter::queue(&mutex(&other)).await;

    other.delete().for_path(doomed.node_path()).await.unwrap();
    sleep(SESSION * 3 / 2).await;
    assert!(!token.is_cancelled() && !rival.task.is_finished() && doomed_token.is_cancelled());

    proxy.silence();
    let rival = rival.granted().await;
    assert!(token.is_cancelled() && rival.is_held());
}

/// A log whose writer blocks while it is stuck, as on a full pipe.
#[derive(Clone, Default)]
struct Log {
    is_stuck: Arc<AtomicBool>,
    has_blocked: Arc<AtomicBool>,
    text: Arc<Mutex<String>>,
}

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        // The server and its proxy run in this process too, and must go on.
        while self.is_stuck.load(Ordering::SeqCst) && !text.contains("zk_testserver") {
            self.has_blocked.store(true, Ordering::SeqCst);
            std::thread::sleep(Duration::from_millis(10));
        }
        self.text.lock().push_str(&text);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The subscriber has to be the global one, so the test runs itself in a process of its own.
#[tokio::test]
async fn a_blocked_log_subscriber_costs_no_lock_and_losses_are_logged_when_they_happen() {
    const IS_CHILD: &str = "ZK_TEST_OWN_PROCESS";
    if std::env::var_os(IS_CHILD).is_none() {
        let name = std::thread::current().name().unwrap().to_owned();
        let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", &name]).env(IS_CHILD, "1").env("ZK_TEST_SERVER", "bundled").kill_on_drop(true);
        let report = String::from_utf8(child.output().await.unwrap().stdout).unwrap();
        assert!(report.contains("test result: ok. 1 passed"), "{report}");
        return;
    }
    let log = Log::default();
    let writer = log.clone();
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(move || writer.clone())
        .init();
    let fixture = Fixture::start().await;
    let (client, proxy) = fixture.proxied_client_with(|builder| builder.session_timeout(SESSION)).await;
    let kept = take(&mutex(&client)).await;
    let doomed = take(&InterProcessMutex::new(&client, "/doomed").unwrap()).await;
    let delete = client.delete().for_path(doomed.node_path());

    // The loss of one lock and a reconnect are both logged, from the threads that keep the other lock.
    log.is_stuck.store(true, Ordering::SeqCst);
    let deleting = std::thread::spawn(|| futures::executor::block_on(delete));
    assert_eq!(soon(doomed.lost()).await, LockLost::NodeDeleted);
    eventually("the subscriber blocks", async || log.has_blocked.load(Ordering::SeqCst)).await;
    // So are the failed calls of recipes' background tasks, of which there are more than threads to run them.
    for _ in 0..8 {
        client.spawn_background(client.get_data().for_path("/missing"));
    }
    client.sync().for_path("/").await.unwrap();
    sleep(A_WHILE).await;
    proxy.cut();
    sleep(SESSION * 3 / 2).await;
    let (was_kept, status) = (kept.ensure_held(), client.status());
    log.is_stuck.store(false, Ordering::SeqCst);
    assert!(was_kept.is_ok(), "{was_kept:?} with {status:?}");
    deleting.join().unwrap().unwrap();

    // Nobody asks this guard or drops it, and its loss is logged all the same.
    proxy.silence();
    for (path, reason) in [("/doomed", "node_deleted"), (super::PATH, "lease_ran_out")] {
        let is_the_loss =
            |line: &&str| line.contains("lock lost") && line.contains(path) && line.contains(reason);
        eventually(reason, async || log.text.lock().lines().filter(is_the_loss).count() == 1).await;
    }
}
