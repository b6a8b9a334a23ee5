//! The calls in flight, those that went badly, and the queue of those to make. A target never has two calls.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use super::Time;
use crate::config::Detection;
use crate::runtime::{Api, Call, CallKind, Failure, Id, Reply, State};

/// A call this old gives its slot back, so that hung calls cannot use up the concurrency.
const SLOT: Duration = Duration::from_secs(1);
/// Each parked call costs the daemon a goroutine, and dockerd a descriptor. The sweep stops here and suspects at twice
/// as many, which is well within 1,024 descriptors.
pub const PARKED_LIMIT: usize = 256;
/// Each probe of a silent shim stays parked in it.
const BACK_OFF_LIMIT: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    Hanging,
    Silent,
    Failing(Failure),
}

/// A call that has not been answered well since `since`.
#[derive(Clone, Debug, PartialEq)]
pub struct Stuck {
    pub call: Call,
    pub trouble: Trouble,
    pub since: Time,
    /// The last time that this was seen to hold.
    pub seen: Time,
}

impl Stuck {
    pub fn held(&self) -> Duration {
        self.seen.saturating_sub(self.since)
    }
}

#[derive(Default)]
struct Record {
    queued: bool,
    in_flight: bool,
    started: Option<Time>,
    latency: Duration,
    /// Whether its last flight waited on a container that was found hung.
    held_up: bool,
    bad: Option<Box<Stuck>>,
    /// The last good answer: when it was asked for, and the state that it gave.
    answer: Option<(Time, Option<State>)>,
}

pub struct Calls {
    settings: Detection,
    records: HashMap<Call, Record>,
    /// Those in flight or gone bad: all that a judgement needs to look at.
    open: BTreeSet<Call>,
    queue: VecDeque<Call>,
    urgent: Vec<Call>,
    unsupported: BTreeSet<CallKind>,
}

impl Calls {
    pub fn new(settings: Detection) -> Self {
        let (records, open, queue, urgent, unsupported) = Default::default();
        Self { settings, records, open, queue, urgent, unsupported }
    }

    /// Queues a call, unless it was made less than `gap` ago.
    pub fn want(&mut self, call: Call, gap: Duration, now: Time) {
        if self.is_due(&call, gap, now) {
            let record = self.records.entry(call.clone()).or_default();
            if !std::mem::replace(&mut record.queued, true) {
                self.queue.push_back(call);
            }
        }
    }

    /// As [`Self::want`], ahead of the queue and of the limit on concurrency.
    pub fn urge(&mut self, call: Call, gap: Duration, now: Time) {
        if self.is_due(&call, gap, now) {
            self.urgent.push(call);
        }
    }

    fn is_due(&self, call: &Call, gap: Duration, now: Time) -> bool {
        let Some(record) = self.records.get(call) else { return true };
        let backing_off = record.bad.as_ref().filter(|bad| bad.trouble == Trouble::Silent).is_some_and(|silent| {
            let doubled = silent.seen + silent.held().min(BACK_OFF_LIMIT);
            let verdict = silent.since + self.settings.hung_after.get();
            now < if silent.seen < verdict { doubled.min(verdict) } else { doubled }
        });
        !record.in_flight && !backing_off && record.started.is_none_or(|started| now >= started + gap)
    }

    /// The calls to make now.
    pub fn release(&mut self, now: Time) -> Vec<Call> {
        let mut parked = self.in_flight(now).count();
        let busy = self.in_flight(now).filter(|(_, age)| *age < SLOT).count();
        let mut slots = self.settings.concurrency.0.saturating_sub(busy);
        // A daemon that answers no ping would only park whatever else it is sent.
        let deaf = Api::ALL.map(|api| self.age(&api.ping(), now).is_some_and(|age| age >= SLOT));
        let mut released = Vec::new();
        for call in std::mem::take(&mut self.urgent) {
            if (call.id.is_none() || (parked < 2 * PARKED_LIMIT && !deaf[call.kind.api() as usize]))
                && self.start(&call, now)
            {
                (parked, slots) = (parked + 1, slots.saturating_sub(1));
                released.push(call);
            }
        }
        while slots > 0
            && let Some(call) = self.queue.pop_front()
        {
            let is_wanted = self.records.get_mut(&call).is_some_and(|record| std::mem::take(&mut record.queued));
            // What is dropped here comes again with the next sweep.
            if is_wanted && parked < PARKED_LIMIT && !deaf[call.kind.api() as usize] && self.start(&call, now) {
                (parked, slots) = (parked + 1, slots - 1);
                released.push(call);
            }
        }
        released
    }

    fn start(&mut self, call: &Call, now: Time) -> bool {
        let record = self.records.entry(call.clone()).or_default();
        if record.in_flight {
            return false;
        }
        (record.in_flight, record.queued, record.held_up, record.started) = (true, false, false, Some(now));
        self.open.insert(call.clone());
        true
    }

    /// Returns the call's latency.
    pub fn returned(&mut self, call: &Call, reply: &Reply, now: Time) -> Option<Duration> {
        let record = self.records.get_mut(call).filter(|record| record.in_flight)?;
        let started = record.started?;
        (record.in_flight, record.latency) = (false, now.saturating_sub(started));
        let (trouble, state) = match reply {
            Reply::Silent => (Some(Trouble::Silent), None),
            Reply::Failed(failure) => (Some(Trouble::Failing(failure.clone())), None),
            Reply::Status(state) | Reply::Task { state, .. } => (None, Some(*state)),
            _ => (None, None),
        };
        if *reply == Reply::Failed(Failure::Unsupported) {
            self.unsupported.insert(call.kind);
        }
        // A failure dates from its reply: a daemon that hung and then died has only now gone down.
        let onset = if *reply == Reply::Silent { started } else { now };
        let is_same =
            |bad: &Stuck, trouble: &Trouble| std::mem::discriminant(&bad.trouble) == std::mem::discriminant(trouble);
        record.bad = trouble.map(|trouble| {
            let since = record.bad.as_ref().filter(|bad| is_same(bad, &trouble)).map_or(onset, |bad| bad.since);
            Box::new(Stuck { call: call.clone(), trouble, since, seen: now })
        });
        if record.bad.is_none() {
            record.answer = Some((started, state));
            self.open.remove(call);
        }
        Some(record.latency)
    }

    pub fn in_flight(&self, now: Time) -> impl Iterator<Item = (&Call, Duration)> {
        self.open.iter().filter_map(move |call| Some((call, self.age(call, now)?)))
    }

    /// How long the call has been in flight, if it is.
    pub fn age(&self, call: &Call, now: Time) -> Option<Duration> {
        self.records.get(call).filter(|record| record.in_flight)?.started.map(|started| now.saturating_sub(started))
    }

    /// The calls that are overdue, or whose last answer was bad.
    pub fn stuck(&self, now: Time) -> impl Iterator<Item = Stuck> {
        self.open.iter().filter_map(move |call| {
            let bad = self.records.get(call)?.bad.as_deref();
            match self.age(call, now).filter(|age| *age >= self.settings.suspect_after.get()) {
                Some(age) => {
                    // A daemon that is starting first refuses, then accepts without answering: one absence.
                    let trouble = bad.map_or(Trouble::Hanging, |bad| bad.trouble.clone());
                    // containerd's own timeout ends a silent probe, and its reply is the evidence.
                    let seen = bad
                        .filter(|_| trouble == Trouble::Silent && age < self.settings.hung_after.get())
                        .map_or(now, |bad| bad.seen);
                    Some(Stuck { call: call.clone(), trouble, since: bad.map_or(now - age, |bad| bad.since), seen })
                }
                None => bad.cloned(),
            }
        })
    }

    /// Drops a bad answer, and with it any back-off, because what it rested on has changed.
    pub fn pardon(&mut self, call: &Call) {
        if let Some(record) = self.records.get_mut(call) {
            record.bad = None;
            if !record.in_flight {
                self.open.remove(call);
            }
        }
    }

    /// The state in the answer to a call that was made at `since` or later.
    pub fn state_since(&self, call: &Call, since: Time) -> Option<State> {
        self.records.get(call)?.answer.filter(|(asked, _)| *asked >= since)?.1
    }

    /// When the last call that was answered well was made.
    pub fn answered(&self, call: &Call) -> Option<Time> {
        Some(self.records.get(call)?.answer?.0)
    }

    pub fn note_held_up(&mut self, call: &Call) {
        self.records.get_mut(call).into_iter().for_each(|record| record.held_up = true);
    }

    pub fn was_held_up(&self, call: &Call) -> bool {
        self.records.get(call).is_some_and(|record| record.held_up)
    }

    pub fn last_latency(&self, call: &Call) -> Duration {
        self.records.get(call).map(|record| record.latency).unwrap_or_default()
    }

    pub fn is_unsupported(&self, kind: CallKind) -> bool {
        self.unsupported.contains(&kind)
    }

    /// Whether every call that was wanted has been answered or has become suspect.
    pub fn is_quiet(&self, now: Time) -> bool {
        self.queue.is_empty()
            && self.urgent.is_empty()
            && self.in_flight(now).all(|(_, age)| age >= self.settings.suspect_after.get())
    }

    pub fn forget_except(&mut self, exists: impl Fn(&Id) -> bool) {
        self.records.retain(|call, record| record.in_flight || call.id.as_ref().is_none_or(&exists));
        self.open.retain(|call| self.records.contains_key(call));
    }
}
