//! `plegwatch why`, and the agent's events for look-alikes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::lab::{self, Agent, Fault, eventually, report_until, sh, try_sh};
use crate::ship::{events, own_conditions};

const WITH_CLUSTER: &str = "--kubeconfig /root/.kube/config";
/// With another name and no agent at the address, only the API server is left to ask.
const FROM_A_LAPTOP: &str = "--node-name laptop --listen 127.0.0.1:1";

#[track_caller]
fn expect(arguments: &str, verdict: &str, at_fault: Option<bool>, phrases: &[&str]) {
    // Timed inside the node, as entering it takes longer than the answer.
    let output = try_sh(&format!("TIMEFORMAT=%R; time plegwatch why -o json {arguments}"));
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    println!("why {arguments}: {verdict} in {} s", String::from_utf8_lossy(&output.stderr).trim());
    assert_eq!((&answer["verdict"], answer["runtime_at_fault"].as_bool()), (&json!(verdict), at_fault), "{answer:#}");
    for phrase in phrases {
        assert!(answer.to_string().contains(phrase), "no {phrase:?} in {answer:#}");
    }
}

/// Kubernetes takes a moment to show a fault.
fn until_it_says(arguments: &str, phrase: &str) {
    let script = format!("plegwatch why -o json {arguments}");
    eventually(phrase, || String::from_utf8_lossy(&try_sh(&script).stdout).contains(phrase).then_some(()));
}

/// Objects made for one test. Dropping it deletes them.
struct Objects(&'static str);

impl Objects {
    fn create(path: &'static str, items: Value) -> Self {
        lab::put(path, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
        let objects = Self(path);
        sh(&format!("kubectl create -f {path}"));
        objects
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        try_sh(&format!("kubectl delete --ignore-not-found --cascade=foreground -f {}", self.0));
    }
}

/// Waits for the agent's event, which must be its only one.
fn told_once(object: &str, reason: &str) -> String {
    let found = eventually(reason, || Some(events(object, reason)).filter(|found| !found.is_empty()));
    assert!(found.len() == 1 && found[0]["count"] == 1, "{found:#?}");
    found[0]["message"].to_string()
}

fn azure_errors_name_the_right_disks(pod: &str) {
    let uid = sh(&format!("kubectl get pod {pod} -o jsonpath={{.metadata.uid}}"));
    let vm = "/subscriptions/s/resourceGroups/mc_shop/providers/Microsoft.Compute/virtualMachines/aks-pool-0";
    let post = |error: &str| {
        let message = format!(
            "AttachVolume.Attach failed for volume \"disk-{pod}\" : Attach volume \"disk-{pod}\" to instance \"{vm}\" failed \
             with compute.VirtualMachinesClient#CreateOrUpdate: Service returned an error. {error}"
        );
        let about = json!({"kind": "Pod", "namespace": "default", "name": pod, "uid": uid});
        Objects::create(
            "/tmp/why-event",
            json!([
                {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "why-azure"}, "involvedObject": about,
                 "type": "Warning", "reason": "FailedAttachVolume", "message": message},
                {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "why-other"}, "spec": {
                    "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "why",
                    "csi": {"driver": "disk.csi.azure.com", "volumeHandle": "/disks/other-disk"}}},
            ]),
        )
    };
    let own = format!("other-disk (PersistentVolume why-other), not this volume's own disk disk-{pod}");
    let phrases = [own.as_str(), "az vm update -g mc_shop -n aks-pool-0"];
    let posted = post(
        "Code=\"AttachDiskWhileBeingDetached\" Message=\"Cannot attach data disk 'other-disk' to VM 'aks-pool-0'\"",
    );
    expect(pod, "volume", Some(false), &phrases);
    drop(posted);

    let _posted = post("Code=\"InvalidParameter\" Message=\"A disk at LUN 1 already exists.\"");
    expect(pod, "volume", Some(false), &[&format!("disk disk-{pod}"), "no disk at LUN 1"]);
    let _attachment = Objects::create(
        "/tmp/why-attachment",
        json!([
            {"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": "why-lun"}, "spec": {
                "attacher": "disk.csi.azure.com", "nodeName": "lab", "source": {"persistentVolumeName": "why-other"}}},
        ]),
    );
    sh(
        r#"kubectl get volumeattachment why-lun -o json | jq '.status = {attached: true, attachmentMetadata: {LUN: "1"}}' |
          kubectl replace --raw /apis/storage.k8s.io/v1/volumeattachments/why-lun/status -f -"#,
    );
    expect(pod, "volume", Some(false), &phrases);
}

/// One test, because the agent takes a minute to notice each, and they can share that minute.
#[test]
fn look_alikes_get_their_own_verdicts_and_one_event_each_and_never_a_stall() {
    let _agent = Agent::start(WITH_CLUSTER);
    expect("pod/app-0", "healthy", Some(false), &[]);
    expect("statefulset/app", "healthy", Some(false), &[]);
    let _volume = Fault::cause("volume", "why-volume");
    let _completed = Fault::cause("completed", "why-completed");
    until_it_says("why-completed", "is not a directory");
    let _unreachable = Fault::cause("unreachable", "why-none");
    until_it_says("node/lab", "port is open");

    until_it_says("why-volume", "is not registered");
    for place in ["", FROM_A_LAPTOP] {
        let volume = ["claim data-why-volume", "disk disk-why-volume", "disk.lab.local"];
        expect(&format!("pod/why-volume {place}"), "volume", Some(false), &volume);
        expect(&format!("pod/why-completed {place}"), "volume", Some(false), &["should be running", "exit code 0"]);
        for target in ["pod/app-0", "statefulset/app", "node/lab"] {
            expect(
                &format!("{target} {place}"),
                "kubelet-unreachable",
                Some(false),
                &["is blocked", "A call to kubelet fails"],
            );
        }
    }
    // Last: the two before it restart kubelet, and while it is a suspect the node's runtime is not cleared.
    let _half_created = Fault::cause("half-created", "why-half");
    azure_errors_name_the_right_disks("why-volume");

    report_until("the half-created sandbox", |report| report["findings"][0]["half_created"] == true);
    expect("pod/why-half", "half-created", Some(true), &["cni-hung", "network namespace", "plegwatch repair"]);
    until_it_says(&format!("why-half {FROM_A_LAPTOP}"), "cni-hung");
    expect(&format!("pod/why-half {FROM_A_LAPTOP}"), "half-created", Some(true), &["cni-hung", "network namespace"]);
    expect("", "half-created", Some(true), &["default/why-half", "default/why-volume", "default/why-completed"]);

    assert!(told_once("why-completed", "WaitingForVolume").contains("is not a directory"));
    assert!(told_once("lab", "KubeletUnreachable").contains("is blocked"));
    assert!(told_once("why-half", "ContainerHung").contains("cni-hung"));
    assert!(events("lab", "PLEGStalled").iter().all(|event| !event["message"].to_string().contains("why-half")));
    assert!(own_conditions().iter().any(|condition| condition["reason"] == "PLEGNotStalled"));
}

/// Kubernetes first complains of a disk after two minutes, and a new node is given five.
#[test]
#[ignore = "long"]
fn the_agent_notices_a_disk_that_never_attaches_and_a_node_that_never_gets_ready() {
    let node =
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "why-mute"}, "spec": {"unschedulable": true}});
    let (_node, registered) = (Objects::create("/tmp/why-mute", json!([node])), Instant::now());
    {
        let _agent = Agent::start(WITH_CLUSTER);
        let _volume = Fault::cause("volume", "why-disk");
        sleep(Duration::from_mins(2));
        assert!(told_once("why-disk", "WaitingForVolume").contains("not help"));
    }
    let _agent = Agent::start(&format!("{WITH_CLUSTER} --node-name why-mute"));
    sleep(Duration::from_mins(5).saturating_sub(registered.elapsed()));
    assert!(told_once("why-mute", "NodeNeverReady").contains("any report from kubelet"));
}

#[test]
fn a_real_stall_names_the_culprit_to_its_victims_with_or_without_an_agent() {
    let agent = Agent::start(WITH_CLUSTER);
    let lock = Fault::cause("lock", "why-lock");
    let culprit = ["default/why-lock", "process-stopped"];
    report_until("a stall", |report| report["status"] == "stalled");
    until_it_says(&format!("app-0 {FROM_A_LAPTOP}"), "PLEG is stalled");
    for place in ["", FROM_A_LAPTOP] {
        for target in ["pod/why-lock", "pod/app-0", "node/lab", ""] {
            expect(&format!("{target} {place}"), "runtime", Some(true), &culprit);
        }
    }
    expect("pod/why-lock --kubeconfig /nowhere", "runtime", Some(true), &["evidence alone"]);
    drop(agent);
    sh("plegwatch uninstall");
    expect("pod/app-0", "runtime", Some(true), &culprit);
    expect(&format!("pod/app-0 {FROM_A_LAPTOP}"), "healthy", None, &["No plegwatch agent"]);
    drop(lock);
}

#[test]
fn nodes_that_are_stopped_stale_gone_or_never_ready_are_told_apart() {
    let node = |name: &str, address: &str, port: u16, ready: Value| {
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": {"unschedulable": true}, "status": {
            "addresses": [{"type": "InternalIP", "address": address}], "conditions": [ready],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}})
    };
    let silent = || json!({"type": "Ready", "status": "Unknown", "lastHeartbeatTime": "2020-01-01T00:00:00Z"});
    let new = json!({"type": "Ready", "status": "False", "message": "runtime network not ready: NetworkReady=false"});
    // Nothing has the address that ends in 77. The others are this machine's own.
    let _nodes = Objects::create(
        "/tmp/why-nodes",
        json!([
            node("why-stale", "10.199.0.1", 1, silent()),
            node("why-stopped", "10.197.0.1", 1, silent()),
            node("why-gone", "10.199.0.77", 10250, silent()),
            node("why-new", "10.197.0.1", 2, new),
        ]),
    );
    expect("node/why-new", "node-never-ready", None, &["lacks a pod network"]);
    expect("node/why-stale", "kubelet-unreachable", None, &["is stale", "Node lab has the same address"]);
    expect("node/why-stopped", "kubelet-unreachable", None, &["not listening"]);
    expect("node/why-gone", "kubelet-unreachable", None, &["is gone"]);
    expect("node/why-never-registered", "unknown", None, &["beyond a node agent"]);
}

#[test]
fn it_runs_as_a_kubectl_plugin_and_follows_a_deployment_to_its_missing_secret() {
    let labels = json!({"app": "why-web"});
    let _objects = Objects::create(
        "/tmp/why-deployment",
        json!([
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "why-web", "namespace": "kube-public"}, "spec": {
                "replicas": 2, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {
                    "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 0,
                    "volumes": [{"name": "keys", "secret": {"secretName": "tls"}}],
                    "containers": [{"name": "main", "image": "lab.local/app:1", "volumeMounts": [{"name": "keys", "mountPath": "/k"}]}]}}}},
        ]),
    );
    until_it_says("deployment/why-web -n kube-public", "Secret kube-public/tls");
    sh("mkdir -p /tmp/why-bin && ln -sf /opt/extra/plegwatch /tmp/why-bin/kubectl-plegwatch");
    let answer =
        lab::json("PATH=/tmp/why-bin:$PATH kubectl plegwatch why deploy why-web -n kube-public --context lab -o json");
    assert_eq!(answer["verdict"], "volume");
    assert!(answer["evidence"].to_string().contains("MinimumReplicasUnavailable"), "{answer:#}");
}
