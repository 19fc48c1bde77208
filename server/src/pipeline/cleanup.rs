//! On the leader: deletes nodes that have stayed down, and tokens that expired long ago.
//!
//! A node's time is on the log's clock, and `apply` checks it again. A token's is the time of day, which
//! can be wrong. So a token goes only by the clocks of a majority or, on a lone server, by two
//! readings that lie minutes apart.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use muster_fsm::log::{Command, Expiry};
use muster_platform::{Clock, Workers};
use tokio::time::{Instant, sleep};

use super::command_log::CommandLog;
use super::leases::{ROWS_AT_ONCE, rest_after};
use crate::cluster::Cluster;

const INTERVAL: Duration = Duration::from_secs(1);
/// An expired token is kept, so that its holder is told why it fails.
const EXPIRED_TOKENS_KEPT_MS: u64 = 24 * 3600 * 1000;
const SECOND_READING_AFTER: Duration = Duration::from_secs(600);

pub(super) struct Cleanup {
    pub(super) cluster: Arc<Cluster>,
    pub(super) log: Arc<CommandLog>,
    pub(super) clock: Arc<dyn Clock>,
    pub(super) workers: Arc<dyn Workers>,
    pub(super) forget_after: Duration,
}

impl Cleanup {
    pub(super) async fn run(self) -> Infallible {
        let mut readings = Readings::default();
        loop {
            sleep(INTERVAL).await;
            while self.cluster.view().is_leader()
                && let Some(expiry) = self.due_expiry(&mut readings).await
            {
                let began = Instant::now();
                if !self.commit(expiry).await {
                    break;
                }
                rest_after(began.elapsed()).await;
            }
        }
    }

    async fn commit(&self, expiry: Expiry) -> bool {
        if !self.log.commit_own(&Command::expiry(expiry.clone(), self.log.clock_ms())).await {
            return false;
        }
        for id in &expiry.forgotten_nodes {
            tracing::info!(id, "deleting a node that stayed down");
        }
        for id in &expiry.expired_tokens {
            tracing::info!(id, "deleted an expired token");
        }
        true
    }

    /// Returns the command that is worth logging, if there is one.
    async fn due_expiry(&self, readings: &mut Readings) -> Option<Expiry> {
        let expired_tokens = self.expired_tokens(readings).await;
        let state = self.cluster.state();
        let clock_ms = self.log.clock_ms();
        let forget_ms = self.forget_after.as_millis() as u64;
        let down_by = |ms| self.workers.run_in_place(|| state.expiry(&[], ms, ROWS_AT_ONCE));
        let mut expiry = Expiry { expired_tokens, ..down_by(clock_ms.checked_sub(forget_ms)) };
        let mut rows = 0;
        expiry.forgotten_nodes.retain(|id| {
            let has_room = rows < ROWS_AT_ONCE;
            rows += if has_room { state.rows_of_node(id) } else { 0 };
            has_room
        });
        let is_empty = expiry.forgotten_nodes.is_empty() && expiry.expired_tokens.is_empty();
        // The next leader knows only the time that is in the log. While a node is down, even an
        // empty expiry is logged now and then, so that the node's time adds up across leaders.
        let is_time_unlogged = clock_ms.saturating_sub(state.clock_ms()) > forget_ms / 16;
        let is_any_node_down = || !down_by(Some(u64::MAX)).forgotten_nodes.is_empty();
        (!is_empty || (is_time_unlogged && is_any_node_down())).then_some(expiry)
    }

    async fn expired_tokens(&self, readings: &mut Readings) -> Vec<String> {
        let expired_by = |unix_ms: u64| {
            let cutoff_ms = unix_ms.saturating_sub(EXPIRED_TOKENS_KEPT_MS);
            self.cluster.state().tokens_expired_by(cutoff_ms, ROWS_AT_ONCE)
        };
        let own_ms = self.clock.unix_time().as_millis() as u64;
        let twice_read_ms = readings.note(own_ms, Instant::now());
        if expired_by(own_ms).is_empty() {
            return Vec::new();
        }
        let survey = self.cluster.survey().await;
        let clocks = survey.voters().map(|voter| voter.status.map_or(0, |status| status.unix_ms));
        let mut clocks: Vec<u64> = clocks.collect();
        clocks.sort_unstable();
        match clocks.len() {
            0 | 1 => expired_by(twice_read_ms),
            voters => expired_by(clocks[(voters - 1) / 2]),
        }
    }
}

/// Readings of one clock, taken [`SECOND_READING_AFTER`] apart.
#[derive(Default)]
struct Readings {
    last: Option<(Instant, u64)>,
    confirmed_ms: u64,
}

impl Readings {
    /// Returns a time of day that two readings, and the present one, have all reached.
    fn note(&mut self, unix_ms: u64, now: Instant) -> u64 {
        let (read_at, read_ms) = self.last.get_or_insert((now, unix_ms));
        if now - *read_at >= SECOND_READING_AFTER {
            self.confirmed_ms = unix_ms.min(*read_ms);
            self.last = Some((now, unix_ms));
        }
        self.confirmed_ms.min(unix_ms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_clock_is_believed_only_as_far_as_two_readings_agree() {
        let start = Instant::now();
        let mut readings = Readings::default();
        let believed = [(0, 9000), (0, 9000), (1, 100), (2, 9000), (3, 300), (4, 400)]
            .map(|(step, unix_ms)| readings.note(unix_ms, start + SECOND_READING_AFTER * step));
        assert_eq!(believed, [0, 0, 100, 100, 300, 300]);
    }
}
