//! A write, on the server that received it.

use std::time::{Duration, Instant};

use muster_fsm::Request;
use muster_fsm::log::{Outcome, Write};
use muster_proto::Error;
use muster_proto::v1::Reason;
use muster_raft::{Member, WriteError};
use prost::Message;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::forwarded::forwarded_request::Task;
use super::forwarded::{ForwardedRequest, Reply};
use super::{Call, Pipeline, stopping};
use crate::metrics::count_request;

/// How long a write waits for an election to end.
const HOLD: Duration = Duration::from_secs(5);
/// Held, forwarded or proposed, on one server.
const MAX_WRITES: usize = 8192;

impl Pipeline {
    pub(crate) async fn write<R: Request>(
        &self,
        mut call: Call,
        request: R,
    ) -> Result<R::Response, Error> {
        if call.trace_id.is_empty() {
            call.trace_id = format!("{:016x}", rand::random::<u64>());
        }
        let write: Write = request.into();
        let (operation, began) = (write.operation(), Instant::now());
        // A leader of an older release would drop the fields that it does not know.
        let feature = write.requirement();
        call.min_version = call.min_version.max(feature.map(|feature| feature.version.clone()));
        let outcome = match &self.regions.primary {
            None => self.on_leader(call, Task::Write(write)).await,
            Some(primary) => Box::pin(self.write_in_secondary(primary, call, write)).await,
        };
        let mut response = outcome.and_then(R::response);
        if let Some(feature) = feature {
            response = response.map_err(|error| feature.blame(error));
        }
        count_request(operation, Some(began), &response);
        response
    }

    /// The write counts as in progress until the result is dropped.
    pub(super) fn begin_write(
        &self,
        call: &Call,
        is_heartbeat: bool,
    ) -> Result<TaskTrackerToken, Error> {
        self.admit(call)?;
        self.check_not_diverged()?;
        let in_progress = self.writes.token();
        if self.stopping.is_cancelled() {
            return Err(stopping());
        }
        // A flood of writes must not take nodes down.
        if self.writes.len() > MAX_WRITES && !is_heartbeat {
            return Err(too_many());
        }
        Ok(in_progress)
    }

    /// Has the leader perform `task`. It is sent again only while it is certain to have reached none.
    pub(super) async fn on_leader(&self, call: Call, task: Task) -> Result<Outcome, Error> {
        let _in_progress =
            self.begin_write(&call, matches!(&task, Task::Write(write) if write.is_heartbeat()))?;
        let forwarded = ForwardedRequest {
            checks_access: self.checks_access(),
            is_barred_from_nodes: self.is_barred_from_nodes(&call),
            credential: call.credential,
            request_id: call.request_id,
            trace_id: call.trace_id,
            min_version: call.min_version.map(|version| version.to_string()).unwrap_or_default(),
            problems: call.problems,
            task: Some(task),
        };
        self.holding(HOLD, || async {
            let view = self.replica.view();
            match view.leader.as_ref()? {
                leader if leader.id == view.me => Box::pin(self.lead(forwarded.clone())).await,
                leader => self.forward(leader, &forwarded).await,
            }
        })
        .await
    }

    async fn forward(&self, leader: &Member, forwarded: &ForwardedRequest) -> Option<Outcome> {
        tracing::debug!(
            request_id = forwarded.trace_id,
            leader = leader.profile.name,
            "forwarding a write"
        );
        let reply = self.replica.forward(leader, forwarded.encode_to_vec().into()).await;
        match reply.and_then(|reply| Reply::decode(reply).map_err(|_| WriteError::Unknown)) {
            Ok(reply) => reply.outcome,
            Err(error) => failure(error),
        }
    }

    /// Resolves once the writes that were accepted before the shutdown have their outcomes.
    pub(crate) async fn writes_finished(&self) {
        self.writes.close();
        self.writes.wait().await;
    }
}

fn too_many() -> Error {
    Reason::OverLimit.because("too many writes are in progress; try again shortly")
}

/// `None` if no leader took the request.
pub(super) fn failure(error: WriteError) -> Option<Outcome> {
    let error = match error {
        WriteError::NoLeader => return None,
        WriteError::Busy => Reason::OverLimit.because(
            "too many writes are in progress for the leader or its disk; try again shortly",
        ),
        WriteError::TooLarge => Reason::TooLarge.because("the request is too large; split it"),
        WriteError::Unknown => Reason::OutcomeUnknown.because(
            "the leader was lost or slow, so the write may or may not have been applied; \
             sending it again with the same Idempotency-Key applies it once",
        ),
    };
    Some(Err(error).into())
}
