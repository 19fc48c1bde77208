//! The two protocols that callers speak, as the layers before the front ends see them.

use axum::response::{IntoResponse, Response};

use crate::http::Refusal;

/// Servers know only one another's rpc addresses, so an HTTP request for another region travels to
/// that listener, under this prefix.
pub(crate) const FORWARDED_HTTP_PREFIX: &str = "/forwarded";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Http,
    Grpc,
}

impl Protocol {
    pub(crate) fn refusal(self, error: muster_proto::Error) -> Response {
        match self {
            Self::Http => Refusal::from(error).into_response(),
            Self::Grpc => error.into_status().into_http(),
        }
    }
}

/// Marks the answer to a write, which no refusal may replace.
#[derive(Clone)]
pub(crate) struct Applied;
