//! Events on their way to the API server: repeats are merged, the pace is limited, and an outage loses nothing.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::agent::News;
use crate::report::PodRef;

/// A fault and its recovery, on the node and on the pod, for each of 250 pods. At most a megabyte.
const CAPACITY: usize = 1000;
/// Several whole incidents, with their repair steps, go out without delay.
const BURST: u32 = 40;
/// After a burst. With the same bug on 5,000 nodes, the API server gets 500 events a second.
const PACE: Duration = Duration::from_secs(10);
/// Repeats of one event within this time become one update of its count.
const MERGE_FOR: Duration = Duration::from_secs(60);
/// An API server refuses valid requests for a moment while it starts, as it does just after a role was granted. A
/// namespace that is being deleted refuses for good. A minute of tries tells them apart.
const REFUSALS: u32 = 6;

/// What makes two events the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    /// None for the node.
    pub pod: Option<PodRef>,
    pub reason: &'static str,
    pub message: String,
    pub warning: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Letter {
    /// Fixed before the first try, so that a retry after a lost reply makes no duplicate.
    pub id: u64,
    pub subject: Subject,
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: i32,
    /// The count that the API server has.
    pub delivered: i32,
}

struct Entry {
    letter: Letter,
    urgent: bool,
    not_before: Instant,
    refusals: u32,
}

impl Entry {
    fn is_pending(&self) -> bool {
        self.letter.delivered < self.letter.count
    }
}

pub struct Outbox {
    entries: Vec<Entry>,
    next_id: u64,
    /// When all that was sent would have gone out at the steady pace.
    paced_until: Instant,
}

impl Outbox {
    /// Ids count up from `first_id`, which must differ from those of earlier agents.
    pub fn new(first_id: u64, now: Instant) -> Self {
        Self { entries: Vec::new(), next_id: first_id, paced_until: now }
    }

    /// Urgent news passes a backlog.
    pub fn post(&mut self, news: &News, urgent: bool, now: Instant) {
        let targets = news.on_node.then_some(None).into_iter().chain(news.pod.clone().map(Some));
        for pod in targets {
            let subject =
                Subject { pod, reason: news.reason, message: super::fit(&news.message), warning: news.warning };
            if let Some(entry) = self.entries.iter_mut().find(|entry| entry.letter.subject == subject) {
                entry.letter.count = entry.letter.count.saturating_add(1);
                entry.letter.last = news.time;
                continue;
            }
            self.make_room();
            self.next_id = self.next_id.wrapping_add(1);
            let letter =
                Letter { id: self.next_id, subject, first: news.time, last: news.time, count: 1, delivered: 0 };
            self.entries.push(Entry { letter, urgent, not_before: now, refusals: 0 });
        }
    }

    /// The letter to send now; or else when to ask again, which is None if nothing waits.
    pub fn next(&self, now: Instant) -> Result<Letter, Option<Instant>> {
        let debt = self.paced_until.saturating_duration_since(now);
        let allowed = now + debt.saturating_sub(PACE * (BURST - 1));
        let pending = self.entries.iter().filter(|entry| entry.is_pending());
        let turn = |entry: &Entry| entry.not_before.max(allowed);
        match pending.min_by_key(|entry| (turn(entry), !entry.urgent)) {
            Some(entry) if turn(entry) <= now => Ok(entry.letter.clone()),
            waiting => Err(waiting.map(turn)),
        }
    }

    pub fn delivered(&mut self, letter: &Letter, now: Instant) {
        if let Some(entry) = self.spend(letter, now) {
            (entry.letter.delivered, entry.refusals, entry.not_before) = (letter.count, 0, now + MERGE_FOR);
        }
    }

    /// The API server will not take this one. Others go on, and in the end it is given up.
    pub fn refused(&mut self, letter: &Letter, now: Instant) {
        if let Some(entry) = self.spend(letter, now) {
            (entry.refusals, entry.not_before) = (entry.refusals + 1, now + PACE);
        }
        self.entries.retain(|entry| entry.refusals < REFUSALS);
    }

    fn spend(&mut self, letter: &Letter, now: Instant) -> Option<&mut Entry> {
        self.paced_until = self.paced_until.max(now) + PACE;
        self.entries.iter_mut().find(|entry| entry.letter.id == letter.id)
    }

    /// Drops the oldest of what matters least.
    fn make_room(&mut self) {
        let worth = |index: &usize| (self.entries[*index].is_pending(), self.entries[*index].urgent);
        if self.entries.len() >= CAPACITY
            && let Some(index) = (0..self.entries.len()).min_by_key(worth)
        {
            self.entries.remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn news(message: impl ToString) -> News {
        let (time, message) = (Timestamp::UNIX_EPOCH, message.to_string());
        News { time, reason: "Test", message, warning: true, pod: None, on_node: true, finding: None }
    }

    fn drain(outbox: &mut Outbox, now: Instant) -> Vec<Letter> {
        std::iter::from_fn(|| outbox.next(now).ok().inspect(|letter| outbox.delivered(letter, now))).collect()
    }

    #[test]
    fn repeats_become_one_later_update_of_the_same_event() {
        let now = Instant::now();
        let mut outbox = Outbox::new(0, now);
        outbox.post(&news("again"), true, now);
        let first = drain(&mut outbox, now);
        (0..99).for_each(|_| outbox.post(&news("again"), true, now));
        assert_eq!(outbox.next(now), Err(Some(now + MERGE_FOR)));
        assert_eq!(drain(&mut outbox, now + MERGE_FOR), [Letter { count: 100, delivered: 1, ..first[0].clone() }]);
    }

    #[test]
    fn urgent_news_passes_and_outlives_a_flood() {
        let now = Instant::now();
        let mut outbox = Outbox::new(0, now);
        for index in 0..2 * CAPACITY {
            outbox.post(&news(index), index == 100, now);
        }
        assert_eq!(outbox.entries.len(), CAPACITY);
        assert_eq!(outbox.next(now).unwrap().subject.message, "100");
    }

    #[test]
    fn a_refused_event_holds_up_no_other_and_is_given_up() {
        let mut now = Instant::now();
        let mut outbox = Outbox::new(0, now);
        ["refused", "fine"].into_iter().for_each(|message| outbox.post(&news(message), true, now));
        for attempt in 0..REFUSALS {
            outbox.refused(&outbox.next(now).unwrap(), now);
            assert_eq!(drain(&mut outbox, now).len(), usize::from(attempt == 0));
            now += PACE;
        }
        assert_eq!(outbox.next(now), Err(None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn the_pace_holds_and_everything_arrives_whatever_the_outages(
            steps in prop::collection::vec((0..3u32, 0..90u8, any::<bool>()), 1..300),
        ) {
            let start = Instant::now();
            let (mut outbox, mut now, mut sent) = (Outbox::new(0, start), start, Vec::new());
            for &(gap, message, is_up) in &steps {
                now += Duration::from_secs(gap.into());
                outbox.post(&news(message), message % 2 == 0, now);
                if is_up {
                    sent.extend(drain(&mut outbox, now));
                }
                prop_assert!(sent.len() as u64 <= u64::from(BURST) + (now - start).as_secs() / PACE.as_secs());
            }
            sent.extend(drain(&mut outbox, now));
            while let Err(Some(later)) = outbox.next(now) {
                now = later;
                sent.extend(drain(&mut outbox, now));
            }
            prop_assert_eq!(sent.iter().map(|letter| letter.count - letter.delivered).sum::<i32>(), steps.len() as i32);
        }
    }
}
