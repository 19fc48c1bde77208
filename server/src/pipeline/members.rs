//! Work for the leader that logs no command of ours: removing a server, and handing over.

use muster_fsm::log::{Outcome, outcome};
use muster_proto::v1::{Reason, RemoveServerRequest, TransferLeadershipRequest, WriteResponse};
use muster_proto::{Error, Quoted};
use muster_raft::{ChangeError, ServerId};

use super::audit::Audit;
use super::forwarded::ForwardedRequest;
use super::forwarded::forwarded_request::Task;
use super::write::failure;
use super::{Call, Pipeline};

impl Pipeline {
    pub(crate) async fn remove_server(
        &self,
        call: Call,
        request: RemoveServerRequest,
    ) -> Result<WriteResponse, Error> {
        written(self.on_leader(call, Task::RemoveServer(request)).await?)
    }

    pub(crate) async fn transfer_leadership(
        &self,
        call: Call,
        request: TransferLeadershipRequest,
    ) -> Result<WriteResponse, Error> {
        written(self.on_leader(call, Task::TransferLeadership(request)).await?)
    }

    pub(super) async fn lead_removal(
        &self,
        id: &str,
        forwarded: &ForwardedRequest,
    ) -> Option<Outcome> {
        self.manage("RemoveServer", id, forwarded, async { self.replica.remove(parse(id)?).await })
            .await
    }

    pub(super) async fn lead_transfer(
        &self,
        id: &str,
        forwarded: &ForwardedRequest,
    ) -> Option<Outcome> {
        let successor = Some(id).filter(|id| !id.is_empty()).map(parse).transpose();
        self.manage("TransferLeadership", id, forwarded, async {
            self.replica.hand_over(successor?).await.map(drop)
        })
        .await
    }

    /// No `apply` judges these again, so even a yes must come from a current state.
    async fn manage(
        &self,
        operation: &str,
        id: &str,
        forwarded: &ForwardedRequest,
        change: impl Future<Output = Result<(), ChangeError>>,
    ) -> Option<Outcome> {
        let auth_context = self.warrant_for(forwarded);
        if auth_context.is_some() {
            self.confirm_lead().await?;
        }
        let rights = self.store.state().rights(&forwarded.credential, auth_context.as_ref());
        let audit = Audit::of(&rights, operation, &forwarded.trace_id);
        if let Err(denial) = rights.require(rights.manages()) {
            audit.refused(&denial);
            return Some(Err(denial).into());
        }
        audit.changing(id, None);
        let outcome = self.conclude(id, change.await)?;
        outcome.refusal().inspect(|refusal| audit.change_failed(id, refusal));
        Some(outcome)
    }

    fn conclude(&self, id: &str, result: Result<(), ChangeError>) -> Option<Outcome> {
        Some(Outcome::from(match result {
            Ok(()) => {
                Ok(outcome::Result::Written(WriteResponse { index: self.store.state().index() }))
            }
            Err(ChangeError::Write(error)) => return failure(error),
            Err(ChangeError::Unsafe(reason)) => Err(Reason::Conflict.because(reason)),
            Err(ChangeError::NoSuchServer) => Err(Reason::NotFound
                .because(format!("no member has the id {}; see `muster status`", Quoted(id)))),
        }))
    }
}

fn parse(id: &str) -> Result<ServerId, ChangeError> {
    id.parse().map_err(|_| ChangeError::NoSuchServer)
}

fn written(outcome: Outcome) -> Result<WriteResponse, Error> {
    match outcome.into_result()? {
        outcome::Result::Written(written) => Ok(written),
        _ => Err(Reason::Internal.because("the outcome is of another request")),
    }
}
