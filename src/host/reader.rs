//! Runs the scanner on a thread of its own, and replaces that thread when a read blocks: such a read cannot be cancelled.

use std::path::PathBuf;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::oneshot;

use super::proc::{Beacon, Proc};
use super::{Scan, Scanner, Wanted};
use crate::runtime::Runtime;

/// A read of /proc takes microseconds.
const PATIENCE: Duration = Duration::from_millis(700);
/// Blocked threads cost little, but must not grow without bound.
const BLOCKED_LIMIT: usize = 16;

type Request = (Wanted, Vec<u64>, oneshot::Sender<Scan>);

struct Worker {
    requests: mpsc::Sender<Request>,
    beacon: Arc<Beacon>,
    tid: Arc<AtomicI32>,
    thread: JoinHandle<()>,
}

pub struct Reader {
    root: PathBuf,
    endpoint: Option<String>,
    runtime: Option<Runtime>,
    worker: Option<Worker>,
    blocked: Vec<(u64, JoinHandle<()>)>,
}

impl Reader {
    pub fn new(root: impl Into<PathBuf>, endpoint: Option<String>) -> Self {
        Self { root: root.into(), endpoint, runtime: None, worker: None, blocked: Vec::new() }
    }

    /// None if too many reads are blocked already, or no thread can be started.
    pub async fn scan(&mut self, wanted: Wanted) -> Option<Scan> {
        self.blocked.retain(|(_, thread)| !thread.is_finished());
        while self.blocked.len() < BLOCKED_LIMIT {
            let worker = self.worker.take().or_else(|| self.start())?;
            let (sender, reply) = oneshot::channel();
            let subjects = self.blocked.iter().map(|(subject, _)| *subject).collect();
            worker.requests.send((wanted.clone(), subjects, sender)).ok()?;
            if let Some(scan) = worker.finish(reply).await {
                self.runtime = scan.runtime.clone().ok();
                self.worker = Some(worker);
                return Some(scan);
            }
            self.blocked.push((worker.beacon.subject.load(Ordering::Relaxed), worker.thread));
        }
        None
    }

    fn start(&self) -> Option<Worker> {
        let (requests, inbox) = mpsc::channel::<Request>();
        let (proc, tid) = (Proc::new(&self.root), Arc::new(AtomicI32::new(0)));
        let (beacon, own_tid) = (proc.beacon.clone(), tid.clone());
        let mut scanner = Scanner::new(proc, self.endpoint.clone(), self.runtime.clone());
        let work = move || {
            own_tid.store(rustix::thread::gettid().as_raw_pid(), Ordering::Relaxed);
            for (wanted, blocked, reply) in inbox {
                let _ = reply.send(scanner.scan(&wanted, blocked));
            }
        };
        let thread = thread::Builder::new().name("scan".to_owned()).spawn(work).ok()?;
        Some(Worker { requests, beacon, tid, thread })
    }
}

impl Worker {
    /// None if it stays in one read.
    async fn finish(&self, mut reply: oneshot::Receiver<Scan>) -> Option<Scan> {
        let mut asleep_in = None;
        loop {
            if let Ok(scan) = tokio::time::timeout(PATIENCE / 2, &mut reply).await {
                return scan.ok();
            }
            let now = self.is_asleep().then(|| self.beacon.reads.load(Ordering::Relaxed));
            if now.is_some() && now == asleep_in {
                return None;
            }
            asleep_in = now;
        }
    }

    /// A thread that only waits for a busy CPU is not blocked.
    fn is_asleep(&self) -> bool {
        let state = Proc::new("/proc/self/task").status(self.tid.load(Ordering::Relaxed), "State");
        state.is_some_and(|state| !state.starts_with('R'))
    }
}
