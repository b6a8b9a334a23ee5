//! A node that is not Ready: since it registered, or since something broke.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;

use crate::why::answer::{Explanation, Verdict};
use crate::why::facts::{Machine, condition, internal_addresses};
use crate::why::words::{self, age};

/// Kubelet registers with its first Ready condition, so the two times differ only by the clocks and one status update.
const AT_REGISTRATION: SignedDuration = SignedDuration::from_secs(15);
/// Kubelet's own limit for PLEG. While it starts, it calls PLEG and the runtime unhealthy for a moment.
const START_UP: SignedDuration = SignedDuration::from_mins(3);

/// Words of kubelet's Ready message, and what they say is missing.
const MISSING: [(&str, &str); 8] = [
    (
        "network not ready",
        "a pod network: no CNI plugin is configured, so check the CNI's DaemonSet and /etc/cni/net.d",
    ),
    ("PodCIDR", "a pod address range: check the controller manager's --cluster-cidr"),
    ("CSINode", "its CSINode object: check kubelet's rights and its connection to the API server"),
    ("runtime is down", "a working container runtime: run `plegwatch check` on it"),
    ("runtime status check", "a first answer from the container runtime: run `plegwatch check` on it"),
    ("PLEG is not healthy", "a first list of containers: run `plegwatch check` on it"),
    ("missing node capacity", "its capacity: kubelet cannot measure the machine, so read its log"),
    ("never posted", "any report from kubelet: check that it runs and uses this node name"),
];

pub fn never_ready(machine: &Machine, now: Timestamp) -> Option<Explanation> {
    let (node, ready) = (machine.node()?, machine.ready());
    let created = node.metadata.creation_timestamp.as_ref()?.0;
    let unchanged = ready.is_none_or(|ready| {
        let changed = ready.last_transition_time.as_ref().map_or(created, |time| time.0);
        ready.reason.as_deref() == Some("NodeStatusNeverUpdated")
            || ready.status == "False" && changed.duration_since(created) < AT_REGISTRATION
    });
    // A Node that is deleted and made again shares its name with the old one's events.
    if !unchanged || machine.events.iter().any(|event| event.is(&["NodeReady"]) && event.last >= created) {
        return None;
    }
    let message =
        ready.map_or("Kubelet never posted node status.", |ready| ready.message.as_deref().unwrap_or_default());
    let missing = missing(node, message);
    let mut evidence = vec![format!("It registered {} ago.", age(created, now))];
    evidence.extend(missing.iter().map(|what| format!("It lacks {what}.")));
    evidence.push(format!("Its Ready condition says: {}", words::quote(message)));
    let advice = match missing.first() {
        Some(what) => format!("Give it {what}. A new node may need a few minutes for this."),
        None => "Read `journalctl -u kubelet` on the node.".to_owned(),
    };
    let summary = format!("Node {} registered, but has never been Ready.", machine.name);
    let mut explanation = Explanation::new(Verdict::NodeNeverReady, summary, advice).with(evidence);
    explanation.runtime_at_fault = blames_runtime(message, created, now).then_some(true);
    Some(explanation)
}

fn missing(node: &Node, message: &str) -> Vec<&'static str> {
    let mut missing: Vec<_> =
        MISSING.iter().filter(|(words, _)| message.contains(words)).map(|(_, what)| *what).collect();
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    if taints.any(|taint| taint.key == "node.cloudprovider.kubernetes.io/uninitialized") {
        missing.push("its initialisation by the cloud controller manager: read that controller's log");
    }
    if condition(node, "NetworkUnavailable").is_some_and(|condition| condition.status == "True") {
        missing.push("a route to its pods: check the cloud's route controller or the CNI");
    }
    if internal_addresses(node).is_empty() {
        missing.push("an internal address: check kubelet's --node-ip or the cloud provider");
    }
    missing
}

fn blames_runtime(message: &str, since: Timestamp, now: Timestamp) -> bool {
    let lasting = now.duration_since(since) > START_UP;
    let while_starting = ["PLEG is not healthy", "runtime is down", "runtime status check"];
    message.contains("pleg was last seen active")
        || lasting && while_starting.iter().any(|words| message.contains(words))
}

/// A node that was Ready once. Kubelet's word that PLEG is stalled is evidence, but names no culprit.
pub fn not_ready(machine: &Machine, now: Timestamp) -> Option<Explanation> {
    let ready = machine.ready().filter(|ready| ready.status == "False" && never_ready(machine, now).is_none())?;
    let (name, message) = (&machine.name, ready.message.as_deref().unwrap_or_default());
    let since = ready.last_transition_time.as_ref().map_or(now, |time| time.0);
    let explanation = if blames_runtime(message, since, now) {
        let advice = "Run `plegwatch check` on the node to name the culprit, before anything is restarted.";
        Explanation::new(
            Verdict::Runtime,
            format!("Kubelet on node {name} says that its runtime does not answer."),
            advice,
        )
    } else {
        Explanation::new(
            Verdict::Unknown,
            format!("Node {name} is NotReady."),
            "Read `journalctl -u kubelet` on the node.",
        )
    };
    Some(explanation.with([format!("The node has been NotReady for {}: {}", age(since, now), words::quote(message))]))
}

/// What is worth knowing about a node that is Ready.
pub fn remarks(machine: &Machine) -> Vec<String> {
    let Some(node) = machine.node() else { return Vec::new() };
    let pressures = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"].into_iter();
    let mut remarks: Vec<_> = pressures
        .filter(|name| condition(node, name).is_some_and(|condition| condition.status == "True"))
        .map(|name| format!("The node reports {name}."))
        .collect();
    if node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true)) {
        remarks.push("The node is cordoned.".into());
    }
    // A node that flaps is Ready three minutes in four.
    if machine.events.iter().any(|event| event.is(&["NodeNotReady"])) {
        remarks.push("Its events show that it was NotReady a short while ago.".into());
    }
    remarks
}
