//! A containerd node in virtual time, around the real detector.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::config::Detection;
use crate::detect::{Detector, Observation, Time};
use crate::host::{Helper, Job, Process, Scan, Scene, Wait};
use crate::report::{Cause, Report, Role};
use crate::runtime::{Call, CallKind, Container, Id, Product, Reply, Runtime, Socket, State};
use crate::versions::Catalogue;

const STEP: Duration = Duration::from_millis(100);

pub fn id(pod: usize, sandbox: bool) -> Id {
    format!("{pod:012}{}", if sandbox { "a" } else { "b" }.repeat(52)).into()
}

pub struct Node {
    detector: Detector,
    pub now: Time,
    pub pods: usize,
    /// What the clock showed when watching began.
    pub epoch: Timestamp,
    pub scan: Scan,
    /// How long each call takes.
    pub latency: Box<dyn Fn(&Call) -> Duration>,
    /// What containerd says of each task.
    pub task: Box<dyn Fn(&Call) -> Reply>,
    pub in_flight: Vec<(Call, Time)>,
    pub made: Vec<(Call, Time)>,
    pub report: Arc<Report>,
    /// Each finding, with when it was raised.
    pub alarms: Vec<(Cause, Option<String>, Time)>,
}

impl Node {
    /// Already watched for a while, and healthy.
    pub fn new(pods: usize) -> Self {
        let socket = Some(Socket { daemon: Some(2), ..Socket::default() });
        let runtime = Runtime {
            product: Product::Containerd,
            engine: None,
            cri: socket.clone(),
            native: socket,
            namespace: "k8s.io".to_owned(),
            dockershim: false,
            known: true,
        };
        let mut node = Self {
            detector: Detector::new(Detection::default(), "node".to_owned(), Catalogue::load(&[]).unwrap()),
            now: Time::ZERO,
            pods,
            epoch: Timestamp::UNIX_EPOCH,
            scan: Scan::of(Ok(runtime)),
            latency: Box::new(|_| Duration::ZERO),
            task: Box::new(|_| Reply::Task { state: State::Running, pid: 9 }),
            in_flight: Vec::new(),
            made: Vec::new(),
            report: Arc::default(),
            alarms: Vec::new(),
        };
        node.run(5);
        node
    }

    pub fn run(&mut self, seconds: u64) {
        self.run_for(Duration::from_secs(seconds));
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now += STEP;
            while self.exchange() {}
            let report = self.detector.assess(self.now, self.epoch + self.now).report;
            let before = std::mem::replace(&mut self.report, report);
            for finding in &self.report.findings {
                let (cause, pod) = (finding.cause, finding.pod.as_ref().map(|pod| pod.name.clone()));
                if before.findings.iter().all(|earlier| earlier.id != finding.id) {
                    self.alarms.push((cause, pod, self.now));
                }
            }
        }
    }

    /// Returns whether a call returned.
    fn exchange(&mut self) -> bool {
        let wants = self.detector.wants(self.now);
        for call in wants.calls {
            assert!(self.in_flight.iter().all(|(other, _)| *other != call), "{call:?} was made twice");
            self.made.push((call.clone(), self.now));
            self.in_flight.push((call, self.now));
        }
        if wants.scan.is_some() {
            self.detector.observe(Observation::Scanned(self.scan.clone().into()), self.now);
        }
        let is_due = |(call, start): &mut (Call, Time)| self.now - *start >= (self.latency)(call);
        let due: Vec<_> = self.in_flight.extract_if(.., is_due).collect();
        for (call, _) in &due {
            self.detector.observe(Observation::Returned(call.clone(), self.reply(call)), self.now);
        }
        !due.is_empty()
    }

    fn reply(&self, call: &Call) -> Reply {
        let list = |sandbox: bool| {
            let container = |pod: usize| Container {
                state: State::Running,
                sandbox_id: (!sandbox).then(|| id(pod, true)),
                ..Container::named(&id(pod, sandbox), "main", Some(["shop", &format!("db-{pod}"), ""]), sandbox)
            };
            Reply::List { containers: (0..self.pods).map(container).collect(), bytes: 1 }
        };
        match call.kind {
            CallKind::ListSandboxes => list(true),
            CallKind::ListContainers | CallKind::ListRecords => list(false),
            CallKind::SandboxStatus | CallKind::ContainerStatus => Reply::Status(State::Running),
            CallKind::ShimState => (self.task)(call),
            _ => Reply::Alive(Vec::new()),
        }
    }

    pub fn scene(&mut self, pod: usize) -> &mut Scene {
        self.scan.scenes.entry(id(pod, false)).or_insert(Scene { shim_id: Some(id(pod, true)), ..Scene::default() })
    }

    pub fn add_helper(&mut self, pod: usize, job: Job, wait: Wait) {
        let role = if matches!(job, Job::Cni { .. }) { Role::Cni } else { Role::Helper };
        self.scene(pod).helpers.push(Helper { job, process: process(100 + pod as i32, role, wait) });
    }

    pub fn causes(&self) -> Vec<(Cause, Option<&str>)> {
        self.alarms.iter().map(|(cause, pod, _)| (*cause, pod.as_deref())).collect()
    }
}

pub fn process(pid: i32, role: Role, wait: Wait) -> Process {
    Process { pid, tid: pid, role, wait, state: 'S', ..Process::default() }
}
