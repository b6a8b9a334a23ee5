//! The programs that are really in use, and asking them for their versions.

use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::arguments::{flag, variable};
use super::bundle;
use super::proc::Proc;
use super::table::Table;

/// The name under which plegwatch runs itself to enter the node's root; see [`enter_and_ask`].
pub const CHROOT_NAME: &str = "plegwatch-version";
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Printing a version takes some tens of milliseconds.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Programs {
    pub list: Vec<Program>,
    /// Shims whose binary has been replaced since they started. They keep their old bugs.
    pub stale_shims: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    pub component: &'static str,
    /// Binaries that hold several programs choose by this name.
    name: String,
    /// Inside `root`.
    path: PathBuf,
    /// None where it is plegwatch's own.
    root: Option<PathBuf>,
    search_path: String,
    /// The inode and modification time: an upgrade changes them.
    identity: (u64, i64),
}

pub fn find(proc: &Proc, table: &Table, daemons: &[i32], shims: &[i32]) -> Programs {
    let running = daemons.iter().filter_map(|&pid| {
        let (component, name) = match table.sample(pid)?.name.as_str() {
            "dockerd" => ("docker", "dockerd"),
            "containerd" => ("containerd", "containerd"),
            "crio" => ("cri-o", "crio"),
            "kubelet" | "hyperkube" => ("kubelet", "kubelet"),
            "k3s-server" | "k3s-agent" => ("kubelet", "k3s"),
            _ => return None,
        };
        // The link reaches the binary that runs, even after an upgrade has replaced the file.
        let path = proc.path_of(pid, "exe");
        let file = proc.metadata(&path).ok()?;
        let (root, identity) = (foreign_root(proc, pid), (file.ino(), file.mtime()));
        Some(Program { component, name: name.to_owned(), path, root, search_path: DEFAULT_PATH.to_owned(), identity })
    });
    let is_stale = |pid: &&i32| proc.link(**pid, "exe", "exe").is_some_and(|path| path.ends_with(" (deleted)"));
    let named = |name: &str| daemons.iter().find(|pid| table.sample(**pid).is_some_and(|daemon| daemon.name == name));
    let starter = shims.first().or_else(|| named("containerd")).or_else(|| named("dockerd"));
    Programs {
        list: running.chain(starter.and_then(|pid| oci_runtime(proc, *pid))).collect(),
        stale_shims: shims.iter().filter(is_stale).count(),
    }
}

/// The runc that this shim would run now: it looks the name up at each call.
fn oci_runtime(proc: &Proc, shim: i32) -> Option<Program> {
    let conmons = flag(&proc.words(shim, "cmdline"), "r").map(str::to_owned);
    let binary = bundle::runtime_binary(proc, shim).or(conmons).unwrap_or_else(|| "runc".to_owned());
    let search_path = variable(&proc.words(shim, "environ"), "PATH").unwrap_or(DEFAULT_PATH).to_owned();
    let root = proc.path_of(shim, "root");
    let (path, file) = search_path.split(':').map(|directory| Path::new(directory).join(&binary)).find_map(|path| {
        let file = proc.metadata(&proc.resolve(&root, path.to_str()?)).ok()?;
        (path.is_absolute() && file.is_file()).then_some((path, file))
    })?;
    let name = path.file_name()?.to_str()?.to_owned();
    let component = if name.contains("crun") { "crun" } else { "runc" };
    let identity = (file.ino(), file.mtime());
    Some(Program {
        component,
        name,
        path,
        root: foreign_root(proc, shim).map(|_| proc.host_root()),
        search_path,
        identity,
    })
}

fn foreign_root(proc: &Proc, pid: i32) -> Option<PathBuf> {
    Some(proc.path_of(pid, "root")).filter(|root| proc.is_same_file(root, Path::new("/")) != Some(true))
}

impl Program {
    /// What `--version` prints. It blocks, for ever if the program's disk does.
    pub fn ask_version(&self) -> io::Result<String> {
        let mut command = Command::new(if self.root.is_some() { Path::new("/proc/self/exe") } else { &self.path });
        match &self.root {
            Some(root) => command.arg0(CHROOT_NAME).arg(root).arg(&self.path).arg(&self.name),
            None => command.arg0(&self.name).arg("--version"),
        };
        command.env_clear().env("PATH", &self.search_path).current_dir("/");
        // They are Go programs, and would spend a fifth of their short life on collecting garbage and idle threads.
        command.env("GOGC", "off").env("GOMAXPROCS", "1");
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let start = Instant::now();
        while child.try_wait()?.is_none() {
            if start.elapsed() > PATIENCE {
                child.kill()?;
            }
            std::thread::sleep((start.elapsed() / 32).clamp(Duration::from_millis(1), Duration::from_secs(1)));
        }
        // A wrapper's child may still hold the pipe, so take what is there and do not wait for its end.
        let mut output = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        rustix::io::ioctl_fionbio(&output, true)?;
        let mut printed = [0; 4096];
        let length = output.read(&mut printed)?;
        Ok(String::from_utf8_lossy(&printed[..length]).into_owned())
    }
}

/// Becomes `path --version` inside `root`, where the program's libraries and interpreter are. Returns only on failure.
pub fn enter_and_ask(root: &str, path: &str, name: &str) -> io::Error {
    match std::os::unix::fs::chroot(root) {
        Ok(()) => Command::new(path).arg0(name).arg("--version").current_dir("/").exec(),
        Err(error) => error,
    }
}
