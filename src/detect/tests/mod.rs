//! What counts as stuck, with the default settings.

mod node;

use std::collections::BTreeSet;
use std::time::Duration;

use node::{Node, id, process};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::host::{Freeze, Job, Process, Store, Wait};
use crate::report::{Cause, Role, Status};
use crate::runtime::{Call, CallKind, Reply, State};

const ASLEEP: Wait = Wait::Idle("futex");
const NEVER: Duration = Duration::MAX;

fn frozen() -> Wait {
    Wait::Frozen(Freeze { cgroup: "/pod".to_owned(), control: "/pod/freezer.state".into() })
}

/// How many seconds after now the first alarm comes, if it does within two minutes.
fn seconds_to_alarm(node: &mut Node) -> Option<u64> {
    let start = node.now;
    node.run(120);
    node.alarms.first().map(|(.., time)| (*time - start).as_secs())
}

#[test]
fn a_quiet_node_has_each_container_probed_once_a_minute() {
    let mut node = Node::new(10);
    node.run(170);
    for (kind, sandbox) in
        [(CallKind::SandboxStatus, true), (CallKind::ContainerStatus, false), (CallKind::ShimState, false)]
    {
        let call = Call::on(kind, &id(7, sandbox));
        assert_eq!(node.made.iter().filter(|(made, _)| *made == call).count(), 3, "{kind:?}");
    }
    assert_eq!(node.report.status, Status::Healthy);
}

#[test]
fn decisive_evidence_needs_no_patience_unless_a_tracer_may_explain_it() {
    for (traced, range) in [(false, 1..5), (true, 15..20)] {
        let mut node = Node::new(3);
        node.scene(1).shim = Some(Process { traced, ..process(50, Role::Shim, Wait::Stopped) });
        assert!(range.contains(&seconds_to_alarm(&mut node).unwrap()), "{:?}", node.alarms);
        assert_eq!(
            (node.causes(), node.report.findings[0].decisive),
            (vec![(Cause::ProcessStopped, Some("db-1"))], !traced)
        );
    }
}

#[test]
fn a_stop_that_one_look_saw_is_nothing() {
    let mut node = Node::new(3);
    node.scene(1).shim = Some(process(50, Role::Shim, Wait::Stopped));
    while node.report.suspects.is_empty() {
        node.run_for(Duration::from_millis(100));
    }
    node.scan.scenes.clear();
    assert_eq!(seconds_to_alarm(&mut node), None);
}

#[test]
fn a_freeze_counts_only_if_the_runtime_calls_the_container_running() {
    for (task, causes) in [(State::Paused, vec![]), (State::Running, vec![(Cause::CgroupFrozen, Some("db-1"))])] {
        let mut node = Node::new(3);
        node.task = Box::new(move |_| Reply::Task { state: task, pid: 9 });
        node.scene(1).workload.push(process(60, Role::Workload, frozen()));
        node.run(60);
        assert_eq!(node.causes(), causes);
    }
}

#[test]
fn a_helper_has_fifteen_seconds_and_a_plugin_sixty() {
    let plugin = Job::Cni { adding: true, network_namespace: String::new() };
    for (job, cause, range) in [(Job::Runtime("kill"), Cause::HelperHung, 15..19), (plugin, Cause::CniHung, 60..64)] {
        let mut node = Node::new(3);
        node.add_helper(2, job, ASLEEP);
        assert!(range.contains(&seconds_to_alarm(&mut node).unwrap()), "{:?}", node.alarms);
        assert_eq!(node.causes(), [(cause, Some("db-2"))]);
    }
}

#[test]
fn a_step_of_the_clock_neither_hastens_a_finding_nor_makes_it_anew() {
    let mut node = Node::new(5);
    node.add_helper(1, Job::Runtime("kill"), ASLEEP);
    for (hours, seconds, alarms) in [(24, 5, 0), (-48, 15, 1), (72, 5, 1), (-24, 5, 1)] {
        node.epoch += jiff::SignedDuration::from_hours(hours);
        node.run(seconds);
        assert_eq!((node.alarms.len(), node.report.findings.len()), (alarms, alarms));
    }
}

#[test]
fn a_new_container_that_hangs_is_named_in_time_though_lists_are_costly() {
    let mut node = Node::new(5);
    node.latency = Box::new(|call| Duration::from_millis(if call.kind.is_list() { 600 } else { 0 }));
    node.run(17);
    node.pods += 1;
    node.add_helper(5, Job::Runtime("start"), Wait::PipeDeadlock("pipe:[1]".to_owned()));
    assert!(seconds_to_alarm(&mut node) < Some(5));
    assert_eq!(node.causes(), [(Cause::PipeDeadlock, Some("db-5"))]);
}

#[test]
fn a_thread_that_stays_in_one_uninterruptible_sleep_is_stuck_however_busy_the_others_are() {
    for (wakes, alarms) in [(0, 1), (1, 0)] {
        let mut node = Node::new(5);
        node.add_helper(1, Job::Runtime("exec"), Wait::Kernel("mem_cgroup_oom_synchronize".to_owned()));
        for second in 0..20 {
            let helper = &mut node.scene(1).helpers[0].process;
            (helper.cpu, helper.sleeps) = (Duration::from_secs(second), Some(wakes * second));
            node.run(1);
        }
        assert_eq!(node.alarms.len(), alarms);
    }
}

#[test]
fn a_daemon_that_is_stopped_again_and_again_leaves_no_overload_behind() {
    let mut node = Node::new(5);
    for _ in 0..6 {
        node.scan.daemons = vec![process(2, Role::Daemon, Wait::Stopped)];
        node.latency = Box::new(|_| NEVER);
        node.run(6);
        node.latency = Box::new(|_| Duration::ZERO);
        node.scan.daemons.clear();
        node.run_for(Duration::from_millis(1500));
    }
    node.run(30);
    assert!(node.causes().iter().all(|(cause, _)| *cause == Cause::ProcessStopped), "{:?}", node.causes());
    assert_eq!(node.report.status, Status::Healthy);
}

#[test]
fn age_alone_is_no_finding() {
    let mut node = Node::new(3);
    node.add_helper(0, Job::Init, Wait::Idle("fifo open"));
    node.add_helper(1, Job::Runtime("checkpoint"), ASLEEP);
    node.scene(2).workload.push(process(60, Role::Workload, Wait::Storage(Store::Network, None)));
    node.scene(2).workload.push(process(61, Role::Workload, Wait::Stopped));
    for _ in 0..30 {
        node.scene(1).helpers[0].process.cpu += Duration::from_secs(1);
        node.run(5);
    }
    assert_eq!(node.alarms, []);
}

#[test]
fn a_process_that_outlives_its_sigkill_is_a_finding_with_what_it_waits_on() {
    let mut node = Node::new(3);
    let wait = Wait::Storage(Store::Network, Some("/data (nfs4 from files:/a)".to_owned()));
    node.scene(2).workload.push(Process { dying: true, ..process(60, Role::Workload, wait) });
    node.run(30);
    assert_eq!(node.causes(), [(Cause::StorageWait, Some("db-2"))]);
    assert!(node.report.findings[0].summary.ends_with("waits on /data (nfs4 from files:/a)"));
}

#[test]
fn when_every_status_hangs_the_daemon_is_blamed_and_few_calls_are_left_in_it() {
    let mut node = Node::new(300);
    node.latency = Box::new(|call| if call.kind.is_status() { NEVER } else { Duration::ZERO });
    node.run(90);
    assert_eq!(node.causes(), [(Cause::Unknown, None)]);
    assert!(node.in_flight.len() <= 2 * super::calls::PARKED_LIMIT, "{}", node.in_flight.len());
}

#[test]
fn lists_that_waited_for_one_hung_container_after_another_make_no_overload() {
    let mut node = Node::new(20);
    for pod in 0..10 {
        node.scene(pod).shim = Some(process(50 + pod as i32, Role::Shim, Wait::Stopped));
        let is_held = move |call: &Call| call.kind == CallKind::ListContainers || call.id == Some(id(pod, false));
        node.latency = Box::new(move |call| if is_held(call) { NEVER } else { Duration::ZERO });
        node.run(6);
        node.scan.scenes.clear();
        node.latency = Box::new(|_| Duration::ZERO);
        node.run(1);
    }
    node.run(60);
    assert_eq!(node.causes().iter().map(|(cause, _)| *cause).collect::<Vec<_>>(), [Cause::ProcessStopped; 10]);
}

#[test]
fn one_slow_sweep_is_no_warning() {
    let mut node = Node::new(100);
    node.latency = Box::new(|call| Duration::from_millis(if call.kind.is_status() { 600 } else { 0 }));
    node.run(70);
    node.latency = Box::new(|_| Duration::ZERO);
    let relist = node.report.limits.iter().find(|limit| limit.name == "relist-seconds").unwrap();
    assert!(relist.value > relist.limit / 2.0);
    for _ in 0..90 {
        node.run(1);
        assert_eq!(node.report.warnings, []);
    }
}

#[test]
fn a_relist_that_would_take_too_long_is_first_a_warning_and_then_overload() {
    let mut node = Node::new(100);
    node.latency = Box::new(|call| Duration::from_millis(if call.kind.is_status() { 500 } else { 0 }));
    node.run(150);
    assert_eq!((&*node.report.warnings[0].kind, node.report.status), ("relist-seconds", Status::Healthy));
    node.latency = Box::new(|call| Duration::from_millis(if call.kind.is_status() { 1200 } else { 0 }));
    node.run(90);
    assert_eq!(node.causes(), [(Cause::Overload, None)]);
}

#[test]
fn waves_of_overload_are_one_finding_that_ends_with_the_last() {
    let mut node = Node::new(10);
    for millis in [3000, 0, 3000, 0, 3000] {
        node.latency = Box::new(move |_| Duration::from_millis(millis));
        node.run(if millis > 0 { 70 } else { 20 });
    }
    node.latency = Box::new(|_| Duration::ZERO);
    node.run(120);
    assert_eq!((node.causes(), node.report.status), (vec![(Cause::Overload, None)], Status::Healthy));
}

#[test]
fn on_a_starved_node_a_silent_shim_means_nothing_until_the_crowd_has_gone() {
    let mut node = Node::new(10);
    node.scan.crowding = 50.0;
    let running = Reply::Task { state: State::Running, pid: 9 };
    node.task = Box::new(move |call| if call.id == Some(id(4, false)) { Reply::Silent } else { running.clone() });
    node.run(300);
    assert_eq!(node.alarms, []);
    node.scan.crowding = 0.5;
    node.run(300);
    assert_eq!(node.causes(), [(Cause::Unknown, Some("db-4"))]);
}

#[test]
fn a_crowd_buys_time_for_a_slow_call_but_not_for_an_idle_helper_nor_takes_a_finding_back() {
    let mut node = Node::new(10);
    node.scan.crowding = 12.0;
    node.latency =
        Box::new(|call| if [1, 2].map(|pod| Some(id(pod, false))).contains(&call.id) { NEVER } else { Duration::ZERO });
    node.add_helper(2, Job::Runtime("kill"), ASLEEP);
    node.run(100);
    assert_eq!(node.causes(), [(Cause::HelperHung, Some("db-2"))]);
    for crowding in [1.0, 50.0] {
        node.scan.crowding = crowding;
        node.run(5);
        assert_eq!(node.report.findings.len(), 2);
    }
}

#[test]
fn a_container_that_is_newer_than_the_last_list_is_named_when_its_lock_hangs_the_next() {
    let mut node = Node::new(3);
    node.latency = Box::new(|call| Duration::from_millis(if call.kind.is_list() { 400 } else { 0 }));
    node.run(30);
    node.pods = 4;
    let is_held = |call: &Call| call.kind == CallKind::ListContainers || call.id == Some(id(3, false));
    node.latency = Box::new(move |call| if is_held(call) { NEVER } else { Duration::ZERO });
    node.run(40);
    assert_eq!(node.causes(), [(Cause::Unknown, Some("db-3"))]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, max_shrink_iters: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn slowness_however_it_comes_and_goes_never_names_a_container(
        phases in prop::collection::vec((0..12_000u64, 1..40u64, 1..30usize), 1..6),
    ) {
        let mut node = Node::new(12);
        for (longest, seconds, pods) in phases {
            node.latency = Box::new(move |call| {
                let seed = call.id.as_deref().map_or(0, |id| id[..12].parse().unwrap()) + call.kind as u64;
                Duration::from_millis(fastrand::Rng::with_seed(seed).u64(0..=longest))
            });
            node.pods = pods;
            node.run(seconds);
        }
        prop_assert!(node.causes().iter().all(|alarm| *alarm == (Cause::Overload, None)), "{:?}", node.alarms);
    }

    #[test]
    fn exactly_the_hung_containers_are_named_and_all_are_cleared(
        hung in prop::collection::btree_set(0..40usize, 1..8),
        hangs_list in any::<bool>(),
        phase in 0..60u64,
    ) {
        let mut node = Node::new(40);
        node.run(phase);
        let ids: BTreeSet<_> = hung.iter().map(|pod| id(*pod, false)).collect();
        node.latency = Box::new(move |call| match &call.id {
            Some(id) if ids.contains(id) => NEVER,
            None if hangs_list && call.kind == CallKind::ListContainers => NEVER,
            _ => Duration::ZERO,
        });
        node.run(80);
        let named: BTreeSet<_> = node.alarms.iter().map(|(_, pod, _)| pod.clone()).collect();
        prop_assert_eq!(named, hung.iter().map(|pod| Some(format!("db-{pod}"))).collect());
        prop_assert!(node.report.findings.iter().all(|finding| finding.blocks_pleg));
        node.latency = Box::new(|_| Duration::ZERO);
        node.run(3);
        prop_assert_eq!(node.report.status, Status::Healthy);
    }
}
