//! What was asked about, written as for kubectl.

use std::fmt;

use anyhow::bail;

/// Kubernetes' limit for a DNS subdomain name.
const NAME_BYTES: usize = 253;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pod,
    Node,
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub kind: Kind,
    pub name: String,
}

impl Target {
    /// `KIND/NAME`, `KIND NAME`, or a pod's bare name.
    pub fn parse(first: &str, second: Option<&str>) -> anyhow::Result<Self> {
        let (kind, name) = match (first.split_once('/'), second) {
            (Some(_), Some(_)) => bail!("ask about one thing at a time"),
            (Some(parts), None) => parts,
            (None, Some(name)) => (first, name),
            (None, None) => ("pod", first),
        };
        let kind = match kind.to_lowercase().trim_end_matches(".apps").trim_end_matches(".batch") {
            "po" | "pod" | "pods" => Kind::Pod,
            "no" | "node" | "nodes" => Kind::Node,
            "deploy" | "deployment" | "deployments" => Kind::Deployment,
            "sts" | "statefulset" | "statefulsets" => Kind::StatefulSet,
            "ds" | "daemonset" | "daemonsets" => Kind::DaemonSet,
            "job" | "jobs" => Kind::Job,
            _ => bail!("cannot explain a {kind:?}: name a pod, node, deployment, statefulset, daemonset or job"),
        };
        Ok(Self { kind, name: valid_name(name).map_err(anyhow::Error::msg)? })
    }
}

/// Names go into paths and field selectors, where any other character would change the request.
pub fn valid_name(name: &str) -> Result<String, String> {
    let letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if name.len() <= NAME_BYTES && name.starts_with(letter) && name.chars().all(|c| letter(c) || "-.".contains(c)) {
        return Ok(name.to_owned());
    }
    Err(format!("{name:?} is not a Kubernetes name: use up to {NAME_BYTES} lower-case letters, digits, '-' and '.'"))
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", format!("{:?}", self.kind).to_lowercase(), self.name)
    }
}
