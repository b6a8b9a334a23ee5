//! Asks the Go programs in a wait chain for their goroutines. It blocks, for a few seconds at most for each.
//!
//! SIGUSR1 ends a process that does not catch it, so it goes only to programs known to answer it with a dump.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use procfs::process::Process;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::record::{Dump, Incident};
use super::stacks;
use crate::report::{Link, Role};

/// dockerd, containerd and the culprit's shim, with one to spare.
const PROCESS_LIMIT: usize = 4;
/// Five seconds in all: a daemon with a hundred thousand goroutines dumps them in about one.
const POLLS: u32 = 25;
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Some thirty thousand goroutines. It is read as a stream.
const READ_LIMIT: u64 = 64 << 20;
/// Files' times come from a clock that lags by a tick, and some file systems keep whole seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// What came of asking one process.
pub struct Outcome {
    time: Timestamp,
    pub message: String,
    dump: Option<Dump>,
}

impl Outcome {
    pub fn add_to(self, incident: &mut Incident) {
        incident.note(self.time, "GoroutineDump", &self.message);
        self.dump.into_iter().for_each(|dump| incident.add_dump(dump));
    }
}

pub fn dump_goroutines(chain: &[Link]) -> Vec<Outcome> {
    let mut pids = std::collections::BTreeSet::new();
    let targets = chain.iter().filter(|link| matches!(link.role, Role::Daemon | Role::Shim) && pids.insert(link.pid));
    let ask = |link: &Link| {
        let time = Timestamp::now();
        let (result, dump) = match dump_process(link, time) {
            Ok(Some(dump)) => ("its stacks are in this record".to_owned(), Some(dump)),
            Ok(None) => {
                ("asked to write its stacks to containerd's log; search it for `goroutine stack dump`".into(), None)
            }
            Err(error) => (format!("no dump: {error:#}"), None),
        };
        Outcome { time, message: format!("{} (pid {}): {result}", link.command, link.pid), dump }
    };
    targets.take(PROCESS_LIMIT).map(ask).collect()
}

/// None for a shim, which writes no file.
fn dump_process(link: &Link, time: Timestamp) -> anyhow::Result<Option<Dump>> {
    // Opened before the checks, so that the signal cannot reach a later process with this pid.
    let pid = Pid::from_raw(link.pid.max(0)).context("it has no pid")?;
    let pidfd = pidfd_open(pid, PidfdFlags::empty()).context("it is gone, or the kernel is older than 5.3")?;
    let process = Process::new(link.pid)?;
    let executable = process.exe()?;
    let program = executable.file_name().and_then(OsStr::to_str).unwrap_or("").trim_end_matches(" (deleted)");
    let place = match (link.role, program) {
        (Role::Daemon, "containerd") => Some(Place::of_containerd(&process)?),
        (Role::Daemon, "dockerd") => Some(Place::of_dockerd(&process)?),
        (Role::Shim, "containerd-shim" | "containerd-shim-runc-v1" | "containerd-shim-runc-v2") => None,
        _ => bail!("{program} is not known to survive the signal"),
    };
    let status = process.status()?;
    ensure!(status.sigcgt >> (Signal::USR1.as_raw() - 1) & 1 == 1, "it does not catch SIGUSR1");
    ensure!(!status.state.starts_with(['T', 't']), "it is stopped");
    let asked = SystemTime::now() - CLOCK_SLACK;
    pidfd_send_signal(&pidfd, Signal::USR1).context("it may not be signalled")?;

    let Some(place) = place else { return Ok(None) };
    let path = place.await_file(asked, status.euid)?;
    // Anyone can write to /tmp: follow no link and wait on no pipe.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(&path, flags, Mode::empty())?);
    let stacks = stacks::condense(BufReader::new(file.take(READ_LIMIT)).lines().map_while(Result::ok));
    // dockerd makes a new file each time, and under /run that is memory.
    let _ = fs::remove_file(path);
    Ok(Some(Dump { time, program: program.to_owned(), pid: link.pid, stacks }))
}

/// Where a daemon writes its dump.
struct Place {
    directory: PathBuf,
    prefix: String,
}

impl Place {
    fn of_containerd(process: &Process) -> anyhow::Result<Self> {
        let temporary = process.environ()?.remove(OsStr::new("TMPDIR")).unwrap_or("/tmp".into());
        Ok(Self::new(process, Path::new(&temporary), format!("containerd.{}.stacks.log", process.pid)))
    }

    fn of_dockerd(process: &Process) -> anyhow::Result<Self> {
        let arguments = process.cmdline()?;
        let mut words = arguments.iter().flat_map(|argument| argument.splitn(2, '='));
        let exec_root = words.find(|word| *word == "--exec-root").and(words.next()).unwrap_or("/run/docker");
        Ok(Self::new(process, Path::new(exec_root), "goroutine-stacks-".to_owned()))
    }

    /// Through the daemon's own root, which is right from inside a pod and for a unit with a private /tmp.
    fn new(process: &Process, directory: &Path, prefix: String) -> Self {
        // /var/run is an absolute link, which would lead back into our own root.
        let relative =
            directory.strip_prefix("/var/run").map_or(directory.to_owned(), |rest| Path::new("/run").join(rest));
        Self { directory: format!("/proc/{}/root/{}", process.pid, relative.display()).into(), prefix }
    }

    /// The daemon's own new file, once it has stopped growing.
    fn await_file(&self, since: SystemTime, owner: u32) -> anyhow::Result<PathBuf> {
        let mut previous = None;
        for _ in 0..POLLS {
            std::thread::sleep(POLL_INTERVAL);
            let entries = fs::read_dir(&self.directory).with_context(|| self.directory.display().to_string())?;
            let named = entries.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with(&self.prefix));
            let current =
                named.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).find_map(|(path, file)| {
                    let is_new = file.modified().is_ok_and(|modified| modified >= since);
                    (is_new && file.is_file() && file.uid() == owner && file.len() > 0).then_some((path, file.len()))
                });
            match current {
                Some(file) if previous.as_ref() == Some(&file) => return Ok(file.0),
                _ => previous = current,
            }
        }
        bail!("it wrote no file in {}; its log may have the stacks", self.directory.display())
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Child, Command, Stdio};

    use tempfile::TempDir;

    use super::*;

    /// A copy of the shell under a daemon's name.
    struct Impostor(Child, TempDir);

    impl Impostor {
        fn start(name: &str, setup: &str) -> Self {
            let directory = TempDir::new().unwrap();
            let program = directory.path().join(name);
            // By another process: a file that this one holds open while a test forks cannot be executed.
            assert!(Command::new("cp").arg("/bin/sh").arg(&program).status().unwrap().success());
            let mut command = Command::new(program);
            command.args(["-c", &format!("{setup}\necho; read line; read line"), "--exec-root"]).arg(directory.path());
            let mut child =
                command.env("TMPDIR", directory.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
            Self(child, directory)
        }

        fn dump(&self, role: Role) -> Outcome {
            dump_goroutines(&[Link { pid: self.0.id() as i32, role, ..Link::default() }]).remove(0)
        }
    }

    impl Drop for Impostor {
        fn drop(&mut self) {
            let _ = (self.0.kill(), self.0.wait());
        }
    }

    #[test]
    fn a_daemons_dump_is_read_from_where_it_writes_it_and_then_removed() {
        for (name, file) in [("containerd", "containerd.$$.stacks.log"), ("dockerd", "goroutine-stacks-1.log")] {
            let print = r#"printf "goroutine 1 [select]:\nmain.main()\n\t/m.go:9 +0x1\n""#;
            let daemon = Impostor::start(name, &format!("trap '{print} >$TMPDIR/{file}' USR1"));
            let outcome = daemon.dump(Role::Daemon);
            assert_eq!(outcome.dump.expect(&outcome.message).stacks, ["1 goroutine [select]:\nmain.main\n    /m.go:9"]);
            assert_eq!(fs::read_dir(daemon.1.path()).unwrap().count(), 1);
        }
    }

    #[test]
    fn a_process_that_the_signal_might_end_is_left_alone() {
        for (name, setup, reason) in [
            ("containerd-shim-runc-v2", "", "does not catch SIGUSR1"),
            ("containerd-shim-kata-v2", "trap exit USR1", "not known to survive"),
        ] {
            let mut shim = Impostor::start(name, setup);
            let message = shim.dump(Role::Shim).message;
            assert!(message.contains(reason) && shim.0.try_wait().unwrap().is_none(), "{message}");
        }
    }
}
