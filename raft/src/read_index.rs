//! Learns from the leader how much of the log a linearizable read must see.
//!
//! One round serves every caller that was waiting when it began. A caller that arrives during a
//! round waits for the next, since a write may have been acknowledged in between.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use openraft::ReadPolicy;
use tokio::sync::{mpsc, oneshot};

use crate::NoLeader;
use crate::applier::Raft;
use crate::peer::wire::ReadIndexRequest;
use crate::peer::{Lane, Links};
use crate::view::{Views, deposed};

const MAX_WAITING: usize = 65_536;

type Reply = oneshot::Sender<Result<u64, NoLeader>>;

pub(crate) struct ReadIndex {
    queue: mpsc::Sender<Reply>,
    has_failed: Arc<AtomicBool>,
}

impl ReadIndex {
    /// Returns the handle and the task that serves it.
    pub(crate) fn new(rounds: Rounds) -> (Self, impl Future<Output = ()>) {
        let (queue, waiting) = mpsc::channel(MAX_WAITING);
        let has_failed = Arc::new(AtomicBool::new(false));
        (Self { queue, has_failed: has_failed.clone() }, rounds.run(waiting, has_failed))
    }

    /// Whether the last round failed.
    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(Ordering::Relaxed)
    }

    /// How many entries must be applied to see every write acknowledged before this call.
    pub(crate) async fn get(&self) -> Result<u64, NoLeader> {
        let (reply, entries) = oneshot::channel();
        self.queue.send(reply).await.map_err(|_| NoLeader)?;
        entries.await.unwrap_or(Err(NoLeader))
    }
}

pub(crate) struct Rounds {
    pub(crate) raft: Raft,
    pub(crate) links: Arc<Links>,
    pub(crate) views: Views,
    pub(crate) timeout: Duration,
}

impl Rounds {
    async fn run(self, mut queue: mpsc::Receiver<Reply>, has_failed: Arc<AtomicBool>) {
        let mut waiting = Vec::new();
        while queue.recv_many(&mut waiting, MAX_WAITING).await > 0 {
            let entries =
                tokio::time::timeout(self.timeout, self.round()).await.unwrap_or(Err(NoLeader));
            has_failed.store(entries.is_err(), Ordering::Relaxed);
            for reply in waiting.drain(..) {
                let _ = reply.send(entries);
            }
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
