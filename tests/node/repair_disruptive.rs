//! Steps 3 to 5. Each is first refused, and then taken once the obstacle has gone.

use serde_json::json;

use crate::lab::{self, Fault, Undo, is_docker, put, sh, try_sh};
use crate::repair_rig::{Bystanders, Install, Pace, Rig, SilentShim, await_event, eventually, state};

fn restart_a_pod(how: Install) {
    let rig = Rig::install(how, Pace::Quick, json!({"restart_pod": true}));
    let bystanders = Bystanders::note();
    let budget = Undo::after(
        "kubectl create poddisruptionbudget whole --selector victim=mute --min-available 1",
        "kubectl delete poddisruptionbudget whole",
    );
    let fault = SilentShim::cause("mute");
    let uid = sh("kubectl get pod mute -o 'jsonpath={.metadata.uid}'");
    rig.await_everywhere("mute", "RepairRefused", "disruption budget allows no disruption", "refused");
    assert_eq!((rig.count("started"), state(&fault.shim).is_empty(), rig.lease_holder()), (0, false, String::new()));

    drop(budget);
    rig.await_note("mute", "RepairSucceeded", "restart the pod");
    rig.await_note("mute", "RepairVerified", "the pod is Ready");
    let pod = lab::json("kubectl get pod mute -o json");
    // The eviction was only a question.
    assert_eq!(
        (&pod["metadata"]["uid"], &pod["status"]["containerStatuses"][0]["restartCount"]),
        (&json!(uid), &json!(1))
    );
    assert_eq!((state(&fault.shim), rig.lease_holder()), (String::new(), "lab".to_owned()));
    drop(fault);
    bystanders.assert_undisturbed();
}

#[test]
fn a_pod_is_restarted_once_its_disruption_budget_allows_it() {
    restart_a_pod(Install::Systemd);
}

#[test]
#[ignore = "long"]
fn a_daemonset_restarts_a_pod_once_its_disruption_budget_allows_it() {
    restart_a_pod(Install::DaemonSet);
}

fn hand_over(how: Install, way: &str, is_set: &str) {
    let rig = Rig::install(how, Pace::Quick, json!({"hand_over": way}));
    let _theirs = Undo::after("kubectl taint node lab theirs:PreferNoSchedule", "kubectl taint node lab theirs-");
    let is_set = || try_sh(is_set).status.success();
    rig.set_lease_holder(Some("another-node"));
    let fault = SilentShim::cause("stuck");
    rig.await_everywhere("stuck", "RepairWaiting", "every repair Lease is taken", "waiting");
    assert!(!is_set());

    rig.set_lease_holder(None);
    rig.await_note("stuck", "RepairSucceeded", "until the stall ends");
    assert!(is_set() && !state(&fault.shim).is_empty() && rig.lease_holder() == "lab");

    fault.end();
    await_event("RepairUndone", "");
    assert!(!is_set());
    assert!(sh("kubectl get node lab -o 'jsonpath={.spec.taints}'").contains("theirs"));
}

const IS_CORDONED: &str = "kubectl get node lab -o json | jq -e .spec.unschedulable";

#[test]
#[ignore = "long"]
fn a_node_is_handed_over_once_a_lease_is_free_and_taken_back_when_it_recovers() {
    hand_over(Install::DaemonSet, "cordon", IS_CORDONED);
    hand_over(
        Install::Systemd,
        "taint",
        "kubectl get node lab -o 'jsonpath={.spec.taints}' | grep plegwatch.io/stalled",
    );
    hand_over(Install::DaemonSet, "reboot", "test -s /run/reboot-required");
}

#[test]
#[ignore = "long"]
fn a_cordon_that_someone_else_set_stays() {
    let rig = Rig::install(Install::Systemd, Pace::Quick, json!({"hand_over": "cordon"}));
    rig.set_lease_holder(Some("another-node"));
    let fault = SilentShim::cause("stuck");
    let _theirs = Undo::after("kubectl cordon lab", "kubectl uncordon lab");
    rig.set_lease_holder(None);
    rig.await_note("stuck", "RepairSucceeded", "cordon");
    fault.end();
    await_event("RepairUndone", "");
    sh(IS_CORDONED);
}

fn main_pid(unit: &str) -> String {
    sh(&format!("systemctl show -p MainPID --value {unit}"))
}

/// A copy to a reader that has stalled holds the container's lock in dockerd, while every shim answers.
fn restart_dockerd(how: Install) {
    let rig = Rig::install(how, Pace::Quick, json!({"restart_runtime": true, "restart_pod": true}));
    let (bystanders, daemon) = (Bystanders::note(), main_pid("docker"));
    let set_live_restore = |on: bool| {
        format!(
            "jq '.\"live-restore\" = {on}' /etc/docker/daemon.json >/run/lab/daemon.json; cp /run/lab/daemon.json /etc/docker/
             systemctl kill --kill-who=main -s HUP docker
             until [ $(docker info -f '{{{{.LiveRestoreEnabled}}}}') = {on} ]; do sleep 0.2; done"
        )
    };
    let copies = Undo::after(
        "mkdir -p /run/lab; for id in $(docker ps -q -f label=io.kubernetes.container.name=main); do
           setsid -f sh -c \"docker cp $id:/bin - | sleep 86399\" >/dev/null 2>&1
         done",
        &format!("pkill -fx 'sleep 86399' || true; {}", set_live_restore(false)),
    );
    rig.await_everywhere("", "RepairRefused", "live-restore is off", "refused");
    assert_eq!((rig.count("started"), main_pid("docker")), (0, daemon.clone()));

    // A reload turns it on from a file that is then put back, before the agent can look.
    let agent = "$(pgrep -of 'plegwatch run')";
    sh(&format!(
        "kill -STOP {agent}; cp /etc/docker/daemon.json /run/lab/off.json; {}
         cp /run/lab/off.json /etc/docker/daemon.json; kill -CONT {agent}",
        set_live_restore(true)
    ));
    rig.await_note("", "RepairRefused", "no longer sets live-restore");
    assert_eq!((rig.count("started"), main_pid("docker")), (0, daemon.clone()));

    sh(&set_live_restore(true));
    rig.await_note("", "RepairSucceeded", "restart the unit of dockerd");
    assert_eq!((rig.count("started"), main_pid("docker") == daemon), (1, false));
    assert_eq!(sh("systemctl is-active docker"), "active");
    drop(copies);
    rig.await_health();
    bystanders.assert_undisturbed();
}

/// Nothing but a stop hangs this containerd, and the agent would resume it. So a person asks for the restart.
fn restart_containerd() {
    put("/run/lab/restart.yaml", "repair: {restart_runtime: true, standalone: true}");
    let repair = |arguments: &str| {
        let own = "--config /run/lab/restart.yaml --state-dir $(mktemp -d)";
        String::from_utf8(try_sh(&format!("plegwatch repair {own} --step restart-runtime {arguments} 2>&1")).stdout)
            .unwrap()
    };
    let (bystanders, daemon) = (Bystanders::note(), main_pid("containerd"));
    let silent = Fault::cause("shim-stop", "silent");
    let _stopped = Fault::cause("daemon-stop", "none");
    let text = repair("--yes");
    assert!(text.contains("a shim may be silent"), "{text}");
    silent.release();

    for (unit, setting, objection) in [
        ("containerd", "[Service]\\nKillMode=mixed", "does not have KillMode=process"),
        ("kubelet", "[Unit]\\nRequires=containerd.service", "would restart kubelet.service"),
    ] {
        let directory = format!("/run/systemd/system/{unit}.service.d");
        let _setting = Undo::after(
            &format!("mkdir -p {directory}; printf '{setting}\\n' >{directory}/test.conf; systemctl daemon-reload"),
            &format!("rm -r {directory}; systemctl daemon-reload"),
        );
        let text = repair("--yes");
        assert!(text.contains(objection) && main_pid("containerd") == daemon, "{text}");
    }

    let text = repair("--yes");
    assert!(text.contains("no longer stuck") && main_pid("containerd") != daemon, "{text}");
    eventually("the runtime's answer", || try_sh("plegwatch check").status.success().then_some(()));
    drop(silent);
    bystanders.assert_undisturbed();
}

#[test]
fn the_runtime_is_restarted_only_when_pods_and_kubelet_survive_it() {
    if is_docker() { restart_dockerd(Install::Systemd) } else { restart_containerd() }
}

#[test]
#[ignore = "long"]
fn a_daemonset_restarts_dockerd_once_live_restore_is_on() {
    if is_docker() {
        restart_dockerd(Install::DaemonSet);
    }
}
