//! Durable records of findings. docs/incidents.md describes them.

mod archive;
mod chart;
mod dump;
mod latency;
mod record;
mod recorder;
mod stacks;
mod tracker;
pub mod view;

use std::path::Path;

pub use archive::Archive;
pub use dump::dump_goroutines;
pub use record::Incident;
pub use recorder::record;
use serde::{Deserialize, Serialize};

use crate::agent::News;
use crate::config::value::Bounded;
use crate::report::{Finding, Report};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How many records to keep.
    pub keep: Bounded<1, 1000>,
    /// Whether a new incident asks the daemon and the shim in its chain for their goroutines.
    pub goroutine_dumps: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            // Months of a bad node's history, in a few megabytes.
            keep: Bounded(100),
            // A dump briefly stops a daemon that is already sick.
            goroutine_dumps: false,
        }
    }
}

/// Adds the finding's evidence and `notes` to its incident, which it starts if need be, and returns once they are on
/// disk. It blocks. Any number of threads and processes may call it while the agent records the same incident.
///
/// A complete `report` that no longer holds the finding ends the incident, and leaves its evidence as it was.
pub fn save_evidence(
    state_dir: &Path,
    settings: &Settings,
    report: &Report,
    finding: &Finding,
    notes: &[News],
) -> anyhow::Result<()> {
    let mut incident = Incident::seen(report, finding);
    let mut current = report.findings.iter().chain(&report.suspects);
    if report.shows_everything() && !current.any(|other| incident.concerns(other)) {
        incident.end(report.time);
    }
    for news in notes {
        incident.note(news.time, news.reason, &news.message);
    }
    Archive::new(state_dir, settings).save(&incident)
}

#[cfg(test)]
mod examples {
    use jiff::Timestamp;

    use crate::agent::News;
    use crate::report::{CallSummary, Cause, ContainerRef, Finding, Link, Report};

    pub fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_600_000_000 + second).unwrap()
    }

    /// A hang of the container whose id repeats `digit`.
    pub fn hang(digit: char, since: i64) -> Finding {
        Finding {
            id: format!("{digit}-{since}"),
            cause: Cause::PipeDeadlock,
            since: at(since),
            container: Some(ContainerRef { id: digit.to_string().repeat(64), ..ContainerRef::default() }),
            chain: vec![Link { pid: 7, root: true, ..Link::default() }],
            ..Finding::default()
        }
    }

    /// An inspect takes 2 ms, or has hung for as long as the first finding has lasted.
    pub fn report(second: i64, findings: &[Finding]) -> Report {
        let oldest_seconds = findings.first().map_or(0.0, |found| at(second).duration_since(found.since).as_secs_f64());
        let call = "docker_inspect".to_owned();
        let calls = vec![CallSummary { call, count: 9, median_seconds: 0.002, oldest_seconds, ..Default::default() }];
        Report { time: at(second), complete: true, findings: findings.to_vec(), calls, ..Report::default() }
    }

    pub fn step(second: i64, finding: &Finding) -> News {
        let (message, finding) = (format!("step at {second}"), Some(finding.id.clone()));
        News { time: at(second), reason: "RepairStarted", message, warning: false, pod: None, on_node: true, finding }
    }
}
