//! The calls that other regions' servers make.

use axum::Router;
use muster_proto::limits::BODY_BYTES;
use tonic::Request;
use tonic::service::Routes;

use super::handler::{Answer, answer};
use crate::pipeline::ForSecondaries;
use crate::protocol::{Applied, FORWARDED_HTTP_PREFIX};
use crate::wire::region::region_server::{Region, RegionServer};
use crate::wire::region::*;

struct Service(ForSecondaries);

/// `http` serves the HTTP requests that other regions pass on.
pub(crate) fn region_routes(for_secondaries: ForSecondaries, http: Router) -> Router {
    let service = RegionServer::new(Service(for_secondaries)).max_decoding_message_size(BODY_BYTES);
    Routes::from(Router::new())
        .add_service(service)
        .into_axum_router()
        .nest_service(FORWARDED_HTTP_PREFIX, http)
}

#[tonic::async_trait]
impl Region for Service {
    async fn describe(&self, request: Request<DescribeRequest>) -> Answer<Description> {
        answer(request, async |call, _| self.0.describe(&call).await).await
    }

    async fn perform(&self, request: Request<PerformRequest>) -> Answer<PerformResponse> {
        let mut response = answer(request, |call, request| self.0.perform(call, request)).await?;
        response.extensions_mut().insert(Applied);
        Ok(response)
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Answer<FetchResponse> {
        answer(request, async |call, request| self.0.fetch(&call, request).await).await
    }

    async fn resolve(&self, request: Request<ResolveRequest>) -> Answer<ResolveResponse> {
        answer(request, async |call, _| self.0.resolve(&call).await).await
    }
}
