//! Causes that need one line, and pods whose cause cannot be told.

use jiff::{SignedDuration, Timestamp};

use crate::why::answer::{Explanation, Verdict};
use crate::why::facts::{Case, Container, Pod, Stage, State};
use crate::why::words::{self, age, argument};

/// Kubelet's longest pause between restarts is five minutes.
const LONGEST_BACK_OFF: SignedDuration = SignedDuration::from_mins(6);

pub fn explain(case: &Case, now: Timestamp) -> Option<Explanation> {
    let pod = &case.pod;
    match pod.stage {
        Stage::Ready | Stage::Finished | Stage::Terminating => None,
        Stage::Unscheduled => {
            let summary = match pod.message.as_str() {
                "" => "No scheduler has placed the pod or said why.".to_owned(),
                message => format!("The pod is not scheduled: {}", words::quote(message)),
            };
            Some(Explanation::new(Verdict::Scheduling, summary, "Add capacity, or relax what the pod asks for."))
        }
        Stage::Failed if !pod.message.is_empty() => {
            let summary = format!("Kubelet ended or refused the pod: {}", words::quote(&pod.message));
            Some(Explanation::new(Verdict::Scheduling, summary, "It will not run again; a new pod has to replace it."))
        }
        Stage::Creating => {
            let newest = case.events.iter().find(|event| event.is(&["Pulling", "Pulled"]))?;
            let done = case.events.iter().any(|event| event.is(&["Pulled"]) && event.last >= newest.last);
            let summary = format!("Kubelet is still at work: {}", words::quote(&newest.message));
            (!done)
                .then(|| Explanation::new(Verdict::Image, summary, "Wait, or check the registry and the image's size."))
        }
        _ => {
            let by_state = pod.containers.iter().find_map(|container| failing(container, case, now));
            by_state.or_else(|| unready(pod))
        }
    }
}

fn failing(container: &Container, case: &Case, now: Timestamp) -> Option<Explanation> {
    let Container { name, image, .. } = container;
    let application = |summary: String, advice: String| Some(Explanation::new(Verdict::Application, summary, advice));
    let pod = &case.pod;
    let logs = format!("kubectl logs -n {} {} -c {}", pod.id.namespace, pod.id.name, argument(name, "CONTAINER"));
    let exit = container
        .exit
        .as_ref()
        .map_or("ended".to_owned(), |(reason, code)| format!("exited with code {code} ({reason})"));
    match &container.state {
        State::Waiting { reason, message } if reason.contains("Image") || reason == "RegistryUnavailable" => {
            let summary = format!("Image {image} cannot be pulled.");
            let explanation =
                Explanation::new(Verdict::Image, summary, "Check its name, the registry and the pull secret.");
            Some(explanation.with([format!("{reason}: {}", words::quote(message))]))
        }
        State::Waiting { reason, message } if reason == "CreateContainerConfigError" => application(
            format!("Container {name} cannot be configured: {}", words::quote(message)),
            "Create what is missing, or correct the pod.".into(),
        ),
        State::Waiting { reason, .. } if reason == "CrashLoopBackOff" => {
            application(format!("Container {name} keeps ending: it last {exit}."), format!("Read `{logs} --previous`."))
        }
        State::Ended(time) => {
            let failed = container.exit.as_ref().is_some_and(|(_, code)| *code != 0);
            let loops =
                !container.done && (failed || container.restarts > 0) && now.duration_since(*time) < LONGEST_BACK_OFF;
            let failed_for_good = failed && (container.done || pod.stage == Stage::Failed);
            application(format!("Container {name} {exit}."), format!("Read `{logs}`."))
                .filter(|_| loops || failed_for_good)
        }
        _ => None,
    }
}

fn unready(pod: &Pod) -> Option<Explanation> {
    let container = pod.containers.iter().find(|container| container.state == State::Running && !container.ready)?;
    let summary = format!("Container {} runs, but has not finished its work or passed its probe.", container.name);
    (pod.stage == Stage::Unready).then(|| Explanation::new(Verdict::Application, summary, describe(pod)))
}

fn describe(pod: &Pod) -> String {
    format!("Read `kubectl describe pod -n {} {}`.", pod.id.namespace, pod.id.name)
}

/// What is left to say when nothing explains the pod.
pub fn unexplained(pod: &Pod) -> Explanation {
    let unknown = |summary: &str| {
        let advice = format!("{} If it lasts, run this command on its node, as root.", describe(pod));
        Explanation::new(Verdict::Unknown, summary, advice)
    };
    match pod.stage {
        Stage::Ready => Explanation::new(Verdict::Healthy, "The pod is running and ready.", ""),
        Stage::Finished => {
            Explanation::new(Verdict::Healthy, "The pod has finished, and nothing is meant to restart it.", "")
        }
        Stage::Terminating if !pod.finalizers.is_empty() => {
            let summary =
                format!("The pod is deleted, but still has the finalizers {}.", words::names(&pod.finalizers));
            Explanation::new(Verdict::Unknown, summary, "Check the controllers that own them.")
        }
        Stage::Terminating => unknown("The pod is being deleted, and nothing says what it waits for."),
        Stage::Exited => unknown("The pod should be running, and nothing says why it has not restarted."),
        Stage::Creating => unknown("The pod has not started, and nothing says why."),
        _ => unknown("The pod is not ready, and nothing says why."),
    }
}

/// Where the pod stands, as the first line of evidence.
pub fn standing(pod: &Pod, now: Timestamp) -> String {
    let since = age(pod.since, now);
    let unfinished = || pod.containers.iter().filter(|container| !container.done);
    let ended = unfinished()
        .filter(|it| matches!(it.state, State::Ended(_)))
        .find_map(|it| Some((&it.name, it.exit.as_ref()?)));
    let waiting = unfinished().find_map(|container| match &container.state {
        State::Waiting { reason, .. } if !reason.is_empty() => Some(format!(" ({reason})")),
        _ => None,
    });
    let state = match (pod.stage, ended) {
        (Stage::Exited, Some((name, (reason, code)))) => {
            format!("should be running, but container {name} has shown {reason} (exit code {code}) for {since}")
        }
        (Stage::Exited, None) => format!("should be running, but ended {since} ago and was not replaced"),
        (Stage::Unscheduled, _) => format!("has had no node for {since}"),
        (Stage::Creating, _) => format!("has waited {since} to start{}", waiting.unwrap_or_default()),
        (Stage::Unready, _) => format!("has not been ready for {since}{}", waiting.unwrap_or_default()),
        (Stage::Ready, _) => format!("has shown ready for {since}"),
        (Stage::Terminating, _) if pod.since > now => "is terminating, within its grace period".to_owned(),
        (Stage::Terminating, _) => format!("is terminating, {since} past its grace period"),
        (Stage::Finished, _) => format!("succeeded {since} ago"),
        (Stage::Failed, _) => format!("failed {since} ago"),
    };
    format!("Pod {}{} {state}.", pod.id, pod.node.as_ref().map(|node| format!(" on node {node}")).unwrap_or_default())
}
