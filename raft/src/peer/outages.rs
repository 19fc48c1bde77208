//! The servers to which the leader cannot open a connection for its log or a snapshot.
//!
//! A firewall, or a lack of file descriptors, can leave the connection for heartbeats working and
//! let no other be opened. Heartbeats would then keep in office a leader that can commit nothing.
//! So a server that can be sent no entries is sent no heartbeats either, and is free to vote.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A shorter outage is not worth an election.
const PATIENCE: Duration = Duration::from_secs(2);
/// Longer than an attempt to connect and the pause after it. With no further attempt, there is
/// nothing left to send.
const MEMORY: Duration = Duration::from_secs(2);

struct Outage {
    first_failure: Instant,
    last_failure: Instant,
}

impl Outage {
    fn is_current(&self) -> bool {
        self.last_failure.elapsed() < MEMORY
    }
}

/// By the id of the server.
#[derive(Default)]
pub(crate) struct Outages(Mutex<BTreeMap<u64, Outage>>);

impl Outages {
    pub(super) fn note_failure(&self, server: u64) {
        let now = Instant::now();
        let mut outages = self.0.lock();
        outages.retain(|_, outage| outage.is_current());
        let new = Outage { first_failure: now, last_failure: now };
        outages.entry(server).or_insert(new).last_failure = now;
    }

    pub(super) fn note_connection(&self, server: u64) {
        self.0.lock().remove(&server);
    }

    pub(super) fn is_cut_off(&self, server: u64) -> bool {
        self.0.lock().get(&server).is_some_and(|outage| {
            outage.is_current() && outage.last_failure - outage.first_failure >= PATIENCE
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    async fn fail_for_three_seconds(outages: &Outages) {
        for _ in 0..3 {
            assert!(!outages.is_cut_off(7));
            outages.note_failure(7);
            sleep(Duration::from_secs(1)).await;
        }
        assert!(outages.is_cut_off(7) && !outages.is_cut_off(8));
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_ends_with_a_connection_or_with_the_attempts() {
        let outages = Outages::default();
        fail_for_three_seconds(&outages).await;
        outages.note_connection(7);
        fail_for_three_seconds(&outages).await;
        sleep(MEMORY).await;
        fail_for_three_seconds(&outages).await;
    }
}
