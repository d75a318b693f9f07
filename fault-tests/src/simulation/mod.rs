//! A round in memory, on a paused clock, in which everything follows from one seed.

mod faults;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use faults::{FaultMix, SimulatedEnvironment};
use testkit::panics_so_far;
use tokio::runtime;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use zk_client::Client;
use zk_testserver::{Control, FaultProxy, TestCluster, Version};

use crate::link::Link;
use crate::record::{Journal, Record};
use crate::round::{Coordinator, RunError, Verdict};
use crate::schedule::RngExt;
use crate::worker::{self, Plan};
use crate::workload::Workload;
use crate::{Check, Violation};

/// How often the cluster may have work to do. A client in a busy loop would otherwise stop virtual time for good.
const MOST_TURNS: u32 = 100_000;

/// Plays the round of this seed, on a runtime of its own.
///
/// # Panics
/// Inside another runtime.
pub fn simulate(seed: u64) -> Verdict {
    let panics = panics_so_far();
    let runtime = runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let played = runtime.map_err(RunError::from).and_then(|runtime| runtime.block_on(play(seed)));
    let mut verdict = played.unwrap_or_else(|error| Verdict::cut_short(&error, Vec::new()));
    if panics_so_far() > panics {
        verdict.violations.push(Violation { check: Check::Progress, detail: "a task panicked".to_owned() });
    }
    verdict
}

async fn play(seed: u64) -> Result<Verdict, RunError> {
    let mut rng = Rng::with_seed(seed);
    let origin = Instant::now();
    let readings = AtomicU64::new(0);
    // A nanosecond for each reading keeps things in order that happen at one virtual instant.
    let (journal, records) = Journal::new(move || {
        origin.elapsed() + Duration::from_nanos(readings.fetch_add(1, Ordering::Relaxed))
    });

    // A long tick delays the followers' reports; a short one expires sessions with no time to spare.
    let cluster = TestCluster::builder(rng.pick(&[3, 3, 3, 5]))
        .in_memory()
        .version(rng.pick(&[Version::V3_8, Version::V3_9]))
        .tick_time(Duration::from_millis(rng.pick(&[50, 500, 2000])))
        .container_sweep_interval(Duration::from_millis(rng.pick(&[100, 2000, 60_000])));
    let cluster = cluster.start().await?;
    let builder = Client::builder().connect_string(cluster.connect_string());

    let mut clients = Vec::new();
    let mut links = Vec::new();
    let mut workers = Vec::new();
    for worker in 0..rng.usize(2..=4) {
        let (proxy, dialer) = FaultProxy::in_memory(cluster.dialer());
        let latency = Duration::from_millis(rng.pick(&[0, 1, 5, 30]));
        let session_timeout = Duration::from_secs(rng.pick(&[4, 4, 6, 12]));
        proxy.delay(latency);
        let builder = builder.clone().dialer(dialer).seed(rng.u64(..)).identity(format!("worker-{worker}"));
        let builder = builder.session_timeout(session_timeout).quorum_check(worker::has_quorum_check(worker));
        let client = builder.connect().await?;
        let (orders, inbox) = mpsc::unbounded_channel();
        clients.push(client.clone());
        tokio::spawn(worker::serve(worker, client, journal.clone(), inbox));
        workers.push(orders);
        links.push(Link::new(worker, proxy, latency, session_timeout));
    }
    let auditor = builder.dialer(cluster.dialer()).seed(rng.u64(..)).connect().await?;
    // Time moves only when all tasks wait, so those that connected are gone after this.
    sleep(Duration::from_millis(100)).await;

    let mix = rng.pick(&[FaultMix::All, FaultMix::All, FaultMix::All, FaultMix::Partitions, FaultMix::Lag]);
    let plan = if mix == FaultMix::Partitions { quiet_plan(seed, &mut rng) } else { plan(seed, &mut rng) };
    tracing::info!("{mix:?}, {plan:?}");
    let observer = watch_cluster((*cluster).clone(), journal.clone());
    let mut environment = SimulatedEnvironment::new(cluster, clients, links, journal, rng, mix);
    let mut coordinator = Coordinator { auditor, workers, records };
    tokio::select! {
        biased;
        () = observer => Err("a client asks without end".into()),
        verdict = coordinator.play(plan, &mut environment) => Ok(verdict),
    }
}

/// Records the end of each session. Returns only if the cluster has work too often.
async fn watch_cluster(cluster: Control, journal: Journal) {
    let mut turns = 0..MOST_TURNS;
    let mut zxid = 0;
    let mut sessions = BTreeSet::new();
    let look = |cluster: &Control| {
        if std::mem::replace(&mut zxid, cluster.zxid()) != zxid {
            let before =
                std::mem::replace(&mut sessions, cluster.sessions().iter().map(|open| open.id).collect());
            for session in before.difference(&sessions).copied() {
                journal.record(Record::Ended { session, at: journal.now() });
            }
        }
        turns.next().is_none()
    };
    cluster.wait_until(look).await;
}

/// The workloads take turns, so that a small batch of seeds has each of them.
fn first_workload(seed: u64) -> Workload {
    Workload::ALL[(seed % Workload::ALL.len() as u64) as usize]
}

/// The name of the workload whose turn this seed is, such as `Mutex`. One round in five runs a quiet one instead.
pub fn workload_name(seed: u64) -> String {
    format!("{:?}", first_workload(seed))
}

/// Few workloads in a round keep it short, and let its faults strike those.
fn plan(seed: u64, rng: &mut Rng) -> Plan {
    let first = first_workload(seed);
    let workloads = match rng.u8(..8) {
        0..3 => vec![first],
        3..5 => vec![first, first],
        5 if first == Workload::Mutex => vec![first; 4],
        _ => vec![first, rng.pick(Workload::ALL)],
    };
    let longest_rest = Duration::from_millis(rng.pick(&[500, 1500, 3000]));
    Plan { seed: rng.u64(..), namespace: "round".to_owned(), workloads, longest_rest }
}

/// Clients that are idle for long stretches have only heartbeats to go by.
fn quiet_plan(seed: u64, rng: &mut Rng) -> Plan {
    let workloads = vec![rng.pick(&[Workload::Lease, Workload::Mutex, Workload::Config])];
    Plan { workloads, longest_rest: Duration::from_secs(rng.pick(&[4, 8])), ..plan(seed, rng) }
}
