//! `check` and `demo` against the simulated node.

use plegwatch::report::{Cause, Report, Status};
use plegwatch::sim::{Flavour, Order, SECRET, Truth};
use rustix::process::Signal;

use crate::rig::{Rig, plegwatch, printed, report_of, signal};

/// The cause of each finding, whether it blocks PLEG, and its container.
pub fn verdicts(report: &Report) -> Vec<(Cause, bool, Option<&str>)> {
    let findings = report.findings.iter();
    let mut all: Vec<_> =
        findings.map(|it| (it.cause, it.blocks_pleg, it.container.as_ref().map(|it| it.id.as_str()))).collect();
    all.sort();
    all
}

fn names(flavour: Flavour, order: Order, cause: Cause, blocks_pleg: bool) -> (Report, Truth) {
    let mut rig = Rig::start(flavour, 8);
    let truth = rig.order(order);
    let report = rig.check();
    assert_eq!(verdicts(&report), [(cause, blocks_pleg, Some(truth.container.as_str()))], "{report:#?}");
    assert_eq!(report.findings[0].pod.as_ref().unwrap().to_string(), format!("shop/{}", truth.pod));
    assert_eq!(report.status, if blocks_pleg { Status::Stalled } else { Status::Degraded });
    (report, truth)
}

#[test]
fn a_healthy_node_is_healthy_in_every_protocol() {
    for (flavour, runtime) in [
        (Flavour::Docker, "docker"),
        (Flavour::Containerd, "containerd"),
        (Flavour::NewContainerd, "containerd"),
        (Flavour::AlphaCri, "cri"),
    ] {
        let mut rig = Rig::start(flavour, 30);
        let Report { status, node, .. } = rig.check();
        assert_eq!((status, node.runtime.unwrap().as_str(), node.pods), (Status::Healthy, runtime, 30));
        assert!(rig.order(Order::Count).calls > node.containers, "not every container was probed");
    }
}

#[test]
fn a_deadlocked_start_is_named_whether_or_not_a_list_has_it() {
    for (flavour, blocks_pleg) in [(Flavour::Docker, true), (Flavour::Containerd, false)] {
        let (report, truth) = names(flavour, Order::StartHang(3), Cause::PipeDeadlock, blocks_pleg);
        let finding = &report.findings[0];
        assert!(finding.container.as_ref().unwrap().sandbox && finding.decisive);
        let root = finding.chain.iter().find(|link| link.root).unwrap();
        assert_eq!((root.pid, root.command.as_str(), root.wait.as_str()), (truth.pid, "runc init", "pipe write"));
        assert_eq!(report.advisories, []);
    }
}

#[test]
fn a_stopped_shim_blocks_pleg_only_while_its_lock_is_held() {
    names(Flavour::Containerd, Order::ShimStop(1), Cause::ProcessStopped, false);
    names(Flavour::Containerd, Order::Lock(1), Cause::ProcessStopped, true);
    names(Flavour::Docker, Order::Lock(1), Cause::ProcessStopped, true);
}

#[test]
fn a_runc_that_never_returns_is_a_hung_helper() {
    names(Flavour::NewContainerd, Order::RuncHang(2), Cause::HelperHung, true);
}

#[test]
fn a_shim_that_deadlocks_in_itself_is_named_and_its_cause_is_not_guessed() {
    names(Flavour::NewContainerd, Order::ShimDeadlock(2), Cause::Unknown, true);
}

#[test]
fn a_status_that_keeps_failing_blocks_pleg() {
    names(Flavour::AlphaCri, Order::StatusError(2), Cause::Unknown, true);
}

#[test]
fn a_running_task_without_a_process_is_a_lost_exit() {
    names(Flavour::Containerd, Order::LostExit(2), Cause::LostExit, false);
}

#[test]
fn a_shim_without_a_task_is_an_orphan() {
    names(Flavour::Docker, Order::Orphan(2), Cause::OrphanedShim, false);
}

#[test]
fn fifty_stopped_shims_are_all_named() {
    let mut rig = Rig::start(Flavour::Containerd, 60);
    let truths: Vec<_> = (0..50).map(|pod| rig.order(Order::ShimStop(pod))).collect();
    let mut expected: Vec<_> = truths.iter().map(|it| (Cause::ProcessStopped, false, Some(&*it.container))).collect();
    expected.sort();
    assert_eq!(verdicts(&rig.check()), expected);
}

#[test]
fn a_stopped_daemon_is_the_nodes_fault() {
    for flavour in [Flavour::Docker, Flavour::Containerd] {
        let rig = Rig::start(flavour, 8);
        signal(rig.node.pid(), Signal::STOP);
        assert_eq!(verdicts(&rig.check()), [(Cause::ProcessStopped, true, None)]);
    }
}

#[test]
fn a_slow_node_blames_no_container() {
    let mut rig = Rig::start(Flavour::Containerd, 8);
    rig.order(Order::Delay(2500));
    assert_eq!(verdicts(&rig.check()), [(Cause::Overload, false, None)]);
}

#[test]
fn a_list_near_kubelets_limit_is_a_warning_and_one_beyond_it_a_finding() {
    let mut rig = Rig::start(Flavour::Containerd, 10);
    rig.order(Order::Pad(1_500_000));
    let report = rig.check();
    let warning = report.warnings.iter().find(|warning| warning.kind == "list-bytes").unwrap();
    assert!(warning.message.contains("14.3 MiB of the 16 MiB") && report.findings.is_empty(), "{report:#?}");
    // The second is also beyond what plegwatch reads.
    for padding in [1_800_000, 4_000_000] {
        rig.order(Order::Pad(padding));
        assert_eq!(verdicts(&rig.check()), [(Cause::ListTooLarge, true, None)]);
    }
}

#[test]
fn a_runtime_that_lists_nothing_is_not_called_empty() {
    let mut rig = Rig::start(Flavour::Docker, 8);
    rig.order(Order::Garble(Some("nonsense".to_owned())));
    let page = printed(&rig.command(&["check", "--timeout", "1s"]).output().unwrap());
    assert!(page.contains("docker.sock") && !page.contains("0 pods"), "{page}");
}

#[test]
fn the_first_screen_names_the_pod_the_bug_and_its_fix_and_no_secret() {
    let mut rig = Rig::with_runc(Flavour::Docker, 8, "1.0.0-rc93");
    let truth = rig.order(Order::StartHang(3));
    let output = rig.command(&["check"]).output().unwrap();
    let page = printed(&output);
    assert!(page.starts_with("STALLED: PLEG is blocked; pod shop/db-3, pause container"), "{page}");
    for expected in [&truth.container, "fixed in 1.0.0-rc94", "The evidence matches it", "stuck here"] {
        assert!(page.contains(expected), "{expected}\n{page}");
    }
    assert_eq!(page.contains("with 7 pods, root's pipes"), rustix::process::getuid().is_root(), "{page}");
    assert!(String::from_utf8_lossy(&output.stderr).starts_with("Suspect: pod shop/db-3"), "{page}");
    assert!(!page.contains(SECRET) && !page.contains('\x1b'), "{page}");
}

#[test]
fn a_suspect_that_outlasts_the_timeout_is_neither_a_finding_nor_health() {
    let mut rig = Rig::start(Flavour::Docker, 8);
    let truth = rig.order(Order::ShimDeadlock(1));
    std::fs::write(rig.path("config.yaml"), "detection: {hung_after: 1h}").unwrap();
    let report = report_of(rig.command(&["check", "--timeout", "6"]));
    assert_eq!((report.status, report.findings.len()), (Status::Unknown, 0));
    assert_eq!(report.suspects[0].container.as_ref().unwrap().id, truth.container);
}

#[test]
fn a_socket_that_is_not_there_is_plegwatchs_problem_and_has_a_remedy() {
    let directory = tempfile::tempdir().unwrap();
    let missing = directory.path().join("none.sock");
    for (endpoint, cause) in [(missing.to_str().unwrap(), "no such socket"), ("tcp://[::1]:1", "not a Unix socket")] {
        let report = report_of(plegwatch(&["check", "--endpoint", endpoint]));
        let error = report.error.unwrap();
        assert!(error.cause.contains(cause) && error.remedy.contains("--endpoint"), "{error:?}");
        assert_eq!((report.status, report.findings), (Status::Unknown, vec![]));
    }
}

#[test]
fn the_demo_says_that_it_is_simulated_and_finds_the_deadlock() {
    let output = plegwatch(&["demo"]).current_dir("/").output().unwrap();
    let page = printed(&output);
    assert!(output.status.success() && page.starts_with("This is a simulated node"), "{page}");
    for expected in ["pod shop/db-2", "pipe-deadlock", "fixed in 1.0.0-rc94", "healthy again"] {
        assert!(page.contains(expected), "{expected}\n{page}");
    }
}
