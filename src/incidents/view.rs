//! Incidents for people.

use jiff::Timestamp;

use super::record::{Incident, Scene};
use super::tracker::LATEST_RENEWAL;
use super::{chart, latency};
use crate::document::{Block, Document, moment};
use crate::report::{Advisory, terminal};
use crate::text;

pub fn list(incidents: impl Iterator<Item = Incident>, now: Timestamp) -> Document {
    let row = |incident: Incident| {
        vec![
            incident.id.clone(),
            state(&incident, now).to_owned(),
            text::span(incident.duration()),
            incident.finding.cause.to_string(),
            yes_or_no(incident.blocked_pleg),
            incident.finding.culprit(),
        ]
    };
    let rows: Vec<_> = incidents.map(row).collect();
    let head = &["Id", "State", "Lasted", "Cause", "Blocked PLEG", "Culprit"];
    let title =
        format!("{}, newest first. `plegwatch incidents show ID` shows one.", text::count(rows.len(), "incident"));
    Document { title, blocks: vec![Block::Table(head, rows)] }
}

/// `unknown` if nobody has renewed an open record: no agent is running.
pub fn state(incident: &Incident, now: Timestamp) -> &'static str {
    match incident.ended {
        Some(_) => "ended",
        None if now.duration_since(incident.updated) <= LATEST_RENEWAL * 2 => "open",
        None => "unknown",
    }
}

pub fn show(incident: &Incident, now: Timestamp) -> Document {
    let Incident { finding, scene, .. } = incident;
    let lasted = text::span(incident.duration());
    let outcome = match state(incident, now) {
        "ended" => format!("ended after {lasted}"),
        "open" => format!("still open after {lasted}, as of {}", moment(incident.updated)),
        _ => format!("unknown: it had lasted {lasted} when it was last seen, at {}", moment(incident.updated)),
    };
    let overview = Block::facts([
        ("Incident", incident.id.clone()),
        ("Node", scene.node.name.clone()),
        ("Began", moment(finding.since)),
        ("State", outcome),
        ("Blocked PLEG", yes_or_no(incident.blocked_pleg)),
        ("Container", finding.container.as_ref().map(|container| container.id.clone()).unwrap_or_default()),
        ("Calls held up", finding.calls.join(", ")),
        ("Recorded by", format!("plegwatch {}", incident.plegwatch)),
    ]);
    let title = format!("{}: {}", finding.cause, finding.culprit());
    let mut document = Document { title, blocks: vec![Block::Lead(finding.summary.clone()), overview] };
    document.section(
        "Wait chain",
        [Block::Preformatted(terminal::tree(&finding.chain)), Block::List(finding.evidence.clone())],
    );
    let advice =
        [("Now", &finding.advice), ("For good", &finding.lasting_fix), ("Will not help", &finding.will_not_help)];
    document.section("What to do", [Block::facts(advice.map(|(name, text)| (name, text.clone())))]);
    document.section("Known hangs in these versions", [Block::List(scene.advisories.iter().map(advisory).collect())]);
    document.section("Latency", [Block::Figure(chart::latency(incident)), latency_table(incident)]);
    let entries =
        incident.timeline.iter().map(|entry| vec![moment(entry.time), entry.reason.clone(), entry.message.clone()]);
    document.section("Timeline", [Block::Table(&["Time", "Event", "Detail"], entries.collect())]);
    document.section("Versions", [Block::Facts(scene.node.versions.clone().into_iter().collect())]);
    document.section("Density", density(scene));
    for dump in &incident.dumps {
        let lines = dump.stacks.iter().flat_map(|stack| stack.lines().chain([""])).map(str::to_owned);
        document.section(
            &format!("Goroutines of {} (pid {})", dump.program, dump.pid),
            [Block::Preformatted(lines.collect())],
        );
    }
    document
}

fn advisory(advisory: &Advisory) -> String {
    let evidence = if advisory.evidence_matches { "The evidence matches" } else { "Only the version matches" };
    format!("{evidence}: {}", terminal::advisory_words(advisory))
}

fn latency_table(incident: &Incident) -> Block {
    let cell = |seconds: Option<f64>| seconds.map_or("-".to_owned(), text::seconds);
    let changes = latency::changes(&incident.latency, incident.finding.since).into_iter();
    let rows = changes.map(|(call, change)| vec![call.to_owned(), cell(change.before), cell(change.during)]);
    Block::Table(&["Call", "Before", "Worst during"], rows.collect())
}

fn density(Scene { node, limits, warnings, .. }: &Scene) -> [Block; 3] {
    let counts = Block::facts([
        ("Pods", node.max_pods.map_or(node.pods.to_string(), |most| format!("{} of {most}", node.pods))),
        ("Containers", format!("{} running, {} dead", node.containers, node.dead_containers)),
        ("Churn", format!("{:.1} changes a minute", node.churn_per_minute)),
    ]);
    let number = |value: f64| ((value * 100.0).round() / 100.0).to_string();
    let rows = limits
        .iter()
        .map(|limit| vec![limit.name.clone(), number(limit.value), number(limit.limit), yes_or_no(limit.at_risk)]);
    let warnings = warnings.iter().map(|warning| warning.message.clone());
    [counts, Block::Table(&["Measure", "Value", "Limit", "At risk"], rows.collect()), Block::List(warnings.collect())]
}

fn yes_or_no(answer: bool) -> String {
    if answer { "yes" } else { "no" }.to_owned()
}
