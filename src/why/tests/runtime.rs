use super::*;
use crate::report::problem::{self, Problem};
use crate::report::{Cause, ContainerRef, Finding, PodRef};

fn finding(pod: &str, uid: &str, cause: Cause, blocks_pleg: bool) -> Finding {
    Finding {
        cause,
        blocks_pleg,
        half_created: cause == Cause::OrphanedShim,
        container: Some(ContainerRef { id: "3f2a9c01d4e7".into(), name: "app".into(), sandbox: false }),
        pod: Some(PodRef { namespace: "shop".into(), name: pod.into(), uid: uid.into() }),
        summary: "It is stuck.".into(),
        advice: "Resume it.".into(),
        ..Finding::default()
    }
}

fn report(findings: &[Finding]) -> Report {
    Report { findings: findings.to_vec(), ..clean_report() }
}

/// The node as seen from elsewhere, with the conditions and events of an agent that has this report.
fn remote(report: &Report, prefix: &str, heard: i64) -> Machine {
    let conditions = Problem::ALL.map(|problem| {
        let verdict = problem.verdict(report).unwrap();
        json!({"type": format!("{prefix}{}", problem.name()), "status": "any", "reason": verdict.reason,
               "message": format!("plegwatch: {}", verdict.message), "lastHeartbeatTime": ago(heard)})
    });
    let announce =
        |it: &Finding| event(9, if it.blocks_pleg { "PLEGStalled" } else { "ContainerHung" }, &problem::diagnosis(it));
    let machine = machine_with(|node| node["status"]["conditions"].as_array_mut().unwrap().extend(conditions));
    Machine { events: report.findings.iter().map(announce).collect(), ..machine }
}

fn everywhere(findings: &[Finding]) -> [Machine; 3] {
    let report = report(findings);
    [remote(&report, "", 9), remote(&report, "Renamed", 9), watched(report)]
}

#[test]
fn a_victim_of_a_stall_is_given_the_culprit() {
    for machine in everywhere(&[finding("web-1", "u2", Cause::ProcessStopped, true)]) {
        for case in [creating(), ready()] {
            let answer = ask(&case, &machine);
            assert_says(
                &answer,
                Verdict::Runtime,
                &["pod shop/web-1", "process-stopped", "only its victim", "Resume it."],
            );
            assert_eq!(answer.runtime_at_fault, Some(true));
        }
        let finished = ask(&case(completed("Succeeded")), &machine);
        assert_eq!((finished.verdict, finished.runtime_at_fault), (Verdict::Healthy, None));
    }
}

#[test]
fn a_hang_that_blocks_nothing_concerns_only_its_own_pod() {
    let other = finding("web-1", "u2", Cause::CgroupFrozen, false);
    for machine in everywhere(std::slice::from_ref(&other)) {
        let answer = ask(&ready(), &machine);
        assert_eq!((answer.verdict, answer.runtime_at_fault), (Verdict::Healthy, Some(false)));
        assert_eq!(decide::node(&machine, &[], now()).verdict, Verdict::Runtime);
    }
    for machine in everywhere(&[other, finding("db-0", "u1", Cause::OrphanedShim, false)]) {
        assert_says(&ask(&creating(), &machine), Verdict::HalfCreated, &["shop/db-0", "Resume it.", "by hand"]);
    }
}

#[test]
fn what_an_earlier_pod_of_the_same_name_left_is_not_this_pods() {
    let machine = watched(report(&[finding("db-0", "earlier", Cause::OrphanedShim, false)]));
    assert_eq!(ask(&ready(), &machine).verdict, Verdict::Healthy);
}

#[test]
fn the_runtime_is_cleared_only_by_a_recent_and_complete_look() {
    let at_fault = |machine: Machine| ask(&ready(), &machine).runtime_at_fault;
    for machine in everywhere(&[]) {
        assert_eq!(at_fault(machine), Some(false));
    }
    let obstacle = crate::report::Obstacle { cause: "denied".into(), remedy: "be root".into() };
    let blind = Report { error: Some(obstacle), status: Status::Unknown, ..clean_report() };
    let suspects = vec![finding("web-1", "u2", Cause::Unknown, true)];
    for machine in [
        machine(),
        remote(&clean_report(), "", 3600),
        remote(&blind, "", 9),
        Machine {
            heartbeat: Some(ago(90)),
            reach: Reach::Failed("timeout".into()),
            ..remote(&clean_report(), "", 200)
        },
        watched(blind),
        watched(Report { complete: false, ..clean_report() }),
        watched(Report { suspects, ..clean_report() }),
    ] {
        assert_eq!(at_fault(machine), None);
    }
}

#[test]
fn a_short_pass_names_a_decisive_suspect_and_calls_nothing_healthy_beside_another() {
    let verdict = |decisive| {
        let suspects = vec![Finding { decisive, ..finding("web-1", "u2", Cause::ProcessStopped, true) }];
        ask(&ready(), &watched(Report { suspects, complete: false, ..clean_report() })).verdict
    };
    assert_eq!((verdict(true), verdict(false)), (Verdict::Runtime, Verdict::Unknown));
}
