//! Stalls against versions and density, across nodes. docs/fleet.md describes the method.
//!
//! An agent counts in a `ledger` and publishes its `summary`. The command turns summaries or files into `rows`, gathers
//! them in a `pool`, weighs them in a `study`, searches it for `suspects`, and shows the `analysis`.

mod analysis;
mod chart;
mod conclusion;
pub mod configmaps;
mod density;
mod ledger;
mod pace;
mod pool;
mod publisher;
pub mod rows;
#[cfg(test)]
mod simulation;
mod statistics;
mod study;
mod summary;
mod suspects;
pub mod view;

use std::time::Duration;

pub use analysis::Analysis;
pub use ledger::Ledger;
pub use pool::Pool;
pub use publisher::publish;
use serde::{Deserialize, Deserializer, Serialize};
pub use summary::Summary;

use crate::config::value::{Period, checked};

/// The reader takes a node that has been silent for a day to be gone, so this leaves room for three lost writes.
const LONGEST_INTERVAL: Duration = Duration::from_hours(6);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Whether the summary goes to Kubernetes. The local one is always kept.
    pub publish: bool,
    /// Where summaries are kept, if not in plegwatch's own namespace.
    #[serde(deserialize_with = "namespace")]
    pub namespace: Option<String>,
    /// How often a summary is renewed when only its hours have changed.
    #[serde(deserialize_with = "interval")]
    pub interval: Period,
}

impl Default for Settings {
    fn default() -> Self {
        // A node that is deleted takes at most this hour with it, and 5,000 nodes write 1.4 times a second.
        Self { publish: true, namespace: None, interval: Period::seconds(3600) }
    }
}

/// It becomes part of a request's path.
pub fn parse_namespace(text: &str) -> Result<String, String> {
    let is_name = text.len() <= 63 && configmaps::is_label(text);
    is_name.then(|| text.to_owned()).ok_or_else(|| format!("{text:?} is not a namespace's name, such as kube-system"))
}

fn namespace<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    #[derive(Deserialize)]
    struct Name(#[serde(deserialize_with = "name")] String);
    fn name<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
        checked(input, parse_namespace)
    }
    Ok(Option::<Name>::deserialize(input)?.map(|name| name.0))
}

fn interval<'de, D: Deserializer<'de>>(input: D) -> Result<Period, D::Error> {
    checked(input, |text| match Period::parse(text)? {
        period if (Duration::from_mins(1)..=LONGEST_INTERVAL).contains(&period.get()) => Ok(period),
        _ => Err(format!("{text:?} is not between 1m and 6h")),
    })
}
