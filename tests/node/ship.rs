//! plegwatch as it is installed: what reaches Kubernetes and Prometheus from a real stall.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::install::{DaemonSet, Package};
use crate::lab::{Fault, eventually, is_docker, json, put, report_until, sh, try_sh};

const OWN: [&str; 3] = ["PLEGStalled", "ContainerHung", "PLEGAtRisk"];
const WITH_KUBELETS_CREDENTIALS: &str = "{kubeconfig: /etc/kubernetes/kubelet.conf, cluster: {clear_after: 2s}}";

/// For polling: starting kubectl costs ten times as much. It tries again while the API server is starting or busy.
fn api(path: &str) -> Value {
    let script = format!(
        "cd /etc/kubernetes/pki; curl -sf --cacert ca.crt --cert admin.crt --key admin.key 'https://127.0.0.1:6443/api/v1/{path}'"
    );
    eventually(path, || serde_json::from_slice(&try_sh(&script).stdout).ok())
}

pub fn events(object: &str, reason: &str) -> Vec<Value> {
    let found = api(&format!("namespaces/default/events?fieldSelector=involvedObject.name={object},reason={reason}"));
    found["items"].as_array().unwrap().clone()
}

fn conditions() -> Vec<Value> {
    api("nodes/lab")["status"]["conditions"].as_array().unwrap().clone()
}

pub fn own_conditions() -> Vec<Value> {
    conditions().into_iter().filter(|condition| OWN.iter().any(|name| condition["type"] == *name)).collect()
}

fn kubelets_conditions() -> Vec<[Value; 4]> {
    let kubelets = conditions().into_iter().filter(|condition| condition["reason"].to_string().contains("Kubelet"));
    kubelets
        .map(|condition| ["type", "status", "message", "lastTransitionTime"].map(|key| condition[key].clone()))
        .collect()
}

pub fn await_condition(name: &str, status: &str) -> Value {
    let find = || conditions().into_iter().find(|condition| condition["type"] == name && condition["status"] == status);
    eventually(&format!("{name}={status}"), find)
}

/// Waits for this event about this pod, and returns the line of `kubectl describe` that shows it.
fn await_event(kind: &str, name: &str, reason: &str, pod: &str) -> String {
    let culprit = format!("default/{pod},");
    eventually(reason, || {
        events(name, reason).into_iter().find(|event| event["message"].to_string().contains(&culprit))
    });
    let described = sh(&format!("kubectl describe {kind} {name}"));
    let mut lines = described.split_once("\nEvents:").unwrap().1.lines();
    lines.find(|line| line.contains(reason) && line.contains(&culprit)).expect(&described).to_owned()
}

/// Takes `lock` from its start to its end, and checks all that `kubectl` shows of it.
fn stall_and_recover(pod: &str, meanwhile: impl FnOnce(&Fault)) {
    report_until("a healthy node", |report| report["status"] == "healthy");
    await_condition("PLEGStalled", "False");
    let before = kubelets_conditions();
    assert_eq!(before.len(), 4, "{before:?}");
    let fault = Fault::cause("lock", pod);
    // On a starved machine the runtime may be slow enough to stall for that reason first.
    let is_ours = |condition: &Value| condition["type"] == "PLEGStalled" && condition["reason"] == "ProcessStopped";
    let stalled = eventually("the stall", || conditions().into_iter().find(is_ours));
    let now = jiff::Timestamp::now().as_duration().as_secs_f64();
    println!("PLEGStalled=True {:.1} s after the fault", now - fault.truth["at"].as_f64().unwrap());

    assert_eq!(stalled["status"], "True");
    report_until("the kernel's evidence through the sandbox", |report| report["findings"][0]["decisive"] == true);
    let (on_node, on_pod) =
        (await_event("node", "lab", "PLEGStalled", pod), await_event("pod", pod, "PLEGStalled", pod));
    for shown in [stalled["message"].as_str().unwrap(), &on_node, &on_pod] {
        let names = |id: &str| shown.contains(&fault.truth[id].as_str().unwrap()[..12]);
        assert!(names("container") || names("sandbox"), "{shown}");
        assert!([pod, "plegwatch", "process-stopped", "Next: "].iter().all(|part| shown.contains(part)), "{shown}");
    }
    meanwhile(&fault);

    fault.release();
    await_event("node", "lab", "Recovered", pod);
    await_condition("PLEGStalled", "False");
    await_condition("ContainerHung", "False");
    assert_eq!(kubelets_conditions(), before);
}

fn assert_never_restarted(daemon_set: &DaemonSet) {
    let pod = json(&format!("kubectl -n plegwatch get pod {} -o json", daemon_set.pod()));
    assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0);
}

/// A Prometheus that scrapes the agent and evaluates the packaged alerts. Dropping it stops it.
struct Prometheus;

impl Prometheus {
    /// `edit` is a sed script for the alerts.
    fn start(edit: &str) -> Self {
        put(
            "/run/prometheus/config.yaml",
            "{global: {scrape_interval: 1s, evaluation_interval: 1s}, rule_files: [alerts.yaml],
              scrape_configs: [{job_name: plegwatch, static_configs: [{targets: ['127.0.0.1:20280']}]}]}",
        );
        sh(&format!(
            "sed '{edit}' /usr/share/plegwatch/alerts.yaml >/run/prometheus/alerts.yaml
             systemd-run -q --collect -u test-prometheus /usr/bin/prometheus --web.listen-address 127.0.0.1:9090 \
               --config.file /run/prometheus/config.yaml --storage.tsdb.path /run/prometheus/data"
        ));
        Self
    }

    fn get(&self, path: &str) -> Option<Value> {
        serde_json::from_slice(&try_sh(&format!("curl -s '127.0.0.1:9090/api/v1/{path}'")).stdout).ok()
    }

    fn await_page_naming(&self, pod: &str) {
        let is_page = |alert: &Value| {
            let names_pod = alert["annotations"]["description"].as_str().is_some_and(|text| text.contains(pod));
            alert["labels"]["alertname"] == "PLEGStalled" && alert["state"] == "firing" && names_pod
        };
        eventually("the alert", || self.get("alerts")?["data"]["alerts"].as_array()?.iter().any(is_page).then_some(()));
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        try_sh("systemctl stop test-prometheus; rm -r /run/prometheus");
    }
}

#[test]
fn from_the_plain_manifest_kubectl_describe_names_a_stall_and_its_end() {
    let daemon_set = DaemonSet::from_plain_manifest();
    let report = report_until("runc's version", |report| report["node"]["versions"]["runc"].is_string());
    assert!(report["warnings"].as_array().unwrap().iter().all(|warning| warning["kind"] != "permission"), "{report}");
    assert!(!try_sh("curl -s -m 5 10.199.0.1:20280/status").status.success(), "the report is served to the network");

    stall_and_recover("stalls-pod", |_| {});
    assert_never_restarted(&daemon_set);
}

/// Not by default: on a starved machine a restarting containerd forgets shims, which later tests would find.
#[test]
#[ignore = "long"]
fn the_pod_outlives_a_restart_of_the_runtime_and_sees_the_new_one() {
    // Docker without live-restore would take every pod with it.
    if is_docker() {
        return;
    }
    let daemon_set = DaemonSet::install("config: {cluster: {clear_after: 2s}}");
    sh("systemctl restart containerd");
    stall_and_recover("stalls-later", |_| {});
    assert_never_restarted(&daemon_set);
}

#[test]
#[ignore = "long"]
fn the_charts_values_rename_and_invert_a_condition_and_add_an_advisory() {
    let _daemon_set = DaemonSet::install(
        "config: {cluster: {conditions: {pleg_stalled: {type: RuntimeReady, inverted: true}}}}
advisories: |
  - {id: ours, component: runc, summary: a hang of our own, url: 'https://example.com', affected: [{from: 1.0.0, to: 9.0.0}]}",
    );
    assert_eq!(await_condition("RuntimeReady", "True")["reason"], "PLEGNotStalled");
    let is_ours = |event: &Value| event["message"].to_string().contains("a hang of our own");
    eventually("the advisory", || events("lab", "KnownHang").into_iter().find(is_ours));
}

#[test]
#[ignore = "long"]
fn from_the_deb_a_stall_reaches_kubectl_prometheus_and_the_plugin_and_outlasts_the_watchdog() {
    let package = Package::install(WITH_KUBELETS_CREDENTIALS);
    assert_eq!(sh("systemd-analyze verify --man=no plegwatch.service 2>&1 | grep plegwatch || true"), "");
    put(&format!("{}/impatient.conf", Package::DROP_INS), "[Service]\nWatchdogSec=10\nRestartSec=0\n");
    sh("systemctl daemon-reload; systemctl restart plegwatch");
    let prometheus = Prometheus::start("s/for: 90s/for: 1s/");
    let scrape = "curl -sf -o /dev/null -w '%{time_total} s, %{size_download} bytes' 127.0.0.1:20280/metrics";

    stall_and_recover("stalls-unit", |_| {
        prometheus.await_page_naming("default/stalls-unit");
        let calls = prometheus.get("query?query=plegwatch_call_duration_seconds_count").unwrap();
        assert!(!calls["data"]["result"].as_array().unwrap().is_empty());

        println!("/metrics: {}", sh(scrape));

        let plugin = try_sh("TIMEFORMAT=%R; time /usr/bin/plegwatch check --output npd");
        println!("the plugin answered in {} s", String::from_utf8_lossy(&plugin.stderr).trim());
        assert_eq!(plugin.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&plugin.stdout)[..80].contains("default/stalls-unit"), "{plugin:?}");

        let restarts = || sh("systemctl show -p NRestarts --value plegwatch");
        assert_eq!(restarts(), "0", "the runtime's stall starved the watchdog");
        let since = await_condition("PLEGStalled", "True")["lastTransitionTime"].clone();
        sh("systemctl kill --kill-who=main -s STOP plegwatch");
        eventually("a restart by the watchdog", || (restarts() == "1").then_some(()));
        assert!(package.log().contains("Watchdog timeout"));
        report_until("the stall again", |report| report["status"] == "stalled" && report["complete"] == true);
        assert_eq!(await_condition("PLEGStalled", "True")["lastTransitionTime"], since);
    });

    sh("dpkg --remove plegwatch");
    assert_eq!(own_conditions(), [] as [Value; 0]);
}

#[test]
#[ignore = "long"]
fn a_stall_during_an_outage_of_the_api_server_is_told_afterwards() {
    let _package = Package::install(WITH_KUBELETS_CREDENTIALS);
    await_condition("PLEGStalled", "False");
    sh("systemctl stop --no-block kube-apiserver; systemctl kill -s KILL kube-apiserver");
    let fault = Fault::cause("daemon-stop", "none");
    report_until("the stall", |report| report["status"] == "stalled");
    fault.release();
    report_until("its end", |report| report["status"] == "healthy");
    sh("systemctl start kube-apiserver");

    eventually("both events", || {
        let told = |reason| events("lab", reason).iter().any(|event| event["message"].to_string().contains("the node"));
        (told("PLEGStalled") && told("Recovered")).then_some(())
    });
}

#[test]
#[ignore = "long"]
fn while_ready_flaps_and_the_agent_restarts_pleg_stalled_has_one_transition() {
    if !is_docker() {
        return;
    }
    let _package = Package::install("kubeconfig: /etc/kubernetes/kubelet.conf");
    let prometheus = Prometheus::start("");
    await_condition("PLEGStalled", "False");
    let (start, _fault) = (Instant::now(), Fault::cause("start-hang", "flaps"));
    let since = await_condition("PLEGStalled", "True")["lastTransitionTime"].clone();

    let (mut ready, mut restarted) = (vec![Value::from("True")], false);
    // Kubelet's timeouts add up differently from run to run: hold on until Ready has been lost and regained.
    while start.elapsed() < Duration::from_mins(7) || ready.len() < 3 {
        let conditions = conditions();
        let find = |name: &str| conditions.iter().find(|condition| condition["type"] == name).unwrap();
        assert_eq!(
            (&find("PLEGStalled")["status"], &find("PLEGStalled")["lastTransitionTime"]),
            (&"True".into(), &since)
        );
        if ready.last() != Some(&find("Ready")["status"]) {
            println!("Ready={} after {} s", find("Ready")["status"], start.elapsed().as_secs());
            ready.push(find("Ready")["status"].clone());
        }
        if !restarted && start.elapsed() > Duration::from_mins(3) {
            prometheus.await_page_naming("default/flaps");
            sh("systemctl restart plegwatch");
            restarted = true;
        }
        assert!(start.elapsed() < Duration::from_mins(15), "Ready did not flap");
        sleep(Duration::from_secs(2));
    }
}
