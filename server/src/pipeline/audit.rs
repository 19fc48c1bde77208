//! The lines that the log gets about who was denied, and who changed what.

use muster_fsm::Rights;
use muster_proto::v1::Reason;
use muster_proto::{Error, Quoted};

/// One request of one caller.
pub(super) struct Audit<'a> {
    caller: &'a Rights,
    operation: &'a str,
    request_id: Option<&'a str>,
}

impl<'a> Audit<'a> {
    pub(super) fn of(caller: &'a Rights, operation: &'a str, request_id: &'a str) -> Self {
        Self { caller, operation, request_id: Some(request_id).filter(|id| !id.is_empty()) }
    }

    /// Logs `error` only if it is a denial.
    pub(super) fn refused(&self, error: &Error) {
        let Self { caller, operation, request_id } = *self;
        if error.reason() == Reason::Denied {
            let cause = error.message().lines().next().unwrap_or_default();
            tracing::warn!(request_id, accessor = %caller, operation, "denied: {cause}");
        }
    }

    /// Call it beforehand, since a caller that hangs up ends its request but not its change.
    pub(super) fn changing(&self, subject: &str, id: Option<&str>) {
        let Self { caller, operation, request_id } = self;
        let subject = Quoted(subject);
        tracing::info!(request_id, accessor = %caller, operation, %subject, id, "making a change");
    }

    pub(super) fn change_failed(&self, subject: &str, error: &Error) {
        let Self { caller, operation, request_id } = *self;
        let subject = Quoted(subject);
        let reason = error.reason().name();
        tracing::info!(request_id, accessor = %caller, operation, %subject, reason, "the change failed");
    }
}
