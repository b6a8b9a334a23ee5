//! What the tests of detection expect of a report.

use plegwatch::report::{Cause, Finding, Report};
use serde_json::Value;

use crate::lab::{Agent, Fault, json, put, report_until};

/// The pod, the container, the cause and whether it blocks PLEG. The names are empty where the fault is the node's.
pub type Verdict = (String, String, Cause, bool);

pub fn parse(report: Value) -> Report {
    serde_json::from_value(report).unwrap()
}

pub fn verdict(fault: &Fault, cause: Cause, blocks_pleg: bool) -> Verdict {
    (fault.text("pod").to_owned(), fault.text("container").to_owned(), cause, blocks_pleg)
}

pub fn verdicts(report: &Report) -> Vec<Verdict> {
    let of = |finding: &Finding| {
        let (pod, container) = (finding.pod.clone().unwrap_or_default(), finding.container.clone().unwrap_or_default());
        (pod.name, container.id, finding.cause, finding.blocks_pleg)
    };
    let mut all: Vec<_> = report.findings.iter().map(of).collect();
    all.sort();
    all
}

/// A `check` that waits a third as long as by default, for tests of what it says rather than when.
pub fn quick_check() -> Report {
    put("/run/quick.yaml", "detection: {hung_after: 5s, down_after: 5s, cni_hung_after: 20s}");
    parse(json("plegwatch check --config /run/quick.yaml -o json"))
}

/// The lines in which the agent has announced a finding.
pub fn alarms(agent: &Agent) -> Vec<String> {
    agent.log().lines().filter(|line| line.contains("blocks_pleg")).map(str::to_owned).collect()
}

pub fn await_health() {
    report_until("health", |report| report["status"] == "healthy");
}
