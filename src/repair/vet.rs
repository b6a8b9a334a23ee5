//! The conditions of a step that the planner cannot see: only the kernel, Kubernetes, systemd or dockerd can confirm them.

use kube::Client;

use super::unit::Unit;
use super::{Action, Hold, Outcome, Settings, Step, control, family, off_loop, slots};
use crate::cluster;
use crate::detect::Assessment;
use crate::report::Finding;

pub struct Vetter<'a> {
    pub settings: &'a Settings,
    pub node: &'a str,
    pub cluster: Option<&'a Client>,
}

impl Vetter<'_> {
    /// Changes nothing.
    pub async fn vet(&self, action: &Action, finding: &Finding, assessment: &Assessment) -> Result<(), Hold> {
        let step = action.step();
        let confirmed = match action.clone() {
            Action::Release(shim) => off_loop(move || family::require_empty(&shim)).await,
            Action::RestartPod(shim) => off_loop(move || family::killable_under(&shim).map(drop)).await,
            Action::RestartRuntime(daemon) => Unit::restartable(&daemon, assessment).await.map(drop),
            _ => Ok(()),
        };
        confirmed.map_err(|error| Hold::refusal(step, format!("{error:#}")))?;
        if let (Step::RestartPod, Some(client), Some(pod)) = (step, self.cluster, &finding.pod) {
            match control::may_disrupt(client, pod).await {
                Err(hold) if hold.outcome == Outcome::Waiting && self.settings.standalone => {}
                answer => answer?,
            }
        }
        self.slot(step, true).await
    }

    /// Takes or renews the Lease that the step needs, or with `only_look` sees that it could.
    pub async fn slot(&self, step: Step, only_look: bool) -> Result<(), Hold> {
        match self.cluster {
            _ if !step.is_disruptive() || self.settings.standalone => Ok(()),
            Some(client) => {
                slots::take(client, &self.namespace(), self.node, only_look).await.map_err(|why| Hold::wait(step, why))
            }
            None => Err(Hold::wait(step, "it needs a Lease, and so a kubeconfig, unless repair.standalone is set")),
        }
    }

    /// Of the Leases and the control ConfigMap.
    pub fn namespace(&self) -> String {
        cluster::own_namespace(self.settings.namespace.as_deref())
    }
}
