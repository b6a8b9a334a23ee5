//! Summaries in the real API server, and the incident of a real stall.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::fleet_dashboard::Prometheus;
use crate::install::DaemonSet;
use crate::lab::{self, Agent, Fault, eventually, is_docker, put, sh, try_sh};

/// On a loaded machine the API server can miss the command's deadline.
fn fleet_in(namespace: &str) -> Value {
    let command = format!("plegwatch fleet -n {namespace} -o json");
    eventually(&command, || serde_json::from_slice(&try_sh(&command).stdout).ok())
}

/// A namespace, and a Node of the same name that can be deleted without harm to the real one.
struct Scratch(&'static str);

impl Scratch {
    fn create(name: &'static str) -> Self {
        let objects =
            ["Namespace", "Node"].map(|kind| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}}));
        sh(&format!("echo '{} {}' | kubectl create -f -", objects[0], objects[1]));
        Self(name)
    }

    fn fleet(&self) -> Value {
        fleet_in(self.0)
    }

    /// Starts an agent that publishes here, as this Node. Its runc has an advisory.
    fn agent(&self, settings: &str) -> Agent {
        let advisory = "{id: any-runc, component: runc, summary: s, url: 'https://example.com', affected: [{from: 0.1, to: 99.0}]}";
        put("/run/advisories.yaml", format!("- {advisory}"));
        put(
            "/run/fleet.yaml",
            format!("fleet: {{namespace: {}}}\nadvisories: [/run/advisories.yaml]\n{settings}", self.0),
        );
        Agent::start(&format!("--config /run/fleet.yaml --kubeconfig /root/.kube/config --node-name {}", self.0))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        try_sh(&format!("kubectl delete namespace,node {} --ignore-not-found --wait=false", self.0));
    }
}

/// Stores summaries last renewed so many days ago, of which every fourth runs a runc that stalls.
fn store_summaries(namespace: &str, nodes: std::ops::Range<usize>, days_ago: i64) {
    let updated = Timestamp::now() - SignedDuration::from_hours(24 * days_ago);
    let request = |index: usize| {
        let (node, is_bad) = (format!("ip-10-0-{index}.eu-west-1.compute.internal"), index.is_multiple_of(4));
        let period = |band: i64| {
            let versions = json!({"containerd": "1.4.4", "kernel": "5.4.117-58.216.amzn2.x86_64",
                "kubelet": "1.20.4-eks-6b7464", "runc": if is_bad { "1.0.0-rc93" } else { "1.1.5" }});
            json!({"since": updated - SignedDuration::from_hours(band), "last_seen": updated, "versions": versions,
                "pods": band * 25, "hours": 56, "stalls": {"pipe-deadlock": u8::from(is_bad)}, "other_findings": 0})
        };
        let summary =
            json!({"format": 1, "node": node, "updated": updated, "periods": [period(1), period(2), period(3)]});
        let metadata = json!({"name": format!("plegwatch-node-{node}"), "labels": {"plegwatch.io/summary": "node"},
            "annotations": {"plegwatch.io/node": node}});
        let body = json!({"metadata": metadata, "data": {"summary.json": summary.to_string()}}).to_string();
        format!(
            "url = https://127.0.0.1:6443/api/v1/namespaces/{namespace}/configmaps\njson = {body:?}\nfail\n\
             output = /dev/null\ncacert = ca.crt\ncert = admin.crt\nkey = admin.key\n"
        )
    };
    put(&format!("/run/{namespace}.curl"), nodes.map(request).collect::<Vec<_>>().join("next\n"));
    sh(&format!("cd /etc/kubernetes/pki; curl -sS --fail-early -Z --parallel-max 8 -K /run/{namespace}.curl"));
}

/// One fault serves every claim, since causing and clearing it is what takes time.
#[test]
fn a_real_stall_reaches_its_incident_the_dashboard_and_the_fleet_and_outlives_its_node() {
    let scratch = Scratch::create("doomed");
    let agent = scratch.agent("repair: {mode: dry-run}");
    let prometheus = Prometheus::start();
    let fault = Fault::cause("lock", "fleet-victim");

    let is_victim = |stalled: &Value| stalled["culprit"].to_string().contains("fleet-victim");
    let stalled =
        eventually("the stall in the fleet", || scratch.fleet()["stalled_now"].get(0).cloned().filter(is_victim));
    assert_eq!(stalled["node"], "doomed");
    prometheus.assert_every_query_of_the_dashboard_returns_data();

    let id = sh("plegwatch incidents | awk '/fleet-victim/ {print $1}'");
    let incident = || lab::json(&format!("plegwatch incidents show {id} -o json"));
    let (dumps, open) = (sh(&format!("plegwatch incidents dump {id}")), incident());
    let daemon = if is_docker() { "dockerd" } else { "containerd" };
    let dump = open["dumps"].as_array().unwrap().iter().find(|dump| dump["program"] == daemon).expect(&dumps);
    assert!(dump["stacks"].to_string().contains("Mutex"), "{dump}");
    assert!(dumps.contains("it is stopped"), "{dumps}");

    fault.release();
    eventually("the recovery in the fleet", || (scratch.fleet()["stalled_now"] == json!([])).then_some(()));
    eventually("the incident's end", || incident()["ended"].is_string().then_some(()));

    assert!(!agent.log().contains("the fleet summary"), "{}", agent.log());
    drop(agent);
    sh("kubectl delete node doomed; plegwatch fleet -n doomed --prune");
    let before = scratch.fleet();
    assert_eq!(before["stalls_by_cause"]["process-stopped"], 1);

    // A new machine under the old name starts with an empty disk.
    let _replacement = scratch.agent("");
    let fleet = eventually("the replacement's summary", || {
        Some(scratch.fleet()).filter(|fleet| fleet["hours"] != before["hours"])
    });
    assert_eq!((&fleet["nodes"], &fleet["stalls"]), (&json!(1), &before["stalls"]));
}

#[test]
#[ignore = "long"]
fn the_charts_agent_publishes_and_its_cron_job_prunes_only_what_is_over_a_week_old() {
    let _installed = DaemonSet::install("");
    // More than a page.
    store_summaries("plegwatch", 0..500, 6);
    store_summaries("plegwatch", 500..503, 8);
    sh("kubectl -n plegwatch create configmap plegwatch-node-damaged --from-literal summary.json={
        kubectl -n plegwatch label configmap plegwatch-node-damaged plegwatch.io/summary=node");
    let nodes = || fleet_in("plegwatch")["nodes"].clone();
    eventually("the agent's own summary", || (nodes() == 504).then_some(()));

    sh("kubectl -n plegwatch create job prune --from cronjob/plegwatch-prune
        kubectl -n plegwatch wait --for condition=complete job/prune --timeout 150s");
    let log = sh("kubectl -n plegwatch logs -l job-name=prune");
    assert!(log.contains("and kept 501") && log.contains("plegwatch-node-damaged: damaged") && nodes() == 501, "{log}");
}

#[test]
#[ignore = "long"]
fn five_thousand_summaries_are_analysed() {
    let scratch = Scratch::create("crowd");
    store_summaries("crowd", 0..5000, 0);
    for _ in 0..3 {
        println!("{}", sh("command time -f '%e s, %U s of CPU, %M KiB' plegwatch fleet -n crowd 2>&1 >/dev/null"));
    }
    let fleet = scratch.fleet();
    assert_eq!((&fleet["nodes"], &fleet["suspects"][0]["value"]), (&json!(5000), &json!("1.0.0-rc93")));
}

#[test]
#[ignore = "long"]
fn an_idle_agent_makes_one_request_an_interval_for_its_summary() {
    let _scratch = Scratch::create("idle");
    let requests = || {
        let metrics = sh("kubectl get --raw /metrics");
        let writes = ["apiserver_request_total{", "resource=\"configmaps\"", "verb=\"PUT\"", "code=\"200\""];
        let counters = metrics.lines().filter(|line| writes.iter().all(|part| line.contains(part)));
        counters.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum::<f64>()
    };
    put("/run/fleet.yaml", "fleet: {namespace: idle, interval: 1m}");
    let _agent = Agent::start("--config /run/fleet.yaml --kubeconfig /root/.kube/config");
    let (before, start) = (requests(), Instant::now());
    std::thread::sleep(Duration::from_mins(4));
    let (writes, minutes) = (requests() - before, start.elapsed().as_secs_f64() / 60.0);
    let bytes = sh("kubectl get --raw /api/v1/namespaces/idle/configmaps/plegwatch-node-lab").len();
    println!("{writes} writes of {bytes} bytes in {minutes:.1} intervals");
    assert!(writes >= 1.0 && writes <= minutes / 0.9 + 1.0);
}
