//! A sandbox or container that the runtime does not finish making, as kubelet's events tell it.

use jiff::Timestamp;

use crate::text::short_id;
use crate::why::answer::{Explanation, Verdict};
use crate::why::facts::{Case, Event, State};
use crate::why::words::{self, age, between, word_after};

pub const NOT_BY_HAND: &str = "Never delete the runtime's files by hand.";

/// The runtime refuses a name because an earlier attempt, which is in no list, still holds it.
pub fn name_held(case: &Case, now: Timestamp) -> Option<Explanation> {
    let node = case.pod.node.as_ref()?;
    let from_status = case.pod.containers.iter().find_map(|container| match &container.state {
        State::Waiting { message, .. } => reservation(message),
        _ => None,
    });
    let from_events = || current(case, &["FailedCreatePodSandBox", "Failed"]).find_map(|it| reservation(&it.message));
    let (name, holder) = from_status.or_else(from_events)?;
    let holder = holder.map_or("An earlier attempt".to_owned(), |id| format!("The earlier attempt {}", short_id(id)));
    let summary =
        format!("The runtime on node {node} never finished making a sandbox or container, which keeps its name.");
    let advice = format!(
        "A hung CNI plugin or a slow disk usually holds that attempt, and it ends when they do. On the node, `plegwatch \
         check` names the holder, `plegwatch repair` ends a hung plugin, and `plegwatch repair --release` frees a shim \
         that the runtime forgot. {NOT_BY_HAND}"
    );
    let held = format!("{holder} holds the name {name}; the pod has waited {}.", age(case.pod.since, now));
    Some(Explanation::new(Verdict::HalfCreated, summary, advice).with([held]))
}

/// The name and its holder's id, in the words of containerd, Docker and CRI-O.
fn reservation(message: &str) -> Option<(&str, Option<&str>)> {
    if let Some(holder) = word_after(message, "is reserved for ") {
        Some((between(message, "name \"", "\"")?, Some(holder)))
    } else if let Some(holder) = word_after(message, "is already in use by container ") {
        Some((between(message, "container name \"", "\"")?, Some(holder)))
    } else if message.contains("name is reserved") {
        Some((word_after(message, "name ")?, None))
    } else {
        None
    }
}

/// Any other failure to make the sandbox. A sandbox has no workload arguments, so its error is safe to show.
pub fn failing(case: &Case, now: Timestamp) -> Option<Explanation> {
    let (node, event) =
        (case.pod.node.as_ref()?, current(case, &["FailedCreatePodSandBox", "NetworkNotReady"]).next()?);
    let timed_out =
        ["DeadlineExceeded", "deadline exceeded", "operation timeout"].iter().any(|it| event.message.contains(it));
    let (summary, advice) = if event.message.contains("network") {
        (
            format!("The network plugin on node {node} fails to set up pods."),
            "Read the logs of the CNI's pod on that node.",
        )
    } else if timed_out {
        (
            format!("Making a sandbox on node {node} times out."),
            "Run `plegwatch check` on that node to see what it waits for.",
        )
    } else {
        (format!("Making a sandbox on node {node} fails."), "Fix what the error names; kubelet retries by itself.")
    };
    let evidence = format!("{}, {} ago: {}", event.reason, age(event.last, now), words::quote(&event.message));
    Some(Explanation::new(Verdict::Unknown, summary, advice).with([evidence]))
}

/// The events of these reasons that no later step of the start has overtaken.
fn current<'a>(case: &'a Case, reasons: &'a [&str]) -> impl Iterator<Item = &'a Event> {
    let overtaken = |failure: &Event| {
        // A container's image is pulled before each try at making it, but only once there is a sandbox.
        let steps: &[&str] = if failure.is(&["Failed"]) { &["Created"] } else { &["Pulling", "Pulled", "Created"] };
        case.events.iter().any(|later| later.is(steps) && later.last >= failure.last)
    };
    case.events.iter().filter(move |event| !case.pod.is_settled() && event.is(reasons) && !overtaken(event))
}
