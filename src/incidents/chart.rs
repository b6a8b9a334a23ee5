//! An incident's latency over time, with its milestones.

use jiff::Timestamp;
use maud::{Html, html};

use super::record::{DETECTED, ENDED, Incident, ONSET};
use crate::document::chart::{self, Axis, LINE, WIDTH};
use crate::repair::Outcome;
use crate::text;

const HEIGHT: f64 = 380.0;
/// Room for the axis's labels on the left, the legend on the right, and a line for each milestone above.
const LEFT: f64 = 70.0;
const RIGHT: f64 = WIDTH - 170.0;
const TOP: f64 = 4.5 * LINE;
const BOTTOM: f64 = HEIGHT - 1.5 * LINE;
/// Below the fastest call over a local socket.
const FLOOR_SECONDS: f64 = 1e-4;
/// Steps of the time axis, in seconds, that fall on round times of day.
const STEPS: [f64; 12] = [1., 5., 15., 30., 60., 120., 300., 900., 1800., 3600., 14_400., 86_400.];
/// The colours in page.css. Further calls repeat them, dashed.
const COLOURS: usize = 5;

pub fn latency(incident: &Incident) -> Html {
    let calls: Vec<&str> = super::latency::changes(&incident.latency, incident.finding.since).into_keys().collect();
    let Some(first) = incident.latency.first().filter(|_| !calls.is_empty()) else { return html! {} };
    let marks = marks(incident);
    let last = incident.latency.iter().map(|sample| sample.time).chain(marks.iter().map(|mark| mark.0)).max();
    let (first, last) = (seconds(first.time), last.map_or(0.0, seconds));
    // An onset long before the first sample would squeeze all of them into a corner, so it waits at the edge.
    let start = seconds(incident.finding.since).clamp(first - (last - first).max(60.0), first);
    let x = Axis { values: start - 1.0..last + 1.0, positions: LEFT..RIGHT };
    let step = STEPS.into_iter().find(|step| (last - start) / step <= 7.0).unwrap_or_else(|| x.round_step());

    let decade = |seconds: f64| seconds.max(FLOOR_SECONDS).log10();
    let slowest = incident.latency.iter().flat_map(|sample| sample.seconds.values().copied()).fold(1.0, f64::max);
    let y = Axis { values: decade(0.0)..decade(slowest).ceil(), positions: BOTTOM..TOP };

    let content = html! {
        @for tick in y.ticks(1.0) { (chart::level(&x, y.at(tick), &power_of_ten(tick))) }
        @for tick in x.ticks(step) { (chart::upright(x.at(tick), TOP, BOTTOM, &clock(tick, step))) }
        @for (index, call) in calls.iter().enumerate() {
            @let points: Vec<_> = incident.latency.iter()
                .filter_map(|sample| Some((x.at(seconds(sample.time)), y.at(decade(*sample.seconds.get(*call)?)))))
                .collect();
            @let (style, legend) = (if index < COLOURS { "" } else { "dashed" }, TOP + LINE * index as f64);
            g class={ "c" (index % COLOURS) } {
                polyline class=(style) points={ @for (x, y) in &points { (x) "," (y) " " } } {}
                @if let Some((x, y)) = points.last() { circle cx=(x) cy=(y) r="3" {} }
                (chart::line(style, (RIGHT + 14.0, legend), (RIGHT + 38.0, legend)))
                (chart::label(RIGHT + 44.0, legend, "start", call))
            }
        }
        @for (row, (time, name)) in marks.iter().enumerate() {
            @let (at, height) = (x.at(seconds(*time)), LINE * (row as f64 + 0.5));
            @let earlier = if seconds(*time) < start { ", earlier than the chart" } else { "" };
            g class=(if *name == "repair" { "alarm" } else { "ink" }) {
                (chart::line("mark", (at, height - LINE / 3.0), (at, BOTTOM)))
                (chart::label(at + 5.0, height, "start", &format!("{name} {}{earlier}", time.strftime("%T"))))
            }
        }
    };
    chart::figure(
        HEIGHT,
        "Each call's recent median, or the age of the oldest in flight. Log scale; times in UTC.",
        content,
    )
}

/// The milestones, in order of time, so that each label clears the lines of those before it.
fn marks(incident: &Incident) -> Vec<(Timestamp, &'static str)> {
    // A repair that waited, was refused or was a dry run did nothing that the latency could show.
    let (repair, _) = Outcome::Started.names();
    let first = |reason: &str| incident.timeline.iter().find(|entry| entry.reason == reason);
    let named = [(ONSET, "onset"), (DETECTED, "detected"), (repair, "repair"), (ENDED, "ended")];
    let mut marks: Vec<_> = named.into_iter().filter_map(|(reason, name)| Some((first(reason)?.time, name))).collect();
    marks.sort_by_key(|mark| mark.0);
    marks
}

fn seconds(time: Timestamp) -> f64 {
    time.as_duration().as_secs_f64()
}

fn clock(second: f64, step: f64) -> String {
    let format = if step < 86_400.0 { "%T" } else { "%F" };
    Timestamp::from_second(second as i64).unwrap_or_default().strftime(format).to_string()
}

fn power_of_ten(exponent: f64) -> String {
    text::seconds(10f64.powf(exponent)).replace(".0 ", " ")
}
