use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::super::examples::{at, hang, report, step};
use super::super::{save_evidence, view};
use super::*;
use crate::config::value::Bounded;
use crate::report::Finding;

fn archive(keep: usize) -> (TempDir, Archive) {
    let state = TempDir::new().unwrap();
    let archive = Archive::new(state.path(), &Settings { keep: Bounded(keep), ..Settings::default() });
    (state, archive)
}

fn stored(archive: &Archive) -> Vec<Incident> {
    archive.list().unwrap().flatten().collect()
}

fn seen(second: i64, finding: Finding) -> Incident {
    Incident::seen(&report(second, std::slice::from_ref(&finding)), &finding)
}

#[test]
fn after_a_restart_the_same_culprit_continues_its_record_and_a_vanished_one_ends() {
    let (_state, archive) = archive(10);
    archive.save(&seen(5, hang('a', 0))).unwrap();
    archive.save(&seen(6, hang('b', 0))).unwrap();
    archive.end_abandoned(&report(100, &[hang('a', 95)])).unwrap();
    archive.save(&seen(100, hang('a', 95))).unwrap();
    let times = |incident: &Incident| (incident.finding.since, incident.detected, incident.updated, incident.ended);
    let all: Vec<_> = stored(&archive).iter().map(times).collect();
    assert_eq!(all, [(at(0), at(6), at(6), Some(at(6))), (at(0), at(5), at(100), None)]);
}

#[test]
fn a_record_whose_finding_moved_to_another_container_is_found_by_it_and_continued() {
    let (_state, archive) = archive(10);
    archive.save(&seen(5, hang('a', 0))).unwrap();
    archive.save(&seen(7, Finding { id: hang('a', 0).id, ..hang('b', 0) })).unwrap();
    archive.save(&seen(60, hang('b', 55))).unwrap();
    assert_eq!((stored(&archive).len(), archive.find("bbbb").unwrap().detected), (1, at(5)));
}

#[test]
fn writers_at_once_make_one_record_with_every_step() {
    let (state, archive) = archive(10);
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let state = state.path();
            scope.spawn(move || {
                let finding = hang('a', writer);
                let report = report(5 + writer, std::slice::from_ref(&finding));
                for index in 0..5 {
                    let notes = [step(10 + writer * 5 + index, &finding)];
                    save_evidence(state, &Settings::default(), &report, &finding, &notes).unwrap();
                }
            });
        }
    });
    let [incident] = stored(&archive).try_into().unwrap();
    assert_eq!(incident.timeline.iter().filter(|entry| entry.reason == "RepairStarted").count(), 20);
}

#[test]
fn a_repair_without_an_agent_ends_its_incident_and_keeps_the_evidence_from_before() {
    let (state, archive) = archive(10);
    let (finding, settings) = (hang('a', 0), Settings::default());
    let mut before = report(5, std::slice::from_ref(&finding));
    before.node.pods = 187;
    save_evidence(state.path(), &settings, &before, &finding, &[]).unwrap();
    save_evidence(state.path(), &settings, &report(9, &[]), &finding, &[step(8, &finding)]).unwrap();
    let [incident] = stored(&archive).try_into().unwrap();
    assert_eq!((incident.ended, incident.scene.node.pods, incident.finding), (Some(at(9)), 187, finding));
}

#[test]
fn only_the_newest_records_are_kept_and_no_scratch_file() {
    let (_state, archive) = archive(2);
    archive.save(&seen(1, hang('a', 0))).unwrap();
    fs::write(archive.directory.join("crashed.json.tmp"), "{").unwrap();
    archive.save(&seen(2, hang('b', 0))).unwrap();
    archive.save(&seen(3, hang('c', 0))).unwrap();
    assert_eq!(archive.names_ending_in("").unwrap().len(), 2);
    assert_eq!(["aaaa", "bbbb", "cccc"].map(|id| archive.find(id).is_ok()), [false, true, true]);
}

#[test]
fn a_full_disk_is_an_error_that_costs_no_record() {
    let (_state, archive) = archive(1);
    let (first, second) = (seen(1, hang('a', 0)), seen(2, hang('b', 0)));
    archive.save(&first).unwrap();
    for incident in [&first, &second] {
        std::os::unix::fs::symlink("/dev/full", archive.path(&incident.id).with_added_extension("tmp")).unwrap();
        let error = format!("{:#}", archive.save(incident).unwrap_err());
        assert!(error.contains("No space left"), "{error}");
    }
    assert_eq!(stored(&archive), [first]);
}

#[test]
fn a_damaged_or_newer_record_is_named_and_stops_nothing() {
    let (_state, archive) = archive(10);
    archive.save(&seen(1, hang('a', 0))).unwrap();
    fs::write(archive.path("3-bbbbbbbbbbbb"), r#"{"format": 1, "id""#).unwrap();
    fs::write(archive.path("4-bbbbbbbbbbbb"), r#"{"format": 2}"#).unwrap();
    archive.save(&seen(2, hang('b', 0))).unwrap();
    let unreadable: Vec<_> = archive.list().unwrap().filter_map(|read| Some(format!("{:#}", read.err()?))).collect();
    assert_eq!((stored(&archive).len(), archive.find("latest").unwrap().detected), (2, at(2)));
    assert!(unreadable[0].contains("needs a newer plegwatch") && unreadable[1].contains("damaged"), "{unreadable:?}");
}

#[test]
fn an_enormous_finding_is_shortened_to_a_readable_record() {
    let (_state, archive) = archive(10);
    archive.save(&seen(1, Finding { evidence: vec!["é".repeat(3000); 400], ..hang('a', 0) })).unwrap();
    let stored = archive.find(&"a".repeat(64)).unwrap();
    assert!(stored.concerns(&hang('a', 0)) && !stored.finding.evidence.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_record_with_any_number_or_time_changed_is_refused_or_shown_in_every_form(
        nth in any::<prop::sample::Index>(),
        typed in "[0-9]{1,19}|-[0-9]|[0-9]e-?[0-9]{1,3}|[0-9]",
    ) {
        let json = include_str!("../../tests/cli/fixtures/incident-format-1.json");
        let (at, _) = *nth.get(&json.match_indices(|c: char| c.is_ascii_digit()).collect::<Vec<_>>());
        if let Ok(incident) = serde_json::from_str(&format!("{}{typed}{}", &json[..at], &json[at + 1..])) {
            let document = view::show(&incident, Timestamp::now());
            let shown = document.html() + &document.markdown() + &document.terminal();
            prop_assert!(shown.len() < SIZE_LIMIT && !shown.contains("NaN"));
        }
    }
}
