//! Numbers and tables as text.

use indicatif::HumanCount;

use crate::load::Figure;
use crate::measure::Score;
use crate::rows::Metric;

/// Three significant digits.
pub(super) fn number(value: f64) -> String {
    let digits = value.max(1.0).log10().floor() as i32 + 1;
    if digits < 3 {
        return format!("{value:.*}", (3 - digits) as usize);
    }
    let step = 10_f64.powi(digits - 3);
    HumanCount(((value / step).round() * step) as u64).to_string()
}

pub(super) fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1e-9, "ns"));
    format!("{} {unit}", number(seconds / size))
}

/// A count, or a size with its unit.
pub(super) fn amount(figure: Figure, value: f64) -> String {
    match figure {
        Figure::Bytes | Figure::PeakMemory => {
            let units = [(1e9, "GB"), (1e6, "MB")];
            let (size, unit) = units.into_iter().find(|(size, _)| value >= *size).unwrap_or((1e3, "kB"));
            format!("{} {unit}", number(value / size))
        }
        _ => HumanCount(value as u64).to_string(),
    }
}

/// One of a score's costs, in its row's terms.
pub(super) fn figure(metric: Metric, score: &Score, cost: f64) -> String {
    match metric {
        Metric::Rate => format!("{}/s", number(1.0 / cost)),
        Metric::Latency => duration(cost),
        Metric::Time | Metric::Load => duration(cost * score.operations),
    }
}

/// A Markdown table, padded so that it also reads well on a terminal.
pub(super) fn table(header: &[impl ToString], body: impl Iterator<Item = Vec<String>>) -> String {
    let mut lines = vec![header.iter().map(ToString::to_string).collect::<Vec<_>>()];
    lines.extend(body);
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let mut widths: Vec<_> = (0..header.len()).map(width).collect();
    // The last column can be far wider than a terminal.
    if let Some(last) = widths.last_mut() {
        *last = lines[0][header.len() - 1].len();
    }
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let render = |line: &Vec<String>| {
        line.iter().zip(&widths).map(|(cell, width)| format!("| {cell:width$} ")).collect::<String>() + "|\n"
    };
    lines.iter().map(render).collect()
}
