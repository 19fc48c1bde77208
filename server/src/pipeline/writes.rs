//! A write, on the server that received it.

use std::sync::Arc;

use muster_fsm::Request;
use muster_fsm::log::{Outcome, Write, outcome};
use muster_platform::Random;
use muster_proto::Error;
use muster_proto::v1::{Reason, RemoveServerRequest, TransferLeadershipRequest, WriteResponse};
use muster_raft::Metrics;
use tokio::time::Instant;

use super::dispatcher::Dispatcher;
use super::gate::is_fully_open;
use super::regions::SecondaryWrites;
use crate::call::Call;
use crate::cluster::Cluster;
use crate::metrics::count_request;
use crate::wire::forward::forwarded_request::Task;

pub(crate) struct Writes {
    pub(super) cluster: Arc<Cluster>,
    pub(super) dispatcher: Arc<Dispatcher>,
    /// Only a secondary region has this.
    pub(super) secondary: Option<SecondaryWrites>,
    pub(super) random: Arc<dyn Random>,
    pub(super) metrics: Metrics,
}

impl Writes {
    pub(crate) async fn write<R: Request>(
        &self,
        call: Call,
        request: R,
    ) -> Result<R::Response, Error> {
        let began = Instant::now();
        let write: Box<Write> = Box::new(request.into());
        let operation = write.operation();
        // A leader of an older release would drop the fields that it does not know.
        let may_meet_older = self.secondary.is_some() || !is_fully_open(&self.cluster);
        let feature = if may_meet_older { write.requirement() } else { None };
        let needed = feature.map(|feature| feature.version.clone());
        let call = Call { min_version: call.min_version.max(needed), ..call };

        let mut response = self.route(call, write).await.and_then(R::response);
        if let Some(feature) = feature {
            response = response.map_err(|error| feature.blame(error));
        }
        count_request(&self.metrics, operation, Some(began), &response);
        response
    }

    async fn route(&self, mut call: Call, write: Box<Write>) -> Result<Outcome, Error> {
        if call.trace_id.is_empty() {
            call.trace_id = format!("{:016x}", self.random.next_u64());
        }
        match &self.secondary {
            None => self.dispatcher.send_to_leader(call, Task::Write(write)).await,
            Some(secondary) => Box::pin(secondary.write(call, *write)).await,
        }
    }

    pub(crate) async fn remove_server(
        &self,
        call: Call,
        request: RemoveServerRequest,
    ) -> Result<WriteResponse, Error> {
        self.change_members(call, Task::RemoveServer(request)).await
    }

    pub(crate) async fn transfer_leadership(
        &self,
        call: Call,
        request: TransferLeadershipRequest,
    ) -> Result<WriteResponse, Error> {
        self.change_members(call, Task::TransferLeadership(request)).await
    }

    async fn change_members(&self, call: Call, task: Task) -> Result<WriteResponse, Error> {
        match self.dispatcher.send_to_leader(call, task).await?.into_result()? {
            outcome::Result::Written(written) => Ok(written),
            _ => Err(Reason::Internal.because("the outcome is of another request")),
        }
    }
}
