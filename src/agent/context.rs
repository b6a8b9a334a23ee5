//! What the agent shares with the tasks that follow its reports. None of them can hold up probing.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::{broadcast, watch};

use crate::config::Config;
use crate::report::metrics::Metrics;
use crate::report::{PodRef, Report};

#[derive(Clone)]
pub struct Context {
    pub config: Arc<Config>,
    pub node_name: String,
    /// The newest report. It is renewed at least once a scan, whatever the runtime does.
    pub reports: watch::Receiver<Arc<Report>>,
    /// None outside a pod without a kubeconfig.
    pub cluster: Option<kube::Client>,
    /// Subscribe before the first await, or early news is missed.
    pub news: broadcast::Sender<News>,
    pub metrics: Arc<Metrics>,
}

/// Something that happened besides a finding, such as a repair step. It becomes an event and enters its incident.
#[derive(Clone, Debug, PartialEq)]
pub struct News {
    pub time: Timestamp,
    /// The event's reason, from a small fixed set.
    pub reason: &'static str,
    pub message: String,
    pub warning: bool,
    /// The pod that gets the event, if any.
    pub pod: Option<PodRef>,
    /// Whether the node gets the event.
    pub on_node: bool,
    /// The id of the finding that it concerns.
    pub finding: Option<String>,
}
