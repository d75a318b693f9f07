//! What operators are told of stale caches and bad configs.

use std::fmt::{Debug, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::{DefaultGuard, NoSubscriber};
use tracing::{Dispatch, Event, Metadata, Subscriber};
use zk_recipes::Cache;

use super::*;
use crate::cache::cost::fill;

/// Records what the recipes log on this thread, for as long as it lives.
struct Log {
    lines: Lines,
    _listening: DefaultGuard,
    /// While there is only one subscriber, tracing lets other tests' threads decide which events are wanted.
    _second: Dispatch,
}

impl Log {
    fn start() -> Self {
        let _second = Dispatch::new(NoSubscriber::new());
        let lines = Lines::default();
        Self { _listening: tracing::subscriber::set_default(lines.clone()), lines, _second }
    }

    /// Returns the events since the last call, each as `WARN message field=value`.
    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.lines.0.lock())
    }
}

#[derive(Clone, Default)]
struct Lines(Arc<Mutex<Vec<String>>>);

impl Subscriber for Lines {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && metadata.target().starts_with("zk_recipes")
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => write!(line, " {value:?}").unwrap(),
            name => write!(line, " {name}={value:?}").unwrap(),
        });
        self.0.lock().push(line);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[cfg(feature = "json")]
#[tokio::test(start_paused = true)]
async fn a_config_that_is_invalid_emptied_or_deleted_is_logged_without_its_value() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let log = Log::start();
    let config = Config::<Vec<u32>>::subscribe(&client, "/c", format::Json).await.unwrap();
    for (data, expected) in [
        (Some("[1]"), &[][..]),
        (Some("[1,\n\"hunter2\"]"), &[r#"WARN config is invalid path="/c" version=1 line=2"#]),
        (Some("hunter2"), &[r#"WARN config is invalid path="/c" version=2 line=1"#]),
        (Some(" "), &[r#"WARN config was emptied path="/c""#]),
        (None, &[r#"WARN config was deleted path="/c""#]),
    ] {
        match data {
            Some(data) => put(&client, "/c", data).await,
            None => remove(&client, "/c").await,
        }
        config.sync().await.unwrap();
        assert_eq!(log.take(), expected);
    }
}

#[cfg(feature = "yaml")]
#[tokio::test(start_paused = true)]
async fn a_bad_layer_is_logged_once_under_its_own_path() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let log = Log::start();
    put(&client, "/shared", "a: 1").await;
    type Limits = std::collections::BTreeMap<String, u32>;
    let config =
        Config::<Limits>::subscribe_layers(&client, ["/shared", "/own"], format::Yaml).await.unwrap();
    for (path, data) in [("/shared", "a: 1\nb: hunter2"), ("/own", "a: 2"), ("/own", "a: 3")] {
        put(&client, path, data).await;
        config.sync().await.unwrap();
    }
    assert_eq!(log.take(), [r#"WARN config is invalid path="/shared" version=1 line=2"#]);
}

#[tokio::test(start_paused = true)]
async fn a_queue_item_that_cannot_be_decoded_is_logged_without_its_content() {
    let fixture = Fixture::in_memory().await;
    let queue = zk_recipes::DistributedQueue::new(&fixture.client().await, "/jobs").unwrap();
    queue.put("hunter2").await.unwrap();
    let log = Log::start();
    let quote = |item: &zk_client::Bytes| Err::<(), _>(format!("unexpected {item:?}"));
    let mut consumer = queue.consumer_with(quote).await.unwrap();
    assert!(consumer.try_take().await.unwrap().is_none());
    assert!(consumer.undecodable()[0].to_string().contains("hunter2"));
    let lines = log.take().concat();
    assert!(lines.contains("/jobs/queue-0000000000") && !lines.contains("hunter2"), "{lines}");
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_logged_once_and_closing_is_not() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let log = Log::start();
    let cache = Cache::builder(&client, "/c").start().await.unwrap();
    proxy.refuse();
    tokio::time::sleep(testkit::SESSION_TIMEOUT * 10).await;
    proxy.heal();
    soon(cache.wait_until(|snapshot| !snapshot.is_stale())).await.unwrap();
    client.close().await;
    soon(cache.wait_until(|_| false)).await.unwrap_err();
    let lines = log.take();
    assert!(lines[0].starts_with(r#"WARN cache is stale path="/c" cause="#), "{lines:?}");
    assert_eq!(lines[1..], [r#"INFO cache is in sync again path="/c""#]);
}

#[tokio::test(start_paused = true)]
async fn a_thousand_bad_values_do_not_flood_the_log() {
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    fill(&client, "/c", 1000, 1).await;
    let log = Log::start();
    let folder = ConfigFolder::<u32>::subscribe(&client, "/c", Text).await.unwrap();
    assert_eq!((folder.current().errors().count(), log.take().len()), (1000, 11));
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn gauges_count_stale_caches_and_invalid_configs_while_they_last() {
    let fixture = Fixture::in_memory().await;
    let (client, proxy) = fixture.proxied_client().await;
    let recorder = metrics_util::debugging::DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let mut series = crate::telemetry::Series::of(&recorder);
    let mut gauges = || {
        let totals = series.read();
        (totals.get("caches_stale").copied().unwrap_or_default(), totals["configs_invalid"])
    };
    put(&client, "/c/a", "bad").await;
    put(&client, "/c/b", "bad").await;
    let mut folder = ConfigFolder::<u32>::subscribe(&client, "/c", Text).await.unwrap();
    assert_eq!(gauges(), (0.0, 2.0));

    proxy.refuse();
    assert!(soon(folder.changed()).await.unwrap().is_stale());
    assert_eq!(gauges(), (1.0, 2.0));
    proxy.heal();
    put(&client, "/c/a", "1").await;
    folder.sync().await.unwrap();
    assert_eq!(gauges(), (0.0, 1.0));

    set_readable(&client, "/c/a", false).await;
    folder.sync().await.unwrap_err();
    assert_eq!(gauges(), (1.0, 1.0));
    drop(folder);
    eventually("both gauges fall to zero", async || gauges() == (0.0, 0.0)).await;
}
