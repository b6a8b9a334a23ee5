//! The steps, smallest first, and what each would do and cost.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::HandOver;
use crate::host::{Freeze, Process};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Resume,
    Thaw,
    EndHelper,
    Release,
    RestartPod,
    RestartRuntime,
    HandOver,
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Resume => "resume",
            Self::Thaw => "thaw",
            Self::EndHelper => "end-helper",
            Self::Release => "release",
            Self::RestartPod => "restart-pod",
            Self::RestartRuntime => "restart-runtime",
            Self::HandOver => "hand-over",
        }
    }

    /// Steps 3 to 5, which need a permission and a Lease.
    pub fn is_disruptive(self) -> bool {
        self >= Self::RestartPod
    }
}

/// One process, such that a reused pid or a program that has since been executed is not mistaken for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub pid: i32,
    pub started: u64,
    pub name: String,
    pub command: String,
}

impl From<&Process> for Target {
    fn from(process: &Process) -> Self {
        Self {
            pid: process.pid,
            started: process.started,
            name: process.name.clone(),
            command: process.command.clone(),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} (pid {})", self.command, self.pid)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Resume(Vec<Target>),
    Thaw(Freeze),
    /// Parents first. `last` is ended only if it does not then exit by itself.
    EndHelper {
        first: Vec<Target>,
        last: Option<Target>,
        /// The helper starts a process in the container, which is a workload once it has executed its program.
        is_exec: bool,
    },
    /// With the shim.
    Release(Target),
    /// With the shim.
    RestartPod(Target),
    RestartRuntime(Target),
    HandOver(HandOver),
}

impl Action {
    pub fn step(&self) -> Step {
        match self {
            Self::Resume(_) => Step::Resume,
            Self::Thaw(_) => Step::Thaw,
            Self::EndHelper { .. } => Step::EndHelper,
            Self::Release(_) => Step::Release,
            Self::RestartPod(_) => Step::RestartPod,
            Self::RestartRuntime(_) => Step::RestartRuntime,
            Self::HandOver(_) => Step::HandOver,
        }
    }

    pub fn cost(&self) -> &'static str {
        match self {
            Self::Resume(_) | Self::Thaw(_) => "nothing is ended or restarted",
            Self::EndHelper { .. } => {
                "the one call that it serves fails, and kubelet retries as the pod's restart policy allows"
            }
            Self::Release(_) => "nothing: no container runs in it",
            Self::RestartPod(_) => {
                "every container of that shim is killed, with no grace period and no preStop hook; with restartPolicy Never the pod fails"
            }
            Self::RestartRuntime(_) => {
                "containers keep running, but none starts or stops meanwhile, and exec sessions end"
            }
            Self::HandOver(HandOver::Reboot) => "kured drains and reboots the node",
            Self::HandOver(_) => "no new pod is scheduled here until the stall ends",
        }
    }

    pub fn with_cost(&self) -> String {
        format!("{self}; cost: {}", self.cost())
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |targets: &[Target]| targets.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        match self {
            Self::Resume(targets) => write!(formatter, "resume {}", list(targets)),
            Self::Thaw(freeze) => write!(formatter, "thaw the cgroup {}", freeze.cgroup),
            Self::EndHelper { first, .. } => write!(formatter, "end {}", list(first)),
            Self::Release(shim) => write!(formatter, "release the leftover {shim}"),
            Self::RestartPod(shim) => write!(formatter, "restart the pod by ending {shim}"),
            Self::RestartRuntime(daemon) => write!(formatter, "restart the unit of {daemon}"),
            Self::HandOver(HandOver::Reboot) => formatter.write_str("ask for a reboot"),
            Self::HandOver(HandOver::Taint) => formatter.write_str("taint the node"),
            Self::HandOver(_) => formatter.write_str("cordon the node"),
        }
    }
}
