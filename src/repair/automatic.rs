//! The agent's own repairs: one step at a time, and each reason said once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch::Receiver;
use tokio::time::Instant;

use super::{Mode, Note, Order, Outcome, Repairer, Step};
use crate::agent::Context;
use crate::detect::Assessment;
use crate::report::Finding;

/// How soon a waiting step is planned again. Each time asks the API server for three small objects.
const AGAIN: Duration = Duration::from_secs(3);
/// For a finding that has waited for minutes, or whose plan asks much.
const AGAIN_LATER: Duration = Duration::from_secs(15);
const YOUNG: Duration = Duration::from_mins(2);
/// Keeps a pause known before an outage of the API server, and a hand-over's Lease held.
const UPKEEP: Duration = Duration::from_mins(5);
/// A node must stay well for this long before its hand-over is undone.
const WELL_FOR: Duration = Duration::from_secs(20);
/// A reason may name a process, and a fault that lasts for days can go through any number of those.
const SAID_LIMIT: usize = 50;

struct Progress {
    first_seen: Instant,
    due: Instant,
    said: HashSet<String>,
}

pub async fn run(context: Context, assessments: Receiver<Arc<Assessment>>) {
    let mode = context.config.repair.mode;
    if mode == Mode::Off {
        return;
    }
    let (news, metrics) = (context.news.clone(), context.metrics.clone());
    let tell = move |note: Note| {
        let step = note.step.map_or("none", |step| step.name());
        let item = note.news();
        tracing::info!(reason = item.reason, step, finding = item.finding, "{}", item.message);
        metrics.observe_repair(step, note.outcome.names().1);
        let _ = news.send(item);
    };
    let mut repairer = Repairer::new(context.config, context.cluster, assessments, Arc::new(tell));
    let mut progress: HashMap<String, Progress> = HashMap::new();
    let (mut upkeep, mut unwell) = (Instant::now(), Some(Instant::now()));
    while repairer.assessments.changed().await.is_ok() {
        let (report, now) = (repairer.current().report.clone(), Instant::now());
        progress.retain(|id, _| report.findings.iter().any(|finding| finding.id == *id));
        for finding in &report.findings {
            let new = || Progress { first_seen: now, due: now, said: HashSet::new() };
            let progress = progress.entry(finding.id.clone()).or_insert_with(new);
            if now >= progress.due {
                progress.due = attend(&mut repairer, finding, progress, mode).await;
            }
        }

        if !report.complete || report.error.is_some() || report.findings.iter().any(|finding| finding.blocks_pleg) {
            unwell = Some(now);
        }
        let has_just_recovered = unwell.take_if(|last| now >= *last + WELL_FOR).is_some();
        if has_just_recovered || now >= upkeep {
            upkeep = now + UPKEEP;
            repairer.read_control(None).await;
            if mode == Mode::On
                && let Err(error) = tend_hand_over(&repairer, unwell.is_none()).await
            {
                tracing::warn!("the hand-over cannot be kept or undone yet: {error:#}");
                upkeep = now + AGAIN_LATER * 4;
            }
        }
    }
}

async fn tend_hand_over(repairer: &Repairer, has_recovered: bool) -> anyhow::Result<()> {
    match repairer.is_handed_over().await? {
        true if has_recovered => repairer.undo_hand_over().await,
        true => repairer.vetter().slot(Step::HandOver, false).await.map_err(|hold| anyhow::Error::msg(hold.reason)),
        false => Ok(()),
    }
}

/// Returns when the finding is next due.
async fn attend(repairer: &mut Repairer, finding: &Finding, progress: &mut Progress, mode: Mode) -> Instant {
    let proposal = repairer.propose(finding, Order::Automatic).await;
    let mut say = |repairer: &Repairer, step, outcome, message: String| {
        if progress.said.len() < SAID_LIMIT && progress.said.insert(message.clone()) {
            repairer.tell(step, outcome, message, Some(finding));
        }
    };
    for hold in &proposal.holds {
        say(repairer, hold.step, hold.outcome, hold.message());
    }
    match &proposal.action {
        Some(action) if mode == Mode::On => match repairer.carry_out(finding, action, Order::Automatic).await {
            Ok(Some(taken)) => drop(tokio::spawn(repairer.verify_pod(finding, taken))),
            // What comes next is due at once.
            Ok(None) => return Instant::now(),
            Err(hold) => say(repairer, hold.step, hold.outcome, hold.message()),
        },
        Some(action) => say(repairer, Some(action.step()), Outcome::DryRun, format!("would {}", action.with_cost())),
        None => {}
    }
    Instant::now() + if proposal.was_costly || progress.first_seen.elapsed() > YOUNG { AGAIN_LATER } else { AGAIN }
}
