//! How long calls took before and during an incident.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::report::Report;

/// About a sample for every three pixels of the chart.
const SAMPLE_LIMIT: usize = 240;
/// The samples around the onset and around the end say most, so a long incident loses only those between.
const KEPT_FIRST: usize = 120;
const KEPT_LAST: usize = 40;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub time: Timestamp,
    /// By call: its recent median, or the age of the oldest in flight if that is longer.
    pub seconds: BTreeMap<String, f64>,
}

impl Sample {
    pub fn of(report: &Report) -> Self {
        let made = report.calls.iter().filter(|call| call.count > 0 || call.in_flight > 0);
        let to_microseconds = |seconds: f64| (seconds * 1e6).round() / 1e6;
        let seconds =
            made.map(|call| (call.call.clone(), to_microseconds(call.median_seconds.max(call.oldest_seconds))));
        Self { time: report.time, seconds: seconds.collect() }
    }
}

/// Adds samples, keeping them in order and within the limit.
pub fn extend(samples: &mut Vec<Sample>, more: impl IntoIterator<Item = Sample>) {
    samples.extend(more);
    samples.sort_by_key(|sample| sample.time);
    samples.dedup_by_key(|sample| sample.time.as_second());
    while samples.len() > SAMPLE_LIMIT {
        let gap_without = |index: &usize| samples[index + 1].time.duration_since(samples[index - 1].time);
        let most_crowded = (KEPT_FIRST..samples.len() - KEPT_LAST).min_by_key(gap_without).unwrap_or(KEPT_FIRST);
        samples.remove(most_crowded);
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Change {
    /// The last sample before the onset.
    pub before: Option<f64>,
    /// The worst sample after it.
    pub during: Option<f64>,
}

pub fn changes(samples: &[Sample], onset: Timestamp) -> BTreeMap<&str, Change> {
    let mut changes = BTreeMap::<&str, Change>::new();
    for sample in samples {
        for (call, &seconds) in &sample.seconds {
            let change = changes.entry(call).or_default();
            if sample.time < onset {
                change.before = Some(seconds);
            } else {
                change.during = Some(change.during.map_or(seconds, |worst| worst.max(seconds)));
            }
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::super::examples::{at, hang, report};
    use super::*;

    #[test]
    fn a_long_incident_keeps_its_start_its_end_and_an_even_spread_between() {
        let mut samples = vec![Sample::of(&report(-2, &[]))];
        for second in (0..=4000).step_by(2) {
            extend(&mut samples, [Sample::of(&report(second, &[hang('a', 0)]))]);
        }
        let widest_gap = samples.windows(2).map(|pair| pair[1].time.duration_since(pair[0].time).as_secs()).max();
        assert_eq!(samples.len(), SAMPLE_LIMIT);
        assert!(widest_gap < Some(100), "{widest_gap:?}");
        assert_eq!(changes(&samples, at(0))["docker_inspect"], Change { before: Some(0.002), during: Some(4000.0) });
    }
}
