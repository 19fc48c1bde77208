//! What a region answers to another's servers.

use std::sync::Arc;
use std::time::Duration;

use muster_fsm::log::Write;
use muster_fsm::log::write::Request;
use muster_fsm::{Changes, GetRemoteToken, Owner};
use muster_proto::Error;
use muster_proto::v1::Reason;

use crate::call::Call;
use crate::cluster::Cluster;
use crate::pipeline::dispatcher::Dispatcher;
use crate::pipeline::freshness::Wait;
use crate::pipeline::reads::Reads;
use crate::wire::forward::forwarded_request::Task;
use crate::wire::region::*;

const FEED_WAIT: Duration = Duration::from_secs(30);
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct ForSecondaries {
    pub(in crate::pipeline) cluster: Arc<Cluster>,
    pub(in crate::pipeline) dispatcher: Arc<Dispatcher>,
    pub(in crate::pipeline) reads: Arc<Reads>,
    pub(in crate::pipeline) is_secondary: bool,
    pub(in crate::pipeline) checks_access: bool,
}

impl ForSecondaries {
    pub(crate) async fn describe(&self, call: &Call) -> Result<Description, Error> {
        self.cluster.check_addressee(call)?;
        self.cluster.check_not_diverged()?;
        let is_current =
            !self.cluster.is_stopping() && self.cluster.catches_up_within(DESCRIBE_TIMEOUT).await;
        let state = self.cluster.state();
        Ok(Description {
            cluster_id: self.cluster.id().unwrap_or_default(),
            cluster_version: state.version().to_string(),
            is_secondary: self.is_secondary,
            awaits_restore: state.awaits_restore(),
            checks_access: self.checks_access,
            shared_index: (is_current && state.is_founded()).then(|| state.shared_index()),
        })
    }

    pub(crate) async fn perform(
        &self,
        call: Call,
        request: PerformRequest,
    ) -> Result<PerformResponse, Error> {
        let write = request.write.unwrap_or_default();
        // Only a write that the primary owns may come this way. The steps of a restore, for one,
        // are trusted to be checked.
        if write.request.is_some() && write.owner() == Owner::Local
            || matches!(write.request, Some(Request::PutModule(_)))
        {
            return Err(Reason::Invalid.because("a secondary makes this write itself"));
        }
        self.check_no_local_token(&call, &write).await?;
        let outcome = self
            .dispatcher
            .send_to_leader(Call { problems: request.problems, ..call }, Task::Write(write.into()))
            .await?;
        self.cluster
            .catch_up()
            .await
            .map_err(|error| Reason::OutcomeUnknown.because(format!("after the write: {error}")))?;
        Ok(PerformResponse {
            outcome: Some(outcome),
            shared_index: self.cluster.state().shared_index(),
        })
    }

    /// A secondary cannot tell this region's local tokens from global ones that it has yet to get.
    async fn check_no_local_token(&self, call: &Call, write: &Write) -> Result<(), Error> {
        // The secondary has authorized a claim itself, and may make it with its replication token.
        if !self.checks_access || write.owner() == Owner::LocalIfNumbered {
            return Ok(());
        }
        self.cluster.catch_up().await?;
        let state = self.cluster.state();
        let names_local_token =
            matches!(write.owner(), Owner::OfToken(accessor) if state.has_local_token(accessor));
        if names_local_token || state.is_local_secret(&call.credential) {
            return Err(Reason::Denied
                .because("Permission denied: a local token counts only in its own region"));
        }
        Ok(())
    }

    pub(crate) async fn fetch(
        &self,
        call: &Call,
        request: FetchRequest,
    ) -> Result<FetchResponse, Error> {
        let wait = Wait { index: request.wait_past, limit: FEED_WAIT, stale: false };
        let answer = self.reads.read(call, wait, Arc::new(Changes(request.cursors))).await?;
        answer.render(|batches| FetchResponse { batches }).await
    }

    pub(crate) async fn resolve(&self, call: &Call) -> Result<ResolveResponse, Error> {
        let answer = self.reads.read(call, Wait::default(), Arc::new(GetRemoteToken)).await?;
        let remote_token = answer.render(|remote_token| remote_token).await?;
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
