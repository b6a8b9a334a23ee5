//! Where the runtime's picture and the kernel's differ: a task without a process, or a shim without a task.

use std::collections::{BTreeMap, HashMap};

use super::{Inventory, Time};
use crate::host::{Helper, Job, Scan};
use crate::runtime::{Id, Product, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ghost {
    /// The runtime calls the container running. With the pid, if the shim still names one.
    LostExit(Option<i32>),
    Orphan,
}

#[derive(Clone, Copy, Debug)]
pub struct Doubt {
    pub ghost: Ghost,
    pub since: Time,
    /// When the shim's state last bore it out.
    pub seen: Time,
}

#[derive(Default)]
pub struct Ghosts {
    /// Answers that the next scan is to check, and those that it is checking. None where there is no task.
    fresh: HashMap<Id, (Option<(State, i32)>, Time)>,
    checking: HashMap<Id, (Option<(State, i32)>, Time)>,
    /// Until one task is found, "no such task" may only mean that this is the wrong containerd.
    found_a_task: bool,
    pub doubts: BTreeMap<Id, Doubt>,
}

impl Ghosts {
    pub fn task_answered(&mut self, id: &Id, task: Option<(State, i32)>, now: Time) {
        self.found_a_task |= task.is_some();
        self.fresh.insert(id.clone(), (task, now));
    }

    /// The pids that the next scan must look for.
    pub fn begin_check(&mut self) -> Vec<i32> {
        self.checking = std::mem::take(&mut self.fresh);
        self.checking
            .values()
            .filter_map(|(task, _)| task.filter(|(state, _)| state.is_live()))
            .map(|(_, pid)| pid)
            .collect()
    }

    pub fn has_unchecked(&self) -> bool {
        !self.fresh.is_empty() || !self.checking.is_empty()
    }

    pub fn end_check(&mut self, scan: &Scan, inventory: &Inventory) {
        for (id, (task, seen)) in std::mem::take(&mut self.checking) {
            match self.judge(&id, task, scan, inventory) {
                Some(ghost) => {
                    let since =
                        self.doubts.get(&id).filter(|doubt| doubt.ghost == ghost).map_or(seen, |doubt| doubt.since);
                    self.doubts.insert(id, Doubt { ghost, since, seen });
                }
                None => drop(self.doubts.remove(&id)),
            }
        }
        self.doubts.retain(|id, doubt| match doubt.ghost {
            Ghost::Orphan => scan.shims.contains(id),
            Ghost::LostExit(_) => is_live(inventory, id),
        });
    }

    fn judge(&self, id: &Id, task: Option<(State, i32)>, scan: &Scan, inventory: &Inventory) -> Option<Ghost> {
        let runtime = scan.runtime.as_ref().ok()?;
        let (is_live, has_shim) = (is_live(inventory, id), scan.shims.contains(id));
        let is_docker = runtime.product == Product::Docker;
        match task {
            // Pids mean the same here only if the daemon's shims are in sight.
            Some((state, pid)) if state.is_live() => {
                (is_live && !scan.shims.is_empty() && scan.gone.contains(&pid)).then_some(Ghost::LostExit(Some(pid)))
            }
            Some((state, _)) => (is_live && state == State::Exited).then_some(Ghost::LostExit(None)),
            None if scan.scenes.get(id).is_some_and(|scene| scene.helpers.iter().any(works_on_task)) => None,
            None if has_shim && is_docker => Some(Ghost::Orphan),
            // A pod's shim rightly outlives its pause task, and a sandbox in a virtual machine never had one.
            None if has_shim => {
                (!is_live && !inventory.members(id).any(|member| member.state.is_live())).then_some(Ghost::Orphan)
            }
            None => {
                let may_lack_task = !is_docker && inventory.get(id).is_some_and(|container| container.sandbox);
                (is_live && self.found_a_task && !may_lack_task).then_some(Ghost::LostExit(None))
            }
        }
    }
}

/// A plugin does not: kubelet has a forgotten sandbox's network torn down at once.
fn works_on_task(helper: &Helper) -> bool {
    !matches!(helper.job, Job::Cni { .. })
}

fn is_live(inventory: &Inventory, id: &Id) -> bool {
    inventory.get(id).is_some_and(|container| container.state.is_live())
}
