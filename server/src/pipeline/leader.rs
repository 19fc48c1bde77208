//! The far end of the hop: the leader takes an errand, and gates it on the cluster version.

use bytes::Bytes;
use muster_fsm::log::{AuthContext, Outcome, Write};
use muster_proto::FIRST_VERSION;
use muster_proto::v1::Reason;
use muster_raft::{Host, Profile};
use prost::Message;

use super::Pipeline;
use super::forwarded::forwarded_request::Task;
use super::forwarded::{ForwardedRequest, Reply};
use crate::intake::by_weight;

impl Host for Pipeline {
    /// Never forwards again, so a request makes one hop at most.
    async fn forwarded(&self, request: Bytes) -> Bytes {
        let _in_progress = self.writes.token();
        let outcome = by_weight(request.len(), async {
            match ForwardedRequest::decode(request) {
                _ if !self.replica.view().is_leader() || self.replica.has_diverged() => None,
                Ok(forwarded) => self.lead(forwarded).await,
                Err(_) => Some(unknown_to_this_release()),
            }
        })
        .await;
        Reply { outcome }.encode_to_vec().into()
    }

    fn admit(&self, applicant: &Profile) -> Result<(), String> {
        self.check_applicant(applicant)
    }
}

fn unknown_to_this_release() -> Outcome {
    Err(Reason::VersionGate.because("the leader's release does not know this request; upgrade it"))
        .into()
}

impl Pipeline {
    /// `None` if this server turns out not to lead, and has done nothing.
    pub(super) async fn lead(&self, mut forwarded: ForwardedRequest) -> Option<Outcome> {
        if let Err(error) = self.resolve(&forwarded.credential).await {
            return Some(Err(error).into());
        }
        let write = match forwarded.task.take() {
            Some(Task::Write(write)) => write,
            // Never gated: removing a server is one way to open the gate.
            Some(Task::RemoveServer(request)) => {
                return self.lead_removal(&request.id, &forwarded).await;
            }
            Some(Task::TransferLeadership(request)) => {
                return self.lead_transfer(&request.id, &forwarded).await;
            }
            None => Write::default(),
        };
        let stated = forwarded.min_version.parse().unwrap_or(FIRST_VERSION);
        if let Err(refusal) = self.gate(&stated.max(FIRST_VERSION)).await.ok()? {
            return Some(Err(refusal).into());
        }
        // Logging a write that this release does not know would stop every server.
        if write.request.is_none() {
            return Some(unknown_to_this_release());
        }
        self.commit(write, &forwarded).await
    }

    pub(super) fn warrant_for(&self, forwarded: &ForwardedRequest) -> Option<AuthContext> {
        (forwarded.checks_access || self.checks_access())
            .then(|| self.warrant_regardless(&forwarded.credential))
    }
}
