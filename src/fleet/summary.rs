//! What one agent tells the fleet. Readers and agents of different releases meet here, so fields are only ever added.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::rows::Row;
use crate::report::Versions;
use crate::store;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub format: u32,
    pub node: String,
    pub updated: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled: Option<Stall>,
    /// The current one is last.
    pub periods: Vec<Period>,
}

/// All the time that a node has spent with one set of versions in one band of density.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Period {
    /// When it was first entered, which also tells it from the node's other periods.
    pub since: Timestamp,
    pub last_seen: Timestamp,
    pub versions: Arc<Versions>,
    /// The mean over its hours.
    pub pods: f64,
    pub hours: f64,
    /// Findings that blocked PLEG, by cause. Causes are text, so that a newer agent's do not stop an older reader.
    pub stalls: BTreeMap<String, u32>,
    pub other_findings: u32,
}

/// A stall that was going on when the summary was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    pub cause: String,
    pub culprit: String,
    pub since: Timestamp,
}

impl Summary {
    pub fn parse(json: &str) -> anyhow::Result<Self> {
        let summary: Self = store::decode(json, FORMAT, |summary: &Self| summary.format)?;
        summary.rows().try_for_each(|row| row.check()).context("damaged")?;
        Ok(summary)
    }

    /// A row for each period.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        self.periods.iter().enumerate().map(|(index, period)| Row {
            node: self.node.clone(),
            versions: period.versions.clone(),
            pods: period.pods,
            observed_hours: period.hours,
            stalls: period.stalls.values().fold(0, |sum, count| sum.saturating_add(*count)),
            causes: period.stalls.clone(),
            other_findings: period.other_findings,
            since: Some(period.since),
            last_seen: Some(period.last_seen),
            stalled: self.stalled.clone().filter(|_| index + 1 == self.periods.len()),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::{Analysis, view};
    use super::*;
    use crate::versions::Catalogue;

    /// As the first release wrote it. Never change it: old agents and new readers share a cluster.
    const FORMAT_1: &str = include_str!("summary-format-1.json");

    #[test]
    fn a_summary_of_format_1_opens_with_nothing_lost() {
        let summary = Summary::parse(FORMAT_1).unwrap();
        assert_eq!(serde_json::to_value(&summary).unwrap(), FORMAT_1.parse::<serde_json::Value>().unwrap());
        let rows: Vec<_> = summary.rows().map(|row| (row.observed_hours, row.stalls, row.stalled.is_some())).collect();
        assert_eq!(rows, [(120.5, 0, false), (47.5, 3, true)]);
    }

    #[test]
    fn new_fields_are_ignored_and_a_new_format_is_named() {
        assert!(Summary::parse(&FORMAT_1.replace(r#""pods""#, r#""zone": "b", "pods""#)).is_ok());
        assert_eq!(Summary::parse(r#"{"format": 2}"#).unwrap_err().to_string(), "its format 2 needs a newer plegwatch");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_summary_with_any_edit_is_refused_or_makes_a_page_of_real_numbers(
            at in 0..FORMAT_1.len(),
            typed in "[ -~]|e-?[0-9]{1,3}|[0-9]{9}",
        ) {
            if let Ok(summary) = Summary::parse(&format!("{}{typed}{}", &FORMAT_1[..at], &FORMAT_1[at + 1..])) {
                let analysis = Analysis::new(&summary.rows().collect::<Vec<_>>(), &Catalogue::default(), summary.updated);
                prop_assert!(!view::show(&analysis).html().contains("NaN"));
            }
        }
    }
}
