//! The limits that density runs into, each with its figure, and a warning before it is reached.

use std::time::Duration;

use super::{Detector, Time};
use crate::host::Gauge;
use crate::report::{Limit, Versions, Warning};
use crate::runtime::KUBELET_REPLY_LIMIT;

/// Kubelet's constant for an unhealthy PLEG.
pub const PLEG_THRESHOLD: Duration = Duration::from_mins(3);
/// Leaves time to act on a limit that fills slowly.
const NEAR: f64 = 0.8;
/// Latency grows by leaps, so its warning comes earlier.
const NEAR_IN_TIME: f64 = 0.5;
/// The percentage of a minute in which nothing could run. A node that is merely busy stays far below.
const PRESSURE_LIMIT: f64 = 50.0;
const MIB: f64 = (1 << 20) as f64;

impl Detector {
    pub(super) fn limits(&mut self, versions: &Versions, now: Time) -> (Vec<Limit>, Vec<Warning>) {
        let (mut limits, mut warnings) = (Vec::new(), Vec::new());
        let mut watch = |name: &str, gauge: Option<Gauge>, near: f64, words: &dyn Fn(f64, f64) -> String| {
            let Some(gauge @ Gauge { value, limit }) = gauge else { return };
            let at_risk = gauge.share() >= near;
            limits.push(Limit { name: name.to_owned(), value, limit, at_risk });
            warnings.extend(at_risk.then(|| Warning { kind: name.to_owned(), message: words(value, limit) }));
        };
        let gauge = |value: f64, limit: f64| Gauge { value, limit };

        // A full node is the scheduler's aim, and no risk by itself.
        let max_pods = self.scan.as_ref().and_then(|scan| scan.max_pods).filter(|pods| *pods > 0);
        watch("pods", max_pods.map(|max| gauge(self.inventory.pods as f64, max as f64)), f64::INFINITY, &|_, _| {
            String::new()
        });
        let near = if self.catalogue.needs_large_pipes(versions) { NEAR } else { f64::INFINITY };
        watch("pipe-pages", self.pipe_pages, near, &|value, limit| {
            format!(
                "root's pipes hold about {value} pages of the {limit} in fs.pipe-user-pages-soft; beyond that, this runc deadlocks as it starts a container"
            )
        });
        let reply = self.inventory.largest_reply().map(|bytes| gauge(bytes as f64, KUBELET_REPLY_LIMIT as f64));
        watch("list-bytes", reply, NEAR, &|value, limit| {
            format!(
                "a list reply is {:.1} MiB of the {} MiB that kubelet accepts; remove dead containers",
                value / MIB,
                limit / MIB
            )
        });
        let relist = self.latency.projected_relist(self.inventory.len()).as_secs_f64();
        let relist = gauge(relist, PLEG_THRESHOLD.as_secs_f64());
        if self.complete && relist.share() < NEAR_IN_TIME {
            self.last_quick_relist = Some(now);
        }
        // A busy moment must not count, and the latencies of one may stand until the next sweep.
        let lasting = self.settings.sweep_interval.get() * 3 / 2;
        let near =
            if self.last_quick_relist.is_none_or(|last| now >= last + lasting) { NEAR_IN_TIME } else { f64::INFINITY };
        watch("relist-seconds", Some(relist), near, &|value, limit| {
            format!("a relist of every container would take {value:.0} s of the {limit} s that PLEG is allowed")
        });
        watch("pids", self.limits.pids, NEAR, &|value, limit| {
            format!("{value} of {limit} process ids are in use; without one, the runtime cannot start a thread")
        });
        watch("descriptors", self.limits.descriptors, NEAR, &|value, limit| {
            format!("a daemon holds {value} of its {limit} descriptors")
        });
        for (name, resource, pressure) in [
            ("io-pressure", "I/O", self.limits.io_pressure),
            ("memory-pressure", "memory", self.limits.memory_pressure),
        ] {
            watch(name, pressure.map(|pressure| gauge(pressure, PRESSURE_LIMIT)), 1.0, &|value, limit| {
                format!(
                    "every busy task waited for {resource} during {value:.0}% of the last minute; the limit is {limit}%"
                )
            });
        }
        (limits, warnings)
    }
}
