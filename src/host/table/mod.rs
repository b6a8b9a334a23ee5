//! The process table. A scan reads only what is new or watched, which is what makes it cheap enough to repeat.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::time::Duration;

use super::kind::Kind;
use super::proc::{CpuClock, Proc, Sample};

/// Asking after more pids than this costs as much as listing /proc.
const BIRTH_LIMIT: i32 = 2000;

pub struct Entry {
    pub sample: Sample,
    /// None until it is classified, and again after an exec or a change of parent.
    pub kind: Option<Kind>,
    /// Whether the next scan reads it again.
    pub watched: bool,
    clock: Option<CpuClock>,
    /// Its CPU time just before a sample was read.
    cpu_time: Option<Duration>,
    /// A reused pid has another inode in /proc.
    inode: u64,
}

/// What a scan found of a known process.
#[derive(PartialEq)]
enum Found {
    Unread,
    Same,
    Changed,
    Gone,
}

impl Entry {
    fn revisit(&mut self, proc: &Proc, pid: i32, everything: bool) -> Found {
        let is_due = everything || self.kind.as_ref().is_some_and(Kind::is_watched);
        if !self.watched && (!is_due || self.has_slept()) {
            return Found::Unread;
        }
        let Some(mut sample) = proc.sample(pid, "") else { return Found::Gone };
        let has_changed = (sample.parent, &sample.name) != (self.sample.parent, &self.sample.name);
        // A sample from `status` has no start time.
        sample.started = sample.started.max(self.sample.started);
        (self.sample, self.watched) = (sample, false);
        if !has_changed {
            return Found::Same;
        }
        self.kind = None;
        Found::Changed
    }

    /// A sleeping process must run in order to stop, exec or die, and most seldom run.
    fn has_slept(&mut self) -> bool {
        let before = std::mem::replace(&mut self.cpu_time, self.clock.and_then(CpuClock::time));
        before.is_some() && self.cpu_time == before && matches!(self.sample.state, 'S' | 'I')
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
    /// The last pid that the kernel had handed out at each of the last two scans. A fork has its pid before it shows.
    latest_pids: [Option<i32>; 2],
}

impl Table {
    /// Returns whether any process came, went, changed its program or its parent. `latest_pid` is the kernel's last.
    pub fn refresh(&mut self, proc: &Proc, depth: Depth, latest_pid: Option<i32>) -> bool {
        let known = self.entries.len();
        let mut newcomers = Vec::new();
        if self.may_have_newcomer(latest_pid) || depth != Depth::Glance {
            let listed = listing(proc);
            self.entries.retain(|pid, entry| listed.get(pid) == Some(&entry.inode));
            newcomers.extend(listed.into_iter().filter(|(pid, _)| !self.entries.contains_key(pid)));
        }
        let mut changed = self.revisit(proc, depth == Depth::Everything) || self.entries.len() != known;
        for (pid, inode) in newcomers {
            let Some(sample) = proc.sample(pid, "") else { continue };
            // What was just forked is about to exec. At the first scan everything is new, and hardly any of it is.
            let (watched, clock) = (known > 0, CpuClock::of(pid));
            self.entries.insert(pid, Entry { sample, kind: None, watched, clock, cpu_time: None, inode });
            changed = true;
        }
        if changed {
            self.index();
            // One that could not be read just now may still be there, so the next scan lists.
            self.latest_pids[0] = None;
        }
        changed
    }

    /// Most pids go to threads, and to programs that are over by the next scan.
    fn may_have_newcomer(&mut self, latest: Option<i32>) -> bool {
        let [earlier, last] = self.latest_pids;
        // Sandboxes that imitate /proc say 0.
        self.latest_pids = [last, latest.filter(|pid| *pid > 0)];
        let (Some(earlier), [Some(last), Some(latest)]) = (earlier, self.latest_pids) else { return true };
        let has_wrapped = ![earlier, last, latest].is_sorted();
        has_wrapped || latest - earlier > BIRTH_LIMIT || (earlier + 1..=latest).any(exists)
    }

    /// Drops those that are gone, and returns whether one has changed.
    fn revisit(&mut self, proc: &Proc, everything: bool) -> bool {
        let (mut changed, mut awake) = (false, Vec::new());
        self.entries.retain(|&pid, entry| {
            let found = entry.revisit(proc, pid, everything);
            changed |= found == Found::Changed;
            awake.extend((found != Found::Unread).then_some(pid));
            found != Found::Gone
        });
        // A child's end wakes its parent.
        for child in awake.iter().filter_map(|pid| self.children.get(pid)).flatten().filter(|pid| !exists(**pid)) {
            self.entries.remove(child);
        }
        changed
    }

    fn index(&mut self) {
        let before = std::mem::take(&mut self.children);
        for (pid, entry) in &self.entries {
            self.children.entry(entry.sample.parent).or_default().push(*pid);
        }
        // An orphan gets a new parent without running.
        let orphans = before.iter().filter(|(parent, _)| **parent > 0 && !self.entries.contains_key(parent));
        for orphan in orphans.flat_map(|(_, children)| children).collect::<Vec<_>>() {
            self.watch(*orphan);
        }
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

fn exists(pid: i32) -> bool {
    CpuClock::of(pid).is_some()
}

/// Each pid with its inode.
fn listing(proc: &Proc) -> BTreeMap<i32, u64> {
    let directories = fs::read_dir(proc.path("")).into_iter().flatten().flatten();
    directories.filter_map(|directory| Some((directory.file_name().to_str()?.parse().ok()?, directory.ino()))).collect()
}

#[cfg(test)]
mod tests;
