//! What has been tried on this node. It is stored before each step, so that neither a crash nor a restart refills a budget.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{HandOver, Step};
use crate::diagnose::Diagnosis;
use crate::report::{Cause, Finding};
use crate::store;

const FORMAT: u32 = 1;
const BUDGET_WINDOW: Duration = Duration::from_hours(1);
const REPEAT_WINDOW: Duration = Duration::from_hours(24);
/// A day at the largest budget is a quarter of this.
const SIZE_LIMIT: u64 = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub format: u32,
    pub attempts: Vec<Attempt>,
    /// The value of the reset annotation when the breaker was last reset.
    pub reset: Option<String>,
    /// What plegwatch itself set, and must undo.
    pub handed_over: BTreeSet<HandOver>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub at: Moment,
    pub finding: String,
    pub cause: Cause,
    /// With the cause, the same for a fault that comes back.
    pub place: String,
    /// The top of the stuck family.
    pub pid: Option<i32>,
    pub step: Step,
    pub result: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Started,
    Succeeded,
    Failed,
}

/// A time that a step of the clock cannot move, as long as the node has not rebooted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub time: Timestamp,
    pub boot: String,
    pub uptime_seconds: f64,
}

impl Moment {
    pub fn now() -> Self {
        let uptime = Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Boottime));
        let boot = procfs::sys::kernel::random::boot_id().unwrap_or_default();
        Self { time: Timestamp::now(), boot, uptime_seconds: uptime.unwrap_or_default().as_secs_f64() }
    }

    pub fn since(&self, earlier: &Self) -> Duration {
        let seconds = match self.boot == earlier.boot {
            true => self.uptime_seconds - earlier.uptime_seconds,
            // Whatever the clock says, an earlier boot ended before this one began.
            false => self.time.duration_since(earlier.time).as_secs_f64().max(self.uptime_seconds),
        };
        Duration::try_from_secs_f64(seconds).unwrap_or_default()
    }
}

impl Ledger {
    fn path(state_dir: &Path) -> PathBuf {
        state_dir.join("repair-ledger.json")
    }

    /// A ledger that cannot be read is an error, not an empty one.
    pub fn load(state_dir: &Path) -> anyhow::Result<Self> {
        let path = Self::path(state_dir);
        let ledger = match store::read_text(&path, SIZE_LIMIT) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            text => text.map_err(Into::into).and_then(|text| Self::parse(&text)),
        };
        ledger.with_context(|| format!("cannot read {} (to start afresh, remove it)", path.display()))
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let json: serde_json::Value = serde_json::from_str(text)?;
        anyhow::ensure!(json["format"].as_u64() <= Some(FORMAT.into()), "a later release wrote it");
        Ok(serde_json::from_value(json)?)
    }

    pub fn save(&self, state_dir: &Path) -> anyhow::Result<()> {
        let (path, json) =
            (Self::path(state_dir), serde_json::to_vec_pretty(&Self { format: FORMAT, ..self.clone() })?);
        store::write_atomically(&path, &json).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn record(&mut self, diagnosis: &Diagnosis, step: Step, now: &Moment) {
        self.attempts.retain(|attempt| now.since(&attempt.at) < REPEAT_WINDOW);
        self.attempts.push(Attempt {
            at: now.clone(),
            finding: diagnosis.finding.id.clone(),
            cause: diagnosis.finding.cause,
            place: place(&diagnosis.finding),
            pid: diagnosis.stuck.as_ref().map(|stuck| stuck.pid),
            step,
            result: Verdict::Started,
        });
    }

    pub fn conclude(&mut self, result: Verdict) {
        if let Some(attempt) = self.attempts.last_mut() {
            attempt.result = result;
        }
    }

    /// Forgets every attempt when the annotation has a new value.
    pub fn apply_reset(&mut self, annotation: Option<&String>) {
        if annotation.is_some() && annotation != self.reset.as_ref() {
            (self.attempts, self.reset) = (Vec::new(), annotation.cloned());
        }
    }

    /// Steps in the last hour.
    pub fn spent(&self, now: &Moment) -> usize {
        self.attempts.iter().filter(|attempt| now.since(&attempt.at) < BUDGET_WINDOW).count()
    }

    /// How often in the last day the step was taken for the finding's cause: in the same place, and anywhere.
    pub fn repeats(&self, finding: &Finding, step: Step, now: &Moment) -> (usize, usize) {
        let is_alike = |attempt: &&Attempt| {
            (attempt.cause, attempt.step) == (finding.cause, step) && now.since(&attempt.at) < REPEAT_WINDOW
        };
        let (alike, place) = (self.attempts.iter().filter(is_alike), place(finding));
        (alike.clone().filter(|attempt| attempt.place == place).count(), alike.count())
    }
}

/// The pod, since each new start of it has a new container.
fn place(finding: &Finding) -> String {
    let pod = finding.pod.as_ref().map(|pod| format!("{pod}/{}", pod.uid));
    let container = || finding.container.as_ref().map(|container| container.id.clone());
    pod.or_else(container).unwrap_or_else(|| "node".to_owned())
}
