//! Is anything stuck? Pure: observations and the time go in; probes, reads and reports come out.

mod assess;
mod calls;
mod cases;
mod density;
mod ghosts;
mod inventory;
mod latency;
mod patience;
mod plan;
mod signs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

pub use assess::Assessment;
pub use calls::{Stuck, Trouble};
pub use cases::{Case, Subject};
pub use ghosts::Ghost;
pub use inventory::Inventory;
pub use signs::{Sign, SignKind};

use crate::config::Detection;
use crate::host::{Gauge, Limits, Scan, Wanted};
use crate::report::{Role, Versions};
use crate::runtime::{Call, CallKind, Product, Reply, Runtime};
use crate::versions::{self, Catalogue};

/// How long plegwatch has been watching. It stands still while plegwatch does, so waking up raises no alarm.
pub type Time = Duration;

pub enum Observation {
    Scanned(Box<Scan>),
    /// /proc could not be read.
    ScanFailed,
    Returned(Call, Reply),
    /// What a program printed as its version.
    Printed {
        component: &'static str,
        text: String,
    },
}

pub struct Wants {
    pub calls: Vec<Call>,
    pub scan: Option<Wanted>,
    /// When to ask again, if nothing is observed before.
    pub wake: Time,
}

pub struct Detector {
    settings: Detection,
    node_name: String,
    catalogue: Catalogue,
    scan: Option<Scan>,
    scan_failed: bool,
    calls: calls::Calls,
    inventory: Inventory,
    signs: signs::Signs,
    ghosts: ghosts::Ghosts,
    latency: latency::Latency,
    strain: patience::Strain,
    schedule: plan::Schedule,
    memory: BTreeMap<Subject, assess::Memory>,
    /// A daemon's own word beats what its binary prints.
    told_versions: Versions,
    printed_versions: Versions,
    limits: Limits,
    pipe_pages: Option<Gauge>,
    /// When a projected relist was last far from its limit.
    last_quick_relist: Option<Time>,
    stale_shims: usize,
    complete: bool,
}

impl Detector {
    pub fn new(settings: Detection, node_name: String, catalogue: Catalogue) -> Self {
        Self {
            settings,
            node_name,
            catalogue,
            scan: None,
            scan_failed: false,
            calls: calls::Calls::new(settings),
            inventory: Inventory::default(),
            signs: signs::Signs::default(),
            ghosts: ghosts::Ghosts::default(),
            latency: latency::Latency::default(),
            strain: patience::Strain::default(),
            schedule: plan::Schedule::default(),
            memory: BTreeMap::new(),
            told_versions: Versions::new(),
            printed_versions: Versions::new(),
            limits: Limits::default(),
            pipe_pages: None,
            last_quick_relist: None,
            stale_shims: 0,
            complete: false,
        }
    }

    pub fn observe(&mut self, observation: Observation, now: Time) {
        match observation {
            Observation::Scanned(scan) => self.scanned(*scan, now),
            Observation::ScanFailed => {
                // Stale evidence must not ripen, but calls go on.
                if let Some(runtime) = self.scan.as_ref().map(|scan| scan.runtime.clone()) {
                    self.scanned(Scan::of(runtime), now);
                }
                self.schedule.scan_ended();
                self.scan_failed = true;
            }
            Observation::Returned(call, reply) => self.returned(&call, reply, now),
            Observation::Printed { component, text } => match versions::extract(component, &text) {
                Some(version) => drop(self.printed_versions.insert(component.to_owned(), version)),
                None => drop(self.printed_versions.remove(component)),
            },
        }
    }

    fn scanned(&mut self, mut scan: Scan, now: Time) {
        let before = self.scan.take();
        self.scan_failed = false;
        self.schedule.scan_ended();
        self.limits = scan.limits.take().unwrap_or_else(|| self.limits.clone());
        self.pipe_pages = scan.pipe_pages.or(self.pipe_pages);
        if let Some(programs) = &scan.programs {
            self.stale_shims = programs.stale_shims;
            self.schedule.sees_runc = programs.list.iter().any(|program| matches!(program.component, "runc" | "crun"));
        } else if let Some(before) = &before {
            // Only a full scan meets every kind of refusal.
            scan.denied.extend(&before.denied);
        }
        let reconnected = before.as_ref().is_none_or(|before| before.runtime != scan.runtime);
        if reconnected {
            self.schedule.reconnected(now);
        }
        let mut eased = self.signs.update(&scan, &self.calls, &self.settings, now);
        eased.extend(
            before.iter().filter(|_| scan.changed).flat_map(|before| before.shims.difference(&scan.shims)).cloned(),
        );
        self.scan = Some(scan);
        self.follow_up(&eased, reconnected, now);
    }

    fn returned(&mut self, call: &Call, reply: Reply, now: Time) {
        let Some(latency) = self.calls.returned(call, &reply, now) else { return };
        // A call that waited out a hung container, or a halted daemon or dockershim, says nothing of the node's speed.
        let is_halt = |sign: &Sign| sign.halts(Role::Daemon) || sign.halts(Role::Kubelet);
        let was_held_up =
            self.calls.was_held_up(call) || (latency >= Duration::from_secs(1) && self.signs.iter().any(is_halt));
        if !was_held_up && !matches!(reply, Reply::Failed(_) | Reply::Silent) {
            self.latency.record(call, latency, self.inventory.len(), now);
        }
        match (reply, &call.id) {
            (Reply::Alive(told), _) => {
                let had_shims = self.has_shims();
                let is_known =
                    |(name, _): &(String, String)| ["docker", "containerd", "cri-o", "runc", "crun"].contains(&&**name);
                // dockershim calls itself docker, and may have asked long ago.
                if call.kind != CallKind::CriPing || self.product() != Some(Product::Docker) {
                    let told = told.into_iter().filter(is_known);
                    self.told_versions
                        .extend(told.filter_map(|(name, text)| Some((name.clone(), versions::extract(&name, &text)?))));
                }
                if !had_shims && self.has_shims() {
                    self.sweep(now);
                }
            }
            (Reply::List { containers, bytes }, _) => {
                self.inventory.note_size(call.kind, bytes);
                // Under Docker the CRI lists are only timed and measured.
                if self.product() != Some(Product::Docker) || call.kind == CallKind::DockerList {
                    let changes = self.inventory.update(call.kind, containers, now);
                    self.probe_changed(&changes, now);
                }
            }
            (Reply::Status(state), Some(id)) if self.is_main_status(call.kind) => self.inventory.set_state(id, state),
            (Reply::NotFound, Some(id)) if self.is_main_status(call.kind) => self.inventory.set_gone(id),
            (Reply::Task { state, pid }, Some(id)) => self.ghosts.task_answered(id, Some((state, pid)), now),
            (Reply::NotFound, Some(id)) if call.kind == CallKind::ShimState => self.ghosts.task_answered(id, None, now),
            _ => {}
        }
    }

    fn runtime(&self) -> Option<&Runtime> {
        self.scan.as_ref()?.runtime.as_ref().ok()
    }

    fn product(&self) -> Option<Product> {
        Some(match self.runtime()?.product {
            Product::OtherCri if self.told_versions.contains_key("containerd") => Product::Containerd,
            Product::OtherCri if self.told_versions.contains_key("cri-o") => Product::Crio,
            product => product,
        })
    }

    fn has_shims(&self) -> bool {
        matches!(self.product(), Some(Product::Docker | Product::Containerd))
            && self.runtime().and_then(|runtime| runtime.native.as_ref()).is_some_and(|socket| socket.failure.is_none())
            && !self.calls.is_unsupported(CallKind::ShimState)
    }

    fn is_main_status(&self, kind: CallKind) -> bool {
        kind.is_status() && self.runtime().is_some_and(|runtime| runtime.main_api() == kind.api())
    }

    /// Whether every call that was wanted has been answered or has become suspect.
    pub fn is_quiet(&self, now: Time) -> bool {
        self.calls.is_quiet(now)
    }

    /// Whether a daemon has told this component's version, which makes running its binary needless.
    pub fn was_told(&self, component: &str) -> bool {
        self.told_versions.contains_key(component) && !matches!(component, "runc" | "crun")
    }
}
