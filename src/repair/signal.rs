//! Signals single processes, never a group, and only the very process that was seen. All of it may block.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal};

use super::action::{Action, Target};
use super::family::{self, Descendant};

/// For a helper to exit by itself once what it waited for has ended.
const GRACE: Duration = Duration::from_secs(2);

pub struct Sender {
    /// A read that blocks may return minutes after the step was given up. Nothing is sent then.
    pub deadline: Instant,
    pub open: fn(Pid, PidfdFlags) -> rustix::io::Result<OwnedFd>,
}

impl Sender {
    /// Returns whether the process was still there.
    pub fn send(&self, target: &Target, signal: Signal) -> anyhow::Result<bool> {
        let pid = Pid::from_raw(target.pid).filter(|pid| !pid.is_init()).context("init is never signalled")?;
        // Opened before the comparison, the descriptor can only mean the process that was compared.
        let descriptor = (self.open)(pid, PidfdFlags::empty());
        if !family::is_unchanged(target) {
            return Ok(false);
        }
        ensure!(Instant::now() < self.deadline, "the evidence has grown stale");
        let sent = match descriptor.and_then(|descriptor| rustix::process::pidfd_send_signal(descriptor, signal)) {
            // Before 5.3, or under a seccomp profile of that age.
            Err(Errno::NOSYS | Errno::PERM) => rustix::process::kill_process(pid, signal),
            sent => sent,
        };
        match sent {
            Err(Errno::SRCH) => Ok(false),
            Err(Errno::PERM) => bail!("no permission to signal {target}; plegwatch needs root and CAP_KILL"),
            sent => sent.map(|()| true).with_context(|| format!("cannot signal {target}")),
        }
    }

    /// Ends none of the rest unless `first` is still there, and then as many as it can.
    fn end<'a>(&self, first: &Target, rest: impl IntoIterator<Item = &'a Target>) -> anyhow::Result<()> {
        ensure!(self.send(first, Signal::KILL)?, "{first} has moved on by itself");
        let results: Vec<_> = rest.into_iter().map(|target| self.send(target, Signal::KILL).map(drop)).collect();
        results.into_iter().collect()
    }

    fn end_helper(&self, named: &[Target], last: Option<&Target>, is_exec: bool) -> anyhow::Result<()> {
        // Noted first: once a parent has died, nothing says whose its children were.
        let mut targets: Vec<Target> = Vec::new();
        for target in named {
            if !targets.iter().any(|noted| noted.pid == target.pid) {
                // One that has become the workload takes its descendants with it.
                let descendants = family::descendants(target)?;
                let family = family::is_unchanged(target).then_some(descendants);
                targets.push(target.clone());
                targets.extend(without_workloads(family.unwrap_or_default(), is_exec));
            }
        }
        let (first, rest) = targets.split_first().context("no helper is in sight")?;
        self.end(first, rest)?;
        let start = Instant::now();
        while last.is_some_and(family::is_unchanged) && start.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(50));
        }
        last.into_iter().try_for_each(|target| self.send(target, Signal::KILL).map(drop))
    }
}

/// What `runc exec` has put into the container is a workload as soon as it is no longer `runc init`.
pub fn without_workloads(family: Vec<Descendant>, is_exec: bool) -> Vec<Target> {
    let (mut helpers, mut spared) = (Vec::new(), Vec::new());
    for Descendant { target, parent, is_contained } in family {
        if spared.contains(&parent) || (is_exec && is_contained && !target.name.starts_with("runc:[")) {
            spared.push(target.pid);
        } else {
            helpers.push(target);
        }
    }
    helpers
}

/// Carries out a step that needs nothing but the kernel. Returns the processes that the runtime must now kill.
pub fn perform(action: &Action, deadline: Instant) -> anyhow::Result<Vec<Target>> {
    let sender = Sender { deadline, open: rustix::process::pidfd_open };
    match action {
        Action::Resume(targets) => {
            for target in targets {
                ensure!(!family::is_traced(target), "{target} is being traced");
                sender.send(target, Signal::CONT)?;
            }
        }
        Action::Thaw(freeze) => {
            let thawed = if freeze.control.ends_with("freezer.state") { "THAWED" } else { "0" };
            std::fs::write(&freeze.control, thawed).with_context(|| format!("cannot thaw {}", freeze.cgroup))?;
        }
        Action::EndHelper { first, last, is_exec } => sender.end_helper(first, last.as_ref(), *is_exec)?,
        Action::Release(shim) => {
            family::require_empty(shim)?;
            sender.end(shim, [])?;
        }
        Action::RestartPod(shim) => {
            let family = family::killable_under(shim)?;
            // containerd kills the containers of a dead shim, and would leave its helpers behind.
            sender.end(shim, family.iter().filter(|member| !member.is_contained).map(|member| &member.target))?;
            return Ok(family.into_iter().map(|member| member.target).collect());
        }
        Action::RestartRuntime(_) | Action::HandOver(_) => bail!("this step sends no signal"),
    }
    Ok(Vec::new())
}
