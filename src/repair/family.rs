//! A fresh look at a process and all its descendants. A scan is a second old, and reads only so many. All of it may block.

use std::collections::HashMap;

use anyhow::{bail, ensure};

use super::action::Target;
use super::ladder::{may_outlive_kill, second_writer};
use crate::host::Wait;
use crate::host::cgroup::Hierarchy;
use crate::host::proc::{Proc, Sample};
use crate::text;

pub struct Descendant {
    pub target: Target,
    pub parent: i32,
    /// It has left its ancestor's cgroups, as whatever runs in a container has.
    pub is_contained: bool,
}

fn proc() -> Proc {
    Proc::new("/proc")
}

/// A dead main thread may leave others behind.
fn living(pid: i32) -> Option<Sample> {
    proc().sample(pid, "").filter(|sample| !matches!(sample.state, 'Z' | 'X') || sample.threads > 1)
}

/// Whether the pid is still that process's.
pub fn is_alive(target: &Target) -> bool {
    living(target.pid).is_some_and(|sample| sample.started == target.started)
}

/// Whether it has not executed another program either, as `runc init` does to become the workload.
pub fn is_unchanged(target: &Target) -> bool {
    living(target.pid).is_some_and(|sample| (sample.started, &sample.name) == (target.started, &target.name))
}

/// A tracer may hold any one thread, and shows only as the state `t` if it is outside this pid namespace.
pub fn is_traced(target: &Target) -> bool {
    let is_held = |tid: i32| {
        proc().status(tid, "TracerPid").is_some_and(|tracer| tracer != "0")
            || proc().status(tid, "State").is_some_and(|state| state.starts_with('t'))
    };
    proc().numbers(target.pid, "task").into_iter().any(is_held)
}

/// The living descendants, parents first.
pub fn descendants(ancestor: &Target) -> anyhow::Result<Vec<Descendant>> {
    let (proc, mut children) = (proc(), HashMap::<i32, Vec<i32>>::new());
    // Unlike `stat`, `status` waits for no lock of a process that has nothing to do with this one.
    for pid in std::fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()) {
        if let Some(parent) = proc.status(pid, "PPid").and_then(|parent| parent.parse().ok()) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let cgroups = proc.lockless(ancestor.pid, "cgroup");
    let (mut found, mut parents) = (Vec::new(), vec![ancestor.pid]);
    while let Some(parent) = parents.pop() {
        for pid in children.remove(&parent).unwrap_or_default() {
            // A pid that was reused since the walk has another parent.
            let Some(Sample { name, started, .. }) = living(pid).filter(|now| now.parent == parent) else { continue };
            let target = Target { pid, started, command: text::printable(&name), name };
            found.push(Descendant { target, parent, is_contained: proc.lockless(pid, "cgroup") != cgroups });
            parents.push(pid);
        }
    }
    Ok(found)
}

pub fn require_empty(shim: &Target) -> anyhow::Result<()> {
    match descendants(shim)?.first() {
        Some(found) => bail!("{} still runs under the shim", found.target),
        None => Ok(()),
    }
}

/// Everything under the shim, provided that every thread of it would die of a SIGKILL.
pub fn killable_under(shim: &Target) -> anyhow::Result<Vec<Descendant>> {
    let (proc, family) = (proc(), descendants(shim)?);
    let freezer = Hierarchy::new(&proc.host_root(), "freezer");
    for Descendant { target, .. } in &family {
        let pid = target.pid;
        ensure!(pid.cast_unsigned() != std::process::id(), "it is plegwatch's own pod");
        let is_stuck = |tid: i32| {
            let function = proc.lockless(pid, &format!("task/{tid}/wchan")).unwrap_or_default();
            let thread = proc.sample(pid, &format!("task/{tid}/")).filter(|thread| !matches!(thread.state, 'Z' | 'X'));
            thread
                .is_some_and(|thread| may_outlive_kill(thread.dying, thread.state, &Wait::of(thread.state, &function)))
        };
        let is_frozen = proc.lockless(pid, "cgroup").is_some_and(|cgroups| freezer.freeze(&proc, &cgroups).is_some());
        ensure!(!is_frozen && !proc.numbers(pid, "task").into_iter().any(is_stuck), second_writer(target));
    }
    Ok(family)
}
