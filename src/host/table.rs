//! The process table. A scan reads only what is new or watched, which is what makes it cheap enough to repeat.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::time::Duration;

use super::kind::Kind;
use super::proc::{Proc, Sample};

/// Asking after more pids than this costs as much as listing /proc.
const BIRTH_LIMIT: i32 = 2000;

pub struct Entry {
    pub sample: Sample,
    /// None until it is classified, and again after an exec or a change of parent.
    pub kind: Option<Kind>,
    /// Whether the next scan reads it again.
    pub watched: bool,
    /// Its CPU time just before a sample was read.
    cpu_time: Option<Duration>,
    /// A reused pid has another inode in /proc.
    inode: u64,
    seen_in: u64,
}

impl Entry {
    /// A sleeping process must run in order to stop, exec or die, and most seldom run.
    fn has_slept(&mut self, cpu_time: Option<Duration>) -> bool {
        let before = std::mem::replace(&mut self.cpu_time, cpu_time);
        cpu_time.is_some() && cpu_time == before && matches!(self.sample.state, 'S' | 'I')
    }
}

/// How much a scan reads.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// What is watched. /proc is listed only if a process that was born lately is still there.
    Glance,
    /// What is watched, from a new listing.
    Listing,
    Everything,
}

#[derive(Default)]
pub struct Table {
    pub entries: BTreeMap<i32, Entry>,
    children: HashMap<i32, Vec<i32>>,
    scans: u64,
    /// The last pid that the kernel had handed out at each of the last two scans. A fork has its pid before it shows.
    latest_pids: [Option<i32>; 2],
}

impl Table {
    /// Returns whether any process came, went, changed its program or its parent.
    pub fn refresh(&mut self, proc: &Proc, depth: Depth) -> bool {
        self.scans += 1;
        let has_newcomer = self.may_have_newcomer(proc);
        let present = if depth == Depth::Glance && !has_newcomer { self.remaining(proc) } else { listing(proc) };
        let mut changed = false;
        for (pid, inode) in present {
            changed |= self.visit(proc, pid, inode, depth == Depth::Everything);
        }
        let before = self.entries.len();
        self.entries.retain(|_, entry| entry.seen_in == self.scans);
        changed |= self.entries.len() != before;
        if changed {
            self.children.clear();
            for (pid, entry) in &self.entries {
                self.children.entry(entry.sample.parent).or_default().push(*pid);
            }
        }
        changed
    }

    /// Most pids go to threads, and to programs that are over by the next scan.
    fn may_have_newcomer(&mut self, proc: &Proc) -> bool {
        // Sandboxes that imitate /proc say 0.
        let latest = proc.load().map(|load| load.latest_pid.cast_signed()).filter(|pid| *pid > 0);
        let [earlier, last] = self.latest_pids;
        self.latest_pids = [last, latest];
        let (Some(earlier), Some(last), Some(latest)) = (earlier, last, latest) else { return true };
        let has_wrapped = ![earlier, last, latest].is_sorted();
        has_wrapped || latest - earlier > BIRTH_LIMIT || (earlier + 1..=latest).any(|pid| proc.exists(pid))
    }

    /// The known processes, less the containers' that have ended. Reading finds the end of those that are watched.
    fn remaining(&self, proc: &Proc) -> Vec<(i32, u64)> {
        let has_ended =
            |pid: i32, entry: &Entry| matches!(entry.kind, Some(Kind::Workload { .. })) && !proc.exists(pid);
        let entries = self.entries.iter().filter(|(pid, entry)| !has_ended(**pid, entry));
        entries.map(|(pid, entry)| (*pid, entry.inode)).collect()
    }

    fn visit(&mut self, proc: &Proc, pid: i32, inode: u64, everything: bool) -> bool {
        let is_adopted = everything && self.sample(pid).is_some_and(|known| self.sample(known.parent).is_none());
        let known = self.entries.get_mut(&pid).filter(|entry| entry.inode == inode);
        let Some(entry) = known else {
            let Some(sample) = proc.sample(pid, "") else { return false };
            // What was just forked is about to exec. At the first scan everything is new, and hardly any of it is.
            let watched = self.scans > 1;
            self.entries.insert(pid, Entry { sample, kind: None, watched, cpu_time: None, inode, seen_in: self.scans });
            return true;
        };
        let mut changed = false;
        let is_due = everything || entry.kind.as_ref().is_some_and(Kind::is_watched);
        if entry.watched || is_adopted || (is_due && !entry.has_slept(proc.cpu_time(pid))) {
            let Some(mut sample) = proc.sample(pid, "") else { return false };
            changed = (sample.parent, &sample.name) != (entry.sample.parent, &entry.sample.name);
            if changed {
                entry.kind = None;
            }
            // A sample from `status` has no start time.
            sample.started = sample.started.max(entry.sample.started);
            (entry.sample, entry.watched) = (sample, false);
        }
        entry.seen_in = self.scans;
        changed
    }

    pub fn sample(&self, pid: i32) -> Option<&Sample> {
        self.entries.get(&pid).map(|entry| &entry.sample)
    }

    pub fn kind(&self, pid: i32) -> Option<&Kind> {
        self.entries.get(&pid)?.kind.as_ref()
    }

    pub fn children(&self, pid: i32) -> &[i32] {
        self.children.get(&pid).map_or(&[], Vec::as_slice)
    }

    /// Live processes by name, oldest first.
    pub fn named(&self, matches: impl Fn(&str) -> bool) -> Vec<i32> {
        let is_wanted = |entry: &Entry| matches(&entry.sample.name) && entry.sample.state != 'Z';
        let mut found: Vec<_> = self.entries.iter().filter(|(_, entry)| is_wanted(entry)).collect();
        found.sort_by_key(|(_, entry)| entry.sample.started);
        found.into_iter().map(|(pid, _)| *pid).collect()
    }

    pub fn watch(&mut self, pid: i32) {
        self.entries.entry(pid).and_modify(|entry| entry.watched = true);
    }

    pub fn forget_kinds(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.kind = None);
    }
}

fn listing(proc: &Proc) -> Vec<(i32, u64)> {
    let directories = fs::read_dir(proc.path("")).into_iter().flatten().flatten();
    directories.filter_map(|directory| Some((directory.file_name().to_str()?.parse().ok()?, directory.ino()))).collect()
}

#[cfg(test)]
mod tests {
    use std::process::{Child, Command};

    use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

    use super::*;

    /// A table that has settled, with a sleeping child of the given kind that was born meanwhile.
    fn table_with_child(proc: &Proc, kind: Kind) -> (Table, Child, i32) {
        let mut table = Table::default();
        (0..3).for_each(|_| _ = table.refresh(proc, Depth::Glance));
        let child = Command::new("sleep").arg("60").spawn().unwrap();
        let pid = child.id().cast_signed();
        while proc.sample(pid, "").unwrap().state != 'S' {
            std::thread::yield_now();
        }
        assert!(table.refresh(proc, Depth::Glance));
        table.entries.get_mut(&pid).expect("a glance finds a new process").kind = Some(kind);
        (0..3).for_each(|_| _ = table.refresh(proc, Depth::Everything));
        (table, child, pid)
    }

    #[test]
    fn a_sleeper_that_is_stopped_is_read_again() {
        let proc = Proc::new("/proc");
        for (kind, depth) in [(Kind::Shim("a".into()), Depth::Glance), (Kind::Other, Depth::Everything)] {
            let (mut table, mut child, pid) = table_with_child(&proc, kind);
            kill_process(Pid::from_child(&child), Signal::STOP).unwrap();
            waitpid(Some(Pid::from_child(&child)), WaitOptions::UNTRACED).unwrap();
            // The parent may hear of the stop before the kernel has charged the child for it.
            std::thread::sleep(Duration::from_millis(100));
            table.refresh(&proc, depth);
            child.kill().and_then(|()| child.wait()).unwrap();
            assert_eq!(table.sample(pid).unwrap().state, 'T');
        }
    }

    #[test]
    fn a_glance_sees_a_containers_process_end() {
        let proc = Proc::new("/proc");
        let (table, mut child, pid) =
            table_with_child(&proc, Kind::Workload { id: "a".into(), cgroups: String::new() });
        let is_there = || table.remaining(&proc).iter().any(|(known, _)| *known == pid);
        assert!(is_there());
        child.kill().and_then(|()| child.wait()).unwrap();
        assert!(!is_there());
    }

    #[test]
    fn proc_is_listed_unless_the_pids_since_two_scans_ago_are_known_to_be_gone() {
        let root = tempfile::tempdir().unwrap();
        let lists_after = |pids: [i32; 3]| {
            let mut table = Table::default();
            let scan = |pid| {
                fs::write(root.path().join("loadavg"), format!("0.00 0.00 0.00 1/90 {pid}\n")).unwrap();
                table.may_have_newcomer(&Proc::new(root.path()))
            };
            pids.map(scan)[2]
        };
        // No kernel hands out pids this high.
        let (own, unused) = (std::process::id().cast_signed(), 1 << 23);
        assert!(!lists_after([unused, unused + 5, unused + 9]));
        assert!(lists_after([own - 1, own, own]), "a live process");
        assert!(lists_after([unused, unused + 5, 300]), "wrapped");
        assert!(lists_after([unused, unused, unused + 5000]), "too many");
        assert!(lists_after([0, 0, 0]), "an imitation");
    }
}
