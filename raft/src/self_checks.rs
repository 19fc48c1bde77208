//! What a server does about its own health, beside the comparison of states.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::Replica;
use crate::cluster::changes::hand_over;
use crate::comparison::REST_TO_WORK;

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A leader whose log stays full this long has a disk that is not merely busy.
const FULL_LOG_TIMEOUT: Duration = Duration::from_secs(5);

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
    loop {
        sleep(POLL_INTERVAL).await;
        if replica.view().is_leader() && (replica.has_diverged() || stays_full(replica).await) {
            let _ = hand_over(replica, None).await;
        }
    }
}

async fn stays_full(replica: &Replica) -> bool {
    timeout(FULL_LOG_TIMEOUT, replica.log_room.wait_uncounted()).await.is_err()
}
