//! What each row aims for, and whether it got there.

use crate::implementation::Implementation;
use crate::load::Figure;
use crate::measure::{Outcome, Score};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Baseline {
    /// The peer that is best at the figure in question.
    BestPeer,
    The(Implementation),
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Goal {
    /// At least this many times the baseline's speed.
    Speed(f64, Baseline),
    /// At most this share of the baseline's CPU time for an operation.
    Cpu(f64, Baseline),
    /// At most this many heap bytes a node.
    Heap(f64),
    /// At most this many times the cost of an operation in the named row, which has a smaller tree.
    Growth(f64, &'static str),
    /// The same for heap bytes a node.
    HeapGrowth(f64, &'static str),
    /// At most this much of a figure.
    AtMost(f64, Figure),
    /// At most this share of Curator's figure.
    Share(f64, Figure),
    /// At most this many times our figure in the named row, which has fewer clients.
    LoadGrowth(f64, Figure, &'static str),
}

#[derive(Debug)]
pub(crate) struct Verdict {
    pub(crate) is_met: bool,
    /// What was measured, and the goal.
    pub(crate) text: String,
}

impl Baseline {
    /// The baseline's figure as a multiple of ours.
    pub(crate) fn ratio(
        self,
        outcome: &Outcome,
        figure: fn(&Score) -> Option<f64>,
    ) -> Option<(Implementation, f64)> {
        let is_baseline = |implementation: &Implementation| match self {
            Self::BestPeer => implementation.is_peer(),
            Self::The(baseline) => *implementation == baseline,
        };
        let ours = figure(outcome.score(Implementation::Ours)?)?;
        let baselines = outcome.measurements.keys().copied().filter(is_baseline);
        let ratios = baselines.filter_map(|implementation| {
            Some((implementation, figure(outcome.score(implementation)?)? / ours))
        });
        ratios.min_by(|left, right| left.1.total_cmp(&right.1))
    }
}

impl Goal {
    /// `None` if a figure that it needs was not measured.
    pub(crate) fn judge(self, outcome: &Outcome, all: &[Outcome]) -> Option<Verdict> {
        let ours = outcome.score(Implementation::Ours)?;
        let ours_in = |name| all.iter().find(|other| other.row.name == name)?.score(Implementation::Ours);
        let (measured, text) = match self {
            Self::Speed(goal, baseline) => {
                let (implementation, times) = baseline.ratio(outcome, |score| Some(score.cost))?;
                (times, format!("{times:.2}x the speed of {implementation} (goal {goal}x)"))
            }
            Self::Cpu(goal, baseline) => {
                let (implementation, times) = baseline.ratio(outcome, |score| score.cpu_per_operation)?;
                (1.0 / times, format!("{:.2}x the CPU of {implementation} (goal {goal}x)", 1.0 / times))
            }
            Self::Heap(goal) => {
                let bytes = ours.heap_per_operation?;
                (bytes, format!("{bytes:.0} heap bytes a node (goal {goal})"))
            }
            Self::Growth(goal, base) => {
                let times = ours.cost / ours_in(base)?.cost;
                (times, format!("{times:.2}x the unit time of {base} (goal {goal}x)"))
            }
            Self::HeapGrowth(goal, base) => {
                let times = ours.heap_per_operation? / ours_in(base)?.heap_per_operation?;
                (times, format!("{times:.2}x the unit heap of {base} (goal {goal}x)"))
            }
            Self::AtMost(goal, figure) => {
                let count = *ours.load.get(&figure)?;
                (count, format!("{}: {count} (goal {goal})", figure.name()))
            }
            Self::Share(goal, figure) => {
                let share =
                    ours.load.get(&figure)? / outcome.score(Implementation::Curator)?.load.get(&figure)?;
                (share, format!("{share:.3}x the {} of Curator (goal {goal}x)", figure.name()))
            }
            Self::LoadGrowth(goal, figure, base) => {
                let times = ours.load.get(&figure)? / ours_in(base)?.load.get(&figure)?;
                (times, format!("{times:.2}x the {} of {base} (goal {goal}x)", figure.name()))
            }
        };
        let is_met = match self {
            Self::Speed(least, _) => measured >= least,
            Self::Cpu(most, _)
            | Self::Heap(most)
            | Self::Growth(most, _)
            | Self::HeapGrowth(most, _)
            | Self::AtMost(most, _)
            | Self::Share(most, _)
            | Self::LoadGrowth(most, ..) => measured <= most,
        };
        Some(Verdict { is_met, text })
    }
}
