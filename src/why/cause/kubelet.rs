//! A kubelet that the API server cannot reach, or no longer hears from.

use std::net::{IpAddr, SocketAddr};

use jiff::{SignedDuration, Timestamp};

use super::RESTART_WILL_NOT_HELP;
use crate::why::answer::{Explanation, Verdict};
use crate::why::facts::{Machine, Reach, Registration, internal_addresses, kubelet_port};
use crate::why::words::{self, age, argument, word_after};

/// The lease's own duration: four missed renewals.
const LEASE_LASTS: SignedDuration = SignedDuration::from_secs(40);

#[derive(Debug, PartialEq)]
pub enum Fault {
    Deleted,
    Gone,
    NotListening,
    /// With what shows it.
    StaleAddress(String),
    Blocked,
    Certificate,
    /// Kubelet's reports do not arrive, yet its port is not known to be dead.
    Mute,
}

/// Whether kubelet has stopped reporting, so that what the API server says of the node's pods is out of date.
pub fn is_silent(machine: &Machine, now: Timestamp) -> bool {
    // The lease is stamped by another clock than ours, so it counts only beside a failed call.
    let lapsed = machine.heartbeat.is_some_and(|time| now.duration_since(time) > LEASE_LASTS);
    matches!(machine.registration, Registration::Absent)
        || machine.ready().is_some_and(|ready| ready.status == "Unknown")
        || lapsed && matches!(machine.reach, Reach::Failed(_))
}

pub fn fault(machine: &Machine, now: Timestamp) -> Option<Fault> {
    let silent = is_silent(machine, now);
    let error = match (&machine.registration, &machine.reach) {
        (Registration::Absent, _) => return Some(Fault::Deleted),
        (_, Reach::Failed(error)) => error,
        _ => return silent.then_some(Fault::Mute),
    };
    if let Some(proof) = stale_address(machine, error) {
        return Some(Fault::StaleAddress(proof));
    }
    if error.contains("x509") || error.contains("tls: ") {
        return Some(Fault::Certificate);
    }
    Some(match &machine.listener {
        Some(listener) if listener.bound.iter().all(IpAddr::is_loopback) => Fault::NotListening,
        Some(_) => Fault::Blocked,
        // The refusal counts only if it came from the node, not from the API server's own tunnel.
        None if error.contains("connection refused") && !error.contains("dial unix") => Fault::NotListening,
        None if silent => Fault::Gone,
        None => Fault::Blocked,
    })
}

fn stale_address(machine: &Machine, error: &str) -> Option<String> {
    let node = machine.node()?;
    let registered = internal_addresses(node);
    let all = || node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let dialled = word_after(error, "dial tcp ").and_then(|address| address.parse::<SocketAddr>().ok());
    if let Some(listener) = &machine.listener
        && let Some(lost) = registered.first().filter(|address| !listener.addresses.contains(address))
    {
        return Some(format!("The Node says {lost}, but no interface of the machine has that address."));
    }
    if let Some(other) = &machine.address_taken_by {
        return Some(format!("Node {other} has the same address and has reported more recently."));
    }
    if let Some(dialled) = dialled.filter(|it| it.port() == kubelet_port(node) && !registered.is_empty())
        && !all().any(|address| address.address.parse() == Ok(dialled.ip()))
    {
        return Some(format!("The node's name resolves to {}, but the Node says {}.", dialled.ip(), registered[0]));
    }
    if error.contains("no such host") {
        return Some("The API server cannot resolve the node's name.".into());
    }
    error
        .contains("certificate is valid for")
        .then(|| "What answers there has a certificate for another address.".into())
}

pub fn explain(machine: &Machine, now: Timestamp) -> Option<Explanation> {
    let name = &machine.name;
    let port = machine.node().map_or("the kubelet port".to_owned(), |node| format!("port {}", kubelet_port(node)));
    let mut evidence = Vec::new();
    let (summary, advice) = match fault(machine, now)? {
        Fault::Deleted => (
            format!("Node {name} is gone: the cluster no longer has it."),
            "Kubernetes removes the pods of a deleted node within a minute or two, and their controllers replace them."
                .into(),
        ),
        Fault::Gone => (
            format!("Node {name} is gone: it neither reports nor answers."),
            format!(
                "Check the machine and its network at your provider. Once sure that it is off, `kubectl delete node {}` \
                 frees its pods and disks.",
                argument(name, "NODE")
            ),
        ),
        Fault::NotListening => {
            if !is_silent(machine, now) {
                evidence.push(
                    "It still counts as alive, so it may be restarting, listen elsewhere, or have its port rejected."
                        .into(),
                );
            }
            (
                format!("Kubelet on node {name} is not listening on {port}, though the machine is up."),
                "On the node, read `systemctl status kubelet` and `journalctl -u kubelet`, and check its `address`."
                    .into(),
            )
        }
        Fault::StaleAddress(proof) => {
            evidence.push(proof);
            (
                format!("The address by which node {name} is reached is stale."),
                "Correct kubelet's --node-ip or the DNS record and restart kubelet; if the machine was replaced, delete \
                 the old Node."
                    .into(),
            )
        }
        Fault::Blocked => (
            format!("The path to {port} of node {name} is blocked, though kubelet is alive."),
            format!(
                "Open {port} to the control plane: check the node's firewall, security groups, routes, and any tunnel \
                 such as konnectivity. Pods keep running; logs and exec fail."
            ),
        ),
        Fault::Certificate => (
            format!("Kubelet on node {name} answers, but without a certificate that the API server accepts."),
            "Look for a pending serving certificate with `kubectl get csr`, and check its expiry and the node's clock."
                .into(),
        ),
        Fault::Mute => (
            format!("Kubelet on node {name} has stopped reporting to the API server."),
            "If the machine is up, read `journalctl -u kubelet` there for expired credentials or a dead connection, \
             which restarting kubelet renews."
                .into(),
        ),
    };
    evidence.extend(observations(machine, now));
    Some(
        Explanation::new(Verdict::KubeletUnreachable, summary, format!("{advice} {RESTART_WILL_NOT_HELP}"))
            .with(evidence),
    )
}

fn observations(machine: &Machine, now: Timestamp) -> impl Iterator<Item = String> {
    let reach = match &machine.reach {
        Reach::Failed(error) => Some(format!("A call to kubelet fails: {}", words::quote(error))),
        Reach::Answered => Some("Kubelet does answer calls from the API server.".to_owned()),
        Reach::NotAsked => None,
    };
    let listener = machine.listener.as_ref().map(|listener| match listener.bound.first() {
        Some(address) => format!("On the node, kubelet's port is open on {address}."),
        None => "On the node, nothing listens on kubelet's port.".to_owned(),
    });
    let heartbeat = machine.heartbeat.map(|time| format!("Kubelet last renewed its lease {} ago.", age(time, now)));
    let ready = machine.ready().map(|ready| format!("The node's Ready condition is {}.", ready.status));
    [reach, listener, heartbeat, ready].into_iter().flatten()
}
