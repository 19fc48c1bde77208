//! A write in a secondary region.

use std::time::Duration;

use muster_fsm::log::write::Request;
use muster_fsm::log::{Outcome, Write, outcome};
use muster_fsm::{Owner, Topic};
use muster_proto::Error;
use muster_proto::v1::{PutTokenResponse, Reason};
use tokio::time::timeout;

use super::blame_own_token;
use crate::pipeline::audit::Audit;
use crate::pipeline::forwarded::forwarded_request::Task;
use crate::pipeline::{Call, Pipeline};
use crate::regions::wire::{PerformRequest, PerformResponse};
use crate::regions::{Link, error_of};

/// How long a write that the primary has made may take to come back.
const RETURN_TIMEOUT: Duration = Duration::from_secs(4);

impl Pipeline {
    pub(in crate::pipeline) async fn write_in_secondary(
        &self,
        primary: &Link,
        call: Call,
        write: Write,
    ) -> Result<Outcome, Error> {
        let is_local = match write.owner() {
            Owner::LocalIfNumbered => {
                return Box::pin(self.write_with_number(primary, call, write)).await;
            }
            Owner::OfToken(accessor) => {
                self.admit(&call)?;
                self.catch_up().await?;
                self.store.state().has_local_token(accessor)
            }
            owner => owner == Owner::Local,
        };
        if is_local {
            return self.on_leader(call, Task::Write(write)).await;
        }
        let namespace = match &write.request {
            Some(Request::DeleteNamespace(request)) => Some(request.name.clone()),
            _ => None,
        };
        let outcome = Box::pin(self.write_at_primary(primary, call, write)).await?;
        namespace.iter().try_for_each(|name| self.store.state().check_namespace_left(name))?;
        Ok(outcome)
    }

    /// This region judges it first, so that a refused write spends no number.
    async fn write_with_number(
        &self,
        primary: &Link,
        call: Call,
        write: Write,
    ) -> Result<Outcome, Error> {
        let first = self.on_leader(call.clone(), Task::Write(write.clone())).await?;
        let Some(outcome::Result::NeedsNumber(claim)) = first.result else { return Ok(first) };
        self.catch_up().await?;
        self.store.state().check_may_claim(&claim)?;
        let claim = Write::from(claim);
        if claim.operation() == write.operation() {
            return self.write_at_primary(primary, call, claim).await;
        }
        // The right to store a module covers its number, so the region asks in its own name.
        let own = Call {
            bearer: call.bearer.clone(),
            trace_id: call.trace_id.clone(),
            ..self.following.own_call(None).await?
        };
        self.write_at_primary(primary, own, claim).await.map_err(|error| match error.reason() {
            Reason::OutcomeUnknown => {
                Reason::NotApplied.because(format!("the module has no number yet: {error}"))
            }
            _ => blame_own_token(error),
        })?;
        self.on_leader(call, Task::Write(write)).await
    }

    async fn write_at_primary(
        &self,
        primary: &Link,
        mut call: Call,
        write: Write,
    ) -> Result<Outcome, Error> {
        let _in_progress = self.begin_write(&call, false)?;
        if self.checks_access() && self.store.state().is_local_secret(&call.credential) {
            let message = format!(
                "Permission denied: region {:?} owns this, so it needs a global token",
                primary.region
            );
            let denial = Reason::Denied.because(message);
            Audit::of(&self.sight(&call).rights, write.operation(), &call.trace_id)
                .refused(&denial);
            return Err(denial);
        }
        call.cluster_id = Some(self.met_primary().await?);
        let in_primary = |error: Error| error.reason().because(format!("the primary {error}"));
        let reached = primary.reach(call.cluster_id).await.map_err(in_primary)?;
        self.check_same_access(&reached.description)?;
        let mut client = reached.client();
        tracing::debug!(request_id = call.trace_id, region = primary.region, "forwarding a write");
        let request =
            PerformRequest { write: Some(write), problems: std::mem::take(&mut call.problems) };
        let performed = client.perform(primary.request(&call, request)).await;
        let PerformResponse { outcome, shared_index } =
            performed.map_err(|status| error_of(&status, Reason::OutcomeUnknown))?.into_inner();
        let mut result = outcome.unwrap_or_default().into_result()?;

        let returned =
            self.replicated(|| (self.replicated_index() >= shared_index).then_some(())).await;
        match (&mut result, returned) {
            // A secret is shown only once, and works here even before it is replicated.
            (outcome::Result::Token(PutTokenResponse { secret, .. }), _) if !secret.is_empty() => {}
            (_, Err(trouble)) => {
                let what = "the primary region has made the write, which has not come back here";
                return Err(Reason::OutcomeUnknown.because(format!("{what}: {trouble}")));
            }
            (outcome::Result::Written(written), _) => written.index = self.store.state().index(),
            (outcome::Result::Identity(ensured), _) => ensured
                .identity
                .iter()
                .try_for_each(|theirs| self.store.state().check_mirrors(theirs))?,
            _ => {}
        }
        Ok(Ok(result).into())
    }

    /// The primary's id. Until that is recorded, any cluster at its addresses could pass for it.
    pub(super) async fn met_primary(&self) -> Result<u64, Error> {
        let not_yet = |trouble| {
            Reason::NotApplied
                .because(format!("this region has not met its primary yet: {trouble}"))
        };
        self.replicated(|| self.primary_cluster_id()).await.map_err(not_yet)
    }

    /// Waits some time for replication to bring something, and otherwise says why it has not.
    async fn replicated<T>(&self, brought: impl Fn() -> Option<T>) -> Result<T, String> {
        let mut subscription =
            self.store.waiters.subscribe(Topic::Shared, None).map_err(|error| error.to_string())?;
        let waiting = async {
            loop {
                match brought() {
                    Some(value) => return value,
                    None => subscription.woken().await,
                }
            }
        };
        timeout(RETURN_TIMEOUT, waiting).await.map_err(|_| {
            Some(self.replication_trouble())
                .filter(|trouble| !trouble.is_empty())
                .unwrap_or("replication is behind".into())
        })
    }
}
