//! A diagnosis in sentences.

use super::{Diagnosis, Surroundings};
use crate::detect::{Case, Ghost, Trouble};
use crate::host::{Job, Process, Wait};
use crate::report::Cause;
use crate::text;

/// A hung daemon has hundreds of stuck calls, all alike.
const CALLS_SHOWN: usize = 4;

pub fn calls(case: &Case) -> Vec<String> {
    let mut kinds: Vec<_> = case.calls.iter().map(|stuck| stuck.call.kind).collect();
    kinds.dedup();
    kinds.into_iter().map(|kind| kind.name().to_owned()).collect()
}

pub fn summary(case: &Case, diagnosis: &Diagnosis, around: &Surroundings<'_>) -> String {
    let runtime = around.runtime.product.name();
    let who = diagnosis.telling().map_or_else(|| runtime.to_owned(), named);
    let helper = diagnosis.stuck.as_ref().map_or_else(|| who.clone(), named);
    let object = diagnosis.telling().and_then(|process| process.wait.object());
    let is_dying = diagnosis.telling().is_some_and(|process| process.dying);
    match diagnosis.finding.cause {
        Cause::PipeDeadlock => format!("{who} is blocked writing to a full pipe that only it could read"),
        Cause::ProcessStopped if diagnosis.excusable => format!("{who} is stopped by a tracer or a checkpoint"),
        Cause::ProcessStopped => format!("{who} is stopped by a signal"),
        Cause::CgroupFrozen => format!("{who} is in a frozen cgroup that the runtime did not pause"),
        Cause::StorageWait => {
            let killed = if is_dying { " outlives its SIGKILL, and" } else { "" };
            format!("{who}{killed} waits on {}", object.as_deref().unwrap_or("storage"))
        }
        Cause::HelperHung => format!("{helper} does not finish"),
        Cause::CniHung => format!("the CNI plugin {helper} does not finish"),
        Cause::LostExit => format!("{runtime} calls the container running, but its process is gone"),
        Cause::OrphanedShim => format!("{who} still runs, but {runtime} has forgotten it"),
        Cause::Overload => format!("{runtime} answers, but too slowly for PLEG; no one container is at fault"),
        Cause::ListTooLarge => "a list of containers is larger than the 16 MiB that kubelet accepts".to_owned(),
        Cause::RuntimeDown => {
            let socket = case.calls.first().and_then(|stuck| around.runtime.socket(stuck.call.kind.api()));
            format!(
                "{runtime} does not answer on {}",
                text::printable(socket.map_or("its socket", |socket| &socket.address))
            )
        }
        Cause::Unknown if is_dying => format!("{who} outlives its SIGKILL"),
        Cause::Unknown => {
            let verb = if case.calls.iter().all(|stuck| matches!(stuck.trouble, Trouble::Failing(_))) {
                "fails"
            } else {
                "hangs"
            };
            let call = diagnosis.finding.calls.first().map_or("a call", String::as_str);
            format!("{call} {verb} in {runtime}, and the kernel shows no reason")
        }
    }
}

pub fn evidence(case: &Case, diagnosis: &Diagnosis, around: &Surroundings<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    for stuck in case.calls.iter().take(CALLS_SHOWN) {
        let target = stuck.call.id.as_ref().map(|id| format!(" of {}", text::short_id(id))).unwrap_or_default();
        let (call, held) = (stuck.call.kind.name(), text::span(stuck.held()));
        lines.push(match &stuck.trouble {
            Trouble::Hanging | Trouble::Silent => format!("{call}{target} has had no answer for {held}"),
            Trouble::Failing(failure) => format!("{call}{target} has failed for {held}: {failure}"),
        });
    }
    if case.calls.len() > CALLS_SHOWN {
        lines.push(format!("{} more are stuck alike", case.calls.len() - CALLS_SHOWN));
    }
    if let Some(family) = diagnosis.stuck.as_ref().filter(|_| !diagnosis.idle_for.is_zero()) {
        lines.push(format!("{} has made no progress for {}", named(family), text::span(diagnosis.idle_for)));
    }
    if let Some((_, Ghost::LostExit(Some(pid)))) = case.ghost {
        lines.push(format!("the shim names pid {pid}, which is no longer alive"));
    }
    let (inventory, pods) = (around.inventory, text::count(around.inventory.pods, "pod"));
    match diagnosis.finding.cause {
        Cause::PipeDeadlock => lines.extend(around.pipe_pages.map(|pages| {
            format!(
                "with {pods}, root's pipes hold about {} pages of the {} in fs.pipe-user-pages-soft",
                pages.value, pages.limit
            )
        })),
        Cause::Overload => {
            lines.push(format!(
                "a typical call takes {}, with {pods} and a load of {:.1}",
                text::span(around.typical),
                around.load
            ));
        }
        Cause::ListTooLarge => lines.extend(inventory.largest_reply().map(|bytes| {
            format!(
                "the last reply that could be read was {bytes} bytes, for {} containers of which {} are live",
                inventory.iter().count(),
                inventory.live
            )
        })),
        _ => {}
    }
    lines.extend(held_resources(diagnosis, around));
    lines
}

/// What a half-created or forgotten sandbox keeps from being used again.
fn held_resources(diagnosis: &Diagnosis, around: &Surroundings<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    if let (Some(Job::Cni { adding: true, network_namespace }), Some(plugin)) = (diagnosis.job(), &diagnosis.stuck) {
        let pod = diagnosis.finding.pod.as_ref().map_or_else(|| "its pod".to_owned(), ToString::to_string);
        lines
            .push(format!("the sandbox name of {pod} is held by the unfinished call that waits for {}", named(plugin)));
        lines.push(format!(
            "the network namespace {network_namespace} is held, with any address that the plugin has taken"
        ));
    }
    if let Some(shim) = diagnosis.shim.as_ref().filter(|_| diagnosis.finding.cause == Cause::OrphanedShim) {
        let is_gone = diagnosis
            .finding
            .container
            .as_ref()
            .and_then(|container| around.scan.scenes.get(container.id.as_str()))
            .is_some_and(|scene| scene.bundle_gone);
        lines.push(format!(
            "{} holds its memory and socket{}",
            named(shim),
            if is_gone { "; its bundle is gone" } else { ", and its bundle" }
        ));
        let running = diagnosis.workload.iter().filter(|process| process.wait != Wait::Idle("exited")).count();
        lines.push(format!("workload processes under it: {running}"));
    }
    lines
}

fn named(process: &Process) -> String {
    format!("{} (pid {})", process.command, process.pid)
}
