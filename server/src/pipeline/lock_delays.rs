//! Ends lock delays, on the leader.
//!
//! A holder may believe in its lock until the command that takes it away is committed, which can be long
//! after the time that the command bears. So a delay is not counted on the log's clock. Each server counts
//! from when it has seen that command applied, which is later still. An election therefore shortens no
//! delay, and only a server that has just started counts one afresh.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use muster_fsm::log::{Command, Expiry, LockDelay};
use muster_proto::limits::LONGEST_LOCK_DELAY;
use tokio::time::{Instant, sleep};

use super::command_log::CommandLog;
use super::leases::{ROWS_AT_ONCE, rest_after};
use crate::cluster::Cluster;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct LockDelays {
    pub(super) cluster: Arc<Cluster>,
    pub(super) log: Arc<CommandLog>,
}

impl LockDelays {
    pub(super) async fn run(self) -> Infallible {
        let mut sightings = Sightings::default();
        loop {
            let passed_delays = self.passed(&mut sightings);
            let began = Instant::now();
            let expiry = Expiry { passed_delays, ..Expiry::default() };
            if !expiry.passed_delays.is_empty()
                && self.log.commit_own(&Command::expiry(expiry, self.log.clock_ms())).await
            {
                rest_after(began.elapsed()).await;
            } else {
                sleep(POLL_INTERVAL).await;
            }
        }
    }

    fn passed(&self, sightings: &mut Sightings) -> Vec<LockDelay> {
        let state = self.cluster.state();
        if state.lock_delays().next().is_none() {
            sightings.0.clear();
            return Vec::new();
        }
        let now = Instant::now();
        sightings.note(state.index(), now);
        if !self.cluster.view().is_leader() {
            return Vec::new();
        }
        let passed = state.lock_delays().filter(|delay| sightings.has_passed(delay, now));
        passed.take(ROWS_AT_ONCE).cloned().collect()
    }
}

/// When this server first saw the state at each index, oldest first.
#[derive(Default)]
struct Sightings(VecDeque<(u64, Instant)>);

impl Sightings {
    fn note(&mut self, index: u64, now: Instant) {
        if self.0.back().is_none_or(|(newest, _)| index > *newest) {
            self.0.push_back((index, now));
        }
        // One sighting that is older than any delay stands for all before it.
        while self.0.get(1).is_some_and(|(_, at)| now - *at >= LONGEST_LOCK_DELAY) {
            self.0.pop_front();
        }
    }

    fn has_passed(&self, delay: &LockDelay, now: Instant) -> bool {
        let first = self.0.get(self.0.partition_point(|(index, _)| *index < delay.index));
        first.is_some_and(|(_, at)| now - *at >= Duration::from_millis(delay.ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_counts_from_the_first_sighting_that_has_it() {
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let mut sightings = Sightings::default();
        let delay = |index| LockDelay { index, ms: 10_000, ..LockDelay::default() };
        for (index, second) in [(5, 0), (5, 3), (9, 4)] {
            sightings.note(index, after(second));
        }
        let passed = |sightings: &Sightings, second| {
            [5, 6, 9, 10].map(|index| sightings.has_passed(&delay(index), after(second)))
        };
        assert_eq!(passed(&sightings, 9), [false; 4]);
        assert_eq!(passed(&sightings, 13), [true, false, false, false]);
        sightings.note(10, after(100));
        assert_eq!((passed(&sightings, 100), sightings.0.len()), ([true, true, true, false], 2));
    }
}
