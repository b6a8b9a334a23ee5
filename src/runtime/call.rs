//! What can be asked of a runtime, and the little that is kept of its answer. Environments and arguments end here.

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::sync::Arc;

use crate::report::{ContainerRef, PodRef};
use crate::text;

pub type Id = Arc<str>;

/// On a pod it opts out of repair; on a node or the control ConfigMap it pauses repair.
pub const REPAIR_ANNOTATION: &str = "plegwatch.io/repair";

/// Any value but a plain yes stops repair, so that a slip in spelling errs on the safe side.
pub fn is_opt_out(annotation: Option<&String>) -> bool {
    annotation.is_some_and(|value| !["on", "true"].contains(&value.trim().to_lowercase().as_str()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Api {
    /// Docker's Engine API.
    Engine,
    Cri,
    /// containerd's own API, which reaches the shims.
    Native,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Engine, Self::Cri, Self::Native];

    /// Its cheapest call, which takes no lock.
    pub fn ping(self) -> Call {
        Call::node(match self {
            Self::Engine => CallKind::DockerPing,
            Self::Cri => CallKind::CriPing,
            Self::Native => CallKind::ContainerdPing,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CallKind {
    DockerList,
    DockerInspect,
    ListSandboxes,
    ListContainers,
    SandboxStatus,
    ContainerStatus,
    ShimState,
    /// containerd's metadata, which answers while a container's lock hangs the CRI list.
    ListRecords,
    RuntimeStatus,
    DockerVersion,
    DockerPing,
    CriPing,
    ContainerdPing,
}

impl CallKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::DockerList => "docker_list",
            Self::DockerInspect => "docker_inspect",
            Self::ListSandboxes => "list_sandboxes",
            Self::ListContainers => "list_containers",
            Self::SandboxStatus => "sandbox_status",
            Self::ContainerStatus => "container_status",
            Self::ShimState => "shim_state",
            Self::ListRecords => "list_records",
            Self::RuntimeStatus => "runtime_status",
            Self::DockerVersion => "docker_version",
            Self::DockerPing => "docker_ping",
            Self::CriPing => "cri_ping",
            Self::ContainerdPing => "containerd_ping",
        }
    }

    pub fn api(self) -> Api {
        match self {
            Self::DockerList | Self::DockerInspect | Self::DockerVersion | Self::DockerPing => Api::Engine,
            Self::ShimState | Self::ListRecords | Self::ContainerdPing => Api::Native,
            _ => Api::Cri,
        }
    }

    /// One of the lists that PLEG makes each second.
    pub fn is_list(self) -> bool {
        matches!(self, Self::DockerList | Self::ListSandboxes | Self::ListContainers)
    }

    /// One of the calls that PLEG makes for a container that changed.
    pub fn is_status(self) -> bool {
        matches!(self, Self::DockerInspect | Self::SandboxStatus | Self::ContainerStatus)
    }

    pub fn is_pleg(self) -> bool {
        self.is_list() || self.is_status()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    pub kind: CallKind,
    pub id: Option<Id>,
}

impl Call {
    pub fn node(kind: CallKind) -> Self {
        Self { kind, id: None }
    }

    pub fn on(kind: CallKind, id: &Id) -> Self {
        Self { kind, id: Some(id.clone()) }
    }

    pub(super) fn target(&self) -> String {
        self.id.as_deref().unwrap_or_default().to_owned()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// With the versions that the daemon told, by component.
    Alive(Vec<(String, String)>),
    List {
        containers: Vec<Container>,
        bytes: usize,
    },
    Status(State),
    Task {
        state: State,
        pid: i32,
    },
    NotFound,
    /// containerd gave up on the shim. The request stays parked there.
    Silent,
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Unreachable(String),
    #[error("permission denied")]
    Denied,
    #[error("the socket does not serve this API")]
    Unsupported,
    #[error("the reply is too large")]
    TooLarge,
    /// The parser's message may quote the reply, so it is not kept.
    #[error("the reply cannot be understood")]
    Garbled,
    /// The daemon's own error.
    #[error("{0}")]
    Refused(String),
}

impl Failure {
    /// Sorts an error that arose below the API: in connecting, or in reading the reply.
    pub fn of_transport(error: &(dyn Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |&error| error.source());
        match causes().find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind) {
            Some(io::ErrorKind::PermissionDenied) => Self::Denied,
            Some(io::ErrorKind::FileTooLarge) => Self::TooLarge,
            Some(io::ErrorKind::NotFound) => Self::Unreachable("no such socket".to_owned()),
            Some(io::ErrorKind::ConnectionRefused) => Self::Unreachable("nothing listens on it".to_owned()),
            _ => Self::Unreachable(foreign(&causes().last().unwrap_or(error).to_string())),
        }
    }

    pub(super) fn refused(message: &str) -> Self {
        Self::Refused(foreign(message))
    }
}

/// Kubernetes names end at 253 bytes.
pub(super) fn foreign(words: &str) -> String {
    text::printable(text::clip(words, 253))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    Created,
    Running,
    Paused,
    Exited,
    #[default]
    Unknown,
}

impl State {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Running | Self::Paused)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    pub id: Id,
    pub name: String,
    /// None for a container that is not kubelet's.
    pub pod: Option<PodRef>,
    pub sandbox: bool,
    pub sandbox_id: Option<Id>,
    pub state: State,
    /// For a sandbox: its pod had opted out of repair when it was made.
    pub opted_out: bool,
}

impl Container {
    /// Kubelet's name for a pause container.
    pub const PAUSE: &str = "POD";

    pub fn named(id: &str, name: &str, pod: Option<[&str; 3]>, sandbox: bool) -> Self {
        let pod = pod.map(|names| names.map(foreign)).map(|[namespace, name, uid]| PodRef { namespace, name, uid });
        let name = foreign(if sandbox { Self::PAUSE } else { name });
        Self { id: foreign(id).into(), name, pod, sandbox, ..Self::default() }
    }

    /// Reads the labels that kubelet puts on everything it makes.
    pub(super) fn labelled(id: &str, labels: &HashMap<String, String>, sandbox: bool) -> Self {
        let label = |key: &str| labels.get(key).map_or("", String::as_str);
        let pod = ["io.kubernetes.pod.namespace", "io.kubernetes.pod.name", "io.kubernetes.pod.uid"].map(label);
        Self::named(id, label("io.kubernetes.container.name"), (!pod[1].is_empty()).then_some(pod), sandbox)
    }

    pub fn reference(&self) -> ContainerRef {
        ContainerRef { id: self.id.to_string(), name: self.name.clone(), sandbox: self.sandbox }
    }
}
