//! How answers and errors look over HTTP.

use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use muster_proto::v1::{ReadMeta, Reason};
use muster_proto::{Error, header};

use crate::answer_cache::Cached;
use crate::capacity::Capacity;
use crate::json::{ToJson, document};

const JSON: &str = "application/json";
const TEXT: &str = "text/plain; charset=utf-8";

pub(super) type Reply = Result<Response, Refusal>;

pub(crate) struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        Content::from(self.0).into_response()
    }
}

fn status_of(reason: Reason) -> StatusCode {
    match reason {
        Reason::Invalid => StatusCode::BAD_REQUEST,
        Reason::Denied => StatusCode::FORBIDDEN,
        Reason::NotFound => StatusCode::NOT_FOUND,
        Reason::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
        Reason::Conflict | Reason::VersionGate | Reason::PoolExhausted | Reason::PoolFenced => {
            StatusCode::CONFLICT
        }
        Reason::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Reason::OverLimit => StatusCode::TOO_MANY_REQUESTS,
        Reason::NotApplied => StatusCode::SERVICE_UNAVAILABLE,
        Reason::OutcomeUnknown => StatusCode::GATEWAY_TIMEOUT,
        // An unknown region is a 500 in Nomad too.
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Style {
    pub(super) pretty: bool,
}

impl Style {
    pub(super) fn json(self, value: &impl ToJson) -> Content {
        let encoded = if self.pretty {
            serde_json::to_string_pretty(&value.to_json()).map(|text| text + "\n")
        } else {
            serde_json::to_string(&value.to_json())
        };
        match encoded {
            Ok(text) => Content::new(JSON, text),
            Err(error) => Reason::Internal.because(error.to_string()).into(),
        }
    }

    /// As [`Self::json_or`], for what is JSON already.
    pub(super) fn document_or(self, text: Option<String>, missing: &str) -> Content {
        match text {
            Some(text) if !self.pretty => Content::new(JSON, text),
            text => self.json_or(text.as_deref().map(document), missing),
        }
    }

    /// A 404 that is an answer like any other: it has an index, and can be waited on.
    pub(super) fn json_or(self, value: Option<impl ToJson>, missing: &str) -> Content {
        value.map_or_else(|| Reason::NotFound.because(missing).into(), |value| self.json(&value))
    }
}

/// An encoded answer, cheap to clone.
#[derive(Clone)]
pub(super) struct Content {
    media_type: &'static str,
    body: Bytes,
    error: Option<Reason>,
    next_token: Option<HeaderValue>,
}

impl From<Error> for Content {
    fn from(error: Error) -> Self {
        Self { error: Some(error.reason()), ..Self::text(error.message().to_owned()) }
    }
}

impl Cached for Content {
    fn bytes(&self) -> usize {
        self.body.len()
    }
}

impl Content {
    pub(super) fn new(media_type: &'static str, body: String) -> Self {
        Self { media_type, body: body.into(), error: None, next_token: None }
    }

    pub(super) fn text(body: String) -> Self {
        Self::new(TEXT, body)
    }

    pub(super) fn with_next_token(self, token: &str) -> Self {
        let token =
            HeaderValue::from_bytes(token.as_bytes()).ok().filter(|token| !token.is_empty());
        Self { next_token: token, ..self }
    }

    /// Counts the body against the server's memory, for as long as any clone of it lives.
    pub(super) fn counted(self, capacity: &Capacity) -> Result<Self, Error> {
        Ok(Self { body: capacity.count_answer(self.body)?, ..self })
    }

    pub(super) fn into_read_response(self, meta: ReadMeta) -> Response {
        with_meta(self.into_response(), meta)
    }

    pub(super) fn into_response(self) -> Response {
        let mut response = Response::new(Body::from(self.body));
        *response.status_mut() = self.error.map_or(StatusCode::OK, status_of);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(self.media_type));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if let Some(Ok(name)) = self.error.map(|reason| reason.name().try_into()) {
            headers.insert(header::ERROR, name);
        }
        if let Some(token) = self.next_token {
            headers.insert("x-nomad-nexttoken", token);
        }
        response
    }
}

/// Nomad's Go client needs all three headers, or it drops the page token.
pub(super) fn with_meta(mut response: Response, meta: ReadMeta) -> Response {
    let headers = response.headers_mut();
    let known_leader = if meta.known_leader { "true" } else { "false" };
    headers.insert("x-nomad-index", meta.index.into());
    headers.insert("x-nomad-knownleader", HeaderValue::from_static(known_leader));
    headers.insert("x-nomad-lastcontact", meta.last_contact_ms.into());
    response
}
