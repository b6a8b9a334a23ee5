//! The requests that carry conditions and events.

use k8s_openapi::api::core::v1::{Event, EventSource, Node, NodeCondition, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Api, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Client, ResourceExt};
use serde_json::json;

use super::conditions::{Change, is_own};
use super::outbox::Letter;
use super::timed;

const SOURCE: &str = "plegwatch";

pub fn conditions(node: &Node) -> &[NodeCondition] {
    node.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default()
}

/// The types of the conditions that plegwatch wrote on this node.
pub fn own_conditions(node: &Node) -> Vec<String> {
    conditions(node).iter().filter(|condition| is_own(condition)).map(|condition| condition.type_.clone()).collect()
}

pub async fn remove_conditions(nodes: &Api<Node>, node: &Node) -> kube::Result<()> {
    change_conditions(nodes, &node.name_any(), Change { set: Vec::new(), remove: own_conditions(node) }).await
}

/// A strategic merge joins conditions by type. Any other kind of patch would replace the list, `Ready` included.
pub async fn change_conditions(nodes: &Api<Node>, name: &str, change: Change) -> kube::Result<()> {
    let removals = change.remove.iter().map(|name| json!({"type": name, "$patch": "delete"}));
    let conditions: Vec<_> = change.set.iter().map(|condition| json!(condition)).chain(removals).collect();
    let patch = Patch::Strategic(json!({"status": {"conditions": conditions}}));
    timed(nodes.patch_status(name, &parameters(), &patch)).await.map(drop)
}

/// Creates the event or updates its count. It may have expired since, or have arrived although the reply was lost.
pub async fn send_event(client: &Client, node: &str, letter: &Letter) -> kube::Result<()> {
    let event = event(node, letter);
    let events = Api::<Event>::namespaced(client.clone(), &event.namespace().unwrap_or_default());
    let (name, patch) = (event.name_any(), json!({"count": event.count, "lastTimestamp": event.last_timestamp}));
    let create = async || timed(events.create(&PostParams::default(), &event)).await;
    let update = async || timed(events.patch(&name, &parameters(), &Patch::Merge(&patch))).await;
    match if letter.delivered == 0 { create().await } else { update().await } {
        Err(kube::Error::Api(status)) if status.is_already_exists() => update().await,
        Err(kube::Error::Api(status)) if status.is_not_found() && letter.delivered > 0 => create().await,
        result => result,
    }
    .map(drop)
}

/// Whether the API server objects to this request, as opposed to being unable to serve any.
pub fn is_refusal(error: &kube::Error) -> bool {
    match error {
        kube::Error::Api(status) => matches!(status.code, 400 | 403 | 404 | 409 | 413 | 422),
        kube::Error::BuildRequest(_) => true,
        _ => false,
    }
}

/// The error as one line for a person. kube's own text for a refusal is a dump of the whole reply.
pub fn describe(error: kube::Error) -> String {
    crate::text::printable(&match error {
        kube::Error::Api(status) => status.message,
        error => format!("cannot reach the API server: {}", anyhow::Error::new(error).root_cause()),
    })
}

fn parameters() -> PatchParams {
    PatchParams { field_manager: Some(SOURCE.into()), ..Default::default() }
}

/// A core v1 event without `eventTime`, as kubelet writes them: its credentials allow no other kind.
fn event(node: &str, letter: &Letter) -> Event {
    let subject = &letter.subject;
    let (kind, namespace, name, uid) = match &subject.pod {
        Some(pod) => ("Pod", Some(pod.namespace.clone()), pod.name.as_str(), pod.uid.as_str()),
        // `kubectl describe node` looks for the node's name in the uid, in every version.
        None => ("Node", None, node, node),
    };
    Event {
        metadata: ObjectMeta {
            // Not the object's name, which may fill the 253 characters by itself.
            name: Some(format!("{SOURCE}.{:016x}", letter.id)),
            namespace: namespace.clone().or_else(|| Some("default".into())),
            ..Default::default()
        },
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(kind.into()),
            namespace,
            name: Some(name.into()),
            uid: Some(uid.into()),
            ..Default::default()
        },
        source: Some(EventSource { component: Some(SOURCE.into()), host: Some(node.into()) }),
        type_: Some(if subject.warning { "Warning" } else { "Normal" }.into()),
        reason: Some(subject.reason.into()),
        message: Some(subject.message.clone()),
        first_timestamp: Some(Time(letter.first)),
        last_timestamp: Some(Time(letter.last)),
        count: Some(letter.count),
        ..Default::default()
    }
}
