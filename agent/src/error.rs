use muster_client::{Error, Reason};

/// The error for a failure of this host, which no request caused.
pub(crate) fn local_failure(message: String) -> Error {
    Reason::Internal.because(message)
}
