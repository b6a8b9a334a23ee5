//! When repair does nothing: unsafe steps, faults that return, healthy nodes, and the annotations that steer it.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::lab::{Fault, Undo, is_docker, report_until, sh};
use crate::repair_rig::{Bystanders, Install, Pace, Rig, eventually, forget_annotations, obey, state};

const BOTH: [Install; 2] = [Install::DaemonSet, Install::Systemd];
/// Several rounds of planning, so that an agent which was going to act has done so.
const A_WHILE: Duration = Duration::from_secs(10);

fn every_step() -> Value {
    json!({"restart_pod": true, "restart_runtime": true, "hand_over": "cordon", "approvals": true})
}

#[test]
#[ignore = "long"]
fn a_process_that_cannot_be_killed_is_refused_with_every_step_allowed_and_approved() {
    for how in BOTH {
        let (rig, _annotations) = (Rig::install(how, Pace::Quick, every_step()), forget_annotations());
        let fault = Fault::cause("fuse-hang", "writer");
        rig.await_everywhere("writer", "RepairRefused", "second writer", "refused");
        let report = report_until("the finding", |report| report["findings"][0]["cause"] == "storage-wait");
        sh(&format!("kubectl annotate node lab plegwatch.io/approve={}", report["findings"][0]["id"]));
        sleep(A_WHILE);
        assert_eq!((rig.count("started"), state(&fault.truth["pid"]).is_empty()), (0, false));
    }
}

#[test]
#[ignore = "long"]
fn a_probe_that_always_hangs_ends_in_the_breaker_until_that_is_reset() {
    // On containerd it blocks nothing, and is left to a person.
    for how in BOTH.into_iter().filter(|_| is_docker()) {
        let (rig, _annotations) = (Rig::install(how, Pace::Quick, json!({})), forget_annotations());
        let _fault = Fault::cause("exec-hang", "probed");
        let note = rig.await_everywhere("probed", "RepairBreakerOpen", "The lasting fix", "breaker-open");
        sleep(A_WHILE);
        assert_eq!(rig.count("started"), 3, "{:#?}", rig.notes("probed"));
        obey(&note);
        eventually("a repair after the reset", || (rig.count("started") > 3).then_some(()));
    }
}

#[test]
#[ignore = "long"]
fn healthy_nodes_and_look_alikes_cause_no_action() {
    for how in BOTH {
        let _rig = Rig::install(how, Pace::Default, every_step());
        let kinds = ["paused", "volume", "completed", "unreachable", "slow-start", "churn"];
        let _faults = kinds.map(|kind| Fault::cause(kind, &format!("innocent-{kind}")));
        // Longer than any wait of the agent.
        sleep(Duration::from_secs(100));
        let metrics = sh("curl -s 127.0.0.1:20280/metrics");
        assert!(metrics.lines().all(|line| !line.starts_with("plegwatch_repairs_total")), "{metrics}");
        sh("test ! -e /var/lib/plegwatch/repair-ledger.json");
    }
}

#[test]
#[ignore = "long"]
fn off_and_dry_run_change_nothing() {
    for (how, mode) in BOTH.into_iter().flat_map(|how| [(how, "off"), (how, "dry-run")]) {
        let mut settings = every_step();
        settings["mode"] = mode.into();
        let rig = Rig::install(how, Pace::Quick, settings);
        let bystanders = Bystanders::note();
        let faults = [Fault::cause("shim-stop", "stopped"), Fault::cause("start-hang", "starting")];
        report_until("both findings", |report| report["findings"][1].is_object());
        if mode == "dry-run" {
            rig.await_everywhere("stopped", "RepairDryRun", "would resume", "dry-run");
            rig.await_note("starting", "RepairDryRun", "would end");
        }
        sleep(A_WHILE);
        assert_eq!(faults.each_ref().map(|fault| state(&fault.truth["pid"])), ["T", "S"]);
        sh("test ! -e /var/lib/plegwatch/repair-ledger.json");
        faults.iter().for_each(Fault::release);
        drop(faults);
        bystanders.assert_undisturbed();
    }
}

#[test]
#[ignore = "long"]
fn annotations_pause_repair_opt_a_pod_out_and_approve_one_plan() {
    let (rig, _annotations) = (Rig::install(Install::DaemonSet, Pace::Default, every_step()), forget_annotations());
    let annotate = |object: &str, change: &str| sh(&format!("kubectl annotate {object} plegwatch.io/repair{change}"));
    let everywhere = "-n plegwatch configmap plegwatch-control";
    annotate("node lab", "=off");
    annotate(everywhere, "=off");
    let fault = Fault::cause("shim-stop", "spared");
    rig.await_note("spared", "RepairRefused", "paused on this node");
    annotate("node lab", "-");
    rig.await_note("spared", "RepairRefused", "paused on every node");
    annotate("pod spared", "=off");
    annotate(everywhere, "-");
    rig.await_note("spared", "RepairRefused", "opted out");
    let outage = Undo::after(
        "systemctl kill -s STOP kube-apiserver",
        "systemctl kill -s CONT kube-apiserver; kubectl get node lab",
    );
    sleep(A_WHILE);
    assert_eq!(state(&fault.truth["pid"]), "T");
    drop(outage);
    annotate("pod spared", "-");
    rig.await_note("spared", "RepairSucceeded", "resume");
    drop(fault);

    // The agent would resume the shim before containerd could forget it.
    annotate("node lab", "=off");
    let fault = Fault::cause("orphan", "approved");
    annotate("node lab", "-");
    let note = rig.await_note("approved", "RepairWaiting", "only on request");
    assert_ne!(state(&fault.truth["pid"]), "");
    obey(&note);
    rig.await_note("approved", "RepairSucceeded", "release");
    assert_eq!(state(&fault.truth["pid"]), "");
}
