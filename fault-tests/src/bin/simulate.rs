//! Runs a range of seeds, or replays one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::process::ExitCode;

use clap::Parser;
use fault_tests::Tally;
use fault_tests::simulation::{simulate, workload_name};
use tokio::time::Instant;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

/// Smaller batches may miss a rare event by chance.
const ENOUGH_SEEDS: u64 = 100;
const PROGRESS_EVERY: u64 = 10_000;
const VIOLATIONS_SHOWN: usize = 3;

/// Checks the guarantees in seeded rounds of faults, in memory and on a virtual clock.
#[derive(Parser)]
struct Arguments {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// Runs only the seeds whose turn this workload is, such as `Mutex` or `Config`.
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// Runs this seed alone, and prints its faults, requests and results.
    #[arg(long, value_name = "SEED", conflicts_with_all = ["from", "seeds", "workload"])]
    replay: Option<u64>,
}

struct VirtualTime(std::sync::OnceLock<Instant>);

impl FormatTime for VirtualTime {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        write!(out, "{:8.3}", self.0.get_or_init(Instant::now).elapsed().as_secs_f64())
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let (from, seeds) = arguments.replay.map_or((arguments.from, arguments.seeds), |seed| (seed, 1));
    if arguments.replay.is_some() {
        let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
        log.with_timer(VirtualTime(Default::default())).with_target(false).init();
    }

    let names: BTreeSet<_> = (0..ENOUGH_SEEDS).map(workload_name).collect();
    if let Some(unknown) = arguments.workload.as_ref().filter(|name| !names.contains(*name)) {
        eprintln!("there is no workload {unknown:?}; the workloads are {names:?}");
        return ExitCode::FAILURE;
    }
    let is_chosen = |seed: &u64| arguments.workload.as_ref().is_none_or(|name| *name == workload_name(*seed));
    let chosen = (0..=u64::MAX).map(|offset| from.wrapping_add(offset)).filter(is_chosen);

    let mut tally = Tally::default();
    let mut failed_seeds = 0;
    let mut failed_checks = BTreeMap::<_, u64>::new();
    for (done, seed) in (0..seeds).zip(chosen) {
        let verdict = simulate(seed);
        for violation in verdict.violations.iter().take(VIOLATIONS_SHOWN) {
            println!("seed {seed}: {violation}");
        }
        for violation in &verdict.violations {
            *failed_checks.entry(violation.check).or_default() += 1;
        }
        failed_seeds += u64::from(!verdict.violations.is_empty());
        tally.merge(&verdict.tally);
        if (done + 1) % PROGRESS_EVERY == 0 {
            eprintln!("{} of {seeds} seeds, {failed_seeds} failed", done + 1);
        }
    }
    let missing =
        if seeds >= ENOUGH_SEEDS && arguments.workload.is_none() { tally.missing() } else { Vec::new() };
    if !missing.is_empty() {
        println!("never exercised: {missing:?}");
    }
    println!("{tally}");
    println!("seeds={seeds} failed={failed_seeds} violations={failed_checks:?}");
    if failed_seeds == 0 && missing.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
