//! Caches and configs beside user code that blocks, and beside runtimes that stop.

use std::sync::{Condvar, Mutex, mpsc};
use std::time::Duration;

use futures::executor::block_on;
use testkit::{Fixture, PATIENCE, eventually};
use zk_recipes::format::{self, Text};
use zk_recipes::{Config, ConfigFolder};

use super::*;

/// Blocks the threads that enter it until it is opened.
#[derive(Default)]
struct Gate {
    /// How many threads have entered, and whether it is open.
    state: Mutex<(usize, bool)>,
    opened: Condvar,
}

impl Gate {
    fn enter(&self) {
        let mut state = self.state.lock().unwrap();
        state.0 += 1;
        drop(self.opened.wait_timeout_while(state, PATIENCE, |(_, is_open)| !*is_open).unwrap());
    }

    fn entered(&self) -> usize {
        self.state.lock().unwrap().0
    }

    fn open(&self) {
        self.state.lock().unwrap().1 = true;
        self.opened.notify_all();
    }
}

#[tokio::test]
async fn blocked_decoders_and_filters_are_stale_and_delay_no_heartbeat_and_no_other_cache() {
    // More than there are background threads.
    const EACH: usize = 4;
    let fixture = Fixture::start().await;
    let writer = fixture.client().await;
    let (client, proxy) =
        fixture.proxied_client_with(|builder| builder.session_timeout(Duration::from_secs(8))).await;
    put(&writer, "/c", "1").await;
    let gate = Arc::new(Gate::default());
    let mut configs = Vec::new();
    let mut caches = Vec::new();
    for _ in 0..EACH {
        let (for_decoder, for_filter) = (gate.clone(), gate.clone());
        let decoder = format::from_text(move |text| {
            if text == "2" {
                for_decoder.enter();
            }
            text.parse::<u32>()
        });
        configs.push(Config::subscribe(&client, "/c", decoder).await.unwrap());
        let filter = move |_: &str| {
            for_filter.enter();
            true
        };
        caches.push(Cache::builder(&client, "/c").filter(filter).start().await.unwrap());
    }
    let mut other = Config::<u32>::subscribe(&client, "/other", Text).await.unwrap();
    put(&writer, "/c", "2").await;
    put(&writer, "/c/a", "").await;
    eventually("all are blocked", async || gate.entered() == 2 * EACH).await;

    proxy.clear_log();
    put(&writer, "/other", "7").await;
    assert_eq!(*soon(other.changed()).await.unwrap().require().unwrap(), 7);
    assert!(soon(configs[0].changed()).await.unwrap().is_stale());
    eventually("all are stale", async || {
        configs.iter().all(Config::is_stale) && caches.iter().all(Cache::is_stale)
    })
    .await;
    eventually("heartbeats go on", async || proxy.traffic().pings >= 2).await;

    put(&writer, "/c", "3").await;
    gate.open();
    for (config, cache) in configs.iter().zip(&caches) {
        config.sync().await.unwrap();
        cache.sync().await.unwrap();
        assert_eq!((*config.current().unwrap(), cache.len()), (3, 2));
        eventually("both are in sync", async || !config.is_stale() && !cache.is_stale()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_reload_of_a_large_cache_lets_another_cache_go_first() {
    let fixture = Fixture::in_memory().await;
    let (writer, (client, proxy)) = (fixture.client().await, fixture.proxied_client().await);
    cost::fill(&writer, "/large", 10_000, 100).await;
    let (large, small) = (start(&client, "/large").await, start(&client, "/small").await);
    proxy.delay(Duration::from_millis(10));
    proxy.clear_log();
    let reload = tokio::spawn(async move { large.refresh().await });
    eventually("the reload has begun", async || proxy.count(testkit::Match::get_data()) > 0).await;
    put(&writer, "/small", "1").await;
    soon(small.wait_until(|snapshot| !snapshot.is_empty())).await.unwrap();
    assert!(!reload.is_finished());
    reload.await.unwrap().unwrap();
}

#[tokio::test]
async fn subscriptions_stay_current_when_their_runtime_stands_still_or_ends() {
    let fixture = Fixture::start().await;
    let writer = fixture.client().await;
    for ends in [false, true] {
        put(&writer, "/c/a", "1").await;
        let builder = fixture.builder();
        let (made, subscriptions) = tokio::sync::oneshot::channel();
        let (_keep_runtime, test_is_over) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let subscriptions = runtime.block_on(async {
                let client = builder.connect().await.unwrap();
                let config = Config::<u32>::subscribe(&client, "/c/a", Text).await.unwrap();
                (
                    start(&client, "/c").await,
                    config,
                    ConfigFolder::<u32>::subscribe(&client, "/c", Text).await.unwrap(),
                )
            });
            let _idle = (!ends).then_some(runtime);
            made.send(subscriptions).unwrap();
            let _ = test_is_over.recv();
        });
        let (cache, config, folder) = soon(subscriptions).await.unwrap();
        put(&writer, "/c/a", "2").await;
        eventually("all show the write", async || {
            cache.get("/c/a").unwrap().data == "2"
                && [config.current(), folder.get("a")] == [Some(2.into()), Some(2.into())]
        })
        .await;
        assert!(!cache.is_stale() && !config.is_stale() && !folder.is_stale());
    }
}

#[tokio::test]
async fn caches_and_configs_work_on_a_thread_without_tokio() {
    let fixture = Fixture::start().await;
    let builder = fixture.builder();
    let (done, finished) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        assert!(tokio::runtime::Handle::try_current().is_err());
        let client = block_on(builder.connect()).unwrap();
        let cache = Cache::builder(&client, "/c").filter(|_| true).start_in_background().unwrap();
        done.send(block_on(async {
            let mut events = cache.subscribe();
            let mut config = Config::<u32>::subscribe(&client, "/c/a", Text).await.unwrap();
            let mut folder = ConfigFolder::<u32>::subscribe(&client, "/c", Text).await.unwrap().stream();
            put(&client, "/c/a", "1").await;
            config.changed().await.unwrap();
            while folder.next().await.unwrap().get("a").is_none() {}
            while describe(&events.next().await.unwrap()) != "+/c/a=1" {}
            put(&client, "/c/a", "2").await;
            config.sync().await.unwrap();
            cache.refresh().await.unwrap();
            (*config.current().unwrap(), cache.get("/c/a").unwrap().data.clone())
        }))
    });
    assert_eq!(soon(finished).await.unwrap(), (2, "2".into()));
}
