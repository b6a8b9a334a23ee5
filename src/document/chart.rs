//! What the pages' SVG charts share. Colours come from classes in page.css, so that they follow light and dark.

use std::ops::Range;

use maud::{Html, html};

use crate::text::printable;

/// In SVG units, which are pixels on a page of full width.
pub const WIDTH: f64 = 960.0;
/// The height of a line of text.
pub const LINE: f64 = 20.0;

/// Maps values to positions, and holds a value outside its range at the nearer end.
pub struct Axis {
    pub values: Range<f64>,
    pub positions: Range<f64>,
}

impl Axis {
    pub fn at(&self, value: f64) -> f64 {
        let share = ((value - self.values.start) / (self.values.end - self.values.start)).clamp(0.0, 1.0);
        (self.positions.start + share * (self.positions.end - self.positions.start)).round()
    }

    /// The multiples of `step` within the range.
    pub fn ticks(&self, step: f64) -> impl Iterator<Item = f64> {
        let (first, last) = ((self.values.start / step).ceil() as i64, (self.values.end / step).floor() as i64);
        (first..=last).map(move |index| index as f64 * step)
    }

    /// A step of 1, 2 or 5 times a power of ten that gives at most eight ticks.
    pub fn round_step(&self) -> f64 {
        let least = (self.values.end - self.values.start) / 8.0;
        let power = 10f64.powf(least.log10().floor());
        [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|step| *step >= least).unwrap_or(10.0 * power)
    }
}

pub fn figure(height: f64, caption: &str, content: Html) -> Html {
    html! {
        svg viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label=(printable(caption)) { (content) }
        figcaption { (printable(caption)) }
    }
}

/// Text centred on `y`. `anchor` is `start`, `middle` or `end`.
pub fn label(x: f64, y: f64, anchor: &str, text: &str) -> Html {
    html! { text x=(x) y=(y) text-anchor=(anchor) dominant-baseline="central" { (printable(text)) } }
}

pub fn line(class: &str, (x1, y1): (f64, f64), (x2, y2): (f64, f64)) -> Html {
    html! { line class=(class) x1=(x1) y1=(y1) x2=(x2) y2=(y2) {} }
}

/// A grid line across the x axis, labelled on its left.
pub fn level(x: &Axis, y: f64, text: &str) -> Html {
    html! {
        (line("grid", (x.positions.start, y), (x.positions.end, y)))
        (label(x.positions.start - 8.0, y, "end", text))
    }
}

/// A grid line from `top` to `bottom`, labelled below.
pub fn upright(x: f64, top: f64, bottom: f64, text: &str) -> Html {
    html! {
        (line("grid", (x, top), (x, bottom)))
        (label(x, bottom + LINE * 0.75, "middle", text))
    }
}
