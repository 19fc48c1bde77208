//! Takes a request to the leader of this region, in one hop at most.

use std::sync::Arc;
use std::time::Duration;

use muster_fsm::log::Outcome;
use muster_proto::Error;
use muster_proto::v1::Reason;
use muster_raft::{Member, NoLeader, Replica, WriteError};
use prost::Message;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::authorizer::Authorizer;
use super::command_log::outcome_of_failure;
use super::leader::Leader;
use crate::call::Call;
use crate::capacity::Capacity;
use crate::cluster::{Cluster, stopping};
use crate::wire::forward::forwarded_request::Task;
use crate::wire::forward::{ForwardedRequest, Reply};

/// How long a write waits for an election to end.
const ELECTION_WAIT: Duration = Duration::from_secs(5);
/// The most writes that one server holds, whether they wait, are forwarded or are proposed.
const MAX_WRITES: usize = 8192;

pub(super) struct Dispatcher {
    pub(super) cluster: Arc<Cluster>,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) capacity: Arc<Capacity>,
    /// This serves the request while this server leads.
    pub(super) leader: Arc<Leader>,
    /// This carries the request while another server leads.
    pub(super) replica: Arc<Replica>,
    pub(super) writes_in_progress: TaskTracker,
}

impl Dispatcher {
    /// Admits a write, which counts as in progress until the result is dropped.
    pub(super) fn begin_write(
        &self,
        call: &Call,
        is_heartbeat: bool,
    ) -> Result<TaskTrackerToken, Error> {
        self.authorizer.admit(call)?;
        self.cluster.check_not_diverged()?;
        let in_progress = self.writes_in_progress.token();
        if self.cluster.is_stopping() {
            return Err(stopping());
        }
        // A flood of writes must not take nodes down.
        if self.writes_in_progress.len() > MAX_WRITES && !is_heartbeat {
            return Err(
                Reason::OverLimit.because("too many writes are in progress; try again shortly")
            );
        }
        Ok(in_progress)
    }

    /// Has the leader perform `task`. The task is sent again only while it is certain to have
    /// reached no leader.
    pub(super) async fn send_to_leader(&self, call: Call, task: Task) -> Result<Outcome, Error> {
        let is_heartbeat = matches!(&task, Task::Write(write) if write.is_heartbeat());
        let _in_progress = self.begin_write(&call, is_heartbeat)?;
        let request = ForwardedRequest {
            checks_access: self.authorizer.checks_access,
            is_barred_from_nodes: self.authorizer.is_barred_from_nodes(&call),
            credential: call.credential,
            request_id: call.request_id,
            trace_id: call.trace_id,
            min_version: call.min_version.map(|version| version.to_string()).unwrap_or_default(),
            problems: call.problems,
            task: Some(task),
        };
        self.cluster.retry_while_leaderless(ELECTION_WAIT, || self.attempt(&request)).await
    }

    async fn attempt(&self, request: &ForwardedRequest) -> Result<Outcome, NoLeader> {
        let view = self.cluster.view();
        let leader = view.leader.as_ref().ok_or(NoLeader)?;
        if leader.id == view.me {
            return Box::pin(self.leader.perform(request.clone())).await;
        }
        Box::pin(self.forward(leader, request)).await
    }

    async fn forward(
        &self,
        leader: &Member,
        request: &ForwardedRequest,
    ) -> Result<Outcome, NoLeader> {
        let _permit = match self.capacity.begin_forward(request.encoded_len()).await {
            Ok(permit) => permit,
            Err(refusal) => return Ok(Err(refusal).into()),
        };
        tracing::debug!(
            request_id = request.trace_id,
            leader = leader.profile.name,
            "forwarding a write"
        );
        let reply = self.replica.forward(leader, request.encode_to_vec().into()).await;
        match reply.and_then(|reply| Reply::decode(reply).map_err(|_| WriteError::Unknown)) {
            Ok(reply) => reply.outcome.ok_or(NoLeader),
            Err(error) => outcome_of_failure(error),
        }
    }
}
