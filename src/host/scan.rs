//! One look at the node: refresh the process table, keep the runtime located, and examine what stands out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::arguments::ids;
use super::cgroup::Hierarchy;
use super::descriptors::Descriptors;
use super::examine::Examiner;
use super::kind::{Classifier, Kind};
use super::kubelet::{self, Kubelet};
use super::locate::Locator;
use super::proc::Proc;
use super::socket::{self, Opener};
use super::table::{Depth, Table};
use super::{Helper, Job, Scan, Scene, Wanted, bundle, limits, programs};
use crate::report::{Obstacle, Role};
use crate::runtime::{Id, Runtime, Socket};

pub struct Scanner {
    proc: Proc,
    endpoint: Option<String>,
    table: Table,
    freezer: Hierarchy,
    pids: Hierarchy,
    kubelet: Option<Kubelet>,
    /// The processes of that name when kubelet was last looked for.
    kubelet_candidates: Vec<i32>,
    max_pods: Option<usize>,
    runtime: Option<Runtime>,
    shims: Arc<BTreeSet<Id>>,
    cast: BTreeMap<Id, Cast>,
}

/// The processes of one container, by pid.
#[derive(Default, PartialEq)]
struct Cast {
    shim: Option<i32>,
    helpers: Vec<i32>,
    workload: Vec<i32>,
}

impl Scanner {
    pub fn new(proc: Proc, endpoint: Option<String>, runtime: Option<Runtime>) -> Self {
        let root = proc.host_root();
        Self {
            proc,
            endpoint,
            table: Table::default(),
            freezer: Hierarchy::new(&root, "freezer"),
            pids: Hierarchy::new(&root, "pids"),
            kubelet: None,
            kubelet_candidates: Vec::new(),
            max_pods: None,
            runtime,
            shims: Arc::default(),
            cast: BTreeMap::new(),
        }
    }

    /// `blocked` holds the subjects on which earlier reads are still blocked.
    pub fn scan(&mut self, wanted: &Wanted, blocked: Vec<u64>) -> Scan {
        self.proc.blocked = blocked;
        let depth = match wanted {
            Wanted { everything: true, .. } => Depth::Everything,
            _ if *wanted == Wanted::default() => Depth::Glance,
            _ => Depth::Listing,
        };
        let load = self.proc.load();
        let mut stirred =
            self.table.refresh(&self.proc, depth, load.as_ref().map(|load| load.latest_pid.cast_signed()));
        let runtime = self.locate(stirred);
        let mut scan =
            Scan { kubernetes: self.max_pods.is_some(), max_pods: self.max_pods, ..Scan::of(runtime.clone()) };
        let Ok(runtime) = runtime else { return scan };
        if self.runtime.as_ref() != Some(&runtime) {
            self.table.forget_kinds();
            stirred = true;
        }
        let kubelet = self.kubelet.as_ref().map(|kubelet| kubelet.pid);
        scan.kubelet = kubelet;
        if stirred {
            Classifier::new(&self.proc, &runtime, kubelet).classify_new(&mut self.table);
            scan.changed = self.recast();
        }
        let mut daemons: Vec<i32> = runtime.sockets().filter_map(|socket| socket.daemon).chain(kubelet).collect();
        daemons.sort_unstable();
        daemons.dedup();
        self.runtime = Some(runtime);
        for pid in self.examine(wanted, &daemons, &mut scan) {
            self.table.watch(pid);
        }
        if wanted.node {
            let shims: Vec<i32> = self.shims.iter().filter_map(|id| self.cast.get(id)?.shim).collect();
            scan.limits = Some(limits::read(&self.proc, &self.pids, &daemons));
            scan.programs = Some(programs::find(&self.proc, &self.table, &daemons, &shims));
        }
        let is_gone = |pid: &&i32| {
            let sample = self.table.sample(**pid).cloned().or_else(|| self.proc.sample(**pid, ""));
            sample.is_none_or(|sample| sample.state == 'Z' && sample.threads == 1)
        };
        scan.gone = wanted.pids.iter().filter(is_gone).copied().collect();
        scan.crowding = load.as_ref().and_then(limits::crowding).unwrap_or_default();
        scan.shims = self.shims.clone();
        scan.denied = self.proc.denied.take();
        scan
    }

    /// Connects only when something has changed: each connection to a stopped daemon stays in its backlog.
    fn locate(&mut self, stirred: bool) -> Result<Runtime, Obstacle> {
        let mut kubelet_changed = false;
        if stirred {
            let candidates = self.table.named(kubelet::is_kubelet_name);
            // Kubelet's own forks bear its name for a moment, so the oldest being the same means no change.
            if candidates.first() != self.kubelet_candidates.first()
                || (self.kubelet.is_none() && candidates != self.kubelet_candidates)
            {
                self.kubelet = kubelet::find(&self.proc, &self.table);
                self.max_pods = self.kubelet.as_ref().map(|kubelet| kubelet.max_pods).or(self.max_pods);
                self.table.forget_kinds();
                kubelet_changed = true;
            }
            self.kubelet_candidates = candidates;
        }
        let is_alive = |pid: i32| self.table.sample(pid).is_some_and(|daemon| daemon.state != 'Z');
        let is_unchanged = |socket: &Socket| {
            socket.inode == socket::inode(&self.proc, &socket.path)
                && socket.daemon.is_none_or(is_alive)
                && (socket.failure.is_none() || !stirred)
        };
        let is_current = |runtime: &&Runtime| !kubelet_changed && runtime.known && runtime.sockets().all(is_unchanged);
        if let Some(runtime) = self.runtime.as_ref().filter(is_current) {
            return Ok(runtime.clone());
        }
        let mut roots = vec![self.proc.host_root()];
        roots.extend(self.kubelet.as_ref().map(|kubelet| self.proc.path_of(kubelet.pid, "root")));
        // A named socket may be one that was mounted into plegwatch's own container.
        roots.insert(if self.endpoint.is_some() { 0 } else { roots.len() }, PathBuf::from("/"));
        let opener = Opener { proc: &self.proc, table: &self.table, roots };
        Locator { opener, kubelet: self.kubelet.as_ref() }.locate(self.endpoint.as_deref(), self.runtime.as_ref())
    }

    /// Groups the classified processes by container. Returns whether a container or a shim came or went.
    fn recast(&mut self) -> bool {
        let mut cast: BTreeMap<Id, Cast> = BTreeMap::new();
        let mut shims = BTreeSet::new();
        for (&pid, entry) in &self.table.entries {
            let (Some(Kind::Shim(id) | Kind::Helper { id, .. } | Kind::Workload { id, .. }), false) =
                (&entry.kind, entry.sample.state == 'Z' && entry.sample.threads == 1)
            else {
                continue;
            };
            let members = cast.entry(id.clone()).or_default();
            match entry.kind {
                Some(Kind::Shim(_)) => {
                    members.shim = Some(pid);
                    shims.insert(id.clone());
                    continue;
                }
                Some(Kind::Helper { .. }) => members.helpers.push(pid),
                _ => members.workload.push(pid),
            }
            if matches!(self.table.kind(entry.sample.parent), Some(Kind::Shim(_))) {
                members.shim.get_or_insert(entry.sample.parent);
            }
        }
        let changed = !cast.keys().eq(self.cast.keys());
        (self.cast, self.shims) = (cast, Arc::new(shims));
        changed
    }

    /// Returns the processes that it examined.
    fn examine(&self, wanted: &Wanted, daemons: &[i32], scan: &mut Scan) -> Vec<i32> {
        let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        let examiner = Examiner {
            proc: &self.proc,
            table: &self.table,
            freezer: &self.freezer,
            descriptors: Descriptors::new(&self.proc, &self.table),
            uptime: Duration::try_from(uptime).unwrap_or_default(),
            examined: Vec::new().into(),
        };
        let is_stopped = |pid: &i32| self.table.sample(*pid).is_some_and(|sample| matches!(sample.state, 'T' | 't'));
        if wanted.daemons || wanted.node || daemons.iter().any(is_stopped) {
            scan.daemons = daemons.iter().filter_map(|pid| examiner.alone(*pid)).collect();
        }
        let dying = if wanted.everything { self.dying() } else { BTreeSet::new() };
        for (id, cast) in &self.cast {
            let stands_out = !cast.helpers.is_empty()
                || (self.shims.contains(id) && cast.shim.as_ref().is_some_and(is_stopped))
                || (wanted.everything && (dying.contains(id) || self.is_frozen(cast)));
            if stands_out || wanted.containers.contains(id) {
                let closely = wanted.containers.contains(id) || cast.helpers.is_empty();
                scan.scenes.insert(id.clone(), self.scene(&examiner, id, cast, closely));
            }
        }
        if wanted.pipes {
            scan.pipe_pages = limits::pipe_pages(&self.proc, &examiner.descriptors);
        }
        examiner.examined.take()
    }

    /// The containers that hold a process which was killed and is still here.
    fn dying(&self) -> BTreeSet<Id> {
        let container_of = |pid: i32| {
            let mut ancestors = std::iter::successors(Some(pid), |pid| Some(self.table.sample(*pid)?.parent)).take(64);
            ancestors.find_map(|pid| match self.table.kind(pid)? {
                Kind::Workload { id, .. } => Some(id.clone()),
                _ => None,
            })
        };
        // A dead main thread may leave a stuck one behind.
        let all = self.table.entries.iter();
        let dying =
            all.filter(|(_, entry)| entry.sample.dying && (entry.sample.state != 'Z' || entry.sample.threads > 1));
        dying.filter_map(|(pid, _)| container_of(*pid)).collect()
    }

    fn is_frozen(&self, cast: &Cast) -> bool {
        match cast.workload.first().and_then(|pid| self.table.kind(*pid)) {
            Some(Kind::Workload { cgroups, .. }) => self.freezer.freeze(&self.proc, cgroups).is_some(),
            _ => false,
        }
    }

    /// A passing helper, such as an exec probe's, is not worth reading the whole container for: only `closely` does.
    fn scene(&self, examiner: &Examiner<'_>, id: &Id, cast: &Cast, closely: bool) -> Scene {
        let mut scene = Scene::default();
        for &pid in &cast.helpers {
            let Some(kind @ Kind::Helper { job, label, .. }) = self.table.kind(pid) else { continue };
            let process = examiner.with_descendants(pid, kind.role().unwrap_or_default());
            scene.helpers.extend(process.map(|process| Helper { job: job.clone(), process }));
            scene.label = scene.label.or(label.as_deref().cloned());
        }
        // `runc start` waits for a `runc init` that is its sibling, since `runc create` has exited.
        let position = |helpers: &[Helper], job: Job| helpers.iter().position(|helper| helper.job == job);
        if let Some((start, init)) =
            position(&scene.helpers, Job::Runtime("start")).zip(position(&scene.helpers, Job::Init))
        {
            let process = scene.helpers[init].process.clone();
            scene.helpers[start].process.children.push(process);
            scene.helpers.remove(init);
        }
        if let Some((shim, Kind::Shim(shim_id))) = cast.shim.and_then(|pid| Some((pid, self.table.kind(pid)?))) {
            scene.shim_id = Some(shim_id.clone());
            scene.shim = examiner.alone(shim);
            scene.bundle_gone = bundle::is_gone(&self.proc, shim);
            scene.label = scene.label.or_else(|| ids(id).next().and_then(|id| bundle::label(&self.proc, shim, id)));
        }
        if closely {
            scene.workload =
                cast.workload.iter().filter_map(|pid| examiner.with_descendants(*pid, Role::Workload)).collect();
        }
        scene
    }
}
