//! Goroutine dumps of the real daemons and shim, from inside each install's sandbox.

use crate::install::{DaemonSet, Package};
use crate::lab::{self, Fault, eventually, is_docker, report_until, sh};

const SETTINGS: &str = "{incidents: {goroutine_dumps: true}}";

fn assert_dumps_arrive_and_harm_nothing() {
    let processes = || sh("pgrep -x 'containerd|dockerd|containerd-shim|pause' || true");
    let (before, start) = (processes(), sh("date +%s"));
    let fault = Fault::cause("start-hang", "dump-victim");

    let incident = eventually("a dump", || {
        let all = lab::json("plegwatch incidents -o json");
        all.get(0).filter(|incident| incident["timeline"].to_string().contains("GoroutineDump")).cloned()
    });
    let timeline = incident["timeline"].to_string();
    let programs: Vec<_> = incident["dumps"].as_array().unwrap().iter().map(|dump| &dump["program"]).collect();
    assert_eq!(programs, if is_docker() { &["dockerd", "containerd"][..] } else { &["containerd"] }, "{timeline}");
    assert!(timeline.contains("asked to write its stacks") && !timeline.contains("no dump"), "{timeline}");
    let is_from_a_shim = |line: &str| line.contains("goroutine stack dump") && line.contains("runtime/v2/shim");
    let log = || sh(&format!("journalctl -a -o cat --since @{start}"));
    eventually("the shim's stacks in the log", || log().lines().any(is_from_a_shim).then_some(()));
    assert_eq!(sh("find /tmp /run/docker* -maxdepth 1 -name '*stacks*' || true"), "");
    let shim = incident["finding"]["chain"].as_array().unwrap().iter().find(|link| link["role"] == "shim").unwrap();
    sh(&format!("kill -0 {}", shim["pid"]));

    drop(fault);
    report_until("health", |report| report["status"] == "healthy");
    let after = processes();
    assert!(before.lines().all(|pid| after.lines().any(|other| other == pid)), "{before}\n\n{after}");
}

#[test]
#[ignore = "long"]
fn from_the_package() {
    let _installed = Package::install(SETTINGS);
    assert_dumps_arrive_and_harm_nothing();
}

#[test]
#[ignore = "long"]
fn from_the_chart() {
    let _installed = DaemonSet::install(&format!("config: {SETTINGS}"));
    assert_dumps_arrive_and_harm_nothing();
}
