//! Watches this node's pods, and reads the events of one only when it has waited too long.

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Client, ResourceExt};
use tokio::time::{Instant, sleep, sleep_until};

use super::waiting::Waiting;
use super::{is_stalled, tell};
use crate::agent::Context;
use crate::cluster::timed;
use crate::why::cause::{sandbox, volume};
use crate::why::facts::{Case, Pod};
use crate::why::read;

/// A pod takes tens of kilobytes until it is cut down, and the allocator may keep what the largest page took.
const PAGE: u32 = 20;
/// The server ends a watch after kube's 290 s. One that lasts longer is on a dead connection.
const WATCH_LIMIT: Duration = Duration::from_secs(320);
/// The pause between watches doubles from the first to the second while they fail.
const PAUSES: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(300));
/// A restarted API server expires every agent's watch at once, and before 1.31 etcd answers each list by scanning all
/// of the cluster's pods. So lists after the first are spread over this time.
const LIST_SPREAD: Duration = Duration::from_secs(300);
/// A whole node's pods may fall due together.
const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

pub async fn watch(client: &Client, context: &Context) {
    let (mut waiting, mut version, mut pause) = (Waiting::default(), None, PAUSES.0);
    loop {
        match follow(client, context, &mut waiting, &mut version).await {
            Ok(()) => pause = PAUSES.0,
            Err(kube::Error::Api(status)) if status.code == 410 => {
                version = None;
                sleep(LIST_SPREAD.mul_f64(fastrand::f64())).await;
            }
            Err(error) => {
                if pause == PAUSES.0 {
                    tracing::warn!("cannot watch this node's pods, and will keep trying: {}", read::reason(&error));
                }
                pause = (pause * 2).min(PAUSES.1);
            }
        }
        sleep(pause.mul_f64(1.0 + fastrand::f64())).await;
    }
}

/// Follows one watch to its end, from the version last seen or else from a new list.
async fn follow(
    client: &Client,
    context: &Context,
    waiting: &mut Waiting,
    seen: &mut Option<String>,
) -> kube::Result<()> {
    let (api, own) = (Api::<core::Pod>::all(client.clone()), format!("spec.nodeName={}", context.node_name));
    let version = match seen {
        Some(version) => version,
        None => {
            let params = ListParams::default().fields(&own).limit(PAGE);
            let (pods, version) =
                read::versioned_list(&api, params, |pod| Some(Pod::from(pod)).filter(Pod::awaits_start)).await?;
            waiting.replace(pods);
            seen.insert(version)
        }
    };
    let mut changes = pin!(timed(api.watch(&WatchParams::default().fields(&own), version)).await?);
    let (end, mut rested) = (Instant::now() + WATCH_LIMIT, Instant::now() + BETWEEN_LOOKS);
    loop {
        let wait =
            |(due, _): (Timestamp, _)| Duration::try_from(due.duration_since(Timestamp::now())).unwrap_or_default();
        let next_look = waiting.next().map(wait).map(|wait| rested.max(Instant::now() + wait.min(WATCH_LIMIT)));
        tokio::select! {
            // News of a pod that has started comes before a look at it.
            biased;
            change = changes.try_next() => match change? {
                Some(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) => {
                    *version = pod.resource_version().unwrap_or_default();
                    waiting.update(pod.into());
                }
                Some(WatchEvent::Deleted(pod)) => {
                    *version = pod.resource_version().unwrap_or_default();
                    waiting.remove(&pod.uid().unwrap_or_default());
                }
                Some(WatchEvent::Bookmark(mark)) => *version = mark.metadata.resource_version,
                Some(WatchEvent::Error(status)) => return Err(kube::Error::Api(status)),
                None => return Ok(()),
            },
            () = sleep_until(end) => return Ok(()),
            () = sleep_until(next_look.unwrap_or(end)) => {
                if let Some(pod) = waiting.next().map(|(_, pod)| pod.clone()) {
                    let uid = pod.id.uid.clone();
                    let told = look(client, context, pod).await;
                    waiting.looked(&uid, told, Timestamp::now());
                    rested = Instant::now() + BETWEEN_LOOKS;
                }
            }
        }
    }
}

/// Whether there is nothing more to do for this pod.
async fn look(client: &Client, context: &Context, pod: Pod) -> bool {
    let has_finding = context.reports.borrow().findings.iter().flat_map(|it| &it.pod).any(|it| pod.has_uid(&it.uid));
    if has_finding || is_stalled(context) {
        return false;
    }
    let events = match read::pod_events(client, &pod).await {
        Ok(events) => events,
        Err(error) => {
            tracing::warn!("cannot tell why pod {} waits: {}", pod.id, read::reason(&error));
            // Kubelet's own credentials may not read events, and asking again will not change that.
            return matches!(error, kube::Error::Api(status) if status.code == 403);
        }
    };
    let (case, now) = (Case { events, ..Case::new(pod) }, Timestamp::now());
    let explanation = sandbox::name_held(&case, now).or_else(|| volume::explain(&case, None, now));
    explanation.map(|explanation| tell(context, &explanation, Some(case.pod.id))).is_some()
}
