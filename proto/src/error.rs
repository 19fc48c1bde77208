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
        Some(Self::new(reason.unwrap_or(Reason::Internal), status.message()))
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
        let mut status = Status::new(code, shortened(self.message));
        if let Ok(name) = self.reason.name().parse() {
            status.metadata_mut().insert(header::ERROR, name);
        }
        status
    }
}

fn shortened(message: String) -> String {
    if message.len() <= GRPC_MESSAGE_BYTES {
        return message;
    }
    let start = &message[..message.floor_char_boundary(GRPC_MESSAGE_BYTES)];
    let whole_lines = start.rsplit_once('\n').map_or(start, |(lines, _)| lines);
    format!("{whole_lines}\nand more; the HTTP API lists them")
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
