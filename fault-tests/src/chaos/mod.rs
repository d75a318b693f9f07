//! Rounds on three Apache ZooKeeper servers with stock ticks, with each client in a process of its own.

mod faults;
mod process;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use fastrand::Rng;
use faults::ChaosEnvironment;
use process::{Process, Role};
use rustix::time::{ClockId, clock_gettime};
use tokio::time::Instant;
use zk_client::Client;
use zk_testserver::{ApacheServer, FaultProxy};

use crate::link::Link;
use crate::record::{Journal, Moment, Record};
use crate::round::{Coordinator, RunError};
use crate::worker::Plan;
use crate::workload::Workload;
use crate::{Check, Count, Tally, Violation};

/// One for each worker. Stock servers grant no less than 4 s.
const SESSION_TIMEOUTS: [u64; 4] = [4, 4, 6, 10];
const LONGEST_FAULT_PERIOD: Duration = Duration::from_secs(90);
const SHORTEST_FAULT_PERIOD: Duration = Duration::from_secs(10);

/// A round's workloads, and their longest rest. In a quiet one, a holder has only heartbeats to go by.
const BUSY: (&[Workload], Duration) = (Workload::ALL, Duration::from_secs(1));
const QUIET: (&[Workload], Duration) = (&[Workload::Mutex, Workload::Election], Duration::from_secs(20));

/// A shorter run may miss a rare event by chance, and only has to make progress.
const LONG_RUN: Duration = Duration::from_secs(600);

/// How far a worker's resident memory may rise above where it was after the first round.
const MEMORY_SLACK_KIB: u64 = 4096;

/// Kills, pauses and partitions three Apache ZooKeeper servers and their clients, and checks the guarantees.
#[derive(Parser)]
struct Arguments {
    /// For how long to run. Starting and the last round's checks take a little more.
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Chooses the faults and the workloads' steps. Real time keeps a run from repeating exactly.
    #[arg(long)]
    seed: Option<u64>,
    /// Logs every fault, call and result to standard error.
    #[arg(long)]
    verbose: bool,
    #[arg(long, hide = true)]
    role: Option<String>,
}

/// The clock that all processes of this machine share.
fn monotonic() -> Moment {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// The whole of the `chaos` program, which starts itself again for each worker.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if arguments.verbose {
        let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        log.with_target(false).with_writer(std::io::stderr).init();
    }
    let run = async {
        match &arguments.role {
            Some(role) => process::work(serde_json::from_str(role)?).await.map(|()| true),
            None => run_rounds(&arguments).await,
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(RunError::from).and_then(|runtime| runtime.block_on(run)) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("chaos: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn set_up(seed: u64, is_verbose: bool) -> Result<(Coordinator, ChaosEnvironment), RunError> {
    let settings = ApacheServer::builder().stock_ticks().container_sweep_interval(Duration::from_secs(5));
    let ensemble = settings.start_ensemble().await?;
    let (journal, records) = Journal::new(monotonic);
    let mut links = Vec::new();
    let mut processes = Vec::new();
    let mut workers = Vec::new();
    for (worker, session_timeout) in SESSION_TIMEOUTS.map(Duration::from_secs).into_iter().enumerate() {
        let proxy = FaultProxy::start(ensemble.connect_string()).await?;
        let role = Role { worker, connect_string: proxy.connect_string(), session_timeout };
        let (process, orders) = Process::start(&role, is_verbose, journal.clone()).await?;
        processes.push(process);
        workers.push(orders);
        links.push(Link::new(worker, proxy, Duration::ZERO, session_timeout));
    }
    let auditor = Client::connect(ensemble.connect_string()).await?;
    let environment = ChaosEnvironment::new(ensemble, processes, links, journal, Rng::with_seed(seed));
    Ok((Coordinator { auditor, workers, records }, environment))
}

/// Returns whether the run has passed.
async fn run_rounds(arguments: &Arguments) -> Result<bool, RunError> {
    let seed = arguments.seed.unwrap_or_else(|| fastrand::u64(..));
    println!("seed {seed}; starting three servers and {} clients", SESSION_TIMEOUTS.len());
    let (mut coordinator, mut environment) = set_up(seed, arguments.verbose).await?;
    let started = Instant::now();
    let length = Duration::from_secs(arguments.seconds.into());
    let mut tally = Tally::default();
    let mut violations = 0;
    let mut first_memory = None;
    for round in 1.. {
        let left = length.saturating_sub(started.elapsed());
        if round > 1 && left < SHORTEST_FAULT_PERIOD {
            break;
        }
        environment.fault_period = left.min(LONGEST_FAULT_PERIOD);
        let namespace = format!("/round-{round}");
        let (workloads, longest_rest) = if round % 4 == 0 { QUIET } else { BUSY };
        let seed = seed.wrapping_add(round << 32);
        let workloads = workloads.to_vec();
        let plan = Plan { seed, namespace: namespace.clone(), workloads, longest_rest };
        let mut verdict = coordinator.play(plan, &mut environment).await;
        let watches =
            environment.watch_count().await.map_or_else(|cause| cause.to_string(), |count| count.to_string());

        let footprints: Vec<_> = environment.processes.iter().map(Process::footprint).collect();
        let memory: Vec<_> = footprints.iter().map(|footprint| footprint.resident_kib).collect();
        let tasks: Vec<_> = footprints.iter().map(|footprint| footprint.tasks).collect();
        let first = first_memory.get_or_insert_with(|| memory.clone());
        if memory.iter().zip(&*first).any(|(now, first)| *now > first + MEMORY_SLACK_KIB) {
            let detail = format!("resident memory has grown from {first:?} to {memory:?} KiB");
            verdict.violations.push(Violation { check: Check::Leaks, detail });
        }
        println!(
            "round {round} at {} s: {}; idle: memory {memory:?} KiB, tasks {tasks:?}, watches {watches}",
            started.elapsed().as_secs(),
            summary(&verdict.tally, verdict.violations.len()),
        );
        for violation in &verdict.violations {
            println!("  {violation}");
        }
        for record in verdict.records.iter().filter(|_| !verdict.violations.is_empty()) {
            if let Record::Fault { what, at } = record {
                println!("    at {at:?}: {what}");
            }
        }
        violations += verdict.violations.len();
        tally.merge(&verdict.tally);
        if verdict.is_cut_short {
            break;
        }
        // What a failure leaves is in no later round's way.
        let _ = coordinator.auditor.delete().deleting_children_if_needed().for_path(namespace).await;
    }

    let missing = if length >= LONG_RUN { tally.missing() } else { Vec::new() };
    let made_progress = tally.get(Count::GrantsUnderFaults) > 0 && tally.get(Count::AcknowledgedWrites) > 0;
    let was_tested = made_progress && tally.faults() > 0 && missing.is_empty();
    if !was_tested {
        println!("the run proves too little; it never saw {:?}", tally.missing());
    }
    println!("server faults: {:?}\n{tally}\n{}", environment.server_faults(), summary(&tally, violations));
    Ok(was_tested && violations == 0)
}

fn summary(tally: &Tally, violations: usize) -> String {
    let (operations, grants, faults) =
        (tally.get(Count::Operations), tally.get(Count::Grants), tally.faults());
    format!("operations={operations} grants={grants} faults={faults} violations={violations}")
}
