//! One condition over time: raised at once, cleared slowly, and continued from where the last agent left it.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::report::problem::{State, Verdict};

/// How long a problem is believed without a fresh look. It covers a restart of the agent, whose first pass may wait a
/// minute on a CNI plugin, yet ends well before the five minutes after which a remediator would act on a stale claim.
const TRUST_UNSEEN: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub verdict: Verdict,
    /// When the state last changed.
    pub since: Timestamp,
}

pub struct Steady {
    clear_after: Duration,
    held: Option<Held>,
    /// When a report last agreed with the held state; at first, when the agent started.
    confirmed: Instant,
    started: Instant,
    /// Whether this agent saw the state change, and so knows its time better than the Node does.
    saw_change: bool,
}

impl Steady {
    pub fn new(clear_after: Duration, now: Instant) -> Self {
        Self { clear_after, held: None, confirmed: now, started: now, saw_change: false }
    }

    pub fn held(&self) -> Option<&Held> {
        self.held.as_ref()
    }

    /// Takes a report's verdict, or None if the report has none yet.
    pub fn observe(&mut self, verdict: Option<Verdict>, now: Instant, time: Timestamp) {
        let unconfirmed = now.saturating_duration_since(self.confirmed);
        let verdict = match verdict {
            Some(verdict) => verdict,
            None if unconfirmed < TRUST_UNSEEN => return,
            None => Verdict::unknown("the first pass over the containers has not finished".into()),
        };
        let since = match &self.held {
            None => time,
            Some(held) if held.verdict.state == verdict.state => held.since,
            Some(held) if unconfirmed < self.delay(held.verdict.state, verdict.state) => return,
            Some(_) => {
                self.saw_change = true;
                time
            }
        };
        self.held = Some(Held { verdict, since });
        self.confirmed = now;
    }

    /// Continues from what an earlier agent wrote. The API server may answer only after the first reports.
    pub fn inherit(&mut self, earlier: Held) {
        match &mut self.held {
            Some(_) if self.saw_change => {}
            Some(held) if held.verdict.state == earlier.verdict.state => held.since = earlier.since,
            Some(_) if earlier.verdict.state != State::Present => {}
            _ => (self.held, self.confirmed) = (Some(earlier), self.started),
        }
    }

    fn delay(&self, from: State, to: State) -> Duration {
        match (from, to) {
            (_, State::Present) | (State::Unknown, _) => Duration::ZERO,
            (State::Present, State::Unknown) => self.clear_after.max(TRUST_UNSEEN),
            // Also keeps a planned restart of the runtime from showing as Unknown.
            _ => self.clear_after,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::State::{Absent, Present, Unknown};
    use super::*;

    const CLEAR_AFTER: u64 = 30;

    fn verdict(state: State) -> Verdict {
        Verdict { state, reason: String::new(), message: String::new() }
    }

    /// Observes at a second of the agent's life, and returns the held state with the second at which it began.
    fn at(steady: &mut Steady, second: u64, state: Option<State>) -> Option<(State, i64)> {
        let now = steady.started + Duration::from_secs(second);
        steady.observe(state.map(verdict), now, Timestamp::from_second(second as i64).unwrap());
        steady.held().map(|held| (held.verdict.state, held.since.as_second()))
    }

    fn fresh() -> Steady {
        Steady::new(Duration::from_secs(CLEAR_AFTER), Instant::now())
    }

    fn earlier(state: State) -> Held {
        Held { verdict: verdict(state), since: Timestamp::from_second(-500).unwrap() }
    }

    #[test]
    fn a_stall_keeps_its_time_through_a_restart_in_which_the_agent_is_blind_at_first() {
        let mut steady = fresh();
        steady.inherit(earlier(Present));
        for (second, state) in [(1, None), (20, Some(Unknown)), (45, Some(Unknown)), (60, Some(Present))] {
            assert_eq!(at(&mut steady, second, state), Some((Present, -500)));
        }
    }

    #[test]
    fn a_stall_keeps_its_time_when_the_api_server_answers_late() {
        let mut steady = fresh();
        at(&mut steady, 3, Some(Present));
        steady.inherit(earlier(Present));
        assert_eq!(at(&mut steady, 600, Some(Present)), Some((Present, -500)));
    }

    #[test]
    fn a_new_stall_does_not_take_the_time_of_an_old_one() {
        let mut steady = fresh();
        at(&mut steady, 3, Some(Absent));
        at(&mut steady, 400, Some(Present));
        steady.inherit(earlier(Present));
        assert_eq!(at(&mut steady, 402, Some(Present)), Some((Present, 400)));
    }

    #[test]
    fn an_inherited_stall_ends_when_it_is_gone_or_cannot_be_confirmed() {
        for (state, second, expected) in
            [(Some(Absent), 30, Absent), (Some(Unknown), 120, Unknown), (None, 120, Unknown)]
        {
            let mut steady = fresh();
            at(&mut steady, 1, state);
            steady.inherit(earlier(Present));
            assert_eq!(at(&mut steady, second - 1, state), Some((Present, -500)));
            assert_eq!(at(&mut steady, second, state), Some((expected, second as i64)));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_problem_shows_at_once_clears_late_and_moves_its_time_only_with_its_state(
            steps in prop::collection::vec((1..40u64, prop::sample::select(&[None, Some(Present), Some(Absent), Some(Unknown)][..])), 1..80),
        ) {
            let mut steady = fresh();
            let (mut second, mut before, mut last_seen) = (0, None, None);
            for (gap, state) in steps {
                second += gap;
                let after = at(&mut steady, second, state);
                if state == Some(Present) {
                    last_seen = Some(second);
                }
                let shown = after.is_some_and(|(state, _)| state == Present);
                match last_seen.map(|seen| second - seen) {
                    Some(age) if age < CLEAR_AFTER => prop_assert!(shown),
                    Some(age) if age < TRUST_UNSEEN.as_secs() => prop_assert!(!shown || state != Some(Absent)),
                    _ => prop_assert!(!shown),
                }
                if let (Some((old_state, old_time)), Some((new_state, new_time))) = (before, after) {
                    prop_assert_eq!(new_time, if new_state == old_state { old_time } else { second as i64 });
                }
                before = after;
            }
        }
    }
}
