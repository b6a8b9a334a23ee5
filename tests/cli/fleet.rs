//! `plegwatch fleet` on files, and on what the agent's task leaves on a host without Kubernetes.

use std::fs::{self, File};
use std::process::{Command, Output};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use plegwatch::agent::Context;
use plegwatch::config::Config;
use plegwatch::report::{Cause, Finding, Node, Report};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{broadcast, watch};

/// A directory that is the command's working directory, home and state directory.
pub struct Host(pub TempDir);

impl Host {
    pub fn with(files: &[(&str, &str)]) -> Self {
        let directory = TempDir::new().unwrap();
        for (name, content) in [("config.yaml", "")].iter().chain(files) {
            fs::write(directory.path().join(name), content).unwrap();
        }
        Self(directory)
    }

    fn run(&self, arguments: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_plegwatch"));
        command.env_clear().env("HOME", self.0.path()).current_dir(self.0.path());
        command.args(["fleet", "--config", "config.yaml", "--state-dir", "."]).args(arguments.split_whitespace());
        command.output().unwrap()
    }

    pub fn printed(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.printed(&format!("{arguments} -o json"))).unwrap()
    }

    pub fn refusal(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert!(output.status.code() == Some(2) && output.stdout.is_empty(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

/// Of every 20 nodes, five run rc93 and three of those stall; of the other 15, one does. A kernel follows the runc on
/// four of the five, and is on one other node.
pub fn fleet(nodes: std::ops::Range<usize>) -> String {
    let line = |index: usize| {
        let runc = if index % 20 < 5 { "1.0.0-rc93" } else { "1.1.5" };
        let kernel = if (1..6).contains(&(index % 20)) { "5.4.0-70-generic" } else { "5.8.0-48-generic" };
        let stalls = u8::from(matches!(index % 20, 0..3 | 12));
        let versions = json!({"runc": runc, "kernel": kernel, "kubelet": "1.20.4"});
        let (node, pods) = (format!("worker-{index}"), index * 7 % 111);
        json!({"node": node, "versions": versions, "pods": pods, "observed_hours": 168, "stalls": stalls}).to_string()
            + "\n"
    };
    nodes.map(line).collect()
}

#[test]
fn the_guilty_runc_is_the_only_suspect_and_the_kernel_beside_it_is_cleared() {
    let host = Host::with(&[("a", &fleet(0..200))]);
    let analysis = host.json("--from a");
    let [suspect] = analysis["suspects"].as_array().unwrap().as_slice() else { panic!("{analysis}") };
    assert_eq!((&suspect["factor"], &suspect["value"]), (&json!("runc"), &json!("1.0.0-rc93")));
    // 30 nodes in 35 weeks at risk, against 10 in 145.
    assert!((suspect["ratio"]["value"].as_f64().unwrap() - (30.0 / 35.0) / (10.0 / 145.0)).abs() < 1e-6);
    assert_eq!(analysis["advisories"][0]["nodes"].as_array().unwrap().len(), 50);

    let text = host.printed("--from a");
    let kernel = text.lines().find(|line| line.contains("kernel 5.4.0-70")).unwrap();
    assert!(
        text.contains("Stalls follow runc 1.0.0-rc93: 30 of 50 such nodes") && kernel.contains("travels with"),
        "{text}"
    );
}

#[test]
fn pooled_files_and_their_export_give_the_result_of_the_whole() {
    let windows = format!("\u{feff}{}\r\n", fleet(90..200).replace('\n', "\r\n"));
    let host = Host::with(&[("whole", &fleet(0..200)), ("a", &fleet(0..90)), ("b", &windows)]);
    host.printed("--from b a --export pooled");
    assert_eq!(host.json("--from pooled"), host.json("--from whole"));
}

#[test]
fn nodes_of_the_same_name_in_two_clusters_are_pointed_out_and_can_be_kept_apart() {
    let host = Host::with(&[("a", &fleet(0..20))]);
    assert!(String::from_utf8(host.run("--from a a").stderr).unwrap().contains("worker-0 is in two files"));
    host.printed("--from a --export b --cluster eu");
    assert_eq!((&host.json("--from a b")["nodes"], host.run("--from a b").stderr), (&json!(40), vec![]));
}

#[test]
fn a_version_as_kubectl_prints_it_gets_its_advisory() {
    let nodes = fleet(5..6).replace(r#""kubelet":"1.20.4""#, r#""containerd":"containerd://1.7.14""#);
    assert_eq!(Host::with(&[("a", &nodes)]).json("--from a")["advisories"][0]["fixed_in"], "1.7.15");
}

#[test]
fn bad_input_is_refused_with_its_file_line_and_cause_and_overwrites_nothing() {
    let host = Host::with(&[("bad", &(fleet(0..6) + "{\"node\": \"x\"}\n")), ("out", "precious")]);
    assert!(host.refusal("--from bad --export out").contains("bad: line 7: missing field `versions`"));
    assert_eq!(fs::read_to_string(host.0.path().join("out")).unwrap(), "precious");
    File::create(host.0.path().join("huge")).unwrap().set_len(1 << 30).unwrap();
    assert!(host.refusal("--from huge").contains("larger than the limit"));
    fs::write(host.0.path().join("latin"), b"\n\ncaf\xe9").unwrap();
    assert!(host.refusal("--from latin").contains("line 3: not UTF-8"));
    assert!(host.refusal("--from absent").contains("cannot read absent"));
    assert!(host.refusal("-n ../nodes").contains("is not a namespace's name"));
    let refusal = host.refusal("");
    assert!(refusal.contains("--kubeconfig") && refusal.matches("kube/config").count() <= 1, "{refusal}");
}

#[test]
fn an_empty_file_is_not_enough_data_in_every_form() {
    let host = Host::with(&[("empty", "")]);
    assert_eq!(host.json("--from empty")["suspects"], json!([]));
    assert_eq!(host.run("--from empty").stderr, b"empty is empty\n");
    assert!(
        ["", "--html"].iter().all(|form| host.printed(&format!("--from empty {form}")).contains("Not enough data"))
    );
}

#[test]
fn only_a_recent_report_counts_as_stalled_now_and_hostile_names_stay_text() {
    let hostile = "</text><img src=x onerror=alert(1)>\x1b[2J";
    let row = |node: &str, last_seen: Timestamp| {
        let stalled = json!({"cause": hostile, "culprit": hostile, "since": last_seen});
        json!({"node": node, "versions": {"runc": hostile}, "pods": 1, "observed_hours": 1, "stalls": 1,
            "last_seen": last_seen, "stalled": stalled})
    };
    let host =
        Host::with(&[("a", &format!("{}\n{}", row("here", Timestamp::now()), row("gone", Timestamp::UNIX_EPOCH)))]);
    let stalled = host.json("--from a")["stalled_now"].clone();
    assert!(stalled[0]["node"] == "here" && stalled[1].is_null(), "{stalled}");
    let page = host.printed("--from a --html");
    assert!(page.contains("<svg") && page.contains("&lt;img") && !page.contains("<img"));
    assert!(!host.printed("--from a").contains('\x1b'));
}

#[test]
fn fifty_thousand_nodes_are_analysed() {
    let (host, start) = (Host::with(&[("a", &fleet(0..50_000))]), Instant::now());
    let analysis = host.json("--from a");
    println!("50,000 lines took {:?}", start.elapsed());
    assert_eq!((&analysis["nodes"], &analysis["suspects"][0]["value"]), (&json!(50_000), &json!("1.0.0-rc93")));
}

#[tokio::test]
async fn a_host_without_kubernetes_exports_what_its_agent_counted() {
    let host = Host::with(&[]);
    let node = Node { pods: 40, versions: [("runc".into(), "1.1.5".into())].into(), ..Node::default() };
    let stall = Finding { cause: Cause::ProcessStopped, blocks_pleg: true, ..Finding::default() };
    let report = Report {
        time: Timestamp::now(),
        complete: true,
        node,
        findings: vec![stall, Finding::default()],
        ..Report::default()
    };
    let (_sender, reports) = watch::channel(Arc::new(report));
    let config = Arc::new(Config { state_dir: host.0.path().into(), ..Config::default() });
    let (news, metrics) = (broadcast::Sender::new(1), Arc::default());
    tokio::spawn(plegwatch::fleet::publish(Context {
        config,
        node_name: "bare".into(),
        reports,
        cluster: None,
        news,
        metrics,
    }));
    let deadline = Instant::now() + Duration::from_secs(60);
    while !host.0.path().join("fleet.json").exists() && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    host.printed("--export exported");
    let analysis = host.json("--from exported");
    assert_eq!(
        (&analysis["stalls_by_cause"], &analysis["stalled_now"][0]["node"]),
        (&json!({"process-stopped": 1}), &json!("bare"))
    );
    assert_eq!(host.json("--local --all-findings")["stalls"], 2);
}
