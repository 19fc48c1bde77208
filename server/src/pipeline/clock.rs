//! The time that the leader puts into commands.
//!
//! It is not the time of day. Each leader counts on from the last reading in the state with its
//! monotonic clock, so the log's clock never runs ahead of real time, and a wall clock that jumps
//! cannot expire a stored outcome early.

use parking_lot::Mutex;
use tokio::time::Instant;

struct Anchor {
    term: u64,
    clock_ms: u64,
    at: Instant,
}

#[derive(Default)]
pub(super) struct LogClock(Mutex<Option<Anchor>>);

impl LogClock {
    /// `applied_ms` is the state's reading. An anchor from an earlier term is dropped: it has
    /// counted idle time that the leaders in between did not.
    pub(super) fn read_ms(&self, term: u64, applied_ms: u64, now: Instant) -> u64 {
        let mut anchor = self.0.lock();
        if let Some(anchor) = anchor.as_ref().filter(|anchor| anchor.term == term) {
            let counted_ms = anchor.clock_ms + (now - anchor.at).as_millis() as u64;
            if counted_ms >= applied_ms {
                return counted_ms;
            }
        }
        *anchor = Some(Anchor { term, clock_ms: applied_ms, at: now });
        applied_ms
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_returning_leader_counts_on_from_the_state() {
        let (clock, start) = (LogClock::default(), Instant::now());
        let hours = |count: u64| start + Duration::from_secs(3600 * count);
        assert_eq!(clock.read_ms(1, 500, start), 500);
        assert_eq!(clock.read_ms(1, 500, hours(1)), 3_600_500);
        assert_eq!(clock.read_ms(3, 3_600_600, hours(2)), 3_600_600);
    }
}
