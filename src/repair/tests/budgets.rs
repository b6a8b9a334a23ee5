//! No sequence of faults, restarts, reboots and steps of the clock gets more repairs than the settings allow.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::value::Bounded;
use crate::repair::guard::ANY_POD_FACTOR;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

#[derive(Clone, Debug)]
enum Event {
    /// A fault of some kind is seen on some pod: as the same finding, or as a new one.
    Fault {
        kind: usize,
        pod: u8,
        is_new: bool,
    },
    Pass(u64),
    /// The agent keeps only what it stored.
    Restart,
    /// After so many seconds down.
    Reboot(u64),
    StepClock(i64),
}

/// Across a reboot only the clock tells the time, so it may step forward only in a history without one.
fn histories() -> impl Strategy<Value = Vec<Event>> {
    any::<bool>().prop_flat_map(|reboots| {
        let event = prop_oneof![
            10 => (0..4usize, 0..6u8, prop::bool::weighted(0.7)).prop_map(|(kind, pod, is_new)| Event::Fault { kind, pod, is_new }),
            6 => prop_oneof![4 => 0..6u64, 4 => 0..400u64, 2 => 0..HOUR, 1 => 0..DAY / 2].prop_map(Event::Pass),
            2 => Just(Event::Restart),
            1 => (0..100u64).prop_map(move |down| if reboots { Event::Reboot(down) } else { Event::Restart }),
            1 => (-200_000..if reboots { 0 } else { 200_000i64 }).prop_map(Event::StepClock),
        ];
        prop::collection::vec(event, 0..200)
    })
}

struct Act {
    /// True time, which the node does not know.
    second: u64,
    step: Step,
    cause: Cause,
    pod: Option<PodRef>,
}

fn live_through(history: &[Event], settings: &Settings) -> Vec<Act> {
    let mut node = Node { settings: settings.clone(), ..Node::new() };
    let (mut acts, mut second, mut findings) = (Vec::new(), 0, 0);
    let restart = |node: &mut Node| node.ledger = Ledger::parse(&serde_json::to_string(&node.ledger).unwrap()).unwrap();
    for event in history {
        match *event {
            Event::Fault { kind, pod, is_new } => {
                let helper = hung_helper(Cause::HelperHung, Job::Runtime("kill"), 60);
                let mut fault = [stopped_shim(), helper, silent_shim(), hung_daemon()][kind].clone();
                findings += usize::from(is_new);
                fault.finding.id = format!("{findings}-{kind}-{pod}");
                fault.finding.pod.iter_mut().for_each(|it| it.uid = pod.to_string());
                let Finding { cause, pod, .. } = fault.finding.clone();
                acts.extend(node.act(&fault, 0).map(|step| Act { second, step, cause, pod }));
            }
            Event::Pass(seconds) => {
                node.pass(seconds);
                second += seconds;
            }
            Event::Restart => {
                restart(&mut node);
                findings += 1;
            }
            Event::Reboot(down) => {
                restart(&mut node);
                node.pass(down);
                node.now.boot.push('1');
                (node.now.uptime_seconds, second, findings) = (0.0, second + down, findings + 1);
            }
            Event::StepClock(seconds) => node.now.time += jiff::SignedDuration::from_secs(seconds),
        }
    }
    acts
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, cases: 200, ..Default::default() })]

    #[test]
    fn no_history_exceeds_a_budget_a_repeat_limit_or_a_cool_down(history in histories(), budget in 1..12usize, limit in 1..4usize) {
        let settings = Settings { budget: Bounded(budget), repeat_limit: Bounded(limit), ..Node::with_every_step().settings };
        let acts = live_through(&history, &settings);
        let has_fault = history.iter().any(|event| matches!(event, Event::Fault { .. }));
        prop_assert_eq!(!acts.is_empty(), has_fault);
        for (index, act) in acts.iter().enumerate() {
            let within = |seconds: u64| acts[..=index].iter().filter(move |earlier| act.second - earlier.second < seconds);
            let alike = || within(DAY).filter(|earlier| (earlier.cause, earlier.step) == (act.cause, act.step));
            prop_assert!(within(HOUR).count() <= budget);
            prop_assert!(alike().filter(|earlier| earlier.pod == act.pod).count() <= limit);
            prop_assert!(alike().count() <= limit * ANY_POD_FACTOR);
            prop_assert_eq!(within(settings.cool_down.get().as_secs()).count(), 1);
            let disruptions = within(settings.disruptive_cool_down.get().as_secs()).filter(|it| it.step.is_disruptive());
            prop_assert!(!act.step.is_disruptive() || disruptions.count() == 1);
        }
    }

    #[test]
    fn no_history_takes_a_step_that_is_not_permitted(history in histories()) {
        prop_assert!(live_through(&history, &Settings::default()).iter().all(|act| act.step <= Step::EndHelper));
    }
}
