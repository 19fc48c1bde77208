//! When to take a snapshot, and how much of the log to drop after it.
//!
//! The trigger counts bytes, because an entry holds one command or a thousand, and it grows with
//! the snapshot, so that a large state is not rewritten for a small log. The log is purged only to
//! the snapshot before the newest, and not at all while one is being sent. A server that is briefly
//! away therefore needs no snapshot, and one that gets a snapshot finds the log that follows it.

use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;

use crate::machine::Progress;
use crate::storage::Snapshots;
use crate::types::Raft;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// Counts the snapshots on their way to other servers.
#[derive(Clone, Default)]
pub(crate) struct Transfers(Arc<Arc<()>>);

impl Transfers {
    /// The transfer counts until the result is dropped.
    pub(crate) fn begin(&self) -> Arc<()> {
        Arc::clone(&*self.0)
    }

    fn any(&self) -> bool {
        Arc::strong_count(&*self.0) > 1
    }
}

pub(crate) struct Compactor {
    pub(crate) raft: Raft,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) progress: watch::Receiver<Progress>,
    pub(crate) transfers: Transfers,
    pub(crate) min_log_bytes: u64,
}

impl Compactor {
    /// Returns once openraft has stopped.
    pub(crate) async fn run(self) {
        let (mut newest, mut purgeable) = (None, None);
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            let stored = self.raft.data_metrics().borrow_watched().snapshot;
            if stored != newest {
                purgeable = std::mem::replace(&mut newest, stored);
            }
            if let Some(last) = purgeable.take_if(|_| !self.transfers.any())
                && self.raft.trigger().purge_log(last.index).await.is_err()
            {
                return;
            }
            let threshold = self.min_log_bytes.max(self.snapshots.stored_bytes() / 2);
            let is_due = self.progress.borrow().bytes_since_snapshot >= threshold;
            if is_due && self.raft.trigger().snapshot().await.is_err() {
                return;
            }
        }
    }
}
