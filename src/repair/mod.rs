//! Frees the one stuck thing and leaves every other pod running: plan (pure), act, verify. docs/repair.md has the rules.

mod action;
mod automatic;
mod control;
mod family;
mod guard;
mod hand_over;
mod ladder;
mod ledger;
mod plan;
mod repairer;
mod settings;
mod signal;
mod slots;
#[cfg(test)]
mod tests;
mod unit;
mod verify;
mod vet;

use std::sync::Arc;
use std::time::Duration;

pub use action::{Action, Step};
use anyhow::Context;
pub use automatic::run;
use jiff::Timestamp;
pub use plan::{Hold, Order};
pub use repairer::{Proposal, Repairer};
pub use settings::{HandOver, Mode, Settings};
use tokio::sync::Semaphore;

use crate::agent::News;
use crate::report::Finding;

/// A healthy disk syncs a small file in milliseconds.
const DISK_PATIENCE: Duration = Duration::from_secs(5);
/// Threads that a sick disk may hold.
static DISK_THREADS: Semaphore = Semaphore::const_new(4);

/// What became of a step. Each has its reason in an event, a metric and the incident.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Waiting,
    Refused,
    BreakerOpen,
    DryRun,
    Started,
    Succeeded,
    Failed,
    PodRecovered,
    PodNotReady,
    Undone,
}

#[derive(Clone, Debug)]
pub struct Note {
    pub step: Option<Step>,
    pub outcome: Outcome,
    pub message: String,
    pub finding: Option<Finding>,
}

pub type Tell = Arc<dyn Fn(Note) + Send + Sync>;

impl Outcome {
    /// The event's reason and the metric's label.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Waiting => ("RepairWaiting", "waiting"),
            Self::Refused => ("RepairRefused", "refused"),
            Self::BreakerOpen => ("RepairBreakerOpen", "breaker-open"),
            Self::DryRun => ("RepairDryRun", "dry-run"),
            Self::Started => ("RepairStarted", "started"),
            Self::Succeeded => ("RepairSucceeded", "succeeded"),
            Self::Failed => ("RepairFailed", "failed"),
            Self::PodRecovered => ("RepairVerified", "verified"),
            Self::PodNotReady => ("RepairPodNotReady", "pod-not-ready"),
            Self::Undone => ("RepairUndone", "undone"),
        }
    }
}

impl Note {
    pub fn news(&self) -> News {
        let about = self.finding.as_ref().map(|finding| format!("{} ({}): ", finding.culprit(), finding.cause));
        News {
            time: Timestamp::now(),
            reason: self.outcome.names().0,
            message: about.unwrap_or_default() + &self.message,
            warning: matches!(
                self.outcome,
                Outcome::Refused | Outcome::BreakerOpen | Outcome::Failed | Outcome::PodNotReady
            ),
            pod: self.finding.as_ref().and_then(|finding| finding.pod.clone()),
            on_node: true,
            finding: self.finding.as_ref().map(|finding| finding.id.clone()),
        }
    }
}

/// Runs file work that a sick disk or a stuck process may block.
async fn off_loop<T: Send + 'static>(work: impl FnOnce() -> anyhow::Result<T> + Send + 'static) -> anyhow::Result<T> {
    let finish = async {
        let permit = DISK_THREADS.acquire().await?;
        tokio::task::spawn_blocking(move || (work(), permit).0).await?
    };
    tokio::time::timeout(DISK_PATIENCE, finish).await.context("a file operation hangs")?
}
