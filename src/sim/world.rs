//! The simulated containers, and the locks that make calls wait as they do in the real daemons.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;

use super::Flavour;

#[derive(Clone, Default)]
pub struct Container {
    pub id: String,
    pub pod: String,
    pub sandbox_id: String,
    pub starting: bool,
    pub exited: bool,
    pub locked: bool,
    pub silent: bool,
    pub failing: bool,
    /// None once the daemon has no task for it.
    pub pid: Option<u32>,
}

impl Container {
    pub fn new(pod: usize, sandbox: bool) -> Self {
        let pid = Some(std::process::id());
        Self { id: id(pod, sandbox), pod: format!("db-{pod}"), sandbox_id: id(pod, true), pid, ..Self::default() }
    }

    pub fn is_sandbox(&self) -> bool {
        self.id == self.sandbox_id
    }

    pub fn labels<T: FromIterator<(String, String)>>(&self) -> T {
        let (name, kind, docker_kind) =
            if self.is_sandbox() { ("POD", "sandbox", "podsandbox") } else { ("main", "container", "container") };
        [
            ("io.kubernetes.pod.namespace", "shop"),
            ("io.kubernetes.pod.name", &self.pod),
            ("io.kubernetes.pod.uid", &self.sandbox_id[..32]),
            ("io.kubernetes.container.name", name),
            ("io.kubernetes.sandbox.id", &self.sandbox_id),
            ("io.kubernetes.docker.type", docker_kind),
            ("io.cri-containerd.kind", kind),
        ]
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect()
    }
}

pub fn id(pod: usize, sandbox: bool) -> String {
    let quarter = |index: u8| {
        let mut hasher = DefaultHasher::new();
        (pod, sandbox, index).hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    };
    (0..4).map(quarter).collect()
}

#[derive(Default)]
pub struct State {
    pub containers: BTreeMap<String, Container>,
    pub delay: Duration,
    pub padding: usize,
    pub garbage: Option<String>,
}

pub struct World {
    pub flavour: Flavour,
    pub state: watch::Sender<State>,
    pub parked: AtomicUsize,
    pub silent_probes: AtomicUsize,
    pub calls: AtomicUsize,
}

impl World {
    pub fn new(flavour: Flavour, pods: usize) -> Self {
        let all = (0..pods).flat_map(|pod| [true, false].map(|sandbox| Container::new(pod, sandbox)));
        let state =
            State { containers: all.map(|container| (container.id.clone(), container)).collect(), ..State::default() };
        let (parked, silent_probes, calls) = Default::default();
        Self { flavour, state: watch::Sender::new(state), parked, silent_probes, calls }
    }

    /// Waits out the delay, and the lock of every container that the call touches. A caller that gives up stays counted.
    pub async fn wait(&self, is_locked: impl Fn(&State) -> bool) {
        self.calls.fetch_add(1, Ordering::Relaxed);
        let delay = self.state.borrow().delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        self.parked.fetch_add(1, Ordering::Relaxed);
        let _ = self.state.subscribe().wait_for(|state| !is_locked(state)).await;
        self.parked.fetch_sub(1, Ordering::Relaxed);
    }

    pub async fn inspect(&self, id: &str) -> Option<Container> {
        self.wait(|state| state.containers.get(id).is_some_and(|container| container.locked)).await;
        self.state.borrow().containers.get(id).cloned()
    }

    pub fn list<T>(&self, convert: impl Fn(&Container, String) -> Option<T>) -> Vec<T> {
        let state = self.state.borrow();
        state.containers.values().filter_map(|container| convert(container, "x".repeat(state.padding))).collect()
    }
}
