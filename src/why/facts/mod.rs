//! What was read, cut down to what explains a stuck pod.

mod event;
mod node;
mod pod;
mod storage;

pub use event::Event;
pub use node::{Listener, Local, Machine, Reach, Registration, condition, internal_addresses, kubelet_port};
pub use pod::{Container, Pod, Stage, State, Volume};
pub use storage::{Claim, Disk, Storage};

/// Everything that is known about one pod, apart from its node.
#[derive(Clone, Debug)]
pub struct Case {
    pub pod: Pod,
    /// The newest first.
    pub events: Vec<Event>,
    pub storage: Storage,
    /// What could not be read, in words.
    pub unread: Vec<String>,
}

impl Case {
    pub fn new(pod: Pod) -> Self {
        Self { pod, events: Vec::new(), storage: Storage::default(), unread: Vec::new() }
    }
}

/// A Deployment, StatefulSet, DaemonSet or Job.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub pods: Vec<Pod>,
    /// How many should be ready.
    pub wanted: usize,
    /// For a Job.
    pub complete: bool,
    pub failed: bool,
    /// What its controller says is wrong.
    pub complaints: Vec<String>,
    pub unread: Vec<String>,
}
