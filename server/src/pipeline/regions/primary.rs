//! What a region answers to another's servers.

use std::sync::Arc;
use std::time::Duration;

use muster_fsm::log::Write;
use muster_fsm::log::write::Request;
use muster_fsm::{Changes, GetRemoteToken, Owner};
use muster_proto::Error;
use muster_proto::v1::Reason;
use tokio::time::timeout;

use crate::pipeline::forwarded::forwarded_request::Task;
use crate::pipeline::{Call, Pipeline, Wait};
use crate::regions::wire::*;

const FEED_WAIT: Duration = Duration::from_secs(30);
const DESCRIBE_HOLD: Duration = Duration::from_secs(1);

impl Pipeline {
    pub(crate) async fn describe(&self, call: &Call) -> Result<Description, Error> {
        self.check_addressee(call)?;
        self.check_not_diverged()?;
        let may_answer = self.replica.view().leader.is_some() && !self.stopping.is_cancelled();
        let is_current =
            may_answer && timeout(DESCRIBE_HOLD, self.replica.catch_up()).await == Ok(Ok(()));
        let state = self.store.state();
        Ok(Description {
            cluster_id: self.replica.cluster_id().unwrap_or_default(),
            cluster_version: state.version().to_string(),
            is_secondary: self.regions.primary.is_some(),
            awaits_restore: state.awaits_restore(),
            checks_access: self.checks_access(),
            shared_index: (is_current && state.is_founded()).then(|| state.shared_index()),
        })
    }

    pub(crate) async fn perform_for_secondary(
        &self,
        call: Call,
        request: PerformRequest,
    ) -> Result<PerformResponse, Error> {
        let write = request.write.unwrap_or_default();
        // No other may come this way: the steps of a restore, for one, are trusted to be checked.
        if write.request.is_some() && write.owner() == Owner::Local
            || matches!(write.request, Some(Request::PutModule(_)))
        {
            return Err(Reason::Invalid.because("a secondary makes this write itself"));
        }
        self.check_no_local_token(&call, &write).await?;
        let outcome =
            self.on_leader(Call { problems: request.problems, ..call }, Task::Write(write)).await?;
        self.catch_up()
            .await
            .map_err(|error| Reason::OutcomeUnknown.because(format!("after the write: {error}")))?;
        Ok(PerformResponse {
            outcome: Some(outcome),
            shared_index: self.store.state().shared_index(),
        })
    }

    /// A secondary cannot tell this region's local tokens from global ones that it has yet to get.
    async fn check_no_local_token(&self, call: &Call, write: &Write) -> Result<(), Error> {
        // The secondary has judged a claim itself, and may make it with its replication token.
        if !self.checks_access() || write.owner() == Owner::LocalIfNumbered {
            return Ok(());
        }
        self.catch_up().await?;
        let state = self.store.state();
        let names_one =
            matches!(write.owner(), Owner::OfToken(accessor) if state.has_local_token(accessor));
        if names_one || state.is_local_secret(&call.credential) {
            return Err(Reason::Denied
                .because("Permission denied: a local token counts only in its own region"));
        }
        Ok(())
    }

    pub(crate) async fn feed_secondary(
        &self,
        call: &Call,
        request: FetchRequest,
    ) -> Result<FetchResponse, Error> {
        let wait = Wait { index: request.wait_past, limit: FEED_WAIT, stale: false };
        self.read(call, wait, Arc::new(Changes(request.cursors)))
            .await?
            .render(|batches| FetchResponse { batches })
            .await
    }

    pub(crate) async fn resolve_for_secondary(
        &self,
        call: &Call,
    ) -> Result<ResolveResponse, Error> {
        let remote_token = self
            .read(call, Wait::default(), Arc::new(GetRemoteToken))
            .await?
            .render(|remote_token| remote_token)
            .await?;
        let token = remote_token
            .as_ref()
            .and_then(|remote_token| remote_token.token.as_ref()?.token.as_ref());
        tracing::debug!(
            accessor = token.map(|token| &token.accessor_id),
            "resolved a secret for another region"
        );
        Ok(ResolveResponse { remote_token })
    }
}
