//! The writes that a client can ask for: the answer and the shape of each.

use muster_proto::Error;
use muster_proto::check::{Check, Problems};
use muster_proto::limits::{INSTANCES_PER_REQUEST, POLICY_BYTES};
use muster_proto::v1::*;

use crate::log::{Outcome, RestoreStep, Write, outcome, write};
use crate::{State, access};

/// A public request that goes through the log.
pub trait Request: Into<Write> + Send {
    type Response: Send;

    fn response(outcome: Outcome) -> Result<Self::Response, Error>;
}

macro_rules! requests {
    ($($variant:ident($request:ty) -> $result:ident($response:ty),)*) => {
        $(
            impl From<$request> for Write {
                fn from(request: $request) -> Self {
                    Self { request: Some(write::Request::$variant(request)) }
                }
            }

            impl Request for $request {
                type Response = $response;

                fn response(outcome: Outcome) -> Result<$response, Error> {
                    match outcome.into_result()? {
                        outcome::Result::$result(response) => Ok(response),
                        _ => Err(Reason::Internal.because("the outcome is of another request")),
                    }
                }
            }
        )*

        impl Write {
            /// The name of its gRPC method.
            pub fn operation(&self) -> &'static str {
                match self.request {
                    $(Some(write::Request::$variant(_)) => stringify!($variant),)*
                    None => "unknown",
                }
            }
        }

        impl write::Request {
            fn check_shape(&self, problems: &mut Problems) {
                match self {
                    $(Self::$variant(request) => request.check(problems),)*
                }
            }
        }
    };
}

requests! {
    RegisterInstances(RegisterInstancesRequest) -> Registered(RegisterInstancesResponse),
    DeleteInstance(DeleteInstanceRequest) -> Written(WriteResponse),
    PutNamespace(PutNamespaceRequest) -> Written(WriteResponse),
    DeleteNamespace(DeleteNamespaceRequest) -> Written(WriteResponse),
    RegisterNode(RegisterNodeRequest) -> Node(RegisterNodeResponse),
    DeleteNode(DeleteNodeRequest) -> Written(WriteResponse),
    Heartbeat(HeartbeatRequest) -> Heard(HeartbeatResponse),
    DrainNode(DrainNodeRequest) -> Written(WriteResponse),
    EnsureIdentity(EnsureIdentityRequest) -> Identity(EnsureIdentityResponse),
    RetireIdentity(RetireIdentityRequest) -> Written(WriteResponse),
    PutPool(PutPoolRequest) -> Pool(PutPoolResponse),
    ResumePool(ResumePoolRequest) -> Pool(PutPoolResponse),
    ImportIdentities(ImportIdentitiesRequest) -> Imported(ImportIdentitiesResponse),
    Restore(RestoreStep) -> Restored(RestoreBackupResponse),
    Bootstrap(BootstrapRequest) -> Token(PutTokenResponse),
    PutToken(PutTokenRequest) -> Token(PutTokenResponse),
    DeleteToken(DeleteTokenRequest) -> Written(WriteResponse),
    PutPolicy(PutPolicyRequest) -> Policy(PutPolicyResponse),
    DeletePolicy(DeletePolicyRequest) -> Written(WriteResponse),
    PutRole(PutRoleRequest) -> Role(PutRoleResponse),
    DeleteRole(DeleteRoleRequest) -> Written(WriteResponse),
    PutModule(PutModuleRequest) -> Revision(RevisionResponse),
    DeleteModule(DeleteModuleRequest) -> Written(WriteResponse),
    AssignModule(AssignModuleRequest) -> Revision(RevisionResponse),
    UnassignModule(UnassignModuleRequest) -> Written(WriteResponse),
    AnswerFolder(AnswerFolderRequest) -> Written(WriteResponse),
    PutInitializer(PutInitializerRequest) -> Written(WriteResponse),
    DeleteInitializer(DeleteInitializerRequest) -> Written(WriteResponse),
    Complete(CompleteRequest) -> Written(WriteResponse),
    ExemptNode(ExemptNodeRequest) -> Written(WriteResponse),
}

impl Write {
    pub fn is_heartbeat(&self) -> bool {
        matches!(self.request, Some(write::Request::Heartbeat(_)))
    }

    /// For the audit log: what it changes, if that is an operator's business.
    pub fn audited_subject(&self) -> Option<&str> {
        use write::Request::*;
        Some(match self.request.as_ref()? {
            PutToken(request) => &request.name,
            DeleteToken(request) => &request.accessor_id,
            PutPolicy(PutPolicyRequest { name, .. })
            | DeletePolicy(DeletePolicyRequest { name }) => name,
            PutRole(PutRoleRequest { name, .. }) | DeleteRole(DeleteRoleRequest { id: name }) => {
                name
            }
            PutPool(PutPoolRequest { name, .. }) | ResumePool(ResumePoolRequest { name, .. }) => {
                name
            }
            PutModule(PutModuleRequest { name, .. })
            | DeleteModule(DeleteModuleRequest { name })
            | AssignModule(AssignModuleRequest { module: name, .. })
            | UnassignModule(UnassignModuleRequest { module: name, .. }) => name,
            AnswerFolder(request) => &request.path,
            PutInitializer(request) => &request.initializer.as_ref()?.name,
            DeleteInitializer(request) => &request.name,
            ExemptNode(request) => &request.id,
            ImportIdentities(ImportIdentitiesRequest { dry_run: false, .. })
            | Bootstrap(_)
            | Restore(RestoreStep { end: Some(_), .. }) => "",
            _ => return None,
        })
    }

    /// Refuses a malformed write, starting from the `problems` that decoding found.
    ///
    /// A refusal also lists what `state` holds against the write, to save the caller a round.
    pub fn check(&self, mut problems: Problems, state: &State) -> Result<(), Error> {
        if let Some(request) = &self.request {
            request.check_shape(&mut problems);
            if let write::Request::PutPolicy(request) = request
                && request.rules.len() <= POLICY_BYTES
            {
                for (line, cause) in access::compile(&request.rules).err().unwrap_or_default() {
                    problems.invalid(format_args!("Rules, line {line}"), cause);
                }
            }
            if let write::Request::RegisterInstances(request) = request
                && !problems.is_empty()
                && request.instances.len() <= INSTANCES_PER_REQUEST
            {
                state.check_namespaces(request, &mut problems);
            }
        }
        problems.into_result()
    }
}
