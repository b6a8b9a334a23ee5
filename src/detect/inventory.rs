//! The containers as last listed. It outlasts a list that hangs, which is when it is needed.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::Duration;

use super::Time;
use crate::runtime::{CallKind, Container, Id, State};

/// Long enough to even out a CronJob's minute.
const CHURN_WINDOW: Duration = Duration::from_mins(5);
/// A shim that the runtime forgets is found within a sweep, and must still be named.
const DEPARTED_LIMIT: usize = 512;

#[derive(Default)]
pub struct Inventory {
    containers: BTreeMap<Id, Container>,
    /// The containers of each sandbox.
    members: HashMap<Id, Vec<Id>>,
    departed: VecDeque<Container>,
    sizes: BTreeMap<CallKind, usize>,
    listed: HashSet<CallKind>,
    changes: VecDeque<(Time, usize)>,
    pub pods: usize,
    pub live: usize,
}

pub struct Changes {
    pub ids: Vec<Id>,
    /// They are only new to plegwatch.
    pub first: bool,
}

impl Inventory {
    pub fn update(&mut self, list: CallKind, mut listed: Vec<Container>, now: Time) -> Changes {
        let first = self.listed.insert(list) || list == CallKind::ListRecords;
        if list == CallKind::ListRecords {
            listed.retain(|record| !self.containers.contains_key(&record.id));
        }
        let present: HashSet<&Id> = listed.iter().map(|container| &container.id).collect();
        let covers = |container: &Container| match list {
            CallKind::ListSandboxes => container.sandbox,
            CallKind::ListContainers => !container.sandbox,
            _ => list == CallKind::DockerList,
        };
        let gone: Vec<_> = self.containers.extract_if(.., |id, old| covers(old) && !present.contains(id)).collect();
        let departures = gone.len();
        self.departed.extend(gone.into_iter().map(|(_, container)| container));
        self.departed.drain(..self.departed.len().saturating_sub(DEPARTED_LIMIT));
        listed.retain(|container| self.containers.get(&container.id) != Some(container));
        let ids: Vec<Id> = listed.iter().map(|container| container.id.clone()).collect();
        self.containers.extend(listed.into_iter().map(|container| (container.id.clone(), container)));
        if departures + ids.len() > 0 {
            self.index();
            self.changes.extend((!first).then_some((now, departures + ids.len())));
        }
        while self.changes.pop_front_if(|(time, _)| *time + CHURN_WINDOW < now).is_some() {}
        Changes { ids, first }
    }

    fn index(&mut self) {
        // containerd's records name no sandbox, so their pod's live one stands in.
        let live_sandboxes =
            self.containers.values().filter(|container| container.sandbox && container.state.is_live());
        let sandboxes: HashMap<String, Id> = live_sandboxes
            .filter_map(|sandbox| Some((sandbox.pod.as_ref()?.uid.clone(), sandbox.id.clone())))
            .collect();
        self.members.clear();
        for container in self.containers.values_mut().filter(|container| !container.sandbox) {
            let of_pod = || sandboxes.get(&container.pod.as_ref()?.uid).cloned();
            container.sandbox_id = container.sandbox_id.clone().or_else(of_pod);
            if let Some(sandbox) = &container.sandbox_id {
                self.members.entry(sandbox.clone()).or_default().push(container.id.clone());
            }
        }
        self.pods = self.iter().filter(|container| container.sandbox && container.state.is_live()).count();
        self.live = self.iter().filter(|container| container.state.is_live()).count();
    }

    /// A status is newer than the list.
    pub fn set_state(&mut self, id: &Id, state: State) {
        let Some(container) = self.containers.get_mut(id).filter(|_| state != State::Unknown) else { return };
        let change = isize::from(state.is_live()) - isize::from(container.state.is_live());
        container.state = state;
        self.live = self.live.saturating_add_signed(change);
        self.pods = self.pods.saturating_add_signed(if container.sandbox { change } else { 0 });
    }

    pub fn set_gone(&mut self, id: &Id) {
        self.set_state(id, State::Exited);
    }

    pub fn note_size(&mut self, list: CallKind, bytes: usize) {
        if bytes > 0 || self.sizes.contains_key(&list) {
            self.sizes.insert(list, bytes);
        }
    }

    /// Of the CRI lists' last replies.
    pub fn largest_reply(&self) -> Option<usize> {
        self.sizes.values().copied().max()
    }

    pub fn get(&self, id: &str) -> Option<&Container> {
        self.containers.get(id)
    }

    /// Also one that has left the list.
    pub fn recall(&self, id: &str) -> Option<&Container> {
        self.get(id).or_else(|| self.departed.iter().rfind(|container| *container.id == *id))
    }

    pub fn members(&self, sandbox: &str) -> impl Iterator<Item = &Container> {
        self.members.get(sandbox).into_iter().flatten().filter_map(|id| self.containers.get(id))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Container> {
        self.containers.values()
    }

    pub(super) fn len(&self) -> usize {
        self.containers.len()
    }

    pub fn churn_per_minute(&self, now: Time) -> f64 {
        let changes: usize = self.changes.iter().map(|(_, count)| count).sum();
        changes as f64 * 60.0 / now.clamp(Duration::from_mins(1), CHURN_WINDOW).as_secs_f64()
    }
}
