//! For each read request: its query, and how the answer becomes a response.

use muster_fsm::*;
use muster_proto::Error;
use muster_proto::v1::*;

use super::handler::{Grpc, Read, Updates};
use crate::call::Call;
use crate::pipeline::{Authorizer, Wait};

/// A read's query and its variant in a watch share one name. `(shared)` sets [`Read::IS_SHARED`].
macro_rules! reads {
    ($($name:ident $(($shared:ident))?: |$asked:ident: $request:ty $(, $authorizer:ident)?| $query:expr,
       |$answer:pat_param| $response:ident { $($field:ident),* };)*) => {
        $(impl Read for $request {
            type Query = $name;
            type Response = $response;

            const IS_SHARED: bool = !concat!($(stringify!($shared))?).is_empty();

            fn take_wait(&mut self) -> Wait {
                self.options.take().into()
            }

            fn into_query(self, _authorizer: &Authorizer) -> Result<$name, Error> {
                let $asked = self;
                $(let $authorizer = _authorizer;)?
                Ok($query)
            }

            fn response(meta: ReadMeta, $answer: <$name as Query>::Answer) -> $response {
                $response { meta: Some(meta), $($field),* }
            }

            fn update(response: $response) -> WatchResponse {
                WatchResponse { answer: Some(watch_response::Answer::$name(response)) }
            }
        })*

        impl Grpc {
            pub(super) async fn watch_any(&self, call: Call, request: WatchRequest) -> Result<Updates, Error> {
                match request.read {
                    $(Some(watch_request::Read::$name(read)) => self.stream(call, read).await,)*
                    None => Err(Reason::Invalid.because("read: is not set, or unknown to this release")),
                }
            }
        }
    };
}

reads! {
    ListServices(shared): |r: ListServicesRequest| ListServices {
            namespace: r.namespace, prefix: r.prefix, include_critical: r.include_critical,
            include_held: r.include_uninitialized, denies_nobody: false,
        },
        |services| ListServicesResponse { services };
    GetService(shared): |r: GetServiceRequest| r.try_into()?,
        |Page { instances, next_token }| GetServiceResponse { instances, next_token };
    ListInstances: |r: ListInstancesRequest| ListInstances {
            namespace: r.namespace, node_id: r.node_id, tags: r.tags, include_critical: r.include_critical,
            include_held: r.include_uninitialized,
        },
        |Inventory { instances, node_names }| ListInstancesResponse { instances, node_names };
    ResolveName(shared): |r: ResolveNameRequest| r.into(),
        |Resolution { exists, targets }| ResolveNameResponse { exists, targets };
    ListNamespaces: |r: ListNamespacesRequest| ListNamespaces { prefix: r.prefix },
        |namespaces| ListNamespacesResponse { namespaces };
    GetNamespace: |r: GetNamespaceRequest| GetNamespace { name: r.name },
        |namespace| GetNamespaceResponse { namespace };
    ListNodes(shared): |r: ListNodesRequest| r.try_into()?,
        |nodes| ListNodesResponse { nodes };
    GetNode: |r: GetNodeRequest| GetNode { id: r.id },
        |node| GetNodeResponse { node };
    ListIdentities(shared): |_r: ListIdentitiesRequest| ListIdentities,
        |identities| ListIdentitiesResponse { identities };
    GetIdentity: |r: GetIdentityRequest| GetIdentity { name: r.name },
        |identity| GetIdentityResponse { identity };
    ExportIdentities(shared): |r: ExportIdentitiesRequest| ExportIdentities { format: account_format(r.format)?, include_retired: r.include_retired },
        |text| ExportIdentitiesResponse { text };
    ListPools: |_r: ListPoolsRequest| ListPools,
        |pools| ListPoolsResponse { pools };
    GetKey(shared): |r: GetKeyRequest| GetKey { key: r.key },
        |entry| GetKeyResponse { entry };
    ListKeys(shared): |r: ListKeysRequest| ListKeys { prefix: r.prefix, omits_values: r.omits_values },
        |entries| ListKeysResponse { entries };
    GetSession: |r: GetSessionRequest| GetSession { id: r.id },
        |session| GetSessionResponse { session };
    ListSessions: |r: ListSessionsRequest| ListSessions { node: r.node },
        |sessions| ListSessionsResponse { sessions };
    GetModule: |r: GetModuleRequest| GetModule { name: r.name, revision: r.revision, include_held: r.include_uninitialized },
        |module| GetModuleResponse { module };
    ListModules: |r: ListModulesRequest| ListModules { include_held: r.include_uninitialized },
        |modules| ListModulesResponse { modules };
    ListAssignments: |r: ListAssignmentsRequest| ListAssignments { node_id: r.node_id, module: r.module },
        |assignments| ListAssignmentsResponse { assignments };
    GetDeclaration: |r: GetDeclarationRequest| GetDeclaration { node_id: r.node_id },
        |declaration| GetDeclarationResponse { declaration };
    ListFolders: |r: ListFoldersRequest| ListFolders { node_id: r.node_id },
        |folders| ListFoldersResponse { folders };
    GetInitializer: |r: GetInitializerRequest| GetInitializer { name: r.name },
        |initializer| GetInitializerResponse { initializer };
    ListInitializers: |_r: ListInitializersRequest| ListInitializers,
        |initializers| ListInitializersResponse { initializers };
    ListHeld: |r: ListHeldRequest| ListHeld { initializer: r.initializer, limit: r.limit },
        |objects| ListHeldResponse { objects };
    GetToken: |r: GetTokenRequest| GetToken { accessor_id: r.accessor_id },
        |token| GetTokenResponse { token };
    ListTokens: |r: ListTokensRequest| ListTokens { prefix: r.prefix },
        |tokens| ListTokensResponse { tokens };
    GetPolicy: |r: GetPolicyRequest| GetPolicy { name: r.name },
        |policy| GetPolicyResponse { policy };
    ListPolicies: |r: ListPoliciesRequest| ListPolicies { prefix: r.prefix },
        |policies| ListPoliciesResponse { policies };
    GetRole: |r: GetRoleRequest| GetRole(r.role.unwrap_or_default()),
        |role| GetRoleResponse { role };
    ListRoles: |r: ListRolesRequest| ListRoles { prefix: r.prefix },
        |roles| ListRolesResponse { roles };
    ExplainAccess: |r: ExplainAccessRequest, authorizer| ExplainAccess::new(r, authorizer.auth_context(""))?,
        |explanation| ExplainAccessResponse { explanation };
}

fn account_format(number: i32) -> Result<AccountFormat, Error> {
    number.try_into().map_err(|_| Reason::Invalid.because(format!("format: {number} is unknown")))
}
