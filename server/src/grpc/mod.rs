//! The gRPC front end.

mod cluster;
mod framing;
mod handler;
mod methods;
mod reads;
mod region;
mod relay;
mod standard;
mod watches;

use std::sync::Arc;

use muster_proto::v1::cluster_server::ClusterServer;
use muster_proto::v1::consul_server::ConsulServer;

use crate::consul::Consul;
use crate::pipeline::Pipeline;
use handler::Grpc;
pub(crate) use region::region_routes;

pub(crate) fn routes(
    pipeline: &Arc<Pipeline>,
    consul: Arc<Consul>,
) -> Result<axum::Router, String> {
    let grpc = Grpc::new(pipeline.clone());
    let routes = standard::routes(grpc.clone())
        .map_err(|error| format!("cannot serve reflection: {error}"))?;
    Ok(routes
        .add_service(ClusterServer::new(grpc.clone()))
        .add_service(ConsulServer::new(relay::Relay(consul)))
        .prepare()
        .into_axum_router()
        .merge(methods::routes().merge(watches::routes()).with_state(grpc)))
}
