//! `run` and `status` against the simulated node, and what the agent must survive.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use plegwatch::report::{Cause, Report, Status};
use plegwatch::sim::{Flavour, Node, Order, SECRET};
use rustix::process::Signal;

use crate::check::verdicts;
use crate::rig::{Agent, PROGRAM, Rig, eventually, plegwatch, printed, report_of, signal};

/// Longer than it takes the rig's agent to call anything hung or down.
const LONG: Duration = Duration::from_secs(7);

#[test]
fn a_hang_is_found_served_logged_without_a_secret_and_cleared() {
    let mut rig = Rig::start(Flavour::Docker, 8);
    let agent = rig.agent();
    let truth = rig.order(Order::StartHang(5));
    assert_eq!(verdicts(&agent.finding()), [(Cause::PipeDeadlock, true, Some(&*truth.container))]);
    assert!(agent.get("/healthz").starts_with("HTTP/1.0 200"));
    eventually("the alarm in the log", || (agent.alarms() > 0).then_some(()));
    let shown = [agent.get("/status"), agent.get("/metrics"), agent.log()];
    assert!(shown.iter().all(|text| text.contains("db-5") && !text.contains(SECRET)), "{shown:#?}");

    rig.order(Order::Release(5));
    agent.healthy();
    eventually("the recovery in the log", || agent.log().contains("has recovered").then_some(()));
    assert_eq!(agent.alarms(), 1);
}

#[test]
fn a_hung_container_holds_one_call_and_its_shim_is_asked_ever_more_rarely() {
    let mut rig = Rig::start(Flavour::Docker, 8);
    let agent = rig.agent();
    rig.order(Order::ShimDeadlock(1));
    agent.finding();
    sleep(LONG);
    let truth = rig.order(Order::Count);
    assert!(truth.parked == 1 && truth.silent_probes <= 5, "{truth:?}");
}

#[test]
fn sigterm_ends_it_cleanly_while_calls_hang() {
    let mut rig = Rig::start(Flavour::Containerd, 8);
    let mut agent = rig.agent();
    rig.order(Order::Lock(1));
    agent.finding();
    signal(agent.child.id(), Signal::TERM);
    assert_eq!(agent.child.wait().unwrap().code(), Some(0));
    assert!(agent.log().contains("stopping"));
}

#[test]
fn time_that_it_spent_stopped_counts_against_no_one() {
    let mut rig = Rig::start(Flavour::Containerd, 8);
    rig.order(Order::Delay(600));
    let agent = rig.agent();
    agent.until("a call in flight", |report| report.calls.iter().any(|call| call.in_flight > 0));
    signal(agent.child.id(), Signal::STOP);
    sleep(LONG);
    signal(agent.child.id(), Signal::CONT);
    sleep(Duration::from_secs(2));
    agent.healthy();
    assert_eq!(agent.alarms(), 0);
}

#[test]
fn a_runtime_that_goes_is_first_unknown_then_down_and_is_found_on_its_new_socket() {
    for flavour in [Flavour::Docker, Flavour::Containerd] {
        let mut rig = Rig::start(flavour, 8);
        let agent = rig.agent();
        signal(rig.node.pid(), Signal::KILL);
        assert_eq!(verdicts(&agent.finding()), [(Cause::RuntimeDown, true, None)]);
        assert!(agent.log().contains("it may be restarting"));
        rig.node = Node::start(PROGRAM.as_ref(), rig.directory.path(), flavour, 3, "1.1.5").unwrap();
        agent.until("the new pods", |report| report.status == Status::Healthy && report.node.pods == 3);
    }
}

#[test]
fn a_runtime_that_starts_late_is_found_and_was_never_called_down() {
    let Rig { node, directory } = Rig::start(Flavour::Containerd, 0);
    let mut run = plegwatch(&["run", "--state-dir", directory.path().to_str().unwrap()]);
    run.arg("--endpoint").arg(&node.endpoint);
    drop(node);
    let agent = Agent::spawn(run, &directory.path().join("log"));
    agent.until("that it cannot look", |report| report.error.is_some() && report.complete);
    let _node = Node::start(PROGRAM.as_ref(), directory.path(), Flavour::Containerd, 3, "1.1.5").unwrap();
    assert_eq!((agent.healthy().node.pods, agent.alarms()), (3, 0));
}

#[test]
fn garbage_and_half_a_body_are_neither_health_nor_a_containers_fault() {
    let whole = |body: &str| format!("HTTP/1.1 200 OK\r\napi-version: 1.40\r\ncontent-length: 24\r\n\r\n{body}");
    let mut rig = Rig::start(Flavour::Docker, 8);
    let agent = rig.agent();
    for garbage in ["\0\x7fnonsense".to_owned(), whole(&format!("[{{\"Id\":\"{SECRET}")), whole("[{")] {
        rig.order(Order::Garble(Some(garbage)));
        let report = agent.until("doubt", |report| report.status != Status::Healthy);
        assert!(report.findings.iter().chain(&report.suspects).all(|it| it.container.is_none()), "{report:#?}");
        rig.order(Order::Garble(None));
        agent.healthy();
    }
    assert!(!agent.log().contains(SECRET));
}

#[test]
fn a_reply_beyond_the_limit_is_refused_by_name() {
    let mut rig = Rig::start(Flavour::Docker, 8);
    let agent = rig.agent();
    rig.order(Order::Pad(2_000_000));
    let error = agent.until("a refusal", |report| report.error.is_some()).error.unwrap();
    assert!(error.cause.contains("too large") && error.remedy.contains("24 MiB"), "{error:?}");
    rig.order(Order::Pad(0));
    agent.healthy();
}

#[test]
fn a_state_directory_that_cannot_be_written_stops_nothing() {
    let mut rig = Rig::start(Flavour::Docker, 8);
    std::fs::write(rig.path("state"), "a file is in the way").unwrap();
    let agent = rig.agent();
    rig.order(Order::Lock(1));
    assert_eq!(agent.finding().findings[0].cause, Cause::ProcessStopped);
}

#[test]
fn a_watch_into_a_pipe_prints_a_line_for_each_change() {
    let mut rig = Rig::start(Flavour::Docker, 8);
    let agent = rig.agent();
    let mut command = plegwatch(&["status", "--watch", "-o", "json", "--listen", &agent.address]);
    let mut watch = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut next = || serde_json::from_str::<Report>(&lines.next().unwrap().unwrap()).unwrap().status;
    assert_eq!(next(), Status::Healthy);
    rig.order(Order::Lock(1));
    assert_eq!(next(), Status::Stalled);
    signal(watch.id(), Signal::INT);
    assert_eq!(watch.wait().unwrap().code(), Some(1));
}

#[test]
fn a_taken_port_and_a_silent_agent_are_errors_that_name_the_address() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (rig, address) = (Rig::start(Flavour::Docker, 1), listener.local_addr().unwrap().to_string());
    let run = rig.command(&["run", "--listen", &address]).output().unwrap();
    assert!(run.status.code() == Some(2) && printed(&run).contains(&format!("cannot listen on {address}")), "{run:?}");
    let error = report_of(plegwatch(&["status", "--listen", &address])).error.unwrap();
    assert!(error.cause.starts_with(&format!("no agent answers on {address}")), "{error:?}");
}
