//! What repair asks of the Kubernetes API: the annotations that steer it, and a pod's disruption budget.

use std::collections::HashMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::api::{Api, PostParams};
use kube::{Client, ResourceExt};
use serde_json::json;

use super::{Hold, Step};
use crate::cluster::timed;
use crate::report::PodRef;
pub use crate::runtime::REPAIR_ANNOTATION as REPAIR;
use crate::runtime::is_opt_out;
use crate::text;

pub const RESET: &str = "plegwatch.io/reset-breaker";
pub const APPROVE: &str = "plegwatch.io/approve";
const CONFIG_MAP: &str = "plegwatch-control";
/// Steps 1 and 2 go on without the API server, and must not wait long for it.
const PATIENCE: Duration = Duration::from_secs(2);

/// As last read. What cannot be read keeps its last value, so that an outage ends neither a pause nor an opt-out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Control {
    pub node_paused: bool,
    pub cluster_paused: bool,
    pub reset: Option<String>,
    pub approved: Option<String>,
    /// Whether each pod that was read has opted out. A forced deletion removes its record, and not its wish.
    pub pods: HashMap<PodRef, bool>,
}

impl Control {
    pub async fn refresh(&mut self, client: &Client, node: &str, namespace: &str, wanted: Option<&PodRef>) {
        let (nodes, maps) = (Api::<Node>::all(client.clone()), Api::<ConfigMap>::namespaced(client.clone(), namespace));
        let (node, map, pod) = tokio::join!(briefly(nodes.get(node)), briefly(maps.get_opt(CONFIG_MAP)), async {
            briefly(get_pod(client, wanted?)).await
        });
        if let Some(node) = node {
            let annotation = |key: &str| node.annotations().get(key).cloned();
            self.node_paused = is_opt_out(annotation(REPAIR).as_ref());
            (self.reset, self.approved) = (annotation(RESET), annotation(APPROVE));
        }
        if let Some(map) = map {
            self.cluster_paused = map.is_some_and(|map| is_opt_out(map.annotations().get(REPAIR)));
        }
        if let Some((wanted, pod)) = wanted.zip(pod.flatten()) {
            self.pods.insert(wanted.clone(), is_opt_out(pod.annotations().get(REPAIR)));
        }
    }

    pub fn paused(&self) -> Option<&'static str> {
        self.node_paused.then_some("this node").or(self.cluster_paused.then_some("every node"))
    }

    /// None where the pod was never read; the runtime's copy of its annotations then decides.
    pub fn has_opted_out(&self, pod: Option<&PodRef>) -> Option<bool> {
        self.pods.get(pod?).copied()
    }
}

async fn briefly<T>(request: impl Future<Output = kube::Result<T>>) -> Option<T> {
    tokio::time::timeout(PATIENCE, request).await.ok()?.ok()
}

/// None if it is gone, or another pod has its name. A static pod's mirror has a uid of its own.
pub async fn get_pod(client: &Client, wanted: &PodRef) -> kube::Result<Option<Pod>> {
    let pod = Api::<Pod>::namespaced(client.clone(), &wanted.namespace).get_opt(&wanted.name).await?;
    Ok(pod.filter(|pod| {
        let uid = pod.annotations().get("kubernetes.io/config.mirror").or(pod.metadata.uid.as_ref());
        wanted.uid.is_empty() || uid == Some(&wanted.uid)
    }))
}

/// Asks for an eviction as a dry run, which spends nothing of the budget.
pub async fn may_disrupt(client: &Client, pod: &PodRef) -> Result<(), Hold> {
    let evict = async |version: &str| {
        let metadata = json!({"name": pod.name, "namespace": pod.namespace});
        let body = json!({"apiVersion": version, "kind": "Eviction", "metadata": metadata, "deleteOptions": {"dryRun": ["All"]}});
        let (pods, dry_run) = (
            Api::<Pod>::namespaced(client.clone(), &pod.namespace),
            PostParams { dry_run: true, ..PostParams::default() },
        );
        timed(pods.create_subresource::<_, serde_json::Value>("eviction", &pod.name, &dry_run, &body)).await
    };
    let reply = match evict("policy/v1").await {
        // Before 1.22.
        Err(kube::Error::Api(status)) if status.code == 400 => evict("policy/v1beta1").await,
        reply => reply,
    };
    match reply {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        Err(kube::Error::Api(status)) if status.code == 429 => {
            Err(Hold::refusal(Step::RestartPod, "its disruption budget allows no disruption now"))
        }
        Err(kube::Error::Api(status)) => Err(Hold::refusal(
            Step::RestartPod,
            format!("its disruption budget cannot be asked: {}", text::printable(&status.message)),
        )),
        Err(_) => Err(Hold::wait(Step::RestartPod, "the API server cannot be reached")),
    }
}
