//! Steps 1 and 2, and the release of leftovers. The times are printed: run with `--nocapture`.

use serde_json::{Value, json};

use crate::lab::{self, Fault, Undo, is_docker, put, sh, try_sh};
use crate::repair_rig::{Bystanders, Install, Pace, Rig, await_event, cri_call, eventually, state};

fn now() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}

/// Waits, without asking plegwatch, until the process is free and the runtime's calls return. Gives the time.
fn await_freedom(truth: &Value) -> f64 {
    put("/run/lab/empty-message", [0; 5]);
    let (pid, container) = (&truth["pid"], truth["container"].as_str().unwrap());
    let is_stopped = matches!(truth["fault"].as_str().unwrap(), "shim-stop" | "lock" | "daemon-stop");
    let stuck = if is_stopped { "T" } else { "[^Z]" };
    let calls = match is_docker() {
        true => format!("docker ps; docker inspect {container} || true; ctr -n moby tasks ls"),
        false => format!("{}; ctr -n k8s.io tasks ls", cri_call("ListContainers", "/run/lab/empty-message")),
    };
    let script = format!(
        "while grep -qs '^State:.{stuck}' /proc/{pid}/status; do sleep 0.1; done
         {{ {calls}; }} >/run/lab/answers 2>&1; date +%s.%N"
    );
    put("/run/lab/await-freedom", script);
    sh("timeout 200 bash /run/lab/await-freedom").parse().unwrap()
}

fn assert_freed(rig: &Rig, how: Install, truth: &Value, step: &str) {
    let (kind, pod) = (truth["fault"].as_str().unwrap(), truth["pod"].as_str().unwrap());
    let freed = await_freedom(truth);
    rig.await_note(pod, "RepairSucceeded", step);
    let mut fate = String::new();
    if !pod.is_empty() {
        let is_settled = format!(
            "kubectl get pod {pod} --ignore-not-found -o json | jq -se 'all(.metadata.deletionTimestamp == null and
               any(.status.conditions[]; .type == \"Ready\" and .status == \"True\"))'"
        );
        eventually("the pod Ready or gone", || try_sh(&is_settled).status.success().then_some(()));
        fate = format!(", pod Ready or gone {:.0} s later", now() - freed);
        // On a loaded machine the pod may take longer than the agent waits.
        let is_verdict = |note: &String| note.starts_with("RepairVerified") || note.starts_with("RepairPodNotReady");
        let verdict = eventually("the second verification", || rig.notes(pod).into_iter().find(is_verdict));
        fate += &format!(" ({})", verdict.rsplit(": ").next().unwrap());
    }
    let began = truth["halted_at"].as_f64().or(truth["at"].as_f64()).unwrap();
    println!("{how:?} {kind}: freed in {:.1} s{fate}", freed - began);
    let notes = rig.notes(pod);
    assert_eq!(notes.iter().filter(|note| note.starts_with("RepairStarted")).count(), 1, "{notes:#?}");
    // A hook's or a plugin's child would keep the hang alive.
    assert_eq!(sh("pgrep -af '^sleep 86400|^/bin/yes' || true"), "");
}

/// The lab's `start-hang`, in a Job that may not fail even once.
fn free_a_jobs_start(rig: &Rig, how: Install) {
    put("/run/lab/start-hook-once", "mkfifo /dev/p; exec 3<>/dev/p 4</dev/p >/dev/p 3<&-; exec /bin/yes once");
    let container = json!({"name": "main", "image": "lab.local/app:1", "imagePullPolicy": "Never"});
    let pod = json!({"hostname": "once", "restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [container]});
    let spec = json!({"backoffLimit": 0, "template": {"spec": pod}});
    put(
        "/run/lab/job.json",
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "once"}, "spec": spec}).to_string(),
    );
    let _job = Undo::after(
        "kubectl create -f /run/lab/job.json",
        "pkill -KILL -fx '/bin/yes once' || true; kubectl delete job once --cascade=foreground",
    );
    let pid = eventually("the deadlock", || {
        String::from_utf8(try_sh("pgrep -fx '/bin/yes once'").stdout).ok()?.trim().parse::<i32>().ok()
    });
    let at = now();
    let name = sh("kubectl get pod -l job-name=once -o 'jsonpath={.items[0].metadata.name}'");
    let container =
        if is_docker() { sh(&format!("docker ps -aql -f label=io.kubernetes.pod.name={name}")) } else { String::new() };
    assert_freed(
        rig,
        how,
        &json!({"fault": "start-hang", "pod": name, "container": container, "pid": pid, "at": at}),
        "end ",
    );
    let job = lab::json("kubectl get job once -o json");
    assert_eq!((&job["status"]["active"], &job["status"]["failed"]), (&json!(1), &Value::Null), "{job}");
}

fn free_every_fault(how: Install, pace: Pace) {
    let rig = Rig::install(how, pace, json!({}));
    let bystanders = Bystanders::note();
    free_a_jobs_start(&rig, how);
    for reason in ["RepairStarted", "RepairSucceeded"] {
        await_event(reason, "pipe-deadlock");
    }
    let mut faults =
        vec![("shim-stop", "resume "), ("lock", "resume "), ("daemon-stop", "resume "), ("runc-hang", "end ")];
    faults.extend(is_docker().then_some(("cni-hang", "end ")));
    for (kind, step) in &faults {
        let fault = Fault::cause(kind, &format!("freed-{kind}"));
        assert_freed(&rig, how, &fault.truth, step);
    }
    rig.await_health();
    assert_eq!([rig.count("started"), rig.count("succeeded")], [faults.len() + 1; 2]);
    bystanders.assert_undisturbed();
}

#[test]
fn a_daemonset_frees_every_fault_that_a_small_step_can() {
    free_every_fault(Install::DaemonSet, Pace::Quick);
}

#[test]
#[ignore = "long"]
fn with_the_default_waits_a_daemonset_frees_every_fault() {
    free_every_fault(Install::DaemonSet, Pace::Default);
}

#[test]
#[ignore = "long"]
fn with_the_default_waits_a_systemd_unit_frees_every_fault() {
    free_every_fault(Install::Systemd, Pace::Default);
}

/// `plegwatch repair`, with a state directory of its own.
fn command(arguments: &str) -> (Option<i32>, String) {
    put("/run/lab/repair.yaml", "{detection: {hung_after: 6s, cni_hung_after: 6s}, kubeconfig: /root/.kube/config}");
    let output = try_sh(&format!(
        "rm -rf /run/lab/state; plegwatch repair --config /run/lab/repair.yaml --state-dir /run/lab/state {arguments} 2>&1"
    ));
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

#[test]
fn a_forgotten_shim_is_released_only_on_request() {
    let bystanders = Bystanders::note();
    let fault = Fault::cause("orphan", "forgotten");
    sh("kubectl wait --for=condition=Ready pod/forgotten --timeout=150s");
    let (code, text) = command("--yes");
    assert!(code == Some(1) && text.contains("only on request") && !state(&fault.truth["pid"]).is_empty(), "{text}");

    sh("kubectl wait --for=condition=Ready pod/forgotten --timeout=150s");
    let successor = "kubectl get pod forgotten -o 'jsonpath={.status.containerStatuses[0].containerID}'";
    let before = sh(successor);
    let (code, text) = command("--release --yes");
    assert!(code == Some(0) && state(&fault.truth["pid"]).is_empty(), "{text}");
    assert_eq!(sh(successor), before);
    await_event("RepairSucceeded", "release the leftover");
    drop(fault);
    bystanders.assert_undisturbed();
}

#[test]
#[ignore = "long"]
fn a_half_created_sandbox_and_the_shim_of_a_deleted_pod_are_released_on_request() {
    let bystanders = Bystanders::note();
    let fault = Fault::cause("half-created", "unfinished");
    let (code, text) = command("--release --yes");
    assert!(code == Some(0) && text.contains("the pod is Ready") && state(&fault.truth["pid"]).is_empty(), "{text}");
    drop(fault);

    let fault = Fault::cause("orphan", "ownerless");
    sh("discard ownerless");
    let container = fault.truth["container"].as_str().unwrap();
    let lists = if is_docker() { "docker ps -aq --no-trunc" } else { "ctr -n k8s.io containers ls -q" };
    eventually("the dead container's removal", || (!sh(lists).contains(container)).then_some(()));
    let (code, text) = command("--release --yes");
    assert!(code == Some(0) && state(&fault.truth["pid"]).is_empty(), "{text}");
    bystanders.assert_undisturbed();
}

#[test]
#[ignore = "long"]
fn a_frozen_container_that_no_call_waits_on_is_thawed_only_on_request() {
    for how in [Install::DaemonSet, Install::Systemd] {
        let rig = Rig::install(how, Pace::Quick, json!({}));
        let _fault = Fault::cause("frozen", "cold");
        rig.await_note("cold", "RepairWaiting", "no call waits on the frozen cgroup");
        assert_eq!(rig.count("started"), 0);
        assert!(sh("plegwatch repair --step thaw --yes").contains("thaw the cgroup"));
        sh("timeout 30 kubectl exec cold -- true");
    }
}
