//! A pod that waits for a volume. Kubelet asks nothing of the runtime until every volume is mounted.

mod azure;
pub mod message;
mod trouble;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use message::Problem;
use trouble::{Kind, Trouble};

use super::RESTART_WILL_NOT_HELP;
use crate::why::answer::{Explanation, Verdict};
use crate::why::facts::{Case, Volume};
use crate::why::words::{age, argument};

/// An attach error, a mount error and kubelet's timeout; the rest repeat them.
const ERRORS_SHOWN: usize = 3;

pub fn explain(case: &Case, node: Option<&Node>, now: Timestamp) -> Option<Explanation> {
    let troubles = trouble::find(case, now);
    let mut explanation = diagnose(troubles.first()?, case, node);
    let mut waiting = Vec::new();
    for name in troubles.iter().filter(|trouble| is_specific(trouble, &troubles)).flat_map(|trouble| &trouble.volumes) {
        let line = format!("{} has not been mounted for {}.", describe(name, case), age(case.pod.since, now));
        if !waiting.contains(&line) {
            waiting.push(line);
        }
    }
    explanation.evidence.splice(0..0, waiting);
    explanation.advice = format!("{} {RESTART_WILL_NOT_HELP}", explanation.advice);
    Some(explanation.with(troubles.into_iter().take(ERRORS_SHOWN).map(|trouble| trouble.evidence)))
}

/// Kubelet's timeout lists every volume that is not mounted yet, so a better witness is preferred. Without the claim
/// it is the only one that knows the volume's name in the pod, and its own line of evidence then says it.
fn is_specific(trouble: &Trouble, all: &[Trouble]) -> bool {
    let is_list = |trouble: &Trouble| trouble.message.contains("unmounted volumes=");
    !is_list(trouble) || all.iter().all(|other| is_list(other) || other.volumes.is_empty())
}

/// Whether naming the disk in the way takes the cluster's other PersistentVolumes.
pub fn names_another_disk(case: &Case, now: Timestamp) -> bool {
    let is_azure =
        |it: &Trouble| matches!(it.kind, Kind::Reported(Problem::Detaching { .. } | Problem::LunTaken { .. }));
    trouble::find(case, now).iter().any(is_azure)
}

/// The pod's volume, and its PersistentVolume's name, for a name that may be either.
fn resolve<'a>(name: &'a str, case: &'a Case) -> (Option<&'a Volume>, &'a str) {
    let bound = |volume: &'a Volume| case.storage.bound(volume.claim.as_ref()?);
    let volume = case.pod.volumes.iter().find(|volume| volume.name == name || bound(volume) == Some(name));
    (volume, volume.and_then(bound).unwrap_or(name))
}

fn describe(name: &str, case: &Case) -> String {
    let (volume, persistent) = resolve(name, case);
    let Some(Volume { name, claim: Some(claim) }) = volume else { return format!("Volume {name}") };
    match case.storage.disk(persistent) {
        Some(disk) => format!("Volume {name} (claim {claim}, PersistentVolume {persistent}, disk {})", disk.name),
        None => format!("Volume {name} (claim {claim})"),
    }
}

fn diagnose(trouble: &Trouble, case: &Case, node: Option<&Node>) -> Explanation {
    let (storage, namespace) = (&case.storage, &case.pod.id.namespace);
    let node_name = case.pod.node.as_deref().unwrap_or("(none yet)");
    let name = trouble.volumes.first().copied().unwrap_or("(unnamed)");
    let persistent = resolve(name, case).1;
    let own = storage.disk(persistent).map(|disk| disk.name.as_str()).or(message::own_disk(trouble.message));
    let vm = azure::Vm::find(node_name, node, trouble.message);
    let explanation = |summary: String, advice: &str| Explanation::new(Verdict::Volume, summary, advice);
    match &trouble.kind {
        Kind::Reported(Problem::Detaching { disk }) => {
            let named = disk.as_ref().map_or("one".to_owned(), |disk| format!("disk {disk}"));
            explanation(
                format!("Azure attaches no disk to node {node_name} while {named} is stuck detaching."),
                &vm.advice(),
            )
            .with(disk.as_ref().map(|disk| azure::obstacle(disk, own, storage)))
        }
        Kind::Reported(Problem::LunTaken { lun }) => {
            let obstacle = match azure::disk_at(lun, node_name, node, storage) {
                Some(disk) => azure::obstacle(&disk, own, storage),
                None => format!("Kubernetes shows no disk at LUN {lun}; `{}` names it.", vm.list_disks()),
            };
            let disk = own.unwrap_or(name);
            let summary =
                format!("Azure cannot attach disk {disk} to node {node_name}: a disk already holds LUN {lun}.");
            explanation(summary, &vm.advice()).with([obstacle])
        }
        Kind::Reported(Problem::AttachedElsewhere { pods }) => {
            let holder = storage.attachments_of(persistent).map(|it| &it.spec.node_name).find(|it| *it != node_name);
            let holder = holder.map_or("another node".to_owned(), |holder| format!("node {holder}"));
            explanation(
                format!("Volume {persistent} is still attached to {holder}, and only one node may have it."),
                "Stop the pod that uses it there; a Deployment with such a volume needs the Recreate strategy. If that \
                 node is dead, make sure that it is off and then delete its Node, which frees the disk.",
            )
            .with(pods.as_ref().map(|pods| format!("It is used by {pods}.")))
        }
        Kind::Reported(Problem::NoDriver { driver }) => explanation(
            format!("The CSI driver {driver} is not registered on node {node_name}."),
            "Install the driver, or find out why its pod does not run on that node.",
        ),
        Kind::Reported(Problem::Missing { kind, name }) => explanation(
            format!("{kind} {namespace}/{name}, which a volume needs, does not exist."),
            "Create it, or correct the name in the pod; kubelet retries by itself.",
        ),
        Kind::Reported(Problem::Ownership) => explanation(
            format!("Kubelet is still giving every file of a volume on node {node_name} to the pod's fsGroup."),
            "Wait: deleting the pod starts it over. `fsGroupChangePolicy: OnRootMismatch` skips it next time.",
        ),
        Kind::Reported(Problem::Other) => explanation(
            format!("Volume {persistent} fails on node {node_name}: {}", message::gist(trouble.message)),
            "Fix what its error names; Kubernetes retries by itself.",
        ),
        Kind::Reported(Problem::TimedOut) | Kind::NotAttached => explanation(
            format!("Volume {persistent} is not yet attached and mounted, and nothing says why."),
            "A cloud disk may take a minute or two. After that, read the logs of its storage driver and of kubelet.",
        ),
        Kind::NoClaim(claim) => explanation(
            format!("Claim {namespace}/{claim} does not exist."),
            "Create it, or correct the name in the pod.",
        ),
        Kind::Unbound(claim) => explanation(
            format!("Claim {namespace}/{claim} is bound to no volume."),
            &format!(
                "Check its storage class and provisioner: `kubectl describe pvc -n {namespace} {}`.",
                argument(claim, "CLAIM")
            ),
        ),
    }
}
