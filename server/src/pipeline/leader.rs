//! Where a request arrives on the leader, from this server or from another.

use std::sync::Arc;

use bytes::Bytes;
use muster_fsm::log::Outcome;
use muster_proto::FIRST_VERSION;
use muster_proto::v1::Reason;
use muster_raft::{Application, NoLeader, Profile};
use prost::Message;
use tokio_util::task::TaskTracker;

use super::applicants::check_applicant;
use super::authorizer::Authorizer;
use super::committer::Committer;
use super::gate::VersionGate;
use super::members::Members;
use crate::capacity::Capacity;
use crate::cluster::Cluster;
use crate::wire::forward::forwarded_request::Task;
use crate::wire::forward::{ForwardedRequest, Reply};

pub(crate) struct Leader {
    pub(super) cluster: Arc<Cluster>,
    pub(super) capacity: Arc<Capacity>,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) gate: Arc<VersionGate>,
    pub(super) committer: Committer,
    pub(super) members: Members,
    pub(super) writes_in_progress: TaskTracker,
}

impl Application for Leader {
    /// This never forwards again, so a request makes one hop at most.
    async fn forwarded(&self, request: Bytes) -> Bytes {
        let _in_progress = self.writes_in_progress.token();
        let performing =
            self.capacity.run_promptly(request.len(), Box::pin(self.decode_and_perform(request)));
        let outcome = performing.await.unwrap_or_else(|refusal| Ok(Err(refusal).into()));
        Reply { outcome: outcome.ok() }.encode_to_vec().into()
    }

    fn admit(&self, applicant: &Profile) -> Result<(), String> {
        check_applicant(&self.cluster, applicant)
    }
}

impl Leader {
    async fn decode_and_perform(&self, request: Bytes) -> Result<Outcome, NoLeader> {
        if !self.cluster.view().is_leader() || self.cluster.has_diverged() {
            return Err(NoLeader);
        }
        match ForwardedRequest::decode(request) {
            Ok(request) => self.perform(request).await,
            Err(_) => Ok(unknown_to_this_release()),
        }
    }

    /// After `NoLeader` this server has done nothing, so the request may be sent to another.
    pub(super) async fn perform(&self, mut request: ForwardedRequest) -> Result<Outcome, NoLeader> {
        if let Err(error) = self.authorizer.resolve_remotely(&request.credential).await {
            return Ok(Err(error).into());
        }
        let write = match request.task.take() {
            Some(Task::Write(write)) => write,
            // These two are never gated, since removing a server is one way to open the gate.
            Some(Task::RemoveServer(removal)) => {
                return Box::pin(self.members.remove(&removal.id, &request)).await;
            }
            Some(Task::TransferLeadership(transfer)) => {
                return Box::pin(self.members.transfer_leadership(&transfer.id, &request)).await;
            }
            None => Box::default(),
        };
        let stated = request.min_version.parse().unwrap_or(FIRST_VERSION);
        if let Err(error) = self.gate.require(&stated.max(FIRST_VERSION)).await {
            return error.into_outcome();
        }
        // Logging a write that this release does not know would stop every server.
        if write.request.is_none() {
            return Ok(unknown_to_this_release());
        }
        self.committer.commit(write, &request).await
    }
}

fn unknown_to_this_release() -> Outcome {
    let message = "the leader's release does not know this request; upgrade it";
    Err(Reason::VersionGate.because(message)).into()
}
