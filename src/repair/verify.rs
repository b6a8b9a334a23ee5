//! Checks each step twice: the hung call returned, and then the pod became Ready or went away.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::Client;
use tokio::sync::watch::Receiver;

use super::action::{Action, Step, Target};
use super::{control, family, off_loop};
use crate::cluster::timed;
use crate::detect::Assessment;
use crate::report::{Finding, PodRef};
use crate::runtime::Runtime;

/// A freed call returns in milliseconds, and a scan shows it within two seconds.
const RETURN_TIME: Duration = Duration::from_secs(15);
/// systemd waits 90 s for a daemon to stop before it kills it.
const RESTART_TIME: Duration = Duration::from_secs(130);
/// Kubelet retries a failed start after 10 to 15 s.
pub const POD_TIME: Duration = Duration::from_secs(30);

/// Waits until nothing that was stuck in the finding's place before `acted` still is.
pub async fn call_returned(
    assessments: &mut Receiver<Arc<Assessment>>,
    finding: &Finding,
    action: &Action,
    acted: Timestamp,
) -> anyhow::Result<()> {
    let is_restart = action.step() == Step::RestartRuntime;
    let remains = |other: &Finding| {
        let is_same_place = other.container == finding.container || (other.pod.is_some() && other.pod == finding.pod);
        // An onset is rounded down to the second. A daemon that does not come up is a new fault, and no success.
        let is_old = is_restart || acted.duration_since(other.since) >= SignedDuration::from_secs(1);
        other.id == finding.id || (is_same_place && is_old)
    };
    let is_over = |assessment: &Arc<Assessment>| {
        let report = &assessment.report;
        let is_back = match action {
            Action::RestartRuntime(old) => has_successor(assessment, old),
            _ => true,
        };
        is_back && report.error.is_none() && !report.findings.iter().chain(&report.suspects).any(remains)
    };
    let wait = async { assessments.wait_for(is_over).await.map(drop) };
    let patience = if is_restart { RESTART_TIME } else { RETURN_TIME };
    Ok(tokio::time::timeout(patience, wait).await.ok().context("it is still stuck")??)
}

/// A daemon that is shutting down ends its hung calls too, which says nothing of the next one.
fn has_successor(assessment: &Assessment, old: &Target) -> bool {
    let is_new = |runtime: &Runtime| {
        runtime.sockets().all(|socket| socket.daemon != Some(old.pid))
            && runtime.main_socket().is_some_and(|socket| socket.failure.is_none())
    };
    assessment.runtime.as_ref().is_some_and(is_new) && assessment.report.calls.iter().all(|kind| kind.in_flight == 0)
}

/// containerd reports the containers of a dead shim as exited, whether or not it could kill them.
pub async fn none_survives(mut processes: Vec<Target>) -> anyhow::Result<()> {
    let deadline = tokio::time::Instant::now() + RETURN_TIME;
    loop {
        processes = off_loop(|| Ok(processes.into_iter().filter(family::is_alive).collect())).await?;
        let Some(survivor) = processes.first() else { return Ok(()) };
        ensure!(
            tokio::time::Instant::now() < deadline,
            "{survivor} has outlived its container, and may be a second writer"
        );
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

/// What became of the pod, or None if it is neither Ready nor gone in time.
pub async fn pod_recovered(client: &Client, wanted: &PodRef, restarted: Option<Timestamp>) -> Option<&'static str> {
    let poll = async {
        loop {
            // Its status is a moment behind the step.
            tokio::time::sleep(Duration::from_secs(2)).await;
            let pod = timed(control::get_pod(client, wanted)).await;
            if let Some(fate) = pod.ok().and_then(|pod| fate(pod, restarted)) {
                return fate;
            }
        }
    };
    tokio::time::timeout(POD_TIME, poll).await.ok()
}

/// A pod that was `restarted` stays Ready on paper until kubelet notices, so a container must have started since.
pub fn fate(pod: Option<Pod>, restarted: Option<Timestamp>) -> Option<&'static str> {
    let Some(pod) = pod else { return Some("is gone") };
    let status = pod.status?;
    if status.phase.as_deref() == Some("Succeeded") {
        return Some("has finished");
    }
    let started = |container: ContainerStatus| Some(container.state?.running?.started_at?.0.as_second());
    let newest = status.container_statuses.into_iter().flatten().filter_map(started).max();
    let is_ready = status.conditions.into_iter().flatten().any(|it| it.type_ == "Ready" && it.status == "True");
    let is_current = restarted.is_none_or(|restarted| newest >= Some(restarted.as_second()));
    (is_ready && is_current && pod.metadata.deletion_timestamp.is_none()).then_some("is Ready")
}
