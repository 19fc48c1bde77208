//! From a client's request to a command, and from its outcome back to a response.

mod requests;
mod stamping;

use muster_proto::v1::*;
use muster_proto::{Error, Version};

pub use requests::Request;
pub use stamping::Origin;
pub(crate) use stamping::hash;

use crate::Unreadable;
use crate::log::command::Action;
use crate::log::{self, Command, Expiry, Outcome, RaiseVersion, Refusal, outcome, write};
use crate::versions::decode_whole;

impl Command {
    /// Fails at any field that this release does not know, since another server may act on it.
    pub fn read(bytes: &[u8]) -> Result<Self, Unreadable> {
        decode_whole(bytes).ok_or_else(Unreadable::command)
    }

    /// One that only the leader issues.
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

    /// Whether its work may be out of proportion to its size.
    pub fn is_far_reaching(&self) -> bool {
        use write::Request::*;
        if let Some(Action::Replicate(replicate)) = &self.action {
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
            let (reason, message) = (error.reason().into(), error.message().to_owned());
            outcome::Result::Refusal(Refusal { reason, message })
        };
        Self { result: Some(result.unwrap_or_else(refusal)) }
    }
}
