//! What a healthy node does that could pass for a hang. None of it may raise an alarm.

use std::thread::sleep;
use std::time::Duration;

use plegwatch::report::Status;

use crate::lab::{Agent, Fault, Undo, create_pod, is_docker, json, put, sh};
use crate::verdict::{alarms, await_health, parse};

/// Past `hung_after`, with a scan or two to spare.
const LONG: Duration = Duration::from_secs(20);

fn assert_no_alarm(agent: &Agent) {
    await_health();
    assert_eq!(alarms(agent), [""; 0]);
    let report = parse(json("plegwatch check -o json"));
    assert_eq!(report.status, Status::Healthy, "{report:#?}");
}

#[test]
fn the_runtime_and_every_version_are_found_with_no_flag() {
    let report = parse(json("plegwatch check -o json"));
    let (node, runtime) = (&report.node, if is_docker() { "docker" } else { "containerd" });
    assert_eq!((report.status, node.runtime.as_deref(), node.max_pods), (Status::Healthy, Some(runtime), Some(250)));
    assert!(node.pods >= 20 && node.containers >= 40, "{node:?}");
    let printed = sh("runc --version; containerd --version; dockerd --version; kubelet --version; uname -r");
    for component in ["runc", "containerd", "kubelet", "kernel", runtime] {
        assert!(printed.contains(&node.versions[component]), "{node:?}");
    }
}

#[test]
fn without_root_it_says_so_and_blames_nothing() {
    let report = parse(json("setpriv --reuid 65534 --regid 65534 --clear-groups plegwatch check -o json"));
    let error = report.error.unwrap();
    assert!(error.cause.contains("permission denied") && error.remedy.contains("root"), "{error:?}");
    assert_eq!((report.status, report.findings), (Status::Unknown, vec![]));
}

#[test]
fn slow_paused_and_long_lived_things_and_a_nested_runtime() {
    let agent = Agent::start("");
    // Its first process ignores SIGTERM, so it uses up its grace period.
    create_pod("graceful", "terminationGracePeriodSeconds: 25,", "");
    let _faults = [("running", "graceful"), ("paused", "paused"), ("slow-start", "slow")]
        .map(|(kind, pod)| Fault::cause(kind, pod));
    put("/run/nested/start", NESTED);
    let _undo = Undo("systemctl stop nested".into());
    sh("kubectl delete pod graceful --wait=false
        systemd-run -q --collect -u nested -p KillSignal=SIGKILL -p Delegate=yes unshare -fpm --mount-proc bash /run/nested/start
        until [ -e /run/nested/stopped ]; do systemctl -q is-active nested; sleep 0.2; done");
    sh(&format!("kubectl exec app-0 -- sleep {}", LONG.as_secs()));
    assert_no_alarm(&agent);
}

/// As kind does: a containerd at the usual path, in namespaces of its own. Its one shim is then stopped.
const NESTED: &str = r#"set -e
mount -t tmpfs tmpfs /run/containerd
mkdir -p /run/nested/fs/bin && cp /usr/bin/busybox /run/nested/fs/bin/sleep
echo 'disabled_plugins = ["cri"]' >/run/nested/config.toml
containerd --root /run/containerd/root --config /run/nested/config.toml &
. /etc/lab
namespace=$([ $RUNTIME = docker ] && echo moby || echo k8s.io)
ctr --connect-timeout 60s -n $namespace run -d --null-io --cgroup '' --rootfs /run/nested/fs $(openssl rand -hex 32) /bin/sleep 1d
pkill -STOP containerd-shim
touch /run/nested/stopped
wait"#;

#[test]
fn restarts_of_kubelet_and_the_runtime() {
    let agent = Agent::start("");
    sh("systemctl restart kubelet");
    sleep(Duration::from_secs(4));
    // Without live-restore dockerd would stop every container.
    let _undo = Undo("[ ! -e /run/daemon.json ] || { mv /run/daemon.json /etc/docker; pkill -HUP dockerd; }".into());
    sh(r#". /etc/lab
        if [ $RUNTIME = docker ]; then
          cp /etc/docker/daemon.json /run
          jq '."live-restore" = true' /run/daemon.json >/etc/docker/daemon.json
          pkill -HUP dockerd
          until [ $(docker info -f '{{.LiveRestoreEnabled}}') = true ]; do sleep 0.1; done
          jq '."live-restore" = false' /run/daemon.json >/run/off.json && mv /run/off.json /run/daemon.json
        fi
        systemctl restart $RUNTIME"#);
    sleep(Duration::from_secs(4));
    assert_no_alarm(&agent);
}

#[test]
#[ignore = "long"]
fn four_hundred_short_pods() {
    let agent = Agent::start("");
    let _churn = Fault::cause("churn", "none");
    for _ in 0..10 {
        sleep(LONG);
        let report = parse(json("plegwatch check -o json"));
        assert_eq!(report.status, Status::Healthy, "{report:#?}");
    }
    sh("kubectl wait --for=condition=Complete job/churn --timeout=30m");
    assert_no_alarm(&agent);
}
