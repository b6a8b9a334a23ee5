//! The process table. A scan reads only what is new or watched, which is what makes it cheap enough to repeat.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::time::Duration;

use super::kind::Kind;
use super::proc::{Proc, Sample};

pub struct Entry {
    pub sample: Sample,
    /// None until it is classified, and again after an exec or a change of parent.
    pub kind: Option<Kind>,
    /// Whether the next scan reads it again.
    pub watched: bool,
    /// A shim's CPU time just before its sample was read.
    cpu_time: Option<Duration>,
    /// A reused pid has another inode in /proc.
    inode: u64,
    seen_in: u64,
}

#[derive(Default)]
pub struct Table {
    pub entries: BTreeMap<i32, Entry>,
    children: HashMap<i32, Vec<i32>>,
    scans: u64,
}

impl Table {
    /// Returns whether any process came, went, changed its program or its parent.
    pub fn refresh(&mut self, proc: &Proc, everything: bool) -> bool {
        self.scans += 1;
        let mut changed = false;
        for directory in fs::read_dir(proc.path("")).into_iter().flatten().flatten() {
            if let Some(pid) = directory.file_name().to_str().and_then(|name| name.parse().ok()) {
                changed |= self.visit(proc, pid, directory.ino(), everything);
            }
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

    fn visit(&mut self, proc: &Proc, pid: i32, inode: u64, everything: bool) -> bool {
        let known = self.entries.get_mut(&pid).filter(|entry| entry.inode == inode);
        let Some(entry) = known else {
            let Some(sample) = proc.sample(pid, "") else { return false };
            // What was just forked is about to exec. At the first scan everything is new, and hardly any of it is.
            let watched = self.scans > 1;
            self.entries.insert(pid, Entry { sample, kind: None, watched, cpu_time: None, inode, seen_in: self.scans });
            return true;
        };
        let mut changed = false;
        // A process must run in order to stop, and a shim seldom runs.
        let cpu_time = matches!(entry.kind, Some(Kind::Shim(_))).then(|| proc.cpu_time(pid)).flatten();
        let has_slept = cpu_time.is_some() && std::mem::replace(&mut entry.cpu_time, cpu_time) == cpu_time;
        let is_still = has_slept && entry.sample.state == 'S';
        if everything || entry.watched || (entry.kind.as_ref().is_some_and(Kind::is_watched) && !is_still) {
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
