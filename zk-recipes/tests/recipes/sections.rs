//! Critical sections, when their caller is dropped, their lock is lost, or they fail.

use std::num::ParseIntError;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use testkit::{Fixture, eventually, soon};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use zk_client::Client;
use zk_recipes::{
    Error, InterProcessMultiLock, InterProcessMutex, InterProcessReadWriteLock, InterProcessSemaphore,
    LeaderLatch, Lease, LockLost, SectionEnd, SectionResult,
};

fn mutex(client: &Client) -> InterProcessMutex {
    InterProcessMutex::new(client, "/lock").unwrap()
}

/// It asks through the same client, so a release that has begun is seen.
async fn is_free(client: &Client) -> bool {
    mutex(client).try_acquire().await.unwrap().is_some()
}

#[tokio::test]
async fn a_section_runs_to_its_end_under_the_lock_after_its_caller_is_dropped() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    for blocks in [false, true] {
        let (begin, begun) = oneshot::channel();
        let (proceed, may_proceed) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        let call = if blocks {
            mutex(&client).with_lock_blocking(|lease| {
                begin.send(()).unwrap();
                may_proceed.blocking_recv().unwrap();
                end.send(lease.is_held()).unwrap();
            })
        } else {
            mutex(&client).with_lock_spawned(|lease| async move {
                begin.send(()).unwrap();
                may_proceed.await.unwrap();
                end.send(lease.is_held()).unwrap();
            })
        };
        let caller = tokio::spawn(call);
        soon(begun).await.unwrap();
        caller.abort();
        assert!(caller.await.unwrap_err().is_cancelled());

        assert!(!is_free(&client).await);
        proceed.send(()).unwrap();
        assert!(soon(ended).await.unwrap());
        fixture.assert_no_leaks().await;
    }
}

#[tokio::test]
async fn a_section_that_is_cancelled_while_it_waits_never_runs() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let guard = mutex(&client).acquire().await.unwrap();
    let (run, ran) = oneshot::channel();
    let caller = tokio::spawn(mutex(&client).with_lock_spawned(|_| async move { run.send(()) }));
    eventually("the caller waits", async || fixture.ephemerals().await.len() == 2).await;
    caller.abort();
    assert!(soon(ran).await.is_err());
    guard.release().await.unwrap();
    fixture.assert_no_leaks().await;
}

#[tokio::test]
async fn a_loss_gives_the_caller_both_the_reason_and_the_output() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let operator = client.clone();
    let spawned = mutex(&client).with_lock_spawned(|lease| async move {
        operator.delete().for_path(lease.node_path()).await.unwrap();
        lease.lost().await;
        String::from("half paid")
    });
    let operator = client.clone();
    let blocking = mutex(&client).with_lock_blocking(move |lease| {
        futures::executor::block_on(operator.delete().for_path(lease.node_path())).unwrap();
        futures::executor::block_on(lease.lost());
        String::from("half paid")
    });
    for call in [spawned, blocking] {
        let error = soon(call).await.unwrap_err();
        assert_eq!(error.lock_lost(), Some(LockLost::NodeDeleted));
        assert_eq!(error.take_output::<u8>(), None);
        assert_eq!(error.take_output::<String>().as_deref(), Some("half paid"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_loss_tells_a_finished_section_from_a_dropped_one_and_from_none() {
    let fixture = Fixture::start().await;
    let client = &fixture.client().await;
    let delete = async |node: &str| client.delete().for_path(node).await.unwrap();

    let finished = mutex(client).with_lock(async |lease| {
        // The section blocks, so that it cannot be dropped before its end.
        let deleted = client.delete().for_path(lease.node_path());
        futures::executor::block_on(deleted).unwrap();
    });
    let finished = finished.await.unwrap_err();
    assert!(matches!(finished.section_end(), Some(SectionEnd::Finished(_))), "{finished}");

    let dropped = mutex(client).with_lock(async |lease| {
        delete(lease.node_path()).await;
        std::future::pending::<()>().await;
    });
    let dropped = soon(dropped).await.unwrap_err();
    assert!(matches!(dropped.section_end(), Some(SectionEnd::Dropped)), "{dropped}");

    let guard = mutex(client).acquire().await.unwrap();
    delete(guard.node_path()).await;
    soon(guard.lost()).await;
    let unstarted = guard.run_blocking(|_| panic!("it ran without the lock")).await.unwrap_err();
    assert!(unstarted.lock_lost().is_some() && unstarted.section_end().is_none());
}

#[tokio::test]
async fn a_panic_releases_the_lock_and_reaches_the_caller() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let spawned = mutex(&client).with_lock_spawned(|_| async { panic!("in the section") });
    let blocking = mutex(&client).with_lock_blocking(|_| panic!("in the section"));
    for call in [spawned, blocking] {
        let call: zk_recipes::Acquire<()> = call;
        let panic = AssertUnwindSafe(call).catch_unwind().await.unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"in the section"));
        assert!(is_free(&client).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_finished_section_does_not_wait_out_an_outage_for_its_release() {
    let fixture = Fixture::in_memory().await;
    for (is_noticed, longest) in [(true, Duration::from_millis(10)), (false, Duration::from_millis(1010))] {
        let (client, proxy) = fixture.proxied_client().await;
        let guard = mutex(&client).acquire().await.unwrap();
        let started = Instant::now();
        let section = guard.run(async |_| if is_noticed { proxy.refuse() } else { proxy.silence() });
        section.await.unwrap();
        assert!(started.elapsed() <= longest, "{:?}", started.elapsed());
        proxy.heal();
        fixture.assert_no_leaks().await;
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Recipe(#[from] Error),
    #[error(transparent)]
    Number(#[from] ParseIntError),
}

/// Runs `text.parse()?` in one of the three forms, as the body of a function that has the error type `$error`.
/// It is a macro because inference is what it tests.
macro_rules! parse_under_the_lock {
    ($name:ident, $error:ty) => {
        async fn $name(client: &Client, form: u8, text: &'static str) -> Result<u32, $error> {
            async fn helper() -> Result<(), $error> {
                Ok(())
            }
            let section = move |lease: Lease| async move {
                helper().await?;
                lease.ensure_held()?;
                Ok(text.parse()?)
            };
            let number = match form {
                0 => mutex(client).try_with_lock(section).await?,
                1 => mutex(client).try_with_lock_spawned(section).await?,
                _ => mutex(client).try_with_lock_blocking(|_| Ok(text.parse()?)).await?,
            };
            Ok(number)
        }
    };
}

#[tokio::test]
async fn a_section_with_its_own_result_gives_one_result() {
    parse_under_the_lock!(with_anyhow, anyhow::Error);
    parse_under_the_lock!(with_box, Box<dyn std::error::Error + Send + Sync>);
    parse_under_the_lock!(parse, Failure);

    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let closed = fixture.client().await;
    closed.close().await;
    let message = "seven".parse::<u32>().unwrap_err().to_string();
    for form in 0..3 {
        assert_eq!(parse(&client, form, "7").await.unwrap(), 7);
        assert_eq!(with_anyhow(&client, form, "seven").await.unwrap_err().to_string(), message);
        assert_eq!(with_box(&client, form, "seven").await.unwrap_err().to_string(), message);
        let Err(Failure::Recipe(error)) = parse(&client, form, "seven").await else { panic!("it parsed") };
        assert!(error.section_error().unwrap().is::<ParseIntError>());
        assert_eq!(error.lock_lost(), None);
        assert!(matches!(parse(&closed, form, "7").await, Err(Failure::Recipe(error)) if error.is_closed()));
    }
    fixture.assert_no_leaks().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_section_that_fails_after_a_loss_gives_the_caller_both() {
    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let operator = client.clone();
    // It blocks, so that `try_with_lock` cannot drop it before its end.
    let section = move |lease: Lease| {
        futures::executor::block_on(operator.delete().for_path(lease.node_path()))?;
        Err(anyhow::anyhow!("declined").context("paying").into())
    };
    let (first, second) = (section.clone(), section.clone());
    let results: [zk_recipes::Result<()>; 3] = [
        mutex(&client).try_with_lock(async |lease| first(lease)).await,
        mutex(&client)
            .try_with_lock_spawned(async move |lease| spawn_blocking(move || second(lease)).await?)
            .await,
        mutex(&client).try_with_lock_blocking(section).await,
    ];
    for result in results {
        let error = result.unwrap_err();
        assert_eq!(error.lock_lost(), Some(LockLost::NodeDeleted));
        assert!(matches!(error.section_end(), Some(SectionEnd::Failed(_))));
        assert_eq!(error.section_error().unwrap().to_string(), "paying");
        assert!(error.to_string().ends_with("was deleted; the section failed: paying: declined"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sections_own_error_has_an_unknown_outcome_since_it_can_hide_one() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let (cut_off, proxy) = fixture.proxied_client().await;
    proxy.silence();
    let write = async || {
        anyhow::Ok(cut_off.with_timeout(Duration::from_millis(10)).create().for_path("/a", "").await?)
    };
    let hidden = mutex(&client).try_with_lock(async |_| Ok(write().await?)).await.unwrap_err();
    assert!(hidden.is_outcome_unknown());
    let refused =
        mutex(&client).try_with_lock(async |_| Ok(client.delete().for_path("/missing").await?)).await;
    assert!(!refused.unwrap_err().is_outcome_unknown());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_failed_in_a_section_keeps_its_unknown_outcome_and_is_not_transient() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let (cut_off, proxy) = fixture.proxied_client().await;
    proxy.silence();
    let write = cut_off.with_timeout(Duration::from_millis(10)).create().for_path("/a", "");
    let cause = write.await.unwrap_err();
    assert!(cause.is_outcome_unknown() && cause.is_transient());

    let causes: [SectionResult<()>; 2] = [Err(cause.clone().into()), Err(Error::from(cause).into())];
    for cause in causes {
        let error = mutex(&client).try_with_lock(async |_| cause).await.unwrap_err();
        assert!(error.is_outcome_unknown());
        assert!(!error.is_transient());
    }
}

#[tokio::test]
async fn every_lock_and_leadership_has_both_forms() {
    async fn both<K: 'static>(lock: &zk_recipes::Lock<K>) {
        assert!(lock.with_lock_spawned(|lease| async move { lease.is_held() }).await.unwrap());
        assert!(lock.with_lock_blocking(|lease| lease.is_held()).await.unwrap());
    }

    let fixture = Fixture::start().await;
    let client = fixture.client().await;
    let read_write = InterProcessReadWriteLock::new(&client, "/rw").unwrap();
    both(read_write.read_lock()).await;
    both(read_write.write_lock()).await;
    both(&InterProcessSemaphore::new(&client, "/semaphore", 2).unwrap()).await;
    both(&InterProcessMultiLock::new(&client, ["/a", "/b"]).unwrap()).await;
    let latch = LeaderLatch::new(&client, "/election", "one").unwrap();
    assert!(latch.lead_spawned(|lease| async move { lease.is_held() }).await.unwrap());
    assert!(latch.lead_blocking(|lease| lease.is_held()).await.unwrap());
    assert!(latch.try_lead_spawned(|lease| async move { Ok(lease.is_held()) }).await.unwrap());
    let failed = latch.try_lead_blocking(|_| Err::<(), _>("from the task".into())).await;
    assert_eq!(failed.unwrap_err().to_string(), "from the task");
    fixture.assert_no_leaks().await;
}
