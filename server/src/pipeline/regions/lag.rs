//! For how long this server may have lacked a change of the primary. Each server measures its own,
//! by its own clock.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use muster_fsm::Topic;
use tokio::time::sleep;

use crate::pipeline::Pipeline;
use crate::regions::Link;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
const JUDGING_INTERVAL: Duration = Duration::from_millis(100);
const MAX_SIGHTINGS: usize = 1024;

#[derive(Default)]
pub(super) struct Lag {
    /// The primary's indexes, each with when it was first seen, oldest first.
    sightings: VecDeque<(u64, Instant)>,
    /// When the first of the probes began that have failed since the last success.
    unreached_since: Option<Instant>,
}

impl Lag {
    pub(super) fn unreached_for(&self) -> Duration {
        self.unreached_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn note(&mut self, asked: Instant, index: Option<u64>) {
        let Some(index) = index else {
            self.unreached_since.get_or_insert(asked);
            return;
        };
        // What is found after an outage may be as old as that.
        let since = self.unreached_since.take().unwrap_or(asked);
        if self.sightings.len() < MAX_SIGHTINGS
            && self.sightings.back().is_none_or(|(last, _)| *last < index)
        {
            self.sightings.push_back((index, since));
        }
    }

    fn at(&mut self, replicated_index: u64, now: Instant) -> Duration {
        self.sightings.retain(|(index, _)| *index > replicated_index);
        let since = self.sightings.front().map(|(_, since)| *since).or(self.unreached_since);
        since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }
}

impl Pipeline {
    pub(in crate::pipeline) fn lag(&self) -> Duration {
        self.following.lag.lock().at(self.replicated_index(), Instant::now())
    }

    pub(super) async fn keep_measuring_lag(&self, primary: &Link) -> Infallible {
        let probing = async {
            loop {
                let (asked, reached) =
                    (Instant::now(), primary.reach(self.primary_cluster_id()).await);
                self.following
                    .lag
                    .lock()
                    .note(asked, reached.ok().and_then(|reached| reached.description.shared_index));
                sleep(PROBE_INTERVAL).await;
            }
        };
        let judging = async {
            loop {
                let lag = self.lag();
                let denies = self.following.deny_after.is_some_and(|limit| lag > limit);
                if self.following.denies_global_tokens.swap(denies, Ordering::Relaxed) != denies {
                    tracing::warn!(
                        "--down-policy deny: global tokens are {}",
                        if denies { "refused" } else { "taken again" }
                    );
                    self.store.waiters.wake(&[Topic::Rights]);
                }
                sleep(JUDGING_INTERVAL).await;
            }
        };
        tokio::select! { never = probing => never, never = judging => never }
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
