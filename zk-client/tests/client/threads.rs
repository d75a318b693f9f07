//! The session does not depend on the caller's runtime.

use std::collections::HashSet;
use std::sync::mpsc;
use std::thread;

use futures::StreamExt;
use futures::executor::block_on;
use testkit::{Fixture, PATIENCE};
use tokio::runtime::{Builder, Handle};
use zk_client::{ErrorKind, RecipeExt, WatchEvent};

use crate::support::*;

#[tokio::test]
async fn calls_streams_and_deadlines_work_with_no_runtime() {
    let fixture = Fixture::start().await;
    let (builder, proxy) = fixture.proxied_builder().await;
    let (done, result) = tokio::sync::oneshot::channel();
    thread::spawn(move || {
        assert!(Handle::try_current().is_err());
        block_on(async {
            let client = builder.connect().await.unwrap();
            let mut events = client.watch().for_path("/a").await.unwrap();
            put(&client, "/a", "x").await;
            assert_eq!(events.next().await, Some(WatchEvent::Created("/a".to_owned())));
            client.delete().guaranteed().for_path("/a").await.unwrap();
            proxy.silence();
            done.send(client.with_timeout(ms(50)).get_data().for_path("/a").await).unwrap();
        });
    });
    assert_eq!(definite(result.await.unwrap()), ErrorKind::Timeout);
}

#[tokio::test]
async fn a_four_letter_word_needs_no_runtime() {
    let fixture = Fixture::start().await;
    let builder = fixture.builder();
    let answers = without_runtime(async move { builder.four_letter_word("ruok").await }).await.unwrap();
    assert_eq!(answers[0].1.as_deref().unwrap(), "imok");
}

#[tokio::test]
async fn a_client_outlives_the_runtime_that_built_it_unless_it_was_put_there() {
    let fixture = Fixture::start().await;
    for stays_there in [false, true] {
        let builder = fixture.builder();
        let built = tokio::task::spawn_blocking(move || {
            let runtime = Builder::new_current_thread().enable_all().build().unwrap();
            let builder = if stays_there { builder.runtime(runtime.handle().clone()) } else { builder };
            runtime.block_on(builder.connect()).unwrap()
        });
        let result = built.await.unwrap().check_exists().for_path("/").await;
        assert_eq!(result.map_err(|error| error.is_closed()).err(), stays_there.then_some(true));
    }
}

#[tokio::test]
async fn all_clients_share_one_session_thread_that_runs_nothing_else() {
    let fixture = Fixture::start().await;
    let mut session_threads = HashSet::new();
    for _ in 0..20 {
        let client = fixture.client().await;
        let session_thread = client.spawn_watcher(async { thread::current().id() }).await.unwrap();
        let (reported, report_thread) = mpsc::channel();
        client.report(move || reported.send(thread::current().id()).unwrap());
        let user = client.clone();
        let section = client
            .spawn_watcher(async move { user.user_runtime().spawn(async { thread::current().id() }).await });
        let others = [
            thread::current().id(),
            client.spawn_background(async { thread::current().id() }).await.unwrap(),
            client.run_blocking(|| thread::current().id()).await.unwrap(),
            section.await.unwrap().unwrap(),
            report_thread.recv_timeout(PATIENCE).unwrap(),
        ];
        assert!(!others.contains(&session_thread));
        session_threads.insert(session_thread);
    }
    assert_eq!(session_threads.len(), 1);
}

#[tokio::test]
async fn calls_that_nobody_polls_hold_up_no_task_of_a_recipe() {
    let fixture = Fixture::start().await;
    let client = fixture.client_with(|builder| builder.max_pending_calls(1)).await;
    let mut unpolled = client.sync().for_path("/");
    while futures::poll!(&mut unpolled).is_ready() {
        unpolled = client.sync().for_path("/");
    }
    let read = || client.fail_fast().get_data().for_path("/");
    assert_eq!(definite(read().await), ErrorKind::QueueFull { limit: 1 });
    client.spawn_watcher(read()).await.unwrap().unwrap();
    client.spawn_background(read()).await.unwrap().unwrap();
}
