//! Counts a node's hours and stalls under the versions and density that they happened with.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::density;
use super::summary::{FORMAT, Period, Stall, Summary};
use crate::report::{Cause, Finding, Report, Versions};
use crate::{store, text};

/// Three sets of versions in every band, and under 10 KiB.
const PERIOD_LIMIT: usize = 24;
/// Versions that were replaced a quarter ago say little about today's fleet.
const PERIOD_MEMORY: SignedDuration = SignedDuration::from_hours(90 * 24);
/// A version that becomes known this soon after a period began was there from its start. Few stalls last longer.
const LATE_VERSIONS: SignedDuration = SignedDuration::from_hours(2);
/// Room for a pod's and a container's usual names. The incident has the whole of them.
const CULPRIT_BYTES: usize = 200;
/// Ten times a full ledger on a node whose every container hangs.
const SIZE_LIMIT: u64 = 2 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    #[serde(flatten)]
    pub summary: Summary,
    /// The current findings, by culprit. They are stored so that an agent that restarts counts none of them again.
    #[serde(default)]
    counted: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    /// The `since` of the period that it counts in.
    period: Timestamp,
    /// Its cause, if it has blocked PLEG.
    stall: Option<String>,
    /// The finding's id, which stays when it names another container of its pod. The next agent has other ids.
    #[serde(skip)]
    finding: Option<String>,
}

impl Ledger {
    pub fn path(state_dir: &Path) -> PathBuf {
        state_dir.join("fleet.json")
    }

    pub fn load(state_dir: &Path) -> anyhow::Result<Self> {
        let path = Self::path(state_dir);
        let load = || {
            let json = store::read_text(&path, SIZE_LIMIT)?;
            anyhow::Ok(Self { summary: Summary::parse(&json)?, ..serde_json::from_str(&json)? })
        };
        load().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn save(&self, state_dir: &Path) -> anyhow::Result<()> {
        let path = Self::path(state_dir);
        store::write_atomically(&path, &serde_json::to_vec(self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn new(node: &str) -> Self {
        Self { summary: Summary { format: FORMAT, node: node.to_owned(), ..Summary::default() }, ..Self::default() }
    }

    /// Counts a report and the time since the one before. Returns whether the fleet should hear of it soon.
    pub fn observe(&mut self, report: &Report, elapsed: Duration) -> bool {
        // Time in which no stall could have been seen is not time without stalls.
        if !report.shows_everything() {
            return false;
        }
        let before = self.headline();
        let period = self.enter_period(report);
        let (hours, since) = (elapsed.as_secs_f64() / 3600.0, period.since);
        period.hours += hours;
        if hours > 0.0 {
            period.pods += (report.node.pods as f64 - period.pods) * hours / period.hours;
        }
        period.last_seen = report.time;
        self.count(&report.findings, since);
        self.summary.updated = report.time;
        self.summary.stalled = report.findings.iter().find(|finding| finding.blocks_pleg).map(|finding| Stall {
            cause: finding.cause.to_string(),
            culprit: text::clip(&finding.culprit(), CULPRIT_BYTES).to_owned(),
            since: finding.since,
        });
        before != self.headline()
    }

    /// Takes in what an earlier agent of this node's name counted, on this disk or on one that is gone.
    pub fn adopt(&mut self, earlier: Summary) {
        let periods = &mut self.summary.periods;
        for period in earlier.periods.into_iter().rev() {
            match periods.iter_mut().find(|own| own.since == period.since) {
                Some(own) if own.hours < period.hours => *own = period,
                Some(_) => {}
                None => periods.insert(0, period),
            }
        }
        periods.drain(..periods.len().saturating_sub(PERIOD_LIMIT));
    }

    /// What may not wait for the next renewal: the versions, and stalls beginning or ending.
    fn headline(&self) -> (Option<Arc<Versions>>, Option<String>, usize) {
        let Summary { periods, stalled, .. } = &self.summary;
        let stalls = self.counted.values().filter(|entry| entry.stall.is_some()).count();
        (
            periods.last().map(|period| period.versions.clone()),
            stalled.as_ref().map(|stall| stall.cause.clone()),
            stalls,
        )
    }

    /// A daemon that hangs may not tell its version, or tell it late, and its stall must count against it all the same.
    fn settle_versions(&mut self, report: &Report) -> Arc<Versions> {
        let (reported, runtime) = (&Arc::new(report.node.versions.clone()), report.node.runtime.as_deref());
        let Some(last) = self.summary.periods.last_mut() else { return reported.clone() };
        let within = |few: &Versions, all: &Versions| few.iter().all(|(name, version)| all.get(name) == Some(version));
        if within(&last.versions, reported) && report.time.duration_since(last.since) < LATE_VERSIONS {
            last.versions = reported.clone();
        }
        // The one change that only takes a version away.
        let has_left_docker = runtime == Some("containerd") && last.versions.contains_key("docker");
        if within(reported, &last.versions) && !has_left_docker { last.versions.clone() } else { reported.clone() }
    }

    fn enter_period(&mut self, report: &Report) -> &mut Period {
        let (versions, pods) = (self.settle_versions(report), report.node.pods as f64);
        let periods = &mut self.summary.periods;
        let fits = |period: &Period| period.versions == versions && density::band(period.pods) == density::band(pods);
        let period = match periods.iter().rposition(fits) {
            Some(index) => periods.remove(index),
            None => Period { since: report.time, versions, pods, ..Period::default() },
        };
        periods.retain(|old| report.time.duration_since(old.last_seen) < PERIOD_MEMORY);
        periods.drain(..periods.len().saturating_sub(PERIOD_LIMIT - 1));
        periods.push_mut(period)
    }

    /// A finding counts once, in the period where it began, as what it has turned out to be.
    fn count(&mut self, findings: &[Finding], current_period: Timestamp) {
        let mut before = std::mem::take(&mut self.counted);
        for finding in findings {
            let key = match &finding.container {
                Some(container) => container.id.clone(),
                // A lasting fault of the node that blocks nothing must not hide the node's stalls.
                None => format!("node, blocking: {}", finding.blocks_pleg),
            };
            if self.counted.contains_key(&key) {
                continue;
            }
            let id = Some(finding.id.clone());
            let earlier = before.extract_if(.., |_, entry| entry.finding == id).next().map(|(_, entry)| entry);
            let earlier = earlier.or_else(|| before.remove(&key));
            earlier.iter().for_each(|earlier| self.tally(earlier, -1));
            let (period, known) = earlier.map_or((current_period, None), |earlier| (earlier.period, earlier.stall));
            // A fault that is clearing shows less than it did.
            let says_more = finding.blocks_pleg && (finding.cause != Cause::Unknown || known.is_none());
            let entry = Entry { period, stall: says_more.then(|| finding.cause.to_string()).or(known), finding: id };
            self.tally(&entry, 1);
            self.counted.insert(key, entry);
        }
    }

    fn tally(&mut self, entry: &Entry, change: i32) {
        let Some(period) = self.summary.periods.iter_mut().find(|period| period.since == entry.period) else { return };
        let count = match &entry.stall {
            Some(cause) => period.stalls.entry(cause.clone()).or_default(),
            None => &mut period.other_findings,
        };
        *count = count.saturating_add_signed(change);
        period.stalls.retain(|_, count| *count > 0);
    }
}

#[cfg(test)]
#[path = "ledger_tests.rs"]
mod tests;
