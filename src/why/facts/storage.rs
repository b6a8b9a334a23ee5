//! A pod's claims, their disks, and where those are attached.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::storage::v1::VolumeAttachment;

use super::Event;
use crate::why::words::disk_name;

#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// By name. One that could not be read is left out.
    pub claims: BTreeMap<String, Claim>,
    /// The disks of those claims and, where an error names another, all of the cluster's.
    pub disks: Vec<Disk>,
    /// All of the cluster's.
    pub attachments: Arc<Vec<VolumeAttachment>>,
    /// The CSI drivers on the pod's node, if known.
    pub drivers: Option<Vec<String>>,
}

#[derive(Clone, Debug)]
pub enum Claim {
    Missing,
    /// With its newest event.
    Unbound(Option<Event>),
    /// To the PersistentVolume of this name.
    Bound(String),
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default)]
pub struct Disk {
    pub volume: String,
    /// What the storage system calls it.
    pub name: String,
    /// As `namespace/name`.
    pub claim: Option<String>,
    pub driver: Option<String>,
    /// Whether only one node may have it at a time.
    pub exclusive: bool,
}

impl Storage {
    pub fn disk(&self, volume: &str) -> Option<&Disk> {
        self.disks.iter().find(|disk| disk.volume == volume)
    }

    /// The name of the PersistentVolume that a claim is bound to.
    pub fn bound(&self, claim: &str) -> Option<&str> {
        match self.claims.get(claim)? {
            Claim::Bound(volume) => Some(volume),
            _ => None,
        }
    }

    pub fn attachments_of<'a>(&'a self, volume: &'a str) -> impl Iterator<Item = &'a VolumeAttachment> {
        self.attachments.iter().filter(move |it| it.spec.source.persistent_volume_name.as_deref() == Some(volume))
    }
}

impl From<PersistentVolume> for Disk {
    fn from(volume: PersistentVolume) -> Self {
        let (own_name, spec) = (volume.metadata.name.unwrap_or_default(), volume.spec.unwrap_or_default());
        let name = [
            spec.csi.as_ref().map(|csi| disk_name(&csi.volume_handle).to_owned()),
            spec.azure_disk.map(|disk| disk.disk_name),
            spec.aws_elastic_block_store.map(|disk| disk_name(&disk.volume_id).to_owned()),
            spec.gce_persistent_disk.map(|disk| disk.pd_name),
            spec.nfs.map(|share| format!("{}:{}", share.server, share.path)),
            spec.local.map(|disk| disk.path),
            spec.host_path.map(|directory| directory.path),
        ];
        Self {
            name: name.into_iter().flatten().next().unwrap_or_else(|| own_name.clone()),
            volume: own_name,
            claim: spec.claim_ref.and_then(|claim| Some(format!("{}/{}", claim.namespace?, claim.name?))),
            driver: spec.csi.map(|csi| csi.driver),
            exclusive: spec.access_modes.iter().flatten().all(|mode| mode.starts_with("ReadWriteOnce")),
        }
    }
}
