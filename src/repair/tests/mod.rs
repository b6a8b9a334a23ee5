//! Faults as the detector describes them, and a node on which to plan for them.

mod budgets;
mod ledger;
mod planner;
mod processes;
mod surroundings;

use std::time::Duration;

use jiff::Timestamp;

use super::control::Control;
use super::ledger::{Ledger, Moment};
use super::plan::{self, Situation};
use super::{Action, HandOver, Hold, Order, Outcome, Settings, Step};
use crate::diagnose::Diagnosis;
use crate::host::{Job, Process, Wait};
use crate::report::{Cause, ContainerRef, Finding, PodRef, Role};

const SHIM: i32 = 10;
const HELPER: i32 = 20;

fn process(pid: i32, role: Role, name: &str, wait: Wait) -> Process {
    Process { pid, role, name: name.into(), command: name.into(), state: 'S', wait, ..Process::default() }
}

/// Has blocked PLEG for two minutes, with a silent shim and nothing else to see.
fn silent_shim() -> Diagnosis {
    let shim = process(SHIM, Role::Shim, "containerd-shim", Wait::default());
    Diagnosis {
        finding: Finding {
            id: "first".into(),
            blocks_pleg: true,
            container: Some(ContainerRef { id: "a".repeat(64), name: "main".into(), sandbox: false }),
            pod: Some(PodRef { namespace: "shop".into(), name: "db-2".into(), uid: "u".into() }),
            lasting_fix: "Upgrade runc.".into(),
            ..Finding::default()
        },
        stuck: Some(shim.clone()),
        shim: Some(shim),
        workload: vec![process(30, Role::Workload, "postgres", Wait::default())],
        silent_shims: true,
        held: Duration::from_mins(2),
        ..Diagnosis::default()
    }
}

fn stopped_shim() -> Diagnosis {
    let mut fault = silent_shim();
    fault.stuck = Some(process(SHIM, Role::Shim, "containerd-shim", Wait::Stopped));
    (fault.finding.cause, fault.finding.decisive) = (Cause::ProcessStopped, true);
    Diagnosis { idle_for: Duration::from_secs(1), ..fault }
}

/// With one child.
fn hung_helper(cause: Cause, job: Job, idle_seconds: u64) -> Diagnosis {
    let role = if matches!(job, Job::Cni { .. }) { Role::Cni } else { Role::Helper };
    let children = vec![process(HELPER + 1, role, "child", Wait::default())];
    let helper = Process { children, ..process(HELPER, role, "helper", Wait::default()) };
    let mut fault = silent_shim();
    (fault.finding.cause, fault.finding.decisive) = (cause, cause == Cause::PipeDeadlock);
    let idle_for = Duration::from_secs(idle_seconds);
    Diagnosis { stuck: Some(helper.clone()), helpers: vec![(job, helper)], idle_for, ..fault }
}

fn hung_daemon() -> Diagnosis {
    let finding = Finding { container: None, pod: None, ..silent_shim().finding };
    let daemon = Some(process(5, Role::Daemon, "containerd", Wait::default()));
    Diagnosis { finding, daemon, held: Duration::from_mins(2), ..Diagnosis::default() }
}

struct Node {
    settings: Settings,
    control: Control,
    ledger: Ledger,
    now: Moment,
    is_docker: bool,
    has_stuck_containers: bool,
    own_pod: Option<&'static str>,
}

impl Node {
    fn new() -> Self {
        Self {
            settings: Settings::default(),
            control: Control::default(),
            ledger: Ledger::default(),
            now: Moment { time: Timestamp::from_second(1 << 30).unwrap(), boot: "0".into(), uptime_seconds: 9.0 },
            is_docker: false,
            has_stuck_containers: false,
            own_pod: None,
        }
    }

    fn with_every_step() -> Self {
        let (hand_over, defaults) = (HandOver::Cordon, Settings::default());
        let settings = Settings { restart_pod: true, restart_runtime: true, hand_over, approvals: true, ..defaults };
        Self { settings, ..Self::new() }
    }

    /// The step to take, or the holds on the way to none.
    fn decide(&self, fault: &Diagnosis, order: Order) -> Result<Action, Vec<Hold>> {
        let situation = Situation {
            settings: &self.settings,
            node: "worker-3",
            has_cluster: true,
            is_docker: self.is_docker,
            has_stuck_containers: self.has_stuck_containers,
            own_pod: self.own_pod,
            own_pid: 99,
            control: &self.control,
            ledger: &self.ledger,
            now: &self.now,
        };
        let mut holds: Vec<Hold> = Vec::new();
        for step in plan::plan(fault, &situation, order) {
            match step {
                _ if holds.last().is_some_and(|hold| !hold.is_passed_over()) => break,
                Ok(action) => return Ok(action),
                Err(hold) => holds.push(hold),
            }
        }
        Err(holds)
    }

    fn step(&self, fault: &Diagnosis) -> Option<Step> {
        self.decide(fault, Order::Automatic).ok().map(|action| action.step())
    }

    #[track_caller]
    fn assert_holds(&self, fault: &Diagnosis, order: Order, outcome: Outcome, words: &str) {
        let holds = self.decide(fault, order).unwrap_err();
        assert!(holds.iter().any(|hold| hold.outcome == outcome && hold.reason.contains(words)), "{holds:#?}");
    }

    /// Takes the automatic step, and lets time pass.
    fn act(&mut self, fault: &Diagnosis, then_seconds: u64) -> Option<Step> {
        let step = self.step(fault).inspect(|step| self.ledger.record(fault, *step, &self.now));
        self.pass(then_seconds);
        step
    }

    fn pass(&mut self, seconds: u64) {
        self.now.time += Duration::from_secs(seconds);
        self.now.uptime_seconds += seconds as f64;
    }
}
