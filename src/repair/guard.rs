//! What the agent waits on before it acts by itself. Pure. A person may overrule all of it.

use std::time::Duration;

use super::plan::{Hold, Situation};
use super::{Outcome, Settings, Step, control, ladder};
use crate::diagnose::Diagnosis;
use crate::text;

/// A bug in runc strikes another pod each time. It gets this many times the repairs of one pod, and is then left to show.
pub const ANY_POD_FACTOR: usize = 4;

pub fn hold(step: Step, diagnosis: &Diagnosis, situation: &Situation<'_>) -> Option<Hold> {
    let (finding, settings, ledger, now) = (&diagnosis.finding, situation.settings, situation.ledger, situation.now);
    let annotate =
        |key: &str, value: &str| format!("kubectl annotate --overwrite node {} {key}={value}", situation.node);
    let wait = |reason: &str| {
        let command = match step {
            _ if settings.approvals && situation.has_cluster => annotate(control::APPROVE, &finding.id),
            Step::Release => "plegwatch repair --release".to_owned(),
            _ => format!("plegwatch repair --step {}", step.name()),
        };
        Some(Hold::wait(step, format!("{reason}. To order it now: {command}")))
    };
    let stop = |reason: String| {
        // Any new value resets the breaker, and no reset has had this one.
        let value = ledger.attempts.last().map(|last| last.at.time.as_millisecond()).unwrap_or_default();
        let reset = match situation.has_cluster {
            true => annotate(control::RESET, &value.to_string()),
            false => "remove repair-ledger.json from the state directory".to_owned(),
        };
        let reason = format!("{reason}. The lasting fix: {} To go on repairing: {reset}", finding.lasting_fix);
        Some(Hold { step: Some(step), outcome: Outcome::BreakerOpen, reason })
    };

    let (here, anywhere) = ledger.repeats(finding, step, now);
    let is_immediate = finding.decisive && step <= Step::EndHelper;
    let has_sign = !diagnosis.idle_for.is_zero() || diagnosis.job().is_some();
    let stuck_for = if has_sign { diagnosis.idle_for } else { diagnosis.held };
    let limit = settings.repeat_limit.0;
    if step == Step::Release {
        wait("a leftover is released only on request")
    } else if here >= limit {
        stop(format!("the same fault came back after each of {}", text::count(limit, "repair")))
    } else if anywhere >= limit * ANY_POD_FACTOR {
        stop(format!("the same fault has been repaired {} times in a day on this node", limit * ANY_POD_FACTOR))
    } else if ledger.spent(now) >= settings.budget.0 {
        stop(format!("the node has used its budget of {} in an hour", text::count(settings.budget.0, "step")))
    } else if step == Step::Thaw && !ladder::is_awaited(diagnosis) {
        wait("no call waits on the frozen cgroup")
    } else if !is_immediate && !finding.blocks_pleg {
        wait("PLEG is not blocked")
    } else if !is_immediate && stuck_for < settings.patience.get() {
        wait(&format!("it has not yet been stuck for {}", text::span(settings.patience.get())))
    } else if ledger.attempts.iter().any(|attempt| now.since(&attempt.at) < cool_down(attempt.step, step, settings)) {
        wait("the node is cooling down from the last step")
    } else {
        None
    }
}

/// A harmless step need not wait out a disruptive one.
fn cool_down(earlier: Step, next: Step, settings: &Settings) -> Duration {
    if earlier.is_disruptive() && next.is_disruptive() {
        settings.disruptive_cool_down.get().max(settings.cool_down.get())
    } else {
        settings.cool_down.get()
    }
}
