//! The record of one incident, and how two views of the same incident become one.
//!
//! Stored records must open in every later release: a new field needs a default, and an old one keeps its meaning.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::latency::{self, Sample};
use crate::report::{Advisory, Cause, Finding, Limit, Node, Report, SlowCall, Warning};

pub const FORMAT: u32 = 1;

pub const ONSET: &str = "Onset";
pub const DETECTED: &str = "Detected";
pub const ENDED: &str = "Ended";

/// Several times the steps of the longest repair.
const TIMELINE_LIMIT: usize = 100;
/// A fault of the node has no id to know it by. After a longer silence than a reboot, the same cause is a new incident.
const NODE_FAULT_MEMORY: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub format: u32,
    /// The time of detection and the culprit: `20210330-091404-3f2a9c01d4e7`.
    pub id: String,
    /// The release that started the record.
    pub plegwatch: String,
    pub detected: Timestamp,
    /// When the fault was last seen, or seen to be gone.
    pub updated: Timestamp,
    pub ended: Option<Timestamp>,
    /// Whether it blocked PLEG at any time.
    pub blocked_pleg: bool,
    pub finding: Finding,
    #[serde(flatten)]
    pub scene: Scene,
    pub timeline: Vec<Entry>,
    pub latency: Vec<Sample>,
    pub dumps: Vec<Dump>,
}

/// The node as it was when the cause was found. Later pods and upgrades did not cause it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scene {
    /// False if it comes from the agent's first pass, when counts may still be short.
    pub complete: bool,
    pub node: Node,
    pub advisories: Vec<Advisory>,
    pub warnings: Vec<Warning>,
    pub limits: Vec<Limit>,
    pub slowest: Vec<SlowCall>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    pub time: Timestamp,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dump {
    pub time: Timestamp,
    pub program: String,
    pub pid: i32,
    /// Each distinct stack once, without argument values.
    pub stacks: Vec<String>,
}

impl Report {
    /// Whether a fault that this report lacks is really absent.
    pub fn shows_everything(&self) -> bool {
        self.complete && self.error.is_none()
    }
}

impl Incident {
    /// The incident as one report shows it.
    pub fn seen(report: &Report, finding: &Finding) -> Self {
        let mut incident = Self {
            format: FORMAT,
            id: format!("{}-{}", report.time.strftime("%Y%m%d-%H%M%S"), tag(finding)),
            plegwatch: env!("CARGO_PKG_VERSION").to_owned(),
            detected: report.time,
            updated: report.time,
            ended: None,
            blocked_pleg: finding.blocks_pleg,
            finding: finding.clone(),
            scene: Scene {
                complete: report.complete,
                node: report.node.clone(),
                advisories: report.advisories.clone(),
                warnings: report.warnings.clone(),
                limits: report.limits.clone(),
                slowest: report.slowest.clone(),
            },
            timeline: Vec::new(),
            latency: vec![Sample::of(report)],
            dumps: Vec::new(),
        };
        incident.settle_timeline();
        incident
    }

    /// Whether the finding has this incident's culprit. Findings' ids differ from one process to the next.
    pub fn concerns(&self, finding: &Finding) -> bool {
        match (&self.finding.container, &finding.container) {
            _ if self.finding.id == finding.id => true,
            (Some(ours), Some(theirs)) => ours.id == theirs.id,
            (None, None) => self.finding.cause == finding.cause,
            _ => false,
        }
    }

    /// Whether both are views of one incident: the same culprit, at times that overlap.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.id == other.id || (self.concerns(&other.finding) && self.lasted_to(other) && other.lasted_to(self))
    }

    fn lasted_to(&self, other: &Self) -> bool {
        let onset = other.finding.since;
        match self.ended {
            Some(ended) => onset <= ended,
            None => self.finding.container.is_some() || onset.duration_since(self.updated) <= NODE_FAULT_MEMORY,
        }
    }

    /// Takes in another view of this incident. Taking in the same view again changes nothing.
    pub fn absorb(&mut self, other: Self) {
        let since = self.finding.since.min(other.finding.since);
        // A fault that is clearing, or half repaired, shows less than it did.
        let is_vaguer = clarity(&other.finding) < clarity(&self.finding);
        if other.updated >= self.updated {
            if !is_vaguer {
                let knows_more = other.scene.node.versions.len() > self.scene.node.versions.len();
                if !self.scene.complete || knows_more || other.finding.cause != self.finding.cause {
                    self.scene = other.scene;
                }
                self.finding = other.finding;
            }
            self.updated = other.updated;
            self.ended = other.ended.map(|ended| self.ended.unwrap_or(ended));
        }
        self.finding.since = since;
        self.detected = self.detected.min(other.detected);
        self.blocked_pleg |= other.blocked_pleg;
        self.timeline.extend(other.timeline);
        self.settle_timeline();
        latency::extend(&mut self.latency, other.latency);
        for dump in other.dumps {
            self.add_dump(dump);
        }
    }

    pub fn end(&mut self, time: Timestamp) {
        // The clock may have been set back.
        self.updated = self.updated.max(time);
        self.ended = Some(self.updated);
        self.settle_timeline();
    }

    pub fn note(&mut self, time: Timestamp, reason: &str, message: &str) {
        self.timeline.push(Entry { time, reason: reason.to_owned(), message: message.to_owned() });
        self.settle_timeline();
    }

    /// Keeps each program's newest dump.
    pub fn add_dump(&mut self, dump: Dump) {
        match self.dumps.iter_mut().find(|kept| kept.program == dump.program) {
            Some(kept) if kept.time < dump.time => *kept = dump,
            Some(_) => {}
            None => self.dumps.push(dump),
        }
    }

    pub fn duration(&self) -> std::time::Duration {
        self.ended.unwrap_or(self.updated).duration_since(self.finding.since).try_into().unwrap_or_default()
    }

    /// Writes the three milestones anew from the fields, so that no merge can leave two of them.
    fn settle_timeline(&mut self) {
        let mut notes = std::mem::take(&mut self.timeline);
        notes.retain(|entry| ![ONSET, DETECTED, ENDED].contains(&entry.reason.as_str()));
        notes.sort();
        notes.dedup();
        if notes.len() > TIMELINE_LIMIT {
            notes.drain(TIMELINE_LIMIT / 2..notes.len() - TIMELINE_LIMIT / 2);
        }
        let milestone =
            |time, reason: &str, message: &str| Entry { time, reason: reason.into(), message: message.into() };
        self.timeline.push(milestone(self.finding.since, ONSET, "the first sign of the fault"));
        self.timeline.push(milestone(self.detected, DETECTED, "plegwatch reported it"));
        self.timeline.extend(notes);
        self.timeline.extend(self.ended.map(|time| milestone(time, ENDED, "the fault was no longer seen")));
        self.timeline.sort_by_key(|entry| entry.time);
    }
}

fn clarity(finding: &Finding) -> (bool, bool) {
    (finding.cause != Cause::Unknown, finding.chain.iter().any(|link| link.root))
}

/// The culprit's part of an id, and so of a file's name.
fn tag(finding: &Finding) -> String {
    match &finding.container {
        Some(container) => crate::text::short_id(&container.id).replace(|c: char| !c.is_ascii_alphanumeric(), "x"),
        None => format!("node-{}", finding.cause),
    }
}

/// Whether the record of this id was named after the finding's culprit.
pub fn is_named_after(id: &str, finding: &Finding) -> bool {
    id.ends_with(&tag(finding))
}

#[cfg(test)]
mod tests {
    use super::super::examples::{at, hang, report};
    use super::*;

    fn seen(second: i64, finding: &Finding) -> Incident {
        Incident::seen(&report(second, std::slice::from_ref(finding)), finding)
    }

    #[test]
    fn the_same_container_hanging_after_its_recovery_is_a_new_incident() {
        let mut first = seen(5, &hang('a', 0));
        assert!(first.is_same_as(&seen(9000, &hang('a', 8990))) && !first.is_same_as(&seen(5, &hang('b', 0))));
        first.end(at(20));
        assert!(first.is_same_as(&seen(15, &hang('a', 10))) && !first.is_same_as(&seen(35, &hang('a', 30))));
    }

    #[test]
    fn a_fault_of_the_node_continues_only_with_its_cause_and_within_the_hour() {
        let fault = |cause, since| seen(since, &Finding { cause, container: None, ..hang('n', since) });
        let first = fault(Cause::RuntimeDown, 0);
        let later = [fault(Cause::RuntimeDown, 600), fault(Cause::Overload, 600), fault(Cause::RuntimeDown, 9000)];
        assert_eq!(later.map(|later| first.is_same_as(&later)), [true, false, false]);
    }

    #[test]
    fn a_refined_cause_replaces_the_evidence_and_a_vaguer_one_does_not() {
        let vague = Finding { cause: Cause::Unknown, chain: Vec::new(), ..hang('a', 0) };
        let mut incident = seen(5, &vague);
        incident.absorb(seen(7, &hang('a', 0)));
        incident.absorb(seen(9, &vague));
        assert_eq!((incident.finding, incident.detected, incident.updated), (hang('a', 0), at(5), at(9)));
    }

    #[test]
    fn an_upgrade_during_the_hang_does_not_change_the_versions_on_record() {
        let with_runc = |second, version: &str| {
            let mut incident = seen(second, &hang('a', 0));
            incident.scene.node.versions.insert("runc".into(), version.into());
            incident
        };
        let mut incident = seen(3, &hang('a', 0));
        incident.absorb(with_runc(5, "1.0.0-rc93"));
        incident.absorb(with_runc(500, "1.0.0-rc94"));
        assert_eq!(incident.scene.node.versions["runc"], "1.0.0-rc93");
    }

    #[test]
    fn an_older_view_adds_its_notes_once_and_does_not_reopen_the_incident() {
        let (mut incident, mut older) = (seen(5, &hang('a', 0)), seen(8, &hang('a', 2)));
        incident.end(at(20));
        older.note(at(19), "RepairStarted", "ending pid 7");
        incident.absorb(older.clone());
        incident.absorb(older);
        let timeline: Vec<_> = incident.timeline.iter().map(|entry| (entry.time, entry.reason.as_str())).collect();
        assert_eq!(timeline, [(at(0), ONSET), (at(5), DETECTED), (at(19), "RepairStarted"), (at(20), ENDED)]);
    }

    #[test]
    fn a_flood_of_notes_keeps_the_first_and_the_last() {
        let mut incident = seen(0, &hang('a', 0));
        (1..=300).for_each(|second| incident.note(at(second), "RepairRefused", ""));
        let times: Vec<_> = incident.timeline[2..].iter().map(|entry| entry.time).collect();
        assert_eq!(times, (1..=50).chain(251..=300).map(at).collect::<Vec<_>>());
    }

    #[test]
    fn a_container_id_cannot_lead_out_of_the_directory() {
        let mut finding = hang('a', 0);
        finding.container.as_mut().unwrap().id = "../../etc/é".into();
        assert_eq!(seen(0, &finding).id, "20200913-122640-xxxxxxetcxx");
    }
}
