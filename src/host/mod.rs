//! What the kernel says about the runtime's processes. It only observes: no tracer, and no path that may hang.

mod arguments;
mod bundle;
pub mod cgroup;
mod descriptors;
pub mod dockerd;
mod examine;
mod kind;
mod kubelet;
mod limits;
mod locate;
pub mod proc;
pub mod programs;
mod reader;
mod scan;
mod socket;
mod table;
mod wait;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use limits::{Gauge, Limits};
pub use reader::Reader;
pub use scan::Scanner;
pub use wait::{Store, Wait};

use crate::report::{Obstacle, Role};
use crate::runtime::{Container, Id, Runtime};

/// What the detector wants the next scan to read, besides what looks wrong by itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted {
    /// Every process and every container's freezer.
    pub everything: bool,
    /// The node's limits and programs, and the daemons.
    pub node: bool,
    /// Every thread of the daemons and kubelet.
    pub daemons: bool,
    pub containers: BTreeSet<Id>,
    /// Processes that the runtime says are alive.
    pub pids: Vec<i32>,
    /// Root's pipes, which takes a walk through every descriptor.
    pub pipes: bool,
}

#[derive(Clone, Debug)]
pub struct Scan {
    pub runtime: Result<Runtime, Obstacle>,
    /// Whether a kubelet runs, or has run, here.
    pub kubernetes: bool,
    pub kubelet: Option<i32>,
    pub max_pods: Option<usize>,
    /// The runtime's daemons and kubelet, if they were wanted or look wrong.
    pub daemons: Vec<Process>,
    /// The ids on the shims' command lines: a pod's sandbox on containerd, each container on Docker.
    pub shims: Arc<BTreeSet<Id>>,
    /// Only for containers that were wanted, or in which something is going on.
    pub scenes: BTreeMap<Id, Scene>,
    /// Whether a shim or a container's processes came or went.
    pub changed: bool,
    /// Those of the wanted pids that are gone or dead.
    pub gone: BTreeSet<i32>,
    /// Kinds of file that could not be read for want of permission.
    pub denied: BTreeSet<&'static str>,
    /// Tasks that want a CPU, for each CPU.
    pub crowding: f64,
    pub limits: Option<Limits>,
    pub pipe_pages: Option<Gauge>,
    pub programs: Option<programs::Programs>,
}

impl Scan {
    pub fn of(runtime: Result<Runtime, Obstacle>) -> Self {
        Self {
            runtime,
            kubernetes: false,
            kubelet: None,
            max_pods: None,
            daemons: Vec::new(),
            shims: Arc::default(),
            scenes: BTreeMap::new(),
            changed: false,
            gone: BTreeSet::new(),
            denied: BTreeSet::new(),
            crowding: 0.0,
            limits: None,
            pipe_pages: None,
            programs: None,
        }
    }
}

/// The processes around one container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scene {
    /// The id on the command line of the shim that serves it.
    pub shim_id: Option<Id>,
    pub shim: Option<Process>,
    pub bundle_gone: bool,
    /// Its name according to its bundle or its CNI plugin, for when no list has it.
    pub label: Option<Container>,
    pub helpers: Vec<Helper>,
    pub workload: Vec<Process>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Helper {
    pub job: Job,
    pub process: Process,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Job {
    /// An OCI runtime or a shim's own start and delete, with its verb.
    Runtime(&'static str),
    /// A `runc init` that no `runc start` waits for. It may rightly be awaiting one.
    Init,
    Cni {
        adding: bool,
        network_namespace: String,
    },
}

/// A process with its descendants, and those outside them that it waits for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub pid: i32,
    /// In clock ticks since boot. With the pid, it identifies the process.
    pub started: u64,
    pub age: Duration,
    pub role: Role,
    /// As the kernel has it.
    pub name: String,
    pub command: String,
    pub cpu: Duration,
    pub page_faults: u64,
    /// Whether any thread is running or ready to.
    pub running: bool,
    pub traced: bool,
    /// Whether a thread has been sent SIGKILL, or is exiting, and is still here.
    pub dying: bool,
    /// The most telling thread, its state and its wait.
    pub tid: i32,
    pub state: char,
    pub wait: Wait,
    /// How often that thread has gone to sleep, if it now cannot be woken.
    pub sleeps: Option<u64>,
    pub children: Vec<Process>,
    /// A pipe's reader, a lock's holder or a FUSE server.
    pub awaited: Vec<Process>,
}

impl Process {
    /// Itself and its descendants, parents first.
    pub fn family(&self) -> Vec<&Self> {
        let mut family = vec![self];
        family.extend(self.children.iter().flat_map(Self::family));
        family
    }

    /// The member of the family whose wait says the most; of equals, the last born.
    pub fn most_telling(&self) -> &Self {
        self.family().into_iter().max_by_key(|member| member.wait.rank()).unwrap_or(self)
    }
}

/// A frozen cgroup: the one on which the freeze was set, which may be above the container's own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Freeze {
    pub cgroup: String,
    /// The file that thaws it.
    pub control: PathBuf,
}
