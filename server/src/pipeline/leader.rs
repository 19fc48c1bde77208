//! The far end of the hop: the leader takes an errand, and gates it on the cluster version.

use bytes::Bytes;
use muster_fsm::log::{Outcome, Warrant, Write};
use muster_proto::FIRST_VERSION;
use muster_proto::v1::Reason;
use muster_raft::{Host, Profile};
use prost::Message;

use super::Pipeline;
use super::errand::errand::Task;
use super::errand::{Errand, Reply};
use crate::intake::by_weight;

impl Host for Pipeline {
    /// Never forwards again, so a request makes one hop at most.
    async fn forwarded(&self, request: Bytes) -> Bytes {
        let _in_progress = self.writes.token();
        let outcome = by_weight(request.len(), async {
            match Errand::decode(request) {
                _ if !self.replica.view().is_leader() || self.replica.has_diverged() => None,
                Ok(errand) => self.lead(errand).await,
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
    pub(super) async fn lead(&self, mut errand: Errand) -> Option<Outcome> {
        if let Err(error) = self.resolve(&errand.credential).await {
            return Some(Err(error).into());
        }
        let write = match errand.task.take() {
            Some(Task::Write(write)) => write,
            // Never gated: removing a server is one way to open the gate.
            Some(Task::RemoveServer(request)) => {
                return self.lead_removal(&request.id, &errand).await;
            }
            Some(Task::TransferLeadership(request)) => {
                return self.lead_transfer(&request.id, &errand).await;
            }
            None => Write::default(),
        };
        let stated = errand.min_version.parse().unwrap_or(FIRST_VERSION);
        if let Err(refusal) = self.gate(&stated.max(FIRST_VERSION)).await.ok()? {
            return Some(Err(refusal).into());
        }
        // Logging a write that this release does not know would stop every server.
        if write.request.is_none() {
            return Some(unknown_to_this_release());
        }
        self.commit(write, &errand).await
    }

    pub(super) fn warrant_for(&self, errand: &Errand) -> Option<Warrant> {
        (errand.checks_access || self.checks_access())
            .then(|| self.warrant_regardless(&errand.credential))
    }
}
