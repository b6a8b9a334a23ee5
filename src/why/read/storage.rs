//! Reads a waiting pod's claims, disks and attachments.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::{CSINode, VolumeAttachment};
use kube::api::ListParams;
use kube::{Api, Client};
use tokio::sync::OnceCell;

use super::{events, list, note, or_note};
use crate::cluster::timed;
use crate::why::cause::volume;
use crate::why::facts::{Case, Claim, Disk};
use crate::why::target::valid_name;

/// Neither attachments nor disks can be selected by node, so each list is read at most once, for all pods.
#[derive(Default)]
pub struct Volumes {
    attachments: OnceCell<Result<Arc<Vec<VolumeAttachment>>, String>>,
    disks: OnceCell<Result<Vec<Disk>, String>>,
}

impl Volumes {
    /// Fills in the storage of a case that has its events.
    pub async fn read(&self, client: &Client, case: &mut Case) {
        let claims: Vec<_> = case.pod.volumes.iter().filter_map(|volume| volume.claim.clone()).collect();
        for claim in claims {
            read_claim(client, claim, case).await;
        }
        let names_another = volume::names_another_disk(case, Timestamp::now());
        if names_another {
            let read = async || {
                let api = Api::<PersistentVolume>::all(client.clone());
                let disks = list(&api, ListParams::default(), |volume| Some(volume.into())).await;
                disks.map_err(|error| note("the other PersistentVolumes", &error))
            };
            match self.disks.get_or_init(read).await {
                Ok(disks) => case.storage.disks.clone_from(disks),
                Err(note) => case.unread.push(note.clone()),
            }
        }
        let Some(node) = case.pod.node.as_ref().filter(|_| names_another || !case.storage.claims.is_empty()) else {
            return;
        };
        let read = async || {
            let attachments = list(&Api::all(client.clone()), ListParams::default(), Some).await;
            attachments.map(Arc::new).map_err(|error| note("VolumeAttachments", &error))
        };
        match self.attachments.get_or_init(read).await {
            Ok(attachments) => case.storage.attachments = attachments.clone(),
            Err(note) => case.unread.push(note.clone()),
        }
        let drivers = timed(Api::<CSINode>::all(client.clone()).get_opt(node)).await;
        case.storage.drivers = or_note(drivers, "the node's CSI drivers", &mut case.unread)
            .flatten()
            .map(|node| node.spec.drivers.into_iter().map(|driver| driver.name).collect());
    }
}

async fn read_claim(client: &Client, name: String, case: &mut Case) {
    // The API server accepts any text as a claim's name in a pod, but no claim can have such a name.
    if valid_name(&name).is_err() {
        case.storage.claims.insert(name, Claim::Missing);
        return;
    }
    let namespace = &case.pod.id.namespace;
    let found = timed(Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace).get_opt(&name)).await;
    let Some(found) = or_note(found, &format!("claim {name}"), &mut case.unread) else { return };
    let bound_to = |claim: PersistentVolumeClaim| {
        claim.spec?.volume_name.filter(|_| claim.status.and_then(|it| it.phase).as_deref() == Some("Bound"))
    };
    let claim = match found.map(bound_to) {
        None => Claim::Missing,
        Some(None) => {
            let events = events(client, namespace, "PersistentVolumeClaim", &name).await;
            Claim::Unbound(or_note(events, "the claim's events", &mut case.unread).and_then(|it| it.into_iter().next()))
        }
        Some(Some(volume)) => {
            let disk = timed(Api::<PersistentVolume>::all(client.clone()).get(&volume)).await;
            case.storage
                .disks
                .extend(or_note(disk, &format!("PersistentVolume {volume}"), &mut case.unread).map(Disk::from));
            Claim::Bound(volume)
        }
    };
    case.storage.claims.insert(name, claim);
}
