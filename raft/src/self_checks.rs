//! What a server does about its own health, beside the comparison of states.

use std::convert::Infallible;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep, timeout};

use crate::Replica;
use crate::cluster::changes::{hand_over, voters_in_touch};
use crate::comparison::REST_TO_WORK;
use crate::types::entries_through;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A leader whose log stays full this long has a disk that is not merely busy.
const FULL_LOG_TIMEOUT: Duration = Duration::from_secs(5);

/// Longer than a busy disk takes for a sync, and short enough that writers still wait for the successor.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

/// Reads the snapshot and the log at every interval, so that damage is found while memory can mend it.
pub(crate) async fn keep_checking_files(replica: &Replica) -> Infallible {
    let mut rest = Duration::ZERO;
    loop {
        sleep(replica.config.check_interval.max(rest)).await;
        let began = Instant::now();
        replica.snapshots.check().await;
        // A failure has raised the fault.
        let _ = replica.log_checker.check().await;
        rest = began.elapsed().saturating_mul(REST_TO_WORK);
    }
}

/// Hands the leadership to another server while this one could take no write.
///
/// A server that has diverged may still win an election, since its log may be the longest. It then
/// passes that log on, and the leadership with it.
pub(crate) async fn keep_from_leading_when_unfit(replica: &Replica) -> Infallible {
    let mut stall = Stall { at: None, since: Instant::now() };
    loop {
        sleep(POLL_INTERVAL).await;
        let is_stalled = stall.note(waiting_for_own_disk(replica));
        if is_stalled {
            tracing::warn!("writes wait for this server's disk, so it gives up the leadership");
        }
        if replica.view().is_leader()
            && (is_stalled || replica.has_diverged() || stays_full(replica).await)
        {
            let _ = hand_over(replica, None).await;
        }
    }
}

/// How many entries a server has synced, and how many it has applied.
#[derive(Clone, Copy, PartialEq)]
struct Position {
    durable: u64,
    applied: u64,
}

struct Stall {
    at: Option<Position>,
    since: Instant,
}

impl Stall {
    /// Returns true once for each [`STALL_TIMEOUT`] that the leader waits at one position.
    fn note(&mut self, waiting_at: Option<Position>) -> bool {
        let has_moved = std::mem::replace(&mut self.at, waiting_at) != waiting_at;
        let is_over = !has_moved && waiting_at.is_some() && self.since.elapsed() >= STALL_TIMEOUT;
        if has_moved || is_over {
            self.since = Instant::now();
        }
        is_over
    }
}

/// The leader's position, if another server has synced an entry that it has neither synced nor applied,
/// and the others could elect a leader by themselves.
///
/// A leader commits with its followers' disks alone. But it needs its own to bring a follower up to
/// date, and to apply what has left its memory.
fn waiting_for_own_disk(replica: &Replica) -> Option<Position> {
    let position = Position {
        durable: replica.snapshots.dir.durable_entries(),
        applied: replica.applied_entries(),
    };
    let matched = replica.raft.data_metrics().borrow_watched().replication.clone()?;
    let furthest = matched.into_values().map(entries_through).max()?;
    let voters = replica.view().members.iter().filter(|member| member.voter).count();
    let is_waiting = furthest > position.durable.max(position.applied)
        && voters_in_touch(replica).len() > voters / 2;
    is_waiting.then_some(position)
}

async fn stays_full(replica: &Replica) -> bool {
    timeout(FULL_LOG_TIMEOUT, replica.log_room.wait_uncounted()).await.is_err()
}
