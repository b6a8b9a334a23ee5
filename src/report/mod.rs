//! The report: everything that plegwatch knows about the node at one moment. docs/report.md describes its JSON.
//!
//! Incidents store these types, so a new field needs a default and an old one keeps its meaning.

mod finding;
pub mod metrics;
pub mod npd;
pub mod problem;
pub mod terminal;

use std::collections::BTreeMap;

pub use finding::{Cause, ContainerRef, Finding, Link, PodRef, Role};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub const SCHEMA: u32 = 1;

/// By component: `runc`, `crun`, `containerd`, `docker`, `cri-o`, `kubelet`, `kernel`. An unknown one is left out.
pub type Versions = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub schema: u32,
    pub status: Status,
    pub time: Timestamp,
    /// False until every container has been probed once and the first suspects are confirmed or cleared.
    pub complete: bool,
    /// Whether a program is being asked for its version.
    #[serde(skip)]
    pub versions_pending: bool,
    /// Why plegwatch cannot look, if it cannot.
    pub error: Option<Obstacle>,
    pub node: Node,
    /// Those that block PLEG first, then the oldest.
    pub findings: Vec<Finding>,
    /// What would be a finding if it lasted.
    pub suspects: Vec<Finding>,
    pub advisories: Vec<Advisory>,
    pub warnings: Vec<Warning>,
    /// Every limit that is watched, near or not.
    pub limits: Vec<Limit>,
    /// Recent latency of each kind of call.
    pub calls: Vec<CallSummary>,
    /// The slowest recent calls, those still in flight first.
    pub slowest: Vec<SlowCall>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Healthy,
    Degraded,
    Stalled,
    #[default]
    Unknown,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Stalled => "stalled",
            Self::Unknown => "unknown",
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Healthy => 0,
            Self::Degraded | Self::Stalled => 1,
            Self::Unknown => 2,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    pub cause: String,
    pub remedy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    /// `docker`, `containerd`, `cri-o`, or `cri` for any other.
    pub runtime: Option<String>,
    pub endpoint: Option<String>,
    /// Pods with a live sandbox.
    pub pods: usize,
    pub max_pods: Option<usize>,
    /// Running containers, pause containers included.
    pub containers: usize,
    pub dead_containers: usize,
    /// Containers that appeared, changed state or went, each minute.
    pub churn_per_minute: f64,
    /// How list latency on this node has moved with the number of containers, live and dead.
    pub latency_by_density: Vec<DensityBand>,
    pub versions: Versions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DensityBand {
    /// The band's lower end.
    pub containers: usize,
    pub lists: u64,
    pub mean_seconds: f64,
}

/// A known hang in a version that this node runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Advisory {
    pub id: String,
    pub component: String,
    pub version: String,
    pub summary: String,
    pub fixed_in: Option<String>,
    /// The vendor's package that holds the fix.
    pub install: Option<String>,
    pub url: String,
    /// Whether a current finding looks like this hang. A version alone proves nothing: vendors backport fixes.
    pub evidence_matches: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    /// The name of a limit that is near, or `permission`, `visibility`, `stale-shims`, `kubelet`.
    pub kind: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    /// `pods`, `pipe-pages`, `list-bytes`, `relist-seconds`, `pids`, `descriptors`, `io-pressure`, `memory-pressure`.
    pub name: String,
    pub value: f64,
    pub limit: f64,
    /// Whether it is near enough to threaten PLEG. If so, a warning of the same name says it in words.
    pub at_risk: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallSummary {
    /// A name from a small fixed set, such as `list_containers`.
    pub call: String,
    pub count: u64,
    pub median_seconds: f64,
    pub max_seconds: f64,
    pub in_flight: usize,
    /// Zero when none is in flight.
    pub oldest_seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlowCall {
    pub call: String,
    pub seconds: f64,
    /// False while it has not returned.
    pub answered: bool,
    pub container: Option<ContainerRef>,
    pub pod: Option<PodRef>,
}
