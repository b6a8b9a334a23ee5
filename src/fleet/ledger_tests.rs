use super::*;
use crate::report::{Cause, ContainerRef, Node};

const HOUR: Duration = Duration::from_hours(1);

fn report(hour: i64, runc: &str, pods: usize, findings: &[Finding]) -> Report {
    let versions = [("kernel", "5.4.0"), ("runc", runc)].into_iter().filter(|(_, version)| !version.is_empty());
    let versions = versions.map(|(component, version)| (component.to_owned(), version.to_owned())).collect();
    let (time, node) = (Timestamp::from_second(hour * 3600).unwrap(), Node { pods, versions, ..Node::default() });
    Report { time, complete: true, node, findings: findings.to_vec(), ..Report::default() }
}

fn finding(cause: Cause, blocks_pleg: bool) -> Finding {
    Finding {
        cause,
        blocks_pleg,
        container: Some(ContainerRef { id: "a".into(), ..Default::default() }),
        ..Default::default()
    }
}

fn stall() -> [Finding; 1] {
    [finding(Cause::PipeDeadlock, true)]
}

fn after(reports: &[Report]) -> Ledger {
    let mut ledger = Ledger::new("n");
    for report in reports {
        ledger.observe(report, HOUR);
    }
    ledger
}

/// Each period's runc, pods, hours and stalls.
fn periods(ledger: &Ledger) -> Vec<String> {
    ledger
        .summary
        .rows()
        .map(|row| format!("{} {} {} {}", row.versions["runc"], row.pods, row.observed_hours, row.stalls))
        .collect()
}

#[test]
fn hours_and_stalls_stay_with_the_versions_and_density_of_their_time() {
    let ledger = after(&[
        report(1, "old", 10, &[]),
        report(2, "old", 120, &stall()),
        report(3, "old", 20, &[]),
        report(4, "old", 110, &stall()),
        report(5, "new", 110, &stall()),
    ]);
    assert_eq!(periods(&ledger), ["old 15 2 0", "old 115 2 2", "new 110 1 0"]);
}

#[test]
fn a_finding_counts_once_as_what_it_turns_out_to_be() {
    let (vague, clear) = (Cause::Unknown, Cause::HelperHung);
    let stages = [(vague, false), (vague, true), (clear, true), (vague, true), (clear, false)];
    let ledger = after(&stages.map(|(cause, blocks)| report(1, "r", 9, &[finding(cause, blocks)])));
    let period = &ledger.summary.periods[0];
    assert_eq!((&period.stalls, period.other_findings), (&BTreeMap::from([("helper-hung".to_owned(), 1)]), 0));
}

#[test]
fn a_finding_that_moves_to_another_container_of_its_pod_counts_once() {
    let mut moved = stall();
    moved[0].container.as_mut().unwrap().id = "b".into();
    assert_eq!(periods(&after(&[report(1, "r", 9, &stall()), report(2, "r", 9, &moved)])), ["r 9 2 1"]);
}

#[test]
fn a_restart_during_a_stall_does_not_count_it_again() {
    let state = tempfile::tempdir().unwrap();
    after(&[report(1, "r", 9, &stall())]).save(state.path()).unwrap();
    let mut ledger = Ledger::load(state.path()).unwrap();
    ledger.observe(&Report { complete: false, ..report(2, "r", 0, &[]) }, HOUR);
    ledger.observe(&report(3, "r", 9, &stall()), HOUR);
    assert_eq!(periods(&ledger), ["r 9 2 1"]);
}

#[test]
fn a_stall_counts_against_a_version_that_it_keeps_from_being_read() {
    assert_eq!(periods(&after(&[report(1, "r", 9, &[]), report(2, "", 9, &stall())])), ["r 9 2 1"]);
    assert_eq!(periods(&after(&[report(1, "", 9, &stall()), report(2, "r", 9, &[])])), ["r 9 2 1"]);
}

#[test]
fn only_stalls_and_versions_are_urgent() {
    let mut ledger = Ledger::new("n");
    let urgent = [
        report(1, "old", 9, &[]),
        report(2, "old", 99, &[]),
        report(3, "old", 99, &[finding(Cause::OrphanedShim, false)]),
        report(4, "old", 99, &stall()),
        report(5, "old", 99, &stall()),
        report(6, "old", 99, &[]),
        report(7, "new", 99, &[]),
    ];
    assert_eq!(urgent.map(|report| ledger.observe(&report, HOUR)), [true, false, false, true, false, true, true]);
}

#[test]
fn a_replacement_of_the_same_name_inherits_the_history_once() {
    let earlier = after(&[report(1, "old", 9, &stall())]).summary;
    let mut ledger = after(&[report(5, "new", 9, &[])]);
    ledger.adopt(earlier.clone());
    ledger.adopt(earlier);
    assert_eq!(periods(&ledger), ["old 9 1 1", "new 9 1 0"]);
}

#[test]
fn the_summary_stays_small_however_often_versions_change() {
    let mut ledger = after(&(0..100).map(|hour| report(hour, &hour.to_string(), 9, &[])).collect::<Vec<_>>());
    assert_eq!(ledger.summary.periods.len(), PERIOD_LIMIT);
    ledger.observe(&report(100 * 24, "99", 9, &[]), HOUR);
    assert_eq!(periods(&ledger), ["99 9 2 0"]);
}
