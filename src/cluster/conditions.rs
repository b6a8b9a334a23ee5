//! Decides which conditions the Node should carry, and what to write to make it so.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeCondition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::settings::{Settings, Style};
use super::steady::{Held, Steady};
use crate::report::Report;
use crate::report::problem::{CANNOT_LOOK, Problem, State, Verdict};

/// Starts every message. A condition has no field for its writer, so this is how plegwatch, `uninstall` and the
/// admission policy tell its conditions from those of others, whatever they are named.
const SIGNATURE: &str = "plegwatch: ";
/// As kubelet and node-problem-detector.
pub const HEARTBEAT: Duration = Duration::from_mins(5);

pub struct Conditions {
    tracked: Vec<(Style, Steady)>,
    inherited: bool,
}

/// One write to the Node's status.
#[derive(Debug, Default, PartialEq)]
pub struct Change {
    pub set: Vec<NodeCondition>,
    /// Types that plegwatch wrote and no longer keeps.
    pub remove: Vec<String>,
}

pub fn is_own(condition: &NodeCondition) -> bool {
    condition.message.as_ref().is_some_and(|message| message.starts_with(SIGNATURE))
}

impl Conditions {
    pub fn new(settings: &Settings, now: Instant) -> Self {
        let track = |style: Style| {
            // Use hovers around a limit for hours, and that must not cost a healthy node more writes.
            let least = if style.problem == Problem::AtRisk { HEARTBEAT } else { Duration::ZERO };
            (style, Steady::new(settings.clear_after.get().max(least), now))
        };
        Self { tracked: settings.conditions.enabled().map(track).collect(), inherited: false }
    }

    /// Returns whether something changed that should not wait for the next heartbeat.
    pub fn observe(&mut self, report: &Report, now: Instant) -> bool {
        let mut pressing = false;
        for (style, steady) in &mut self.tracked {
            let before = steady.held().map(|held| gist(style, held));
            steady.observe(style.problem.verdict(report), now, report.time);
            pressing |= before != steady.held().map(|held| gist(style, held));
        }
        pressing
    }

    /// The configured types that another writer uses on this Node. They are left alone.
    pub fn taken(&self, on_node: &[NodeCondition]) -> Vec<String> {
        let taken = self.tracked.iter().filter_map(|(style, _)| find(on_node, style)).filter(|found| !is_own(found));
        taken.map(|condition| condition.type_.clone()).collect()
    }

    /// Continues from the Node's conditions, the first time that they are seen.
    pub fn inherit(&mut self, on_node: &[NodeCondition]) {
        if std::mem::replace(&mut self.inherited, true) {
            return;
        }
        for (style, steady) in &mut self.tracked {
            if let Some(earlier) = find(on_node, style).and_then(|found| read(style, found)) {
                steady.inherit(earlier);
            }
        }
    }

    /// What to write, given the Node's conditions. None if they are right and their heartbeat is recent.
    pub fn change(&self, on_node: &[NodeCondition], time: Timestamp) -> Option<Change> {
        let mut change = Change::default();
        let mut due = false;
        for (style, steady) in &self.tracked {
            let found = find(on_node, style);
            if found.is_some_and(|found| !is_own(found)) {
                continue;
            }
            let written = found.and_then(|found| read(style, found));
            let Some(held) = steady.held() else { continue };
            let beat = found.and_then(|found| found.last_heartbeat_time.as_ref());
            due |= beat.is_none_or(|beat| time.duration_since(beat.0).unsigned_abs() >= HEARTBEAT)
                || written.map(|written| gist(style, &written)) != Some(gist(style, held));
            change.set.push(write(style, held, time));
        }
        let is_kept = |condition: &NodeCondition| self.tracked.iter().any(|(style, _)| style.name == condition.type_);
        let dropped = on_node.iter().filter(|condition| is_own(condition) && !is_kept(condition));
        change.remove = dropped.map(|condition| condition.type_.clone()).collect();
        (due || !change.remove.is_empty()).then_some(change)
    }
}

/// The part of a condition whose change is worth a write. Only a diagnosis is: other messages hold moving numbers.
fn gist(style: &Style, held: &Held) -> (State, i64, Option<String>) {
    let is_diagnosis = held.verdict.state == State::Present && style.problem != Problem::AtRisk;
    (held.verdict.state, held.since.as_second(), is_diagnosis.then(|| signed(&held.verdict)))
}

fn find<'a>(on_node: &'a [NodeCondition], style: &Style) -> Option<&'a NodeCondition> {
    on_node.iter().find(|condition| condition.type_ == style.name)
}

fn status(style: &Style, state: State) -> &'static str {
    match (state, style.inverted) {
        (State::Unknown, _) => "Unknown",
        (State::Present, false) | (State::Absent, true) => "True",
        (State::Absent, false) | (State::Present, true) => "False",
    }
}

fn signed(verdict: &Verdict) -> String {
    super::fit(&format!("{SIGNATURE}{}", verdict.message))
}

fn write(style: &Style, held: &Held, time: Timestamp) -> NodeCondition {
    NodeCondition {
        type_: style.name.clone(),
        status: status(style, held.verdict.state).into(),
        reason: Some(held.verdict.reason.clone()),
        message: Some(signed(&held.verdict)),
        last_transition_time: Some(Time(held.since)),
        last_heartbeat_time: Some(Time(time)),
    }
}

/// The state comes from the reason, so that a change of polarity cannot turn yesterday's health into a problem.
fn read(style: &Style, condition: &NodeCondition) -> Option<Held> {
    let reason = condition.reason.clone()?;
    let state = match reason.as_str() {
        CANNOT_LOOK => State::Unknown,
        reason if Problem::ALL.iter().any(|problem| problem.all_clear().0 == reason) => State::Absent,
        _ => State::Present,
    };
    let message = condition.message.as_ref()?.strip_prefix(SIGNATURE)?.to_owned();
    let since = condition.last_transition_time.as_ref()?.0;
    (condition.status == status(style, state)).then_some(Held { verdict: Verdict { state, reason, message }, since })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::report::problem::samples::*;

    struct Agent(Conditions, Instant);

    impl Agent {
        fn start(conditions: &str) -> Self {
            let config = Config::parse(&format!("cluster: {{conditions: {{{conditions}}}}}")).unwrap();
            let now = Instant::now();
            Self(Conditions::new(&config.cluster, now), now)
        }

        /// Observes, writes to `node` as the API server would, and returns whether it wrote.
        fn sync(&mut self, second: u64, report: Report, node: &mut Vec<NodeCondition>) -> bool {
            let time = Timestamp::from_second(second as i64).unwrap();
            self.0.observe(&Report { time, ..report }, self.1 + Duration::from_secs(second));
            self.0.inherit(node);
            let Some(Change { set, remove }) = self.0.change(node, time) else { return false };
            node.retain(|old| !remove.contains(&old.type_) && set.iter().all(|new| new.type_ != old.type_));
            node.extend(set);
            true
        }
    }

    fn shown(node: &[NodeCondition]) -> Vec<String> {
        node.iter().map(|condition| format!("{}={}", condition.type_, condition.status)).collect()
    }

    #[test]
    fn a_healthy_node_writes_once_in_five_minutes_whatever_flickers_or_restarts() {
        let (mut agent, mut node) = (Agent::start(""), Vec::new());
        let mut writes = Vec::new();
        for second in (0..1000).step_by(2) {
            if second % 98 == 0 {
                agent = Agent::start("");
                agent.1 -= Duration::from_secs(second);
            }
            let report = match second % 98 {
                10 => suspicious(),
                20 => blind(),
                30 => healthy(),
                _ => crowded(second as f64),
            };
            writes.extend(agent.sync(second, report, &mut node).then_some(second));
        }
        assert_eq!(writes, [0, 300, 600, 900]);
    }

    #[test]
    fn a_new_culprit_changes_the_message_and_not_the_transition_time() {
        let (mut agent, mut node) = (Agent::start(""), Vec::new());
        agent.sync(5, stalled(), &mut node);
        assert!(agent.sync(9, with(vec![finding("web-1", true)]), &mut node));
        assert!(node[0].message.as_ref().unwrap().contains("shop/web-1"));
        assert_eq!(node[0].last_transition_time.as_ref().unwrap().0.as_second(), 5);
    }

    #[test]
    fn another_writers_condition_of_the_same_type_is_left_alone() {
        let theirs = NodeCondition { type_: "PLEGStalled".into(), status: "False".into(), ..Default::default() };
        let (mut agent, mut node) = (Agent::start(""), vec![theirs.clone()]);
        agent.sync(0, stalled(), &mut node);
        assert_eq!(node[0], theirs);
        assert_eq!(shown(&node[1..]), ["ContainerHung=True", "PLEGAtRisk=False"]);
        assert_eq!(agent.0.taken(&node), ["PLEGStalled"]);
    }

    #[test]
    fn renaming_disabling_and_inverting_leave_nothing_stale_and_raise_no_alarm() {
        let mut node = Vec::new();
        Agent::start("").sync(0, healthy(), &mut node);
        let changed = "pleg_stalled: {inverted: true}, container_hung: {type: Hung}, pleg_at_risk: {enabled: false}";
        Agent::start(changed).sync(1, healthy(), &mut node);
        assert_eq!(shown(&node), ["PLEGStalled=True", "Hung=False"]);
        assert_eq!(node[0].reason.as_deref(), Some("PLEGNotStalled"));
    }

    #[test]
    fn a_message_of_any_size_is_cut_and_then_written_only_once() {
        let (mut agent, mut node) = (Agent::start(""), Vec::new());
        let long = || with(vec![finding(&"é\n".repeat(2000), true)]);
        assert!(agent.sync(0, long(), &mut node) && !agent.sync(2, long(), &mut node));
        assert!(node[0].message.as_ref().is_some_and(|message| message.len() <= 1024 && !message.contains('\n')));
    }
}
