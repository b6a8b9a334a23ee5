//! The node's limits that a stall can follow from.

use std::collections::HashMap;
use std::os::unix::fs::FileTypeExt;

use procfs::LoadAverage;
use rustix::process::Pid;

use super::cgroup::Hierarchy;
use super::descriptors::Descriptors;
use super::proc::Proc;

/// What the kernel charges for a pipe of the default size.
const PAGES_PER_PIPE: f64 = 16.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauge {
    pub value: f64,
    pub limit: f64,
}

impl Gauge {
    pub fn share(&self) -> f64 {
        self.value / self.limit
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    /// Threads against the node's limit, or the daemon's cgroup's if that is nearer.
    pub pids: Option<Gauge>,
    /// Of the daemon that is nearest to its limit.
    pub descriptors: Option<Gauge>,
    /// The percentage of the last minute in which every busy task waited.
    pub io_pressure: Option<f64>,
    pub memory_pressure: Option<f64>,
    pub load: f64,
}

pub fn read(proc: &Proc, pids: &Hierarchy, daemons: &[i32]) -> Limits {
    let number = |path: &std::path::Path| proc.file(path)?.trim().parse::<f64>().ok();
    let of_node = |limit: &str| Some(Gauge { value: proc.load()?.max.into(), limit: number(&proc.path(limit))? });
    let of_cgroup = |pid: &i32| {
        let (_, _, directory) = pids.directory(&proc.lockless(*pid, "cgroup")?)?;
        Some(Gauge { value: number(&directory.join("pids.current"))?, limit: number(&directory.join("pids.max"))? })
    };
    let descriptors = |pid: &i32| {
        let limits = proc.text(*pid, "limits", "limits")?;
        let limit = limits.lines().find_map(|line| line.strip_prefix("Max open files"))?.split_whitespace().next()?;
        // From Linux 6.2 the directory's size is the count, which spares a walk through thousands.
        let size = proc.metadata(&proc.path_of(*pid, "fd")).ok()?.len();
        let count = if size > 0 { size as usize } else { proc.numbers(*pid, "fd").len() };
        Some(Gauge { value: count as f64, limit: limit.parse().ok()? })
    };
    let pressure = |resource: &str| {
        let lines = proc.file(&proc.path("pressure").join(resource))?;
        lines
            .lines()
            .find(|line| line.starts_with("full"))?
            .split(' ')
            .find_map(|word| word.strip_prefix("avg60="))?
            .parse()
            .ok()
    };
    let node = ["sys/kernel/pid_max", "sys/kernel/threads-max"].into_iter().filter_map(of_node);
    Limits {
        pids: nearest(node.chain(daemons.iter().filter_map(of_cgroup))),
        descriptors: nearest(daemons.iter().filter_map(descriptors)),
        io_pressure: pressure("io"),
        memory_pressure: pressure("memory"),
        load: sysinfo::System::load_average().map_or(0.0, |load| load.one),
    }
}

/// The load average lags behind a sudden rush, so those that are ready to run now count too.
pub fn crowding(load: &LoadAverage) -> Option<f64> {
    // plegwatch itself may be confined to fewer CPUs than the node has.
    let cpus = rustix::thread::sched_getaffinity(Some(Pid::INIT)).ok()?.count();
    Some(f64::from(load.one).max(load.cur.into()) / f64::from(cpus))
}

fn nearest(gauges: impl Iterator<Item = Gauge>) -> Option<Gauge> {
    gauges.max_by(|a, b| a.share().total_cmp(&b.share()))
}

/// An estimate: the kernel does not publish the count, charges a pipe to its maker, and lets a pipe be resized.
pub fn pipe_pages(proc: &Proc, descriptors: &Descriptors<'_>) -> Option<Gauge> {
    let limit: f64 = proc.file(&proc.path("sys/fs/pipe-user-pages-soft"))?.trim().parse().ok()?;
    let mut users = HashMap::new();
    let mut is_roots = |pid: i32| *users.entry(pid).or_insert_with(|| proc.user(pid)) == Some(0);
    // The runtime's FIFOs lie in its own directories, which are safe to stat.
    let is_fifo = |target: &str, (pid, fd): (i32, i32)| {
        ["/run/containerd/", "/run/docker/", "/run/k3s/"].iter().any(|directory| target.starts_with(directory))
            && !target.contains("/rootfs/")
            && proc.metadata(&proc.path_of(pid, &format!("fd/{fd}"))).is_ok_and(|file| file.file_type().is_fifo())
    };
    let pipes = descriptors.by_target().iter().filter(|(target, holders)| {
        (target.starts_with("pipe:") || is_fifo(target, holders[0])) && holders.iter().any(|(pid, _)| is_roots(*pid))
    });
    let value = pipes.count() as f64 * PAGES_PER_PIPE;
    // A limit of zero is switched off, and no pipe at all means that root's cannot be seen.
    (limit > 0.0 && value > 0.0).then_some(Gauge { value, limit })
}
