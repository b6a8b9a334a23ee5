//! Follows reports and news, and decides what to write when. It is pure: the time is the reports'.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};

use super::latency::{self, Sample};
use super::record::Incident;
use crate::agent::News;
use crate::report::{Finding, Report};

/// Under the default scan's two seconds, so that each scan gives one sample however many reports it makes.
const SAMPLE_SPACING: SignedDuration = SignedDuration::from_millis(1500);
/// Three minutes of scans: as long as kubelet takes to notice a stall.
const HISTORY: usize = 90;
/// Long enough for the chart to show the recovery.
const AFTERMATH: SignedDuration = SignedDuration::from_secs(30);
/// Longer than a repair takes to verify its last step, whose news comes after the finding has gone.
const LATE_NEWS: SignedDuration = SignedDuration::from_mins(10);
/// An open record is renewed after a quarter of its age, within these bounds: fresh while someone is likely to look,
/// and cheap when a fault lasts for weeks.
const SOONEST_RENEWAL: SignedDuration = SignedDuration::from_secs(10);
pub const LATEST_RENEWAL: SignedDuration = SignedDuration::from_mins(5);

pub struct Tracker {
    history: VecDeque<Sample>,
    /// Oldest first, which is the order in which they must be written.
    tracked: Vec<Tracked>,
    /// More incidents at once than the archive keeps would push each other out at every write.
    limit: usize,
}

struct Tracked {
    incident: Incident,
    /// The finding as last reported, which may be vaguer than the one on record.
    latest: Finding,
    write_at: Option<Timestamp>,
}

impl Tracker {
    pub fn new(limit: usize) -> Self {
        Self { history: VecDeque::new(), tracked: Vec::new(), limit }
    }

    /// Returns the findings that start an incident.
    pub fn observe<'a>(&mut self, report: &'a Report) -> Vec<&'a Finding> {
        let sample = self.sample(report);
        for tracked in &mut self.tracked {
            tracked.follow(report, sample.as_ref());
        }
        self.tracked.retain(|tracked| !tracked.is_finished(report.time));
        let mut started = Vec::new();
        for finding in &report.findings {
            let is_tracked = self.tracked.iter().any(|tracked| tracked.is_open() && tracked.latest.id == finding.id);
            if !is_tracked && self.make_room(finding) {
                let mut incident = Incident::seen(report, finding);
                latency::extend(&mut incident.latency, self.history.iter().cloned());
                self.tracked.push(Tracked { incident, latest: finding.clone(), write_at: Some(Timestamp::MIN) });
                started.push(finding);
            }
        }
        started
    }

    pub fn hear(&mut self, news: &News) {
        if let Some(finding) = &news.finding {
            self.amend(finding, |incident| incident.note(news.time, news.reason, &news.message));
        }
    }

    /// Changes the newest incident of the finding with this id.
    pub fn amend(&mut self, finding: &str, change: impl FnOnce(&mut Incident)) {
        if let Some(tracked) = self.tracked.iter_mut().rfind(|tracked| tracked.latest.id == finding) {
            change(&mut tracked.incident);
            tracked.write_at = Some(Timestamp::MIN);
        }
    }

    /// The incidents to write now.
    pub fn take_due(&mut self, now: Timestamp) -> Vec<Incident> {
        let due = self.tracked.iter_mut().filter(|tracked| tracked.write_at.is_some_and(|time| time <= now));
        due.map(|tracked| {
            let incident = &tracked.incident;
            let wait = match incident.ended {
                None => Some((now.duration_since(incident.detected) / 4).clamp(SOONEST_RENEWAL, LATEST_RENEWAL)),
                Some(ended) => Some(AFTERMATH - now.duration_since(ended)).filter(SignedDuration::is_positive),
            };
            tracked.write_at = wait.and_then(|wait| now.checked_add(wait).ok());
            incident.clone()
        })
        .collect()
    }

    /// Makes these incidents due again, because their write failed.
    pub fn retry(&mut self, ids: &[String]) {
        for tracked in self.tracked.iter_mut().filter(|tracked| ids.contains(&tracked.incident.id)) {
            tracked.write_at = Some(Timestamp::MIN);
        }
    }

    fn sample(&mut self, report: &Report) -> Option<Sample> {
        if self.history.back().is_some_and(|last| report.time.duration_since(last.time).abs() < SAMPLE_SPACING) {
            return None;
        }
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(Sample::of(report));
        self.history.back().cloned()
    }

    /// An ended incident gives way to any finding, and a harmless one to a finding that blocks PLEG.
    fn make_room(&mut self, finding: &Finding) -> bool {
        if self.tracked.len() < self.limit {
            return true;
        }
        let ended = self.tracked.iter().position(|tracked| !tracked.is_open());
        let harmless = self.tracked.iter().rposition(|tracked| finding.blocks_pleg && !tracked.incident.blocked_pleg);
        ended.or(harmless).map(|index| self.tracked.remove(index)).is_some()
    }
}

impl Tracked {
    fn is_open(&self) -> bool {
        self.incident.ended.is_none()
    }

    fn is_finished(&self, now: Timestamp) -> bool {
        self.write_at.is_none() && self.incident.ended.is_some_and(|ended| now.duration_since(ended) > LATE_NEWS)
    }

    fn follow(&mut self, report: &Report, sample: Option<&Sample>) {
        if self.incident.ended.is_none_or(|ended| report.time.duration_since(ended) <= AFTERMATH) {
            latency::extend(&mut self.incident.latency, sample.cloned());
        }
        if !self.is_open() {
            return;
        }
        match report.findings.iter().find(|finding| finding.id == self.latest.id) {
            Some(finding) => self.update(report, finding),
            None if report.shows_everything() => {
                self.incident.end(report.time);
                self.write_at = Some(Timestamp::MIN);
            }
            None => {}
        }
    }

    fn update(&mut self, report: &Report, finding: &Finding) {
        self.incident.absorb(Incident { latency: Vec::new(), ..Incident::seen(report, finding) });
        if (finding.cause, finding.blocks_pleg) != (self.latest.cause, self.latest.blocks_pleg) {
            let blocking = if finding.blocks_pleg { "blocks PLEG" } else { "does not block PLEG" };
            self.incident.note(report.time, "Changed", &format!("now {}, and {blocking}", finding.cause));
            self.write_at = Some(Timestamp::MIN);
        }
        self.latest = finding.clone();
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{at, hang, report, step};
    use super::*;
    use crate::report::Obstacle;

    /// Feeds a report every two seconds, and returns what was due.
    fn run(tracker: &mut Tracker, seconds: std::ops::Range<i64>, findings: &[Finding]) -> Vec<Incident> {
        let mut scan = |second| {
            tracker.observe(&report(second, findings));
            tracker.take_due(at(second))
        };
        seconds.step_by(2).flat_map(&mut scan).collect()
    }

    fn reasons(incident: &Incident) -> Vec<&str> {
        incident.timeline.iter().map(|entry| entry.reason.as_str()).collect()
    }

    #[test]
    fn a_healthy_node_writes_nothing() {
        assert_eq!(run(&mut Tracker::new(9), 0..600, &[]), []);
    }

    #[test]
    fn an_incident_holds_the_latency_before_it_its_changes_its_late_repair_news_and_the_recovery() {
        let (mut tracker, finding) = (Tracker::new(9), hang('a', 300));
        run(&mut tracker, 0..304, &[]);
        assert_eq!(run(&mut tracker, 304..306, std::slice::from_ref(&finding)).len(), 1, "written at once");
        run(&mut tracker, 306..320, &[Finding { blocks_pleg: true, ..finding.clone() }]);
        run(&mut tracker, 320..324, &[]);
        tracker.hear(&step(323, &finding));
        let last = run(&mut tracker, 324..1000, &[]).pop().unwrap();
        assert_eq!(reasons(&last), ["Onset", "Detected", "Changed", "Ended", "RepairStarted"]);
        assert_eq!((last.latency[0].time, last.latency.last().unwrap().time), (at(126), at(350)));
        assert!(last.blocked_pleg && tracker.tracked.is_empty());
    }

    #[test]
    fn losing_sight_of_the_node_does_not_end_an_incident() {
        let mut tracker = Tracker::new(9);
        run(&mut tracker, 4..6, &[hang('a', 0)]);
        let error = Some(Obstacle { cause: "denied".into(), remedy: String::new() });
        tracker.observe(&Report { error, ..report(60, &[]) });
        assert_eq!(tracker.take_due(at(60))[0].ended, None);
    }

    #[test]
    fn a_fault_that_lasts_is_written_less_and_less_often() {
        let mut tracker = Tracker::new(9);
        run(&mut tracker, 0..1500, &[hang('a', 0)]);
        assert_eq!(run(&mut tracker, 1500..2100, &[hang('a', 0)]).len(), 2);
    }

    #[test]
    fn a_failed_write_is_due_again_even_after_the_incident_has_ended() {
        let mut tracker = Tracker::new(9);
        run(&mut tracker, 0..2, &[hang('a', 0)]);
        let last = run(&mut tracker, 2..100, &[]).pop().unwrap();
        tracker.retry(std::slice::from_ref(&last.id));
        assert_eq!(run(&mut tracker, 9000..9002, &[]), [last]);
    }

    #[test]
    fn a_crowd_of_harmless_findings_cannot_keep_a_stall_off_the_record() {
        let mut tracker = Tracker::new(2);
        let mut findings = vec![hang('a', 0), hang('b', 0), hang('c', 0)];
        assert_eq!(tracker.observe(&report(2, &findings)).len(), 2);
        findings.insert(0, Finding { blocks_pleg: true, ..hang('d', 3) });
        assert_eq!(tracker.observe(&report(4, &findings)), [&findings[0]]);
    }
}
