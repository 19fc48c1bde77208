//! The gRPC methods.

use muster_proto::v1::*;
use tonic::Request;

use super::{Answer, Grpc, Updates, answer, split};

/// Implements a service whose every method is one `read` or `write`.
macro_rules! service {
    ($service:path { $($method:ident: $path:ident($request:ty) -> $response:ty,)* }) => {
        #[tonic::async_trait]
        impl $service for Grpc {
            $(async fn $method(&self, request: Request<$request>) -> Answer<$response> {
                self.$path(request).await
            })*
        }
    };
}

service!(catalog_server::Catalog {
    register_instances: write(RegisterInstancesRequest) -> WriteResponse,
    delete_instance: write(DeleteInstanceRequest) -> WriteResponse,
    list_services: read(ListServicesRequest) -> ListServicesResponse,
    get_service: read(GetServiceRequest) -> GetServiceResponse,
    put_namespace: write(PutNamespaceRequest) -> WriteResponse,
    delete_namespace: write(DeleteNamespaceRequest) -> WriteResponse,
    list_namespaces: read(ListNamespacesRequest) -> ListNamespacesResponse,
    get_namespace: read(GetNamespaceRequest) -> GetNamespaceResponse,
    register_node: write(RegisterNodeRequest) -> RegisterNodeResponse,
    delete_node: write(DeleteNodeRequest) -> WriteResponse,
    list_nodes: read(ListNodesRequest) -> ListNodesResponse,
    get_node: read(GetNodeRequest) -> GetNodeResponse,
});

service!(identities_server::Identities {
    ensure_identity: write(EnsureIdentityRequest) -> EnsureIdentityResponse,
    retire_identity: write(RetireIdentityRequest) -> WriteResponse,
    get_identity: read(GetIdentityRequest) -> GetIdentityResponse,
    list_identities: read(ListIdentitiesRequest) -> ListIdentitiesResponse,
    export_identities: read(ExportIdentitiesRequest) -> ExportIdentitiesResponse,
    put_pool: write(PutPoolRequest) -> PutPoolResponse,
    list_pools: read(ListPoolsRequest) -> ListPoolsResponse,
});

#[tonic::async_trait]
impl watches_server::Watches for Grpc {
    type WatchStream = Updates;

    async fn watch(&self, request: Request<WatchRequest>) -> Answer<Updates> {
        answer(async {
            let (call, request) = split(request)?;
            self.watch_any(call, request).await
        })
        .await
    }
}

#[tonic::async_trait]
impl cluster_server::Cluster for Grpc {
    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<ClusterStatus> {
        answer(async { self.0.status(&split(request)?.0).await }).await
    }

    async fn check_health(&self, _: Request<CheckHealthRequest>) -> Answer<CheckHealthResponse> {
        answer(async { self.0.check_health().await.map(|()| CheckHealthResponse {}) }).await
    }
}
