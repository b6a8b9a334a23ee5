//! Azure's two refusals. Both are about the VM, so the disk in the way is often not the pod's own.

use k8s_openapi::api::core::v1::Node;

use crate::why::facts::Storage;
use crate::why::words::{argument, between, disk_name, word_after};

pub struct Vm<'a> {
    group: &'a str,
    scale_set: Option<&'a str>,
    /// In a scale set, the instance's id.
    name: &'a str,
}

impl<'a> Vm<'a> {
    /// From the resource path in the node's provider id or in the error, or else from the node's name.
    pub fn find(node_name: &'a str, node: Option<&'a Node>, message: &'a str) -> Self {
        let paths =
            [node.and_then(|node| node.spec.as_ref()?.provider_id.as_deref()), word_after(message, "to instance ")];
        let path = paths.into_iter().flatten().find(|path| path.contains("/virtualMachines/")).unwrap_or_default();
        let named = between(message, "to VM '", "'").or(paths[1]).unwrap_or(node_name);
        Self {
            group: argument(between(path, "/resourceGroups/", "/").unwrap_or_default(), "GROUP"),
            scale_set: between(path, "/virtualMachineScaleSets/", "/").map(|name| argument(name, "SCALE_SET")),
            name: argument(if path.is_empty() { named } else { disk_name(path) }, "VM"),
        }
    }

    pub fn advice(&self) -> String {
        let Self { group, name, .. } = self;
        let update = match self.scale_set {
            Some(set) => format!("az vmss update-instances -g {group} -n {set} --instance-ids {name}"),
            None => format!("az vm update -g {group} -n {name}"),
        };
        format!(
            "Update the VM's state with `{update}`; if that fails too, detach the disk that is in the way. \
             On Kubernetes 1.11.5 or older, upgrade past 1.11.5, or it will come back."
        )
    }

    pub fn list_disks(&self) -> String {
        let Self { group, name, .. } = self;
        let show = match self.scale_set {
            Some(set) => format!("az vmss show -g {group} -n {set} --instance-id {name}"),
            None => format!("az vm show -g {group} -n {name}"),
        };
        format!("{show} --query storageProfile.dataDisks")
    }
}

/// The disk that Kubernetes has on record at this LUN of the node.
pub fn disk_at(lun: &str, node_name: &str, node: Option<&Node>, storage: &Storage) -> Option<String> {
    let by_csi = storage.attachments.iter().filter(|it| it.spec.node_name == node_name).find_map(|attachment| {
        let at = attachment.status.as_ref()?.attachment_metadata.as_ref()?.get("LUN")?;
        let volume = attachment.spec.source.persistent_volume_name.as_ref().filter(|_| at == lun)?;
        Some(storage.disk(volume).map_or(volume, |disk| &disk.name).clone())
    });
    // The in-tree driver records the LUN as the device path: bare, or as /dev/disk/azure/scsi1/lun3.
    by_csi.or_else(|| {
        let mut attached = node?.status.as_ref()?.volumes_attached.iter().flatten();
        let found = attached.find(|volume| disk_name(&volume.device_path).trim_start_matches("lun") == lun)?;
        Some(disk_name(&found.name).to_owned())
    })
}

/// Says whose disk is in the way.
pub fn obstacle(name: &str, own: Option<&str>, storage: &Storage) -> String {
    // Azure's names ignore case, and its errors do not keep it.
    let known = storage.disks.iter().find(|disk| disk.name.eq_ignore_ascii_case(name));
    let owner = known.map(|disk| match &disk.claim {
        Some(claim) => format!(" (PersistentVolume {}, claim {claim})", disk.volume),
        None => format!(" (PersistentVolume {})", disk.volume),
    });
    // Scale sets name the disk by an internal id, which no other name can be compared with.
    let is_id = name.len() == 36 && name.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let whose = match own {
        Some(own) if own.eq_ignore_ascii_case(name) => ", which is this volume's own".to_owned(),
        _ if is_id && known.is_none() => {
            ", which is an internal id of Azure's and may be any disk of the VM".to_owned()
        }
        Some(own) => format!(", not this volume's own disk {own}"),
        None => String::new(),
    };
    format!("The disk in the way is {name}{}{whose}.", owner.unwrap_or_default())
}
