//! Cases as the API server would give them, decided without one.

mod nodes;
mod pods;
mod properties;
mod runtime;
mod volumes;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1 as core;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::answer::{Explanation, Verdict};
use super::decide;
use super::facts::{Case, Event, Local, Machine, Reach, Registration};
use crate::report::{Report, Status};

pub fn now() -> Timestamp {
    "2026-03-01T12:00:00Z".parse().unwrap()
}

fn ago(seconds: i64) -> Timestamp {
    now() - SignedDuration::from_secs(seconds)
}

fn parse<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// The pod shop/db-0 on node n1, an hour old, with one container in this state.
fn manifest(phase: &str, state: Value) -> Value {
    let ready = if state["running"].is_object() { "True" } else { "False" };
    json!({
        "metadata": {"namespace": "shop", "name": "db-0", "uid": "u1", "creationTimestamp": ago(3600)},
        "spec": {"nodeName": "n1", "containers": [],
                 "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]},
        "status": {"phase": phase, "conditions": [{"type": "Ready", "status": ready}],
                   "containerStatuses": [{"name": "db", "image": "db:1", "state": state}]},
    })
}

fn case(manifest: Value) -> Case {
    Case::new(parse::<core::Pod>(manifest).into())
}

pub fn creating() -> Case {
    case(manifest("Pending", json!({"waiting": {"reason": "ContainerCreating"}})))
}

pub fn ready() -> Case {
    case(manifest("Running", json!({"running": {}})))
}

fn completed(phase: &str) -> Value {
    manifest(phase, json!({"terminated": {"reason": "Completed", "exitCode": 0, "finishedAt": ago(4 * 3600)}}))
}

fn event(seconds_ago: i64, reason: &str, message: &str) -> Event {
    let fields = json!({"metadata": {}, "involvedObject": {}, "reason": reason, "message": message, "lastTimestamp": ago(seconds_ago)});
    parse::<core::Event>(fields).into()
}

fn with_events(case: Case, events: &[Event]) -> Case {
    Case { events: events.to_vec(), ..case }
}

/// The node n1, a day old, Ready and answering, after `change`. No agent runs on it.
fn machine_with(change: impl FnOnce(&mut Value)) -> Machine {
    let mut node = json!({
        "metadata": {"name": "n1", "creationTimestamp": ago(86400)},
        "status": {"addresses": [{"type": "InternalIP", "address": "10.0.0.4"}],
                   "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": ago(600)}]},
    });
    change(&mut node);
    let registration = Registration::Present(Box::new(parse(node)));
    Machine { name: "n1".into(), registration, heartbeat: Some(ago(5)), reach: Reach::Answered, ..Machine::default() }
}

fn machine() -> Machine {
    machine_with(|_| {})
}

fn clean_report() -> Report {
    let node = crate::report::Node { name: "n1".into(), ..Default::default() };
    Report { status: Status::Healthy, complete: true, node, ..Report::default() }
}

fn watched(report: Report) -> Machine {
    Machine { local: Some(Local { report, from_agent: true }), ..machine() }
}

fn ask(case: &Case, machine: &Machine) -> Explanation {
    decide::pod(case, Some(machine), now())
}

#[track_caller]
fn assert_says(explanation: &Explanation, verdict: Verdict, phrases: &[&str]) {
    let text = [explanation.summary.clone(), explanation.evidence.join("\n"), explanation.advice.clone()].join("\n");
    assert_eq!(explanation.verdict, verdict, "{text}");
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}
