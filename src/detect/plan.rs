//! When to scan and what to probe: suspects and changing containers at once, the rest once a sweep.

use std::collections::BTreeSet;
use std::time::Duration;

use super::inventory::Changes;
use super::signs::{Sign, SignKind};
use super::{Detector, Time, Trouble, Wants};
use crate::host::{Wait, Wanted};
use crate::report::Role;
use crate::runtime::{Api, Call, CallKind, Id, Product};

/// Between looks at a suspect. Decisive evidence needs two looks this far apart.
const ALERT_PACE: Duration = Duration::from_secs(1);
/// While calls are in flight or a verdict is awaited.
const TICK: Duration = Duration::from_millis(250);
/// Repeated lists may take no more than one part in this many of the daemon's time.
const LIST_DUTY: u32 = 20;
/// Statuses in each look at a slow node: enough to move the median, too few to add to the load.
const CANARIES: usize = 8;

#[derive(Default)]
pub struct Schedule {
    scanning: bool,
    last_scan: Option<Time>,
    next_full_scan: Time,
    next_node_scan: Time,
    last_sweep: Time,
    next_sweep: Time,
    next_pipe_count: Time,
    /// When a daemon was last seen to be new. It may take a while to answer.
    pub connected: Option<Time>,
    has_connected: bool,
    pub sees_runc: bool,
    /// Whether a finding wants root's pipes counted.
    pub wants_pipes: bool,
    /// When every container had been probed once.
    pub first_pass: Option<Time>,
    /// Whether a scan has since looked for the processes that the shims named.
    pub checked_pids: bool,
    checking_pids: bool,
}

impl Schedule {
    pub fn scan_ended(&mut self) {
        (self.scanning, self.checked_pids) = (false, self.checking_pids);
    }

    /// A list that came late brings containers that the pass has not probed.
    pub fn extend_first_pass(&mut self) {
        (self.first_pass, self.checked_pids, self.checking_pids) = (None, false, false);
    }

    pub fn reconnected(&mut self, now: Time) {
        self.connected = self.has_connected.then_some(now);
        if self.has_connected {
            (self.next_full_scan, self.next_node_scan) = (now, now);
        }
        self.has_connected = true;
    }
}

impl Detector {
    pub fn wants(&mut self, now: Time) -> Wants {
        // The ids are needed to find whose lock hangs the list.
        let list = Call::node(CallKind::ListContainers);
        let late = self.calls.age(&list, now).filter(|age| *age >= TICK.max(self.calls.last_latency(&list) * 4));
        if let Some(age) = late.filter(|_| self.product() == Some(Product::Containerd)) {
            self.calls.urge(Call::node(CallKind::ListRecords), age, now);
        }
        let calls = self.calls.release(now);
        let is_probed = !self.schedule.checking_pids && self.scan.is_some() && self.calls.is_quiet(now);
        let next_scan = match self.schedule.last_scan {
            Some(_) if is_probed && self.ghosts.has_unchecked() => now,
            Some(last) => last + self.pace(),
            None => now,
        };
        let scan = (!self.schedule.scanning && now >= next_scan).then(|| self.begin_scan(now));
        self.schedule.checking_pids |= is_probed && scan.is_some();
        let is_waiting = self.schedule.scanning || self.calls.in_flight(now).next().is_some();
        let wake = if self.schedule.scanning {
            now + TICK
        } else if is_waiting {
            next_scan.min(now + TICK)
        } else {
            next_scan
        };
        Wants { calls, scan, wake }
    }

    fn pace(&self) -> Duration {
        let calm = self.settings.scan_interval.get();
        if !self.complete {
            // Someone may be waiting for a helper that is only passing. One that stays needs no such haste.
            let is_young = self.schedule.last_scan.is_some_and(|last| last < self.settings.suspect_after.get() * 2);
            calm.min(if is_young { TICK } else { ALERT_PACE })
        } else if self.signs.iter().any(|sign| sign.is_notable(&self.settings))
            || self.memory.values().any(|memory| memory.shown)
        {
            calm.min(ALERT_PACE)
        } else {
            calm
        }
    }

    fn begin_scan(&mut self, now: Time) -> Wanted {
        let half_sweep = self.settings.sweep_interval.get() / 2;
        let containers = self.suspects(now);
        let counts_pipes = self.schedule.wants_pipes || self.catalogue.needs_large_pipes(&self.versions());
        let schedule = &mut self.schedule;
        let due = |next: &mut Time, period: Duration| (now >= *next).then(|| *next = now + period).is_some();
        (schedule.scanning, schedule.last_scan) = (true, Some(now));
        Wanted {
            everything: due(&mut schedule.next_full_scan, half_sweep),
            node: due(&mut schedule.next_node_scan, half_sweep * 2),
            daemons: !containers.is_empty()
                || self.calls.stuck(now).next().is_some()
                || self.signs.iter().any(|sign| sign.container.is_none()),
            containers,
            pids: self.ghosts.begin_check(),
            pipes: counts_pipes && due(&mut schedule.next_pipe_count, half_sweep * 2),
        }
    }

    /// The containers that need a close look, with those that share their shim.
    fn suspects(&self, now: Time) -> BTreeSet<Id> {
        let is_suspect = |sign: &&Sign| sign.is_notable(&self.settings) || sign.kind == SignKind::Dying;
        let of_signs = self.signs.iter().filter(is_suspect).filter_map(|sign| sign.container.clone());
        let of_calls =
            self.calls.stuck(now).filter(|stuck| self.concerns_container(stuck)).filter_map(|stuck| stuck.call.id);
        let ids: BTreeSet<Id> = of_signs.chain(of_calls).chain(self.ghosts.doubts.keys().cloned()).collect();
        ids.iter().flat_map(|id| self.sharing_shim(&self.unit(id))).chain(ids.iter().cloned()).collect()
    }

    /// After each scan. `eased` holds the containers whose kernel evidence has changed for the better.
    pub(super) fn follow_up(&mut self, eased: &[Id], reconnected: bool, now: Time) {
        let Some(scan) = self.scan.as_ref().filter(|scan| scan.runtime.is_ok()) else { return };
        self.ghosts.end_check(scan, &self.inventory);
        let changed = scan.changed;
        if changed || now >= self.schedule.next_sweep {
            self.calls.forget_except(|id| {
                self.inventory.get(id).is_some() || scan.shims.contains(id) || scan.scenes.contains_key(id)
            });
        }
        for id in eased.iter().flat_map(|id| self.sharing_shim(&self.unit(id))).collect::<Vec<_>>() {
            self.calls.pardon(&Call::on(CallKind::ShimState, &id));
        }

        let suspects = self.suspects(now);
        let stuck: Vec<_> = self.calls.stuck(now).collect();
        let is_halted = self.signs.iter().any(|sign| sign.halts(Role::Daemon));
        let is_slow = self.note_strain(now);
        let is_failing = stuck.iter().any(|stuck| stuck.call.id.is_none() && stuck.call.kind.is_list());
        self.list(changed || reconnected || is_halted || is_slow || is_failing || !suspects.is_empty(), now);
        for stuck in stuck {
            // Some container's lock may hold the list up, and only that container's own status shows whose.
            let is_news = self.strain.spell.is_none() && stuck.since >= self.schedule.last_sweep;
            if is_news && stuck.call.kind.is_list() && stuck.trouble == Trouble::Hanging {
                self.schedule.next_sweep = now;
            }
            match (&stuck.trouble, &stuck.call.id) {
                // The daemon was away. The sweep on its return asks again.
                (Trouble::Failing(_), Some(_)) if !self.concerns_container(&stuck) => self.calls.pardon(&stuck.call),
                (_, None) => self.calls.urge(stuck.call, ALERT_PACE, now),
                _ => {}
            }
        }
        let is_plugin = |sign: &&Sign| sign.kind == SignKind::IdleCni;
        let networking: Vec<Id> =
            self.signs.iter().filter(is_plugin).filter_map(|sign| sign.container.clone()).collect();
        for id in suspects.iter().chain(&networking) {
            let shim_state = self.shim_state(id).filter(|_| suspects.contains(id));
            for call in self.statuses(id, true).into_iter().chain(shim_state) {
                // Whatever is asked of a shim that does answer is cheap; one that does not is backed off from.
                self.calls.urge(call, TICK / 2, now);
            }
        }
        if is_slow {
            let live = self.inventory.iter().filter(|container| container.state.is_live() && !container.sandbox);
            for call in
                live.take(CANARIES).flat_map(|container| self.statuses(&container.id, false)).collect::<Vec<_>>()
            {
                self.calls.want(call, ALERT_PACE, now);
            }
        }
        if reconnected || now >= self.schedule.next_sweep {
            self.sweep(now);
        }
    }

    fn list(&mut self, soon: bool, now: Time) {
        let Some(runtime) = self.runtime() else { return };
        let (main, interval) = (runtime.main_api(), self.settings.list_interval.get());
        // A ping through dockershim makes dockerd run programs, so its lists stand in for one.
        let pinged = [Some(main), (main == Api::Engine && runtime.native.is_some()).then_some(Api::Native)];
        for api in pinged.into_iter().flatten() {
            self.calls.urge(api.ping(), if soon { TICK / 2 } else { interval }, now);
        }
        let lists: &[CallKind] = if main == Api::Engine {
            &[CallKind::DockerList]
        } else {
            &[CallKind::ListSandboxes, CallKind::ListContainers]
        };
        // A suspect that came after the last list is worth one more at any price, for its name and to see if lists hang.
        let is_stranger = |sign: &Sign| sign.container.as_ref().is_some_and(|id| self.inventory.get(id).is_none());
        let is_pressing =
            |sign: &&Sign| sign.kind >= SignKind::Frozen || (sign.is_notable(&self.settings) && is_stranger(sign));
        let ages = self.signs.iter().filter(is_pressing).map(|sign| now.saturating_sub(sign.first_look));
        let interval = ages.fold(interval, Duration::min);
        for list in lists.iter().copied().map(Call::node) {
            let gap = if soon { (self.calls.last_latency(&list) * LIST_DUTY).min(interval) } else { interval };
            // Scans drift, so a list that is nearly due goes now, not a whole scan later.
            self.calls.urge(list, gap.saturating_sub(TICK), now);
        }
    }

    pub(super) fn sweep(&mut self, now: Time) {
        (self.schedule.last_sweep, self.schedule.next_sweep) = (now, now + self.settings.sweep_interval.get());
        let Some(runtime) = self.runtime() else { return };
        let mut calls: Vec<Call> = match (runtime.main_api(), &runtime.cri) {
            (Api::Engine, Some(_)) => vec![Call::node(CallKind::ListSandboxes), Call::node(CallKind::ListContainers)],
            (Api::Engine, None) => Vec::new(),
            _ => vec![Call::node(CallKind::RuntimeStatus)],
        };
        if runtime.engine.is_some() && !self.schedule.sees_runc && !self.told_versions.contains_key("runc") {
            calls.push(Call::node(CallKind::DockerVersion));
        }
        calls.extend(self.inventory.iter().flat_map(|container| self.probes(&container.id, false)));
        calls.extend(self.scan.iter().flat_map(|scan| scan.shims.iter()).filter_map(|id| self.shim_state(id)));
        // Waking a shim costs more than its answer, so it gets its pod's calls together.
        calls.sort_by_cached_key(|call| call.id.as_ref().map(|id| self.unit(id)));
        for call in calls {
            self.calls.want(call, ALERT_PACE, now);
        }
    }

    pub(super) fn probe_changed(&mut self, changes: &Changes, now: Time) {
        if changes.first && !self.complete {
            self.schedule.extend_first_pass();
        }
        for id in &changes.ids {
            if !changes.first {
                self.calls.pardon(&Call::on(CallKind::ShimState, id));
            }
            for call in self.probes(id, !changes.first) {
                self.calls.want(call, if changes.first { self.settings.hung_after.get() } else { Duration::ZERO }, now);
            }
        }
    }

    fn probes(&self, id: &Id, closely: bool) -> Vec<Call> {
        let is_live = self.inventory.get(id).is_some_and(|container| container.state.is_live());
        self.statuses(id, closely).into_iter().chain(self.shim_state(id).filter(|_| is_live)).collect()
    }

    /// The calls that PLEG would make for this container. dockershim's run a program, so only `closely` makes them.
    pub(super) fn statuses(&self, id: &Id, closely: bool) -> Vec<Call> {
        let (Some(runtime), Some(container)) = (self.runtime(), self.inventory.get(id)) else { return Vec::new() };
        let has_cri = runtime.cri.as_ref().is_some_and(|socket| socket.failure.is_none());
        let kinds = match (runtime.main_api(), container.sandbox) {
            (Api::Engine, true) if closely && has_cri => vec![CallKind::DockerInspect, CallKind::SandboxStatus],
            (Api::Engine, _) => vec![CallKind::DockerInspect],
            (_, true) => vec![CallKind::SandboxStatus],
            (_, false) => vec![CallKind::ContainerStatus],
        };
        kinds.into_iter().map(|kind| Call::on(kind, id)).collect()
    }

    /// A shim that the kernel shows halted is not asked: the answer is known, and the request would stay in its socket.
    fn shim_state(&self, id: &Id) -> Option<Call> {
        let shim = self.scan.as_ref()?.scenes.get(&self.unit(id)).and_then(|scene| scene.shim.as_ref());
        let is_halted = shim.is_some_and(|shim| matches!(shim.wait, Wait::Stopped | Wait::Frozen(_)));
        (self.has_shims() && !is_halted).then(|| Call::on(CallKind::ShimState, id))
    }
}
