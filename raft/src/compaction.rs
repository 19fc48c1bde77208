//! When to take a snapshot, and how much of the log to drop after it.
//!
//! The trigger counts bytes, because an entry holds one command or a thousand, and it grows with
//! the snapshot, so that a large state is not rewritten for a small log. The log is purged only to
//! the snapshot before the newest, so a server that is briefly away needs no snapshot. A leader
//! also keeps what a server that is in touch still lacks: one that is receiving a snapshot over a
//! slow link must find the log that follows it, or it would need snapshots without end.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics};
use tokio::sync::watch;

use crate::machine::Progress;
use crate::storage::Snapshots;
use crate::types::{Raft, Types, entries_through};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const IN_TOUCH: Duration = Duration::from_secs(3);
/// By then the log is several times the state, and the link is too slow ever to catch up.
const MAX_SNAPSHOTS_WAITED: usize = 32;
/// The snapshot's size over that of the log which is worth a new one. At a start, a byte of log takes
/// about four times as long as a byte of snapshot, so neither then takes much longer than the other.
const SNAPSHOT_TO_LOG: u64 = 4;

pub(crate) struct Compactor {
    pub(crate) raft: Raft,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) progress: watch::Receiver<Progress>,
    pub(crate) min_log_bytes: u64,
}

impl Compactor {
    /// Returns once openraft has stopped.
    pub(crate) async fn run(self) {
        // The last indexes of the snapshots that the log is not yet purged to, oldest first.
        let mut taken = VecDeque::new();
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let metrics = self.raft.metrics().borrow_watched().clone();
            taken.extend(
                metrics.snapshot.map(|id| id.index).filter(|index| taken.back() != Some(index)),
            );
            let may_purge = |oldest: &u64| {
                taken.len() > MAX_SNAPSHOTS_WAITED
                    || (taken.len() > 1 && !is_needed(&metrics, *oldest))
            };
            if let Some(index) = taken.front().copied().filter(may_purge) {
                taken.pop_front();
                if self.raft.trigger().purge_log(index).await.is_err() {
                    return;
                }
            }
            let threshold = self.min_log_bytes.max(self.snapshots.stored_bytes() / SNAPSHOT_TO_LOG);
            let is_due = self.progress.borrow().bytes_since_snapshot >= threshold;
            if is_due && self.raft.trigger().snapshot().await.is_err() {
                return;
            }
        }
    }
}

/// Whether a server that this one leads, and hears from, lacks the entry at `index`.
fn is_needed(metrics: &RaftMetrics<Types>, index: u64) -> bool {
    let is_in_touch = |id| {
        let heard = metrics.heartbeat.as_ref().and_then(|all| *all.get(id)?);
        heard.is_some_and(|at| at.into_inner().elapsed() < IN_TOUCH)
    };
    metrics
        .replication
        .iter()
        .flatten()
        .any(|(id, matched)| entries_through(*matched) <= index && is_in_touch(id))
}
