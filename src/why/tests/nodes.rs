use super::*;
use crate::why::facts::Listener;

fn with_ready(status: &str, changed: i64, message: &str) -> Machine {
    let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": ago(changed), "message": message});
    machine_with(|node| node["status"]["conditions"][0] = ready)
}

fn failing(machine: Machine, error: &str) -> Machine {
    Machine { reach: Reach::Failed(format!("error trying to reach service: {error}")), ..machine }
}

fn listening(machine: Machine, address: &str, bound: &[&str]) -> Machine {
    let bound = bound.iter().map(|address| address.parse().unwrap()).collect();
    Machine { listener: Some(Listener { addresses: vec![address.parse().unwrap()], bound }), ..machine }
}

#[test]
fn the_ways_of_being_unreachable_are_told_apart() {
    let no_route = |machine| failing(machine, "dial tcp 10.0.0.4:10250: connect: no route to host");
    let refused = |machine| failing(machine, "dial tcp 10.0.0.4:10250: connect: connection refused");
    let silent = || with_ready("Unknown", 60, "Kubelet stopped posting node status.");
    for (machine, phrase) in [
        (no_route(machine()), "is blocked"),
        (failing(machine(), "No agent available"), "is blocked"),
        (listening(refused(machine()), "10.0.0.4", &["::"]), "is blocked"),
        (refused(silent()), "not listening"),
        (listening(no_route(machine()), "10.0.0.4", &["127.0.0.1"]), "not listening"),
        (listening(no_route(machine()), "10.0.0.9", &["::"]), "no interface"),
        (failing(machine(), "dial tcp 10.0.0.9:10250: i/o timeout"), "resolves to 10.0.0.9"),
        (Machine { address_taken_by: Some("n2".into()), ..no_route(silent()) }, "n2 has the same address"),
        (no_route(silent()), "neither reports nor answers"),
        (Machine { heartbeat: Some(ago(45)), ..no_route(machine()) }, "neither reports nor answers"),
        (Machine { registration: Registration::Absent, ..machine() }, "no longer has it"),
        (failing(machine(), "remote error: tls: internal error"), "get csr"),
        (silent(), "stopped reporting"),
    ] {
        for case in [creating(), ready()] {
            assert_says(&ask(&case, &machine), Verdict::KubeletUnreachable, &[phrase]);
        }
    }
}

#[test]
fn a_wrong_clock_alone_makes_no_node_unreachable() {
    assert_eq!(ask(&ready(), &Machine { heartbeat: Some(ago(9000)), ..machine() }).verdict, Verdict::Healthy);
}

#[test]
fn a_pods_own_cause_comes_before_a_blocked_port_and_after_a_dead_node() {
    let case = with_events(creating(), &[event(1, "FailedMount", r#"secret "tls" not found"#)]);
    assert_says(&ask(&case, &failing(machine(), "timeout")), Verdict::Volume, &["Also (kubelet-unreachable)"]);
    assert_says(&ask(&case, &with_ready("Unknown", 60, "")), Verdict::KubeletUnreachable, &["Also (volume)"]);
}

#[test]
fn a_node_that_was_never_ready_says_what_it_lacks_and_one_that_was_does_not() {
    let message = "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady";
    let never = with_ready("False", 86400, message);
    assert_says(&decide::node(&never, &[], now()), Verdict::NodeNeverReady, &["lacks a pod network"]);
    assert_eq!(ask(&creating(), &never).verdict, Verdict::NodeNeverReady);
    let briefly = Machine { events: vec![event(86399, "NodeReady", "")], ..never };
    for machine in [briefly, with_ready("False", 600, message)] {
        assert_says(&decide::node(&machine, &[], now()), Verdict::Unknown, &["NetworkPluginNotReady"]);
    }
}

#[test]
fn a_machine_that_never_registered_is_said_to_be_out_of_reach() {
    let absent = Machine { registration: Registration::Absent, ..machine() };
    assert_says(&decide::node(&absent, &[], now()), Verdict::Unknown, &["beyond a node agent"]);
}

#[test]
fn kubelets_word_on_pleg_counts_without_an_agent_but_not_while_it_starts() {
    let stalled = with_ready("False", 5, "PLEG is not healthy: pleg was last seen active 3m5s ago; threshold is 3m0s");
    assert_says(&ask(&creating(), &stalled), Verdict::Runtime, &["plegwatch check"]);
    let starting = with_ready("False", 5, "PLEG is not healthy: pleg has yet to be successful");
    assert_eq!(ask(&creating(), &starting).runtime_at_fault, None);
}
