//! The measuring loop: warm up, then timed trials with the implementations in turn.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::harness::Harness;
use crate::implementation::Implementation;
use crate::job::Report;
use crate::load::{Figure, Load};
use crate::platform;
use crate::report::Progress;
use crate::rows::{Group, Metric, Row};
use crate::scenario::TrialOptions;

const TRIAL_TIMEOUT: Duration = Duration::from_secs(180);

const LONG_TRIAL_MILLIS: u64 = 2_000;
/// The time that long trials get at least. It allows five, since one alone is too noisy.
const LONG_TRIALS_MILLIS: u64 = 9_900;
const WARM_UP_TRIAL: Duration = Duration::from_millis(300);

/// A JVM counts as warm once its compilers take less than this share of a trial.
const WARM_COMPILING_SHARE: f64 = 0.05;

/// How much time a row gets.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Effort {
    rounds: u32,
    /// The length of a trial that has no end of its own.
    trial: Duration,
    /// The most that an implementation spends on warming up.
    warm_up: Duration,
    /// An implementation whose trials have taken this long sits out the remaining rounds.
    enough: Duration,
}

impl Effort {
    pub(crate) fn for_row(row: &Row, quick: bool, rounds: Option<u32>) -> Self {
        let (usual_rounds, trial, warm_up, enough) = match row.group {
            _ if quick => (1, 30, 0, 0),
            _ if row.metric == Metric::Load => (1, 0, 0, 0),
            _ if row.is_brief => (7, 250, 4_000, 1_900),
            Group::Main => (21, 300, 15_000, 8_000),
            Group::Wide => (11, 250, 8_000, 8_000),
            _ => (5, 300, 8_000, 3_000),
        };
        let is_long = row.scenario.needs_long_trials() && !quick;
        let trial = if is_long { LONG_TRIAL_MILLIS } else { trial };
        let enough = if is_long { enough.max(LONG_TRIALS_MILLIS) } else { enough };
        Self {
            rounds: rounds.unwrap_or(usual_rounds),
            trial: Duration::from_millis(trial),
            warm_up: if row.scenario.starts_cold() { Duration::ZERO } else { Duration::from_millis(warm_up) },
            enough: rounds.map_or(Duration::from_millis(enough), |_| Duration::MAX),
        }
    }
}

/// The time that something took, and the CPU time that one process used meanwhile.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Elapsed {
    pub(crate) wall: Duration,
    pub(crate) cpu: Option<Duration>,
}

pub(crate) async fn timed<T>(
    pid: Option<u32>,
    work: impl Future<Output = Result<T>>,
) -> Result<(T, Elapsed)> {
    let cpu_time = || pid.and_then(platform::cpu_time);
    let cpu_before = cpu_time();
    let started = Instant::now();
    let output = work.await?;
    let wall = started.elapsed();
    let cpu = cpu_time().zip(cpu_before).map(|(after, before)| after.saturating_sub(before));
    Ok((output, Elapsed { wall, cpu }))
}

/// One trial.
#[derive(Debug)]
pub(crate) struct Sample {
    pub(crate) elapsed: Elapsed,
    pub(crate) report: Report,
    /// Empty unless the servers counted.
    pub(crate) load: Load,
}

impl Sample {
    pub(crate) fn new(elapsed: Elapsed, report: Report) -> Self {
        Self { elapsed, report, load: Load::new() }
    }

    fn per_operation(&self, total: f64) -> f64 {
        total / self.report.operations as f64
    }

    fn latencies(&self) -> impl Iterator<Item = f64> {
        self.report.latencies.iter().map(|&nanos| nanos as f64 / 1e9)
    }

    fn cost(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Latency => percentile(self.latencies(), 50),
            Metric::Rate | Metric::Time | Metric::Load => {
                Some(self.per_operation(self.elapsed.wall.as_secs_f64()))
            }
        }
    }
}

/// The value at this rank, from 0 to 100, or between the two nearest.
pub(crate) fn percentile(values: impl IntoIterator<Item = f64>, rank: usize) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_unstable_by(f64::total_cmp);
    let position = (values.len().checked_sub(1)? * rank) as f64 / 100.0;
    let below = values[position.floor() as usize];
    let above = values[position.ceil() as usize];
    Some(below + (above - below) * position.fract())
}

/// One implementation's figures for one row: medians over its trials. Times are in seconds.
#[derive(Debug)]
pub(crate) struct Score {
    pub(crate) trials: usize,
    /// The time for one operation, so less is better whatever the metric.
    pub(crate) cost: f64,
    pub(crate) lowest_cost: f64,
    pub(crate) highest_cost: f64,
    pub(crate) operations: f64,
    /// Over the operations of all trials, if there were at least 100.
    pub(crate) p99: Option<f64>,
    pub(crate) cpu_per_operation: Option<f64>,
    pub(crate) heap_per_operation: Option<f64>,
    /// The medians of what was counted, but the sum of the failures.
    pub(crate) load: BTreeMap<Figure, f64>,
}

impl Score {
    fn of(samples: &[Sample], metric: Metric) -> Option<Self> {
        let at = |rank, figure: &dyn Fn(&Sample) -> Option<f64>| {
            percentile(samples.iter().filter_map(figure), rank)
        };
        let latencies: Vec<_> = samples.iter().flat_map(Sample::latencies).collect();
        let median_of = |figure| Some((figure, at(50, &|sample| Some(*sample.load.get(&figure)? as f64))?));
        let mut load: BTreeMap<_, _> = Figure::ALL.into_iter().filter_map(median_of).collect();
        load.insert(Figure::Failures, samples.iter().map(|sample| sample.report.failures as f64).sum());
        Some(Self {
            load,
            trials: samples.len(),
            cost: at(50, &|sample| sample.cost(metric))?,
            lowest_cost: at(0, &|sample| sample.cost(metric))?,
            highest_cost: at(100, &|sample| sample.cost(metric))?,
            operations: at(50, &|sample| Some(sample.report.operations as f64))?,
            p99: if latencies.len() >= 100 { percentile(latencies, 99) } else { None },
            cpu_per_operation: at(50, &|sample| {
                Some(sample.per_operation(sample.elapsed.cpu?.as_secs_f64()))
            }),
            heap_per_operation: at(50, &|sample| {
                Some(sample.per_operation(sample.report.heap_bytes? as f64))
            }),
        })
    }
}

#[derive(Debug)]
pub(crate) enum Measurement {
    Scored(Score),
    Cannot(&'static str),
    Failed(String),
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) row: Row,
    pub(crate) measurements: BTreeMap<Implementation, Measurement>,
}

impl Outcome {
    pub(crate) fn score(&self, implementation: Implementation) -> Option<&Score> {
        match self.measurements.get(&implementation)? {
            Measurement::Scored(score) => Some(score),
            _ => None,
        }
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = String> {
        self.measurements.iter().filter_map(|(implementation, measurement)| match measurement {
            Measurement::Failed(why) => Some(format!("{}, {implementation}: {why}", self.row.name)),
            _ => None,
        })
    }
}

pub(crate) async fn measure(
    harness: &mut Harness,
    row: Row,
    implementations: impl Iterator<Item = Implementation>,
    effort: Effort,
    progress: &Progress,
) -> Outcome {
    let mut measurements = BTreeMap::new();
    let mut runners: Vec<(Implementation, Result<Vec<Sample>>)> = Vec::new();
    for implementation in implementations {
        if let Some(why) = row.scenario.why_not(implementation) {
            measurements.insert(implementation, Measurement::Cannot(why));
        } else {
            progress.show(format!("{}: {implementation}, warming up", row.name));
            runners.push((
                implementation,
                warm_up(harness, &row, implementation, effort).await.map(|()| Vec::new()),
            ));
        }
    }
    for round in 1..=effort.rounds {
        for (implementation, record) in &mut runners {
            let Ok(samples) = record else { continue };
            if samples.iter().map(|sample| sample.elapsed.wall).sum::<Duration>() > effort.enough {
                continue;
            }
            progress.show(format!("{}: {implementation}, round {round} of {}", row.name, effort.rounds));
            match trial(
                harness,
                &row,
                *implementation,
                TrialOptions { length: effort.trial, warming_up: false },
            )
            .await
            {
                Ok(sample) => samples.push(sample),
                Err(error) => *record = Err(error),
            }
        }
        // Nobody always goes first.
        let step = runners.len().min(1);
        runners.rotate_left(step);
    }
    for (implementation, record) in runners {
        let score =
            record.and_then(|samples| Score::of(&samples, row.metric).context("nothing was measured"));
        measurements.insert(
            implementation,
            score.map_or_else(|why| Measurement::Failed(format!("{why:#}")), Measurement::Scored),
        );
    }
    Outcome { row, measurements }
}

/// Runs untimed trials: one, or as many as a JIT compiler needs to settle.
async fn warm_up(
    harness: &mut Harness,
    row: &Row,
    implementation: Implementation,
    effort: Effort,
) -> Result<()> {
    let started = Instant::now();
    while started.elapsed() < effort.warm_up {
        let sample =
            trial(harness, row, implementation, TrialOptions { length: WARM_UP_TRIAL, warming_up: true })
                .await?;
        let compiling = Duration::from_millis(sample.report.compiling_millis);
        if compiling <= sample.elapsed.wall.mul_f64(WARM_COMPILING_SHARE) {
            break;
        }
    }
    Ok(())
}

async fn trial(
    harness: &mut Harness,
    row: &Row,
    implementation: Implementation,
    options: TrialOptions,
) -> Result<Sample> {
    let sample =
        tokio::time::timeout(TRIAL_TIMEOUT, row.scenario.trial(harness, implementation, options)).await;
    let sample = sample.with_context(|| format!("no result within {TRIAL_TIMEOUT:?}"))??;
    ensure!(sample.report.operations > 0, "it did nothing");
    Ok(sample)
}
