//! Measures this project beside other ZooKeeper clients, in one run on one Apache ZooKeeper.
//!
//! Each implementation is a process of its own, a [`worker`], so its CPU time includes nothing of the relay's
//! or the checks'. [`rows`] lists what is measured, a [`scenario`] runs one trial, and [`measure`] repeats it.

mod goal;
mod harness;
mod implementation;
mod job;
mod load;
mod measure;
mod platform;
mod relay;
mod remote;
mod report;
mod rows;
mod scenario;
mod socket;
mod target;
mod tree;
mod worker;

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use harness::Harness;
use implementation::Implementation;
use measure::Effort;
use report::Progress;
use rows::Row;

/// Measures this project beside other ZooKeeper clients. Needs Java, Apache ZooKeeper and Curator.
#[derive(Debug, Parser)]
struct Options {
    /// Rows or groups to run; all by default. A name that ends in `*` is a prefix.
    ///
    /// `summary` is a short run of the dozen rows that matter most and the groups `bulk` and `fleet`, with
    /// fewer trials. Names after it choose among those rows.
    rows: Vec<String>,
    /// Lists the groups and rows.
    #[arg(long)]
    list: bool,
    /// Runs each row once at a small size, to check its results. The timings mean nothing.
    #[arg(long)]
    quick: bool,
    /// Runs only these implementations.
    #[arg(long, value_delimiter = ',', value_name = "IMPLEMENTATIONS")]
    only: Vec<Implementation>,
    /// Timed trials for each implementation, however long they take. By default 21 in the main group, 11 in
    /// the wide one, 7 in the summary and 5 elsewhere, and fewer for an implementation that needs many seconds for one.
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Also writes the tables to this file, after each row.
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Draws the main group's ratios in this file.
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Measures this `zk` command, instead of building one.
    #[arg(long, value_name = "FILE")]
    zk: Option<PathBuf>,
    /// Acts as this implementation, for the process that started this one.
    #[arg(long, hide = true)]
    worker: Option<Implementation>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(implementation) = options.worker {
        return worker::serve(implementation);
    }
    let rows = rows::select(rows::all(options.quick), &options.rows)?;
    if options.list {
        print!("{}", report::listing(&rows));
        return Ok(());
    }
    ensure!(options.quick || !cfg!(debug_assertions), "timings need --release; without it, use --quick");
    platform::allow_many_sockets();
    tokio::runtime::Runtime::new()?.block_on(run(&options, rows))
}

async fn run(options: &Options, rows: Vec<Row>) -> Result<()> {
    if options.zk.is_none() && rows.iter().any(|row| row.scenario.needs_zk()) {
        scenario::build_zk().await?;
    }
    let started = Instant::now();
    let progress = Progress::new(rows.len())?;
    let mut harness = Harness::start(options.quick, scenario::find_zk(options.zk.as_deref())?).await?;
    let setting = harness.describe().await?;
    progress.print(&setting);

    let mut outcomes = Vec::new();
    for row in rows {
        let effort = Effort::for_row(&row, options.quick, options.rounds);
        let implementations = row.scenario.implementations().into_iter();
        let implementations = implementations
            .filter(|implementation| options.only.is_empty() || options.only.contains(implementation));
        let outcome = measure::measure(&mut harness, row, implementations, effort, &progress).await;
        progress.finish_row(&outcome, options.quick);
        outcomes.push(outcome);
        save(options, &setting, &outcomes)?;
    }
    drop(progress);

    if !options.quick {
        print!("\n{}\n{}", report::summary(&outcomes, false), report::goals(&outcomes));
    }
    println!("\nThe run took {} s.", started.elapsed().as_secs());
    let failures: Vec<_> = outcomes.iter().flat_map(measure::Outcome::failures).collect();
    ensure!(failures.is_empty(), "some trials failed:\n{}", failures.join("\n"));
    Ok(())
}

/// Writes the files that were asked for, so that a run that is interrupted leaves its results so far.
fn save(options: &Options, setting: &str, outcomes: &[measure::Outcome]) -> Result<()> {
    let sections =
        [report::summary(outcomes, options.quick), report::details(outcomes), report::goals(outcomes)];
    let document = format!("{setting}\n\n{}", sections.join("\n"));
    for (file, text) in [(&options.markdown, document), (&options.svg, report::chart(outcomes))] {
        if let Some(file) = file {
            fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))?;
        }
    }
    Ok(())
}
