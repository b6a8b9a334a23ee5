//! How long answered calls have taken lately.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::Time;
use crate::report::DensityBand;
use crate::runtime::{Call, CallKind};

/// Few enough that the median follows the node within seconds.
const WINDOW: usize = 15;
/// Some kinds of call are rare, and a bad minute must not speak for them for ever.
const LATELY: Duration = Duration::from_secs(45);
/// Fewer calls than this say nothing of what is typical.
const QUORUM: usize = 3;
const SLOWEST_KEPT: usize = 5;
/// Two sweeps.
const SLOWEST_FOR: Duration = Duration::from_mins(2);
/// Containers in each band of density.
const BAND: usize = 50;

#[derive(Default)]
pub struct Latency {
    recent: BTreeMap<CallKind, (u64, VecDeque<(Duration, Time)>)>,
    newest: Time,
    slowest: Vec<(Duration, Call, Time)>,
    by_density: BTreeMap<usize, (u64, Duration)>,
}

impl Latency {
    pub fn record(&mut self, call: &Call, latency: Duration, containers: usize, now: Time) {
        let (count, window) = self.recent.entry(call.kind).or_default();
        *count += 1;
        window.push_front((latency, now));
        self.newest = now;
        // Lists are rare, so a long window would remember a bad minute for too long.
        window.truncate(if call.id.is_some() { WINDOW } else { WINDOW / 3 });

        self.slowest
            .retain(|(longest, other, time)| *time + SLOWEST_FOR > now && (other != call || *longest > latency));
        if self.slowest.iter().all(|(_, other, _)| other != call) {
            let place = self.slowest.partition_point(|(longest, ..)| *longest >= latency);
            self.slowest.insert(place, (latency, call.clone(), now));
            self.slowest.truncate(SLOWEST_KEPT);
        }

        // A list that hung says nothing about density, nor does the first, made before the containers were known.
        if matches!(call.kind, CallKind::DockerList | CallKind::ListContainers) && *count > 1 && latency.as_secs() < 15
        {
            let (lists, total) = self.by_density.entry(containers / BAND * BAND).or_default();
            (*lists, *total) = (*lists + 1, *total + latency);
        }
    }

    fn since(&self, kind: CallKind, time: Time) -> Vec<Duration> {
        let window = self.recent.get(&kind).into_iter().flat_map(|(_, window)| window);
        window.filter(|(_, ended)| *ended >= time).map(|(latency, _)| *latency).collect()
    }

    pub fn median(&self, kind: CallKind) -> Duration {
        lower_median(self.since(kind, Time::ZERO))
    }

    /// Each kind with its count and its longest recent call.
    pub fn kinds(&self) -> impl Iterator<Item = (CallKind, u64, Duration)> {
        self.recent.iter().map(|(kind, (count, window))| {
            (*kind, *count, window.iter().map(|(latency, _)| *latency).max().unwrap_or_default())
        })
    }

    pub fn slowest(&self) -> impl Iterator<Item = (&Call, Duration)> {
        self.slowest.iter().map(|(latency, call, _)| (call, *latency))
    }

    /// The highest median of late among the calls that PLEG makes.
    pub fn typical(&self) -> Duration {
        let kinds = self.recent.keys().filter(|kind| kind.is_pleg());
        let windows = kinds.map(|kind| self.since(*kind, self.newest.saturating_sub(LATELY)));
        windows.filter(|window| window.len() >= QUORUM).map(lower_median).max().unwrap_or_default()
    }

    /// One relist in which every pod has changed, as after kubelet's restart: a status for each container, in turn.
    /// Kubelet's lists for single pods are left out, which makes this a lower bound.
    pub fn projected_relist(&self, containers: usize) -> Duration {
        let status = self.median(CallKind::DockerInspect).max(self.median(CallKind::ContainerStatus));
        let lists = (self.median(CallKind::DockerList) * 2)
            .max(self.median(CallKind::ListSandboxes) + self.median(CallKind::ListContainers));
        lists + status.mul_f64(containers as f64)
    }

    pub fn by_density(&self) -> Vec<DensityBand> {
        let band = |(containers, (lists, total)): (&usize, &(u64, Duration))| DensityBand {
            containers: *containers,
            lists: *lists,
            mean_seconds: total.as_secs_f64() / *lists as f64,
        };
        self.by_density.iter().map(band).collect()
    }
}

/// So that two slow calls out of four make no slow node.
fn lower_median(mut latencies: Vec<Duration>) -> Duration {
    latencies.sort_unstable();
    latencies.get(latencies.len().saturating_sub(1) / 2).copied().unwrap_or_default()
}
