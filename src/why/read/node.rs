//! Reads a node, and asks its kubelet by the path that `kubectl logs` takes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::FutureExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{self as core, Node};
use kube::api::{ListParams, LogParams};
use kube::{Api, Client};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::{events, list, note, or_note, reason};
use crate::cluster::timed;
use crate::config::Config;
use crate::why::facts::{Machine, Pod, Reach, Registration, condition, internal_addresses, kubelet_port};
use crate::why::local;

/// Covers a lost SYN, which is sent again after a second. The API server itself would wait for thirty.
const REACH_TIMEOUT: Duration = Duration::from_secs(3);

/// The list of nodes is read at most once, for all that need it.
#[derive(Default)]
pub struct Nodes(OnceCell<Result<BTreeMap<String, Machine>, String>>);

impl Nodes {
    /// Every node by its Node alone, or else a note that says why not.
    pub async fn all(&self, client: &Client) -> &Result<BTreeMap<String, Machine>, String> {
        let read = async || {
            let keep = |node| Some(Machine::from(without_bulk(node))).map(|it| (it.name.clone(), it));
            let nodes = list(&Api::all(client.clone()), ListParams::default(), keep).await;
            nodes.map(BTreeMap::from_iter).map_err(|error| note("the list of nodes", &error))
        };
        self.0.get_or_init(read).await
    }

    /// `witness` is a pod on the node, for a user who may read logs but not call kubelet.
    pub async fn machine(&self, client: &Client, config: &Config, name: &str, witness: Option<&Pod>) -> Machine {
        let nodes = Api::<Node>::all(client.clone());
        let leases = Api::<Lease>::namespaced(client.clone(), "kube-node-lease");
        let start = Instant::now();
        let ((node, round_trip), lease, events, reach, local) = tokio::join!(
            timed(nodes.get_opt(name)).map(|node| (node, start.elapsed())),
            timed(leases.get_opt(name)),
            events(client, "default", "Node", name),
            reach(client, name, witness),
            local::report(config, name),
        );
        let mut unread = Vec::new();
        let mut machine = Machine {
            name: name.to_owned(),
            registration: match or_note(node, "the node", &mut unread) {
                Some(Some(node)) => Registration::Present(Box::new(node)),
                Some(None) => Registration::Absent,
                None => Registration::Unread,
            },
            heartbeat: or_note(lease, "the node's lease", &mut unread).and_then(|it| Some(it?.spec?.renew_time?.0)),
            events: or_note(events, "the node's events", &mut unread).unwrap_or_default(),
            reach: reach
                .and_then(|reach| reach.map_or_else(|| silence(round_trip), Ok))
                .map_err(|error| unread.push(error.to_string()))
                .unwrap_or_default(),
            local,
            ..Machine::default()
        };
        if let (Reach::Failed(_), Registration::Present(node)) = (&machine.reach, &machine.registration) {
            if machine.local.as_ref().is_some_and(|local| local.report.error.is_none()) {
                machine.listener = local::listener(kubelet_port(node)).await;
            }
            match self.all(client).await {
                Ok(all) => machine.address_taken_by = successor(all, node),
                Err(note) => unread.push(note.clone()),
            }
        }
        Machine { unread, ..machine }
    }
}

/// Its images and managed fields are most of a Node.
fn without_bulk(mut node: Node) -> Node {
    node.metadata.managed_fields = None;
    node.status.iter_mut().for_each(|status| status.images = None);
    node
}

/// The call passes through the API server, so its silence is kubelet's only if a plain read came back quickly.
fn silence(round_trip: Duration) -> anyhow::Result<Reach> {
    let words = format!("no answer in {} s", REACH_TIMEOUT.as_secs());
    ensure!(round_trip < REACH_TIMEOUT / 3, "A call to kubelet got {words}, but the API server itself is slow.");
    Ok(Reach::Failed(words))
}

/// Kubelet's ping touches nothing else, so a hung runtime cannot look like a blocked port. None if nothing came back.
async fn reach(client: &Client, node: &str, witness: Option<&Pod>) -> anyhow::Result<Option<Reach>> {
    let request = hyper::Request::get(format!("/api/v1/nodes/{node}/proxy/healthz/ping")).body(Vec::new())?;
    let answer = match (timeout(REACH_TIMEOUT, client.request_text(request)).await, witness) {
        (Ok(Err(kube::Error::Api(status))), Some(pod)) if status.code == 403 => {
            let container = pod.containers.iter().min_by_key(|container| container.restarts);
            // Kubelet refuses this without asking the runtime, unless the container has restarted. No line is sent.
            let name = container.map(|container| container.name.clone());
            let params = LogParams { container: name, previous: true, tail_lines: Some(0), ..LogParams::default() };
            let pods = Api::<core::Pod>::namespaced(client.clone(), &pod.id.namespace);
            let answer = timeout(REACH_TIMEOUT, pods.logs(&pod.id.name, &params)).await;
            ensure!(
                answer.is_ok() || container.is_none_or(|container| container.exit.is_none()),
                "A request for the pod's log got no answer: kubelet's port may be blocked, or the runtime hung."
            );
            answer
        }
        (answer, _) => answer,
    };
    answer.ok().map(interpret).transpose()
}

fn interpret(answer: kube::Result<String>) -> anyhow::Result<Reach> {
    match answer {
        Ok(_) => Ok(Reach::Answered),
        Err(error @ kube::Error::Api(_)) if is_dial_error(&reason(&error)) => Ok(Reach::Failed(reason(&error))),
        Err(kube::Error::Api(status)) if status.code == 400 && status.message.contains("container") => {
            Ok(Reach::Answered)
        }
        // The node is gone, which its own read shows.
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Reach::NotAsked),
        Err(error) => anyhow::bail!(note("kubelet's health (nodes/proxy)", &error)),
    }
}

/// How the API server and its tunnels say that they got no connection, as opposed to an error from kubelet.
fn is_dial_error(message: &str) -> bool {
    let wordings = ["trying to reach", "dial tcp", "dialing", "No agent available", "x509: ", "tls: ", "TLS handshake"];
    wordings.iter().any(|words| message.contains(words))
}

/// A node that has taken over this one's address.
fn successor(all: &BTreeMap<String, Machine>, node: &Node) -> Option<String> {
    let heard = |node: &Node| Some(condition(node, "Ready")?.last_heartbeat_time.as_ref()?.0);
    let own = internal_addresses(node);
    let took_over = |other: &&Node| {
        other.metadata.name != node.metadata.name
            && heard(other) > heard(node)
            && internal_addresses(other).iter().any(|it| own.contains(it))
    };
    all.values().filter_map(Machine::node).find(took_over)?.metadata.name.clone()
}
