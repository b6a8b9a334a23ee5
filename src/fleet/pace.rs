//! When to write a summary: soon after news, rarely otherwise, and never in a storm.

use std::time::Duration;

use tokio::time::Instant;

/// The pause after a write doubles between these while writes keep coming, whether from flapping or from failures.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

pub struct Pace {
    last: Option<Instant>,
    pause: Duration,
    is_wanted: bool,
}

impl Pace {
    pub fn new() -> Self {
        Self { last: None, pause: SHORTEST_PAUSE, is_wanted: false }
    }

    /// There is news, or the last write failed.
    pub fn hurry(&mut self) {
        self.is_wanted = true;
    }

    /// Whether to write now, given how often to write without news. If so, the write counts as made.
    pub fn take_turn(&mut self, now: Instant, renewal: Duration) -> bool {
        let quiet = self.last.map_or(Duration::MAX, |last| now - last);
        if quiet < if self.is_wanted { self.pause.min(renewal) } else { renewal } {
            return false;
        }
        let is_storm = self.is_wanted && quiet < 2 * LONGEST_PAUSE;
        let pause = if is_storm { LONGEST_PAUSE.min(2 * self.pause) } else { SHORTEST_PAUSE };
        *self = Self { last: Some(now), pause, is_wanted: false };
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds of a day at which it writes.
    fn writes(has_news: impl Fn(u64) -> bool) -> Vec<u64> {
        let (mut pace, start) = (Pace::new(), Instant::now());
        let writes_at = |second: &u64| {
            if has_news(*second) {
                pace.hurry();
            }
            pace.take_turn(start + Duration::from_secs(*second), Duration::from_hours(1))
        };
        (0..86_400).filter(writes_at).collect()
    }

    #[test]
    fn a_quiet_node_writes_once_an_interval_and_news_at_once() {
        assert_eq!(writes(|_| false).len(), 24);
        assert_eq!(writes(|second| second == 5000 || second == 5020)[..5], [0, 3600, 5000, 5020, 8620]);
    }

    #[test]
    fn endless_news_or_failure_slows_to_a_write_in_five_minutes() {
        let writes = writes(|_| true);
        assert_eq!(writes[..5], [0, 2, 6, 14, 30]);
        assert!(writes[8..].windows(2).all(|pair| pair[1] - pair[0] == 300));
    }
}
