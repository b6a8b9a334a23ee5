//! Which steps fit a fault, and whether each is safe. Nobody can overrule a refusal from here.

use super::action::{Action, Step, Target};
use super::plan::Situation;
use super::{HandOver, Settings};
use crate::diagnose::Diagnosis;
use crate::host::{Job, Process, Wait};
use crate::report::{Cause, Role};

/// Smallest first.
pub fn steps(diagnosis: &Diagnosis) -> Vec<Step> {
    let restart = if diagnosis.finding.container.is_some() { Step::RestartPod } else { Step::RestartRuntime };
    match (diagnosis.finding.cause, diagnosis.job()) {
        (Cause::OrphanedShim, _) => vec![Step::Release],
        (Cause::Overload | Cause::ListTooLarge, _) => Vec::new(),
        // Someone may have stopped it on purpose.
        (Cause::RuntimeDown, _) => vec![Step::HandOver],
        (Cause::CgroupFrozen, _) => vec![Step::Thaw, Step::HandOver],
        (Cause::StorageWait, _) => vec![restart, Step::HandOver],
        (Cause::ProcessStopped, None) => vec![Step::Resume, restart, Step::HandOver],
        (Cause::ProcessStopped, Some(Job::Cni { .. })) => vec![Step::Resume, Step::EndHelper, Step::HandOver],
        (Cause::ProcessStopped, Some(_)) => vec![Step::Resume, Step::EndHelper, restart, Step::HandOver],
        (_, Some(Job::Cni { .. })) => vec![Step::EndHelper, Step::HandOver],
        (_, Some(_)) => vec![Step::EndHelper, restart, Step::HandOver],
        (_, None) => vec![restart, Step::HandOver],
    }
}

/// The step's action, or why it would be unsafe or is not permitted.
pub fn action(step: Step, diagnosis: &Diagnosis, situation: &Situation<'_>) -> Result<Action, String> {
    let action = match step {
        Step::Resume => resume(diagnosis),
        Step::Thaw => thaw(diagnosis),
        Step::EndHelper => end_helper(diagnosis, situation.is_docker),
        Step::Release => release(diagnosis),
        Step::RestartPod => restart_pod(diagnosis, situation),
        Step::RestartRuntime => restart_runtime(diagnosis, situation),
        Step::HandOver => {
            let is_possible =
                situation.has_cluster || !matches!(situation.settings.hand_over, HandOver::Cordon | HandOver::Taint);
            require(is_possible, "changing the node takes a kubeconfig")?;
            require(diagnosis.finding.blocks_pleg, "PLEG is not blocked, so the node can go on working")?;
            Ok(Action::HandOver(situation.settings.hand_over))
        }
    }?;
    match missing_permission(step, diagnosis, situation.settings) {
        Some(key) => Err(format!("the configuration does not allow it (repair.{key})")),
        None => Ok(action),
    }
}

fn missing_permission(step: Step, diagnosis: &Diagnosis, settings: &Settings) -> Option<&'static str> {
    match step {
        Step::EndHelper if matches!(diagnosis.job(), Some(Job::Cni { .. })) && !settings.end_cni => Some("end_cni"),
        Step::RestartPod if !settings.restart_pod => Some("restart_pod"),
        Step::RestartRuntime if !settings.restart_runtime => Some("restart_runtime"),
        Step::HandOver if settings.hand_over == HandOver::Off => Some("hand_over"),
        _ => None,
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

fn stuck_family(diagnosis: &Diagnosis) -> Result<Vec<&Process>, String> {
    let family = diagnosis.stuck.as_ref().ok_or("no process is in sight")?.family();
    let is_off_limits = |member: &&Process| matches!(member.role, Role::Kubelet | Role::Workload | Role::Other);
    require(!family.iter().any(is_off_limits), "kubelet and workloads are never signalled")?;
    Ok(family)
}

fn resume(diagnosis: &Diagnosis) -> Result<Action, String> {
    let stopped = stuck_family(diagnosis)?.into_iter().filter(|member| member.wait == Wait::Stopped);
    Ok(Action::Resume(stopped.map(Target::from).collect()))
}

fn thaw(diagnosis: &Diagnosis) -> Result<Action, String> {
    require(!diagnosis.paused, "the runtime has paused it, or has not said that it did not")?;
    match diagnosis.telling().map(|process| &process.wait) {
        Some(Wait::Frozen(freeze)) => Ok(Action::Thaw(freeze.clone())),
        _ => Err("no frozen cgroup is in sight".to_owned()),
    }
}

/// Whether kubelet, or anyone but plegwatch, has a call waiting on the frozen cgroup.
pub fn is_awaited(diagnosis: &Diagnosis) -> bool {
    let is_runtime = diagnosis.stuck.as_ref().is_some_and(|stuck| stuck.role == Role::Daemon);
    let is_killed = diagnosis.workload.iter().flat_map(Process::family).any(|member| member.dying);
    is_runtime || is_killed || !diagnosis.helpers.is_empty() || diagnosis.finding.blocks_pleg
}

fn end_helper(diagnosis: &Diagnosis, is_docker: bool) -> Result<Action, String> {
    // Parents first, so that none carries on as if its child had finished.
    let family = stuck_family(diagnosis)?;
    let is_exec = diagnosis.job() == Some(&Job::Runtime("exec"));
    // Which descendants of an exec are the workload's is found out when they are ended.
    let named = if is_exec { 1 } else { family.len() };
    let mut first: Vec<Target> = family.into_iter().take(named).map(Target::from).collect();
    // containerd must see `runc start` fail, or it takes the sandbox for started. Docker leaks the shim if it does.
    let spares_start = is_docker && diagnosis.job() == Some(&Job::Runtime("start")) && first.len() > 1;
    let last = spares_start.then(|| first.remove(0));
    Ok(Action::EndHelper { first, last, is_exec })
}

/// containerd has no task for the shim, so no pod can use it. The pod's status proves nothing: dockerd misses that exit.
fn release(diagnosis: &Diagnosis) -> Result<Action, String> {
    let shim = diagnosis.shim.as_ref().ok_or("its shim is not in sight")?;
    require(diagnosis.workload.is_empty() && diagnosis.helpers.is_empty(), "a process still runs under the shim")?;
    Ok(Action::Release(shim.into()))
}

fn restart_pod(diagnosis: &Diagnosis, situation: &Situation<'_>) -> Result<Action, String> {
    let under_shim = diagnosis.helpers.iter().filter(|(job, _)| !matches!(job, Job::Cni { .. }));
    let helpers = under_shim.flat_map(|(_, helper)| helper.family());
    let workload = || diagnosis.workload.iter().flat_map(Process::family);
    let survivors = workload()
        .chain(helpers)
        .chain(&diagnosis.shim)
        .filter(|member| may_outlive_kill(member.dying, member.state, &member.wait));
    if let Some(survivor) = survivors.max_by_key(|member| member.wait.rank()) {
        return Err(second_writer(&survivor.into()));
    }
    require(diagnosis.finding.cause != Cause::StorageWait, "the wait is on storage, which no restart ends")?;
    let is_own =
        situation.own_pod.is_some_and(|own| diagnosis.finding.pod.as_ref().is_some_and(|pod| pod.to_string() == own));
    require(!is_own && workload().all(|member| member.pid != situation.own_pid), "it is plegwatch's own pod")?;
    require(workload().all(|member| member.role == Role::Workload), "kubelet or a daemon runs in it")?;
    let shim = diagnosis.shim.as_ref().ok_or("its shim is not in sight")?;
    require(shim.name.starts_with("containerd-shim"), "only containerd cleans up after a shim that was ended")?;
    // `docker cp` to a reader that has stalled holds a container's lock, for one.
    let is_at_fault = diagnosis.finding.cause != Cause::Unknown || diagnosis.silent_shims;
    require(is_at_fault, "its shim answers, so the call hangs in the daemon and ending the shim would not free it")?;
    Ok(Action::RestartPod(shim.into()))
}

/// A wait on FUSE or NFS may look interruptible, and turns uninterruptible once the signal arrives.
pub fn may_outlive_kill(dying: bool, state: char, wait: &Wait) -> bool {
    dying || state == 'D' || matches!(wait, Wait::Storage(..) | Wait::Frozen(_))
}

pub fn second_writer(survivor: &Target) -> String {
    format!(
        "{survivor} cannot be killed; the container would be reported dead while it lives, and its replacement would be a second writer"
    )
}

fn restart_runtime(diagnosis: &Diagnosis, situation: &Situation<'_>) -> Result<Action, String> {
    require(diagnosis.finding.cause != Cause::StorageWait, "the daemon waits on storage, and its successor would too")?;
    let has_silent_shim = diagnosis.silent_shims || situation.has_stuck_containers;
    require(!has_silent_shim, "a shim may be silent, and a restart would kill its pod or never finish")?;
    let daemon = diagnosis.daemon.as_ref().ok_or("the daemon is not in sight")?;
    require(daemon.role == Role::Daemon, "the calls hang in kubelet, which is never restarted")?;
    Ok(Action::RestartRuntime(daemon.into()))
}
