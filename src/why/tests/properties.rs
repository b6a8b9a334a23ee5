use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::why::{Answer, Target};

/// What the parsers look for, and what a shell or a terminal would act on.
const PIECES: [&str; 22] = [
    "AttachDiskWhileBeingDetached",
    "data disk '",
    "to VM '",
    "to instance ",
    "/resourceGroups/",
    "/virtualMachines/",
    "/virtualMachineScaleSets/",
    "disk at LUN ",
    " already exists",
    "for volume \"",
    "unmounted volumes=[",
    "secret \"",
    "\" not found",
    "is reserved for ",
    "name \"",
    "'",
    "\"",
    "/",
    "]",
    "$(reboot);",
    "\x1b[2J\n",
    "é -x",
];
const REASONS: [&str; 6] =
    ["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox", "Pulled", "BackOff", "Failed"];

fn events() -> impl Strategy<Value = Vec<Event>> {
    let message = prop::collection::vec(select(&PIECES[..]), 0..14).prop_map(|pieces| pieces.concat());
    prop::collection::vec(
        (-50..5000_i64, select(&REASONS[..]), message).prop_map(|(ago, reason, text)| event(ago, reason, &text)),
        0..4,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_event_reaches_a_terminal_or_a_suggested_command_as_anything_but_text(events in events()) {
        let explanation = ask(&with_events(creating(), &events), &machine());
        prop_assert!(!explanation.advice.contains("reboot") && !explanation.advice.contains(" -x"));
        let lines = explanation.evidence.len() + 3;
        let text = Answer { subject: "pod/db-0".into(), explanation, groups: Vec::new() }.text();
        prop_assert!(!text.contains("\x1b[2J"));
        prop_assert_eq!(text.lines().count(), lines);
    }

    #[test]
    fn no_event_clears_the_runtime_or_makes_a_ready_pod_sick_or_a_waiting_one_healthy(events in events()) {
        let waiting = ask(&with_events(creating(), &events), &machine());
        prop_assert!(waiting.runtime_at_fault != Some(false) && waiting.verdict != Verdict::Healthy);
        prop_assert_eq!(ask(&with_events(ready(), &events), &machine()).verdict, Verdict::Healthy);
    }

    #[test]
    fn an_accepted_target_cannot_change_a_request_and_reads_back(word in "(pod/|sts/|Deployment.apps/)?[a-c./,=?A-]{0,5}") {
        if let Ok(target) = Target::parse(&word, None) {
            prop_assert!(!target.name.contains(['/', ',', '=', '?']) && !target.name.starts_with('.'));
            prop_assert_eq!(Target::parse(&target.to_string(), None).unwrap(), target);
        }
    }
}
