//! The node's pods that wait to start, and when each is due for a look. Pods that are well cost no memory.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use crate::why::facts::Pod;

/// An ordinary attach, or the handover of a disk in a rollout, is over by then.
const PATIENCE: SignedDuration = SignedDuration::from_secs(60);
/// Each look lists events, so looks grow rarer as a pod waits: from the first of these to the second.
const LOOKS_APART: (SignedDuration, SignedDuration) = (SignedDuration::from_secs(20), SignedDuration::from_mins(10));

#[derive(Default)]
pub struct Waiting(HashMap<String, Entry>);

struct Entry {
    pod: Pod,
    /// None once it has had its event.
    due: Option<Timestamp>,
}

impl Waiting {
    pub fn update(&mut self, pod: Pod) {
        let earlier = self.0.remove(&pod.id.uid);
        if pod.awaits_start() {
            let due = earlier.map_or(pod.since.checked_add(PATIENCE).ok(), |entry| entry.due);
            self.0.insert(pod.id.uid.clone(), Entry { pod, due });
        }
    }

    pub fn remove(&mut self, uid: &str) {
        self.0.remove(uid);
    }

    /// Takes a new list, and remembers which of its pods have had their event.
    pub fn replace(&mut self, pods: Vec<Pod>) {
        self.0.retain(|uid, _| pods.iter().any(|pod| pod.id.uid == *uid));
        pods.into_iter().for_each(|pod| self.update(pod));
    }

    /// The pod that is due first, and when.
    pub fn next(&self) -> Option<(Timestamp, &Pod)> {
        self.0.values().filter_map(|entry| Some((entry.due?, &entry.pod))).min_by_key(|(due, _)| *due)
    }

    pub fn looked(&mut self, uid: &str, told: bool, now: Timestamp) {
        if let Some(entry) = self.0.get_mut(uid) {
            let pause = (now.duration_since(entry.pod.since) / 4).clamp(LOOKS_APART.0, LOOKS_APART.1);
            entry.due = (!told).then(|| now + pause);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::why::tests::{creating, now, ready};

    #[test]
    fn a_pod_is_told_once_even_across_watches_and_again_only_after_it_has_run() {
        let (mut waiting, pod) = (Waiting::default(), creating().pod);
        waiting.update(pod.clone());
        assert_eq!(waiting.next().unwrap().0, pod.since + PATIENCE);
        waiting.looked(&pod.id.uid, true, now());
        waiting.replace(vec![pod.clone()]);
        assert!(waiting.next().is_none());
        waiting.update(ready().pod);
        assert!(waiting.0.is_empty());
        waiting.update(pod);
        assert!(waiting.next().is_some());
    }

    #[test]
    fn a_pod_that_went_between_two_watches_is_forgotten() {
        let mut waiting = Waiting::default();
        waiting.update(creating().pod);
        waiting.replace(Vec::new());
        assert!(waiting.0.is_empty());
    }

    #[test]
    fn an_unexplained_pod_is_looked_at_again_later() {
        let (mut waiting, pod) = (Waiting::default(), creating().pod);
        waiting.update(pod.clone());
        waiting.looked(&pod.id.uid, false, now());
        assert_eq!(waiting.next().unwrap().0, now() + LOOKS_APART.1);
    }
}
