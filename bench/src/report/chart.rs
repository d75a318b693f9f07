//! A bar for each main row: our speed as a multiple of the fastest peer's, on a logarithmic axis.

use super::format::number;
use crate::goal::Baseline;
use crate::measure::Outcome;
use crate::rows::Group;

const WIDTH: f64 = 900.0;
const PLOT_LEFT: f64 = 340.0;
const PLOT_WIDTH: f64 = 400.0;
const TOP: f64 = 48.0;
const LINE: f64 = 28.0;
const TICKS: [f64; 10] = [0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0, 500.0];

pub(crate) fn chart(outcomes: &[Outcome]) -> String {
    let main = outcomes.iter().filter(|outcome| outcome.row.group == Group::Main);
    let bars: Vec<_> = main
        .filter_map(|outcome| {
            Some((&outcome.row.title, Baseline::BestPeer.ratio(outcome, |score| Some(score.cost))?))
        })
        .collect();
    let ratios = bars.iter().map(|(_, (_, ratio))| *ratio);
    let (low, high) =
        ratios.fold((0.8_f64, 10.0_f64), |(low, high), ratio| (low.min(ratio), high.max(ratio)));
    let x = |ratio: f64| PLOT_LEFT + PLOT_WIDTH * (ratio / low).log(high / low);
    let bottom = TOP + LINE * bars.len() as f64;

    let heading = "Speed as a multiple of the fastest peer's (logarithmic; longer is better)";
    let mut shapes = vec![text(WIDTH / 2.0, 26.0, "middle", heading)];
    for tick in TICKS.into_iter().filter(|tick| (low..=high).contains(tick)) {
        let x = x(tick);
        let colour = if tick == 1.0 { "#57606a" } else { "#d8dee4" };
        shapes.push(format!(r#"<path d="M{x:.1} {TOP}V{bottom}" stroke="{colour}"/>"#));
        shapes.push(text(x, bottom + 18.0, "middle", &format!("{tick}x")));
    }
    for (line, (title, (peer, ratio))) in bars.iter().enumerate() {
        let y = TOP + LINE * line as f64 + 5.0;
        let left = x(ratio.min(1.0));
        let right = x(ratio.max(1.0));
        let width = right - left;
        let colour = if *ratio >= 1.0 { "#0969da" } else { "#cf222e" };
        shapes
            .push(format!(r#"<rect x="{left:.1}" y="{y}" width="{width:.1}" height="18" fill="{colour}"/>"#));
        shapes.push(text(PLOT_LEFT - 10.0, y + 14.0, "end", title));
        shapes.push(text(right + 6.0, y + 14.0, "start", &format!("{}x {peer}", number(*ratio))));
    }
    let height = bottom + 32.0;
    let shapes = shapes.join("\n");
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">
<title>{heading}</title>
<rect width="100%" height="100%" fill="#fff"/>
{shapes}
</svg>
"##
    )
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}">{words}</text>"#)
}
