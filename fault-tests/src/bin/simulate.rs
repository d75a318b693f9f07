//! Runs a range of seeds, or replays one.

use std::collections::BTreeMap;
use std::fmt;
use std::process::ExitCode;

use clap::Parser;
use fault_tests::Tally;
use fault_tests::simulation::simulate;
use tokio::time::Instant;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

/// Smaller batches may miss a rare event by chance.
const ENOUGH_SEEDS: u64 = 100;
const PROGRESS_EVERY: u64 = 10_000;
const VIOLATIONS_SHOWN: usize = 3;

/// Checks the promises in seeded rounds of faults, in memory and on a virtual clock.
#[derive(Parser)]
struct Arguments {
    /// The first seed.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// How many seeds to run.
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// Runs this seed alone, and prints its faults, requests and results.
    #[arg(long, value_name = "SEED", conflicts_with_all = ["from", "seeds"])]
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

    let (mut tally, mut failed_seeds, mut failed_checks) = (Tally::default(), 0, BTreeMap::<_, u64>::new());
    for done in 0..seeds {
        let seed = from.wrapping_add(done);
        let verdict = simulate(seed);
        verdict
            .violations
            .iter()
            .take(VIOLATIONS_SHOWN)
            .for_each(|violation| println!("seed {seed}: {violation}"));
        verdict
            .violations
            .iter()
            .for_each(|violation| *failed_checks.entry(violation.check).or_default() += 1);
        failed_seeds += u64::from(!verdict.violations.is_empty());
        tally.merge(&verdict.tally);
        if (done + 1) % PROGRESS_EVERY == 0 {
            eprintln!("{} of {seeds} seeds, {failed_seeds} failed", done + 1);
        }
    }
    let missing = if seeds >= ENOUGH_SEEDS { tally.missing() } else { Vec::new() };
    if !missing.is_empty() {
        println!("never exercised: {missing:?}");
    }
    println!("{tally}");
    println!("seeds={seeds} failed={failed_seeds} violations={failed_checks:?}");
    if failed_seeds == 0 && missing.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
