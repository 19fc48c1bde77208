//! The gRPC methods.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use muster_proto::Error;
use muster_proto::v1::*;
use tonic::{Request, Status, Streaming};

use super::handler::{Answer, Grpc, answer};
use crate::pipeline::Wait;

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
    register_instances: write(RegisterInstancesRequest) -> RegisterInstancesResponse,
    delete_instance: write(DeleteInstanceRequest) -> WriteResponse,
    drain_instance: write(DrainInstanceRequest) -> WriteResponse,
    list_services: read(ListServicesRequest) -> ListServicesResponse,
    get_service: read(GetServiceRequest) -> GetServiceResponse,
    list_instances: read(ListInstancesRequest) -> ListInstancesResponse,
    resolve_name: read(ResolveNameRequest) -> ResolveNameResponse,
    put_namespace: write(PutNamespaceRequest) -> WriteResponse,
    delete_namespace: write(DeleteNamespaceRequest) -> WriteResponse,
    list_namespaces: read(ListNamespacesRequest) -> ListNamespacesResponse,
    get_namespace: read(GetNamespaceRequest) -> GetNamespaceResponse,
    register_node: write(RegisterNodeRequest) -> RegisterNodeResponse,
    heartbeat: write(HeartbeatRequest) -> HeartbeatResponse,
    drain_node: write(DrainNodeRequest) -> WriteResponse,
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
    resume_pool: write(ResumePoolRequest) -> PutPoolResponse,
    delete_pool: write(DeletePoolRequest) -> WriteResponse,
    import_identities: write(ImportIdentitiesRequest) -> ImportIdentitiesResponse,
    list_pools: read(ListPoolsRequest) -> ListPoolsResponse,
});

service!(keys_server::Keys {
    transact: write(TransactRequest) -> TransactResponse,
    get_key: read(GetKeyRequest) -> GetKeyResponse,
    list_keys: read(ListKeysRequest) -> ListKeysResponse,
    create_session: write(CreateSessionRequest) -> SessionResponse,
    renew_session: write(RenewSessionRequest) -> SessionResponse,
    destroy_session: write(DestroySessionRequest) -> WriteResponse,
    get_session: read(GetSessionRequest) -> GetSessionResponse,
    list_sessions: read(ListSessionsRequest) -> ListSessionsResponse,
});

service!(modules_server::Modules {
    put_module: write(PutModuleRequest) -> RevisionResponse,
    delete_module: write(DeleteModuleRequest) -> WriteResponse,
    get_module: read(GetModuleRequest) -> GetModuleResponse,
    list_modules: read(ListModulesRequest) -> ListModulesResponse,
    assign_module: write(AssignModuleRequest) -> RevisionResponse,
    unassign_module: write(UnassignModuleRequest) -> WriteResponse,
    list_assignments: read(ListAssignmentsRequest) -> ListAssignmentsResponse,
    restart_module: write(RestartModuleRequest) -> WriteResponse,
    report_modules: write(ReportModulesRequest) -> WriteResponse,
    get_declaration: read(GetDeclarationRequest) -> GetDeclarationResponse,
    answer_folder: write(AnswerFolderRequest) -> WriteResponse,
    list_folders: read(ListFoldersRequest) -> ListFoldersResponse,
});

service!(admission_server::Admission {
    put_initializer: write(PutInitializerRequest) -> WriteResponse,
    delete_initializer: write(DeleteInitializerRequest) -> WriteResponse,
    get_initializer: read(GetInitializerRequest) -> GetInitializerResponse,
    list_initializers: read(ListInitializersRequest) -> ListInitializersResponse,
    complete: write(CompleteRequest) -> WriteResponse,
    list_held: read(ListHeldRequest) -> ListHeldResponse,
    exempt_node: write(ExemptNodeRequest) -> WriteResponse,
});

service!(access_server::Access {
    bootstrap: write(BootstrapRequest) -> PutTokenResponse,
    put_token: write(PutTokenRequest) -> PutTokenResponse,
    delete_token: write(DeleteTokenRequest) -> WriteResponse,
    get_token: read(GetTokenRequest) -> GetTokenResponse,
    list_tokens: read(ListTokensRequest) -> ListTokensResponse,
    put_policy: write(PutPolicyRequest) -> PutPolicyResponse,
    delete_policy: write(DeletePolicyRequest) -> WriteResponse,
    get_policy: read(GetPolicyRequest) -> GetPolicyResponse,
    list_policies: read(ListPoliciesRequest) -> ListPoliciesResponse,
    put_role: write(PutRoleRequest) -> PutRoleResponse,
    delete_role: write(DeleteRoleRequest) -> WriteResponse,
    get_role: read(GetRoleRequest) -> GetRoleResponse,
    list_roles: read(ListRolesRequest) -> ListRolesResponse,
    explain_access: read(ExplainAccessRequest) -> ExplainAccessResponse,
});

#[tonic::async_trait]
impl cluster_server::Cluster for Grpc {
    type SaveBackupStream = BoxStream<'static, Result<BackupPiece, Status>>;
    type WatchVotersStream = BoxStream<'static, Result<Voters, Status>>;

    async fn watch_voters(
        &self,
        request: Request<WatchVotersRequest>,
    ) -> Answer<Self::WatchVotersStream> {
        answer(request, async |call, _| {
            Ok(self.pipeline.voters.open(call).await?.map_err(Error::into_status).boxed())
        })
        .await
    }

    async fn save_backup(
        &self,
        request: Request<SaveBackupRequest>,
    ) -> Answer<Self::SaveBackupStream> {
        answer(request, async |call, SaveBackupRequest { stale }| {
            let (_, pieces) =
                self.pipeline.backups.save(&call, Wait { stale, ..Wait::default() }, true).await?;
            Ok(pieces.map_ok(|data| BackupPiece { data }).map_err(Error::into_status).boxed())
        })
        .await
    }

    async fn restore_backup(
        &self,
        request: Request<Streaming<BackupPiece>>,
    ) -> Answer<RestoreBackupResponse> {
        answer(request, |call, pieces| {
            self.pipeline.backups.restore(call, pieces.map_ok(|piece| piece.data))
        })
        .await
    }

    async fn remove_server(&self, request: Request<RemoveServerRequest>) -> Answer<WriteResponse> {
        answer(request, |call, request| self.pipeline.writes.remove_server(call, request)).await
    }

    async fn transfer_leadership(
        &self,
        request: Request<TransferLeadershipRequest>,
    ) -> Answer<WriteResponse> {
        answer(request, |call, request| self.pipeline.writes.transfer_leadership(call, request))
            .await
    }

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<ClusterStatus> {
        answer(request, async |call, asked: GetStatusRequest| {
            self.pipeline.status.get(&call, asked.own_region_only).await
        })
        .await
    }

    async fn check_health(
        &self,
        request: Request<CheckHealthRequest>,
    ) -> Answer<CheckHealthResponse> {
        answer(request, async |call, _| self.pipeline.status.check_health(&call).await).await
    }
}
