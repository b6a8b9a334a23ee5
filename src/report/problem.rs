//! What a report says about each of the three problems that become node conditions and `problem_gauge`.

use super::{Cause, Finding, Report, Status};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    Stalled,
    Hung,
    AtRisk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Present,
    Absent,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub state: State,
    /// One word from a fixed set.
    pub reason: String,
    pub message: String,
}

pub const CANNOT_LOOK: &str = "CannotLook";
pub const LIMIT_NEAR: &str = "LimitNear";

impl Verdict {
    pub fn unknown(message: String) -> Self {
        Self { state: State::Unknown, reason: CANNOT_LOOK.into(), message }
    }
}

impl Problem {
    pub const ALL: [Self; 3] = [Self::Stalled, Self::Hung, Self::AtRisk];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stalled => "PLEGStalled",
            Self::Hung => "ContainerHung",
            Self::AtRisk => "PLEGAtRisk",
        }
    }

    /// The reason and message while the problem is absent.
    pub fn all_clear(self) -> (&'static str, &'static str) {
        match self {
            Self::Stalled => ("PLEGNotStalled", "no call that PLEG makes is hung"),
            Self::Hung => ("NoContainerHung", "no container is hung"),
            Self::AtRisk => ("NoLimitNear", "no limit is near"),
        }
    }

    /// None while the first pass has yet to show anything. A suspect is no problem: most are merely slow.
    pub fn verdict(self, report: &Report) -> Option<Verdict> {
        if let Some((reason, message)) = self.evidence(report) {
            return Some(Verdict { state: State::Present, reason, message });
        }
        if let Some(error) = &report.error {
            return Some(Verdict::unknown(format!("{}. Next: {}", error.cause.trim_end_matches('.'), error.remedy)));
        }
        if !report.complete {
            return None;
        }
        if report.status == Status::Unknown && report.suspects.is_empty() {
            return Some(Verdict::unknown("the runtime could not be probed".into()));
        }
        let (reason, message) = self.all_clear();
        Some(Verdict { state: State::Absent, reason: reason.into(), message: message.into() })
    }

    fn evidence(self, report: &Report) -> Option<(String, String)> {
        match self {
            Self::Stalled => first_of(report.findings.iter().filter(|finding| finding.blocks_pleg)),
            Self::Hung => first_of(report.findings.iter().filter(|finding| finding.container.is_some())),
            Self::AtRisk => {
                let near: Vec<_> = near_limits(report).map(|(_, words)| words).collect();
                (!near.is_empty()).then(|| (LIMIT_NEAR.into(), near.join("; ")))
            }
        }
    }
}

fn first_of<'a>(mut findings: impl Iterator<Item = &'a Finding>) -> Option<(String, String)> {
    let first = findings.next()?;
    let others = match findings.count() {
        0 => String::new(),
        others => format!(" (And {}.)", text::count(others, "other finding")),
    };
    Some((reason(first.cause), diagnosis(first) + &others))
}

/// Each limit that is near: its name, and the same in words.
pub fn near_limits(report: &Report) -> impl Iterator<Item = (&str, String)> {
    report.limits.iter().filter(|limit| limit.at_risk).map(|limit| {
        let words = match report.warnings.iter().find(|warning| warning.kind == limit.name) {
            Some(warning) => warning.message.clone(),
            None => format!("{} is at {} of {}", limit.name, limit.value, limit.limit),
        };
        (limit.name.as_str(), words)
    })
}

/// The culprit, the cause and the next step: all that someone with only `kubectl describe` gets to see.
pub fn diagnosis(finding: &Finding) -> String {
    let summary = finding.summary.trim_end_matches('.');
    format!("{}: {}. {summary}. Next: {}", finding.culprit(), finding.cause, finding.advice)
}

/// A cause as Kubernetes spells reasons.
pub fn reason(cause: Cause) -> String {
    match cause {
        Cause::CniHung => "CNIHung".into(),
        // A bare `Unknown` would read as the condition's status.
        Cause::Unknown => "CauseUnknown".into(),
        _ => format!("{cause:?}"),
    }
}

/// Reports for the tests of everything that follows reports.
#[cfg(test)]
pub mod samples {
    use super::*;
    use crate::report::{ContainerRef, Limit, Obstacle, PodRef};

    pub fn finding(pod: &str, blocks_pleg: bool) -> Finding {
        Finding {
            id: pod.into(),
            cause: Cause::ProcessStopped,
            blocks_pleg,
            container: Some(ContainerRef { id: "3f2a9c01d4e7".repeat(5), name: "main".into(), sandbox: false }),
            pod: Some(PodRef { namespace: "shop".into(), name: pod.into(), uid: format!("uid-{pod}") }),
            summary: "Its shim is stopped.".into(),
            advice: "Resume it.".into(),
            ..Default::default()
        }
    }

    pub fn healthy() -> Report {
        Report { status: Status::Healthy, complete: true, ..Default::default() }
    }

    pub fn with(findings: Vec<Finding>) -> Report {
        let status =
            if findings.iter().any(|finding| finding.blocks_pleg) { Status::Stalled } else { Status::Degraded };
        Report { status, findings, ..healthy() }
    }

    pub fn stalled() -> Report {
        with(vec![finding("db-2", true)])
    }

    pub fn suspicious() -> Report {
        Report { status: Status::Unknown, suspects: vec![finding("db-2", true)], ..healthy() }
    }

    pub fn blind() -> Report {
        let error = Some(Obstacle { cause: "access denied".into(), remedy: "Run as root.".into() });
        Report { status: Status::Unknown, error, ..healthy() }
    }

    pub fn crowded(pods: f64) -> Report {
        Report { limits: vec![Limit { name: "pods".into(), value: pods, limit: 110.0, at_risk: true }], ..healthy() }
    }
}

#[cfg(test)]
mod tests {
    use super::State::{Absent, Present, Unknown};
    use super::samples::*;
    use super::*;

    fn states(report: &Report) -> [Option<State>; 3] {
        Problem::ALL.map(|problem| problem.verdict(report).map(|verdict| verdict.state))
    }

    #[test]
    fn each_problem_follows_its_own_evidence() {
        let daemon = Finding { container: None, pod: None, ..finding("", true) };
        assert_eq!(states(&stalled()), [Present, Present, Absent].map(Some));
        assert_eq!(states(&with(vec![finding("db-2", false)])), [Absent, Present, Absent].map(Some));
        assert_eq!(states(&with(vec![daemon])), [Present, Absent, Absent].map(Some));
        assert_eq!(states(&crowded(109.0)), [Absent, Absent, Present].map(Some));
        assert_eq!(states(&suspicious()), [Some(Absent); 3]);
        assert_eq!(states(&blind()), [Some(Unknown); 3]);
    }

    #[test]
    fn an_incomplete_report_can_raise_a_problem_but_not_clear_one() {
        assert_eq!(states(&Report { complete: false, ..stalled() }), [Some(Present), Some(Present), None]);
    }

    #[test]
    fn the_message_names_the_pod_the_container_the_cause_and_the_next_step() {
        let verdict = Problem::Stalled.verdict(&with(vec![finding("db-2", true), finding("db-3", true)])).unwrap();
        assert_eq!(verdict.reason, "ProcessStopped");
        assert_eq!(
            verdict.message,
            "pod shop/db-2, container main (3f2a9c01d4e7): process-stopped. Its shim is stopped. Next: Resume it. \
             (And 1 other finding.)"
        );
    }
}
