//! Stuck on what? Pure: names the culprit of a case, draws its wait chain, and takes the cause from the evidence.

mod advice;
mod chain;
mod words;

use std::time::Duration;

use crate::config::Detection;
use crate::detect::{Case, Ghost, Inventory, Sign, SignKind, Stuck, Subject, Trouble};
use crate::host::{Gauge, Job, Process, Scan, Scene, Wait};
use crate::report::{Cause, Finding, Role};
use crate::runtime::{Api, Container, Id, Runtime};

pub struct Surroundings<'a> {
    pub scan: &'a Scan,
    pub runtime: &'a Runtime,
    pub inventory: &'a Inventory,
    pub settings: &'a Detection,
    pub pipe_pages: Option<Gauge>,
    pub load: f64,
    /// The usual latency of PLEG's calls now.
    pub typical: Duration,
}

/// A finding, with the processes behind it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Diagnosis {
    pub finding: Finding,
    /// The family that is stuck: a helper's, a workload's, a shim or a daemon.
    pub stuck: Option<Process>,
    /// How long it has been without progress.
    pub idle_for: Duration,
    /// A tracer, a checkpoint or a pause may be the reason.
    pub excusable: bool,
    pub shim: Option<Process>,
    /// Everything else that runs under that shim.
    pub helpers: Vec<(Job, Process)>,
    pub workload: Vec<Process>,
    /// The container is not kubelet's, on a node that has a kubelet.
    pub foreign: bool,
    /// The runtime's copy of the pod's annotations opts out of repair.
    pub opted_out: bool,
    /// The runtime has not called the frozen container running, so the freeze may be its own.
    pub paused: bool,
    pub silent_shims: bool,
    /// The innermost daemon in which a call hangs.
    pub daemon: Option<Process>,
    /// How long its oldest call has been stuck.
    pub held: Duration,
}

pub fn explain(case: &Case, around: &Surroundings<'_>) -> Diagnosis {
    let is_in_unit = |(id, scene): &(&Id, &Scene)| matches!(&case.subject, Subject::Unit(unit) if *id == unit || scene.shim_id.as_ref() == Some(unit));
    let scenes: Vec<&Scene> = around.scan.scenes.iter().filter(is_in_unit).map(|(_, scene)| scene).collect();
    let notable = case.signs.iter().filter(|sign| sign.is_notable(around.settings));
    let sign = notable.max_by_key(|sign| (sign.kind, sign.role == Role::Shim, sign.held()));
    let mut diagnosis = Diagnosis {
        idle_for: sign.map(Sign::held).unwrap_or_default(),
        excusable: sign.is_some_and(|sign| sign.excusable),
        shim: scenes.iter().find_map(|scene| scene.shim.clone()),
        helpers: scenes
            .iter()
            .flat_map(|scene| &scene.helpers)
            .map(|helper| (helper.job.clone(), helper.process.clone()))
            .collect(),
        workload: scenes.iter().flat_map(|scene| scene.workload.clone()).collect(),
        paused: !case.signs.iter().any(|sign| sign.kind == SignKind::Frozen && sign.vouched),
        silent_shims: case.calls.iter().any(|stuck| stuck.trouble == Trouble::Silent),
        held: case.calls.iter().map(Stuck::held).max().unwrap_or_default(),
        ..Diagnosis::default()
    };
    let daemons = daemons(case, around);
    diagnosis.stuck = stuck_family(case, sign, &diagnosis, &daemons).cloned();
    diagnosis.daemon = hung_daemon(case, &diagnosis, around).cloned();
    let culprit = culprit(case, sign, around);
    let sandbox = culprit.as_ref().and_then(|it| around.inventory.recall(it.sandbox_id.as_ref().unwrap_or(&it.id)));
    diagnosis.opted_out = sandbox.is_some_and(|sandbox| sandbox.opted_out);
    diagnosis.foreign = around.scan.kubernetes && culprit.as_ref().is_some_and(|container| container.pod.is_none());

    let cause = cause(case, sign, diagnosis.stuck.as_ref());
    let is_adding = matches!(diagnosis.job(), Some(Job::Cni { adding: true, .. }));
    let blocks = |stuck: &Stuck| stuck.call.kind.is_list() || (stuck.call.kind.is_status() && !diagnosis.foreign);
    diagnosis.finding = Finding {
        cause,
        blocks_pleg: match cause {
            Cause::ListTooLarge => true,
            // A slow call is not yet a hung one.
            Cause::Overload if diagnosis.held < around.settings.hung_after.get() => false,
            _ => case.calls.iter().any(blocks),
        },
        container: culprit.as_ref().map(Container::reference),
        pod: culprit.and_then(|container| container.pod),
        calls: words::calls(case),
        decisive: sign.is_some_and(Sign::is_decisive),
        half_created: is_adding || cause == Cause::OrphanedShim,
        chain: chain::draw(case, &diagnosis, &daemons, around.runtime),
        ..Finding::default()
    };
    diagnosis.finding.summary = words::summary(case, &diagnosis, around);
    diagnosis.finding.evidence = words::evidence(case, &diagnosis, around);
    [diagnosis.finding.advice, diagnosis.finding.lasting_fix, diagnosis.finding.will_not_help] =
        advice::of(&diagnosis, around.runtime);
    diagnosis
}

impl Diagnosis {
    /// The job of the stuck family, if it is a helper's.
    pub fn job(&self) -> Option<&Job> {
        self.helpers
            .iter()
            .find(|(_, helper)| Some(helper.pid) == self.stuck.as_ref().map(|stuck| stuck.pid))
            .map(|(job, _)| job)
    }

    /// The member of the stuck family that the others wait for.
    pub fn telling(&self) -> Option<&Process> {
        self.stuck.as_ref().map(telling)
    }
}

/// A workload may stop its own processes, so only what the kernel does to it counts.
fn telling(family: &Process) -> &Process {
    let counts = |member: &&Process| member.role != Role::Workload || member.wait != Wait::Stopped;
    family.family().into_iter().filter(counts).max_by_key(|member| member.wait.rank()).unwrap_or(family)
}

/// The daemons that a call passes through, outermost first.
fn daemons<'a>(case: &Case, around: &Surroundings<'a>) -> Vec<&'a Process> {
    let through_cri = around.runtime.engine.is_none()
        || case.calls.iter().any(|stuck| stuck.call.kind.api() == Api::Cri)
        || case.signs.iter().any(|sign| sign.role == Role::Cni);
    let apis = [Api::Cri, Api::Engine, Api::Native].into_iter().filter(|api| *api != Api::Cri || through_cri);
    let mut pids: Vec<i32> = apis.filter_map(|api| around.runtime.socket(api)?.daemon).collect();
    pids.dedup();
    let stopped =
        case.signs.iter().filter(|sign| sign.container.is_none() && !pids.contains(&sign.pid)).map(|sign| sign.pid);
    let pids: Vec<i32> = stopped.chain(pids.iter().copied()).collect();
    pids.iter().filter_map(|pid| around.scan.daemons.iter().find(|daemon| daemon.pid == *pid)).collect()
}

fn hung_daemon<'a>(case: &Case, diagnosis: &'a Diagnosis, around: &Surroundings<'a>) -> Option<&'a Process> {
    let hangs = |api: &Api| case.calls.iter().any(|stuck| stuck.call.kind.api() == *api);
    let pid =
        [Api::Native, Api::Engine, Api::Cri].into_iter().find(hangs).and_then(|api| around.runtime.socket(api)?.daemon);
    let seen_stuck = diagnosis.stuck.as_ref().filter(|stuck| stuck.role == Role::Daemon);
    seen_stuck.or_else(|| around.scan.daemons.iter().find(|daemon| Some(daemon.pid) == pid))
}

fn stuck_family<'a>(
    case: &Case,
    sign: Option<&Sign>,
    unit: &'a Diagnosis,
    daemons: &[&'a Process],
) -> Option<&'a Process> {
    let helpers = unit.helpers.iter().map(|(_, helper)| helper);
    let mut all = unit.shim.iter().chain(helpers).chain(&unit.workload).chain(daemons.iter().copied());
    if let Some(sign) = sign {
        return all.find(|process| process.pid == sign.pid);
    }
    // Only calls hang. The shim or a daemon may itself wait on something; a workload's waits are its own business.
    let runtime = unit.shim.iter().chain(daemons.iter().copied().filter(|daemon| daemon.role == Role::Daemon));
    let waiting = runtime
        .filter(|process| process.wait.rank() > Wait::default().rank())
        .max_by_key(|process| process.wait.rank());
    // A helper that keeps busy, and never ends, shows no sign.
    let lasting = unit
        .helpers
        .iter()
        .map(|(_, helper)| helper)
        .filter(|helper| case.calls.iter().any(|stuck| helper.age >= stuck.held()));
    lasting.max_by_key(|helper| helper.age).or(waiting).filter(|_| case.ghost.is_none()).or(unit.shim.as_ref())
}

fn cause(case: &Case, sign: Option<&Sign>, stuck: Option<&Process>) -> Cause {
    match (&case.subject, stuck.map(|family| (&telling(family).wait, family.role)), &case.ghost) {
        (Subject::Down, ..) => Cause::RuntimeDown,
        (Subject::ListTooLarge, ..) => Cause::ListTooLarge,
        (Subject::Overload, ..) => Cause::Overload,
        (.., Some((_, Ghost::Orphan))) if sign.is_none() => Cause::OrphanedShim,
        (.., Some((_, Ghost::LostExit(_)))) if sign.is_none() => Cause::LostExit,
        (_, Some((Wait::Stopped, _)), _) => Cause::ProcessStopped,
        (_, Some((Wait::Frozen(_), _)), _) => Cause::CgroupFrozen,
        (_, Some((Wait::PipeDeadlock(_), _)), _) => Cause::PipeDeadlock,
        (_, Some((Wait::Storage(..), _)), _) => Cause::StorageWait,
        (_, Some((_, Role::Cni)), _) => Cause::CniHung,
        (_, Some((_, Role::Helper)), _) => Cause::HelperHung,
        _ => Cause::Unknown,
    }
}

/// The container that the evidence points at most narrowly. A shim's fault is its pod's only container's, or the pod's.
fn culprit(case: &Case, sign: Option<&Sign>, around: &Surroundings<'_>) -> Option<Container> {
    let Subject::Unit(unit) = &case.subject else { return None };
    let of_sign = sign
        .filter(|sign| sign.role != Role::Shim && sign.kind != SignKind::KubeletStorage)
        .and_then(|sign| sign.container.as_ref());
    let locked = case.calls.iter().find(|stuck| stuck.call.kind.is_status()).and_then(|stuck| stuck.call.id.as_ref());
    let silent: Vec<&Id> = case.calls.iter().filter_map(|stuck| stuck.call.id.as_ref()).collect();
    let shares_shim = |member: &&Container| {
        member.state.is_live() && around.runtime.engine.is_none() && around.runtime.native.is_some()
    };
    let apps: Vec<&Id> = around.inventory.members(unit).filter(shares_shim).map(|member| &member.id).collect();
    let only = [silent, apps].into_iter().find(|ids| ids.len() == 1).map(|ids| ids[0]);
    let id = of_sign.or(locked).or(case.ghost.as_ref().map(|(id, _)| id)).or(only).unwrap_or(unit);
    let label = || around.scan.scenes.get(id)?.label.as_ref();
    Some(around.inventory.recall(id).or_else(label).cloned().unwrap_or_else(|| Container::named(id, "", None, false)))
}

/// One fault is one finding: drops those that share a frozen cgroup with another, or only wait for another's process.
pub fn merge_shared_roots(diagnoses: &mut Vec<Diagnosis>) {
    let explains = |first: &Diagnosis, second: &Diagnosis| {
        let Some((family, waiter)) = first.stuck.as_ref().zip(second.telling()) else { return false };
        let is_same_freeze = matches!(waiter.wait, Wait::Frozen(_)) && telling(family).wait == waiter.wait;
        is_same_freeze
            || waiter.awaited.iter().any(|awaited| family.family().iter().any(|member| member.pid == awaited.pid))
    };
    for index in (0..diagnoses.len()).rev() {
        if let Some(root) =
            (0..diagnoses.len()).find(|root| *root != index && explains(&diagnoses[*root], &diagnoses[index]))
        {
            let victim = diagnoses[index].finding.clone();
            let finding = &mut diagnoses[root].finding;
            finding.blocks_pleg |= victim.blocks_pleg;
            finding.evidence.push(format!("{} is stuck on the same thing", victim.culprit()));
            diagnoses.remove(index);
        }
    }
}
