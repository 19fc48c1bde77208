//! Packs waiting commands into log entries.
//!
//! An entry costs far more than a command in it: a record, a sync, a round trip. Few entries
//! are in flight at once, so under load the queue fills the next one, while a lone command leaves
//! at once.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::errors::{ClientWriteError, RaftError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::WriteError;
use crate::applier::Raft;
use crate::storage::LogRoom;
use crate::types::{Batch, MAX_COMMAND_BYTES, Types};
use crate::view::{Views, deposed};

const ENTRIES_IN_FLIGHT: usize = 2;
const ENTRY_BYTES: usize = 256 << 10;
const MAX_QUEUED_COMMANDS: usize = 8192;
const MAX_PENDING_BYTES: usize = 64 << 20;

/// An isolated leader never learns what became of an entry, so every wait for one has an end.
pub(crate) const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A leader that has just handed over usually still sees its last entries commit.
pub(crate) const HANDOVER_GRACE: Duration = Duration::from_millis(250);
/// A command that has waited this long for room in a full log is refused.
const ROOM_TIMEOUT: Duration = Duration::from_secs(2);

struct Proposal {
    command: Bytes,
    arrived: Instant,
    reply: oneshot::Sender<Result<Bytes, WriteError>>,
    _bytes: OwnedSemaphorePermit,
}

pub(crate) struct Proposer {
    queue: mpsc::Sender<Proposal>,
    pending_bytes: Arc<Semaphore>,
}

impl Proposer {
    /// Returns the handle and the task that serves it.
    pub(crate) fn new(
        raft: Raft,
        views: Views,
        log_room: LogRoom,
    ) -> (Self, impl Future<Output = ()>) {
        let (queue, proposals) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let pending_bytes = Arc::new(Semaphore::new(MAX_PENDING_BYTES));
        (Self { queue, pending_bytes }, pack(raft, views, log_room, proposals))
    }

    pub(crate) async fn propose(&self, command: Bytes) -> Result<Bytes, WriteError> {
        if command.len() > MAX_COMMAND_BYTES {
            return Err(WriteError::TooLarge);
        }
        let room = self.pending_bytes.clone().try_acquire_many_owned(command.len() as u32);
        let _bytes = room.map_err(|_| WriteError::Busy)?;
        let (reply, outcome) = oneshot::channel();
        let proposal = Proposal { command, arrived: Instant::now(), reply, _bytes };
        self.queue.try_send(proposal).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => WriteError::Busy,
            mpsc::error::TrySendError::Closed(_) => WriteError::NoLeader,
        })?;
        match tokio::time::timeout(COMMIT_TIMEOUT, outcome).await {
            Ok(Ok(outcome)) => outcome,
            _ => Err(WriteError::Unknown),
        }
    }
}

async fn pack(
    raft: Raft,
    views: Views,
    log_room: LogRoom,
    mut proposals: mpsc::Receiver<Proposal>,
) {
    let mut in_flight = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(()) = in_flight.next() => {}
            first = proposals.recv(), if in_flight.len() < ENTRIES_IN_FLIGHT => {
                let Some(first) = first else { return };
                let mut bytes = first.command.len();
                let mut batch = vec![first];
                while bytes < ENTRY_BYTES && let Ok(next) = proposals.try_recv() {
                    bytes += next.command.len();
                    batch.push(next);
                }
                in_flight.push(commit_when_there_is_room(&raft, &views, &log_room, batch));
            }
        }
    }
}

async fn commit_when_there_is_room(
    raft: &Raft,
    views: &Views,
    log_room: &LogRoom,
    mut batch: Vec<Proposal>,
) {
    let Some(deadline) = batch.first().map(|oldest| oldest.arrived + ROOM_TIMEOUT) else { return };
    if timeout_at(deadline, log_room.wait()).await.is_err() {
        return refuse(batch, WriteError::Busy);
    }
    // A command whose caller has given up must not surface much later.
    batch.retain(|proposal| !proposal.reply.is_closed());
    if !batch.is_empty() {
        commit(raft, views, batch).await;
    }
}

async fn commit(raft: &Raft, views: &Views, batch: Vec<Proposal>) {
    let commands = Batch(batch.iter().map(|proposal| proposal.command.clone()).collect());
    let me = views.borrow().me;
    let result = tokio::select! {
        biased;
        written = raft.client_write(commands) => written.map_err(|error| classify(&error)),
        () = async {
            deposed(views, me).await;
            tokio::time::sleep(HANDOVER_GRACE).await;
        } => Err(WriteError::Unknown),
    };
    match result {
        Ok(written) => {
            let mut outcomes = written.data.into_iter();
            for proposal in batch {
                let _ = proposal.reply.send(outcomes.next().ok_or(WriteError::Unknown));
            }
        }
        Err(error) => refuse(batch, error),
    }
}

fn refuse(batch: Vec<Proposal>, error: WriteError) {
    for proposal in batch {
        let _ = proposal.reply.send(Err(error));
    }
}

/// Only `ForwardToLeader` proves that nothing was logged. A discarded entry may live on elsewhere.
fn classify(error: &RaftError<Types, ClientWriteError<Types>>) -> WriteError {
    match error {
        RaftError::APIError(ClientWriteError::ForwardToLeader(_)) => WriteError::NoLeader,
        _ => WriteError::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn refuses_at_once_past_its_count_or_its_bytes() {
        for (bytes, fitting) in [(1, MAX_QUEUED_COMMANDS), (MAX_COMMAND_BYTES, 8)] {
            let (queue, _never_packed) = mpsc::channel(MAX_QUEUED_COMMANDS);
            let proposer =
                Proposer { queue, pending_bytes: Semaphore::new(MAX_PENDING_BYTES).into() };
            let command = Bytes::from(vec![0; bytes]);
            let attempt = || proposer.propose(command.clone()).now_or_never();
            assert!((0..fitting).all(|_| attempt().is_none()));
            assert_eq!(attempt(), Some(Err(WriteError::Busy)));
        }
    }
}
