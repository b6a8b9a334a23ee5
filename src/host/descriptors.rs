//! Who holds which pipe, FUSE connection or file lock. Links and `fdinfo` only: a `stat` would enter the filesystem.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::proc::{Proc, field};
use super::table::Table;

#[derive(Clone, Debug, PartialEq)]
pub struct Descriptor {
    /// `pipe:[123]`, or a path.
    pub target: String,
    pub mount: Option<i32>,
    pub reads: bool,
    pub writes: bool,
    inode: Option<String>,
    fuse_connection: Option<String>,
}

impl Descriptor {
    pub fn read(proc: &Proc, pid: i32, fd: i32) -> Option<Self> {
        let target = proc.link(pid, &format!("fd/{fd}"), "fd")?;
        let info = proc.text(pid, &format!("fdinfo/{fd}"), "fdinfo")?;
        let flags = u32::from_str_radix(field(&info, "flags")?, 8).ok()?;
        // A descriptor that only marks a path can neither read nor write.
        let usable = flags & rustix::fs::OFlags::PATH.bits() == 0;
        Some(Self {
            target,
            mount: field(&info, "mnt_id").and_then(|id| id.parse().ok()),
            reads: usable && flags & 3 != 1,
            writes: usable && flags & 3 != 0,
            inode: field(&info, "ino").map(str::to_owned),
            fuse_connection: field(&info, "fuse_connection").map(str::to_owned),
        })
    }

    /// The descriptor in a thread's current system call, if its first argument is one.
    pub fn in_use(proc: &Proc, pid: i32, tid: i32) -> Option<Self> {
        let call = proc.text(pid, &format!("task/{tid}/syscall"), "syscall")?;
        let first = call.split(' ').nth(1)?.strip_prefix("0x")?;
        Self::read(proc, pid, i32::from_str_radix(first, 16).ok()?)
    }

    /// Containers have FIFOs of the same name, so the mount must match too. Kernels before 5.14 give no inode.
    fn is_same_file(&self, other: &Self) -> bool {
        (&self.target, self.mount, &self.inode) == (&other.target, other.mount, &other.inode)
    }
}

/// Every descriptor on the node by its target, read at most once in a scan and only if it is asked for.
pub struct Descriptors<'a> {
    proc: &'a Proc,
    table: &'a Table,
    by_target: OnceCell<HashMap<String, Vec<(i32, i32)>>>,
}

impl<'a> Descriptors<'a> {
    pub fn new(proc: &'a Proc, table: &'a Table) -> Self {
        Self { proc, table, by_target: OnceCell::new() }
    }

    pub fn by_target(&self) -> &HashMap<String, Vec<(i32, i32)>> {
        self.by_target.get_or_init(|| {
            let mut by_target: HashMap<String, Vec<(i32, i32)>> = HashMap::new();
            // A bystander that may not be read is not worth a warning.
            let denied = self.proc.denied.take();
            for &pid in self.table.entries.keys() {
                for fd in self.proc.numbers(pid, "fd") {
                    let target = self.proc.link(pid, &format!("fd/{fd}"), "fd");
                    if let Some(target) = target.filter(|target| target.starts_with(['/', 'p'])) {
                        by_target.entry(target).or_default().push((pid, fd));
                    }
                }
            }
            self.proc.denied.replace(denied);
            by_target
        })
    }

    fn holders(&self, target: &str, matches: impl Fn(&Descriptor) -> bool) -> Vec<i32> {
        let all = self.by_target().get(target).into_iter().flatten();
        let holds = |(pid, fd): &&(i32, i32)| Descriptor::read(self.proc, *pid, *fd).is_some_and(|held| matches(&held));
        let mut pids: Vec<i32> = all.filter(holds).map(|(pid, _)| *pid).collect();
        pids.dedup();
        pids
    }

    pub fn readers(&self, pipe: &Descriptor) -> Vec<i32> {
        self.holders(&pipe.target, |held| held.reads && held.is_same_file(pipe))
    }

    /// Kernels before 6.16 do not say which connection a descriptor serves.
    pub fn fuse_servers(&self, connection: &str) -> Vec<i32> {
        self.holders("/dev/fuse", |held| held.fuse_connection.as_deref() == Some(connection))
    }
}

/// In /proc/locks a waiter follows its holder under the same number, marked by an arrow.
pub fn lock_holder(locks: &str, waiter: i32) -> Option<i32> {
    let mut holder = None;
    for line in locks.lines() {
        let pid = line.split_whitespace().filter(|word| *word != "->").nth(4).and_then(|pid| pid.parse().ok());
        if !line.contains("->") {
            holder = pid;
        } else if pid == Some(waiter) {
            return holder.filter(|holder| *holder > 0);
        }
    }
    None
}
