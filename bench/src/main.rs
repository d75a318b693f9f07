//! Measures this project beside other ZooKeeper clients, in one run on one Apache ZooKeeper.
//!
//! Each implementation is a process of its own, a [`worker`], so its CPU time includes nothing of the relay's
//! or the checks'. [`rows`] lists what is measured, a [`scenario`] runs one trial, and [`measure`] repeats it.

mod goal;
mod harness;
mod implementation;
mod job;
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
    /// the wide one and 5 elsewhere, and fewer for an implementation that needs many seconds for one.
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Also writes the tables to this file.
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Draws the main group's ratios in this file.
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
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
    for row in &rows {
        row.scenario.build().await?;
    }
    let started = Instant::now();
    let progress = Progress::new(rows.len())?;
    let mut harness = Harness::start(options.quick).await?;
    let setting = harness.describe().await?;
    progress.print(&setting);

    let mut outcomes = Vec::new();
    for row in rows {
        let effort = Effort::for_row(&row, options.quick, options.rounds);
        let implementations = row.scenario.implementations().iter().copied();
        let implementations = implementations
            .filter(|implementation| options.only.is_empty() || options.only.contains(implementation));
        let outcome = measure::measure(&mut harness, row, implementations, effort, &progress).await;
        progress.finish_row(&outcome, options.quick);
        outcomes.push(outcome);
    }
    drop(progress);

    let summary = report::summary(&outcomes, options.quick);
    if !options.quick {
        print!("\n{summary}");
    }
    println!("\nThe run took {} s.", started.elapsed().as_secs());
    let document = format!("{setting}\n\n{summary}\n{}", report::details(&outcomes));
    for (file, text) in [(&options.markdown, document), (&options.svg, report::chart(&outcomes))] {
        if let Some(file) = file {
            fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))?;
        }
    }
    let failures: Vec<_> = outcomes.iter().flat_map(measure::Outcome::failures).collect();
    ensure!(failures.is_empty(), "some trials failed:\n{}", failures.join("\n"));
    Ok(())
}
