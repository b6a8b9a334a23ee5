//! Decides what, from one report to the next, is worth an event.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use crate::agent::News;
use crate::report::problem::{self, Problem};
use crate::report::{Advisory, Finding, Report};

/// The API server forgets an event after an hour, and a fault that lasts must stay in `kubectl describe`.
const REPEAT_AFTER: Duration = Duration::from_mins(30);

#[derive(Default)]
pub struct Announcer {
    /// By id, as they were last announced, and when.
    findings: BTreeMap<String, (Finding, Instant)>,
    limits: HashMap<String, Instant>,
    advisories: HashSet<(String, bool)>,
}

impl Announcer {
    pub fn observe(&mut self, report: &Report, now: Instant) -> Vec<News> {
        let is_recent = |told: &Instant| now.saturating_duration_since(*told) < REPEAT_AFTER;
        let mut news = Vec::new();

        for finding in &report.findings {
            let told = self.findings.get(&finding.id);
            if !told.is_some_and(|(told, when)| is_recent(when) && headline(told) == headline(finding)) {
                self.findings.insert(finding.id.clone(), (finding.clone(), now));
                news.push(about(report, finding, found_reason(finding), problem::diagnosis(finding)));
            }
        }

        if sees_everything(report) {
            let lasts = |id: &String| report.findings.iter().chain(&report.suspects).any(|finding| finding.id == *id);
            for (_, (finding, _)) in self.findings.extract_if(.., |id, _| !lasts(id)) {
                let (culprit, Finding { cause, lasting_fix, .. }) = (finding.culprit(), &finding);
                let message = format!("{culprit} is no longer stuck; the cause was {cause}. Next: {lasting_fix}");
                news.push(News { warning: false, ..about(report, &finding, "Recovered", message) });
            }
        }

        for (limit, words) in problem::near_limits(report) {
            if !self.limits.get(limit).is_some_and(is_recent) {
                self.limits.insert(limit.to_owned(), now);
                news.push(on_node(report, Problem::AtRisk.name(), words));
            }
        }

        for advisory in &report.advisories {
            if self.advisories.insert((advisory.id.clone(), advisory.evidence_matches)) {
                // A version alone is no warning: vendors backport fixes.
                news.push(News {
                    warning: advisory.evidence_matches,
                    ..on_node(report, "KnownHang", advice(advisory))
                });
            }
        }
        news
    }
}

fn headline(finding: &Finding) -> impl PartialEq {
    (finding.cause, finding.blocks_pleg, finding.culprit())
}

/// A finding also leaves the report when plegwatch cannot look, or when the whole runtime hangs and hides it.
fn sees_everything(report: &Report) -> bool {
    let hides_others = |finding: &Finding| finding.blocks_pleg && finding.container.is_none();
    report.complete && report.error.is_none() && !report.findings.iter().any(hides_others)
}

fn found_reason(finding: &Finding) -> &'static str {
    match finding {
        Finding { blocks_pleg: true, .. } => Problem::Stalled.name(),
        Finding { container: Some(_), .. } => Problem::Hung.name(),
        _ => "RuntimeDegraded",
    }
}

fn advice(advisory: &Advisory) -> String {
    let Advisory { component, version, summary, url, .. } = advisory;
    let weight = match advisory.evidence_matches {
        true => "A current finding looks like it",
        false => "Only the version matches; the vendor may have backported the fix",
    };
    let next = match (&advisory.install, &advisory.fixed_in) {
        (Some(package), _) => format!("install {package}; see {url}"),
        (None, Some(fixed)) => format!("upgrade {component} to {fixed}; see {url}"),
        (None, None) => format!("see {url}"),
    };
    format!("{component} {version} has a known hang: {}. {weight}. Next: {next}", summary.trim_end_matches('.'))
}

fn on_node(report: &Report, reason: &'static str, message: String) -> News {
    News { time: report.time, reason, message, warning: true, pod: None, on_node: true, finding: None }
}

fn about(report: &Report, finding: &Finding, reason: &'static str, message: String) -> News {
    News { pod: finding.pod.clone(), finding: Some(finding.id.clone()), ..on_node(report, reason, message) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::problem::samples::*;

    /// The reasons announced at each report, given with its minute.
    fn reasons(reports: impl IntoIterator<Item = (u64, Report)>) -> Vec<String> {
        let (mut announcer, start) = (Announcer::default(), Instant::now());
        let announce = |(minute, report): (u64, Report)| {
            let news = announcer.observe(&report, start + Duration::from_mins(minute));
            news.iter().map(|news| news.reason).collect::<Vec<_>>().join(" ")
        };
        reports.into_iter().map(announce).collect()
    }

    #[test]
    fn a_fault_is_told_when_found_when_it_worsens_before_it_expires_and_when_it_ends() {
        let hung = with(vec![finding("db-2", false)]);
        let told =
            reasons([(0, suspicious()), (1, hung), (2, stalled()), (3, stalled()), (32, stalled()), (33, healthy())]);
        assert_eq!(told, ["", "ContainerHung", "PLEGStalled", "", "PLEGStalled", "Recovered"]);
    }

    #[test]
    fn losing_sight_of_a_fault_is_not_recovery() {
        let daemon = with(vec![Finding { container: None, pod: None, ..finding("daemon", true) }]);
        let told = reasons([(0, stalled()), (1, blind()), (2, suspicious()), (3, daemon), (4, healthy())]);
        assert_eq!(told, ["PLEGStalled", "", "", "PLEGStalled", "Recovered Recovered"]);
    }

    #[test]
    fn a_limit_that_hovers_is_told_twice_an_hour() {
        let told = reasons([(0, crowded(108.0)), (1, healthy()), (2, crowded(109.0)), (30, crowded(109.0))]);
        assert_eq!(told, ["PLEGAtRisk", "", "", "PLEGAtRisk"]);
    }

    #[test]
    fn an_advisory_is_told_once_and_is_a_warning_only_with_evidence() {
        let mut announcer = Announcer::default();
        let warnings = [false, false, true, true, false].map(|evidence_matches| {
            let report = Report { advisories: vec![Advisory { evidence_matches, ..Default::default() }], ..healthy() };
            announcer.observe(&report, Instant::now()).first().map(|news| news.warning)
        });
        assert_eq!(warnings, [Some(false), None, Some(true), None, None]);
    }
}
