use super::*;
use crate::why::facts::{Claim, Disk};

const DISKS: &str = "/subscriptions/s/resourceGroups/mc_shop/providers/Microsoft.Compute/disks";
const VM: &str = "/subscriptions/s/resourceGroups/mc_shop/providers/Microsoft.Compute/virtualMachines/aks-pool-0";

fn disk(volume: &str, name: &str, claim: &str) -> Disk {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "claimRef": {"namespace": "shop", "name": claim},
                      "csi": {"driver": "disk.csi.azure.com", "volumeHandle": format!("{DISKS}/{name}")}});
    parse::<core::PersistentVolume>(json!({"metadata": {"name": volume}, "spec": spec})).into()
}

fn bound(events: &[Event]) -> Case {
    let mut case = with_events(creating(), events);
    case.storage.claims.insert("data-db-0".into(), Claim::Bound("pvc-1".into()));
    case.storage.disks = vec![disk("pvc-1", "own-disk", "data-db-0"), disk("pvc-2", "other-disk", "data-cache")];
    case
}

fn attached(mut case: Case, volume: &str, node: &str, status: Value) -> Case {
    let spec = json!({"attacher": "a", "nodeName": node, "source": {"persistentVolumeName": volume}});
    let metadata = json!({"name": "csi-1", "creationTimestamp": ago(50)});
    case.storage.attachments = vec![parse(json!({"metadata": metadata, "spec": spec, "status": status}))].into();
    case
}

fn azure(error: &str) -> Event {
    let start =
        format!(r#"AttachVolume.Attach failed for volume "pvc-1" : Attach volume "own-disk" to instance "{VM}""#);
    event(
        60,
        "FailedAttachVolume",
        &format!("{start} failed with compute.VirtualMachinesClient#CreateOrUpdate: {error}"),
    )
}

fn detaching(disk: &str) -> Event {
    azure(&format!(
        r#"Code=\"AttachDiskWhileBeingDetached\" Message=\"Cannot attach data disk '{disk}' to VM 'aks-pool-0' because"#
    ))
}

fn old_timeout() -> Event {
    let message = r#"Unable to mount volumes for pod "db-0_shop(u1)": timeout expired waiting for volumes to attach or mount for pod "shop"/"db-0". list of unmounted volumes=[data]. list of unattached volumes=[data default-token-x]"#;
    event(5, "FailedMount", message)
}

#[test]
fn a_half_detached_azure_disk_is_told_from_the_pods_own() {
    let phrases = [
        "Volume data (claim data-db-0, PersistentVolume pvc-1, disk own-disk) has not been mounted for 60 min",
        "in the way is other-disk (PersistentVolume pvc-2, claim shop/data-cache), not this volume's own disk own-disk",
        "`az vm update -g mc_shop -n aks-pool-0`",
        "past 1.11.5",
        "Restarting the container runtime will not help",
    ];
    assert_says(&ask(&bound(&[old_timeout(), detaching("other-disk")]), &machine()), Verdict::Volume, &phrases);
    assert_says(&ask(&bound(&[detaching("OWN-DISK")]), &machine()), Verdict::Volume, &["which is this volume's own"]);
}

#[test]
fn a_scale_set_gets_its_own_command_and_no_guess_at_an_internal_id() {
    let id = "azure:///subscriptions/s/resourceGroups/mc/providers/Microsoft.Compute/virtualMachineScaleSets/pool/virtualMachines/11";
    let machine = machine_with(|node| node["spec"] = json!({"providerID": id}));
    let answer = ask(&bound(&[detaching("0a60a51f-0000-4000-8000-000d3a2eb756")]), &machine);
    assert_says(
        &answer,
        Verdict::Volume,
        &["az vmss update-instances -g mc -n pool --instance-ids 11", "may be any disk"],
    );
}

#[test]
fn the_disk_at_a_taken_lun_is_found_in_either_record_or_said_to_be_unknown() {
    let case = bound(&[azure(r#"Code="InvalidParameter" Message="A disk at LUN 1 already exists.""#)]);
    assert_says(&ask(&case, &machine()), Verdict::Volume, &["disk own-disk", "no disk at LUN 1", "az vm show"]);
    for path in ["1", "/dev/disk/azure/scsi1/lun1"] {
        let disks = json!([{"name": format!("kubernetes.io/azure-disk/{DISKS}/bystander"), "devicePath": "11"},
                           {"name": format!("kubernetes.io/azure-disk/{DISKS}/other-disk"), "devicePath": path}]);
        let in_tree = machine_with(|node| node["status"]["volumesAttached"] = disks);
        assert_says(&ask(&case, &in_tree), Verdict::Volume, &["in the way is other-disk"]);
    }
    let by_csi = attached(case, "pvc-2", "n1", json!({"attached": true, "attachmentMetadata": {"LUN": "1"}}));
    assert_says(&ask(&by_csi, &machine()), Verdict::Volume, &["in the way is other-disk"]);
}

#[test]
fn old_and_new_wordings_get_the_same_answers() {
    let set_up = r#"MountVolume.SetUp failed for volume "keys" : "#;
    for (message, phrase) in [
        (
            r#"Multi-Attach error for volume "pvc-1" Volume is already used by pod(s) db-old"#.into(),
            "used by pod(s) db-old",
        ),
        (
            r#"Multi-Attach error for volume "pvc-1" Volume is already exclusively attached to one node"#.into(),
            "another node",
        ),
        (format!("{set_up}driver name d.io not found in the list of registered CSI drivers"), "driver d.io is not"),
        (
            r#"AttachVolume.Attach failed for volume "pvc-1" : CSINode n1 does not contain driver d.io"#.into(),
            "driver d.io is not",
        ),
        (format!(r#"{set_up}secrets "tls" not found"#), "Secret shop/tls"),
        (format!(r#"(combined from similar events): {set_up}secret "tls" not found"#), "Secret shop/tls"),
        (format!(r#"{set_up}configmaps "conf" not found"#), "ConfigMap shop/conf"),
        (format!(r#"{set_up}[configmap "conf" not found, other]"#), "ConfigMap shop/conf"),
        (
            "Unable to attach or mount volumes: unmounted volumes=[data], unattached volumes=[x data]: timed out"
                .into(),
            "Volume data (claim",
        ),
        (old_timeout().message, "Volume data (claim"),
    ] {
        assert_says(&ask(&bound(&[event(9, "FailedMount", &message)]), &machine()), Verdict::Volume, &[phrase]);
    }
}

#[test]
fn attachments_and_drivers_tell_before_the_first_event_and_after_the_last() {
    let waiting = attached(bound(&[]), "pvc-1", "n1", json!({"attached": false}));
    assert_says(&ask(&waiting, &machine()), Verdict::Volume, &["has waited 50 s"]);
    let mut driverless = waiting;
    driverless.storage.drivers = Some(Vec::new());
    assert_says(&ask(&driverless, &machine()), Verdict::Volume, &["disk.csi.azure.com is not registered on node n1"]);
    let held = attached(bound(&[]), "pvc-1", "n2", json!({"attached": true}));
    assert_says(&ask(&held, &machine()), Verdict::Volume, &["still attached to node n2"]);
    let well = attached(bound(&[]), "pvc-1", "n1", json!({"attached": true}));
    assert_eq!(ask(&well, &machine()).verdict, Verdict::Unknown);
}

#[test]
fn a_failure_that_was_overcome_is_not_blamed() {
    let attached = event(30, "SuccessfulAttachVolume", r#"AttachVolume.Attach succeeded for volume "pvc-1" "#);
    for later in [attached, event(30, "Pulled", "")] {
        assert_eq!(ask(&bound(&[later, detaching("x")]), &machine()).verdict, Verdict::Unknown);
    }
    assert_eq!(ask(&with_events(ready(), &[old_timeout()]), &machine()).verdict, Verdict::Healthy);
}

#[test]
fn a_completed_pod_that_should_run_is_a_volume_problem_and_a_finished_job_is_healthy() {
    let mut ended = completed("Succeeded");
    ended["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "s"}]);
    for pod in [completed("Running"), ended] {
        let answer = ask(&with_events(case(pod), &[old_timeout()]), &machine());
        assert_says(&answer, Verdict::Volume, &["should be running", "Completed (exit code 0) for 4 h"]);
    }
    let mut job = completed("Succeeded");
    job["spec"]["restartPolicy"] = "Never".into();
    assert_eq!(ask(&with_events(case(job), &[old_timeout()]), &machine()).verdict, Verdict::Healthy);
}

#[test]
fn a_claim_that_waits_for_the_scheduler_is_not_blamed() {
    let verdict = |message: &str| {
        let mut pod = creating();
        (pod.pod.node, pod.pod.stage, pod.pod.message) = (None, crate::why::facts::Stage::Unscheduled, message.into());
        pod.storage.claims.insert("data-db-0".into(), Claim::Unbound(None));
        decide::pod(&pod, None, now()).verdict
    };
    assert_eq!(verdict("0/3 nodes are available: 3 Insufficient cpu."), Verdict::Scheduling);
    assert_eq!(verdict("0/3 nodes are available: pod has unbound immediate PersistentVolumeClaims."), Verdict::Volume);
}
