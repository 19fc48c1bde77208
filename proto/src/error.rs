//! The one error type, and its form on the gRPC wire.

use std::fmt;

use tonic::{Code, Status};

use crate::header;
use crate::v1::Reason;

/// gRPC carries the message in a trailer, and common clients drop a call whose trailers pass 8 KiB.
const GRPC_MESSAGE_BYTES: usize = 4096;

/// A failed request: a [`Reason`] for programs and a message for people.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    reason: Reason,
    message: String,
}

impl Error {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// One line, or one line for each problem found.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The error that a server sent; `None` if the call failed in transport.
    #[doc(hidden)]
    pub fn from_status(status: &Status) -> Option<Self> {
        let name = status.metadata().get(header::ERROR)?.to_str().ok()?;
        let reason = Reason::from_str_name(&format!("REASON_{}", name.to_ascii_uppercase()));
        Some(Self::new(
            reason.unwrap_or_else(|| reason_nearest_to(status.code())),
            status.message(),
        ))
    }

    /// If the message is longer than `max_bytes`, keeps the lines that fit and adds `last_line`.
    #[doc(hidden)]
    pub fn cut_to(self, max_bytes: usize, last_line: &str) -> Self {
        if self.message.len() <= max_bytes {
            return self;
        }
        let start = &self.message[..self.message.floor_char_boundary(max_bytes)];
        let whole_lines = start.rsplit_once('\n').map_or(start, |(lines, _)| lines);
        Self::new(self.reason, format!("{whole_lines}\n{last_line}"))
    }

    #[doc(hidden)]
    pub fn into_status(self) -> Status {
        let code = match self.reason {
            Reason::Internal => Code::Internal,
            Reason::Invalid | Reason::TooLarge | Reason::UnknownRegion => Code::InvalidArgument,
            Reason::Denied => Code::PermissionDenied,
            Reason::NotFound => Code::NotFound,
            Reason::WrongMethod => Code::Unimplemented,
            Reason::Conflict | Reason::VersionGate | Reason::PoolExhausted | Reason::PoolFenced => {
                Code::FailedPrecondition
            }
            Reason::OverLimit => Code::ResourceExhausted,
            Reason::NotApplied => Code::Unavailable,
            Reason::OutcomeUnknown => Code::DeadlineExceeded,
        };
        let Self { reason, message } =
            self.cut_to(GRPC_MESSAGE_BYTES, "and more; the HTTP API lists them");
        let mut status = Status::new(code, message);
        if let Ok(name) = reason.name().parse() {
            status.metadata_mut().insert(header::ERROR, name);
        }
        status
    }
}

/// For a reason that only a later release knows. Its code still says whether to try again.
fn reason_nearest_to(code: Code) -> Reason {
    match code {
        Code::InvalidArgument | Code::OutOfRange => Reason::Invalid,
        Code::PermissionDenied | Code::Unauthenticated => Reason::Denied,
        Code::NotFound => Reason::NotFound,
        Code::Unimplemented => Reason::WrongMethod,
        Code::FailedPrecondition | Code::AlreadyExists | Code::Aborted => Reason::Conflict,
        Code::ResourceExhausted => Reason::OverLimit,
        Code::Unavailable => Reason::NotApplied,
        Code::DeadlineExceeded | Code::Cancelled => Reason::OutcomeUnknown,
        Code::Ok | Code::Unknown | Code::Internal | Code::DataLoss => Reason::Internal,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl Reason {
    /// The name in the `X-Muster-Error` header, such as `pool_exhausted`.
    pub fn name(self) -> String {
        self.as_str_name().trim_start_matches("REASON_").to_ascii_lowercase()
    }

    #[doc(hidden)]
    pub fn because(self, message: impl Into<String>) -> Error {
        Error::new(self, message)
    }
}

/// The last of an error's causes, which is the one that says what happened.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_reason_is_read_by_its_code() {
        use Reason::*;
        for reason in [Invalid, Denied, NotFound, Conflict, OverLimit, NotApplied, OutcomeUnknown] {
            let mut status = reason.because("why").into_status();
            status.metadata_mut().insert(header::ERROR, "of_a_later_release".parse().unwrap());
            assert_eq!(Error::from_status(&status), Some(reason.because("why")));
        }
    }
}
