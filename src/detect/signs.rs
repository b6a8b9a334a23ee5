//! What the kernel shows that may be a fault, and for how long it has stayed exactly so.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use super::Time;
use super::calls::Calls;
use crate::config::Detection;
use crate::host::{Job, Process, Scan, Scene, Wait};
use crate::report::Role;
use crate::runtime::{Call, CallKind, Id, Product, State};

/// Two looks must be this far apart. Just under a second, so that the look a second later always counts.
const BETWEEN_LOOKS: Duration = Duration::from_millis(950);
/// What runc or a CNI plugin spends on starting. One that has used no more has been idle since it was born.
const START_UP_CPU: Duration = Duration::from_millis(100);

/// In rising order of how much they explain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SignKind {
    /// A thread of kubelet waits on storage.
    KubeletStorage,
    /// A helper that makes no progress.
    Idle,
    IdleCni,
    /// A process that outlives its SIGKILL.
    Dying,
    Frozen,
    Deadlock,
    Stopped,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sign {
    /// None for a daemon or kubelet.
    pub container: Option<Id>,
    pub kind: SignKind,
    /// The top of the family that shows it.
    pub pid: i32,
    pub role: Role,
    pub since: Time,
    pub first_look: Time,
    pub last_look: Time,
    /// A tracer, a checkpoint or a pause may be the reason.
    pub excusable: bool,
    /// The runtime has called the frozen container running.
    pub vouched: bool,
    fingerprint: u64,
}

impl Sign {
    pub fn held(&self) -> Duration {
        self.last_look.saturating_sub(self.since)
    }

    /// Whether a daemon or kubelet, as `role` says, is stopped or frozen.
    pub fn halts(&self, role: Role) -> bool {
        self.role == role && self.kind >= SignKind::Frozen
    }

    fn is_seen_twice(&self) -> bool {
        self.last_look >= self.first_look + BETWEEN_LOOKS
    }

    pub fn is_decisive(&self) -> bool {
        self.kind >= SignKind::Frozen && !self.excusable && self.vouched && self.is_seen_twice()
    }

    pub fn is_ripe(&self, settings: &Detection) -> bool {
        let patience = if self.kind == SignKind::IdleCni { settings.cni_hung_after } else { settings.hung_after };
        self.is_decisive() || (self.vouched && self.is_seen_twice() && self.held() >= patience.get())
    }

    /// Every healthy node has young helpers, and processes that are just exiting.
    pub fn is_notable(&self, settings: &Detection) -> bool {
        self.kind >= SignKind::Frozen || self.held() >= settings.suspect_after.get()
    }
}

#[derive(Default)]
pub struct Signs(BTreeMap<(i32, SignKind), Sign>);

impl Signs {
    pub fn iter(&self) -> impl Iterator<Item = &Sign> {
        self.0.values()
    }

    /// Returns the containers in which a notable sign has ended.
    pub fn update(&mut self, scan: &Scan, calls: &Calls, settings: &Detection, now: Time) -> Vec<Id> {
        let mut before = std::mem::take(&mut self.0);
        let of_daemons = scan.daemons.iter().filter_map(|daemon| of_daemon(daemon, now));
        let of_scenes = scan.scenes.iter().flat_map(|(id, scene)| of_scene(id, scene, now));
        for mut sign in of_daemons.chain(of_scenes) {
            // A pod's containers share a shim, which is in the scene of each.
            if self.0.contains_key(&(sign.pid, sign.kind)) {
                continue;
            }
            match before.get(&(sign.pid, sign.kind)) {
                Some(earlier) if earlier.fingerprint == sign.fingerprint => {
                    (sign.since, sign.first_look) = (earlier.since, earlier.first_look);
                    sign.vouched |= earlier.vouched;
                    before.remove(&(sign.pid, sign.kind));
                }
                Some(_) => sign.since = now,
                None => {}
            }
            // Only an answer between two looks says what the runtime thinks of this very freeze.
            match sign
                .container
                .as_ref()
                .filter(|_| sign.kind == SignKind::Frozen)
                .and_then(|id| said(scan, calls, id, sign.first_look))
            {
                Some(State::Paused) => continue,
                Some(_) => sign.vouched = true,
                None => {}
            }
            self.0.insert((sign.pid, sign.kind), sign);
        }
        before.into_values().filter(|sign| sign.is_notable(settings)).filter_map(|sign| sign.container).collect()
    }
}

/// CRI has no paused state, so on containerd only the shim can say.
fn said(scan: &Scan, calls: &Calls, id: &Id, since: Time) -> Option<State> {
    let kinds: &[CallKind] = match scan.runtime.as_ref().ok()?.product {
        Product::Crio => &[CallKind::ContainerStatus, CallKind::SandboxStatus],
        _ => &[CallKind::ShimState, CallKind::DockerInspect],
    };
    kinds.iter().find_map(|kind| calls.state_since(&Call::on(*kind, id), since))
}

fn of_daemon(daemon: &Process, now: Time) -> Option<Sign> {
    match (&daemon.wait, daemon.role) {
        (Wait::Storage(..), Role::Kubelet) => {
            let mut sign = sign(None, SignKind::KubeletStorage, daemon, now);
            sign.fingerprint = hash(&(daemon.tid, &daemon.wait));
            Some(sign)
        }
        _ => halted(None, daemon, now),
    }
}

fn of_scene(id: &Id, scene: &Scene, now: Time) -> Vec<Sign> {
    let mut signs: Vec<Sign> = scene.shim.iter().filter_map(|shim| halted(scene.shim_id.as_ref(), shim, now)).collect();
    for helper in &scene.helpers {
        let (process, family) = (&helper.process, helper.process.family());
        signs.extend(halted(Some(id), process, now));
        if matches!(process.most_telling().wait, Wait::PipeDeadlock(_)) {
            signs.push(sign(Some(id), SignKind::Deadlock, process, now));
        }
        let awaits_its_start = helper.job == Job::Init && process.most_telling().wait.rank() <= Wait::default().rank();
        if !awaits_its_start && process.state != 'Z' {
            let kind = if matches!(helper.job, Job::Cni { .. }) { SignKind::IdleCni } else { SignKind::Idle };
            let mut idle = sign(Some(id), kind, process, now);
            if family.iter().map(|member| member.cpu).sum::<Duration>() <= START_UP_CPU && !process.running {
                idle.since = now.saturating_sub(family.iter().map(|member| member.age).min().unwrap_or_default());
            }
            signs.push(idle);
        }
    }
    for workload in &scene.workload {
        // A workload may stop its own processes as it likes.
        if matches!(workload.wait, Wait::Frozen(_)) {
            signs.extend(halted(Some(id), workload, now));
        }
        let dying: Vec<&Process> = workload.family().into_iter().filter(|member| member.dying).collect();
        if !dying.is_empty() {
            signs
                .push(Sign { fingerprint: fingerprint(&dying, now), ..sign(Some(id), SignKind::Dying, workload, now) });
        }
    }
    let is_freezer = |job: &Job| matches!(job, Job::Runtime("checkpoint" | "restore" | "pause" | "resume" | "update"));
    let is_handled = scene.helpers.iter().any(|helper| is_freezer(&helper.job) && helper.process.wait != Wait::Stopped);
    for sign in signs.iter_mut().filter(|sign| sign.role != Role::Shim && sign.kind != SignKind::Deadlock) {
        sign.excusable |= is_handled;
    }
    signs
}

fn halted(container: Option<&Id>, process: &Process, now: Time) -> Option<Sign> {
    let telling = if process.role == Role::Workload { process } else { process.most_telling() };
    let kind = match telling.wait {
        Wait::Stopped => SignKind::Stopped,
        Wait::Frozen(_) => SignKind::Frozen,
        _ => return None,
    };
    let needs_vouching = kind == SignKind::Frozen && matches!(process.role, Role::Workload | Role::Helper);
    let fingerprint = hash(&(telling.pid, telling.started, telling.cpu));
    Some(Sign { vouched: !needs_vouching, fingerprint, ..sign(container, kind, process, now) })
}

fn sign(container: Option<&Id>, kind: SignKind, process: &Process, now: Time) -> Sign {
    let family = process.family();
    Sign {
        container: container.cloned(),
        kind,
        pid: process.pid,
        role: process.role,
        since: now,
        first_look: now,
        last_look: now,
        excusable: family.iter().any(|member| member.traced),
        vouched: true,
        fingerprint: fingerprint(&family, now),
    }
}

/// Changes with any progress. One that is ready to run only lacks a CPU, so it never stays the same.
fn fingerprint(family: &[&Process], now: Time) -> u64 {
    let mark = |member: &&Process| match member.sleeps {
        // Go's other threads keep prodding one that is stuck in the kernel, and that is no progress.
        Some(sleeps) => hash(&(member.pid, member.started, member.tid, sleeps)),
        None => hash(&(member.pid, member.started, member.cpu, member.page_faults, member.running.then_some(now))),
    };
    hash(&family.iter().map(mark).collect::<Vec<_>>())
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
