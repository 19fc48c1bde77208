//! A request, with the parameters that every route shares. As in Consul, unknown parameters are ignored.

use std::time::Duration;

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use bytes::Bytes;
use muster_proto::limits::LONGEST_WAIT;
use muster_proto::v1::{Reason, RelayRequest};
use muster_proto::{Error, Quoted, parse_duration};
use percent_encoding::percent_decode_str;

use crate::route::Route;

/// The parameters that say who asks, and when the answer comes. They do not change what it is.
const INCIDENTAL: [&str; 6] = ["index", "wait", "stale", "consistent", "cached", "token"];
const ENTERPRISE: [&str; 4] = ["ns", "partition", "peer", "sameness-group"];

/// It may hold a secret, so it has no `Debug`.
#[derive(Clone)]
pub struct Request {
    pub route: Route,
    /// As it was sent.
    pub path: String,
    pub body: Bytes,
    /// Above 0, a read waits until its index is higher.
    pub index: u64,
    pub wait: Duration,
    params: Vec<(String, String)>,
}

/// The token in a request's headers, or empty. Another kind of `Authorization` is a proxy's.
pub fn token_in(headers: &HeaderMap) -> String {
    let text =
        |value: &axum::http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let bearer = || {
        let value = text(headers.get(AUTHORIZATION)?);
        let (scheme, secret) = value.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| secret.to_owned())
    };
    let own = headers.get("x-consul-token").map(text).filter(|token| !token.is_empty());
    own.or_else(bearer).unwrap_or_default().trim().to_owned()
}

impl Request {
    pub fn parse(sent: &RelayRequest) -> Result<Self, Error> {
        let (path, query) = sent.target.split_once('?').unwrap_or((&sent.target, ""));
        let decoded = percent_decode_str(path).decode_utf8();
        let decoded = decoded.map_err(|_| Reason::Invalid.because("the path is not UTF-8 text"))?;
        let mut request = Self {
            route: Route::parse(&sent.method, &decoded)?,
            path: path.to_owned(),
            body: sent.body.clone(),
            index: 0,
            wait: LONGEST_WAIT,
            params: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        };
        if let Some(name) = ENTERPRISE.into_iter().find(|name| !request.text(name).is_empty()) {
            return Err(invalid(name, "muster has no such feature of Consul Enterprise"));
        }
        if request.has("consistent") && request.accepts_old_answer() {
            return Err(invalid("consistent", "cannot go with stale or cached"));
        }
        if let text @ [_, ..] = request.text("index").as_bytes() {
            let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
            request.index = number.ok_or_else(|| invalid("index", "is not a whole number"))?;
        }
        if !request.text("wait").is_empty() {
            let wait =
                parse_duration(request.text("wait")).map_err(|cause| invalid("wait", cause))?;
            request.wait = if wait.is_zero() { LONGEST_WAIT } else { wait.min(LONGEST_WAIT) };
        }
        Ok(request)
    }

    pub fn has(&self, name: &str) -> bool {
        self.params.iter().any(|(key, _)| key == name)
    }

    /// Empty if it is absent.
    pub fn text(&self, name: &str) -> &str {
        self.params.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    /// The values of a parameter that may repeat. Prometheus sends an empty one for none.
    pub(crate) fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let given = self.params.iter().filter(move |(key, value)| key == name && !value.is_empty());
        given.map(|(_, value)| value.as_str())
    }

    /// Set by its bare name, or by one of Go's spellings of a boolean.
    pub fn flag(&self, name: &str) -> Result<bool, Error> {
        match self.text(name) {
            "" => Ok(self.has(name)),
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
            other => Err(invalid(name, format!("{} is neither true nor false", Quoted(other)))),
        }
    }

    pub fn accepts_old_answer(&self) -> bool {
        self.has("stale") || self.has("cached")
    }

    /// The parameter wins over the headers.
    pub fn token(&self, in_headers: String) -> String {
        self.all("token").next().map_or(in_headers, |token| token.trim().to_owned())
    }

    /// The parameters that shape the answer, in one order.
    pub fn shaping_params(&self) -> Vec<(String, String)> {
        let mut params = self.params.clone();
        params.retain(|(name, _)| !INCIDENTAL.contains(&name.as_str()));
        params.sort_by(|a, b| a.0.cmp(&b.0));
        params
    }

    /// A target that asks the same, without a token, and on the terms of `timing`.
    pub fn target_with(&self, timing: &[(&str, &str)]) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.shaping_params()).extend_pairs(timing);
        format!("{}?{}", self.path, query.finish())
    }
}

pub(crate) fn invalid(name: &str, cause: impl std::fmt::Display) -> Error {
    Reason::Invalid.because(format!("{name}: {cause}"))
}
