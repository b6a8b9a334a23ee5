//! Public reports of hangs, rebuilt with ordinary means. Each test names the report whose shape it has.

use std::collections::HashMap;

use k8s_cri::v1 as cri;
use plegwatch::report::{Cause, Link, Report, Status};
use prost::Message;

use crate::lab::{Fault, Undo, create_pod, eventually, is_docker, put, sh, try_sh};
use crate::verdict::{Verdict, quick_check, verdict, verdicts};

const SHORT_GRACE: &str = "terminationGracePeriodSeconds: 1,";

fn await_process(pattern: &str) -> i32 {
    eventually(pattern, || {
        String::from_utf8_lossy(&try_sh(&format!("pgrep -nf '{pattern}'")).stdout).trim().parse().ok()
    })
}

/// Checks for exactly this finding, and returns the link that everything waits for.
fn expect(expected: Verdict) -> Link {
    let report = quick_check();
    assert_eq!(verdicts(&report), [expected], "{report:#?}");
    report.findings[0].chain.iter().find(|link| link.root).cloned().unwrap_or_default()
}

fn of_node(cause: Cause) -> Verdict {
    (String::new(), String::new(), cause, true)
}

fn cgroup(controller: &str, fault: &Fault) -> String {
    sh(&format!("find /sys/fs/cgroup/{controller} -type d -name {}", fault.text("container")))
}

fn exec_in_background(fault: &Fault, command: &str) {
    sh(&format!("setsid -f kubectl exec {} -- {command} </dev/null >/dev/null 2>&1", fault.text("pod")));
}

fn warning<'a>(report: &'a Report, kind: &str) -> &'a str {
    assert_eq!(report.status, Status::Healthy, "{report:#?}");
    &report.warnings.iter().find(|warning| warning.kind == kind).unwrap_or_else(|| panic!("{report:#?}")).message
}

/// moby#36010: `runc start` lingers. Then runc#2314: it is stopped.
#[test]
fn runc_lingers_in_the_start_of_a_pause_container() {
    put("/run/lab/start-hook-lingering", "exec /bin/sleep 4321");
    create_pod("lingering", SHORT_GRACE, "");
    let hook = await_process("^/bin/sleep 4321");
    let runc = await_process("bin/runc .* start [0-9a-f]{64}");
    let _undo = Undo(format!("kill -CONT {runc}; kill -KILL {hook}; discard lingering"));
    let sandbox = sh(&format!("tr '\\0' '\\n' </proc/{runc}/cmdline | tail -1"));
    let named = |cause| ("lingering".to_owned(), sandbox.clone(), cause, is_docker());
    assert_eq!(expect(named(Cause::HelperHung)).pid, hook);
    sh(&format!("kill -STOP {runc}"));
    assert_eq!(expect(named(Cause::ProcessStopped)).pid, runc);
}

/// containerd#3440: kubelet restarts over a silent shim.
#[test]
fn kubelet_restarts_over_a_silent_shim() {
    let fault = Fault::cause("shim-stop", "silent");
    sh("systemctl restart kubelet");
    assert_eq!(fault.truth["pid"], expect(verdict(&fault, Cause::ProcessStopped, false)).pid);
}

/// containerd#13848: the daemon never comes back.
#[test]
fn containerd_stays_away() {
    // dockerd takes a while to find it again, and until then it cannot start a container.
    let _undo = Undo("systemctl start containerd; sleep 3".into());
    sh("systemctl stop containerd");
    let report = quick_check();
    assert_eq!(verdicts(&report), [(String::new(), String::new(), Cause::RuntimeDown, !is_docker())], "{report:#?}");
}

/// containerd#11511: nobody drains a container's output. The writer is a victim, not the culprit.
#[test]
fn a_workload_blocks_on_its_log_while_the_daemon_is_stopped() {
    create_pod(
        "chatty",
        SHORT_GRACE,
        "command: [sh, -c, 'until [ -e /talk ]; do sleep 0.2; done; /bin/head -c 9m /dev/zero; sleep 1d'],",
    );
    let _pod = Fault::cause("running", "chatty");
    let fault = Fault::cause("daemon-stop", "none");
    sh(&format!("touch /proc/{}/root/talk", sh("pgrep -of '^sh -c until .* /talk'")));
    await_process("^/bin/head -c 9m");
    assert_eq!(fault.truth["pid"], expect(of_node(Cause::ProcessStopped)).pid);
}

/// sysbox#1018: runc itself waits on a FUSE server.
#[test]
fn runc_waits_on_a_dead_mount() {
    let fault = Fault::cause("running", "mounting");
    sh("mkdir -p /mnt/{served,dead}; bindfs -o attr_timeout=0,entry_timeout=0 /mnt/served /mnt/dead");
    let server = await_process("^bindfs .*/mnt/dead");
    let _undo = Undo(format!("kill -CONT {server}; umount -l /mnt/dead"));
    sh(&format!("kill -STOP {server}; echo 'ls /mnt/dead' >/run/lab/script-exec-{}", fault.text("container")));
    exec_in_background(&fault, "true");
    let waiter = await_process("^ls /mnt/dead");
    let report = quick_check();
    assert_eq!(verdicts(&report), [verdict(&fault, Cause::StorageWait, is_docker())], "{report:#?}");
    let link = report.findings[0].chain.iter().find(|link| link.pid == waiter).unwrap();
    assert!(link.waits_on.as_ref().unwrap().starts_with("/mnt/dead (fuse"), "{link:?}");
}

/// cri-o#2584: a lock file that someone else holds. The chain leads out of the container to the holder.
#[test]
fn a_helper_waits_for_a_lock_file() {
    let fault = Fault::cause("running", "locking");
    sh("setsid -f flock -F /run/storage.lock sleep 4322 </dev/null >/dev/null 2>&1");
    let holder = await_process("^sleep 4322");
    let _undo = Undo(format!("kill {holder}"));
    sh(&format!("echo 'flock /run/storage.lock true' >/run/lab/script-exec-{}", fault.text("container")));
    exec_in_background(&fault, "true");
    await_process("^flock /run/storage.lock true");
    assert_eq!(expect(verdict(&fault, Cause::HelperHung, is_docker())).pid, holder);
}

/// kubernetes#104280: the pod's own cgroup is left frozen, with both of its containers. That is one fault.
#[test]
fn a_whole_pod_is_frozen() {
    let fault = Fault::cause("running", "icy");
    let pod = sh(&format!("dirname {}", cgroup("freezer", &fault)));
    let _undo = Undo(format!("echo THAWED >{pod}/freezer.state"));
    sh(&format!("echo FROZEN >{pod}/freezer.state"));
    let report = quick_check();
    let [(name, _, Cause::CgroupFrozen, false)] = &verdicts(&report)[..] else { panic!("{report:#?}") };
    let root = report.findings[0].chain.iter().find(|link| link.root).unwrap();
    assert_eq!((&**name, root.waits_on.clone().unwrap()), ("icy", pod.replace("/sys/fs/cgroup/freezer", "cgroup ")));
}

/// moby#18848: an exec into a memory cgroup that is full, and whose OOM killer is off.
#[test]
fn an_exec_waits_for_memory_that_nothing_frees() {
    create_pod("full", SHORT_GRACE, "resources: {limits: {memory: 32Mi}},");
    let fault = Fault::cause("running", "full");
    let memory = cgroup("memory", &fault);
    let _undo = Undo(format!("echo 0 | tee {memory}{{,/..}}/memory.oom_control"));
    sh(&format!("echo 1 | tee {memory}{{,/..}}/memory.oom_control"));
    exec_in_background(&fault, "awk 'BEGIN { for (s = 1;;) s = s s }'");
    sh(&format!("timeout 60 sh -c 'until grep -q \"under_oom 1\" {memory}/memory.oom_control; do sleep 0.1; done'"));
    exec_in_background(&fault, "true");
    await_process(&format!("bin/runc .* exec .*{}", fault.text("container")));
    let root = expect(verdict(&fault, Cause::HelperHung, is_docker()));
    assert!(root.waits_on.as_ref().is_some_and(|function| function.contains("oom")), "{root:?}");
}

/// containerd#4666: a new network configuration queues behind a hung plugin, and the runtime's status behind that.
#[test]
fn a_hung_plugin_holds_the_networks_lock() {
    let fault = Fault::cause("half-created", "unplugged");
    sh("cp /etc/cni/net.d/lab.conflist /run; cp /run/lab.conflist /etc/cni/net.d");
    assert_eq!(
        fault.truth["pid"],
        sh(&format!("ps -o ppid= {}", expect(verdict(&fault, Cause::CniHung, false)).pid)).parse::<i32>().unwrap()
    );
}

/// kubernetes#63858: containers that are not running swell the list beyond what kubelet accepts.
#[test]
fn dead_containers_swell_the_list() {
    let fault = Fault::cause("running", "swollen");
    // Kubelet would remove them before there were enough.
    let _kubelet = Undo("systemctl kill -s CONT --kill-whom=main kubelet".into());
    let uid = sh("kubectl get pod swollen -o 'jsonpath={.metadata.uid}'");
    let _undo = if is_docker() { swell_docker(&fault, &uid) } else { swell_containerd(&fault) };
    expect(of_node(Cause::ListTooLarge));
}

fn swell_docker(fault: &Fault, uid: &str) -> Undo {
    let labels = serde_json::json!({
        "io.kubernetes.docker.type": "container",
        "io.kubernetes.sandbox.id": fault.text("sandbox"),
        "annotation.padding": "x".repeat(1 << 20),
    });
    put("/run/request", serde_json::json!({"Image": "lab.local/app:1", "Labels": labels}).to_string());
    sh(&format!(
        "for index in $(seq 18); do curl -fsS --unix-socket /run/docker.sock --json @/run/request \
           http://docker/containers/create?name=k8s_padding${{index}}_swollen_default_{uid}_0; done"
    ));
    Undo("docker ps -aqf name=k8s_padding | xargs -r docker rm || true".into())
}

fn swell_containerd(fault: &Fault) -> Undo {
    fn call(method: &str, request: &impl Message) {
        let message = request.encode_to_vec();
        put("/run/request", [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat());
        sh(&format!(
            "curl -s --http2-prior-knowledge --unix-socket /run/containerd/containerd.sock -o /dev/null -D - \
               -H 'content-type: application/grpc' --data-binary @/run/request \
               http://localhost/runtime.v1.RuntimeService/{method} | grep 'grpc-status: 0'"
        ));
    }
    sh("systemctl kill -s STOP --kill-whom=main kubelet");
    for index in 0..6 {
        let config = cri::ContainerConfig {
            metadata: Some(cri::ContainerMetadata { name: format!("padding-{index}"), attempt: 0 }),
            image: Some(cri::ImageSpec { image: "lab.local/app:1".into(), ..Default::default() }),
            annotations: HashMap::from([("padding".into(), "x".repeat(3 << 20))]),
            labels: HashMap::from([("padding".into(), "yes".into())]),
            ..Default::default()
        };
        let metadata = Some(cri::PodSandboxMetadata { name: "swollen".into(), ..Default::default() });
        let sandbox_config = Some(cri::PodSandboxConfig { metadata, ..Default::default() });
        let pod_sandbox_id = fault.text("sandbox").into();
        call("CreateContainer", &cri::CreateContainerRequest { pod_sandbox_id, config: Some(config), sandbox_config });
    }
    Undo(
        r#"for id in $(ctr -n k8s.io containers ls -q labels.padding==yes); do
             printf '\0\0\0\0\x42\x0a\x40%s' $id | curl -s --http2-prior-knowledge --unix-socket /run/containerd/containerd.sock \
               -H 'content-type: application/grpc' --data-binary @- http://localhost/runtime.v1.RuntimeService/RemoveContainer
           done"#
            .into(),
    )
}

/// Azure/AKS#2276: process ids run out. The warning comes while there is still time.
#[test]
fn process_ids_are_nearly_used_up() {
    let pids = "/sys/fs/cgroup/pids/system.slice/containerd.service/pids";
    let _undo = Undo(format!("echo max >{pids}.max"));
    let limit = sh(&format!("echo $(($(cat {pids}.current) * 115 / 100)) | tee {pids}.max"));
    assert!(warning(&quick_check(), "pids").contains(&format!(" of {limit} process ids")));
}

/// containerd/cri#1018: shims keep their old code, and its bugs, after an upgrade.
#[test]
fn a_shim_runs_a_binary_that_was_replaced() {
    let shim = "/usr/bin/containerd-shim-runc-v2";
    sh(&format!("cp {shim} /run/old-shim; mount --bind /run/old-shim {shim}"));
    let upgrade = Undo(format!("umount -l {shim}; rm /run/old-shim"));
    let _pod = Fault::cause("running", "outdated");
    drop(upgrade);
    assert!(warning(&quick_check(), "stale-shims").contains(if is_docker() { "in 2 shims" } else { "in 1 shim" }));
}
