//! Step 5: leaves the node to people or to a remediator. Only what plegwatch itself set is ever undone.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::api::{Api, Patch, PatchParams};
use kube::{Client, ResourceExt};
use serde_json::json;

use super::{HandOver, Settings, off_loop};
use crate::cluster::{self, timed};
use crate::host::proc::Proc;

const TAINT: &str = "plegwatch.io/stalled";
/// Marks a cordon as plegwatch's own.
const CORDONED: &str = "plegwatch.io/cordoned";
/// A stall is just when kubelet and plegwatch's conditions also write to the node.
const TRIES: usize = 4;
const SENTINEL_TEXT: &str = "plegwatch: PLEG is stalled\n";

pub async fn set(
    how: HandOver,
    on: bool,
    client: Option<&Client>,
    node: &str,
    settings: &Settings,
) -> anyhow::Result<()> {
    if how == HandOver::Reboot {
        let path = settings.reboot_sentinel.clone();
        return off_loop(move || set_sentinel(path, on)).await;
    }
    let nodes = Api::<Node>::all(client.context("there is no kubeconfig")?.clone());
    let mut result = change_node(how, on, &nodes, node).await;
    for _ in 1..TRIES {
        if matches!(&result, Err(kube::Error::Api(status)) if status.code == 409) {
            result = change_node(how, on, &nodes, node).await;
        }
    }
    result.map_err(|error| anyhow!(cluster::describe(error)))
}

async fn change_node(how: HandOver, on: bool, nodes: &Api<Node>, node: &str) -> kube::Result<()> {
    let current = timed(nodes.get(node)).await?;
    let spec = current.spec.clone().unwrap_or_default();
    let mut patch = match how {
        HandOver::Taint => {
            let mut taints = spec.taints.unwrap_or_default();
            taints.retain(|taint| taint.key != TAINT);
            taints.extend(on.then(|| Taint {
                key: TAINT.to_owned(),
                effect: "NoSchedule".to_owned(),
                ..Taint::default()
            }));
            json!({"spec": {"taints": taints}})
        }
        _ if on && spec.unschedulable == Some(true) => return Ok(()),
        _ if !on && !current.annotations().contains_key(CORDONED) => return Ok(()),
        _ => {
            json!({"metadata": {"annotations": {CORDONED: on.then_some("true")}}, "spec": {"unschedulable": on.then_some(true)}})
        }
    };
    // A merge patch replaces a whole list, so it must fail if someone else has changed the node.
    patch["metadata"]["resourceVersion"] = json!(current.resource_version());
    timed(nodes.patch(node, &PatchParams::default(), &Patch::Merge(patch))).await?;
    Ok(())
}

/// The package manager writes the same file, and its request must stay.
fn set_sentinel(path: PathBuf, on: bool) -> anyhow::Result<()> {
    let proc = Proc::new("/proc");
    let path = proc.resolve(&proc.host_root(), &path.to_string_lossy());
    match proc.file(&path) {
        None if on => File::create_new(&path).and_then(|mut file| file.write_all(SENTINEL_TEXT.as_bytes())),
        Some(text) if !on && text == SENTINEL_TEXT => std::fs::remove_file(&path),
        _ => Ok(()),
    }
    .context("cannot change the reboot sentinel")
}
