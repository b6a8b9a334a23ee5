//! Prometheus metrics; docs/metrics.md lists them. Only totals are kept: gauges are made from the report at each
//! scrape, so that a label leaves with its finding.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram};
use prometheus_client::registry::Registry;

use super::problem::{self, Problem, State};
use super::{Cause, Finding, Report, Status};
use crate::text;

/// From a healthy call's millisecond, past the 2 s of a suspect and the 15 s of a finding, to kubelet's timeout.
const BUCKETS: [f64; 11] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.0, 15.0, 60.0, 120.0];
/// A dead file server can hang every pod of a node. The first few tell the story, and the rest are still counted.
const CULPRITS: usize = 10;
/// The longest name that Kubernetes allows.
const LABEL_BYTES: usize = 253;

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

pub struct Metrics {
    calls: Family<[(&'static str, &'static str); 1], Histogram>,
    findings: Family<Labels, Counter>,
    stalls: Family<Labels, Counter>,
    repairs: Family<Labels, Counter>,
    /// A gauge only in type: OpenMetrics would add `_total` to a counter, and node-problem-detector's name has none.
    problems: Gauges,
    counted: Mutex<Counted>,
}

/// What the last report held, and so is not new in the next.
#[derive(Default)]
struct Counted {
    /// By id: whether it has been counted as a stall too.
    findings: HashMap<String, bool>,
    limits: HashSet<String>,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            calls: Family::new_with_constructor(|| Histogram::new(BUCKETS)),
            findings: Family::default(),
            stalls: Family::default(),
            repairs: Family::default(),
            problems: Family::default(),
            counted: Mutex::default(),
        };
        // `increase` misses the first step of a series that was not there at zero.
        for cause in Cause::ALL {
            metrics.findings.get_or_create(&cause_label(cause)).inc_by(0);
            metrics.stalls.get_or_create(&cause_label(cause)).inc_by(0);
        }
        for reason in Cause::ALL.map(problem::reason).iter().map(String::as_str).chain([problem::LIMIT_NEAR]) {
            metrics.problems.get_or_create(&labels([("reason", reason)])).set(0.0);
        }
        metrics
    }
}

impl Metrics {
    /// Counts one call that returned.
    pub fn observe_call(&self, call: &'static str, latency: Duration) {
        self.calls.get_or_create(&[("call", call)]).observe(latency.as_secs_f64());
    }

    /// Counts what is new in a report. The agent passes every report that it makes.
    pub fn observe_report(&self, report: &Report) {
        let mut counted = self.counted.lock().unwrap_or_else(PoisonError::into_inner);
        let before = std::mem::take(&mut *counted);
        for finding in &report.findings {
            let was_stall = before.findings.get(&finding.id).copied();
            if was_stall.is_none() {
                self.findings.get_or_create(&cause_label(finding.cause)).inc();
                self.problems.get_or_create(&labels([("reason", &problem::reason(finding.cause))])).inc();
            }
            if finding.blocks_pleg && was_stall != Some(true) {
                self.stalls.get_or_create(&cause_label(finding.cause)).inc();
            }
            counted.findings.insert(finding.id.clone(), finding.blocks_pleg || was_stall == Some(true));
        }
        for limit in report.limits.iter().filter(|limit| limit.at_risk) {
            if !before.limits.contains(&limit.name) {
                self.problems.get_or_create(&labels([("reason", problem::LIMIT_NEAR)])).inc();
            }
            counted.limits.insert(limit.name.clone());
        }
    }

    /// Counts one repair step that was taken or refused.
    pub fn observe_repair(&self, step: &'static str, outcome: &'static str) {
        self.repairs.get_or_create(&labels([("step", step), ("outcome", outcome)])).inc();
    }

    /// The reply to `GET /metrics`.
    pub fn respond(&self, report: &Report) -> Response {
        let content_type = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
        self.render(report).map(|body| (content_type, body)).or(Err(StatusCode::INTERNAL_SERVER_ERROR)).into_response()
    }

    fn render(&self, report: &Report) -> Result<String, std::fmt::Error> {
        let mut root = Registry::default();
        root.register("problem_counter", "Problems seen, by reason", self.problems.clone());
        gauge(&mut root, "problem_gauge", "1 while this problem affects the node", problem_gauges(report));

        let own = root.sub_registry_with_prefix("plegwatch");
        own.register("call_duration_seconds", "Latency of the runtime calls that returned", self.calls.clone());
        own.register("findings", "Findings, by their first cause", self.findings.clone());
        own.register("stalls", "Findings that blocked PLEG", self.stalls.clone());
        own.register("repairs", "Repair steps taken or refused", self.repairs.clone());
        health_gauges(own, report);
        node_gauges(own, report);

        let mut body = String::new();
        encode(&mut body, &root).map(|()| body)
    }
}

fn health_gauges(registry: &mut Registry, report: &Report) {
    let statuses = [Status::Healthy, Status::Degraded, Status::Stalled, Status::Unknown]
        .map(|status| (labels([("status", status.name())]), f64::from(status == report.status)));
    gauge(registry, "status", "1 for the status of the newest report", statuses);

    let open = |cause| report.findings.iter().filter(|finding| finding.cause == cause).count() as f64;
    gauge(registry, "open_findings", "Current findings", Cause::ALL.map(|cause| (cause_label(cause), open(cause))));

    let age = |finding: &Finding| report.time.duration_since(finding.since).as_secs_f64().max(0.0);
    let culprits = report.findings.iter().take(CULPRITS).map(|finding| (culprit_labels(finding), age(finding)));
    gauge(registry, "culprit_age_seconds", "How long each current culprit has been stuck", culprits);

    let calls = || report.calls.iter().map(|call| (labels([("call", &call.call)]), call));
    let in_flight = calls().map(|(labels, call)| (labels, call.in_flight as f64));
    gauge(registry, "calls_in_flight", "Calls that have not returned", in_flight);
    let oldest = calls().map(|(labels, call)| (labels, call.oldest_seconds));
    gauge(registry, "oldest_call_seconds", "Age of the oldest call that has not returned", oldest);
}

fn node_gauges(registry: &mut Registry, report: &Report) {
    let node = &report.node;
    let versions = (node.versions.iter().map(|(component, version)| (component.as_str(), version.as_str())))
        .chain([("plegwatch", env!("CARGO_PKG_VERSION"))])
        .map(|(component, version)| (labels([("component", component), ("version", version)]), 1.0));
    gauge(registry, "version_info", "1 for the version of each component", versions);

    let advisories = report.advisories.iter().map(|advisory| {
        let matches = advisory.evidence_matches.to_string();
        (labels([("id", &advisory.id), ("component", &advisory.component), ("evidence_matches", &matches)]), 1.0)
    });
    gauge(registry, "advisory_info", "1 for each known hang in these versions", advisories);

    let containers = [("running", node.containers), ("dead", node.dead_containers)]
        .map(|(state, count)| (labels([("state", state)]), count as f64));
    gauge(registry, "containers", "Containers, pause containers included", containers);
    gauge(registry, "pods", "Pods with a live sandbox", [(Labels::new(), node.pods as f64)]);
    gauge(registry, "churn_per_minute", "Changes of containers", [(Labels::new(), node.churn_per_minute)]);

    let limits = || report.limits.iter().map(|limit| (labels([("limit", &limit.name)]), limit));
    gauge(registry, "limit_used", "Use of each limit", limits().map(|(labels, limit)| (labels, limit.value)));
    gauge(registry, "limit", "Each limit", limits().map(|(labels, limit)| (labels, limit.limit)));
    let near = limits().map(|(labels, limit)| (labels, f64::from(limit.at_risk)));
    gauge(registry, "limit_near", "1 while the limit is near enough to threaten PLEG", near);
}

/// As node-problem-detector has it: a series for each reason, of which at most one for each type is 1.
fn problem_gauges(report: &Report) -> impl Iterator<Item = (Labels, f64)> {
    Problem::ALL.into_iter().flat_map(|problem| {
        let current = problem.verdict(report).filter(|verdict| verdict.state == State::Present);
        let reasons = match problem {
            Problem::AtRisk => vec![problem::LIMIT_NEAR.to_owned()],
            Problem::Stalled | Problem::Hung => Cause::ALL.map(problem::reason).into(),
        };
        reasons.into_iter().map(move |reason| {
            let is_current = current.as_ref().is_some_and(|verdict| verdict.reason == reason);
            (labels([("type", problem.name()), ("reason", &reason)]), f64::from(is_current))
        })
    })
}

/// `namespace`, `pod` and `container` are avoided: Prometheus sets those to the agent's own.
fn culprit_labels(finding: &Finding) -> Labels {
    let (pod, container) = (finding.pod.clone().unwrap_or_default(), finding.container.clone().unwrap_or_default());
    labels([
        ("cause", &finding.cause.to_string()),
        ("blocks_pleg", &finding.blocks_pleg.to_string()),
        ("pod_namespace", &pod.namespace),
        ("pod_name", &pod.name),
        ("container_name", &container.name),
        ("container_id", text::short_id(&container.id)),
    ])
}

fn gauge(registry: &mut Registry, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
    let family = Gauges::default();
    for (labels, value) in series {
        family.get_or_create(&labels).set(value);
    }
    registry.register(name, help, family);
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, value)| (name, text::printable(text::clip(value, LABEL_BYTES)))).into()
}

fn cause_label(cause: Cause) -> Labels {
    labels([("cause", &cause.to_string())])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::CallSummary;
    use crate::report::problem::samples::*;

    fn series(metrics: &Metrics, report: &Report, prefix: &str) -> Vec<String> {
        metrics.render(report).unwrap().lines().filter(|line| line.starts_with(prefix)).map(str::to_owned).collect()
    }

    #[test]
    fn a_finding_counts_once_however_often_it_is_reported_or_starts_to_block() {
        let metrics = Metrics::default();
        for blocks_pleg in [false, true, true, false, true] {
            metrics.observe_report(&with(vec![finding("db-2", blocks_pleg)]));
        }
        let body = metrics.render(&healthy()).unwrap();
        assert!(body.contains("\nplegwatch_findings_total{cause=\"process-stopped\"} 1\n"), "{body}");
        assert!(body.contains("\nplegwatch_stalls_total{cause=\"process-stopped\"} 1\n"), "{body}");
        assert!(body.contains("\nplegwatch_stalls_total{cause=\"overload\"} 0\n"), "{body}");
        assert!(body.contains("\nproblem_counter{reason=\"ProcessStopped\"} 1.0\n"), "{body}");
    }

    #[test]
    fn culprits_are_bounded_and_leave_with_their_findings() {
        let metrics = Metrics::default();
        let many = with((0..200).map(|index| finding(&format!("db-{index}"), true)).collect());
        assert_eq!(series(&metrics, &many, "plegwatch_culprit").len(), CULPRITS);
        assert!(series(&metrics, &many, "plegwatch_open_findings{cause=\"process-stopped\"}")[0].ends_with(" 200.0"));
        assert!(series(&metrics, &healthy(), "plegwatch_culprit").is_empty());
    }

    #[test]
    fn a_hostile_name_stays_inside_its_label() {
        let lines = series(&Metrics::default(), &with(vec![finding("a\"} 1\nforged{b=\"\\", true)]), "");
        assert!(lines.iter().any(|line| line.contains("pod_name=\"a\\\"} 1\u{fffd}forged{b=\\\"\\\\\",")));
        assert!(!lines.iter().any(|line| line.starts_with("forged")));
    }

    #[test]
    fn one_reason_of_each_present_problem_is_raised() {
        let mut raised = series(&Metrics::default(), &with(vec![finding("db-2", false)]), "problem_gauge");
        raised.retain(|line| line.ends_with(" 1.0"));
        assert_eq!(raised, ["problem_gauge{type=\"ContainerHung\",reason=\"ProcessStopped\"} 1.0"]);
    }

    #[test]
    fn a_call_that_never_returns_shows_by_its_age() {
        let call = CallSummary { call: "inspect".into(), in_flight: 1, oldest_seconds: 42.0, ..Default::default() };
        let report = Report { calls: vec![call], ..stalled() };
        let oldest = series(&Metrics::default(), &report, "plegwatch_oldest");
        assert_eq!(oldest, ["plegwatch_oldest_call_seconds{call=\"inspect\"} 42.0"]);
    }
}
