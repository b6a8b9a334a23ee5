//! Everything that `plegwatch fleet` says, which is also its JSON.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::conclusion::{self, HOURS_A_WEEK, Verdict};
use super::publisher::STALLED_RENEWAL;
use super::rows::Row;
use super::statistics::{self, Estimate};
use super::study::{Baseline, Group, Level, Study, Totals};
use super::summary::Stall;
use super::suspects::{self, Search};
use crate::report::{Advisory, Versions};
use crate::versions::{self, Catalogue};

const SCHEMA: u32 = 1;
/// A node that is this far behind the newest summary is gone. Its stalls still count, but it runs nothing now.
const GONE_AFTER: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, Serialize)]
pub struct Analysis {
    schema: u32,
    pub verdict: Verdict,
    pub conclusion: String,
    #[serde(flatten)]
    pub totals: Totals,
    pub stalls_by_cause: BTreeMap<String, u64>,
    /// Findings that never blocked PLEG, and are not counted as stalls.
    pub other_findings: u64,
    pub comparisons: usize,
    /// Strongest first.
    pub suspects: Vec<Suspect>,
    pub stalled_now: Vec<StalledNode>,
    pub advisories: Vec<AdvisedNodes>,
    /// Every version, then every band of density.
    pub groups: Vec<Comparison>,
}

#[derive(Debug, Serialize)]
pub struct Suspect {
    #[serde(flatten)]
    pub level: Level,
    #[serde(flatten)]
    pub totals: Totals,
    /// Allowing for the suspects before it.
    pub ratio: Estimate,
    /// Allowing for the number of comparisons.
    pub p_value: f64,
    pub inseparable_from: Vec<Level>,
    pub settled_by: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub level: Level,
    #[serde(flatten)]
    pub totals: Totals,
    /// Stalls a node-week, with each node counted until its first.
    pub rate: Estimate,
    /// The rate over that of the rest, if there is a rest.
    pub ratio: Option<Estimate>,
    pub standing: Option<Standing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Suspect,
    /// It explains a suspect's stalls nearly as well.
    Rival,
    /// It stands out only because it shares nodes with a suspect.
    Bystander,
}

#[derive(Debug, Serialize)]
pub struct StalledNode {
    pub node: String,
    #[serde(flatten)]
    pub stall: Stall,
    pub last_seen: Timestamp,
}

#[derive(Debug, Serialize)]
pub struct AdvisedNodes {
    #[serde(flatten)]
    pub advisory: Advisory,
    pub nodes: Vec<String>,
}

impl Analysis {
    /// `rows` come from [`super::Pool::into_rows`].
    pub fn new(rows: &[Row], catalogue: &Catalogue, now: Timestamp) -> Self {
        let study = Study::new(rows);
        let (search, baseline) = (suspects::search(&study), study.baseline(&[]));
        let (verdict, conclusion) = conclusion::conclude(&study, &search);
        let mut stalls_by_cause = BTreeMap::<String, u64>::new();
        for (cause, &count) in rows.iter().flat_map(|row| &row.causes) {
            *stalls_by_cause.entry(cause.clone()).or_default() += u64::from(count);
        }
        let current: Vec<&Row> = rows.chunk_by(|left, right| left.node == right.node).filter_map(<[_]>::last).collect();
        Self {
            schema: SCHEMA,
            verdict,
            conclusion,
            totals: study.totals(&study.everyone()),
            stalls_by_cause,
            other_findings: rows.iter().map(|row| u64::from(row.other_findings)).sum(),
            comparisons: search.comparisons,
            suspects: search.suspects.iter().map(|suspect| describe(&study, suspect)).collect(),
            stalled_now: current.iter().filter_map(|row| stalled(row, now)).collect(),
            advisories: advised(&current, catalogue),
            groups: study
                .versions
                .iter()
                .chain(&study.bands)
                .map(|group| compare(&study, group, &baseline, &search))
                .collect(),
        }
    }
}

fn describe(study: &Study, suspect: &suspects::Suspect) -> Suspect {
    Suspect {
        level: suspect.group.level.clone(),
        totals: study.totals(&suspect.group.members),
        ratio: suspect.split.estimate(),
        p_value: suspect.p_value,
        inseparable_from: suspect.rivals.iter().map(|rival| rival.level.clone()).collect(),
        settled_by: conclusion::settling_pool(study, suspect),
    }
}

fn compare(study: &Study, group: &Group, baseline: &Baseline, search: &Search) -> Comparison {
    // A version covers itself, and a threshold covers its bands.
    let covers = |other: &Group| other.level.factor == group.level.factor && other.holds(group.members[0]);
    let standings = [
        (Standing::Suspect, search.suspects.iter().any(|suspect| covers(suspect.group))),
        (Standing::Rival, search.suspects.iter().flat_map(|suspect| &suspect.rivals).any(|rival| covers(rival))),
        (Standing::Bystander, !group.level.is_density() && search.conspicuous.iter().any(|other| covers(other))),
    ];
    let events = study.sum(&group.members, |unit| unit.event);
    let weeks = study.sum(&group.members, |unit| unit.hours_at_risk) / HOURS_A_WEEK;
    Comparison {
        level: group.level.clone(),
        totals: study.totals(&group.members),
        rate: statistics::rate(events / baseline.dispersion, weeks / baseline.dispersion),
        ratio: study.split(group, baseline).map(|split| split.estimate()),
        standing: standings.into_iter().find_map(|(standing, holds)| holds.then_some(standing)),
    }
}

/// A stalled node that has missed two renewals has died or been removed.
fn stalled(row: &Row, now: Timestamp) -> Option<StalledNode> {
    let (stall, last_seen) = (row.stalled.clone()?, row.last_seen?);
    let is_fresh = now.duration_since(last_seen).as_secs_f64() < 3.0 * STALLED_RENEWAL.as_secs_f64();
    is_fresh.then(|| StalledNode { node: row.node.clone(), stall, last_seen })
}

fn advised(current: &[&Row], catalogue: &Catalogue) -> Vec<AdvisedNodes> {
    let newest = current.iter().filter_map(|row| row.last_seen).max();
    let is_gone =
        |row: &Row| newest.zip(row.last_seen).is_some_and(|(newest, seen)| newest.duration_since(seen) > GONE_AFTER);
    let mut running = BTreeMap::<(&String, &String), Vec<&String>>::new();
    for row in current.iter().filter(|row| !is_gone(row)) {
        row.versions.iter().for_each(|version| running.entry(version).or_default().push(&row.node));
    }
    let mut advised = Vec::new();
    for ((component, version), nodes) in running {
        // A file made from kubectl's or a package manager's output has `containerd://1.7.14` or `5:20.10.5`.
        let bare = versions::extract(component, version).map(|bare| (component.clone(), bare));
        for advisory in catalogue.matching(&Versions::from_iter(bare), &[]) {
            advised.push(AdvisedNodes { advisory, nodes: nodes.iter().map(|&node| node.clone()).collect() });
        }
    }
    advised
}
