//! The simulated node's processes. Each is plegwatch itself under another name, and dies with its parent.

use std::ffi::CStr;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::Context;
use rustix::process::{PTracer, Signal};
use serde::{Deserialize, Serialize};

use super::Flavour;

const PART: &str = "SIMULATED_NODE_PART";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Part {
    Daemon {
        flavour: Flavour,
        pods: usize,
        directory: PathBuf,
    },
    /// With the verb and container of a runc that hangs under it.
    Shim(Option<(String, String)>),
    Runc,
    RuncInit,
}

pub(super) fn cast(command: &mut Command, part: &Part) -> anyhow::Result<()> {
    command.env_clear().env(PART, serde_json::to_string(part)?);
    Ok(())
}

/// The part that this process was started to play, if any.
pub fn part() -> Option<Part> {
    serde_json::from_str(&std::env::var(PART).ok()?).ok()
}

/// Starts an actor and waits until it is in place. Returns it with the pid of the process that will be stuck.
pub(super) fn spawn(part: &Part, name: &str, arguments: &[&str]) -> anyhow::Result<(Child, i32)> {
    let mut command = Command::new("/proc/self/exe");
    cast(&mut command, part)?;
    command.envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("_LIBCONTAINER_TOKEN", super::SECRET);
    let mut child = command.arg0(name).args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut line = String::new();
    BufReader::new(child.stdout.take().context("no pipe")?).read_line(&mut line)?;
    Ok((child, line.trim().parse()?))
}

pub fn play(part: Part) -> anyhow::Result<()> {
    // Lets an agent without root see what it waits on. Kernels without Yama refuse this, and do not need it.
    let _ = rustix::process::set_ptracer(PTracer::Any);
    let mut stuck = std::process::id().cast_signed();
    match part {
        // It ends with its input: a parent's death signal would follow the thread that started it.
        Part::Daemon { flavour, pods, directory } => return super::daemon::run(flavour, pods, &directory),
        Part::Shim(runc) => {
            enter(c"containerd-shim")?;
            if let Some((verb, id)) = runc {
                stuck = spawn(&Part::Runc, "runc", &["--root", "/run/runc", &verb, &id])?.1;
                if verb == "start" {
                    stuck = spawn(&Part::RuncInit, "runc", &["init"])?.1;
                }
            }
        }
        Part::Runc => enter(c"runc")?,
        Part::RuncInit => {
            enter(c"runc:[2:INIT]")?;
            writeln!(io::stdout(), "{stuck}")?;
            // As runc 1.0.0-rc93 does: write more than the pipe holds, meaning to read it afterwards.
            let (_reader, mut writer) = io::pipe()?;
            loop {
                writer.write_all(&[0; 1 << 16])?;
            }
        }
    }
    writeln!(io::stdout(), "{stuck}")?;
    loop {
        std::thread::park();
    }
}

fn enter(name: &CStr) -> rustix::io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    rustix::thread::set_name(name)
}
