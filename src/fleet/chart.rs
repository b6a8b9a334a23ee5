//! Stall rates with their intervals, by version and against density.

use maud::{Html, html};

use super::analysis::{Comparison, Standing};
use super::conclusion::figure;
use super::statistics::Estimate;
use super::suspects::FEWEST_AFFECTED;
use crate::document::chart::{self, Axis, LINE, WIDTH};
use crate::text;

/// Room for a component and a vendor's longest usual spelling, which is this many bytes.
const NAMES_WIDTH: f64 = 330.0;
const NAME_BYTES: usize = 44;
const DENSITY_HEIGHT: f64 = 300.0;
const CAPTION: &str = "with 95% intervals. An arrow marks an interval that leaves the chart.";

pub fn versions(groups: &[&Comparison]) -> Html {
    let Some(values) = range(groups) else { return html! {} };
    let x = Axis { values, positions: NAMES_WIDTH..WIDTH - 2.0 * LINE };
    let (mut rows, mut y) = (Vec::new(), 0.0);
    for component in groups.chunk_by(|left, right| left.level.factor == right.level.factor) {
        y += LINE / 2.0;
        for group in component {
            rows.push((y, group));
            y += LINE;
        }
    }
    let content = html! {
        @for tick in x.ticks(x.round_step()) { (chart::upright(x.at(tick), 0.0, y, &figure(tick))) }
        @for (y, group) in rows {
            g class=(colour(group)) {
                (chart::label(NAMES_WIDTH - 14.0, y, "end", text::clip(&group.level.name(), NAME_BYTES)))
                (whisker(&group.rate, &x, |at| (at, y), "▶"))
            }
        }
    };
    chart::figure(y + 1.5 * LINE, &format!("Stalls a node-week for each version, {CAPTION}"), content)
}

pub fn density(bands: &[&Comparison]) -> Html {
    let Some(values) = range(bands) else { return html! {} };
    let bottom = DENSITY_HEIGHT - 2.5 * LINE;
    let x = Axis { values: -0.5..bands.len() as f64 - 0.5, positions: 3.0 * LINE..WIDTH - LINE };
    let y = Axis { values, positions: bottom..LINE };
    let content = html! {
        @for tick in y.ticks(y.round_step()) { (chart::level(&x, y.at(tick), &figure(tick))) }
        @for (index, band) in bands.iter().enumerate() {
            @let across = x.at(index as f64);
            g class=(colour(band)) {
                (whisker(&band.rate, &y, |at| (across, at), "▲"))
                (chart::label(across, bottom + LINE, "middle", &band.level.name()))
            }
            (chart::label(across, bottom + 1.9 * LINE, "middle", &text::count(band.totals.nodes, "node")))
        }
    };
    chart::figure(DENSITY_HEIGHT, &format!("Stalls a node-week against the pods on the node, {CAPTION}"), content)
}

/// Up to the highest interval that rests on several nodes: a lone node's could squeeze all others into a dot.
fn range(groups: &[&Comparison]) -> Option<std::ops::Range<f64>> {
    let highest = |fewest: usize| {
        groups
            .iter()
            .filter(|group| group.totals.nodes_affected >= fewest)
            .map(|group| group.rate.high)
            .reduce(f64::max)
    };
    highest(FEWEST_AFFECTED).or_else(|| highest(1)).map(|high| 0.0..high * 1.05)
}

fn whisker(rate: &Estimate, axis: &Axis, place: impl Fn(f64) -> (f64, f64), arrow: &str) -> Html {
    let [low, (x, y), high] = [rate.low, rate.value, rate.high].map(|value| place(axis.at(value)));
    html! {
        (chart::line("", low, high))
        @if rate.value <= axis.values.end { circle cx=(x) cy=(y) r="4.5" {} }
        @if rate.high > axis.values.end { (chart::label(high.0, high.1, "middle", arrow)) }
    }
}

fn colour(group: &Comparison) -> &'static str {
    match group.standing {
        Some(Standing::Suspect) => "alarm",
        Some(Standing::Rival) => "c1",
        _ => "ink",
    }
}
