//! The time that the leader puts into commands.
//!
//! It is not the time of day. Each leader counts on from the last reading in the state with its
//! monotonic clock, so the log's clock never runs ahead of real time, and a wall clock that jumps
//! cannot expire a stored outcome early.

use std::time::Instant;

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct LogClock(Mutex<Option<(u64, Instant)>>);

impl LogClock {
    /// `applied_ms` is the state's reading, which another leader may have moved on.
    pub(super) fn now_ms(&self, applied_ms: u64) -> u64 {
        let mut anchor = self.0.lock();
        let counted = anchor.map(|(ms, at)| ms + at.elapsed().as_millis() as u64);
        counted.filter(|&ms| ms >= applied_ms).unwrap_or_else(|| {
            *anchor = Some((applied_ms, Instant::now()));
            applied_ms
        })
    }
}
