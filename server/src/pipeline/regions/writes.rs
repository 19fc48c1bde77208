//! A write in a secondary region: each goes to the region that owns it.

use std::sync::Arc;

use muster_fsm::Owner;
use muster_fsm::log::write::Request;
use muster_fsm::log::{Outcome, Write, outcome};
use muster_proto::Error;
use muster_proto::v1::Reason;

use crate::call::Call;
use crate::cluster::Cluster;
use crate::pipeline::audit::Audit;
use crate::pipeline::authorizer::Authorizer;
use crate::pipeline::dispatcher::Dispatcher;
use crate::regions::{Primary, blame_own_token, error_of};
use crate::wire::forward::forwarded_request::Task;
use crate::wire::region::{PerformRequest, PerformResponse};

pub(in crate::pipeline) struct SecondaryWrites {
    pub(in crate::pipeline) cluster: Arc<Cluster>,
    pub(in crate::pipeline) authorizer: Arc<Authorizer>,
    pub(in crate::pipeline) dispatcher: Arc<Dispatcher>,
    pub(in crate::pipeline) primary: Arc<Primary>,
}

impl SecondaryWrites {
    pub(in crate::pipeline) async fn write(
        &self,
        call: Call,
        write: Write,
    ) -> Result<Outcome, Error> {
        let is_local = match write.owner() {
            Owner::Local => true,
            Owner::Primary => false,
            Owner::LocalIfNumbered => return Box::pin(self.write_with_number(call, write)).await,
            Owner::OfToken(accessor) => {
                self.authorizer.admit(&call)?;
                self.cluster.catch_up().await?;
                self.cluster.state().has_local_token(accessor)
            }
        };
        if is_local {
            return self.write_here(call, write).await;
        }
        let deleted_namespace = match &write.request {
            Some(Request::DeleteNamespace(request)) => Some(request.name.clone()),
            _ => None,
        };
        let outcome = Box::pin(self.write_at_primary(call, write)).await?;
        if let Some(name) = deleted_namespace {
            self.cluster.state().check_namespace_left(&name)?;
        }
        Ok(outcome)
    }

    async fn write_here(&self, call: Call, write: Write) -> Result<Outcome, Error> {
        self.dispatcher.send_to_leader(call, Task::Write(write.into())).await
    }

    /// This region tries the write first, so that a refused write spends no number.
    async fn write_with_number(&self, call: Call, write: Write) -> Result<Outcome, Error> {
        let first = self.write_here(call.clone(), write.clone()).await?;
        let Some(outcome::Result::NeedsNumber(claim)) = first.result else { return Ok(first) };
        self.cluster.catch_up().await?;
        self.cluster.state().check_may_claim(&claim)?;
        let claim = Write::from(claim);
        if claim.operation() == write.operation() {
            return self.write_at_primary(call, claim).await;
        }
        // The right to store a module covers its number, so the region asks in its own name.
        let own = Call {
            bearer: call.bearer.clone(),
            trace_id: call.trace_id.clone(),
            ..self.primary.own_call(None).await?
        };
        self.write_at_primary(own, claim).await.map_err(|error| match error.reason() {
            Reason::OutcomeUnknown => {
                Reason::NotApplied.because(format!("the module has no number yet: {error}"))
            }
            _ => blame_own_token(error),
        })?;
        self.write_here(call, write).await
    }

    /// Has the primary perform the write, and waits for the change to come back.
    async fn write_at_primary(&self, call: Call, write: Write) -> Result<Outcome, Error> {
        let _in_progress = self.dispatcher.begin_write(&call, false)?;
        self.check_token_is_global(&call, &write)?;
        let PerformResponse { outcome, shared_index } = self.send_to_primary(call, write).await?;
        let mut result = outcome.unwrap_or_default().into_result()?;

        // A secret is shown only once, and its token works here even before it is replicated.
        let shows_secret =
            matches!(&result, outcome::Result::Token(token) if !token.secret.is_empty());
        if let Err(trouble) = self.primary.wait_for_index(shared_index).await
            && !shows_secret
        {
            let what = "the primary region has made the write, which has not come back here";
            return Err(Reason::OutcomeUnknown.because(format!("{what}: {trouble}")));
        }
        match &mut result {
            outcome::Result::Written(written) => written.index = self.cluster.state().index(),
            outcome::Result::Identity(ensured) => {
                if let Some(theirs) = &ensured.identity {
                    self.cluster.state().check_mirrors(theirs)?;
                }
            }
            _ => {}
        }
        Ok(Ok(result).into())
    }

    fn check_token_is_global(&self, call: &Call, write: &Write) -> Result<(), Error> {
        if !self.authorizer.checks_access || !self.cluster.state().is_local_secret(&call.credential)
        {
            return Ok(());
        }
        let denial = Reason::Denied.because(format!(
            "Permission denied: region {:?} owns this, so it needs a global token",
            self.primary.link.region
        ));
        let rights = self.authorizer.caller_state(call).rights;
        Audit::of(&rights, write.operation(), &call.trace_id).refused(&denial);
        Err(denial)
    }

    async fn send_to_primary(
        &self,
        mut call: Call,
        write: Write,
    ) -> Result<PerformResponse, Error> {
        let link = &self.primary.link;
        call.cluster_id = Some(self.primary.wait_for_cluster_id().await?);
        let in_primary = |error: Error| error.reason().because(format!("the primary {error}"));
        let reached = link.reach(call.cluster_id).await.map_err(in_primary)?;
        self.primary.check_same_access(&reached.description)?;
        tracing::debug!(request_id = call.trace_id, region = link.region, "forwarding a write");
        let request =
            PerformRequest { write: Some(write), problems: std::mem::take(&mut call.problems) };
        match reached.client().perform(link.request(&call, request)).await {
            Ok(answer) => Ok(answer.into_inner()),
            Err(status) => Err(error_of(&status, Reason::OutcomeUnknown)),
        }
    }
}
