//! How long to wait before slowness is called a hang. On a strained node everything takes longer, and nothing is stuck.

use std::time::Duration;

use super::{Detector, Sign, Stuck, Time, Trouble};

/// On a slow node a call is hung only when it takes this many times as long as its peers.
const OUTLIER: u32 = 10;
/// Even so, kubelet gives up on a call after two minutes.
const PATIENCE_LIMIT: Duration = Duration::from_mins(2);
/// Up to this many tasks for each CPU, a node is only busy.
const BUSY: f64 = 2.0;
/// With this many, healthy shims miss containerd's two seconds.
const STARVED: f64 = 16.0;

/// A spell in which the node's calls are slow.
#[derive(Clone, Copy, Debug)]
pub struct Spell {
    pub since: Time,
    last: Time,
}

#[derive(Default)]
pub struct Strain {
    pub spell: Option<Spell>,
    /// When the node was last so slow or so starved that a missed timeout meant nothing.
    last: Time,
}

impl Detector {
    /// Returns whether calls are slow at this moment.
    pub(super) fn note_strain(&mut self, now: Time) -> bool {
        let is_slow = self.latency.typical() >= self.settings.suspect_after.get()
            || self.latency.projected_relist(self.inventory.len()) >= super::density::PLEG_THRESHOLD;
        // Overload comes in waves, and a lull between two is no recovery.
        let lull = if self.is_overloaded() { self.settings.hung_after.get() * 4 } else { Duration::from_secs(1) };
        let earlier = self.strain.spell.filter(|spell| now < spell.last + self.settings.scan_interval.get() + lull);
        self.strain.spell =
            if is_slow { Some(Spell { since: earlier.map_or(now, |spell| spell.since), last: now }) } else { earlier };
        if is_slow || self.crowding() >= STARVED {
            self.strain.last = now;
        }
        is_slow
    }

    pub(super) fn is_overloaded(&self) -> bool {
        self.strain.spell.is_some_and(|spell| spell.last >= spell.since + self.settings.hung_after.get())
    }

    fn crowding(&self) -> f64 {
        self.scan.as_ref().map_or(0.0, |scan| scan.crowding)
    }

    /// For what only time speaks against.
    pub(super) fn patience(&self) -> Duration {
        let usual = self.settings.hung_after.get();
        let stretched = usual.mul_f64(self.crowding() / BUSY).max(self.latency.typical() * OUTLIER);
        usual.max(stretched.min(PATIENCE_LIMIT))
    }

    /// `signs` are those of the container that the call is about.
    pub(super) fn is_hung(&self, stuck: &Stuck, signs: &[Sign]) -> bool {
        // A daemon that has just started accepts connections before it answers them.
        let is_starting =
            self.schedule.connected.is_some_and(|connected| stuck.seen < connected + self.settings.down_after.get());
        // A process that has not even wanted a CPU all the while is not short of one.
        let is_explained = signs.iter().any(|sign| sign.since <= stuck.since + self.settings.suspect_after.get());
        let held = match stuck.trouble {
            Trouble::Silent if !is_explained => stuck.seen.saturating_sub(stuck.since.max(self.strain.last)),
            _ => stuck.held(),
        };
        let patience = if is_explained { self.settings.hung_after.get() } else { self.patience() };
        held >= patience && !(is_starting && stuck.call.id.is_none())
    }
}
