//! Futures that are dropped at each of their await points leave no node, watch or task.
#![expect(
    clippy::async_yields_async,
    reason = "the set-up is awaited, and gives the future that is to be dropped"
)]

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use testkit::{Fixture, Match, drop_at_pending, drop_when_woken, eventually, soon};
use tokio::time::sleep;
use zk_client::Client;

use super::{KINDS, PATH, for_each_kind, live_tasks, mutex, read_write, take};

/// Drops what `start` returns at each await in turn, both before and after what it waits for has happened.
pub(crate) async fn drop_everywhere(
    fixture: &Fixture,
    client: &Client,
    start: impl AsyncFn() -> BoxFuture<'static, ()>,
) {
    let tasks = live_tasks();
    for is_woken in [false, true] {
        for n in 0.. {
            let future = start().await;
            let finished =
                if is_woken { drop_when_woken(n, future).await } else { drop_at_pending(n, future).await };
            client.sync().for_path("/").await.unwrap();
            fixture.assert_no_leaks().await;
            eventually("no task is left", async || live_tasks() <= tasks).await;
            if finished.is_some() {
                assert!(n > 1);
                break;
            }
        }
    }
}

async fn delayed_client(fixture: &Fixture) -> Client {
    let (client, proxy) = fixture.proxied_client().await;
    proxy.delay(Duration::from_millis(2));
    client
}

#[tokio::test(start_paused = true)]
async fn a_free_acquire_and_its_release_can_be_dropped_anywhere() {
    for kind in KINDS {
        let fixture = Fixture::in_memory().await;
        let client = delayed_client(&fixture).await;
        let cycle = async || {
            let lock = kind.lock(&client);
            async move {
                lock.acquire().await.unwrap().release().await.unwrap();
                lock.with_lock(async |_| sleep(Duration::from_secs(1)).await).await.unwrap();
            }
            .boxed()
        };
        drop_everywhere(&fixture, &client, cycle).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_contended_acquire_can_be_dropped_anywhere() {
    for (kind, is_local) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let fixture = Fixture::in_memory().await;
        let (client, other) = (delayed_client(&fixture).await, fixture.client().await);
        let contend = async || {
            let guard = take(&kind.rival(if is_local { &client } else { &other })).await;
            tokio::spawn(sleep(Duration::from_secs(1)).map(|()| drop(guard)));
            let lock = kind.lock(&client);
            async move {
                assert!(lock.try_acquire().await.unwrap().is_none());
                drop(lock.acquire_timeout(Duration::from_secs(5)).await.unwrap().unwrap());
            }
            .boxed()
        };
        drop_everywhere(&fixture, &client, contend).await;
    }
}

#[tokio::test]
async fn acquires_and_releases_can_be_dropped_anywhere_over_sockets() {
    let fixture = Fixture::start().await;
    let (client, other) = (fixture.client().await, fixture.client().await);
    for (kind, is_contended) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let cycle = async || {
            if is_contended {
                let guard = take(&kind.rival(&other)).await;
                tokio::spawn(sleep(Duration::from_millis(10)).map(|()| drop(guard)));
            }
            let lock = kind.lock(&client);
            async move { lock.acquire().await.unwrap().release().await.unwrap() }.boxed()
        };
        drop_everywhere(&fixture, &client, cycle).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_downgrade_can_be_dropped_anywhere() {
    let fixture = Fixture::in_memory().await;
    let client = delayed_client(&fixture).await;
    let downgrade = async || {
        take(read_write(&client).write_lock()).await.downgrade().map(|read| drop(read.unwrap())).boxed()
    };
    drop_everywhere(&fixture, &client, downgrade).await;
}

#[tokio::test(start_paused = true)]
async fn the_search_after_a_lost_reply_can_be_dropped_anywhere() {
    for kind in KINDS {
        let fixture = Fixture::in_memory().await;
        let (client, proxy) = fixture.proxied_client().await;
        client.create().creating_parents_if_needed().for_path(format!("{PATH}/locks"), "").await.unwrap();
        let acquire = async || {
            proxy.disarm();
            let _lost = proxy.lose_reply(Match::create().path_contains("_c_"));
            kind.lock(&client).acquire().map(|guard| drop(guard.unwrap())).boxed()
        };
        drop_everywhere(&fixture, &client, acquire).await;
    }
}

#[tokio::test]
async fn an_acquire_that_is_dropped_with_its_create_in_flight_leaves_nothing() {
    for_each_kind(async |kind, fixture| {
        let (client, proxy) = fixture.proxied_client().await;
        for directory in [format!("{PATH}/locks"), format!("{PATH}/leases"), "/locks/b".into()] {
            client.create().creating_parents_if_needed().for_path(directory, "").await.unwrap();
        }
        for holds_reply in [false, true] {
            let create = Match::create().path_contains("_c_");
            let hold = if holds_reply { proxy.hold_reply(create) } else { proxy.hold_request(create) };
            tokio::select! {
                _ = kind.lock(&client).acquire() => panic!("the create was held up"),
                () = soon(hold.fired()) => hold.release(),
            }
            drop(
                kind.rival(&client).try_acquire().await.unwrap().expect("its own orphan is in nobody's way"),
            );
            fixture.assert_no_leaks().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_waiter_that_gives_up_leaves_no_watch_on_the_holder() {
    let fixture = Fixture::start().await;
    let (client, other) = (fixture.client().await, fixture.client().await);
    let guard = take(&mutex(&other)).await;
    let waiter = super::Waiter::queue(&mutex(&client)).await;
    eventually("both watch", async || fixture.watches().await.len() == 3).await;
    waiter.cancel().await;
    eventually("only the holder watches", async || fixture.watches().await == [guard.node_path()]).await;
}
