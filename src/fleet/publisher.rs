//! The agent's task that keeps the summary on disk and in Kubernetes. Neither can hold up the other, or the counting.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, timeout};

use super::pace::Pace;
use super::{Ledger, Summary, configmaps};
use crate::agent::Context;
use crate::cluster::own_namespace;

/// What a crash can lose of the hours, and what an export from a bare host can lack.
const SAVE_INTERVAL: Duration = Duration::from_mins(5);
/// So that someone who tries an export on a new host sees its hours grow.
const FIRST_SAVE: Duration = Duration::from_secs(30);
/// So that a reader can tell a node that is still stalled from one that died stalled.
pub const STALLED_RENEWAL: Duration = Duration::from_mins(10);
/// A disk that takes longer to read one small file is stuck, and Kubernetes has a copy.
const LOAD_PATIENCE: Duration = Duration::from_secs(30);
/// Agents that start together then drift apart. It only shortens the interval, by up to this share.
const JITTER: f64 = 0.1;

/// Keeps this node's summary, for as long as the agent runs.
pub async fn publish(context: Context) {
    let (mut reports, config) = (context.reports.clone(), &context.config);
    let cluster = context.cluster.clone().filter(|_| config.fleet.publish);
    let namespace = own_namespace(config.fleet.namespace.as_deref());
    let api = cluster.map(|client| Api::<ConfigMap>::namespaced(client, &namespace));
    let interval = config.fleet.interval.get().mul_f64(1.0 - JITTER * fastrand::f64());
    // A longer gap between reports means that the agent itself was stopped, and saw nothing.
    let longest_gap = Duration::from_mins(1).max(2 * config.detection.scan_interval.get());

    let mut ledger = load(&context).await;
    let (mut saving, mut sending) = (JoinSet::<anyhow::Result<()>>::new(), JoinSet::<anyhow::Result<_>>::new());
    let (mut disk, mut network) = (Pace::new(), Pace::new());
    let (mut previous, mut has_adopted) = (Instant::now(), false);
    reports.mark_changed();
    while reports.changed().await.is_ok() {
        let (report, now) = (reports.borrow_and_update().clone(), Instant::now());
        let elapsed = Some(now - previous).filter(|gap| *gap <= longest_gap).unwrap_or_default();
        previous = now;
        if ledger.observe(&report, elapsed) {
            disk.hurry();
            network.hurry();
        }
        if !report.shows_everything() {
            continue;
        }

        if let Some(Ok(Err(error))) = saving.try_join_next() {
            tracing::warn!("the fleet summary is not saved: {error:#}");
        }
        // A young node renews sooner, or those that live for minutes would show their stalls but not their hours.
        let hours: f64 = ledger.summary.periods.iter().map(|period| period.hours).sum();
        let half_its_age = Duration::from_secs_f64(hours * 1800.0);
        if saving.is_empty() && disk.take_turn(now, half_its_age.clamp(FIRST_SAVE, SAVE_INTERVAL)) {
            let (ledger, state_dir) = (ledger.clone(), config.state_dir.clone());
            saving.spawn_blocking(move || ledger.save(&state_dir));
        }

        match sending.try_join_next() {
            Some(Ok(Ok(earlier))) => {
                has_adopted = true;
                Option::into_iter(earlier).for_each(|earlier| ledger.adopt(earlier));
            }
            Some(Ok(Err(error))) => {
                tracing::warn!("the fleet summary is not published: {error:#}");
                network.hurry();
            }
            _ => {}
        }
        let renewal = if ledger.summary.stalled.is_some() { STALLED_RENEWAL.min(interval) } else { interval };
        if let Some(api) = &api
            && sending.is_empty()
            && network.take_turn(now, half_its_age.max(SAVE_INTERVAL).min(renewal))
        {
            sending.spawn(send(api.clone(), ledger.clone(), has_adopted));
        }
    }
}

async fn load(context: &Context) -> Ledger {
    let state_dir = context.config.state_dir.clone();
    let load = move || Ledger::path(&state_dir).exists().then(|| Ledger::load(&state_dir));
    match timeout(LOAD_PATIENCE, spawn_blocking(load)).await {
        // Under another name it came with the machine's image, and its stalls are not this node's.
        Ok(Ok(Some(Ok(ledger)))) if ledger.summary.node == context.node_name => return ledger,
        Ok(Ok(Some(Err(error)))) => tracing::warn!("the fleet summary starts anew: {error:#}"),
        Err(_) => tracing::warn!("the fleet summary starts anew: the state directory does not answer"),
        _ => {}
    }
    Ledger::new(&context.node_name)
}

/// Until it has seen what Kubernetes holds, it reads before it writes, and returns what it found.
async fn send(api: Api<ConfigMap>, mut ledger: Ledger, has_adopted: bool) -> anyhow::Result<Option<Summary>> {
    let earlier = if has_adopted { None } else { configmaps::get(&api, &ledger.summary.node).await? };
    if let Some(earlier) = earlier.clone() {
        ledger.adopt(earlier);
    }
    configmaps::put(&api, &ledger.summary).await?;
    Ok(earlier)
}
