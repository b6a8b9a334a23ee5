//! Reads the agent's findings back from a Node's conditions and events, whatever their names and polarity.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::NodeCondition;

use super::kubelet::is_silent;
use super::runtime::{Fault, Hang, View};
use crate::cluster::own_conditions;
use crate::report::Cause;
use crate::report::problem::{CANNOT_LOOK, Problem, reason};
use crate::why::facts::{Event, Machine, condition};
use crate::why::words::{age, word_after};

/// Nothing marks a condition as stale when its agent dies. This is two missed heartbeats.
const CONDITION_LASTS: SignedDuration = SignedDuration::from_mins(11);
/// The reasons of the events that announce a finding.
const ANNOUNCEMENTS: [&str; 3] = ["PLEGStalled", "ContainerHung", "RuntimeDegraded"];

pub fn view(machine: &Machine, now: Timestamp) -> View {
    let blind = |source: String| View { source, ..View::default() };
    let Some(node) = machine.node() else {
        return blind("Without the Node, nothing shows its runtime's state.".into());
    };
    let conditions: Vec<_> = own_conditions(node).iter().filter_map(|name| condition(node, name)).collect();
    let Some(heard) = conditions.iter().filter_map(|it| Some(it.last_heartbeat_time.as_ref()?.0)).max() else {
        return blind(
            "No plegwatch agent reports on this node; `plegwatch check` there would test its runtime.".into(),
        );
    };
    // The agent may have died with its node.
    let outlived_kubelet = || machine.heartbeat.is_some_and(|kubelet| heard > kubelet);
    if now.duration_since(heard) > CONDITION_LASTS || is_silent(machine, now) && !outlived_kubelet() {
        return blind(format!("The agent on this node last reported {} ago, too long to count.", age(heard, now)));
    }
    let says = |wanted: &str| conditions.iter().find(|condition| condition.reason.as_deref() == Some(wanted));
    let not_stalled = says(Problem::Stalled.all_clear().0).is_some();
    let mut hangs = Vec::new();
    for condition in conditions.iter().filter(|it| Cause::ALL.iter().any(|cause| it.reason == Some(reason(*cause)))) {
        let since = condition.last_transition_time.as_ref().map_or(now, |time| time.0);
        let source = format!("The node's condition {} has said so for {}", condition.type_, age(since, now));
        hangs.extend(hang(machine, text(condition), !not_stalled && is_stall(condition, &machine.events), &source));
    }
    // A condition names its first finding, and only counts the others.
    let has_others = conditions.iter().any(|condition| text(condition).contains(" other finding"));
    for event in open_findings(&machine.events).filter(|_| has_others) {
        let source = format!("The agent said so {} ago", age(event.last, now));
        hangs.extend(hang(machine, &event.message, !not_stalled && event.is(&[Problem::Stalled.name()]), &source));
    }
    hangs.sort_by_key(|hang| !hang.blocks_pleg);
    let mut seen = std::collections::HashSet::new();
    hangs.retain(|hang| seen.insert(hang.pod.clone()));
    let (looked, source) = match says(CANNOT_LOOK) {
        Some(condition) => (false, format!("The agent on this node cannot look: {}", text(condition))),
        None if has_others && hangs.len() < 2 => (false, "The agent has findings that only the node can list.".into()),
        None if hangs.is_empty() && !not_stalled => {
            (false, "The agent's conditions do not say whether PLEG is stalled.".into())
        }
        None => (true, format!("The agent, which last reported {} ago,", age(heard, now))),
    };
    View { hangs, suspects: Vec::new(), looked, source }
}

/// The message without the agent's signature.
fn text(condition: &NodeCondition) -> &str {
    condition.message.as_deref().and_then(|message| message.split_once(": ")).map_or("", |(_, text)| text)
}

/// A renamed condition does not say which of the two it is, but the event for the same finding does.
fn is_stall(condition: &NodeCondition, events: &[Event]) -> bool {
    let stalled = Problem::Stalled.name();
    let announced = || open_findings(events).find(|event| culprit(&event.message) == culprit(text(condition)));
    condition.type_ == stalled
        || condition.type_ != Problem::Hung.name() && announced().is_none_or(|it| it.is(&[stalled]))
}

fn culprit(diagnosis: &str) -> &str {
    diagnosis.split_once(": ").map_or(diagnosis, |(culprit, _)| culprit)
}

/// Announcements that no recovery has followed, the newest first.
fn open_findings(events: &[Event]) -> impl Iterator<Item = &Event> {
    let ends = |later: &Event, event: &Event| {
        later.is(&["Recovered"]) && later.last >= event.last && later.message.starts_with(culprit(&event.message))
    };
    events.iter().filter(move |event| event.is(&ANNOUNCEMENTS) && !events.iter().any(|later| ends(later, event)))
}

/// The inverse of [`crate::report::problem::diagnosis`]: `CULPRIT: CAUSE. SUMMARY. Next: ADVICE`.
fn hang(machine: &Machine, diagnosis: &str, blocks_pleg: bool, source: &str) -> Option<Hang> {
    let (culprit, rest) = diagnosis.split_once(": ")?;
    let (cause, rest) = rest.split_once(". ")?;
    let (summary, advice) = rest.split_once(" Next: ").unwrap_or((rest, "Run `plegwatch status` on the node."));
    let is = |wanted: Cause| cause == wanted.to_string();
    let held = if is(Cause::OrphanedShim) {
        Some("That shim holds its memory and its socket; on the node, `why` lists what else.")
    } else {
        // The summary names the plugin with its verb.
        (is(Cause::CniHung) && summary.contains("ADD"))
            .then_some("That call holds the sandbox's name, its network namespace and any address that it has taken.")
    };
    let half_created = held.is_some();
    let explanation = Fault { node: &machine.name, culprit, cause, blocks_pleg, half_created }.explain(advice);
    let pod = word_after(culprit, "pod ").map(str::to_owned);
    let explanation = explanation.with([format!("{source}: {summary}")]).with(held.map(str::to_owned));
    Some(Hang { blocks_pleg, pod, uid: None, explanation })
}
