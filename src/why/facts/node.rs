//! A node as the API server sees it, and as it sees itself.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition};

use super::Event;
use crate::report::Report;

/// Where the API server dials a node that names no port.
const DEFAULT_KUBELET_PORT: u16 = 10250;

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub name: String,
    pub registration: Registration,
    /// When kubelet last renewed its lease, by the node's clock.
    pub heartbeat: Option<Timestamp>,
    pub reach: Reach,
    /// Another node, with a newer heartbeat, that has this one's address.
    pub address_taken_by: Option<String>,
    /// The newest first.
    pub events: Vec<Event>,
    /// Known only on the node itself.
    pub local: Option<Local>,
    pub listener: Option<Listener>,
    /// What could not be read, in words.
    pub unread: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub enum Registration {
    #[default]
    Unread,
    Absent,
    Present(Box<Node>),
}

/// What came of asking kubelet.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Reach {
    #[default]
    NotAsked,
    Answered,
    /// With the error.
    Failed(String),
}

#[derive(Clone, Debug)]
pub struct Local {
    pub report: Report,
    /// The agent has watched all along; a single pass sees only a few seconds.
    pub from_agent: bool,
}

/// The node's own view of kubelet's address and port.
#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    pub addresses: Vec<IpAddr>,
    /// The addresses on which something listens on kubelet's port.
    pub bound: Vec<IpAddr>,
}

impl From<Node> for Machine {
    fn from(node: Node) -> Self {
        let name = node.metadata.name.clone().unwrap_or_default();
        Self { name, registration: Registration::Present(Box::new(node)), ..Self::default() }
    }
}

impl Machine {
    pub fn node(&self) -> Option<&Node> {
        match &self.registration {
            Registration::Present(node) => Some(node),
            _ => None,
        }
    }

    pub fn ready(&self) -> Option<&NodeCondition> {
        condition(self.node()?, "Ready")
    }
}

pub fn condition<'a>(node: &'a Node, name: &str) -> Option<&'a NodeCondition> {
    node.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == name)
}

/// External addresses are left out: a cloud translates them, so no interface has them.
pub fn internal_addresses(node: &Node) -> Vec<IpAddr> {
    let all = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    all.filter(|address| address.type_ == "InternalIP").filter_map(|address| address.address.parse().ok()).collect()
}

pub fn kubelet_port(node: &Node) -> u16 {
    let endpoint = node.status.as_ref().and_then(|status| status.daemon_endpoints.as_ref()?.kubelet_endpoint.as_ref());
    endpoint.and_then(|it| u16::try_from(it.port).ok()).filter(|port| *port != 0).unwrap_or(DEFAULT_KUBELET_PORT)
}
