//! The list of all writes, and the calls from a [`Write`] to the [`Operation`] of its request.

use std::borrow::Cow;

use muster_proto::check::Problems;
use muster_proto::v1::*;
use muster_proto::versions::Feature;
use muster_proto::{Error, FIRST_VERSION};

use super::{Generated, Generator};
use crate::log::{
    AwaitNumbers, CatalogDeregister, CatalogRegister, Outcome, RestoreStep, Write, outcome, write,
};
use crate::module::requirement_of_document;
use crate::operation::{Context, Operation, Owner, Properties, Rejection, Renews};
use crate::step::Step;
use crate::{Rights, State};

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
            /// The write as a feature of the release that brought it.
            pub(crate) fn feature(&self) -> &'static Feature {
                match self {
                    $(Self::$variant(_) => {
                        static FEATURE: Feature = Feature {
                            version: <$request>::SINCE,
                            name: Cow::Borrowed(stringify!($variant)),
                        };
                        &FEATURE
                    })*
                }
            }

            pub(crate) fn properties(&self) -> Properties<'_> {
                match self {
                    $(Self::$variant(request) => request.properties(),)*
                }
            }

            pub(crate) fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
                match self {
                    $(Self::$variant(request) => request.authorize(state, rights),)*
                }
            }

            fn check(&self, state: &State, problems: &mut Problems) {
                match self {
                    $(Self::$variant(request) => request.check(state, problems),)*
                }
            }

            pub(super) fn generate(&mut self, generator: &Generator) -> Generated {
                match self {
                    $(Self::$variant(request) => request.generate(generator),)*
                }
            }

            pub(crate) fn apply(
                self,
                state: &mut State,
                context: Context,
                step: &mut Step,
            ) -> Result<outcome::Result, Rejection> {
                match self {
                    $(Self::$variant(request) => {
                        request.apply(state, context, step).map(outcome::Result::$result)
                    })*
                }
            }
        }
    };
}

// Each line has the field of `Write` with its request, and the field of `Outcome` with its response.
requests! {
    RegisterInstances(RegisterInstancesRequest) -> Registered(RegisterInstancesResponse),
    DeleteInstance(DeleteInstanceRequest) -> Written(WriteResponse),
    DrainInstance(DrainInstanceRequest) -> Written(WriteResponse),
    CatalogRegister(CatalogRegister) -> Written(WriteResponse),
    CatalogDeregister(CatalogDeregister) -> Written(WriteResponse),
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
    DeletePool(DeletePoolRequest) -> Written(WriteResponse),
    ImportIdentities(ImportIdentitiesRequest) -> Imported(ImportIdentitiesResponse),
    AwaitNumbers(AwaitNumbers) -> Written(WriteResponse),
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
    RestartModule(RestartModuleRequest) -> Written(WriteResponse),
    ReportModules(ReportModulesRequest) -> Written(WriteResponse),
    AnswerFolder(AnswerFolderRequest) -> Written(WriteResponse),
    PutInitializer(PutInitializerRequest) -> Written(WriteResponse),
    DeleteInitializer(DeleteInitializerRequest) -> Written(WriteResponse),
    Complete(CompleteRequest) -> Written(WriteResponse),
    ExemptNode(ExemptNodeRequest) -> Written(WriteResponse),
    Transact(TransactRequest) -> Transacted(TransactResponse),
    CreateSession(CreateSessionRequest) -> Session(SessionResponse),
    RenewSession(RenewSessionRequest) -> Session(SessionResponse),
    DestroySession(DestroySessionRequest) -> Written(WriteResponse),
}

impl Write {
    pub fn owner(&self) -> Owner<'_> {
        self.request.as_ref().map_or(Owner::Local, |request| request.properties().owner)
    }

    pub fn is_heartbeat(&self) -> bool {
        let renews = self.request.as_ref().map(|request| request.properties().renews);
        matches!(renews, Some(Renews::Heartbeat(_) | Renews::Session(_)))
    }

    /// What it needs that no mark shows: the write itself, or a key of the document in it. This is
    /// `None` if the first release has both.
    pub(crate) fn unmarked_requirement(&self) -> Option<&'static Feature> {
        let request = self.request.as_ref()?;
        let operation = Some(request.feature()).filter(|own| own.version > FIRST_VERSION);
        operation.max(requirement_of_document(request))
    }

    /// Gives the verdict that `apply` would give first, so that a leader can keep denials out of the log.
    pub fn authorize(&self, state: &State, rights: &Rights) -> Result<(), Error> {
        self.request.as_ref().map_or(Ok(()), |request| request.authorize(state, rights))
    }

    /// Refuses a malformed write, starting from the `problems` that decoding found.
    pub fn check(&self, mut problems: Problems, state: &State) -> Result<(), Error> {
        if let Some(request) = &self.request {
            request.check(state, &mut problems);
        }
        problems.into_result()
    }
}
