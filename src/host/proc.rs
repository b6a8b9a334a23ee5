//! Guarded reads under a movable /proc.
//!
//! A read of `stat`, `cmdline` or `environ` waits for a lock of the process, so it blocks for as long as that process is
//! stuck in an exec or a page fault. Each read therefore announces itself, for the [`super::Reader`] to watch.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use nix::time::ClockId;
use procfs::process::Stat;
use procfs::{FromRead, LoadAverage};

/// Command lines, mount tables and bundles are far smaller.
const FILE_LIMIT: u64 = 8 << 20;
/// The kernel's own limit on links in a path.
const LINK_LIMIT: usize = 40;
const PF_EXITING: u32 = 0x4;
const SIGKILL_BIT: u64 = 1 << 8;

/// What is being read, and how many reads have begun.
#[derive(Default)]
pub struct Beacon {
    pub subject: AtomicU64,
    pub reads: AtomicU64,
}

pub struct Proc {
    root: PathBuf,
    pub beacon: Arc<Beacon>,
    /// Subjects on which an earlier read is still blocked.
    pub blocked: Vec<u64>,
    pub denied: RefCell<BTreeSet<&'static str>>,
}

/// The part of `stat` that plegwatch uses, for a process or a thread.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sample {
    pub parent: i32,
    pub name: String,
    pub state: char,
    pub started: u64,
    pub cpu_ticks: u64,
    pub page_faults: u64,
    pub threads: i64,
    pub dying: bool,
}

impl From<Stat> for Sample {
    fn from(stat: Stat) -> Self {
        Self {
            parent: stat.ppid,
            state: stat.state,
            started: stat.starttime,
            cpu_ticks: stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs(),
            page_faults: stat.minflt + stat.majflt + stat.cminflt,
            threads: stat.num_threads,
            // The kernel marks a fatal signal as a SIGKILL pending in every thread.
            dying: stat.signal & SIGKILL_BIT != 0 || stat.flags & PF_EXITING != 0,
            name: stat.comm,
        }
    }
}

/// A process's CPU time over all its threads. It costs a tenth of what `stat` does, and takes no lock that may block.
#[derive(Clone, Copy)]
pub struct CpuClock(ClockId);

impl CpuClock {
    /// None unless this is the pid of a process; a further thread's is not.
    pub fn of(pid: i32) -> Option<Self> {
        nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid)).ok().map(Self)
    }

    pub fn time(self) -> Option<Duration> {
        self.0.now().ok().map(Duration::from)
    }
}

impl Proc {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), beacon: Arc::default(), blocked: Vec::new(), denied: RefCell::default() }
    }

    pub fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.root.join(file)
    }

    pub fn path_of(&self, pid: i32, file: &str) -> PathBuf {
        self.root.join(format!("{pid}/{file}"))
    }

    /// Runs a read that may block on `subject`, unless an earlier one still does.
    pub fn guarded<T>(&self, subject: impl Hash, read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let mut hasher = DefaultHasher::new();
        subject.hash(&mut hasher);
        if self.blocked.contains(&hasher.finish()) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.beacon.subject.store(hasher.finish(), Ordering::Relaxed);
        self.beacon.reads.fetch_add(1, Ordering::Relaxed);
        read()
    }

    /// Runs a read of one process, and notes a want of permission under `kind`.
    fn about<T>(&self, pid: i32, kind: &'static str, read: impl FnOnce() -> io::Result<T>) -> Option<T> {
        // Once one process has blocked a read, its fellow sufferers would use up the reader's threads.
        if !self.blocked.is_empty() && self.status(pid, "State").is_some_and(|state| state.starts_with('D')) {
            return None;
        }
        let result = self.guarded((pid, kind), read);
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            self.denied.borrow_mut().insert(kind);
        }
        result.ok()
    }

    /// A file of a process; `kind` names it in a warning about permission.
    pub fn text(&self, pid: i32, file: &str, kind: &'static str) -> Option<String> {
        self.about(pid, kind, || read_lossy(&self.path_of(pid, file)))
    }

    pub fn link(&self, pid: i32, file: &str, kind: &'static str) -> Option<String> {
        let target = self.about(pid, kind, || fs::read_link(self.path_of(pid, file)))?;
        Some(target.to_string_lossy().into_owned())
    }

    /// The numbered entries of a process's `task` or `fd`.
    pub fn numbers(&self, pid: i32, directory: &'static str) -> Vec<i32> {
        let entries = self.about(pid, directory, || fs::read_dir(self.path_of(pid, directory)));
        entries.into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
    }

    /// The strings of `cmdline` or `environ`. They may hold secrets: take what is needed and drop the rest.
    pub fn words(&self, pid: i32, file: &'static str) -> Vec<String> {
        self.text(pid, file, file).unwrap_or_default().split_terminator('\0').map(str::to_owned).collect()
    }

    /// A file of a process that takes none of its locks: `status`, `cgroup` or `wchan`.
    pub fn lockless(&self, pid: i32, file: &str) -> Option<String> {
        self.guarded((pid, file), || read_lossy(&self.path_of(pid, file))).ok()
    }

    pub fn status(&self, pid: i32, key: &str) -> Option<String> {
        field(&self.lockless(pid, "status")?, key).map(str::to_owned)
    }

    /// The real user, who is charged for the process's pipes.
    pub fn user(&self, pid: i32) -> Option<u32> {
        self.status(pid, "Uid")?.split_whitespace().next()?.parse().ok()
    }

    /// Reads `<directory>stat`, or, where that would block, what `status` has of the same.
    pub fn sample(&self, pid: i32, directory: &str) -> Option<Sample> {
        let mut buffer = [0; 1024];
        let read = || File::open(self.path_of(pid, &format!("{directory}stat")))?.read(&mut buffer);
        match self.about(pid, "stat", read) {
            Some(length) => Stat::from_read(&buffer[..length]).ok().map(Sample::from),
            None if self.blocked.is_empty() => None,
            None => sample_of_status(&self.lockless(pid, &format!("{directory}status"))?),
        }
    }

    pub fn load(&self) -> Option<LoadAverage> {
        LoadAverage::from_read(self.file(&self.path("loadavg"))?.as_bytes()).ok()
    }

    /// Whether both paths lead to one file. None if either cannot be reached.
    pub fn is_same_file(&self, one: &Path, other: &Path) -> Option<bool> {
        let identity = |path: &Path| self.metadata(path).map(|file| (file.dev(), file.ino())).ok();
        Some(identity(one)? == identity(other)?)
    }

    /// The root of the node's files. In a pod with `hostPID` it is not plegwatch's own.
    pub fn host_root(&self) -> PathBuf {
        let init = self.path("1/root");
        if init.is_dir() { init } else { PathBuf::from("/") }
    }

    /// Follows `path` as a process whose root is `root` would: the kernel would follow `/var/run` out of that root.
    pub fn resolve(&self, root: &Path, path: &str) -> PathBuf {
        let mut inside = PathBuf::new();
        let mut ahead = PathBuf::from(path);
        let mut links = 0;
        while let Some(part) = ahead.components().next() {
            let mut rest: PathBuf = ahead.components().skip(1).collect();
            match part {
                Component::Normal(name) => {
                    let next = root.join(&inside).join(name);
                    match self.guarded(&next, || fs::read_link(&next)) {
                        Ok(target) if links < LINK_LIMIT => (links, rest) = (links + 1, target.join(rest)),
                        _ => inside.push(name),
                    }
                }
                Component::ParentDir => drop(inside.pop()),
                Component::RootDir => inside.clear(),
                Component::CurDir | Component::Prefix(_) => {}
            }
            ahead = rest;
        }
        root.join(inside)
    }

    pub fn file(&self, path: &Path) -> Option<String> {
        self.guarded(path, || read_lossy(path)).ok()
    }

    pub fn metadata(&self, path: &Path) -> io::Result<fs::Metadata> {
        self.guarded(path, || fs::metadata(path))
    }
}

/// The value of a `Key: value` line.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).map(str::trim)
}

fn sample_of_status(status: &str) -> Option<Sample> {
    Some(Sample {
        parent: field(status, "PPid")?.parse().ok()?,
        name: field(status, "Name")?.to_owned(),
        state: field(status, "State")?.chars().next()?,
        threads: field(status, "Threads")?.parse().ok()?,
        dying: u64::from_str_radix(field(status, "SigPnd")?, 16).ok()? & SIGKILL_BIT != 0,
        ..Sample::default()
    })
}

fn read_lossy(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(2048);
    File::open(path)?.take(FILE_LIMIT).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
