//! How large the log is, and whether it may grow.

use std::collections::VecDeque;

use tokio::sync::watch;

use crate::metrics::Metrics;

/// Entries are counted in runs of about this size, so a purge can aim this closely.
const RUN_BYTES: u64 = 256 << 10;

struct Run {
    /// The index that follows its last entry.
    end: u64,
    bytes: u64,
}

/// The weight of the entries that are not purged, those on their way to the disk included.
pub(crate) struct LogSize {
    /// Oldest first.
    runs: VecDeque<Run>,
    bytes: u64,
    limit: u64,
}

impl Default for LogSize {
    fn default() -> Self {
        Self { runs: VecDeque::new(), bytes: 0, limit: u64::MAX }
    }
}

impl LogSize {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether new entries should wait for a purge.
    pub(crate) fn is_full(&self) -> bool {
        self.bytes > self.limit
    }

    /// Returns whether that has made room in a full log.
    pub(crate) fn set_limit(&mut self, limit: u64) -> bool {
        let was_full = self.is_full();
        self.limit = limit;
        was_full && !self.is_full()
    }

    /// How many entries must be purged to leave no more than `bytes`.
    pub(crate) fn entries_to_purge(&self, bytes: u64) -> u64 {
        let mut left = self.bytes;
        let mut entries = 0;
        for run in &self.runs {
            if left <= bytes {
                break;
            }
            left -= run.bytes;
            entries = run.end;
        }
        entries
    }

    /// Counts entries that weigh `bytes`, and end before the index `end`.
    pub(super) fn append(&mut self, end: u64, bytes: u64) {
        self.bytes += bytes;
        match self.runs.back_mut().filter(|run| run.bytes < RUN_BYTES) {
            Some(run) => *run = Run { end, bytes: run.bytes + bytes },
            None => self.runs.push_back(Run { end, bytes }),
        }
    }

    pub(super) fn purge_before(&mut self, index: u64) {
        while let Some(run) = self.runs.pop_front_if(|run| run.end <= index) {
            self.bytes -= run.bytes;
        }
    }

    /// The rest of the run in which the cut falls is no longer counted.
    pub(super) fn truncate_from(&mut self, index: u64) {
        while let Some(run) = self.runs.pop_back_if(|run| run.end > index) {
            self.bytes -= run.bytes;
        }
    }
}

/// A handle with which new entries wait while the log is full.
#[derive(Clone)]
pub(crate) struct LogRoom {
    pub(crate) size: watch::Receiver<LogSize>,
    pub(crate) metrics: Metrics,
}

impl LogRoom {
    /// Resolves once the log may grow, and counts the wait if there is one.
    pub(crate) async fn wait(&self) {
        if self.size.borrow().is_full() {
            self.metrics.counter("muster_log_full_total", &[]).increment(1);
            self.wait_uncounted().await;
        }
    }

    pub(crate) async fn wait_uncounted(&self) {
        let _ = self.size.clone().wait_for(|size| !size.is_full()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_purge_of_the_entries_that_it_names_leaves_no_more_than_was_asked() {
        let mut size = LogSize::default();
        (1..=100).for_each(|end| size.append(end, RUN_BYTES / 2));
        size.truncate_from(80);
        size.set_limit(10 * RUN_BYTES);
        assert!(size.is_full());
        assert_eq!(size.entries_to_purge(40 * RUN_BYTES), 0);
        assert_eq!(size.entries_to_purge(10 * RUN_BYTES), 60);
        size.purge_before(60);
        assert_eq!((size.bytes(), size.is_full()), (10 * RUN_BYTES, false));
    }
}
