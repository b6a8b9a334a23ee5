//! A simulated node for `demo`, the tests and the benchmarks: real protocols on Unix sockets, and real processes that
//! deadlock. It runs as a child process, which takes one order a line and answers each with a line of JSON.

pub mod actors;
mod daemon;
mod docker;
mod grpc;
mod world;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::Context;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flavour {
    /// Engine API 1.40, over a containerd without CRI.
    Docker,
    /// 1.6: a silent shim is a success with nothing in it.
    Containerd,
    /// 2.3: a silent shim is an error.
    NewContainerd,
    /// Another runtime, which speaks only CRI v1alpha2.
    AlphaCri,
}

/// Numbers are those of pods: `db-0`, `db-1` and so on, each with a pause container and one named `main`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// The pause container's `runc init` deadlocks on its own pipe.
    StartHang(usize),
    ShimStop(usize),
    /// As `ShimStop`, while the daemon holds the container's lock.
    Lock(usize),
    RuncHang(usize),
    /// The lock is held and the shim is silent, and the kernel shows nothing.
    ShimDeadlock(usize),
    /// The container's status fails.
    StatusError(usize),
    LostExit(usize),
    Orphan(usize),
    /// Ends the pod's fault.
    Release(usize),
    /// Starts a shim for every pod, as a real node has.
    StartShims,
    /// Every call but a ping takes this many milliseconds.
    Delay(u64),
    /// Adds this many bytes of annotations to each listed container.
    Pad(usize),
    /// Answers every request with these bytes and hangs up; nothing restores the protocol.
    Garble(Option<String>),
    Count,
}

/// The truth about an order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Truth {
    pub pod: String,
    pub container: String,
    pub pid: i32,
    /// Calls that wait on a lock now, and probes that were ever left in a silent shim.
    pub parked: usize,
    pub silent_probes: usize,
    pub calls: usize,
}

/// A value that the simulated containers hold in their environments and arguments, and that must never be shown.
pub const SECRET: &str = "simulated-secret";

/// Dropping it ends the node and its processes.
pub struct Node {
    child: Child,
    answers: BufReader<ChildStdout>,
    pub endpoint: PathBuf,
}

impl Node {
    /// `program` is plegwatch itself. The sockets, and a `runc` that prints `runc_version`, go into `directory`.
    pub fn start(
        program: &Path,
        directory: &Path,
        flavour: Flavour,
        pods: usize,
        runc_version: &str,
    ) -> anyhow::Result<Self> {
        let runc = directory.join("runc");
        std::fs::write(&runc, format!("#!/bin/sh\necho 'runc version {runc_version}'\n"))?;
        std::fs::set_permissions(&runc, PermissionsExt::from_mode(0o755))?;
        let endpoint = directory.join(daemon::main_socket(flavour));
        let mut command = Command::new(program);
        actors::cast(&mut command, &actors::Part::Daemon { flavour, pods, directory: directory.to_owned() })?;
        command.arg("--containerd").arg(directory.join(daemon::CONTAINERD_SOCKET)).env("PATH", directory);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(child.stdout.take().context("no pipe")?);
        let mut node = Self { child, answers, endpoint };
        node.order(&Order::Count)?;
        Ok(node)
    }

    pub fn order(&mut self, order: &Order) -> anyhow::Result<Truth> {
        writeln!(self.child.stdin.as_mut().context("no pipe")?, "{}", serde_json::to_string(order)?)?;
        let mut line = String::new();
        self.answers.read_line(&mut line)?;
        serde_json::from_str(&line).context("the simulated node has ended")
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
