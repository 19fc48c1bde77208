//! How answers and errors look to Consul's clients.

use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use muster_proto::Error;
use muster_proto::v1::{Reason, RelayResponse};
use serde::Serialize;

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

/// The ways to make an answer.
pub struct Reply;

impl Reply {
    pub fn json(value: &impl Serialize, is_pretty: bool) -> RelayResponse {
        let encoded = if is_pretty {
            serde_json::to_string_pretty(value).map(|text| text + "\n")
        } else {
            serde_json::to_string(value)
        };
        match encoded {
            Ok(text) => RelayResponse { content_type: JSON.into(), ..Self::text(200, text) },
            Err(error) => Self::text(500, error.to_string()),
        }
    }

    pub fn text(status: u32, text: impl Into<String>) -> RelayResponse {
        RelayResponse { status, content_type: TEXT.into(), body: text.into().into(), meta: None }
    }

    pub fn lacking(feature: &str) -> RelayResponse {
        Self::text(501, format!("muster does not have {feature}"))
    }

    /// A lost leader is a 500, which is the only status that Consul's clients retry.
    pub fn refusal(error: &Error) -> RelayResponse {
        let status = match error.reason() {
            Reason::Invalid | Reason::Conflict => 400,
            Reason::Denied => 403,
            Reason::NotFound => 404,
            Reason::WrongMethod => 405,
            Reason::TooLarge => 413,
            Reason::OverLimit => 429,
            _ => 500,
        };
        Self::text(status, error.message())
    }
}

/// Whether another server, or a later attempt, may fare better.
pub fn is_worth_retrying(error: &Error) -> bool {
    matches!(error.reason(), Reason::NotApplied | Reason::OutcomeUnknown | Reason::OverLimit)
}

pub fn into_response(result: Result<RelayResponse, Error>) -> Response {
    let reply = result.unwrap_or_else(|error| Reply::refusal(&error));
    let mut response = Response::new(Body::from(reply.body));
    let status = u16::try_from(reply.status).ok().and_then(|code| StatusCode::from_u16(code).ok());
    *response.status_mut() = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let headers = response.headers_mut();
    headers.extend(HeaderValue::try_from(reply.content_type).map(|kind| (CONTENT_TYPE, kind)).ok());
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    if let Some(meta) = reply.meta {
        let known_leader = if meta.known_leader { "true" } else { "false" };
        headers.insert("x-consul-index", meta.index.into());
        headers.insert("x-consul-knownleader", HeaderValue::from_static(known_leader));
        headers.insert("x-consul-lastcontact", meta.last_contact_ms.into());
    }
    response
}
