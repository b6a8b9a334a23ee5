//! The planner. Pure: a diagnosis and the situation go in, and the steps to try come out, each cleared or held.

use super::action::{Action, Step};
use super::control::{self, Control};
use super::ledger::{Attempt, Ledger, Moment, Verdict};
use super::{Outcome, Settings, guard, ladder};
use crate::diagnose::Diagnosis;
use crate::host::Job;
use crate::report::Cause;

pub struct Situation<'a> {
    pub settings: &'a Settings,
    pub node: &'a str,
    pub has_cluster: bool,
    pub is_docker: bool,
    /// Whether any container is a finding or a suspect.
    pub has_stuck_containers: bool,
    /// `namespace/name`.
    pub own_pod: Option<&'a str>,
    pub own_pid: i32,
    pub control: &'a Control,
    pub ledger: &'a Ledger,
    pub now: &'a Moment,
}

/// Who wants the repair. A person need not wait, and is bound by no budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Automatic,
    /// With the one step that they ask for, if any.
    Person(Option<Step>),
}

/// Why a step, or every step, is not taken now. Its words hold no number that changes as time passes.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub step: Option<Step>,
    pub outcome: Outcome,
    pub reason: String,
}

impl Hold {
    pub fn refusal(step: Step, reason: impl Into<String>) -> Self {
        Self { step: Some(step), outcome: Outcome::Refused, reason: reason.into() }
    }

    pub fn wait(step: Step, reason: impl Into<String>) -> Self {
        Self { step: Some(step), outcome: Outcome::Waiting, reason: reason.into() }
    }

    /// A step that is refused yields to the next. One that only waits is still the smallest.
    pub fn is_passed_over(&self) -> bool {
        self.outcome == Outcome::Refused
    }

    pub fn message(&self) -> String {
        match (self.step, self.outcome) {
            (Some(step), Outcome::Waiting) => format!("{} waits: {}", step.name(), self.reason),
            (Some(step), _) => format!("{} is refused: {}", step.name(), self.reason),
            (None, _) => format!("no repair: {}", self.reason),
        }
    }
}

/// The caller takes the first action, passes over refusals, and stops at anything else.
pub fn plan(diagnosis: &Diagnosis, situation: &Situation<'_>, order: Order) -> Vec<Result<Action, Hold>> {
    let finding = &diagnosis.finding;
    let nothing = |reason: String| vec![Err(Hold { step: None, outcome: Outcome::Refused, reason })];
    if let Some(reason) = veto(diagnosis, situation, order) {
        return nothing(reason);
    }
    let mut steps = ladder::steps(diagnosis);
    let Some(smallest) = steps.first().copied() else {
        return nothing(format!("no step fits this cause. {}", finding.advice));
    };
    if let Order::Person(Some(asked)) = order {
        // A sandbox that waits for its network is let go by the runtime itself, once the plugin has ended.
        let step = if asked == Step::Release && finding.half_created { smallest } else { asked };
        if !steps.contains(&step) {
            let reason =
                format!("it does not fit the cause {}; the first step that does is {}", finding.cause, smallest.name());
            return vec![Err(Hold::refusal(step, reason))];
        }
        steps = vec![step];
    }
    let tried: Vec<&Attempt> =
        situation.ledger.attempts.iter().filter(|attempt| attempt.finding == finding.id).collect();
    if tried.iter().any(|attempt| attempt.step == Step::HandOver && attempt.result != Verdict::Failed) {
        return Vec::new();
    }
    // The finding has outlived these steps, so they failed. Only a small step is taken again, and for another process.
    let stuck = diagnosis.stuck.as_ref().map(|stuck| stuck.pid);
    for attempt in tried.iter().filter(|attempt| attempt.step.is_disruptive() || attempt.pid == stuck) {
        steps.retain(|step| *step > attempt.step);
    }
    if steps.is_empty() {
        return nothing(format!("every step that fits has been tried. The lasting fix: {}", finding.lasting_fix));
    }
    let is_approved = situation.settings.approvals && situation.control.approved.as_ref() == Some(&finding.id);
    let decide = |step: Step| {
        let action = ladder::action(step, diagnosis, situation).map_err(|reason| Hold::refusal(step, reason))?;
        let is_ordered = match order {
            Order::Person(asked) => step != Step::Release || asked.is_some(),
            // An annotation stays, and must not become a licence to loop.
            Order::Automatic => is_approved && tried.iter().all(|attempt| attempt.step != step),
        };
        if is_ordered { Ok(action) } else { guard::hold(step, diagnosis, situation).map_or(Ok(action), Err) }
    };
    steps.into_iter().map(decide).collect()
}

/// What stops every step.
fn veto(diagnosis: &Diagnosis, situation: &Situation<'_>, order: Order) -> Option<String> {
    let finding = &diagnosis.finding;
    let namespace = finding.pod.as_ref().map(|pod| &pod.namespace);
    // Kubelet soon removes the dead container of a forgotten shim, and then nothing says whose it was.
    let is_nobodys =
        finding.cause == Cause::OrphanedShim && finding.container.as_ref().is_some_and(|it| it.name.is_empty());
    let is_checkpoint = |job: &Job| matches!(job, Job::Runtime("checkpoint" | "restore"));
    let is_handled = (diagnosis.excusable && matches!(finding.cause, Cause::ProcessStopped | Cause::CgroupFrozen))
        || diagnosis.stuck.iter().flat_map(|stuck| stuck.family()).any(|member| member.traced)
        || diagnosis.helpers.iter().any(|(job, _)| is_checkpoint(job));
    if diagnosis.foreign && !is_nobodys {
        Some("the container is not kubelet's".to_owned())
    } else if let Some(namespace) =
        namespace.filter(|namespace| situation.settings.protected_namespaces.contains(namespace))
    {
        Some(format!("the namespace {namespace} is protected (repair.protected_namespaces)"))
    } else if situation.control.has_opted_out(finding.pod.as_ref()).unwrap_or(diagnosis.opted_out) {
        Some(format!("the pod has opted out ({}=off)", control::REPAIR))
    } else if let Some(place) = situation.control.paused().filter(|_| order == Order::Automatic) {
        Some(format!("repair is paused on {place} ({})", control::REPAIR))
    } else {
        is_handled.then(|| "a debugger, a checkpoint or a pause is at work on it".to_owned())
    }
}
