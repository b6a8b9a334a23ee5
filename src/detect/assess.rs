//! Turns the open cases into a report.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Case, Detector, SignKind, Subject, Time};
use crate::diagnose::{self, Diagnosis, Surroundings};
use crate::host::Scan;
use crate::report::{self, CallSummary, Cause, Node, Obstacle, Report, Role, SlowCall, Status, Versions, Warning};
use crate::runtime::{Call, CallKind, Runtime};
use crate::text;

/// Calls in a report's list of the slowest.
const SLOWEST: usize = 5;

/// A report, with what repair needs to know about each finding.
#[derive(Clone, Debug, Default)]
pub struct Assessment {
    pub report: std::sync::Arc<Report>,
    pub diagnoses: Vec<Diagnosis>,
    pub runtime: Option<Runtime>,
    pub kubelet: Option<i32>,
}

/// What is kept of a case from one assessment to the next.
#[derive(Default)]
pub struct Memory {
    opened: Time,
    ripened: Option<Time>,
    /// When it last blocked PLEG.
    blocked: Option<Time>,
    /// The finding's id and onset, fixed when it is confirmed.
    identity: Option<(String, Timestamp)>,
    pub shown: bool,
}

impl Memory {
    pub fn is_confirmed_after(&self, time: Time) -> bool {
        self.identity.is_some() && self.ripened.is_some_and(|ripened| ripened >= time)
    }
}

impl Detector {
    pub fn assess(&mut self, now: Time, wall: Timestamp) -> Assessment {
        let runtime = self.runtime().cloned();
        let (mut cases, mut error) = runtime.as_ref().map(|runtime| self.cases(runtime, now)).unwrap_or_default();
        error = error.or_else(|| self.scan.as_ref()?.runtime.clone().err());
        if self.scan.is_none() && self.scan_failed {
            let cause = "reads of /proc block, or no thread can be started".to_owned();
            error =
                Some(Obstacle { cause, remedy: "look for processes in state D, and at the limit on pids".to_owned() });
        }
        self.remember(&mut cases, now, wall);
        self.note_completion(error.is_some() && cases.is_empty(), now);

        let versions = self.versions();
        let (mut diagnoses, mut suspects) = (Vec::new(), Vec::new());
        if let Some((scan, runtime)) = self.scan.as_ref().zip(runtime.as_ref()) {
            let (inventory, settings, pipe_pages, load) =
                (&self.inventory, &self.settings, self.pipe_pages, self.limits.load);
            let around =
                Surroundings { scan, runtime, inventory, settings, pipe_pages, load, typical: self.latency.typical() };
            for case in &cases {
                let Some(memory) = self.memory.get_mut(&case.subject).filter(|memory| memory.shown) else { continue };
                let mut diagnosis = diagnose::explain(case, &around);
                // The calls return before a scan sees the fault end, and that moment is no verdict of its own.
                memory.blocked = diagnosis.finding.blocks_pleg.then_some(now).or(memory.blocked);
                diagnosis.finding.blocks_pleg =
                    memory.blocked.is_some_and(|last| now < last + settings.suspect_after.get());
                (diagnosis.finding.id, diagnosis.finding.since) =
                    memory.identity.clone().unwrap_or_else(|| identity(case, now, wall));
                if memory.identity.is_some() { &mut diagnoses } else { &mut suspects }.push(diagnosis);
            }
        }
        diagnose::merge_shared_roots(&mut diagnoses);
        diagnoses.sort_by_key(|diagnosis| (!diagnosis.finding.blocks_pleg, diagnosis.finding.since));
        self.schedule.wants_pipes =
            diagnoses.iter().chain(&suspects).any(|diagnosis| diagnosis.finding.cause == Cause::PipeDeadlock);

        let findings: Vec<_> = diagnoses.iter().map(|diagnosis| diagnosis.finding.clone()).collect();
        let (limits, mut warnings) = self.limits(&versions, now);
        warnings.extend(self.scan.iter().flat_map(|scan| self.blind_spots(scan)));
        let report = Report {
            schema: report::SCHEMA,
            status: match findings.first() {
                Some(worst) if worst.blocks_pleg => Status::Stalled,
                Some(_) => Status::Degraded,
                None if error.is_some() || !self.complete => Status::Unknown,
                None => Status::Healthy,
            },
            time: wall,
            complete: self.complete,
            versions_pending: false,
            error,
            advisories: self.catalogue.matching(&versions, &findings),
            node: self.node(versions, now),
            findings,
            suspects: suspects.into_iter().map(|diagnosis| diagnosis.finding).collect(),
            warnings,
            limits,
            calls: self.call_summaries(now),
            slowest: self.slowest(now),
        };
        Assessment {
            report: report.into(),
            diagnoses,
            runtime,
            kubelet: self.scan.as_ref().and_then(|scan| scan.kubelet),
        }
    }

    fn remember(&mut self, cases: &mut [Case], now: Time, wall: Timestamp) {
        let patience = self.settings.suspect_after.get();
        let mut before = std::mem::take(&mut self.memory);
        for case in cases {
            // A call that was once called hung stays so, though the node has since earned more patience.
            let still_hangs = |memory: &Memory| {
                let mut hanging =
                    case.calls.iter().filter(|stuck| !matches!(stuck.trouble, super::Trouble::Failing(_)));
                hanging.any(|stuck| memory.is_confirmed_after(stuck.since + self.settings.hung_after.get()))
            };
            case.ripe |= before.get(&case.subject).is_some_and(still_hangs);
            if case.ripe && matches!(case.subject, Subject::Unit(_)) {
                case.calls.iter().for_each(|stuck| self.calls.note_held_up(&stuck.call));
            }
            // What is left of a finding that has eased must earn a new verdict.
            let earlier = before.remove(&case.subject).filter(|memory| case.ripe || memory.identity.is_none());
            let mut memory = earlier.unwrap_or(Memory { opened: now, ..Memory::default() });
            memory.ripened = case.ripe.then(|| memory.ripened.unwrap_or(now));
            // Whether it blocks PLEG must be right the first time that it is said, and kubelet may take a second or two
            // to make the call that takes the lock.
            let is_clear =
                case.calls.iter().any(|stuck| stuck.call.kind.is_pleg()) || now >= memory.opened + patience * 9 / 10;
            let is_confirmed =
                |ripened: Time| (is_clear && self.is_settled(case, now)) || now >= ripened + patience * 2;
            if memory.identity.is_none() && memory.ripened.is_some_and(is_confirmed) {
                memory.identity = Some(identity(case, now, wall));
            }
            let is_notable = |sign: &super::Sign| {
                sign.is_notable(&self.settings) && (sign.kind != SignKind::Frozen || sign.held() > Time::ZERO)
            };
            memory.shown = case.ripe
                || !case.calls.is_empty()
                || case.signs.iter().any(is_notable)
                || (case.signs.is_empty() && now >= case.since + patience);
            self.memory.insert(case.subject.clone(), memory);
        }
    }

    /// Whether each call that PLEG would make for the case has been answered or become suspect.
    fn is_settled(&self, case: &Case, now: Time) -> bool {
        let is_undecided =
            |call: &Call| self.calls.age(call, now).is_some_and(|age| age < self.settings.suspect_after.get());
        let mut calls =
            [CallKind::DockerList, CallKind::ListContainers, CallKind::ListRecords].map(Call::node).to_vec();
        if let Subject::Unit(unit) = &case.subject {
            calls.extend(self.sharing_shim(unit).iter().flat_map(|id| self.statuses(id, true)));
        }
        // A hung list starts a sweep, whose own lists can tell nothing more of the daemon.
        let is_daemons_list =
            case.subject == Subject::Daemon && case.calls.iter().any(|stuck| stuck.call.kind.is_list());
        is_daemons_list || !calls.iter().any(is_undecided)
    }

    /// Only what was there in the first pass is waited for: a busy node always has a newer suspect.
    fn note_completion(&mut self, is_hopeless: bool, now: Time) {
        if self.scan.is_some()
            && self.calls.is_quiet(now)
            && (!self.ghosts.has_unchecked() || self.schedule.checked_pids)
        {
            self.schedule.first_pass.get_or_insert(now);
        }
        let is_new = |memory: &Memory, end: Time| memory.opened > end && memory.ripened.is_none();
        // A helper that keeps making progress may go on for ever.
        let is_busy = |memory: &Memory| !memory.shown && now >= memory.opened + self.settings.hung_after.get();
        let is_decided = |end: Time| {
            self.memory.values().all(|memory| memory.identity.is_some() || is_new(memory, end) || is_busy(memory))
        };
        self.complete |= is_hopeless || self.schedule.first_pass.is_some_and(is_decided);
    }

    pub(super) fn versions(&self) -> Versions {
        let mut versions = self.printed_versions.clone();
        // runc is looked up at each call, so the binary knows better than a daemon that ran it once.
        let is_better =
            |(name, _): &(&String, &String)| self.was_told(name) || !self.printed_versions.contains_key(*name);
        versions
            .extend(self.told_versions.iter().filter(is_better).map(|(name, version)| (name.clone(), version.clone())));
        versions
    }

    fn node(&self, versions: Versions, now: Time) -> Node {
        Node {
            name: self.node_name.clone(),
            runtime: self.product().map(|product| product.name().to_owned()),
            endpoint: self.runtime().and_then(Runtime::main_socket).map(|socket| text::printable(&socket.address)),
            pods: self.inventory.pods,
            max_pods: self.scan.as_ref().and_then(|scan| scan.max_pods),
            containers: self.inventory.live,
            dead_containers: self.inventory.len().saturating_sub(self.inventory.live),
            churn_per_minute: self.inventory.churn_per_minute(now),
            latency_by_density: self.latency.by_density(),
            versions,
        }
    }

    fn blind_spots(&self, scan: &Scan) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut warn = |kind: &str, message: String| warnings.push(Warning { kind: kind.to_owned(), message });
        let Ok(runtime) = &scan.runtime else { return warnings };
        if !scan.denied.is_empty() {
            let files = scan.denied.iter().copied().collect::<Vec<_>>().join(", ");
            warn(
                "permission",
                format!(
                    "may not read {files} of other processes, so causes may stay unknown; run as root with CAP_SYS_PTRACE"
                ),
            );
        }
        if self.scan_failed {
            warn(
                "visibility",
                "too many reads of /proc are blocked; only the runtime's answers are watched".to_owned(),
            );
        } else if runtime.main_socket().is_some_and(|socket| socket.failure.is_none() && socket.daemon.is_none()) {
            warn(
                "visibility",
                "the runtime's processes are out of sight, so causes stay unknown; in a pod, set hostPID".to_owned(),
            );
        }
        if let Some((socket, failure)) = runtime
            .native
            .as_ref()
            .filter(|_| runtime.engine.is_some())
            .and_then(|socket| Some((socket, socket.failure.as_ref()?)))
        {
            warn("visibility", format!("shims are not probed: {}: {failure}", text::printable(&socket.address)));
        }
        if self.stale_shims > 0 {
            let shims = text::count(self.stale_shims, "shim");
            warn(
                "stale-shims",
                format!(
                    "an older binary than the installed one still runs in {shims}; a fix reaches a pod only when it is recreated"
                ),
            );
        }
        for sign in self.signs.iter().filter(|sign| sign.role == Role::Kubelet && sign.is_ripe(&self.settings)) {
            if let Some(kubelet) = scan.daemons.iter().find(|daemon| daemon.pid == sign.pid) {
                let object = kubelet.wait.object().map(|object| format!(" on {object}")).unwrap_or_default();
                warn(
                    "kubelet",
                    format!(
                        "thread {} of kubelet is stuck ({}{object}); that can stall PLEG while the runtime is healthy",
                        kubelet.tid,
                        kubelet.wait.name()
                    ),
                );
            }
        }
        warnings
    }

    fn call_summaries(&self, now: Time) -> Vec<CallSummary> {
        let mut summaries: BTreeMap<CallKind, CallSummary> = BTreeMap::new();
        for (kind, count, longest) in self.latency.kinds() {
            let (median_seconds, max_seconds) = (self.latency.median(kind).as_secs_f64(), longest.as_secs_f64());
            summaries.insert(kind, CallSummary { count, median_seconds, max_seconds, ..CallSummary::default() });
        }
        for (call, age) in self.calls.in_flight(now) {
            let summary = summaries.entry(call.kind).or_default();
            (summary.in_flight, summary.oldest_seconds) =
                (summary.in_flight + 1, summary.oldest_seconds.max(age.as_secs_f64()));
        }
        summaries.into_iter().map(|(kind, summary)| CallSummary { call: kind.name().to_owned(), ..summary }).collect()
    }

    fn slowest(&self, now: Time) -> Vec<SlowCall> {
        let overdue = self.calls.stuck(now).filter(|stuck| !matches!(stuck.trouble, super::Trouble::Failing(_)));
        let mut calls: Vec<_> = overdue.map(|stuck| (false, stuck.held(), stuck.call)).collect();
        calls.extend(self.latency.slowest().map(|(call, latency)| (true, latency, call.clone())));
        calls.sort_by_key(|(answered, latency, _)| (*answered, std::cmp::Reverse(*latency)));
        let slow = |(answered, latency, call): (bool, Time, Call)| {
            let container = call.id.as_ref().and_then(|id| self.inventory.recall(id));
            SlowCall {
                call: call.kind.name().to_owned(),
                seconds: latency.as_secs_f64(),
                answered,
                container: container.map(crate::runtime::Container::reference),
                pod: container.and_then(|container| container.pod.clone()),
            }
        };
        calls.into_iter().take(SLOWEST).map(slow).collect()
    }
}

fn identity(case: &Case, now: Time, wall: Timestamp) -> (String, Timestamp) {
    let onset = wall.checked_sub(now.saturating_sub(case.since)).unwrap_or(wall);
    let subject = match &case.subject {
        Subject::Unit(id) => text::short_id(id).replace(|c: char| !c.is_ascii_alphanumeric(), "_"),
        node => format!("{node:?}").to_lowercase(),
    };
    (
        format!("{}-{subject}", wall.strftime("%Y%m%dT%H%M%SZ")),
        Timestamp::from_second(onset.as_second()).unwrap_or(onset),
    )
}
