//! One fault, its culprit and the processes that wait on it.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    /// Stays the same while the fault lasts in one process's view, even if the cause is refined. Safe as a file name.
    pub id: String,
    pub cause: Cause,
    /// A call that PLEG makes hangs or fails now, whether or not kubelet has made it yet.
    pub blocks_pleg: bool,
    pub since: Timestamp,
    /// None where the fault is the node's.
    pub container: Option<ContainerRef>,
    pub pod: Option<PodRef>,
    /// One sentence on what is stuck, without numbers that change as time passes.
    pub summary: String,
    /// The calls that hang or fail because of it.
    pub calls: Vec<String>,
    /// Whether the kernel's evidence settles it, so that no waiting was needed.
    pub decisive: bool,
    /// The sandbox was never completed, or the runtime has forgotten it, yet it holds resources.
    pub half_created: bool,
    /// A tree in reading order; see [`Link::depth`].
    pub chain: Vec<Link>,
    pub evidence: Vec<String>,
    /// What to do now.
    pub advice: String,
    pub lasting_fix: String,
    pub will_not_help: String,
}

impl Finding {
    /// `pod shop/db-2, pause container 3f2a9c01d4e7`, or `the node`.
    pub fn culprit(&self) -> String {
        match (&self.pod, &self.container) {
            (Some(pod), Some(container)) => format!("pod {pod}, {container}"),
            (None, Some(container)) => container.to_string(),
            (_, None) => "the node".to_owned(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    PipeDeadlock,
    ProcessStopped,
    CgroupFrozen,
    StorageWait,
    HelperHung,
    CniHung,
    LostExit,
    OrphanedShim,
    Overload,
    ListTooLarge,
    RuntimeDown,
    #[default]
    Unknown,
}

impl Cause {
    pub const ALL: [Self; 12] = [
        Self::PipeDeadlock,
        Self::ProcessStopped,
        Self::CgroupFrozen,
        Self::StorageWait,
        Self::HelperHung,
        Self::CniHung,
        Self::LostExit,
        Self::OrphanedShim,
        Self::Overload,
        Self::ListTooLarge,
        Self::RuntimeDown,
        Self::Unknown,
    ];
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContainerRef {
    pub id: String,
    /// `POD` for a pause container; empty where nothing names it.
    pub name: String,
    pub sandbox: bool,
}

impl fmt::Display for ContainerRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = text::short_id(&self.id);
        match self.name.as_str() {
            _ if self.sandbox => write!(formatter, "pause container {id}"),
            "" => write!(formatter, "container {id}"),
            name => write!(formatter, "container {name} ({id})"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl fmt::Display for PodRef {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.namespace, self.name)
    }
}

/// A process in a wait chain, with the state of its most telling thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    /// The nearest earlier link with a smaller depth waits for this one.
    pub depth: usize,
    pub pid: i32,
    /// Set when the telling thread is not the main one.
    pub tid: Option<i32>,
    pub role: Role,
    /// The program's name, with runc's or the CNI plugin's verb. Never its arguments.
    pub command: String,
    pub state: String,
    pub age_seconds: f64,
    /// The kind of kernel wait, such as `pipe write`.
    pub wait: String,
    /// Which pipe, mount or cgroup.
    pub waits_on: Option<String>,
    /// Everything else waits for this one.
    pub root: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    Kubelet,
    Daemon,
    Shim,
    /// runc, `runc init`, a hook, or a descendant of one.
    Helper,
    Cni,
    Workload,
    #[default]
    Other,
}
