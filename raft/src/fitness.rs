//! A leader stays in office only while it is of use there.
//!
//! Raft asks nothing of a leader but heartbeats. A leader can send those while nobody can call it,
//! while their answers come too late to confirm a read, or while its disk or its state machine stands
//! still. It looks for these faults itself, and hands over.
//!
//! # Invariants
//!
//! - A leader that cannot be called, is slow or has stalled hands over only to a voter that needs no vote
//!   from it and that a majority can call. Two unfit servers therefore never trade the leadership.
//! - A stall counts only if another server has got further, so work that is slow everywhere deposes nobody.

use std::convert::Infallible;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::handover::{Demands, hand_over, independent_successor, transfer_to};
use crate::types::entries_through;
use crate::{Replica, is_callable};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const CALL_BACK_INTERVAL: Duration = Duration::from_secs(1);

/// Longer than a busy machine stalls.
const READ_TIMEOUT: Duration = Duration::from_millis(1500);
/// A leader whose log stays full this long has a disk that is not merely busy.
const FULL_LOG_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a busy disk takes for a sync, and short enough that writers still wait for the successor.
const DISK_TIMEOUT: Duration = Duration::from_secs(2);
/// The last entry of a large restore takes seconds on every server.
const MACHINE_TIMEOUT: Duration = Duration::from_secs(4);

/// A handover that fails is tried again, for as long as its cause lasts.
pub(crate) async fn keep_from_leading_when_unfit(replica: &Replica) -> Infallible {
    tokio::select! {
        never = leave_when_uncallable(replica) => never,
        never = leave_when_far(replica) => never,
        never = leave_when_stalled(replica) => never,
        never = leave_when_diverged_or_full(replica) => never,
    }
}

async fn leave_when_uncallable(replica: &Replica) -> Infallible {
    let is_uncallable = async || replica.view().is_leader() && !is_callable(replica).await;
    loop {
        sleep(CALL_BACK_INTERVAL).await;
        if !is_uncallable().await {
            continue;
        }
        // A brief fault is over by the second count.
        let search = independent_successor(replica, Demands::default());
        let ((), successor) = tokio::join!(sleep(POLL_INTERVAL), search);
        if let Some(successor) = successor
            && is_uncallable().await
        {
            tracing::warn!(
                "most voters cannot call this server at {}, so it gives up the leadership; \
                 check its firewall and --advertise-addr",
                replica.profile().address
            );
            let _ = transfer_to(replica, &successor).await;
        }
    }
}

/// Over a slow link, appends still keep a leader in office, while a follower's read, which
/// takes up to three round trips, runs out of time.
async fn leave_when_far(replica: &Replica) -> Infallible {
    let mut slow_rounds = 0;
    loop {
        sleep(CALL_BACK_INTERVAL).await;
        let before = std::mem::replace(&mut slow_rounds, replica.read_index.slow_rounds());
        let leads = || replica.view().is_leader();
        if slow_rounds == before || !replica.read_index.is_mostly_slow(READ_TIMEOUT, leads).await {
            continue;
        }
        let demands = Demands { min_entries: 0, must_be_near: true };
        if let Some(successor) = independent_successor(replica, demands).await {
            tracing::warn!(
                "most voters answer this server too late to confirm a read, so it gives up the \
                 leadership; check its network"
            );
            let _ = transfer_to(replica, &successor).await;
        }
    }
}

async fn leave_when_stalled(replica: &Replica) -> Infallible {
    let mut disk = Stall::new(DISK_TIMEOUT);
    let mut machine = Stall::new(MACHINE_TIMEOUT);
    loop {
        sleep(POLL_INTERVAL).await;
        let furthest = furthest_matched(replica);
        let durable = replica.snapshots.dir.durable_entries();
        let applied = replica.applied_entries();
        let has_machine_stalled = machine.note(applied, furthest);
        let (part, min_entries) = if disk.note(durable, furthest) {
            ("disk", 0)
        } else if has_machine_stalled {
            ("state machine", applied + 1)
        } else {
            continue;
        };
        let demands = Demands { min_entries, must_be_near: false };
        if let Some(successor) = independent_successor(replica, demands).await {
            tracing::warn!("this server's {part} has stalled, so it gives up the leadership");
            let _ = transfer_to(replica, &successor).await;
        }
    }
}

/// A server that has diverged may still win an election, since its log may be the longest. It then
/// passes that log on, and the leadership with it.
async fn leave_when_diverged_or_full(replica: &Replica) -> Infallible {
    let stays_full =
        async || timeout(FULL_LOG_TIMEOUT, replica.log_room.wait_uncounted()).await.is_err();
    loop {
        sleep(POLL_INTERVAL).await;
        if replica.view().is_leader() && (replica.has_diverged() || stays_full().await) {
            let _ = hand_over(replica, None).await;
        }
    }
}

/// The most entries that any server has synced for this leader, or 0 if this server does not lead.
fn furthest_matched(replica: &Replica) -> u64 {
    let metrics = replica.raft.data_metrics();
    let metrics = metrics.borrow_watched();
    let matched = metrics.replication.iter().flatten();
    matched.map(|(_, last)| entries_through(*last)).max().unwrap_or(0)
}

/// Follows one count of entries, and notices when it stands still although there is more to do.
struct Stall {
    limit: Duration,
    entries: u64,
    since: Instant,
}

impl Stall {
    fn new(limit: Duration) -> Self {
        Self { limit, entries: 0, since: Instant::now() }
    }

    /// Returns whether `entries` has stood below `goal` for the limit.
    fn note(&mut self, entries: u64, goal: u64) -> bool {
        if entries != self.entries || entries >= goal {
            self.entries = entries;
            self.since = Instant::now();
        }
        self.since.elapsed() >= self.limit
    }
}
