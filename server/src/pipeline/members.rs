//! Work for the leader that logs no command of ours: removing a server, and handing over.

use std::sync::Arc;

use muster_fsm::log::{Outcome, outcome};
use muster_proto::Quoted;
use muster_proto::v1::{Reason, WriteResponse};
use muster_raft::{ChangeError, NoLeader, Replica, ServerId, hand_over, remove_member};

use super::audit::Audit;
use super::authorizer::Authorizer;
use super::command_log::outcome_of_failure;
use crate::cluster::Cluster;
use crate::wire::forward::ForwardedRequest;

pub(super) struct Members {
    pub(super) cluster: Arc<Cluster>,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) replica: Arc<Replica>,
}

impl Members {
    pub(super) async fn remove(
        &self,
        id: &str,
        request: &ForwardedRequest,
    ) -> Result<Outcome, NoLeader> {
        let removal = async { remove_member(&self.replica, parse(id)?).await };
        self.change("RemoveServer", id, request, removal).await
    }

    /// With an empty `id`, the voter that is furthest along takes over.
    pub(super) async fn transfer_leadership(
        &self,
        id: &str,
        request: &ForwardedRequest,
    ) -> Result<Outcome, NoLeader> {
        let transfer = async {
            let successor = if id.is_empty() { None } else { Some(parse(id)?) };
            hand_over(&self.replica, successor).await?;
            Ok(())
        };
        self.change("TransferLeadership", id, request, transfer).await
    }

    /// No `apply` authorizes these changes again, so even a yes must come from a current state.
    async fn change(
        &self,
        operation: &str,
        id: &str,
        request: &ForwardedRequest,
        change: impl Future<Output = Result<(), ChangeError>>,
    ) -> Result<Outcome, NoLeader> {
        let auth_context = self.authorizer.auth_context_for(request);
        if auth_context.is_some() {
            self.cluster.confirm_leadership().await?;
        }
        let rights = self.cluster.state().rights(&request.credential, auth_context.as_ref());
        let audit = Audit::of(&rights, operation, &request.trace_id);
        if let Err(denial) = rights.require(rights.manages()) {
            audit.refused(&denial);
            return Ok(Err(denial).into());
        }
        audit.changing(id, None);
        let outcome = self.outcome_of(id, change.await)?;
        if let Some(refusal) = outcome.refusal() {
            audit.change_failed(id, &refusal);
        }
        Ok(outcome)
    }

    fn outcome_of(&self, id: &str, changed: Result<(), ChangeError>) -> Result<Outcome, NoLeader> {
        let result = match changed {
            Ok(()) => {
                Ok(outcome::Result::Written(WriteResponse { index: self.cluster.state().index() }))
            }
            Err(ChangeError::Write(error)) => return outcome_of_failure(error),
            Err(ChangeError::Unsafe(reason)) => Err(Reason::Conflict.because(reason)),
            Err(ChangeError::NoSuchServer) => Err(Reason::NotFound
                .because(format!("no member has the id {}; see `muster status`", Quoted(id)))),
        };
        Ok(result.into())
    }
}

fn parse(id: &str) -> Result<ServerId, ChangeError> {
    id.parse().map_err(|_| ChangeError::NoSuchServer)
}
