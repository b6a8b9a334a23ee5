//! The chart as a release of helm, and its admission policies. Both need the newer Kubernetes of the containerd stack.

use serde_json::{Value, json};

use crate::install::{CHART, DaemonSet};
use crate::lab::{self, eventually, is_docker, put, sh, try_sh};
use crate::ship::{await_condition, own_conditions};

/// The chart's roles and policies with every repair step allowed, a token of the node `lab`, and a second node.
struct Account;

impl Account {
    fn create() -> Self {
        let account = Self;
        sh(&format!(
            "kubectl create namespace confined --dry-run=client -o yaml >/run/account.yaml
             helm template plegwatch {CHART} -n confined -s templates/rbac.yaml -s templates/admission.yaml \
               --kube-version 1.34.0 --set repair.mode=on,repair.restart_pod=true,repair.hand_over=taint >>/run/account.yaml
             printf '%s\\n' --- 'apiVersion: v1' 'kind: Node' 'metadata: {{name: other}}' >>/run/account.yaml
             kubectl apply -f /run/account.yaml
             kubectl -n confined create token plegwatch --bound-object-kind Node --bound-object-name lab >/run/token"
        ));
        account
    }

    /// Err holds the API server's refusal.
    fn send(&self, method: &str, path: &str, body: Value) -> Result<(), String> {
        put("/run/body.json", body.to_string());
        let kind = if method == "PATCH" { "strategic-merge-patch+json" } else { "json" };
        let reply = lab::json(&format!(
            "curl -s --cacert /etc/kubernetes/pki/ca.crt -H \"Authorization: Bearer $(cat /run/token)\" -X {method} \
             -H 'Content-Type: application/{kind}' -d @/run/body.json 'https://127.0.0.1:6443/api/v1/{path}'"
        ));
        if reply["status"] == "Failure" { Err(reply["message"].to_string()) } else { Ok(()) }
    }

    fn patch(&self, path: &str, body: Value) -> Result<(), String> {
        self.send("PATCH", &format!("{path}?dryRun=All"), body)
    }

    fn post(&self, path: &str, body: Value) -> Result<(), String> {
        self.send("POST", &format!("namespaces/{path}?dryRun=All"), body)
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        try_sh("kubectl delete -f /run/account.yaml --wait=false");
    }
}

#[track_caller]
fn assert_refused(result: Result<(), String>, why: &str) {
    assert!(result.as_ref().is_err_and(|refusal| refusal.contains(why)), "{result:?}");
}

#[test]
fn the_admission_policies_confine_an_agent_to_what_is_its_own() {
    if is_docker() {
        return;
    }
    let agent = Account::create();
    let evict = |options: Value| {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "absent"}, "deleteOptions": options});
        agent.send("POST", "namespaces/default/pods/absent/eviction", eviction)
    };
    // The last policy to be applied.
    eventually("the policies in force", || evict(json!({})).err().filter(|error| error.contains("only as a dry run")));
    assert_refused(evict(json!({"dryRun": ["All"]})), "not found");

    let status = |patch| agent.patch("nodes/lab/status", patch);
    let condition =
        |name, message| json!({"status": {"conditions": [{"type": name, "status": "True", "message": message}]}});
    assert_eq!(status(condition("PLEGStalled", "plegwatch: x")), Ok(()));
    assert_refused(agent.patch("nodes/other/status", condition("PLEGStalled", "plegwatch: x")), "only its own node");
    assert_refused(status(condition("Ready", "plegwatch: x")), "only its own conditions");
    assert_refused(status(condition("Other", "x")), "only its own conditions");
    assert_refused(status(json!({"metadata": {"labels": {"a": "b"}}})), "metadata.labels");
    assert_refused(status(json!({"metadata": {"annotations": {"a": "b"}}})), "only its own annotations");
    assert_refused(status(json!({"status": {"capacity": {"pods": "1"}}})), "status.capacity");

    let hand_over = |taint: &str| {
        json!({"metadata": {"annotations": {"plegwatch.io/x": "y"}},
            "spec": {"unschedulable": true, "taints": [{"key": taint, "effect": "NoSchedule"}]}})
    };
    assert_eq!(agent.patch("nodes/lab", hand_over("plegwatch.io/stalled")), Ok(()));
    assert_refused(agent.patch("nodes/lab", hand_over("other")), "only its own taint");
    assert_refused(agent.patch("nodes/other", json!({"spec": {"unschedulable": true}})), "only its own node");

    let summary = |name: &str, node: &str| {
        agent.post(
            "confined/configmaps",
            json!({"metadata": {"name": name, "annotations": {"plegwatch.io/node": node}}}),
        )
    };
    assert_eq!(summary("plegwatch-node-lab", "lab"), Ok(()));
    for (name, node) in
        [("plegwatch-node-other", "lab"), ("plegwatch-node-other", "other"), ("plegwatch-control", "lab")]
    {
        assert_refused(summary(name, node), "its own node's summary");
    }

    let event = |node: &str| {
        let source = json!({"component": "plegwatch", "host": "lab"});
        let event =
            json!({"metadata": {"name": "x"}, "source": source, "involvedObject": {"kind": "Node", "name": node}});
        agent.post("default/events", event)
    };
    assert_eq!(event("lab"), Ok(()));
    assert_refused(event("other"), "only its own events");
}

#[test]
fn the_release_serves_only_metrics_to_the_network_and_leaves_no_condition_behind() {
    if is_docker() {
        return;
    }
    let _release = DaemonSet::with_helm("metrics: {enabled: true}");
    await_condition("PLEGStalled", "False");
    assert!(sh("curl -sf 10.199.0.1:20281/metrics").contains("plegwatch_status"));
    assert!(!try_sh("curl -sf 10.199.0.1:20281/status").status.success());

    sh("helm uninstall plegwatch -n plegwatch");
    assert_eq!(own_conditions(), [] as [Value; 0]);
    assert_eq!(sh("kubectl get clusterrole,clusterrolebinding,validatingadmissionpolicy | grep plegwatch || true"), "");
}
