//! From a client's request to a command, and from its outcome back to a response.

use muster_proto::check::{Check, Problems};
use muster_proto::limits::{INSTANCES_PER_REQUEST, POLICY_BYTES};
use muster_proto::module::{Manifest, Settings, to_text};
use muster_proto::v1::*;
use muster_proto::{Error, FIRST_VERSION, Version};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::log::{
    self, Command, Expiry, Outcome, RaiseVersion, Refusal, RestoreStep, Stamp, Ticket, Warrant,
    Write, outcome, write,
};
use crate::{State, Unreadable, access};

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

/// What the leader knows about a write, beside the request itself.
#[derive(Default)]
pub struct Origin<'a> {
    pub credential: &'a str,
    pub request_id: &'a str,
    pub clock_ms: u64,
    pub unix_micros: u64,
    pub datacenter: &'a str,
    /// `None` if access control is off.
    pub warrant: Option<Warrant>,
    /// Its command will only be rehearsed, so no work need go into it.
    pub is_denied: bool,
}

impl Write {
    /// The cluster version that this write needs; `None` if this release does not know the write.
    pub fn min_version(&self) -> Option<Version> {
        use write::Request::*;
        Some(match self.request.as_ref()? {
            RegisterInstances(_) | DeleteInstance(_) | PutNamespace(_) | DeleteNamespace(_)
            | RegisterNode(_) | Heartbeat(_) | DrainNode(_) | DeleteNode(_) | EnsureIdentity(_)
            | RetireIdentity(_) | PutPool(_) | ResumePool(_) | ImportIdentities(_) | Restore(_)
            | Bootstrap(_) | PutToken(_) | DeleteToken(_) | PutPolicy(_) | DeletePolicy(_)
            | PutRole(_) | DeleteRole(_) | PutModule(_) | DeleteModule(_) | AssignModule(_)
            | UnassignModule(_) | AnswerFolder(_) | PutInitializer(_) | DeleteInitializer(_)
            | Complete(_) | ExemptNode(_) => FIRST_VERSION,
        })
    }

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

    /// Returns the command, and the secret of a node or a token, which must stay out of the log.
    pub fn into_command(
        mut self,
        origin: &Origin,
        new_uuid: impl Fn() -> String,
    ) -> (Command, String) {
        // Each heartbeat speaks of the present, so no earlier outcome may answer it.
        let ticket =
            (!origin.request_id.is_empty() && !self.is_heartbeat()).then(|| self.ticket(origin));
        let mut secret = String::new();
        let mut without_secret = |given: &mut String| {
            let secret_is_generated = given.is_empty();
            secret = if secret_is_generated { new_uuid() } else { std::mem::take(given) };
            Stamp {
                secret_hash: hash(&secret),
                secret_is_generated,
                id: new_uuid(),
                ..Stamp::default()
            }
        };
        let stamp = match &mut self.request {
            Some(write::Request::RegisterNode(request)) => Some(Stamp {
                datacenter: origin.datacenter.to_owned(),
                ..without_secret(&mut request.secret)
            }),
            Some(
                write::Request::Bootstrap(BootstrapRequest { secret })
                | write::Request::PutToken(PutTokenRequest { secret, .. }),
            ) => Some(without_secret(secret)),
            Some(write::Request::PutRole(_)) => Some(Stamp { id: new_uuid(), ..Stamp::default() }),
            Some(write::Request::PutPolicy(request))
                if !origin.is_denied && request.rules.len() <= POLICY_BYTES =>
            {
                Some(Stamp {
                    rules: access::compile(&request.rules).unwrap_or_default(),
                    ..Stamp::default()
                })
            }
            _ => None,
        };
        let checked = &mut Problems::default();
        match &mut self.request {
            Some(write::Request::Restore(RestoreStep { end: Some(end), .. })) => {
                end.unix_micros = origin.unix_micros
            }
            Some(write::Request::PutToken(token)) if !token.accessor_id.is_empty() => {
                secret.clear()
            }
            Some(write::Request::PutModule(PutModuleRequest { name, manifest, .. }))
                if !origin.is_denied =>
            {
                *manifest = to_text(&Manifest::read(manifest, name, checked))
            }
            Some(write::Request::AssignModule(AssignModuleRequest {
                settings: Some(settings),
                ..
            })) if !origin.is_denied => *settings = to_text(&Settings::read(settings, checked)),
            _ => {}
        }
        let action = Some(log::command::Action::Write(self));
        let (credential_hash, warrant) = (hash(origin.credential), origin.warrant.clone());
        (
            Command {
                clock_ms: origin.clock_ms,
                unix_ms: origin.unix_micros / 1000,
                credential_hash,
                ticket,
                stamp,
                warrant,
                action,
            },
            secret,
        )
    }

    fn ticket(&self, origin: &Origin) -> Ticket {
        let caller = Sha256::digest(origin.credential);
        let key = Sha256::new().chain_update(caller).chain_update(origin.request_id).finalize();
        let digest = match &self.request {
            // A retry uploads the same backup as a new attempt.
            Some(write::Request::Restore(RestoreStep { end: Some(end), .. })) => {
                Sha256::digest(&end.digest)
            }
            _ => Sha256::digest(self.encode_to_vec()),
        };
        let fingerprint = digest.iter().take(8).fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        Ticket { key: key[..16].to_vec(), fingerprint }
    }
}

/// Empty for no secret.
pub(crate) fn hash(secret: &str) -> Vec<u8> {
    if secret.is_empty() { Vec::new() } else { Sha256::digest(secret).to_vec() }
}

impl Command {
    pub fn read(bytes: &[u8]) -> Result<Self, Unreadable> {
        Self::decode(bytes).map_err(|_| Unreadable::command())
    }

    pub fn expiry(expiry: Expiry, clock_ms: u64) -> Self {
        Self { clock_ms, action: Some(log::command::Action::Expiry(expiry)), ..Self::default() }
    }

    pub fn timeouts(room: u32, clock_ms: u64) -> Self {
        Self {
            clock_ms,
            action: Some(log::command::Action::Timeouts(log::Timeouts { room })),
            ..Self::default()
        }
    }

    pub(crate) fn request(&self) -> Option<&write::Request> {
        match &self.action {
            Some(log::command::Action::Write(write)) => write.request.as_ref(),
            _ => None,
        }
    }

    /// Whether its work may be out of proportion to its size.
    pub fn is_far_reaching(&self) -> bool {
        use write::Request::*;
        if let Some(log::command::Action::Replicate(replicate)) = &self.action {
            return replicate
                .batches
                .iter()
                .any(|batch| batch.page_after.is_some() || batch.records.len() > 64);
        }
        self.request().is_none_or(|request| {
            matches!(
                request,
                RegisterNode(_)
                    | Heartbeat(_)
                    | DrainNode(_)
                    | DeleteNode(_)
                    | Restore(_)
                    | PutModule(_)
                    | DeleteInitializer(_)
                    | ExemptNode(_)
            )
        })
    }

    pub fn replicate(replicate: log::Replicate, clock_ms: u64) -> Self {
        Self {
            clock_ms,
            action: Some(log::command::Action::Replicate(replicate)),
            ..Self::default()
        }
    }

    /// `founding` counts only in a cluster's first raise.
    pub fn raise_version(to: &Version, founding: RaiseVersion) -> Self {
        let raise = RaiseVersion { version: to.to_string(), ..founding };
        Self { action: Some(log::command::Action::RaiseVersion(raise)), ..Self::default() }
    }

    /// Of the token or role that it makes or changes.
    pub fn id_of_subject(&self) -> Option<&str> {
        match self.request()? {
            write::Request::PutToken(PutTokenRequest { accessor_id: id, .. })
            | write::Request::PutRole(PutRoleRequest { id, .. })
                if !id.is_empty() =>
            {
                Some(id)
            }
            _ => self.stamp.as_ref().map(|stamp| &*stamp.id).filter(|id| !id.is_empty()),
        }
    }

    pub fn generates_secret(&self) -> bool {
        let is_update = matches!(self.request(), Some(write::Request::PutToken(token)) if !token.accessor_id.is_empty());
        !is_update && self.stamp.as_ref().is_some_and(|stamp| stamp.secret_is_generated)
    }
}

impl Outcome {
    pub fn into_result(self) -> Result<outcome::Result, Error> {
        match self.result {
            Some(outcome::Result::Refusal(refusal)) => {
                Err(refusal.reason().because(refusal.message))
            }
            Some(outcome::Result::NeedsNumber(_)) => {
                Err(Reason::NotApplied.because("only the primary region gives numbers"))
            }
            Some(result) => Ok(result),
            None => Err(Reason::Internal.because("the outcome is unreadable")),
        }
    }
}

impl From<Result<outcome::Result, Error>> for Outcome {
    fn from(result: Result<outcome::Result, Error>) -> Self {
        let refusal = |error: Error| {
            let (reason, message) = (error.reason().into(), error.message().to_owned());
            outcome::Result::Refusal(Refusal { reason, message })
        };
        Self { result: Some(result.unwrap_or_else(refusal)) }
    }
}
