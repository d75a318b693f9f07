//! What partitions and jobs report, and that keys add no series. The other recipes' tests cover their own.

use std::collections::BTreeMap;
use std::time::Duration;

use metrics_util::debugging::{DebugValue, DebuggingRecorder, Snapshotter};
use testkit::Fixture;
use tokio::time::sleep;
use zk_recipes::{KeyedMutex, Partitioner, ScheduledJob};

/// The recipes' series. A snapshot resets the recorder, so the values are added up here.
pub(crate) struct Series {
    snapshotter: Snapshotter,
    totals: BTreeMap<String, f64>,
}

impl Series {
    pub(crate) fn of(recorder: &DebuggingRecorder) -> Self {
        Self { snapshotter: recorder.snapshotter(), totals: BTreeMap::new() }
    }

    /// Each series as `name value-of-label`, with its value. That of a histogram is its number of samples.
    pub(crate) fn read(&mut self) -> &BTreeMap<String, f64> {
        for (key, _, _, value) in self.snapshotter.snapshot().into_vec() {
            let Some(name) = key.key().name().strip_prefix("zk_recipes_") else { continue };
            let labels: String = key.key().labels().map(|label| format!(" {}", label.value())).collect();
            *self.totals.entry(format!("{name}{labels}")).or_default() += match value {
                DebugValue::Counter(count) => count as f64,
                DebugValue::Gauge(level) => level.0,
                DebugValue::Histogram(samples) => samples.len() as f64,
            };
        }
        &self.totals
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_costs_64_partitions_shows_before_the_session_is_lost() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let mut series = Series::of(&recorder);
    let fixture = Fixture::in_memory().await;
    let (client, proxy) =
        fixture.proxied_client_with(|builder| builder.session_timeout(Duration::from_secs(10))).await;
    let session = client.session_id();
    let partitioner = Partitioner::new(&client, "/shards", "pod", 0..64).unwrap();
    tokio::spawn(partitioner.run(|_, lease| lease.revoke_requested()));
    sleep(Duration::from_secs(20)).await;
    assert_eq!(series.read()["partitions_owned"], 64.0);
    assert_eq!(series.read()["lock_holders partition"], 64.0);
    assert_eq!(series.read()["lock_losses_total lease_ran_out"], 0.0);

    proxy.refuse();
    sleep(Duration::from_secs(7)).await;
    assert_eq!(series.read()["partitions_owned"], 0.0);
    assert_eq!(series.read()["lock_holders partition"], 0.0);
    // The coordinator's lock is lost too.
    assert_eq!(series.read()["lock_losses_total lease_ran_out"], 65.0);

    proxy.heal();
    sleep(Duration::from_secs(5)).await;
    assert_eq!(series.read()["partitions_owned"], 64.0);
    assert_eq!(client.session_id(), session);
}

#[tokio::test(start_paused = true)]
async fn keys_add_no_series_and_a_jobs_runs_are_counted() {
    let recorder = DebuggingRecorder::new();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let mut series = Series::of(&recorder);
    let fixture = Fixture::in_memory().await;
    let client = fixture.client().await;
    let keyed = KeyedMutex::new(&client, "/keys").unwrap();
    let mut counts = Vec::new();
    for keys in [10, 100] {
        for key in 0..keys {
            keyed.lock_for(key.to_string()).unwrap().with_lock(|_| async {}).await.unwrap();
        }
        counts.push(series.read().len());
    }
    assert_eq!(counts[0], counts[1]);
    assert_eq!(series.read()["lock_wait_seconds mutex"], 110.0);
    assert_eq!(series.read()["lock_hold_seconds mutex"], 110.0);

    let origin = tokio::time::Instant::now();
    let job = ScheduledJob::every(&client, "/job", Duration::from_secs(10)).unwrap();
    let job = job.with_clock(move || std::time::UNIX_EPOCH + origin.elapsed());
    // The runs start after 10 and 35 seconds, and the second skips the one that was due after 20.
    job.run_until(sleep(Duration::from_secs(40)), |_, _| sleep(Duration::from_secs(25))).await.unwrap();
    assert_eq!(series.read()["job_runs_total finished"], 2.0);
    assert_eq!(series.read()["job_runs_total missed"], 1.0);
}
