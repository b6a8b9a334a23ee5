//! What plegwatch knows of a node's runtime: from its report on the node, or else from its conditions.

use jiff::Timestamp;

use super::conditions;
use super::sandbox::NOT_BY_HAND;
use crate::report::{Finding, Report, Status};
use crate::why::answer::{Explanation, Verdict};
use crate::why::facts::{Local, Machine, Pod};
use crate::why::words::age;

#[derive(Debug, Default)]
pub struct View {
    /// Those that block PLEG first.
    pub hangs: Vec<Hang>,
    /// What would be a hang if it lasted.
    pub suspects: Vec<Hang>,
    /// Whether plegwatch looked and would have seen a hang.
    pub looked: bool,
    /// Who looked, or why nobody did.
    pub source: String,
}

#[derive(Debug)]
pub struct Hang {
    pub blocks_pleg: bool,
    /// The culprit, as `namespace/name`.
    pub pod: Option<String>,
    /// Known only on the node.
    pub uid: Option<String>,
    pub explanation: Explanation,
}

impl Hang {
    /// A StatefulSet's new pod has the name of the one that left something behind, so the uid decides where known.
    pub fn is_of(&self, pod: &Pod) -> bool {
        self.uid.as_ref().map_or_else(|| self.pod == Some(pod.id.to_string()), |uid| pod.has_uid(uid))
    }
}

/// A finding's headline, whether it was read on the node or from a condition.
pub struct Fault<'a> {
    pub node: &'a str,
    pub culprit: &'a str,
    pub cause: &'a str,
    pub blocks_pleg: bool,
    pub half_created: bool,
}

impl Fault<'_> {
    pub fn explain(&self, advice: &str) -> Explanation {
        let Self { node, culprit, cause, .. } = self;
        let (verdict, state) = match (self.blocks_pleg, self.half_created) {
            (true, _) => (Verdict::Runtime, "PLEG is stalled by"),
            (_, true) => (Verdict::HalfCreated, "something half-created or forgotten is held for"),
            _ => (Verdict::Runtime, "the runtime hangs on"),
        };
        let advice = format!("{} {}", advice.trim(), if self.half_created { NOT_BY_HAND } else { "" });
        Explanation::new(verdict, format!("On node {node}, {state} {culprit} ({cause})."), advice.trim())
    }
}

pub fn view(machine: &Machine, now: Timestamp) -> View {
    let remote = conditions::view(machine, now);
    let Some(Local { report, from_agent }) = &machine.local else { return remote };
    let local = from_report(report, if *from_agent { "The agent" } else { "One pass" }, now);
    match (local.hangs.is_empty(), local.looked) {
        (false, _) => local,
        // A pass of a few seconds cannot confirm what an agent in a pod has watched for longer.
        (true, true) if *from_agent || remote.hangs.is_empty() => local,
        _ if remote.looked => View { suspects: local.suspects, ..remote },
        _ => local,
    }
}

pub fn from_report(report: &Report, who: &str, now: Timestamp) -> View {
    // The kernel has settled a decisive suspect. It only awaits its last calls, for longer than a short pass lasts.
    let (settled, open): (Vec<_>, Vec<_>) =
        report.suspects.iter().partition(|suspect| suspect.decisive && !report.complete);
    let hangs =
        |findings: Vec<&Finding>| findings.iter().map(|finding| hang(finding, &report.node.name, now)).collect();
    let looked = report.error.is_none() && report.status != Status::Unknown && report.complete;
    let source = match &report.error {
        Some(obstacle) => {
            format!("{who} on the node could not look at the runtime: {} {}", obstacle.cause, obstacle.remedy)
        }
        None if looked => format!("{who} on the node"),
        None => format!("{who} on the node has not finished looking at the runtime."),
    };
    View { hangs: hangs(report.findings.iter().chain(settled).collect()), suspects: hangs(open), looked, source }
}

fn hang(finding: &Finding, node: &str, now: Timestamp) -> Hang {
    let &Finding { cause, ref summary, blocks_pleg, half_created, .. } = finding;
    let chain = finding.chain.iter().map(|link| {
        let on = link.waits_on.as_ref().map(|what| format!(" on {what}")).unwrap_or_default();
        let root = if link.root { "; the rest wait for it" } else { "" };
        format!("Process {} ({}) is in state {}, {}{on}{root}.", link.pid, link.command, link.state, link.wait)
    });
    let advice = format!("{} What will not help: {}", finding.advice, finding.will_not_help);
    let fault = Fault { node, culprit: &finding.culprit(), cause: &cause.to_string(), blocks_pleg, half_created };
    let explanation = fault
        .explain(&advice)
        .with([format!("For {}: {summary}", age(finding.since, now))])
        .with(finding.evidence.iter().cloned().chain(chain));
    let pod = finding.pod.as_ref();
    Hang {
        blocks_pleg,
        pod: pod.map(ToString::to_string),
        uid: pod.map(|pod| pod.uid.clone()).filter(|uid| !uid.is_empty()),
        explanation,
    }
}

impl View {
    /// Whether a call that is slow right now may be hiding the truth about a pod or, without one, the node.
    pub fn casts_doubt(&self, pod: Option<&Pod>) -> bool {
        self.suspects.iter().any(|suspect| suspect.blocks_pleg || pod.is_some_and(|pod| suspect.is_of(pod)))
    }

    /// Whether the runtime is cleared, of a pod's trouble or else of the node's, and the evidence for that.
    pub fn acquittal(&self, pod: Option<&Pod>) -> (Option<bool>, String) {
        let concerns = |hang: &&Hang| hang.blocks_pleg || pod.is_none_or(|pod| hang.is_of(pod));
        match self.suspects.iter().find(concerns) {
            Some(suspect) => (None, format!("Suspected, but not confirmed yet: {}", suspect.explanation.summary)),
            None if !self.looked => (None, self.source.clone()),
            None if self.hangs.is_empty() => {
                (Some(false), format!("{} finds nothing hung in the runtime.", self.source))
            }
            None => {
                (Some(false), format!("{} finds a hang, but in another pod, and PLEG is not stalled.", self.source))
            }
        }
    }
}
