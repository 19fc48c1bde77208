//! gRPC's own services: health, for load balancers, and reflection, for `grpcurl`.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use tonic::service::Routes;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{FILE_DESCRIPTOR_SET, HealthCheckRequest, HealthCheckResponse};
use tonic_reflection::server::{Builder, Error};

use super::handler::{Answer, Grpc};
use crate::call::Call;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const SERVICES: [&str; 9] = [
    "Access",
    "Admission",
    "Catalog",
    "Cluster",
    "Consul",
    "Identities",
    "Keys",
    "Modules",
    "Watches",
];

pub(super) fn routes(grpc: Grpc) -> Result<Routes, Error> {
    let reflection = || {
        Builder::configure()
            .register_encoded_file_descriptor_set(muster_proto::SCHEMA)
            .register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(HealthServer::new(grpc))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

impl Grpc {
    /// Every service is as healthy as the server.
    async fn health_of(&self, service: &str) -> HealthCheckResponse {
        let is_known = service.is_empty()
            || service.strip_prefix("muster.v1.").is_some_and(|name| SERVICES.contains(&name));
        let status = if !is_known {
            ServingStatus::ServiceUnknown
        } else if self.pipeline.status.check_health(&Call::default()).await.is_ok() {
            ServingStatus::Serving
        } else {
            ServingStatus::NotServing
        };
        HealthCheckResponse { status: status.into() }
    }
}

#[tonic::async_trait]
impl Health for Grpc {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> Answer<HealthCheckResponse> {
        match self.health_of(&request.get_ref().service).await {
            health if health.status() == ServingStatus::ServiceUnknown => {
                Err(Status::not_found("there is no such service"))
            }
            health => Ok(Response::new(health)),
        }
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> Answer<Self::WatchStream> {
        let changes = stream::unfold(
            (self.clone(), request.into_inner().service, None),
            |(this, service, sent)| async move {
                loop {
                    let health = this.health_of(&service).await;
                    if sent != Some(health) {
                        return Some((Ok(health), (this, service, Some(health))));
                    }
                    this.pipeline
                        .cluster
                        .unless_stopping(tokio::time::sleep(WATCH_INTERVAL))
                        .await?;
                }
            },
        );
        Ok(Response::new(changes.boxed()))
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use prost_types::FileDescriptorSet;

    use super::*;

    #[test]
    fn health_knows_every_service() {
        let files = FileDescriptorSet::decode(muster_proto::SCHEMA).unwrap().file;
        let services = files.iter().flat_map(|file| &file.service);
        let mut names: Vec<_> = services.map(|service| service.name()).collect();
        names.sort_unstable();
        assert_eq!(names, SERVICES);
    }
}
