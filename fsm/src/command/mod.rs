//! From a client's request to a command, and from its outcome back to a response.

mod origin;
mod requests;

use muster_proto::v1::*;
use muster_proto::{Error, Version};

pub use origin::Origin;
pub(crate) use origin::{Generated, Generator, hash};
pub use requests::Request;

use crate::Unreadable;
use crate::log::command::Action;
use crate::log::{self, Batch, Command, Expiry, Outcome, RaiseVersion, Refusal, outcome, write};
use crate::operation::{Audit, Cost};
use crate::versions::decode_whole;

/// What a command changes, for the audit log.
#[derive(Clone, Copy)]
pub struct AuditSubject<'a> {
    pub name: &'a str,
    /// The id of the token or role that the command makes or changes.
    pub id: Option<&'a str>,
}

impl Command {
    /// Fails at any field that this release does not know, since another server may act on it.
    pub fn read(bytes: &[u8]) -> Result<Self, Unreadable> {
        decode_whole(bytes).ok_or_else(Unreadable::command)
    }

    /// Makes a command that the leader issues by itself, for no caller.
    fn own(action: Action, clock_ms: u64) -> Self {
        Self { clock_ms, action: Some(action), ..Self::default() }
    }

    pub fn expiry(expiry: Expiry, clock_ms: u64) -> Self {
        Self::own(Action::Expiry(expiry), clock_ms)
    }

    pub fn timeouts(room: u32, clock_ms: u64) -> Self {
        Self::own(Action::Timeouts(log::Timeouts { room }), clock_ms)
    }

    pub fn replicate(replicate: log::Replicate, clock_ms: u64) -> Self {
        Self::own(Action::Replicate(replicate), clock_ms)
    }

    /// `founding` counts only in a cluster's first raise.
    pub fn raise_version(to: &Version, founding: RaiseVersion) -> Self {
        Self::own(Action::RaiseVersion(RaiseVersion { version: to.to_string(), ..founding }), 0)
    }

    pub(crate) fn request(&self) -> Option<&write::Request> {
        match &self.action {
            Some(Action::Write(write)) => write.request.as_ref(),
            _ => None,
        }
    }

    /// Whether it is a caller's write. Only the leader's own commands can prove unreadable halfway.
    pub fn is_write(&self) -> bool {
        self.request().is_some()
    }

    /// Whether applying it may take long, however small it is.
    pub fn may_be_slow(&self) -> bool {
        if let Some(Action::Replicate(replicate)) = &self.action {
            let is_large = |batch: &Batch| batch.page_after.is_some() || batch.records.len() > 64;
            return replicate.batches.iter().any(is_large);
        }
        self.request().is_none_or(|request| request.properties().cost == Cost::ByState)
    }

    /// What the audit line names, or `None` if the command gets no such line.
    pub fn audit_subject(&self) -> Option<AuditSubject<'_>> {
        let (name, given_id) = match self.request()?.properties().audit {
            Audit::Skip => return None,
            Audit::Subject(name) => (name, ""),
            Audit::SubjectWithId { name, id } => (name, id),
        };
        let generated_id = self.generated.as_ref().map_or("", |generated| &generated.id);
        let id = [given_id, generated_id].into_iter().find(|id| !id.is_empty());
        Some(AuditSubject { name, id })
    }

    /// Whether the response shows a secret that the leader made up, and that no retry can show again.
    pub fn generates_secret(&self) -> bool {
        let is_update = match self.request() {
            Some(write::Request::PutToken(token)) => !token.accessor_id.is_empty(),
            _ => false,
        };
        !is_update && self.generated.as_ref().is_some_and(|generated| generated.secret_is_generated)
    }
}

impl Outcome {
    pub fn refusal(&self) -> Option<Error> {
        let Some(outcome::Result::Refusal(refusal)) = &self.result else { return None };
        Some(refusal.reason().because(&refusal.message))
    }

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
            let reason = error.reason().into();
            let message = error.message().to_owned();
            outcome::Result::Refusal(Refusal { reason, message })
        };
        Self { result: Some(result.unwrap_or_else(refusal)) }
    }
}
