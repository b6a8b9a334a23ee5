//! Ranks the explanations of a pod or a node, and groups pods that share one.

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::answer::{Explanation, Group, Verdict};
use super::cause::runtime::{self, View};
use super::cause::{everyday, kubelet, readiness, sandbox, volume};
use super::facts::{Case, Machine, Pod, Reach, Registration, Stage, Workload};
use crate::text::count;

/// An ordinary start or stop is over by then. Before it, a pod whose delay nothing explains is not called stuck.
const USUAL_WAIT: SignedDuration = SignedDuration::from_secs(30);

pub fn pod(case: &Case, machine: Option<&Machine>, now: Timestamp) -> Explanation {
    let pod = &case.pod;
    let own = [
        sandbox::name_held(case, now),
        volume::explain(case, machine.and_then(Machine::node), now),
        everyday::explain(case, now),
    ];
    let view = machine.map(|machine| runtime::view(machine, now)).unwrap_or_default();
    let mut ranked = Vec::new();
    ranked.extend(view.hangs.iter().filter(|hang| hang.is_of(pod)).map(|hang| hang.explanation.clone()));
    // Nothing that ails a node matters to a pod that has ended.
    match machine.filter(|_| !matches!(pod.stage, Stage::Finished | Stage::Failed)) {
        Some(machine) => {
            let stall = view.hangs.iter().filter(|hang| hang.blocks_pleg && !hang.is_of(pod));
            ranked.extend(stall.map(|hang| hang.explanation.clone().with(["This pod is only its victim.".into()])));
            let (before, after) = node_causes(machine, now);
            ranked.extend(before.into_iter().chain(own.into_iter().flatten()).chain(after));
        }
        None => ranked.extend(own.into_iter().flatten()),
    }
    ranked.extend(sandbox::failing(case, now));
    let mut chosen = first_of(ranked).unwrap_or_else(|| everyday::unexplained(pod));
    chosen.evidence.insert(0, everyday::standing(pod, now));
    match machine {
        Some(machine) => conclude(chosen, machine, &view, Some(pod)).with(case.unread.iter().cloned()),
        // No runtime has been asked to do anything for a pod without a node.
        None => Explanation { runtime_at_fault: Some(false), ..chosen }.with(case.unread.iter().cloned()),
    }
}

/// `stuck` are the node's own pods. Those of them that look like a stall decide, if the node itself is well.
pub fn node(machine: &Machine, stuck: &[Group], now: Timestamp) -> Explanation {
    let name = &machine.name;
    if matches!(machine.registration, Registration::Absent) && stuck.is_empty() {
        return Explanation::new(
            Verdict::Unknown,
            format!("The cluster has no node {name}: it was deleted, never registered, or has another name."),
            "A machine that never registered is beyond a node agent. Look for it at your provider, which may keep a \
             half-created VM that its tooling has no record of, and read its console and kubelet's log.",
        );
    }
    let view = runtime::view(machine, now);
    let hangs =
        |blocking| view.hangs.iter().filter(move |it| it.blocks_pleg == blocking).map(|it| it.explanation.clone());
    let (before, after) = node_causes(machine, now);
    let ranked = hangs(true).chain(before).chain(after).chain(hangs(false)).collect();
    let look_alike = |group: &&Group| group.explanation.verdict <= Verdict::Volume;
    let chosen = match (first_of(ranked), stuck.iter().find(look_alike)) {
        (Some(chosen), _) => chosen,
        (None, Some(group)) => return group.explanation.clone(),
        (None, None) if machine.ready().is_some() => {
            let answers = if machine.reach == Reach::Answered { ", and its kubelet answers" } else { "" };
            Explanation::new(Verdict::Healthy, format!("Node {name} is Ready{answers}."), "")
        }
        (None, None) => Explanation::new(
            Verdict::Unknown,
            format!("Node {name} could not be read."),
            "Try again with the right to get nodes.",
        ),
    };
    conclude(chosen.with(readiness::remarks(machine)), machine, &view, None)
}

/// `stuck` are its pods that are stuck, and `innocent` says whether the runtime was cleared for every pod examined.
pub fn workload(workload: &Workload, stuck: &[Group], innocent: bool) -> Explanation {
    let ready = workload.pods.iter().filter(|pod| pod.stage == Stage::Ready).count();
    let tally = format!("Pods ready: {ready} of {} wanted.", workload.wanted);
    let healthy = |summary: &str| Explanation {
        runtime_at_fault: innocent.then_some(false),
        ..Explanation::new(Verdict::Healthy, summary, "")
    };
    let mut chosen = match stuck.first() {
        _ if workload.complete => return healthy("The Job has finished."),
        Some(group) => group.explanation.clone(),
        None if workload.failed => {
            Explanation::new(Verdict::Application, "The Job has failed.", "Run it again once its cause is fixed.")
        }
        None if ready >= workload.wanted && workload.complaints.is_empty() => {
            healthy("Every pod that it wants is ready.")
        }
        None => Explanation::new(
            Verdict::Unknown,
            "It lacks ready pods, but none is stuck: they are still starting, or its controller has not made them.",
            "Ask again in half a minute. If no pod appears, check quotas, admission webhooks and the controller manager.",
        ),
    };
    let complaints = workload.complaints.iter().map(|complaint| format!("Its controller says {complaint}"));
    chosen.evidence.splice(0..0, [tally].into_iter().chain(complaints));
    chosen.with(workload.unread.iter().cloned())
}

/// The node's troubles that stop its pods, and those that leave a pod's own cause the better answer.
fn node_causes(machine: &Machine, now: Timestamp) -> (Vec<Explanation>, Vec<Explanation>) {
    let unreachable = kubelet::explain(machine, now);
    let (silent, blocked) = if kubelet::is_silent(machine, now) { (unreachable, None) } else { (None, unreachable) };
    let mut not_ready = readiness::not_ready(machine, now);
    let stalled = not_ready.take_if(|explanation| explanation.verdict == Verdict::Runtime);
    let before = [readiness::never_ready(machine, now), silent, stalled].into_iter().flatten().collect();

    (before, [blocked, not_ready].into_iter().flatten().collect())
}

/// The first, which mentions the others.
fn first_of(ranked: Vec<Explanation>) -> Option<Explanation> {
    let mut ranked = ranked.into_iter();
    Some(ranked.next()?.with(ranked.map(|other| format!("Also ({}): {}", other.verdict, other.summary))))
}

/// Says whether the runtime is cleared, and what could not be read.
fn conclude(mut chosen: Explanation, machine: &Machine, view: &View, pod: Option<&Pod>) -> Explanation {
    if chosen.verdict == Verdict::Healthy && pod.is_none_or(|pod| pod.stage == Stage::Ready) && view.casts_doubt(pod) {
        chosen.verdict = Verdict::Unknown;
        chosen.summary = "It shows as ready, but the runtime may be starting to hang.".into();
        chosen.advice = "Run `plegwatch check` here: it waits until the suspicion is confirmed or cleared.".into();
    }
    // A finished pod is healthy even on a stalled node, whose runtime must not be praised for that.
    if chosen.runtime_at_fault.is_none() && !view.hangs.iter().any(|hang| hang.blocks_pleg) {
        let (at_fault, evidence) = view.acquittal(pod);
        // A runtime that fails, rather than hangs, leaves no finding.
        chosen.runtime_at_fault = at_fault.filter(|_| chosen.verdict != Verdict::Unknown);
        chosen.evidence.push(evidence);
    }
    chosen.with(machine.unread.iter().cloned())
}

/// Groups the pods that are stuck by their cause: the most urgent first, then the largest.
pub fn group<'a>(pods: impl IntoIterator<Item = (&'a Pod, Explanation)>, now: Timestamp) -> Vec<Group> {
    let mut groups = BTreeMap::new();
    for (pod, explanation) in pods {
        let is_early = explanation.verdict == Verdict::Unknown && now.duration_since(pod.since) < USUAL_WAIT;
        if explanation.verdict != Verdict::Healthy && !is_early {
            let group = groups.entry(explanation.summary.clone()).or_insert(Group { explanation, pods: Vec::new() });
            group.pods.push(pod.id.to_string());
        }
    }
    sorted(groups.into_values().collect())
}

/// Adds the nodes' troubles that no pod shows yet, and takes the most urgent of all for the headline.
pub fn overview<'a>(
    mut groups: Vec<Group>,
    machines: impl Iterator<Item = &'a Machine>,
    now: Timestamp,
) -> (Explanation, Vec<Group>) {
    let known: HashSet<_> = groups.iter().map(|group| group.explanation.summary.clone()).collect();
    let nodes: Vec<_> = machines.map(|machine| node(machine, &[], now)).collect();
    let (all, cleared) = (nodes.len(), nodes.iter().filter(|node| node.runtime_at_fault == Some(false)).count());
    let troubled = nodes.into_iter().filter(|node| node.verdict != Verdict::Healthy && !known.contains(&node.summary));
    groups.extend(troubled.map(|explanation| Group { explanation, pods: Vec::new() }));
    let groups = sorted(groups);
    let all_clear = || Explanation {
        runtime_at_fault: (all > 0 && cleared == all).then_some(false),
        evidence: vec![format!("plegwatch has looked at the runtime of {cleared} of {}.", count(all, "node"))],
        ..Explanation::new(Verdict::Healthy, "No pod is stuck.", "")
    };
    (groups.first().map_or_else(all_clear, |group| group.explanation.clone()), groups)
}

fn sorted(mut groups: Vec<Group>) -> Vec<Group> {
    groups.sort_by_key(|group| (group.explanation.verdict, std::cmp::Reverse(group.pods.len())));
    groups
}
