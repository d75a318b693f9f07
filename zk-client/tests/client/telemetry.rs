//! Spans, events and metrics. Each test runs on one thread, and listens to that thread only.

use testkit::{Fixture, Match};
use zk_client::{Acl, Perms};

use crate::support::{reconnect, traced};

#[tokio::test(start_paused = true)]
async fn the_trace_tells_of_calls_retries_and_the_session() {
    let fixture = Fixture::in_memory().await;
    let log = traced(async {
        let (client, proxy) = fixture.proxied_client().await;
        proxy.lose_request(Match::get_data());
        let read = client.get_data().for_path("/missing");
        tracing::Instrument::instrument(read, tracing::info_span!("checkout")).await.unwrap_err();
        reconnect(&client, async || assert_eq!(proxy.expire_sessions().await.unwrap(), 1)).await;
    })
    .await;
    let call = r#"checkout:zookeeper{operation="get_data" path="/test/ns/missing"}"#;
    for parts in [
        &["INFO", "connected server=zk1.invalid:2181", "session_id=0x", "timeout=30s"][..],
        &["WARN", "disconnected server=zk1.invalid:2181", "cause="],
        &["DEBUG", call, "retrying", "retry=1"],
        &["DEBUG", call, "call failed", "NoNode", "outcome_unknown=false"],
        &[call, "close"],
        &["WARN", "session lost", "session_id=0x"],
    ] {
        assert!(log.lines().any(|line| parts.iter().all(|part| line.contains(part))), "{parts:?} in\n{log}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_trace_holds_no_secret_and_no_node_data() {
    let fixture = Fixture::in_memory().await;
    let acl = Acl::digest(Perms::ALL, "alice", "hush-1");
    let log = traced(async {
        let (client, proxy) = fixture
            .proxied_client_with(|b| b.digest_auth("alice", "hush-1").default_acl([acl.clone()]))
            .await;
        client.add_auth("digest", "bob:hush-2").await.unwrap();
        client.add_auth("unknown", "hush-3").await.unwrap_err();
        client.create().for_path("/a", "hush-4").await.unwrap();
        client.create().for_path("/a", "hush-5").await.unwrap_err();
        proxy.lose_reply(Match::set_data());
        client.set_data().for_path("/a", "hush-6").await.unwrap_err();
        client.transaction().create("/a", "hush-7").commit().await.unwrap_err();
        client.set_data().for_path("/a", "hush-8".repeat(200_000)).await.unwrap_err();
        client.get_data().for_path("/a").await.unwrap();
        #[cfg(feature = "gzip")]
        client.get_data().decompressed().for_path("/a").await.unwrap_err();
        #[cfg(feature = "sasl")]
        fixture.builder().sasl(zk_client::DigestMd5::new("bob", "hush-9")).connect().await.unwrap_err();
        fixture.builder().authorization("unknown", "hush-10").connect().await.unwrap_err();
    })
    .await;
    assert!(log.contains("authentication failed") && log.contains("outcome_unknown=true"), "{log}");
    for secret in ["hush", "104, 117, 115, 104", &acl.id["alice:".len()..], "password"] {
        assert!(!log.contains(secret), "{secret} in\n{log}");
    }
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn metrics_count_latency_retries_reconnects_and_queue_depth() {
    use std::collections::BTreeMap;
    use std::time::Duration;

    use metrics_util::debugging::{DebugValue, DebuggingRecorder};

    let fixture = Fixture::in_memory().await;
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    // A snapshot takes the values out, so they are summed here.
    let mut totals = BTreeMap::<String, f64>::new();
    let mut total = |name: &str| {
        for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
            let labels: String = key.key().labels().map(|label| format!(" {}", label.value())).collect();
            *totals.entry(format!("{}{labels}", key.key().name())).or_default() += match value {
                DebugValue::Counter(count) => count as f64,
                DebugValue::Gauge(level) => level.0,
                DebugValue::Histogram(samples) => samples.iter().map(|sample| sample.0).sum(),
            };
        }
        totals[&format!("zk_client_{name}")]
    };

    let (client, proxy) = fixture.proxied_client().await;
    assert_eq!((total("connected"), total("reconnects_total")), (1.0, 0.0));
    let hold = proxy.hold_reply(testkit::OpCode::Sync);
    let [first, second, dropped] = [(); 3].map(|()| tokio::spawn(client.sync().for_path("/")));
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(total("queue_depth"), 3.0);
    dropped.abort();
    hold.release();
    assert!(first.await.unwrap().is_ok() && second.await.unwrap().is_ok());
    assert_eq!((total("queue_depth"), total("call_duration_seconds sync")), (0.0, 3.0));

    proxy.lose_request(Match::get_children());
    client.get_children().for_path("/").await.unwrap();
    assert_eq!((total("retries_total get_children"), total("reconnects_total")), (1.0, 1.0));
    reconnect(&client, async || assert_eq!(proxy.expire_sessions().await.unwrap(), 1)).await;
    client.close().await;
    assert_eq!(
        (total("sessions_lost_total"), total("reconnects_total"), total("connected")),
        (1.0, 2.0, 0.0)
    );
}
