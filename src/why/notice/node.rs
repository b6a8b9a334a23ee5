//! Notices that this node has never been Ready, or that its kubelet cannot be reached even from here.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};
use tokio::time::sleep;

use super::{is_stalled, tell};
use crate::agent::Context;
use crate::cluster::timed;
use crate::why::cause::kubelet::{self, Fault};
use crate::why::cause::readiness;
use crate::why::facts::{Machine, Reach, internal_addresses, kubelet_port};
use crate::why::{local, read};

/// While kubelet answers. Each knock is a TLS handshake, which costs as much as two scans.
const CALM_INTERVAL: Duration = Duration::from_secs(60);
const KNOCK_INTERVAL: Duration = Duration::from_secs(20);
/// Failures in a row. Three outlast a restart of kubelet.
const KNOCKS: u32 = 3;
/// A new node waits a few minutes for the image of its network plugin.
const TIME_TO_GET_READY: SignedDuration = SignedDuration::from_mins(5);
/// How often the Node is read until it is known to have been Ready.
const READ_INTERVAL: Duration = Duration::from_secs(60);

pub async fn watch(client: &Client, context: &Context) {
    let mut machine = loop {
        match read_machine(client, context).await {
            Some(machine) => break machine,
            None => sleep(READ_INTERVAL).await,
        }
    };
    let readiness = await_ready(client, context, machine.clone());
    let port = async {
        let mut failures = 0_u32;
        loop {
            let mut reach = knock(&machine).await;
            failures =
                if matches!(reach, Reach::Failed(_)) && !is_stalled(context) { failures.saturating_add(1) } else { 0 };
            if failures == KNOCKS {
                // The address may have changed, and the Node with it.
                machine = read_machine(client, context).await.unwrap_or(machine);
                reach = knock(&machine).await;
                examine(Machine { reach, ..machine.clone() }, context).await;
            }
            sleep(if failures == 0 { CALM_INTERVAL } else { KNOCK_INTERVAL }).await;
        }
    };
    tokio::join!(readiness, port);
}

async fn read_machine(client: &Client, context: &Context) -> Option<Machine> {
    timed(Api::<Node>::all(client.clone()).get(&context.node_name)).await.ok().map(Machine::from)
}

async fn await_ready(client: &Client, context: &Context, mut machine: Machine) {
    while let Some(explanation) = readiness::never_ready(&machine, Timestamp::now()) {
        sleep(KNOCK_INTERVAL).await;
        let Some(fresh) = read_machine(client, context).await else { continue };
        let created = fresh.node().and_then(|node| node.metadata.creation_timestamp.as_ref());
        let overdue = created.is_some_and(|time| Timestamp::now().duration_since(time.0) > TIME_TO_GET_READY);
        if overdue && readiness::never_ready(&fresh, Timestamp::now()).is_some() {
            return tell(context, &explanation, None);
        }
        machine = fresh;
    }
}

fn address(machine: &Machine) -> Option<SocketAddr> {
    let node = machine.node()?;
    Some(SocketAddr::new(*internal_addresses(node).first()?, kubelet_port(node)))
}

/// Any HTTP status is an answer. A bare connection would do, but kubelet logs each as a failed handshake.
async fn knock(machine: &Machine) -> Reach {
    let attempt = async {
        let mut config = kube::Config::new(format!("https://{}", address(machine)?).parse().ok()?);
        // Kubelet's certificate is often self-signed. No credential is sent, and the reply is not used.
        (config.root_cert, config.accept_invalid_certs, config.default_retry) = (Some(Vec::new()), true, false);
        let request = hyper::Request::get("/healthz/ping").body(Vec::new().into()).ok()?;
        Some(timed(Client::try_from(config).ok()?.send(request)).await)
    };
    match attempt.await {
        Some(Ok(_)) => Reach::Answered,
        Some(Err(error)) => Reach::Failed(read::reason(&error)),
        None => Reach::NotAsked,
    }
}

async fn examine(mut machine: Machine, context: &Context) {
    let (Reach::Failed(error), Some(address)) = (&machine.reach, address(&machine)) else { return };
    if context.reports.borrow().error.is_some() {
        return;
    }
    let failure = format!("From the node itself, {address} fails: {error}. The API server's path may differ.");
    machine.listener = local::listener(address.port()).await;
    // Many clusters rightly keep pods from kubelet's port, so a block counts only in the node's own network.
    let in_node_network = UdpSocket::bind((address.ip(), 0)).is_ok();
    // A failed handshake got through; kubelet may only be waiting for its certificate.
    let got_through = error.contains("alert") || error.contains("handshake");
    let now = Timestamp::now();
    let is_certain = match kubelet::fault(&machine, now) {
        Some(Fault::Blocked) => in_node_network && !got_through,
        _ => machine.listener.is_some(),
    };
    if let Some(mut explanation) = kubelet::explain(&machine, now).filter(|_| is_certain) {
        explanation.evidence.insert(0, failure);
        tell(context, &explanation, None);
    }
}
