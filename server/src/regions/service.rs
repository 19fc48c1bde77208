//! The calls that other regions' servers make.

use std::sync::Arc;

use axum::Router;
use muster_proto::limits::BODY_BYTES;
use tonic::Request;
use tonic::service::Routes;

use super::wire::region_server::{Region, RegionServer};
use super::wire::*;
use crate::grpc::{Answer, answer};
use crate::intake::Applied;
use crate::pipeline::Pipeline;

struct Service(Arc<Pipeline>);

/// `http` serves the HTTP requests that they pass on.
pub(crate) fn routes(pipeline: &Arc<Pipeline>, http: Router) -> Router {
    let service =
        RegionServer::new(Service(pipeline.clone())).max_decoding_message_size(BODY_BYTES);
    Routes::from(Router::new())
        .add_service(service)
        .into_axum_router()
        .nest_service(super::HTTP_PREFIX, http)
}

#[tonic::async_trait]
impl Region for Service {
    async fn describe(&self, request: Request<DescribeRequest>) -> Answer<Description> {
        answer(request, async |call, _| self.0.describe(&call).await).await
    }

    async fn perform(&self, request: Request<PerformRequest>) -> Answer<PerformResponse> {
        let mut response =
            answer(request, |call, request| self.0.perform_for_secondary(call, request)).await?;
        response.extensions_mut().insert(Applied);
        Ok(response)
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> Answer<FetchResponse> {
        answer(request, async |call, request| self.0.feed_secondary(&call, request).await).await
    }

    async fn resolve(&self, request: Request<ResolveRequest>) -> Answer<ResolveResponse> {
        answer(request, async |call, _| self.0.resolve_for_secondary(&call).await).await
    }
}
