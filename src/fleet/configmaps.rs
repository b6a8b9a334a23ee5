//! Summaries in Kubernetes: a ConfigMap for each node. None has an owner, so that it outlives its node.

use std::collections::BTreeMap;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};

use super::Summary;
use crate::cluster::{describe, timed};
use crate::text;

const PREFIX: &str = "plegwatch-node-";
const LABEL: &str = "plegwatch.io/summary";
const NODE_ANNOTATION: &str = "plegwatch.io/node";
const KEY: &str = "summary.json";
/// The longest name that Kubernetes allows.
const NAME_BYTES: usize = 253;
/// kubectl's page size.
const PAGE: u32 = 500;
/// Bad nodes are the ones that get replaced, so their record must last until someone looks.
const RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A summary, and where it was found.
pub struct Stored {
    pub summary: Summary,
    place: Place,
}

pub struct Place {
    pub node: String,
    namespace: String,
    name: String,
    resource_version: Option<String>,
}

/// Whether this may stand between the dots of an object's name.
pub(super) fn is_label(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(is_allowed) && !text.starts_with('-') && !text.ends_with('-')
}

fn name(node: &str) -> String {
    let whole = format!("{PREFIX}{node}");
    if whole.len() <= NAME_BYTES && whole.split('.').all(is_label) {
        return whole;
    }
    // FNV-1a, because the standard library's hash may change from one release to the next.
    let hash =
        node.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    let (plain, suffix) =
        (whole.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-"), format!("-{hash:016x}"));
    text::clip(&plain, NAME_BYTES - suffix.len()).to_owned() + &suffix
}

fn plainly(error: kube::Error) -> anyhow::Error {
    anyhow::Error::msg(describe(error))
}

fn summary_in(map: &ConfigMap) -> anyhow::Result<Summary> {
    Summary::parse(map.data.as_ref().and_then(|data| data.get(KEY)).with_context(|| format!("it has no {KEY}"))?)
}

/// The node's summary, unless it has none that can be read.
pub async fn get(api: &Api<ConfigMap>, node: &str) -> anyhow::Result<Option<Summary>> {
    let map = timed(api.get_opt(&name(node))).await.map_err(plainly)?;
    Ok(map.and_then(|map| summary_in(&map).ok()).filter(|summary| summary.node == node))
}

/// Only the node's agent writes it, so the write needs no precondition.
pub async fn put(api: &Api<ConfigMap>, summary: &Summary) -> anyhow::Result<()> {
    let one = |key: &str, value: String| Some(BTreeMap::from([(key.to_owned(), value)]));
    let name = name(&summary.node);
    let (labels, annotations) = (one(LABEL, "node".to_owned()), one(NODE_ANNOTATION, summary.node.clone()));
    let metadata = ObjectMeta { name: Some(name.clone()), labels, annotations, ..ObjectMeta::default() };
    let map = ConfigMap { metadata, data: one(KEY, serde_json::to_string(summary)?), ..ConfigMap::default() };
    let written = match timed(api.replace(&name, &PostParams::default(), &map)).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => timed(api.create(&PostParams::default(), &map)).await,
        replaced => replaced,
    };
    written.map(drop).map_err(plainly)
}

/// Visits every summary in the namespace, or in all of them, and holds only a page at a time. An error given to
/// `visit` names a summary that cannot be read.
pub async fn list(
    client: &Client,
    namespace: Option<&str>,
    mut visit: impl FnMut(anyhow::Result<Stored>),
) -> anyhow::Result<()> {
    let api: Api<ConfigMap> =
        namespace.map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name));
    let mut request = ListParams::default().labels(LABEL).limit(PAGE);
    loop {
        let page = timed(api.list(&request)).await.map_err(plainly).context("cannot list the summaries")?;
        for map in page.items {
            let (namespace, name) = (map.namespace().unwrap_or_default(), map.name_any());
            let summary = summary_in(&map).with_context(|| format!("ConfigMap {namespace}/{name}"));
            let place = |node| Place { node, namespace, name, resource_version: map.resource_version() };
            visit(summary.map(|summary| Stored { place: place(summary.node.clone()), summary }));
        }
        match page.metadata.continue_ {
            Some(token) if !token.is_empty() => request = request.continue_token(&token),
            _ => return Ok(()),
        }
    }
}

impl Stored {
    pub fn if_expired(self, now: Timestamp) -> Option<Place> {
        (now.duration_since(self.summary.updated) > RETENTION).then_some(self.place)
    }
}

impl Place {
    /// False if it has gone, or its agent has come back and renewed it, since it was read.
    pub async fn remove(&self, client: &Client) -> anyhow::Result<bool> {
        let unchanged = Preconditions { resource_version: self.resource_version.clone(), uid: None };
        let api = Api::<ConfigMap>::namespaced(client.clone(), &self.namespace);
        match timed(api.delete(&self.name, &DeleteParams::default().preconditions(unchanged))).await {
            Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => Ok(false),
            removed => removed.map(|_| true).map_err(plainly).with_context(|| format!("cannot remove {}", self.name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_node_gets_a_valid_name_of_its_own() {
        assert_eq!(name("ip-10-0-0-1.ec2.internal"), "plegwatch-node-ip-10-0-0-1.ec2.internal");
        assert_eq!(name(&"a".repeat(238)), format!("{PREFIX}{}", "a".repeat(238)));
        let long = "a.".repeat(126);
        let names = [&(long.clone() + "b"), &(long + "c"), "Rack_1", "rack_1", "../é"].map(name);
        assert!(names.iter().all(|name| name.len() <= NAME_BYTES && is_label(name)), "{names:?}");
        assert_eq!(std::collections::BTreeSet::from(names).len(), 5);
    }
}
