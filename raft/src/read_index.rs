//! Learns from the leader how much of the log a linearizable read must see.
//!
//! One round serves every caller that was waiting when it began. A caller that arrives during a
//! round waits for the next, since a write may have been acknowledged in between.
//!
//! A round costs every server more than a dozen reads cost this one. A round with many callers shows
//! such a load, so the next one waits a moment for as many. A lone read waits for nobody.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use openraft::ReadPolicy;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::NoLeader;
use crate::applier::Raft;
use crate::peer::wire::ReadIndexRequest;
use crate::peer::{Lane, Links};
use crate::view::{Views, deposed};

const MAX_WAITING: usize = 65_536;
const PROBE_INTERVAL: Duration = Duration::from_millis(200);
/// A round of this many callers holds the next one back, for no longer than [`LONGEST_HOLD`].
const MANY_CALLERS: usize = 8;
const LONGEST_HOLD: Duration = Duration::from_millis(1);

type Reply = oneshot::Sender<Result<u64, NoLeader>>;

#[derive(Clone)]
pub(crate) struct ReadIndex {
    queue: mpsc::Sender<Reply>,
    gathering: Arc<Gathering>,
    slow_rounds: Arc<AtomicU64>,
}

/// Lets callers gather without waking the task for each of them.
#[derive(Default)]
struct Gathering {
    /// How many callers the next round waits for, or 0.
    wanted: AtomicUsize,
    enough: Notify,
}

impl Gathering {
    fn note_waiting(&self, callers: usize) {
        if (1..=callers).contains(&self.wanted.load(Ordering::Relaxed)) {
            self.enough.notify_one();
        }
    }

    async fn hold_after(&self, served: usize, queue: &mpsc::Receiver<Reply>) {
        if served < MANY_CALLERS {
            return;
        }
        self.wanted.store(served, Ordering::Relaxed);
        let gathered = async {
            while queue.len() < served {
                self.enough.notified().await;
            }
        };
        let _ = timeout(LONGEST_HOLD, gathered).await;
        self.wanted.store(0, Ordering::Relaxed);
    }
}

impl ReadIndex {
    /// Returns the handle and the task that serves it.
    pub(crate) fn new(rounds: Rounds) -> (Self, impl Future<Output = ()>) {
        let (queue, waiting) = mpsc::channel(MAX_WAITING);
        let handle = Self { queue, gathering: Arc::default(), slow_rounds: Arc::default() };
        let task = rounds.run(waiting, handle.gathering.clone(), handle.slow_rounds.clone());
        (handle, task)
    }

    /// How many rounds have failed, or have taken more than half an election timeout.
    pub(crate) fn slow_rounds(&self) -> u64 {
        self.slow_rounds.load(Ordering::Relaxed)
    }

    /// Makes rounds while `goes_on` allows, and returns whether the slow ones add up to `limit` before the
    /// quick ones do. A lossy link lets some rounds through at once, so one quick round proves nothing.
    pub(crate) async fn is_mostly_slow(&self, limit: Duration, goes_on: impl Fn() -> bool) -> bool {
        let mut slow = Duration::ZERO;
        let mut quick = Duration::ZERO;
        while goes_on() && quick < limit {
            if slow >= limit {
                return true;
            }
            let began = Instant::now();
            let slow_rounds = self.slow_rounds();
            let _ = self.get().await;
            let sum = if self.slow_rounds() > slow_rounds { &mut slow } else { &mut quick };
            sleep(PROBE_INTERVAL).await;
            *sum += began.elapsed();
        }
        false
    }

    /// How many entries must be applied to see every write acknowledged before this call.
    pub(crate) async fn get(&self) -> Result<u64, NoLeader> {
        let (reply, entries) = oneshot::channel();
        self.queue.send(reply).await.map_err(|_| NoLeader)?;
        self.gathering.note_waiting(MAX_WAITING - self.queue.capacity());
        entries.await.unwrap_or(Err(NoLeader))
    }
}

pub(crate) struct Rounds {
    pub(crate) raft: Raft,
    pub(crate) links: Arc<Links>,
    pub(crate) views: Views,
    /// Two election timeouts.
    pub(crate) timeout: Duration,
}

impl Rounds {
    async fn run(
        self,
        mut queue: mpsc::Receiver<Reply>,
        gathering: Arc<Gathering>,
        slow_rounds: Arc<AtomicU64>,
    ) {
        let mut waiting = Vec::new();
        while queue.recv_many(&mut waiting, MAX_WAITING).await > 0 {
            let began = Instant::now();
            let entries = timeout(self.timeout, self.round()).await.unwrap_or(Err(NoLeader));
            if entries.is_err() || began.elapsed() > self.timeout / 4 {
                slow_rounds.fetch_add(1, Ordering::Relaxed);
            }
            let served = waiting.len();
            for reply in waiting.drain(..) {
                let _ = reply.send(entries);
            }
            gathering.hold_after(served, &queue).await;
        }
    }

    async fn round(&self) -> Result<u64, NoLeader> {
        let view = self.views.borrow().clone();
        let leader = view.leader.as_ref().ok_or(NoLeader)?;
        if leader.id == view.me {
            let confirmed = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await;
            return Ok(confirmed.map_err(|_| NoLeader)?.read_log_id().index() + 1);
        }
        let link = self.links.server(leader.id.0, &leader.profile.address, Lane::Control);
        let (mut client, to) = link.map_err(|_| NoLeader)?;
        tokio::select! {
            answer = client.read_index(ReadIndexRequest { to: Some(to) }) => {
                Ok(answer.map_err(|_| NoLeader)?.into_inner().entries)
            }
            () = deposed(&self.views, leader.id) => Err(NoLeader),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How long a round of `served` callers holds back the next, for which `arriving` come at once.
    async fn hold(served: usize, arriving: usize) -> Duration {
        let (queue, waiting) = mpsc::channel(MAX_WAITING);
        let gathering = Gathering::default();
        let began = Instant::now();
        let arrive = async {
            for callers in 1..=arriving {
                queue.try_send(oneshot::channel().0).unwrap();
                gathering.note_waiting(callers);
            }
        };
        tokio::join!(biased; gathering.hold_after(served, &waiting), arrive);
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_busy_round_holds_the_next_back_and_only_until_as_many_wait() {
        assert_eq!(hold(MANY_CALLERS - 1, 1).await, Duration::ZERO);
        assert_eq!(hold(20, 20).await, Duration::ZERO);
        assert_eq!(hold(20, 19).await, LONGEST_HOLD);
    }
}
