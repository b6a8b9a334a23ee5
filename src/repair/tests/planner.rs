use super::*;
use crate::host::{Freeze, Store};
use crate::repair::Order::{Automatic, Person};
use crate::repair::Outcome::{BreakerOpen, Refused, Waiting};

fn changed(mut fault: Diagnosis, change: impl FnOnce(&mut Diagnosis)) -> Diagnosis {
    change(&mut fault);
    fault
}

fn plugin(adding: bool) -> Diagnosis {
    let fault = hung_helper(Cause::CniHung, Job::Cni { adding, network_namespace: String::new() }, 60);
    changed(fault, |fault| fault.finding.half_created = adding)
}

fn frozen() -> Diagnosis {
    changed(stopped_shim(), |fault| {
        fault.workload[0].wait = Wait::Frozen(Freeze { cgroup: "/pod".into(), control: "freezer.state".into() });
        fault.stuck = Some(fault.workload[0].clone());
        (fault.finding.cause, fault.finding.blocks_pleg) = (Cause::CgroupFrozen, false);
    })
}

fn orphan() -> Diagnosis {
    changed(silent_shim(), |fault| {
        (fault.finding.cause, fault.finding.half_created, fault.workload) = (Cause::OrphanedShim, true, Vec::new());
    })
}

#[test]
fn decisive_evidence_is_acted_on_at_once_even_before_it_blocks_pleg() {
    let deadlock = hung_helper(Cause::PipeDeadlock, Job::Runtime("start"), 1);
    for (fault, step) in [(stopped_shim(), Step::Resume), (deadlock, Step::EndHelper)] {
        assert_eq!(
            Node::with_every_step().step(&changed(fault, |fault| fault.finding.blocks_pleg = false)),
            Some(step)
        );
    }
}

#[test]
fn other_evidence_needs_a_blocked_pleg_and_a_minute_without_progress_or_a_person() {
    let (node, idle) =
        (Node::with_every_step(), |seconds| hung_helper(Cause::HelperHung, Job::Runtime("kill"), seconds));
    assert_eq!([0, 59, 60].map(|seconds| node.step(&idle(seconds))), [None, None, Some(Step::EndHelper)]);
    let harmless = changed(idle(600), |fault| fault.finding.blocks_pleg = false);
    node.assert_holds(
        &harmless,
        Automatic,
        Waiting,
        "kubectl annotate --overwrite node worker-3 plegwatch.io/approve=first",
    );
    assert_eq!(node.decide(&harmless, Person(None)).unwrap().step(), Step::EndHelper);
}

#[test]
fn containerd_sees_runc_start_fail_and_docker_does_not() {
    let ended = |is_docker| {
        let fault = hung_helper(Cause::PipeDeadlock, Job::Runtime("start"), 1);
        match (Node { is_docker, ..Node::new() }).decide(&fault, Automatic).unwrap() {
            Action::EndHelper { first, last, .. } => (first.iter().map(|it| it.pid).collect(), last.map(|it| it.pid)),
            other => panic!("{other}"),
        }
    };
    assert_eq!([ended(false), ended(true)], [(vec![HELPER, HELPER + 1], None), (vec![HELPER + 1], Some(HELPER))]);
}

#[test]
fn steps_beyond_the_second_and_plugins_each_have_a_switch_that_binds_a_person_too() {
    let mut node = Node::new();
    assert_eq!(node.step(&plugin(false)), Some(Step::EndHelper));
    node.settings.end_cni = false;
    for (fault, key) in [
        (plugin(false), "end_cni"),
        (silent_shim(), "restart_pod"),
        (hung_daemon(), "restart_runtime"),
        (hung_daemon(), "hand_over"),
    ] {
        node.assert_holds(&fault, Person(None), Refused, key);
    }
}

#[test]
fn a_fault_that_outlives_each_step_climbs_the_ladder_once() {
    let (mut node, fault) = (Node::with_every_step(), hung_helper(Cause::HelperHung, Job::Runtime("update"), 60));
    let steps = [1, 3, 100, 200, 900, 0].map(|then| node.act(&fault, then));
    assert_eq!(steps, [Some(Step::EndHelper), None, Some(Step::RestartPod), None, Some(Step::HandOver), None]);
}

#[test]
fn a_second_stuck_helper_is_ended_before_its_pod_is_restarted() {
    let (mut node, first) = (Node::with_every_step(), hung_helper(Cause::HelperHung, Job::Runtime("exec"), 60));
    let second = changed(first.clone(), |fault| {
        fault.helpers[0].1.pid = 77;
        fault.stuck = Some(fault.helpers[0].1.clone());
    });
    assert_eq!([node.act(&first, 20), node.act(&second, 20)], [Some(Step::EndHelper); 2]);
}

#[test]
fn nobody_can_order_a_step_against_a_veto() {
    let node = Node::with_every_step();
    for (fault, words) in [
        (
            changed(stopped_shim(), |fault| fault.finding.pod.as_mut().unwrap().namespace = "kube-system".into()),
            "protected",
        ),
        (changed(stopped_shim(), |fault| fault.opted_out = true), "opted out"),
        (changed(stopped_shim(), |fault| fault.foreign = true), "not kubelet's"),
        (changed(stopped_shim(), |fault| fault.stuck.as_mut().unwrap().traced = true), "debugger"),
        (changed(frozen(), |fault| fault.excusable = true), "pause"),
        (hung_helper(Cause::HelperHung, Job::Runtime("checkpoint"), 600), "checkpoint"),
    ] {
        for order in [Automatic, Person(None), Person(Some(Step::RestartPod)), Person(Some(Step::HandOver))] {
            node.assert_holds(&fault, order, Refused, words);
        }
    }
}

#[test]
fn kubelet_and_workloads_are_never_signalled() {
    for role in [Role::Kubelet, Role::Workload] {
        let fault = changed(stopped_shim(), |fault| fault.stuck.as_mut().unwrap().role = role);
        Node::new().assert_holds(&fault, Person(None), Refused, "never signalled");
    }
    let fault = changed(hung_daemon(), |fault| fault.daemon.as_mut().unwrap().role = Role::Kubelet);
    Node::with_every_step().assert_holds(&fault, Person(Some(Step::RestartRuntime)), Refused, "never restarted");
}

#[test]
fn a_pause_stops_the_agent_and_not_a_person_and_a_pods_current_wish_beats_its_first() {
    let (mut node, fault) = (Node::new(), changed(stopped_shim(), |fault| fault.opted_out = true));
    node.control.pods.insert(fault.finding.pod.clone().unwrap(), false);
    node.control.cluster_paused = true;
    node.assert_holds(&fault, Automatic, Refused, "paused on every node");
    assert!(node.decide(&fault, Person(None)).is_ok());
}

#[test]
fn a_cgroup_is_thawed_only_if_the_runtime_did_not_pause_it_and_a_call_waits() {
    let node = Node::new();
    node.assert_holds(&frozen(), Automatic, Waiting, "no call waits");
    let deleted = changed(frozen(), |fault| fault.workload[0].dying = true);
    assert_eq!(node.step(&deleted), Some(Step::Thaw));
    node.assert_holds(&changed(deleted, |fault| fault.paused = true), Person(None), Refused, "has paused it");
}

#[test]
fn a_pod_is_not_restarted_if_it_could_live_on_or_in_vain_or_if_it_is_plegwatchs_own() {
    let mut node = Node::with_every_step();
    assert_eq!(node.step(&silent_shim()), Some(Step::RestartPod));
    let reader = process(31, Role::Workload, "cat", Wait::Storage(Store::Fuse, None));
    for (fault, words) in [
        (changed(silent_shim(), |fault| fault.workload[0].children.push(reader)), "cat (pid 31) cannot be killed"),
        (changed(silent_shim(), |fault| fault.workload[0].state = 'D'), "second writer"),
        (changed(silent_shim(), |fault| fault.workload[0].dying = true), "second writer"),
        (changed(silent_shim(), |fault| fault.workload[0].pid = 99), "own pod"),
        (changed(silent_shim(), |fault| fault.silent_shims = false), "its shim answers"),
        (changed(silent_shim(), |fault| fault.shim.as_mut().unwrap().name = "conmon".into()), "only containerd"),
    ] {
        node.assert_holds(&fault, Person(Some(Step::RestartPod)), Refused, words);
    }
    node.own_pod = Some("shop/db-2");
    node.assert_holds(&silent_shim(), Person(Some(Step::RestartPod)), Refused, "own pod");
}

#[test]
fn the_runtime_is_restarted_only_for_its_own_fault_and_never_with_a_silent_shim() {
    let (mut node, order) = (Node::with_every_step(), Person(Some(Step::RestartRuntime)));
    assert_eq!(node.step(&hung_daemon()), Some(Step::RestartRuntime));
    node.assert_holds(&silent_shim(), order, Refused, "does not fit");
    node.assert_holds(&changed(hung_daemon(), |fault| fault.silent_shims = true), order, Refused, "silent");
    node.has_stuck_containers = true;
    node.assert_holds(&hung_daemon(), order, Refused, "silent");
}

#[test]
fn a_leftover_is_released_on_request_once_nothing_owns_it_or_runs_in_it() {
    let (node, release) = (Node::new(), Person(Some(Step::Release)));
    for order in [Automatic, Person(None)] {
        node.assert_holds(&orphan(), order, Waiting, "plegwatch repair --release");
    }
    let nameless = changed(orphan(), |fault| {
        (fault.foreign, fault.finding.pod) = (true, None);
        fault.finding.container.as_mut().unwrap().name.clear();
    });
    let steps = [orphan(), nameless, plugin(true)].map(|fault| node.decide(&fault, release).unwrap().step());
    assert_eq!(steps, [Step::Release, Step::Release, Step::EndHelper]);
    node.assert_holds(&plugin(false), release, Refused, "does not fit");
    node.assert_holds(
        &changed(orphan(), |fault| fault.workload = silent_shim().workload),
        release,
        Refused,
        "still runs",
    );
}

#[test]
fn an_approval_is_good_for_one_finding_and_each_step_once_and_only_where_enabled() {
    let (mut node, mut fault) = (Node::with_every_step(), hung_helper(Cause::HelperHung, Job::Runtime("exec"), 20));
    node.control.approved = Some("first".into());
    assert_eq!(node.step(&changed(fault.clone(), |fault| fault.finding.id = "second".into())), None);
    assert_eq!(Node { control: node.control.clone(), ..Node::new() }.step(&fault), None);
    assert_eq!(node.act(&fault, 20), Some(Step::EndHelper));
    fault.helpers[0].1.pid = 77;
    fault.stuck = Some(fault.helpers[0].1.clone());
    assert_eq!(node.step(&fault), None);
}

#[test]
fn a_fault_that_keeps_coming_back_opens_the_breaker_until_the_command_in_its_message_is_run() {
    let again = |round: usize| changed(stopped_shim(), |fault| fault.finding.id = round.to_string());
    let mut node = Node::with_every_step();
    for rounds in [0..4, 4..8] {
        assert_eq!(rounds.filter_map(|round| node.act(&again(round), 600)).count(), 3);
        node.assert_holds(&again(99), Automatic, BreakerOpen, "The lasting fix: Upgrade runc.");
        let reason = node.decide(&again(99), Automatic).unwrap_err().remove(0).reason;
        node.ledger.apply_reset(Some(&reason.split_once("plegwatch.io/reset-breaker=").unwrap().1.to_owned()));
    }
}

#[test]
fn a_fault_that_strikes_another_pod_each_time_opens_the_breaker_too() {
    let on_pod = |pod: usize| {
        changed(stopped_shim(), |fault| {
            (fault.finding.id, fault.finding.pod.as_mut().unwrap().uid) = (pod.to_string(), pod.to_string())
        })
    };
    let mut node = Node::new();
    assert_eq!((0..20).filter_map(|pod| node.act(&on_pod(pod), 1800)).count(), 12);
    node.assert_holds(&on_pod(99), Automatic, BreakerOpen, "12 times in a day");
}
