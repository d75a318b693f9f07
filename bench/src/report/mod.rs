//! Shows progress, and turns outcomes into Markdown and a chart.

mod chart;
mod format;

use std::collections::{BTreeMap, BTreeSet};
use std::slice;

use anyhow::Result;
pub(crate) use chart::chart;
use format::{amount, duration, figure, number, table};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::goal::Baseline;
use crate::implementation::Implementation;
use crate::load::Figure;
use crate::measure::{Measurement, Outcome, Score};
use crate::rows::{Metric, Row};

/// A bar on a terminal, and everywhere each row's figures as soon as they are known.
#[derive(Debug)]
pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn new(rows: usize) -> Result<Self> {
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len} rows, {elapsed}  {wide_msg}")?;
        Ok(Self(ProgressBar::new(rows as u64).with_style(style).with_finish(ProgressFinish::AndClear)))
    }

    pub(crate) fn show(&self, step: String) {
        self.0.set_message(step);
    }

    pub(crate) fn print(&self, text: &str) {
        self.0.suspend(|| println!("{text}"));
    }

    pub(crate) fn finish_row(&self, outcome: &Outcome, quick: bool) {
        self.0.inc(1);
        let Row { name, title, .. } = &outcome.row;
        if quick {
            let checked = outcome
                .measurements
                .keys()
                .filter(|implementation| outcome.score(**implementation).is_some());
            self.print(&format!("{name:24} right: {}", join(checked, ", ")));
        } else {
            let seconds = self.0.elapsed().as_secs();
            let figures = match outcome.row.metric {
                Metric::Load => load_table(slice::from_ref(outcome)),
                _ => table(&DETAILS, detail_lines(outcome)),
            };
            self.print(&format!("\n[{seconds} s] {name}: {title}\n{figures}"));
        }
        for failure in outcome.failures() {
            self.print(&format!("FAILED {failure}"));
        }
    }
}

fn join(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub(crate) fn listing(rows: &[Row]) -> String {
    let lines = rows.iter().map(|row| vec![row.group.name().to_owned(), row.name.clone(), row.title.clone()]);
    table(&["Group", "Row", "Work"], lines)
}

fn cell(measurement: &Measurement, metric: Metric) -> String {
    match measurement {
        Measurement::Scored(score) => figure(metric, score, score.cost),
        Measurement::Cannot(_) => "cannot".to_owned(),
        Measurement::Failed(_) => "failed".to_owned(),
    }
}

/// A table for each group, and the reasons for its gaps.
pub(crate) fn summary(outcomes: &[Outcome], quick: bool) -> String {
    let mut sections = Vec::new();
    if quick {
        sections.push(
            "This was a quick run, at small sizes and with no warming up: its timings mean nothing.\n"
                .to_owned(),
        );
    }
    for group in outcomes.chunk_by(|left, right| left.row.group == right.row.group) {
        let first = &group[0].row;
        let figures = if first.metric == Metric::Load { load_table(group) } else { speed_table(group) };
        sections.push(format!("### {}\n\n{figures}", first.group.title()));
        sections.extend(gaps(group));
    }
    sections.join("\n")
}

fn speed_table(outcomes: &[Outcome]) -> String {
    let columns: BTreeSet<Implementation> =
        outcomes.iter().flat_map(|outcome| outcome.measurements.keys().copied()).collect();
    let mut header = vec!["Work".to_owned()];
    header.extend(columns.iter().map(Implementation::to_string));
    header.push("Ours against the fastest peer".to_owned());
    let lines = outcomes.iter().map(|outcome| {
        let mut line = vec![outcome.row.title.clone()];
        for implementation in &columns {
            let measurement = outcome.measurements.get(implementation);
            line.push(measurement.map(|found| cell(found, outcome.row.metric)).unwrap_or_default());
        }
        let ratio = Baseline::BestPeer.ratio(outcome, |score| Some(score.cost));
        line.push(ratio.map(|(_, times)| format!("{}x", number(times))).unwrap_or_default());
        line
    });
    table(&header, lines)
}

fn load_table(outcomes: &[Outcome]) -> String {
    let mut header = vec!["Work".to_owned(), "Client".to_owned()];
    header.extend(Figure::ALL.map(|figure| figure.name()[..1].to_uppercase() + &figure.name()[1..]));
    let mut lines = Vec::new();
    for outcome in outcomes {
        let mut title = outcome.row.title.clone();
        for (implementation, measurement) in &outcome.measurements {
            let mut line = vec![std::mem::take(&mut title), implementation.to_string()];
            if let Measurement::Scored(Score { load, .. }) = measurement {
                let shown =
                    |figure| load.get(&figure).map(|value| amount(figure, *value)).unwrap_or_default();
                line.extend(Figure::ALL.map(shown));
            } else {
                line.push(cell(measurement, Metric::Load));
                line.resize(header.len(), String::new());
            }
            lines.push(line);
        }
    }
    table(&header, lines.into_iter())
}

/// Each goal that could be judged, and whether it was met.
pub(crate) fn goals(outcomes: &[Outcome]) -> String {
    let mut lines = Vec::new();
    for outcome in outcomes {
        for verdict in outcome.row.goals.iter().filter_map(|goal| goal.judge(outcome, outcomes)) {
            let result = if verdict.is_met { "met" } else { "**missed**" };
            lines.push(vec![format!("`{}`", outcome.row.name), result.to_owned(), verdict.text]);
        }
    }
    format!("### Goals\n\n{}", table(&["Row", "Goal", "Ours"], lines.into_iter()))
}

fn gaps(outcomes: &[Outcome]) -> Option<String> {
    let mut reasons = BTreeMap::<Implementation, BTreeSet<&str>>::new();
    for (implementation, measurement) in outcomes.iter().flat_map(|outcome| &outcome.measurements) {
        if let Measurement::Cannot(why) = measurement {
            reasons.entry(*implementation).or_default().insert(why);
        }
    }
    let lines = reasons.iter().map(|(implementation, reasons)| {
        format!("- Where {implementation} cannot: {}.\n", join(reasons, "; "))
    });
    (!reasons.is_empty()).then(|| lines.collect())
}

const DETAILS: [&str; 7] =
    ["Implementation", "Median", "Worst to best", "Trials", "p99", "CPU each", "Heap each"];

fn detail_lines(outcome: &Outcome) -> impl Iterator<Item = Vec<String>> {
    let metric = outcome.row.metric;
    outcome.measurements.keys().filter_map(move |&implementation| {
        let score = outcome.score(implementation)?;
        let [median, worst, best] =
            [score.cost, score.highest_cost, score.lowest_cost].map(|cost| figure(metric, score, cost));
        Some(vec![
            implementation.to_string(),
            median,
            format!("{worst} to {best}"),
            score.trials.to_string(),
            score.p99.map(duration).unwrap_or_default(),
            score.cpu_per_operation.map(duration).unwrap_or_default(),
            score.heap_per_operation.map(|bytes| format!("{} B", number(bytes))).unwrap_or_default(),
        ])
    })
}

/// Every figure of every timed row.
pub(crate) fn details(outcomes: &[Outcome]) -> String {
    let lines = outcomes.iter().filter(|outcome| outcome.row.metric != Metric::Load).flat_map(|outcome| {
        detail_lines(outcome).map(|line| [vec![format!("`{}`", outcome.row.name)], line].concat())
    });
    format!(
        "### Spread, tail latency, CPU and memory\n\n{}",
        table(&[&["Row"], &DETAILS[..]].concat(), lines)
    )
}
