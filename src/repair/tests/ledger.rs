use super::*;

/// Never change it: a later release that misread a ledger would refill the budget, or leave a node cordoned.
const FORMAT_1: &str = include_str!("ledger-format-1.json");

fn load(text: &str) -> anyhow::Result<Ledger> {
    let state = tempfile::tempdir()?;
    std::fs::write(state.path().join("repair-ledger.json"), text)?;
    Ledger::load(state.path())
}

#[test]
fn format_1_keeps_its_meaning_and_survives_being_saved() {
    let ledger = load(FORMAT_1).unwrap();
    let after_reboot = Moment { time: "2021-03-30T10:14:30Z".parse().unwrap(), ..Node::new().now };
    assert_eq!(ledger.spent(&after_reboot), 2);
    assert_eq!(ledger.repeats(&stopped_shim().finding, Step::Resume, &after_reboot), (1, 1));
    assert_eq!((&ledger.handed_over, ledger.reset.as_deref()), (&[HandOver::Cordon].into(), Some("1617000000000")));

    let state = tempfile::tempdir().unwrap();
    assert_eq!(Ledger::load(state.path()).unwrap(), Ledger::default());
    ledger.save(state.path()).unwrap();
    assert_eq!(Ledger::load(state.path()).unwrap(), ledger);
}

#[test]
fn a_ledger_that_is_damaged_or_from_a_later_release_is_not_taken_for_an_empty_one() {
    for text in ["", "{}", "[]", &FORMAT_1[..200]] {
        assert!(format!("{:#}", load(text).unwrap_err()).contains("repair-ledger.json"), "{text}");
    }
    assert!(format!("{:#}", load(r#"{"format": 2}"#).unwrap_err()).contains("a later release"));
}

#[test]
fn an_annotation_resets_once_and_keeps_what_must_be_undone() {
    let mut ledger = load(FORMAT_1).unwrap();
    for (annotation, attempts) in [(None, 3), (Some("1617000000000"), 3), (Some("new"), 0)] {
        ledger.apply_reset(annotation.map(str::to_owned).as_ref());
        assert_eq!((ledger.attempts.len(), ledger.handed_over.len()), (attempts, 1));
    }
}
