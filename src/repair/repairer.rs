//! Gathers what the planner needs, and carries out what it clears. The agent, a person and a dry run all take this path.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use kube::Client;
use tokio::sync::watch::Receiver;

use super::action::{Action, Step};
use super::control::Control;
use super::ledger::{Ledger, Moment, Verdict};
use super::plan::{self, Hold, Order, Situation};
use super::unit::Unit;
use super::vet::Vetter;
use super::{DISK_PATIENCE, Note, Outcome, Tell, hand_over, off_loop, signal, verify};
use crate::config::Config;
use crate::detect::Assessment;
use crate::diagnose::Diagnosis;
use crate::host::proc::Proc;
use crate::report::{Finding, PodRef};
use crate::runtime::Product;
use crate::{cluster, incidents, text};

const RECOVERED: &str = "it has recovered by itself";

/// Shared with each piece of blocking work, so that work which is given up on keeps others out until it has ended.
type Lock = Arc<File>;

/// A step that freed the call.
#[derive(Clone, Copy, Debug)]
pub struct Taken {
    step: Step,
    at: Timestamp,
}

/// The steps that were passed over, and the one to take, if any.
#[derive(Debug, Default)]
pub struct Proposal {
    pub holds: Vec<Hold>,
    pub action: Option<Action>,
    /// Whether more than the annotations had to be asked, which is not worth repeating at once.
    pub was_costly: bool,
}

pub struct Repairer {
    config: Arc<Config>,
    node: String,
    cluster: Option<Client>,
    pub assessments: Receiver<Arc<Assessment>>,
    control: Control,
    tell: Tell,
}

impl Repairer {
    pub fn new(
        config: Arc<Config>,
        cluster: Option<Client>,
        assessments: Receiver<Arc<Assessment>>,
        tell: Tell,
    ) -> Self {
        Self { node: config.node_name(), config, cluster, assessments, control: Control::default(), tell }
    }

    pub fn current(&self) -> Arc<Assessment> {
        self.assessments.borrow().clone()
    }

    pub fn tell(&self, step: Option<Step>, outcome: Outcome, message: String, finding: Option<&Finding>) {
        (self.tell)(Note { step, outcome, message: text::printable(&message), finding: finding.cloned() });
    }

    pub(super) fn vetter(&self) -> Vetter<'_> {
        Vetter { settings: &self.config.repair, node: &self.node, cluster: self.cluster.as_ref() }
    }

    pub async fn read_control(&mut self, pod: Option<&PodRef>) {
        let (namespace, report) = (self.vetter().namespace(), self.current().report.clone());
        self.control.pods.retain(|pod, _| report.findings.iter().any(|finding| finding.pod.as_ref() == Some(pod)));
        if let Some(client) = &self.cluster {
            self.control.refresh(client, &self.node, &namespace, pod).await;
        }
    }

    /// Plans from the newest evidence. It changes nothing.
    pub async fn propose(&mut self, finding: &Finding, order: Order) -> Proposal {
        self.read_control(finding.pod.as_ref()).await;
        match self.load_ledger().await {
            Ok(ledger) => self.propose_with(&ledger, finding, order).await,
            Err(error) => {
                let hold = Hold { step: None, outcome: Outcome::Refused, reason: format!("{error:#}") };
                Proposal { holds: vec![hold], action: None, was_costly: true }
            }
        }
    }

    async fn propose_with(&self, ledger: &Ledger, finding: &Finding, order: Order) -> Proposal {
        let (assessment, mut proposal) = (self.current(), Proposal::default());
        let Some(diagnosis) = diagnosis_of(&assessment, finding) else { return proposal };
        let report = &assessment.report;
        let own_pod =
            std::env::var("PLEGWATCH_POD_NAME").ok().map(|name| format!("{}/{name}", cluster::own_namespace(None)));
        let situation = Situation {
            settings: &self.config.repair,
            node: &self.node,
            has_cluster: self.cluster.is_some(),
            is_docker: assessment.runtime.as_ref().is_some_and(|runtime| runtime.product == Product::Docker),
            has_stuck_containers: report.findings.iter().chain(&report.suspects).any(|other| other.container.is_some()),
            own_pod: own_pod.as_deref(),
            own_pid: std::process::id().cast_signed(),
            control: &self.control,
            ledger,
            now: &Moment::now(),
        };
        for step in plan::plan(diagnosis, &situation, order) {
            proposal.was_costly |= step.as_ref().is_ok_and(|action| action.step().is_disruptive());
            let hold = match step {
                Ok(action) => match self.vetter().vet(&action, finding, &assessment).await {
                    Ok(()) => return Proposal { action: Some(action), ..proposal },
                    Err(hold) => hold,
                },
                Err(hold) => hold,
            };
            proposal.holds.push(hold);
            if proposal.holds.last().is_some_and(|hold| !hold.is_passed_over()) {
                break;
            }
        }
        proposal
    }

    /// Takes the step if it is still the plan. None if it was taken in vain; a hold if nothing was done.
    pub async fn carry_out(&mut self, finding: &Finding, action: &Action, order: Order) -> Result<Option<Taken>, Hold> {
        let step = action.step();
        let prepared = self.prepare(finding, action, order).await;
        let (lock, mut ledger) = prepared.map_err(|error| Hold::refusal(step, format!("{error:#}")))?;

        self.tell(Some(step), Outcome::Started, action.with_cost(), Some(finding));
        let at = Timestamp::now();
        let result = self.act_and_verify(finding, action, at, lock.clone()).await;
        ledger.conclude(if result.is_ok() { Verdict::Succeeded } else { Verdict::Failed });
        // The attempt itself is stored already, and that is what the guards count.
        let _ = self.save_ledger(&ledger, lock).await;
        let (outcome, words) = match &result {
            Ok(()) if step == Step::HandOver => (Outcome::Succeeded, "done, until the stall ends".to_owned()),
            Ok(()) => (Outcome::Succeeded, "it is no longer stuck".to_owned()),
            Err(error) => (Outcome::Failed, format!("{error:#}")),
        };
        self.tell(Some(step), outcome, format!("{action}: {words}"), Some(finding));
        Ok(result.is_ok().then_some(Taken { step, at }))
    }

    /// All that must be held or on disk before a step.
    async fn prepare(&self, finding: &Finding, action: &Action, order: Order) -> anyhow::Result<(Lock, Ledger)> {
        let lock = self.lock().await?;
        let (mut ledger, assessment) = (self.load_ledger().await?, self.current());
        let diagnosis = diagnosis_of(&assessment, finding).context(RECOVERED)?;
        let (config, report, evidence) = (self.config.clone(), assessment.report.clone(), diagnosis.finding.clone());
        let save = move || incidents::save_evidence(&config.state_dir, &config.incidents, &report, &evidence, &[]);
        off_loop(save).await.context("the evidence cannot be saved")?;
        let again = self.propose_with(&ledger, finding, order).await;
        ensure!(again.action.as_ref() == Some(action), "things have changed since the plan was made");
        self.vetter().slot(action.step(), false).await.map_err(|hold| anyhow::Error::msg(hold.reason))?;
        ledger.record(diagnosis, action.step(), &Moment::now());
        if let Action::HandOver(how) = action {
            ledger.handed_over.insert(*how);
        }
        self.save_ledger(&ledger, lock.clone()).await?;
        // A slow API server or disk may have taken many seconds.
        diagnosis_of(&self.current(), finding).context(RECOVERED)?;
        Ok((lock, ledger))
    }

    async fn act_and_verify(
        &mut self,
        finding: &Finding,
        action: &Action,
        at: Timestamp,
        lock: Lock,
    ) -> anyhow::Result<()> {
        let must_die = match action.clone() {
            Action::HandOver(how) => {
                return hand_over::set(how, true, self.cluster.as_ref(), &self.node, &self.config.repair).await;
            }
            Action::RestartRuntime(daemon) => {
                Unit::restartable(&daemon, &self.current()).await?.restart().await?;
                Vec::new()
            }
            action => {
                let deadline = Instant::now() + DISK_PATIENCE;
                off_loop(move || (signal::perform(&action, deadline), lock).0).await?
            }
        };
        let (returned, died) = tokio::join!(
            verify::call_returned(&mut self.assessments, finding, action, at),
            verify::none_survives(must_die)
        );
        died.and(returned)
    }

    /// The second verification. It owns what it needs, so that the next repair need not wait for it.
    pub fn verify_pod(&self, finding: &Finding, Taken { step, at }: Taken) -> impl Future<Output = bool> + use<> {
        let (client, tell, finding) = (self.cluster.clone(), self.tell.clone(), finding.clone());
        async move {
            let Some((client, pod)) =
                client.zip(finding.pod.clone()).filter(|_| !matches!(step, Step::HandOver | Step::Release))
            else {
                return true;
            };
            let restarted = (step == Step::RestartPod).then_some(at);
            let (outcome, message) = match verify::pod_recovered(&client, &pod, restarted).await {
                Some(fate) => (Outcome::PodRecovered, format!("the pod {fate}")),
                None => (
                    Outcome::PodNotReady,
                    format!("the call returned, but the pod is not Ready {} later", text::span(verify::POD_TIME)),
                ),
            };
            tell(Note { step: Some(step), outcome, message, finding: Some(finding) });
            outcome == Outcome::PodRecovered
        }
    }

    pub async fn is_handed_over(&self) -> anyhow::Result<bool> {
        Ok(!self.load_ledger().await?.handed_over.is_empty())
    }

    pub async fn undo_hand_over(&self) -> anyhow::Result<()> {
        let lock = self.lock().await?;
        let mut ledger = self.load_ledger().await?;
        for how in std::mem::take(&mut ledger.handed_over) {
            hand_over::set(how, false, self.cluster.as_ref(), &self.node, &self.config.repair).await?;
        }
        self.save_ledger(&ledger, lock).await?;
        let message = "the node has recovered, and what plegwatch set on it is undone".to_owned();
        self.tell(Some(Step::HandOver), Outcome::Undone, message, None);
        Ok(())
    }

    /// Beside the runtime's socket, where every plegwatch on the node finds it, whatever its state directory.
    async fn lock(&self) -> anyhow::Result<Lock> {
        let address = self.current().runtime.as_ref().and_then(|runtime| Some(runtime.main_socket()?.address.clone()));
        off_loop(move || {
            let proc = Proc::new("/proc");
            let socket = proc.resolve(&proc.host_root(), &address.context("no runtime is in sight")?);
            // A runtime that is down may have taken its directory with it.
            let directory = socket.ancestors().skip(1).find(|it| it.is_dir()).unwrap_or(Path::new("/run"));
            let path = directory.join("plegwatch-repair.lock");
            let file = File::options().create(true).append(true).mode(0o600).open(&path);
            let file = file.with_context(|| format!("cannot open {}", path.display()))?;
            file.try_lock().ok().context("another plegwatch is repairing this node")?;
            Ok(file.into())
        })
        .await
    }

    async fn load_ledger(&self) -> anyhow::Result<Ledger> {
        let config = self.config.clone();
        let mut ledger = off_loop(move || Ledger::load(&config.state_dir)).await?;
        ledger.apply_reset(self.control.reset.as_ref());
        Ok(ledger)
    }

    async fn save_ledger(&self, ledger: &Ledger, lock: Lock) -> anyhow::Result<()> {
        let (config, ledger) = (self.config.clone(), ledger.clone());
        off_loop(move || (ledger.save(&config.state_dir), lock).0).await
    }
}

/// None once the finding has ended.
fn diagnosis_of<'a>(assessment: &'a Assessment, finding: &Finding) -> Option<&'a Diagnosis> {
    assessment.diagnoses.iter().find(|diagnosis| diagnosis.finding.id == finding.id)
}
