//! Every fault of the node, with the default settings: the agent and a fresh `check` say the same, right thing.

use std::thread::sleep;
use std::time::{Duration, Instant};

use plegwatch::report::{Cause, Report};

use crate::lab::{Agent, Fault, Undo, create_pod, eventually, is_docker, json, put, report_until, sh, try_sh};
use crate::verdict::{Verdict, alarms, await_health, parse, verdict, verdicts};

fn expected(fault: &Fault) -> Verdict {
    let (cause, blocks_pleg) = match fault.text("fault") {
        "start-hang" => (Cause::PipeDeadlock, is_docker()),
        "shim-stop" => (Cause::ProcessStopped, false),
        "lock" | "daemon-stop" => (Cause::ProcessStopped, true),
        "runc-hang" => (Cause::HelperHung, true),
        "exec-hang" => (Cause::HelperHung, is_docker()),
        "cni-hang" => (Cause::CniHung, is_docker()),
        "half-created" => (Cause::CniHung, false),
        "fuse-hang" => (Cause::StorageWait, false),
        "frozen" => (Cause::CgroupFrozen, false),
        // On containerd the forgotten shim is the whole pod's.
        "orphan" if !is_docker() => {
            return (fault.text("pod").into(), fault.text("sandbox").into(), Cause::OrphanedShim, false);
        }
        "orphan" => (Cause::OrphanedShim, false),
        other => panic!("{other}"),
    };
    verdict(fault, cause, blocks_pleg)
}

fn assert_names(report: &Report, faults: &[Fault]) {
    let mut all: Vec<_> = faults.iter().map(expected).collect();
    all.sort();
    assert_eq!(verdicts(report), all, "{report:#?}");
    for pid in faults.iter().filter_map(|fault| fault.truth["pid"].as_i64()) {
        let mut links = report.findings.iter().flat_map(|finding| &finding.chain);
        assert!(links.any(|link| i64::from(link.pid) == pid), "no chain holds {pid}: {report:#?}");
    }
}

/// Causes the faults, each in a pod of its own, and follows them to their end.
fn find_and_clear(kinds: &[&str]) {
    let agent = Agent::start("");
    let pods: Vec<_> = kinds.iter().enumerate().map(|(index, kind)| format!("{kind}-{index}")).collect();
    // A stall keeps later pods from starting.
    let locked = pods.iter().filter(|pod| pod.starts_with("lock"));
    locked.for_each(|pod| drop(sh(&format!("fault running {pod}"))));
    let faults: Vec<_> = kinds.iter().zip(&pods).map(|(kind, pod)| Fault::cause(kind, pod)).collect();
    let start = Instant::now();
    // `check` judges what is stuck when it starts, and a terminating pod counts only after its SIGKILL.
    if kinds.contains(&"fuse-hang") {
        eventually("the SIGKILL", || {
            try_sh("grep -q '^ShdPnd.*1..$' /proc/$(pgrep -f '^cat /data')/status").status.success().then_some(())
        });
    }
    let check = std::thread::spawn(|| parse(json("plegwatch check -o json")));
    // A shim is stopped on its way to being forgotten.
    let is_prelude = |text: &str| kinds == ["orphan"] && text.contains("process-stopped");
    let report = report_until("the findings", |report| {
        report["findings"].as_array().unwrap().len() >= faults.len() && !is_prelude(&report["findings"].to_string())
    });
    println!("{kinds:?} named after {:.1?}", start.elapsed());
    assert_names(&parse(report), &faults);
    assert_names(&check.join().unwrap(), &faults);

    faults.iter().for_each(Fault::release);
    let start = Instant::now();
    await_health();
    println!("{kinds:?} cleared after {:.1?}", start.elapsed());
    let mut ids: Vec<_> = alarms(&agent)
        .iter()
        .filter(|line| !is_prelude(line))
        .map(|line| line.split(" finding=").nth(1).unwrap()[..24].to_owned())
        .collect();
    ids.sort();
    ids.dedup();
    assert_eq!(ids.len(), faults.len(), "{}", agent.log());
}

#[test]
fn a_pause_container_that_deadlocks_as_it_starts() {
    find_and_clear(&["start-hang"]);
}

#[test]
fn three_locks_at_once() {
    find_and_clear(&["lock"; 3]);
}

#[test]
fn a_stopped_daemon() {
    find_and_clear(&["daemon-stop"]);
}

#[test]
fn a_runc_that_never_returns() {
    find_and_clear(&["runc-hang"]);
}

#[test]
#[ignore = "long"]
fn a_shim_that_the_runtime_forgot() {
    find_and_clear(&["orphan"]);
}

#[test]
fn six_different_faults_at_once() {
    find_and_clear(&["shim-stop", "frozen", "half-created", "fuse-hang", "exec-hang", "cni-hang"]);
}

#[test]
#[ignore = "long"]
fn each_of_the_other_faults_alone() {
    for kind in ["lock", "shim-stop", "frozen", "half-created", "fuse-hang", "exec-hang", "cni-hang"] {
        find_and_clear(&[kind]);
    }
}

#[test]
fn the_advisory_follows_the_version_of_runc_and_the_cause_does_not() {
    let _fault = Fault::cause("start-hang", "advised");
    let plain = parse(json("plegwatch check -o json"));
    assert_eq!((plain.findings[0].cause, &plain.node.versions["runc"][..5]), (Cause::PipeDeadlock, "1.1.5"));
    assert!(plain.advisories.iter().all(|advisory| advisory.component != "runc" && !advisory.evidence_matches));

    put("/run/old-runc", "#!/bin/sh\n[ $1 = --version ] || exec /run/real-runc \"$@\"\necho runc version 1.0.0-rc93\n");
    sh("cp /usr/sbin/runc /run/real-runc; chmod +x /run/old-runc; mount --bind /run/old-runc /usr/sbin/runc");
    let _undo = Undo("umount -l /usr/sbin/runc".into());
    let page = sh("plegwatch check || true");
    println!("{page}");
    for expected in
        ["pipe-deadlock", "fixed in 1.0.0-rc94", "The evidence matches it", " pods, root's pipes hold about "]
    {
        assert!(page.contains(expected), "{expected}");
    }
}

#[test]
fn no_secret_of_a_hung_pod_is_shown_logged_or_stored() {
    let agent = Agent::start("--kubeconfig /root/.kube/config");
    let _undo = Undo("plegwatch uninstall --kubeconfig /root/.kube/config".into());
    let container = "env: [{name: TOKEN, value: hunter2-env}], command: [sh, -c, 'sleep 1d; : hunter2-argument'],
        readinessProbe: {exec: {command: [sh, -c, 'sleep 0.5; : hunter2-probe']}, periodSeconds: 1, timeoutSeconds: 600},";
    create_pod("private", "terminationGracePeriodSeconds: 1,", container);
    // A freeze puts the workload and its probe into the chain.
    let _fault = Fault::cause("frozen", "private");
    report_until("the finding", |report| report["findings"][0]["pod"]["name"] == "private");
    eventually("the incident", || sh("plegwatch incidents").contains("private").then_some(()));
    let shown = sh("set +e; exec 2>&1
        for output in text json npd; do plegwatch check -o $output; plegwatch status -o $output; done
        plegwatch repair --dry-run; plegwatch why pod/private; curl -s 127.0.0.1:20280/metrics
        for form in '' --markdown --html '-o json'; do plegwatch incidents show latest $form; done
        kubectl get events --field-selector source=plegwatch -o yaml; kubectl get node,configmap -A -o yaml
        find /var/lib/plegwatch -type f -exec cat {} +")
        + &agent.log();
    assert!(shown.contains("default/private") && !shown.contains("hunter2"), "{shown}");
}

#[test]
#[ignore = "long"]
fn ten_minutes_of_watching_a_hung_container_leave_dockerd_at_most_three_descriptors() {
    if !is_docker() {
        return;
    }
    // Kubelet's own calls would pile up too, so it is stopped once the hang is there.
    let _fault = Fault::cause("start-hang", "held");
    let _undo = Undo("systemctl kill -s CONT --kill-whom=main kubelet".into());
    sh("systemctl kill -s STOP --kill-whom=main kubelet");
    let count = || sh("ls /proc/$(pidof dockerd)/fd | wc -l").parse::<usize>().unwrap();
    let before = count();
    let agent = Agent::start("");
    sleep(Duration::from_mins(10));
    // A sweep's connections come and go.
    let after = (0..5).map(|_| count()).min().unwrap();
    println!("dockerd held {before} descriptors, and then {after}");
    assert!(after <= before + 3 && alarms(&agent).len() == 1, "{}", agent.log());
}
