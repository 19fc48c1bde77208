//! What [`Client::read`](crate::Client::read) and [`Client::watch`](crate::Client::watch) take.
//!
//! ```no_run
//! use muster_client::query;
//!
//! # async fn example(client: muster_client::Client) -> Result<(), muster_client::Error> {
//! let canaries = query::Service::named("web").namespace("prod").filter(r#""canary" in Tags"#);
//! println!("{} canaries", client.read(canaries).await?.value.instances.len());
//! # Ok(())
//! # }
//! ```

mod builders;

use muster_proto::v1::access_client::AccessClient;
use muster_proto::v1::admission_client::AdmissionClient;
use muster_proto::v1::catalog_client::CatalogClient;
use muster_proto::v1::identities_client::IdentitiesClient;
use muster_proto::v1::keys_client::KeysClient;
use muster_proto::v1::modules_client::ModulesClient;
use muster_proto::v1::{
    self, ReadMeta, ReadOptions, WatchRequest, WatchResponse, watch_request, watch_response,
};
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

use crate::unknown::Settle;

pub(crate) const ANSWER_BYTES: usize = 1 << 30;

/// A read. Only this crate implements it.
pub trait Query: sealed::Wire {
    /// What the read gives.
    type Value;

    #[doc(hidden)]
    fn value(response: Self::Response) -> (Option<ReadMeta>, Self::Value);
}

mod sealed {
    use super::*;

    pub trait Wire: Send + Sync {
        type Request: prost::Message + prost::Name + Clone;
        type Response: Send;

        fn request(&self, options: ReadOptions) -> Self::Request;
        fn send(
            channel: Channel,
            request: Request<Self::Request>,
        ) -> impl Future<Output = Result<Response<Self::Response>, Status>> + Send;
        fn watch_request(request: Self::Request) -> WatchRequest;
        fn in_update(update: WatchResponse) -> Option<Self::Response>;
    }
}

macro_rules! queries {
    ($($(#[$doc:meta])* $name:ident = $stub:ident::$method:ident as $variant:ident($request:ident) -> $response:ident,
       |$answer:ident| -> $value:ty { $extract:expr })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone)]
        pub struct $name(v1::$request);

        impl Query for $name {
            type Value = $value;

            fn value($answer: v1::$response) -> (Option<ReadMeta>, $value) {
                ($answer.meta, $extract)
            }
        }

        impl sealed::Wire for $name {
            type Request = v1::$request;
            type Response = v1::$response;

            fn request(&self, options: ReadOptions) -> v1::$request {
                let Self(mut request) = self.clone();
                request.options = Some(options);
                request
            }

            async fn send(channel: Channel, request: Request<v1::$request>) -> Result<Response<v1::$response>, Status> {
                $stub::new(channel).max_decoding_message_size(ANSWER_BYTES).$method(request).await
            }

            fn watch_request(request: v1::$request) -> WatchRequest {
                WatchRequest { read: Some(watch_request::Read::$variant(request)) }
            }

            fn in_update(update: WatchResponse) -> Option<v1::$response> {
                match update.answer? {
                    watch_response::Answer::$variant(response) => Some(response),
                    _ => None,
                }
            }
        }
    )*};
}

queries! {
    /// The services of a namespace, each with the union of its instances' tags.
    Services = CatalogClient::list_services as ListServices(ListServicesRequest) -> ListServicesResponse,
        |answer| -> Vec<v1::ServiceSummary> { answer.services }
    /// One service's instances, in order of id.
    Service = CatalogClient::get_service as GetService(GetServiceRequest) -> GetServiceResponse,
        |answer| -> Page { Page::new(answer.instances.settled(), answer.next_token) }
    /// Instances of any service.
    Instances = CatalogClient::list_instances as ListInstances(ListInstancesRequest) -> ListInstancesResponse,
        |answer| -> Vec<v1::Instance> { answer.instances.settled() }
    /// What DNS needs to answer for one name. This is no part of the stable API.
    #[doc(hidden)]
    Resolution = CatalogClient::resolve_name as ResolveName(ResolveNameRequest) -> ResolveNameResponse,
        |answer| -> v1::ResolveNameResponse { answer }
    /// The namespaces.
    Namespaces = CatalogClient::list_namespaces as ListNamespaces(ListNamespacesRequest) -> ListNamespacesResponse,
        |answer| -> Vec<v1::Namespace> { answer.namespaces }
    /// One namespace, if it exists.
    Namespace = CatalogClient::get_namespace as GetNamespace(GetNamespaceRequest) -> GetNamespaceResponse,
        |answer| -> Option<v1::Namespace> { answer.namespace }
    /// The nodes.
    Nodes = CatalogClient::list_nodes as ListNodes(ListNodesRequest) -> ListNodesResponse,
        |answer| -> Vec<v1::Node> { answer.nodes.settled() }
    /// One node, if it exists.
    Node = CatalogClient::get_node as GetNode(GetNodeRequest) -> GetNodeResponse,
        |answer| -> Option<v1::Node> { answer.node.settled() }
    /// The identities by number, retired ones included.
    Identities = IdentitiesClient::list_identities as ListIdentities(ListIdentitiesRequest) -> ListIdentitiesResponse,
        |answer| -> Vec<v1::Identity> { answer.identities }
    /// One identity, if it exists.
    Identity = IdentitiesClient::get_identity as GetIdentity(GetIdentityRequest) -> GetIdentityResponse,
        |answer| -> Option<v1::Identity> { answer.identity }
    /// The identities that are not retired, as the text of an account file.
    Accounts = IdentitiesClient::export_identities as ExportIdentities(ExportIdentitiesRequest) -> ExportIdentitiesResponse,
        |answer| -> String { answer.text }
    /// The pools.
    Pools = IdentitiesClient::list_pools as ListPools(ListPoolsRequest) -> ListPoolsResponse,
        |answer| -> Vec<v1::Pool> { answer.pools }
    /// One key, if it exists. This and the next three need servers of 0.2.0.
    Key = KeysClient::get_key as GetKey(GetKeyRequest) -> GetKeyResponse,
        |answer| -> Option<v1::KeyValue> { answer.entry }
    /// The keys that start with a prefix, in the order of their bytes.
    Keys = KeysClient::list_keys as ListKeys(ListKeysRequest) -> ListKeysResponse,
        |answer| -> Vec<v1::KeyValue> { answer.entries }
    /// One session, until it ends.
    Session = KeysClient::get_session as GetSession(GetSessionRequest) -> GetSessionResponse,
        |answer| -> Option<v1::Session> { answer.session }
    /// The sessions.
    Sessions = KeysClient::list_sessions as ListSessions(ListSessionsRequest) -> ListSessionsResponse,
        |answer| -> Vec<v1::Session> { answer.sessions }
    /// The newest revision of each module, without its manifest.
    Modules = ModulesClient::list_modules as ListModules(ListModulesRequest) -> ListModulesResponse,
        |answer| -> Vec<v1::Module> { answer.modules }
    /// One revision of a module, if it exists.
    Module = ModulesClient::get_module as GetModule(GetModuleRequest) -> GetModuleResponse,
        |answer| -> Option<v1::Module> { answer.module }
    /// Which modules are on which nodes.
    Assignments = ModulesClient::list_assignments as ListAssignments(ListAssignmentsRequest) -> ListAssignmentsResponse,
        |answer| -> Vec<v1::Assignment> { answer.assignments }
    /// What one node is to have, if the node exists.
    Declaration = ModulesClient::get_declaration as GetDeclaration(GetDeclarationRequest) -> GetDeclarationResponse,
        |answer| -> Option<v1::Declaration> { answer.declaration }
    /// The shared folders that modules use, and those that were answered for.
    Folders = ModulesClient::list_folders as ListFolders(ListFoldersRequest) -> ListFoldersResponse,
        |answer| -> Vec<v1::Folder> { answer.folders }
    /// The initializers, in the order in which they act.
    Initializers = AdmissionClient::list_initializers as ListInitializers(ListInitializersRequest) -> ListInitializersResponse,
        |answer| -> Vec<v1::Initializer> { answer.initializers }
    /// One initializer, if it exists.
    Initializer = AdmissionClient::get_initializer as GetInitializer(GetInitializerRequest) -> GetInitializerResponse,
        |answer| -> Option<v1::Initializer> { answer.initializer }
    /// The instances and modules that initializers hold.
    Held = AdmissionClient::list_held as ListHeld(ListHeldRequest) -> ListHeldResponse,
        |answer| -> Vec<v1::HeldObject> { answer.objects.settled() }
    /// The tokens, without their secrets.
    Tokens = AccessClient::list_tokens as ListTokens(ListTokensRequest) -> ListTokensResponse,
        |answer| -> Vec<v1::Token> { answer.tokens }
    /// One token, if it exists.
    Token = AccessClient::get_token as GetToken(GetTokenRequest) -> GetTokenResponse,
        |answer| -> Option<v1::Token> { answer.token }
    /// The policies that the caller may see, without their rules.
    Policies = AccessClient::list_policies as ListPolicies(ListPoliciesRequest) -> ListPoliciesResponse,
        |answer| -> Vec<v1::Policy> { answer.policies }
    /// One policy, if it exists.
    Policy = AccessClient::get_policy as GetPolicy(GetPolicyRequest) -> GetPolicyResponse,
        |answer| -> Option<v1::Policy> { answer.policy }
    /// The roles that the caller may see.
    Roles = AccessClient::list_roles as ListRoles(ListRolesRequest) -> ListRolesResponse,
        |answer| -> Vec<v1::Role> { answer.roles }
    /// One role, if it exists.
    Role = AccessClient::get_role as GetRole(GetRoleRequest) -> GetRoleResponse,
        |answer| -> Option<v1::Role> { answer.role }
    /// Whether a token may do a thing, and why; `None` if there is no such token.
    Explanation = AccessClient::explain_access as ExplainAccess(ExplainAccessRequest) -> ExplainAccessResponse,
        |answer| -> Option<v1::Explanation> { answer.explanation }
}

/// Some or all of a service's instances.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Page {
    /// Those on this page.
    pub instances: Vec<v1::Instance>,
    /// For [`Service::starting_at`], unless this is the last page.
    pub next_token: Option<String>,
}

impl Page {
    fn new(instances: Vec<v1::Instance>, next_token: String) -> Self {
        Self { instances, next_token: Some(next_token).filter(|token| !token.is_empty()) }
    }
}
