//! The leader's way into the log. Every command but the gate's own goes this way, so none is logged
//! before all servers can read it.

use std::sync::Arc;

use muster_fsm::log::{Command, Outcome};
use muster_proto::v1::Reason;
use muster_raft::{NoLeader, Replica, WriteError};
use prost::Message;
use tokio::time::Instant;

use super::clock::LogClock;
use super::gate::{GateError, VersionGate, is_fully_open};
use crate::cluster::Cluster;

pub(super) struct CommandLog {
    cluster: Arc<Cluster>,
    gate: Arc<VersionGate>,
    replica: Arc<Replica>,
    clock: LogClock,
}

impl CommandLog {
    pub(super) fn new(
        cluster: Arc<Cluster>,
        gate: Arc<VersionGate>,
        replica: Arc<Replica>,
    ) -> Self {
        Self { cluster, gate, replica, clock: LogClock::default() }
    }

    /// The time to put into a command.
    pub(super) fn clock_ms(&self) -> u64 {
        let term = self.cluster.view().term;
        self.clock.read_ms(term, self.cluster.state().clock_ms(), Instant::now())
    }

    /// Returns the outcome of `command`, once a majority has it on disk and this server has applied
    /// it. After `NoLeader` nothing has been logged.
    pub(super) async fn commit(&self, command: &Command) -> Result<Outcome, NoLeader> {
        let encoded = command.encode_to_vec();
        if !is_fully_open(&self.cluster)
            && let Some(feature) = command.requirement(&encoded)
        {
            match self.gate.require(&feature.version).await {
                Ok(()) => {}
                Err(GateError::Closed(refusal)) => return Ok(Err(feature.blame(refusal)).into()),
                Err(GateError::NoLeader) => return Err(NoLeader),
            }
        }
        match self.replica.propose(encoded.into()).await {
            Ok(bytes) => {
                Outcome::decode(bytes).or_else(|_| outcome_of_failure(WriteError::Unknown))
            }
            Err(error) => outcome_of_failure(error),
        }
    }

    /// Commits a command that the leader issues by itself, and returns whether it was applied.
    pub(super) async fn commit_own(&self, command: &Command) -> bool {
        self.commit(command).await.is_ok_and(|outcome| outcome.into_result().is_ok())
    }
}

/// Words a failure for the caller, unless no leader took the request and it can be sent again.
pub(super) fn outcome_of_failure(error: WriteError) -> Result<Outcome, NoLeader> {
    let error = match error {
        WriteError::NoLeader => return Err(NoLeader),
        WriteError::Busy => Reason::OverLimit.because(
            "too many writes are in progress for the leader or its disk; try again shortly",
        ),
        WriteError::TooLarge => Reason::TooLarge.because("the request is too large; split it"),
        WriteError::Unknown => Reason::OutcomeUnknown.because(
            "the leader was lost or slow, so the write may or may not have been applied; \
             sending it again with the same Idempotency-Key applies it once",
        ),
    };
    Ok(Err(error).into())
}
