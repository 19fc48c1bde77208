//! Packs waiting commands into log entries.
//!
//! An entry costs far more than a command in it: a record, a sync, a round trip. Few entries
//! are in flight at once, so under load the queue fills the next one, while a lone command leaves
//! at once. An entry with many commands shows such a load, so the next one waits until the
//! first has committed or proved slow, unless as many commands are queued already.
//!
//! Overload is refused before it is proposed, so that its callers know that nothing was applied. A
//! command that finds the queue full is refused at once, and one that stays in it is taken back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::errors::{ClientWriteError, RaftError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use crate::WriteError;
use crate::applier::Raft;
use crate::storage::LogRoom;
use crate::types::{Batch, MAX_COMMAND_BYTES, Types};
use crate::view::{Views, deposed};

const ENTRIES_IN_FLIGHT: usize = 2;
/// An entry of this many commands holds the next one back.
const MANY_COMMANDS: usize = 16;
/// It does so for no longer than this, so that distant servers still get entries that overlap.
const LONGEST_HOLD: Duration = Duration::from_millis(10);
const ENTRY_BYTES: usize = 256 << 10;
const MAX_QUEUED_COMMANDS: usize = 8192;
const MAX_PENDING_BYTES: usize = 64 << 20;
/// Large commands have only this share of those bytes, which commits well within a second.
const MAX_LARGE_BYTES: usize = 2 * MAX_COMMAND_BYTES;
const SMALL_COMMAND_BYTES: usize = 32 << 10;

/// An isolated leader never learns what became of an entry, so every wait for one has an end.
pub(crate) const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// A leader that has just handed over usually still sees its last entries commit.
pub(crate) const HANDOVER_GRACE: Duration = Duration::from_millis(250);
/// A command that has waited this long for its turn, or for room in a full log, is refused.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(2);

struct Proposal {
    command: Bytes,
    claim: Claim,
    reply: oneshot::Sender<Result<Bytes, WriteError>>,
    _bytes: OwnedSemaphorePermit,
}

/// Settles whether a command is proposed or taken back. Clones share it.
#[derive(Clone, Default)]
struct Claim(Arc<AtomicBool>);

impl Claim {
    /// Only the first call returns true.
    fn take(&self) -> bool {
        !self.0.swap(true, Ordering::AcqRel)
    }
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
        let pending = MAX_PENDING_BYTES - self.pending_bytes.available_permits();
        if command.len() > SMALL_COMMAND_BYTES && pending + command.len() > MAX_LARGE_BYTES {
            return Err(WriteError::Busy);
        }
        let room = self.pending_bytes.clone().try_acquire_many_owned(command.len() as u32);
        let _bytes = room.map_err(|_| WriteError::Busy)?;
        let (reply, mut outcome) = oneshot::channel();
        let claim = Claim::default();
        let proposal = Proposal { command, claim: claim.clone(), reply, _bytes };
        self.queue.try_send(proposal).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => WriteError::Busy,
            mpsc::error::TrySendError::Closed(_) => WriteError::NoLeader,
        })?;
        let answer = match timeout(QUEUE_TIMEOUT, &mut outcome).await {
            Err(_) if claim.take() => return Err(WriteError::Busy),
            Err(_) => timeout(COMMIT_TIMEOUT - QUEUE_TIMEOUT, outcome).await,
            answer => answer,
        };
        match answer {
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
    // How many commands the newest entry has, and until when it holds the next one back.
    let mut newest_commands = 0;
    let mut held_until = None;
    loop {
        if in_flight.is_empty() || proposals.len() >= newest_commands {
            held_until = None;
        }
        tokio::select! {
            Some(()) = in_flight.next() => {}
            () = sleep_until(held_until.unwrap_or_else(Instant::now)), if held_until.is_some() => {
                held_until = None;
            }
            first = proposals.recv(), if in_flight.len() < ENTRIES_IN_FLIGHT && held_until.is_none() => {
                let Some(first) = first else { return };
                let mut bytes = first.command.len();
                let mut batch = vec![first];
                while bytes < ENTRY_BYTES && let Ok(next) = proposals.try_recv() {
                    bytes += next.command.len();
                    batch.push(next);
                }
                newest_commands = batch.len();
                let is_full = bytes >= ENTRY_BYTES;
                held_until = (newest_commands >= MANY_COMMANDS && !is_full).then(|| Instant::now() + LONGEST_HOLD);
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
    // After this long, the callers have taken their commands back.
    if timeout(QUEUE_TIMEOUT, log_room.wait()).await.is_err() {
        return refuse(batch, WriteError::Busy);
    }
    // A command whose caller has given up must not surface much later.
    batch.retain(|proposal| !proposal.reply.is_closed() && proposal.claim.take());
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

    /// A proposer whose queue nobody serves.
    fn stuck() -> (Proposer, mpsc::Receiver<Proposal>) {
        let (queue, proposals) = mpsc::channel(MAX_QUEUED_COMMANDS);
        (Proposer { queue, pending_bytes: Semaphore::new(MAX_PENDING_BYTES).into() }, proposals)
    }

    #[tokio::test]
    async fn refuses_at_once_past_its_count_or_its_bytes() {
        let limits =
            [(1, MAX_QUEUED_COMMANDS), (SMALL_COMMAND_BYTES, 2048), (MAX_COMMAND_BYTES, 2)];
        for (bytes, fitting) in limits {
            let (proposer, _proposals) = stuck();
            let command = Bytes::from(vec![0; bytes]);
            let attempt = || proposer.propose(command.clone()).now_or_never();
            assert!((0..fitting).all(|_| attempt().is_none()));
            assert_eq!(attempt(), Some(Err(WriteError::Busy)));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_command_that_was_never_proposed_is_taken_back() {
        let (proposer, mut proposals) = stuck();
        assert_eq!(proposer.propose(Bytes::new()).await, Err(WriteError::Busy));
        assert!(!proposals.recv().await.unwrap().claim.take());

        let proposing = async { proposals.recv().await.filter(|proposal| proposal.claim.take()) };
        let (outcome, _in_flight) = tokio::join!(proposer.propose(Bytes::new()), proposing);
        assert_eq!(outcome, Err(WriteError::Unknown));
    }
}
