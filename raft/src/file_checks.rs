//! A server's look for damage in its own files.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::Replica;
use crate::comparison::REST_TO_WORK;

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
