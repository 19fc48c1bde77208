//! For how long this server may have lacked a change of the primary. Each server measures its own,
//! by its own clock.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use muster_fsm::Topic;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::primary::Primary;
use crate::cluster::Cluster;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const DOWN_POLICY_INTERVAL: Duration = Duration::from_millis(100);
const MAX_OBSERVATIONS: usize = 1024;

#[derive(Default)]
struct Lag {
    /// The primary's indexes, each with when it was first seen, oldest first.
    observations: VecDeque<(u64, Instant)>,
    /// When the first of the probes began that have failed since the last success.
    unreached_since: Option<Instant>,
}

impl Lag {
    fn unreached_for(&self) -> Duration {
        self.unreached_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn note(&mut self, asked: Instant, index: Option<u64>) {
        let Some(index) = index else {
            self.unreached_since.get_or_insert(asked);
            return;
        };
        // What is found after an outage may be as old as that.
        let since = self.unreached_since.take().unwrap_or(asked);
        if self.observations.len() < MAX_OBSERVATIONS
            && self.observations.back().is_none_or(|(last, _)| *last < index)
        {
            self.observations.push_back((index, since));
        }
    }

    fn at(&mut self, replicated_index: u64, now: Instant) -> Duration {
        self.observations.retain(|(index, _)| *index > replicated_index);
        let since = self.observations.front().map(|(_, since)| *since).or(self.unreached_since);
        since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }
}

pub(crate) struct LagMonitor {
    primary: Arc<Primary>,
    cluster: Arc<Cluster>,
    lag: Mutex<Lag>,
    /// With `--down-policy deny`, the lag beyond which global tokens are refused.
    deny_after: Option<Duration>,
    denies_global_tokens: AtomicBool,
}

impl LagMonitor {
    pub(crate) fn new(
        primary: Arc<Primary>,
        cluster: Arc<Cluster>,
        deny_after: Option<Duration>,
    ) -> Self {
        let denies_global_tokens = AtomicBool::new(false);
        Self { primary, cluster, lag: Mutex::default(), deny_after, denies_global_tokens }
    }

    pub(crate) fn lag(&self) -> Duration {
        self.lag.lock().at(self.primary.replicated_index(), Instant::now())
    }

    /// For how long every probe of the primary has failed.
    pub(super) fn unreached_for(&self) -> Duration {
        self.lag.lock().unreached_for()
    }

    pub(super) fn denies_global_tokens(&self) -> bool {
        self.denies_global_tokens.load(Ordering::Relaxed)
    }

    pub(crate) async fn run(self: Arc<Self>) -> Infallible {
        tokio::select! {
            never = self.keep_probing() => never,
            never = self.keep_applying_down_policy() => never,
        }
    }

    async fn keep_probing(&self) -> Infallible {
        loop {
            let asked = Instant::now();
            let reached = self.primary.link.reach(self.primary.cluster_id()).await;
            let index = reached.ok().and_then(|reached| reached.description.shared_index);
            self.lag.lock().note(asked, index);
            sleep(PROBE_INTERVAL).await;
        }
    }

    async fn keep_applying_down_policy(&self) -> Infallible {
        loop {
            let lag = self.lag();
            let denies = self.deny_after.is_some_and(|limit| lag > limit);
            if self.denies_global_tokens.swap(denies, Ordering::Relaxed) != denies {
                let fate = if denies { "refused" } else { "taken again" };
                tracing::warn!("--down-policy deny: global tokens are {fate}");
                self.cluster.waiters().wake(&[Topic::Rights]);
            }
            sleep(DOWN_POLICY_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_counts_from_the_oldest_change_that_is_missing_or_from_the_start_of_an_outage() {
        let (mut lag, start) = (Lag::default(), Instant::now());
        let second = |count: u64| start + Duration::from_secs(count);
        lag.note(second(0), Some(5));
        lag.note(second(1), Some(7));
        assert_eq!([4, 5, 7].map(|index| lag.at(index, second(3)).as_secs()), [3, 2, 0]);
        lag.note(second(10), None);
        lag.note(second(11), None);
        assert_eq!(lag.at(7, second(20)).as_secs(), 10);
        lag.note(second(20), Some(9));
        assert_eq!([7, 9].map(|index| lag.at(index, second(21)).as_secs()), [11, 0]);
    }
}
