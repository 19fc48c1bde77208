//! The services whose every method is one read or one write.

use axum::Router;
use axum::routing::post;
use muster_proto::v1::*;

use super::handler::{Grpc, read, write};

macro_rules! services {
    ($($service:ident { $($method:ident: $handler:ident($request:ty),)* })*) => {
        Router::new()$($(.route(
            concat!("/muster.v1.", stringify!($service), "/", stringify!($method)),
            post($handler::<$request>),
        ))*)*
    };
}

pub(super) fn routes() -> Router<Grpc> {
    services! {
        Catalog {
            RegisterInstances: write(RegisterInstancesRequest),
            DeleteInstance: write(DeleteInstanceRequest),
            DrainInstance: write(DrainInstanceRequest),
            ListServices: read(ListServicesRequest),
            GetService: read(GetServiceRequest),
            ListInstances: read(ListInstancesRequest),
            ResolveName: read(ResolveNameRequest),
            PutNamespace: write(PutNamespaceRequest),
            DeleteNamespace: write(DeleteNamespaceRequest),
            ListNamespaces: read(ListNamespacesRequest),
            GetNamespace: read(GetNamespaceRequest),
            RegisterNode: write(RegisterNodeRequest),
            Heartbeat: write(HeartbeatRequest),
            DrainNode: write(DrainNodeRequest),
            DeleteNode: write(DeleteNodeRequest),
            ListNodes: read(ListNodesRequest),
            GetNode: read(GetNodeRequest),
        }
        Identities {
            EnsureIdentity: write(EnsureIdentityRequest),
            RetireIdentity: write(RetireIdentityRequest),
            GetIdentity: read(GetIdentityRequest),
            ListIdentities: read(ListIdentitiesRequest),
            ExportIdentities: read(ExportIdentitiesRequest),
            PutPool: write(PutPoolRequest),
            ResumePool: write(ResumePoolRequest),
            DeletePool: write(DeletePoolRequest),
            ImportIdentities: write(ImportIdentitiesRequest),
            ListPools: read(ListPoolsRequest),
        }
        Keys {
            Transact: write(TransactRequest),
            GetKey: read(GetKeyRequest),
            ListKeys: read(ListKeysRequest),
            CreateSession: write(CreateSessionRequest),
            RenewSession: write(RenewSessionRequest),
            DestroySession: write(DestroySessionRequest),
            GetSession: read(GetSessionRequest),
            ListSessions: read(ListSessionsRequest),
        }
        Modules {
            PutModule: write(PutModuleRequest),
            DeleteModule: write(DeleteModuleRequest),
            GetModule: read(GetModuleRequest),
            ListModules: read(ListModulesRequest),
            AssignModule: write(AssignModuleRequest),
            UnassignModule: write(UnassignModuleRequest),
            ListAssignments: read(ListAssignmentsRequest),
            RestartModule: write(RestartModuleRequest),
            ReportModules: write(ReportModulesRequest),
            GetDeclaration: read(GetDeclarationRequest),
            AnswerFolder: write(AnswerFolderRequest),
            ListFolders: read(ListFoldersRequest),
        }
        Admission {
            PutInitializer: write(PutInitializerRequest),
            DeleteInitializer: write(DeleteInitializerRequest),
            GetInitializer: read(GetInitializerRequest),
            ListInitializers: read(ListInitializersRequest),
            Complete: write(CompleteRequest),
            ListHeld: read(ListHeldRequest),
            ExemptNode: write(ExemptNodeRequest),
        }
        Access {
            Bootstrap: write(BootstrapRequest),
            PutToken: write(PutTokenRequest),
            DeleteToken: write(DeleteTokenRequest),
            GetToken: read(GetTokenRequest),
            ListTokens: read(ListTokensRequest),
            PutPolicy: write(PutPolicyRequest),
            DeletePolicy: write(DeletePolicyRequest),
            GetPolicy: read(GetPolicyRequest),
            ListPolicies: read(ListPoliciesRequest),
            PutRole: write(PutRoleRequest),
            DeleteRole: write(DeleteRoleRequest),
            GetRole: read(GetRoleRequest),
            ListRoles: read(ListRolesRequest),
            ExplainAccess: read(ExplainAccessRequest),
        }
    }
}
