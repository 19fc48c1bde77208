//! The gRPC front end.

mod handler;
mod reads;
mod region;
mod relay;
mod services;
mod standard;
mod watches;

use std::sync::Arc;

use muster_proto::limits;
use muster_proto::v1::access_server::AccessServer;
use muster_proto::v1::admission_server::AdmissionServer;
use muster_proto::v1::catalog_server::CatalogServer;
use muster_proto::v1::cluster_server::ClusterServer;
use muster_proto::v1::consul_server::ConsulServer;
use muster_proto::v1::identities_server::IdentitiesServer;
use muster_proto::v1::keys_server::KeysServer;
use muster_proto::v1::modules_server::ModulesServer;

use crate::consul::Consul;
use crate::pipeline::Pipeline;
use handler::Grpc;
pub(crate) use region::region_routes;

pub(crate) fn routes(
    pipeline: &Arc<Pipeline>,
    consul: Arc<Consul>,
) -> Result<axum::Router, String> {
    let grpc = || Grpc { pipeline: pipeline.clone() };
    let routes =
        standard::routes(grpc()).map_err(|error| format!("cannot serve reflection: {error}"))?;
    Ok(routes
        .add_service(CatalogServer::new(grpc()).max_decoding_message_size(limits::BODY_BYTES))
        .add_service(IdentitiesServer::new(grpc()).max_decoding_message_size(limits::BODY_BYTES))
        .add_service(KeysServer::new(grpc()).max_decoding_message_size(limits::BODY_BYTES))
        .add_service(ModulesServer::new(grpc()))
        .add_service(AdmissionServer::new(grpc()))
        .add_service(AccessServer::new(grpc()))
        .add_service(ClusterServer::new(grpc()))
        .add_service(ConsulServer::new(relay::Relay(consul)))
        .prepare()
        .into_axum_router()
        .merge(watches::routes(grpc())))
}
