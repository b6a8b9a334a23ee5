//! Weighs rows so that each node has one vote, and sorts them into the groups that are compared.
//!
//! A node counts only until its first stall. If it stalled `s` times in `h` hours, that came on average after
//! `h / (s + 1)` of them. Affected nodes over such hours at risk estimate the true stall rate however long each node was
//! watched, and fifty stalls on one node are still one event. A node with several rows shares both among them.

use std::collections::BTreeMap;

use super::density::{self, BANDS};
use super::rows::Row;
use super::statistics::Split;
use crate::versions::Version;

/// A node that stalls in its first report has still been watched for a moment.
const FEWEST_HOURS: f64 = 1.0 / 60.0;

/// One row, weighed.
pub struct Unit {
    node: usize,
    hours: f64,
    stalls: f64,
    /// This row's part of its node's one event.
    pub event: f64,
    pub hours_at_risk: f64,
}

/// A version of a component, or a range of density.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Level {
    pub factor: String,
    pub value: String,
}

pub struct Group {
    pub level: Level,
    /// Indexes of units, rising.
    pub members: Vec<usize>,
}

pub struct Study {
    /// A node's units are neighbours.
    pub units: Vec<Unit>,
    /// By component, oldest version first.
    pub versions: Vec<Group>,
    pub bands: Vec<Group>,
    /// Each band with all above it. Density is tested through these: what hurts at 100 pods hurts at 200.
    pub thresholds: Vec<Group>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Totals {
    pub nodes: usize,
    pub hours: f64,
    pub nodes_affected: usize,
    pub stalls: u64,
}

/// The events that each unit would have if only its stratum mattered.
pub struct Baseline {
    expected: Vec<f64>,
    events: f64,
    /// How much more nodes differ than chance would make them, at least 1. Counts are divided by it.
    pub dispersion: f64,
    /// How well the strata explain the events. Only differences mean anything.
    pub log_likelihood: f64,
}

impl Study {
    /// The rows of a node must be neighbours.
    pub fn new(rows: &[Row]) -> Self {
        let mut units = Vec::with_capacity(rows.len());
        for (node, own) in rows.chunk_by(|left, right| left.node == right.node).enumerate() {
            let all_stalls: f64 = own.iter().map(|row| f64::from(row.stalls)).sum();
            units.extend(own.iter().map(|row| {
                let (hours, stalls) = (row.observed_hours, f64::from(row.stalls));
                let hours_at_risk = hours.max(FEWEST_HOURS) / (all_stalls + 1.0);
                Unit { node, hours, stalls, event: stalls / all_stalls.max(1.0), hours_at_risk }
            }));
        }
        let band_of: Vec<usize> = rows.iter().map(|row| density::band(row.pods)).collect();
        let of_bands = |value: String, holds: &dyn Fn(usize) -> bool| {
            let members = (0..rows.len()).filter(|&index| holds(band_of[index])).collect();
            Group { level: Level { factor: density::FACTOR.to_owned(), value }, members }
        };
        let occupied = || (0..BANDS.len()).filter(|band| band_of.contains(band));
        let bands = occupied().map(|band| of_bands(density::name(band), &|own| own == band)).collect();
        let thresholds =
            occupied().skip(1).map(|band| of_bands(density::name_from(band), &|own| own >= band)).collect();
        Self { units, versions: version_groups(rows), bands, thresholds }
    }

    pub fn everyone(&self) -> Vec<usize> {
        (0..self.units.len()).collect()
    }

    pub fn totals(&self, members: &[usize]) -> Totals {
        let mut totals = Totals::default();
        for own in members.chunk_by(|&left, &right| self.units[left].node == self.units[right].node) {
            let stalls = self.sum(own, |unit| unit.stalls);
            totals.nodes += 1;
            totals.hours += self.sum(own, |unit| unit.hours);
            totals.nodes_affected += usize::from(stalls > 0.0);
            totals.stalls += stalls as u64;
        }
        totals
    }

    pub fn sum(&self, members: &[usize], of: fn(&Unit) -> f64) -> f64 {
        members.iter().map(|&index| of(&self.units[index])).sum()
    }

    /// Each combination of the groups that are allowed for is a stratum, with a rate of its own.
    pub fn baseline(&self, allowed_for: &[&Group]) -> Baseline {
        let mut stratum_of = vec![0; self.units.len()];
        for (bit, group) in allowed_for.iter().enumerate() {
            group.members.iter().for_each(|&index| stratum_of[index] |= 1 << bit);
        }
        let mut strata = vec![(0.0, 0.0); 1 << allowed_for.len()];
        for (unit, &stratum) in self.units.iter().zip(&stratum_of) {
            strata[stratum].0 += unit.event;
            strata[stratum].1 += unit.hours_at_risk;
        }
        let mut residuals = vec![0.0; self.units.len()];
        let mut expect = |(unit, &stratum): (&Unit, &usize)| {
            let expected = unit.hours_at_risk * strata[stratum].0 / strata[stratum].1;
            residuals[unit.node] += unit.event - expected;
            expected
        };
        let expected = self.units.iter().zip(&stratum_of).map(&mut expect).collect();
        let events: f64 = strata.iter().map(|stratum| stratum.0).sum();
        let squares: f64 = residuals.iter().map(|residual| residual * residual).sum();
        let affected = strata.iter().filter(|(events, _)| *events > 0.0);
        let log_likelihood = affected.map(|(events, hours)| events * (events / hours).ln()).sum();
        Baseline { expected, events, dispersion: (squares / events.max(1.0)).max(1.0), log_likelihood }
    }

    /// None if there is nothing to compare the group with.
    pub fn split(&self, group: &Group, baseline: &Baseline) -> Option<Split> {
        let Baseline { expected, events, dispersion, .. } = baseline;
        let fair_share = group.members.iter().map(|&index| expected[index]).sum::<f64>() / events;
        Split::new(self.sum(&group.members, |unit| unit.event) / dispersion, events / dispersion, fair_share)
    }
}

impl Group {
    pub fn holds(&self, unit: usize) -> bool {
        self.members.binary_search(&unit).is_ok()
    }
}

impl Level {
    pub fn is_density(&self) -> bool {
        self.factor == density::FACTOR
    }

    /// `runc 1.1.5`, or `100+ pods`.
    pub fn name(&self) -> String {
        if self.is_density() { format!("{} pods", self.value) } else { format!("{} {}", self.factor, self.value) }
    }
}

fn version_groups(rows: &[Row]) -> Vec<Group> {
    let mut groups = BTreeMap::<(&str, &str), Group>::new();
    for (index, row) in rows.iter().enumerate() {
        for (factor, value) in row.versions.iter() {
            // Tools disagree on the v of v1.28.6. The group keeps the first spelling.
            let key = (factor.as_str(), value.strip_prefix('v').unwrap_or(value));
            let new = || Group { level: Level { factor: factor.clone(), value: value.clone() }, members: Vec::new() };
            groups.entry(key).or_insert_with(new).members.push(index);
        }
    }
    let mut groups: Vec<Group> = groups.into_values().collect();
    groups.sort_by_cached_key(|group| (group.level.factor.clone(), Version::parse(&group.level.value)));
    groups
}
