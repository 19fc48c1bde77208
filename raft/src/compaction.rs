//! When to take a snapshot, how much of the log to drop after it, and when writers must wait.
//!
//! A snapshot is due when the log behind the last one would be slow to replay, by its bytes or by
//! the time that it took to apply. Both thresholds grow with the snapshot, so that a large state is
//! not rewritten for a small log.
//!
//! The log is purged to the snapshot before the newest, so a server that is briefly away needs no
//! snapshot. A leader also keeps what a server that is in touch still lacks: one that is receiving
//! a snapshot over a slow link must find the log that follows it. Both allowances end at a budget of
//! bytes, beyond which a snapshot is the cheaper thing to send.
//!
//! If snapshots and purges still fall behind, the log is declared full, and new entries wait.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use openraft::{Instant as _, RaftMetrics};
use tokio::sync::watch;

use crate::applier::{Progress, Raft};
use crate::storage::{LogSize, Snapshots};
use crate::types::{Types, entries_through};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const IN_TOUCH: Duration = Duration::from_secs(3);

/// The snapshot's size over that of the log which is worth a new one. At a start, a byte of log takes
/// about four times as long as a byte of snapshot, so neither then takes much longer than the other.
const SNAPSHOT_TO_LOG: u64 = 4;

/// Costly commands may add this much to a replay, or the time to load the snapshot if that is more.
const MIN_REPLAY_TIME: Duration = Duration::from_millis(750);
const LOAD_NANOS_PER_BYTE: u64 = 8;

/// Ordinary commands take less than this to apply, even with the waits for a core on an overloaded
/// machine. Only the time beyond it counts as that of costly commands.
const USUAL_APPLY_NANOS_PER_BYTE: u64 = 256;

/// A server whose link is fast enough ever to catch up misses less than one snapshot's worth of
/// log while it receives the snapshot. The second is for installing it.
const KEPT_SNAPSHOTS: u64 = 2;
const MIN_KEPT_BYTES: u64 = 16 << 20;

/// Each purge costs syncs, so the log passes its budget by this much before one is forced.
const PURGE_STEP_BYTES: u64 = 4 << 20;

/// The thresholds for a snapshot of one size.
struct Budget {
    snapshot_after_bytes: u64,
    snapshot_after_time: Duration,
    kept_bytes: u64,
}

impl Budget {
    fn new(min_log_bytes: u64, snapshot_bytes: u64) -> Self {
        let snapshot_after_bytes = min_log_bytes.max(snapshot_bytes / SNAPSHOT_TO_LOG);
        let load_time = Duration::from_nanos(snapshot_bytes * LOAD_NANOS_PER_BYTE);
        let for_laggards = MIN_KEPT_BYTES.max(KEPT_SNAPSHOTS * snapshot_bytes);
        Self {
            snapshot_after_bytes,
            snapshot_after_time: MIN_REPLAY_TIME.max(load_time),
            kept_bytes: snapshot_after_bytes.max(for_laggards),
        }
    }

    /// This leaves room to write while a snapshot that was begun on time is being saved.
    fn full_bytes(&self) -> u64 {
        let room = self.snapshot_after_bytes.max(self.kept_bytes / 2);
        self.kept_bytes.saturating_add(room).saturating_add(PURGE_STEP_BYTES)
    }
}

pub(crate) struct Compactor {
    pub(crate) raft: Raft,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) progress: watch::Receiver<Progress>,
    pub(crate) log_size: watch::Sender<LogSize>,
    /// How many entries are being purged, whichever server still lacks them.
    pub(crate) forced_purges: watch::Sender<u64>,
    pub(crate) min_log_bytes: u64,
}

impl Compactor {
    /// Returns once openraft has stopped.
    pub(crate) async fn run(self) -> Result<(), Fatal<Types>> {
        // How many entries the newest snapshot holds, and the one before it.
        let mut newest = 0;
        let mut previous = 0;
        let mut purge_goal = 0;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let metrics = self.raft.metrics().borrow_watched().clone();
            if entries_through(metrics.snapshot) != newest {
                previous = newest;
                newest = entries_through(metrics.snapshot);
            }
            let budget = Budget::new(self.min_log_bytes, self.snapshots.stored_bytes());
            self.limit_growth(&metrics, &budget, purge_goal);
            purge_goal = self.purge(&metrics, &budget, previous).await?;
            if self.is_snapshot_due(&budget, newest) {
                self.raft.trigger().snapshot().await?;
            }
        }
    }

    /// Returns how many entries it wants purged.
    async fn purge(
        &self,
        metrics: &RaftMetrics<Types>,
        budget: &Budget,
        previous_snapshot: u64,
    ) -> Result<u64, Fatal<Types>> {
        let purged = entries_through(metrics.purged);
        let unwanted =
            self.entries_over_budget(budget).max(self.snapshots.dir.entries_to_replace());
        let forced = unwanted.min(entries_through(metrics.snapshot));
        let unneeded = if is_needed(metrics, previous_snapshot) { 0 } else { previous_snapshot };
        let goal = forced.max(unneeded);
        if goal > purged {
            self.raft.trigger().purge_log(goal - 1).await?;
        }
        if forced > purged {
            self.forced_purges.send_replace(forced);
        }
        Ok(goal)
    }

    fn entries_over_budget(&self, budget: &Budget) -> u64 {
        let size = self.log_size.borrow();
        if size.bytes() <= budget.kept_bytes.saturating_add(PURGE_STEP_BYTES) {
            return 0;
        }
        size.entries_to_purge(budget.kept_bytes)
    }

    /// A log with nothing committed left to purge is never full, since only new entries can
    /// bring word of further commits. Nor is that of a former leader whose purge was put off:
    /// openraft takes the purge up again only when it is asked for a longer one.
    fn limit_growth(&self, metrics: &RaftMetrics<Types>, budget: &Budget, purge_goal: u64) {
        let purged = entries_through(metrics.purged);
        let is_stuck = !metrics.state.is_leader() && purged < purge_goal;
        let can_shrink = !is_stuck && purged < self.progress.borrow().entries;
        let limit = if can_shrink { budget.full_bytes() } else { u64::MAX };
        self.log_size.send_if_modified(|size| size.set_limit(limit));
    }

    fn is_snapshot_due(&self, budget: &Budget, in_snapshot: u64) -> bool {
        let progress = *self.progress.borrow();
        let is_full = self.log_size.borrow().is_full();
        let could_purge = progress.entries.min(self.entries_over_budget(budget));
        let holds_up_purge = is_full && in_snapshot < could_purge;
        let to_replace = self.snapshots.dir.entries_to_replace();
        let replaces_damage = self.snapshots.is_damaged()
            || (in_snapshot < to_replace && to_replace <= progress.entries);
        let usual_nanos = progress.bytes_since_snapshot.saturating_mul(USUAL_APPLY_NANOS_PER_BYTE);
        let extra_time =
            progress.time_since_snapshot.saturating_sub(Duration::from_nanos(usual_nanos));
        progress.bytes_since_snapshot >= budget.snapshot_after_bytes
            || extra_time >= budget.snapshot_after_time
            || holds_up_purge
            || replaces_damage
    }
}

/// Whether a server that this one leads, and hears from, has fewer than `entries`.
fn is_needed(metrics: &RaftMetrics<Types>, entries: u64) -> bool {
    let is_in_touch = |id| {
        let heard = metrics.heartbeat.as_ref().and_then(|all| *all.get(id)?);
        heard.is_some_and(|at| at.into_inner().elapsed() < IN_TOUCH)
    };
    let mut followers = metrics.replication.iter().flatten();
    followers.any(|(id, matched)| entries_through(*matched) < entries && is_in_touch(id))
}
