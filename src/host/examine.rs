//! Reads every thread of a process and its descendants, and follows their waits to whoever is waited for.

use std::cell::RefCell;
use std::time::Duration;

use procfs::FromBufRead;
use procfs::process::{MountInfo, MountInfos};

use super::cgroup::Hierarchy;
use super::descriptors::{Descriptor, Descriptors, lock_holder};
use super::kind::Kind;
use super::proc::{Proc, field};
use super::table::Table;
use super::wait::Store;
use super::{Job, Process, Wait};
use crate::report::Role;
use crate::text::printable;

/// A workload may have thousands of each. The sick come first, and these many tell the story.
const CHILD_LIMIT: usize = 16;
const THREAD_LIMIT: usize = 2048;
/// Of descendants and followed waits together.
const DEPTH_LIMIT: usize = 12;

pub struct Examiner<'a> {
    pub proc: &'a Proc,
    pub table: &'a Table,
    pub freezer: &'a Hierarchy,
    pub descriptors: Descriptors<'a>,
    pub uptime: Duration,
    /// Everything examined, which the next scan must read again.
    pub examined: RefCell<Vec<i32>>,
}

impl Examiner<'_> {
    pub fn alone(&self, pid: i32) -> Option<Process> {
        self.examine(pid, Role::Other, false, &[])
    }

    pub fn with_descendants(&self, pid: i32, role: Role) -> Option<Process> {
        self.examine(pid, role, true, &[])
    }

    /// `path` holds the processes that led here, so that a circle of waits ends.
    fn examine(&self, pid: i32, inherited: Role, descend: bool, path: &[i32]) -> Option<Process> {
        let sample = self.table.sample(pid).filter(|_| path.len() < DEPTH_LIMIT && !path.contains(&pid))?;
        self.examined.borrow_mut().push(pid);
        let kind = self.table.kind(pid);
        let mut process = Process {
            pid,
            started: sample.started,
            // A sample that could not be read in full has no start time, and must not look old.
            age: if sample.started == 0 { Duration::ZERO } else { self.uptime.saturating_sub(ticks(sample.started)) },
            role: kind.and_then(Kind::role).unwrap_or(inherited),
            name: sample.name.clone(),
            command: self.command(pid, &sample.name, kind),
            cpu: ticks(sample.cpu_ticks),
            page_faults: sample.page_faults,
            traced: self.proc.status(pid, "TracerPid").is_some_and(|tracer| tracer != "0"),
            tid: pid,
            state: sample.state,
            wait: Wait::Idle("exited"),
            ..Process::default()
        };
        let has_pipe_reader = self.read_threads(&mut process);
        let path = [path, &[pid]].concat();
        let freeze = || self.freezer.freeze(self.proc, &self.proc.lockless(pid, "cgroup")?);
        match freeze().filter(|_| process.wait != Wait::Idle("exited")) {
            Some(freeze) => process.wait = Wait::Frozen(freeze),
            None => {
                let awaited = self.explain(&mut process, has_pipe_reader, &path);
                process.awaited =
                    awaited.iter().filter_map(|pid| self.examine(*pid, Role::Other, false, &path)).collect();
            }
        }
        if descend {
            let mut children = self.table.children(pid).to_vec();
            children.sort_by_key(|pid| self.table.sample(*pid).map(|child| (child.state != 'D', !child.dying)));
            let examine = |child: &i32| self.examine(*child, process.role, true, &path);
            process.children = children.iter().take(CHILD_LIMIT).filter_map(examine).collect();
        }
        Some(process)
    }

    fn command(&self, pid: i32, name: &str, kind: Option<&Kind>) -> String {
        printable(&match kind {
            Some(Kind::Helper { job: Job::Runtime(verb), .. }) => format!("{name} {verb}"),
            Some(Kind::Helper { job: Job::Cni { adding, .. }, .. }) => {
                format!("{name} {}", if *adding { "ADD" } else { "DEL" })
            }
            Some(Kind::Workload { .. }) => name.to_owned(),
            _ if name.starts_with("runc:[") => "runc init".to_owned(),
            // The kernel cuts a name at 15 bytes.
            Some(Kind::Shim(_)) => {
                let program = self.proc.words(pid, "cmdline").into_iter().next();
                program.and_then(|path| path.rsplit('/').next().map(str::to_owned)).unwrap_or_else(|| name.to_owned())
            }
            _ => name.to_owned(),
        })
    }

    /// Keeps the most telling thread. Returns whether one of them reads a pipe.
    fn read_threads(&self, process: &mut Process) -> bool {
        let pid = process.pid;
        let mut tids = self.proc.numbers(pid, "task");
        if tids.is_empty() {
            tids.push(pid);
        }
        let mut has_pipe_reader = false;
        for tid in tids.into_iter().take(THREAD_LIMIT) {
            let Some(thread) = self.proc.sample(pid, &format!("task/{tid}/")) else { continue };
            let function = self.proc.lockless(pid, &format!("task/{tid}/wchan")).unwrap_or_default();
            let mut wait = Wait::of(thread.state, &function);
            if function == "pipe_wait" && Descriptor::in_use(self.proc, pid, tid).is_some_and(|pipe| !pipe.reads) {
                wait = Wait::PipeWrite(None);
            }
            has_pipe_reader |= matches!(wait, Wait::PipeRead(_));
            process.running |= thread.state == 'R';
            process.dying |= thread.dying && !matches!(thread.state, 'Z' | 'X');
            if wait.rank() > process.wait.rank() {
                (process.tid, process.state, process.wait) = (tid, thread.state, wait);
            }
        }
        let sleeps = || {
            let status = self.proc.lockless(pid, &format!("task/{}/status", process.tid))?;
            field(&status, "voluntary_ctxt_switches")?.parse().ok()
        };
        process.sleeps = (process.state == 'D').then(sleeps).flatten();
        has_pipe_reader
    }

    /// Fills in what the wait is on, and returns who could end it.
    fn explain(&self, process: &mut Process, has_pipe_reader: bool, path: &[i32]) -> Vec<i32> {
        let pid = process.pid;
        let descriptor = || Descriptor::in_use(self.proc, pid, process.tid);
        let (wait, awaited) = match process.wait.clone() {
            Wait::PipeRead(_) => (Wait::PipeRead(descriptor().map(|pipe| printable(&pipe.target))), Vec::new()),
            Wait::PipeWrite(_) => {
                let Some(pipe) = descriptor() else { return Vec::new() };
                let (name, readers) = (printable(&pipe.target), self.descriptors.readers(&pipe));
                if readers == [pid] && !has_pipe_reader {
                    (Wait::PipeDeadlock(name), Vec::new())
                } else {
                    (Wait::PipeWrite(Some(name)), readers)
                }
            }
            Wait::FileLock => {
                let locks = self.proc.file(&self.proc.path("locks")).unwrap_or_default();
                (Wait::FileLock, lock_holder(&locks, pid).into_iter().collect())
            }
            Wait::Storage(store, _) => self.storage(pid, store, descriptor(), path),
            _ => return Vec::new(),
        };
        process.wait = wait;
        awaited
    }

    fn storage(&self, pid: i32, store: Store, descriptor: Option<Descriptor>, path: &[i32]) -> (Wait, Vec<i32>) {
        let table = self.proc.text(pid, "mountinfo", "mountinfo").unwrap_or_default();
        let mounts = MountInfos::from_buf_read(table.as_bytes()).map(|mounts| mounts.0).unwrap_or_default();
        let store_of = |mount: &MountInfo| Store::of_filesystem(&mount.fs_type);
        let servers = |mount: &MountInfo| match (store_of(mount), mount.majmin.strip_prefix("0:")) {
            (Store::Fuse, Some(connection)) => self.descriptors.fuse_servers(connection),
            _ => Vec::new(),
        };
        // Page waits look alike on every filesystem, so the descriptor's mount knows better than the function's name.
        let in_use =
            mounts.iter().find(|mount| descriptor.as_ref().is_some_and(|file| file.mount == Some(mount.mnt_id)));
        let mut candidates: Vec<&MountInfo> = match in_use {
            Some(mount) if store == Store::Disk || store_of(mount) == store => vec![mount],
            _ if store == Store::Disk => Vec::new(),
            // A call by path names no descriptor. A FUSE server does not wait for its own mount.
            _ => {
                let is_possible = |mount: &&MountInfo| !servers(mount).iter().any(|server| path.contains(server));
                mounts.iter().filter(|mount| store_of(mount) == store).filter(is_possible).collect()
            }
        };
        candidates.dedup_by_key(|mount| mount.majmin.clone());
        match candidates[..] {
            [] => (Wait::Storage(store, None), Vec::new()),
            [mount] => (Wait::Storage(store_of(mount), Some(describe(mount))), servers(mount)),
            _ => {
                let names: Vec<String> = candidates.iter().take(4).map(|mount| describe(mount)).collect();
                (
                    Wait::Storage(store, Some(format!("one of {} mounts: {}", candidates.len(), names.join("; ")))),
                    Vec::new(),
                )
            }
        }
    }
}

fn describe(mount: &MountInfo) -> String {
    // What stands before an @ may be a user's password.
    let source = mount.mount_source.as_deref().and_then(|source| source.rsplit('@').next()).unwrap_or("no source");
    printable(&format!("{} ({} from {source})", mount.mount_point.display(), mount.fs_type))
}

fn ticks(count: u64) -> Duration {
    Duration::from_secs_f64(count as f64 / procfs::ticks_per_second() as f64)
}
