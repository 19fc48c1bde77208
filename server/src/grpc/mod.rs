//! The gRPC front end.

mod reads;
mod services;
mod standard;

use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use muster_proto::v1::WatchResponse;
use muster_proto::v1::access_server::AccessServer;
use muster_proto::v1::admission_server::AdmissionServer;
use muster_proto::v1::catalog_server::CatalogServer;
use muster_proto::v1::cluster_server::ClusterServer;
use muster_proto::v1::identities_server::IdentitiesServer;
use muster_proto::v1::modules_server::ModulesServer;
use muster_proto::v1::watches_server::WatchesServer;
use muster_proto::{Error, limits};
use tonic::{Request, Response, Status};

use crate::intake::Applied;
use crate::pipeline::{Call, Pipeline, Reading};
use reads::Read;

pub(crate) type Answer<T> = Result<Response<T>, Status>;
type Updates = BoxStream<'static, Result<WatchResponse, Status>>;

#[derive(Clone)]
struct Grpc(Arc<Pipeline>);

pub(crate) fn routes(pipeline: &Arc<Pipeline>) -> Result<axum::Router, String> {
    let grpc = || Grpc(pipeline.clone());
    let routes =
        standard::routes(grpc()).map_err(|error| format!("cannot serve reflection: {error}"))?;
    Ok(routes
        .add_service(CatalogServer::new(grpc()).max_decoding_message_size(limits::BODY_BYTES))
        .add_service(IdentitiesServer::new(grpc()).max_decoding_message_size(limits::BODY_BYTES))
        .add_service(ModulesServer::new(grpc()))
        .add_service(AdmissionServer::new(grpc()))
        .add_service(AccessServer::new(grpc()))
        .add_service(ClusterServer::new(grpc()))
        .add_service(WatchesServer::new(grpc()))
        .prepare()
        .into_axum_router())
}

pub(crate) async fn answer<M, T, F>(
    request: Request<M>,
    work: impl FnOnce(Call, M) -> F,
) -> Answer<T>
where
    F: Future<Output = Result<T, Error>>,
{
    let (metadata, extensions, message) = request.into_parts();
    let call = Call::new(&metadata.into_headers(), &extensions).map_err(Error::into_status)?;
    work(call, message).await.map(Response::new).map_err(Error::into_status)
}

async fn respond<R: Read>(reading: Reading<R::Query>) -> Result<R::Response, Error> {
    let meta = reading.meta;
    reading.render(move |answer| R::response(meta, answer)).await
}

impl Grpc {
    async fn write<R: muster_fsm::Request>(&self, request: Request<R>) -> Answer<R::Response> {
        let mut response = answer(request, |call, request| self.0.write(call, request)).await?;
        response.extensions_mut().insert(Applied);
        Ok(response)
    }

    async fn read<R: Read>(&self, request: Request<R>) -> Answer<R::Response> {
        answer(request, async |call, request: R| {
            let (wait, query) = request.into_query(&self.0)?;
            respond::<R>(self.0.read(&call, wait, Arc::new(query)).await?).await
        })
        .await
    }

    async fn stream<R: Read>(&self, call: Call, request: R) -> Result<Updates, Error> {
        let (wait, query) = request.into_query(&self.0)?;
        let readings = self.0.clone().stream(call, wait, Arc::new(query)).await?;
        Ok(readings.and_then(respond::<R>).map_ok(R::update).map_err(Error::into_status).boxed())
    }
}
