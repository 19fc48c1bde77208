//! What a handler is given: the caller, the parameters, the path's names and the body.

use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::Uri;
use axum::http::request::Parts;
use bytes::Bytes;
use muster_fsm::Query;
use muster_proto::limits::BODY_BYTES;
use muster_proto::v1::Reason;
use muster_proto::{Error, Quoted, parse_duration};
use serde::de::DeserializeOwned;

use super::api::Api;
use super::reply::{Content, Refusal, Reply, Style};
use crate::answer_cache::Key;
use crate::call::{Call, checked_request_id};
use crate::json::ToJson;
use crate::pipeline::{Pipeline, Wait};

/// Parameters that change when an answer comes, and not what it is.
const TIMING_PARAMS: [&str; 3] = ["index", "wait", "stale"];
/// Parameters that make some list of muster's or of Nomad's shorter, or change its order.
const NARROWING_PARAMS: [&str; 13] = [
    "filter",
    "prefix",
    "tag",
    "near",
    "choose",
    "per_page",
    "next_token",
    "reverse",
    "limit",
    "global",
    "node",
    "module",
    "initializer",
];
const IDEMPOTENCY_TOKEN: &str = "idempotency_token";

pub(super) struct RequestContext {
    api: Arc<Api>,
    pub(super) call: Call,
    pub(super) style: Style,
    uri: Uri,
    params: Vec<(String, String)>,
}

impl FromRequestParts<Arc<Api>> for RequestContext {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        let query = parts.uri.query().unwrap_or_default();
        let params = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let call = Call::new(&parts.headers, &parts.extensions)?;
        let mut context = Self {
            api: api.clone(),
            call,
            style: Style::default(),
            uri: parts.uri.clone(),
            params,
        };
        context.style.pretty = context.flag("pretty")?;
        if let Some(region) = context.param("region") {
            context.call.region = region.to_owned();
        }
        context.take_idempotency_token()?;
        Ok(context)
    }
}

impl RequestContext {
    pub(super) fn pipeline(&self) -> &Pipeline {
        &self.api.pipeline
    }

    /// The OpenAPI description, in this request's style.
    pub(super) fn description(&self) -> Content {
        let describe = || self.style.json(&super::openapi::describe(&super::api_routes()));
        self.api.descriptions[usize::from(self.style.pretty)].get_or_init(describe).clone()
    }

    /// Nomad's clients give their idempotency key as a parameter. The header wins over it.
    fn take_idempotency_token(&mut self) -> Result<(), Error> {
        let token = self.text(IDEMPOTENCY_TOKEN);
        if token.is_empty() {
            return Ok(());
        }
        checked_request_id(IDEMPOTENCY_TOKEN, &token)?;
        // It must be fit for a header, in which it travels to another region.
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(invalid(IDEMPOTENCY_TOKEN, "must be ASCII text without spaces".into()));
        }
        if self.call.request_id.is_empty() {
            self.call.request_id = token;
        }
        Ok(())
    }

    pub(super) fn param(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// For a write that cannot be undone: a misspelt `dry_run` must not be ignored.
    pub(super) fn allow_only(&self, own: &[&str]) -> Result<(), Error> {
        let is_known = |name: &str| {
            [own, &TIMING_PARAMS, &["region", "namespace", "pretty", IDEMPOTENCY_TOKEN]]
                .concat()
                .contains(&name)
        };
        match self.params.iter().find(|(name, _)| !is_known(name)) {
            Some((name, _)) => {
                Err(Reason::Invalid
                    .because(format!("this route has no parameter {}", Quoted(name))))
            }
            None => Ok(()),
        }
    }

    /// For a list: refuses each parameter that would narrow or page it, but for those that it `takes`.
    /// Clients send some of them with no value, or with one that asks for nothing.
    pub(super) fn narrow_only_by(&self, takes: &[&str]) -> Result<(), Error> {
        let is_refused = |(name, value): &&(String, String)| {
            NARROWING_PARAMS.contains(&name.as_str())
                && !takes.contains(&name.as_str())
                && !matches!(value.as_str(), "" | "0" | "false")
        };
        let Some((name, _)) = self.params.iter().find(is_refused) else { return Ok(()) };
        Err(invalid(
            name,
            match takes {
                [] => "this list cannot be narrowed or paged".into(),
                _ => format!("this list takes only {}", takes.join(", ")),
            },
        ))
    }

    /// Empty if it is absent.
    pub(super) fn text(&self, name: &str) -> String {
        self.param(name).unwrap_or_default().to_owned()
    }

    /// The values of a parameter that may repeat.
    pub(super) fn all(&self, name: &str) -> Vec<String> {
        self.params.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect()
    }

    pub(super) fn includes_critical(&self) -> Result<bool, Error> {
        self.parsed("health", |text| match text {
            "any" => Ok(true),
            "passing" => Ok(false),
            _ => Err(format!("{} is neither any nor passing", Quoted(text))),
        })
    }

    pub(super) fn includes_held(&self) -> Result<bool, Error> {
        self.flag("include_uninitialized")
    }

    /// Set by its bare name, or by one of Go's spellings of a boolean.
    pub(super) fn flag(&self, name: &str) -> Result<bool, Error> {
        match self.param(name) {
            Some("" | "1" | "t" | "T" | "true" | "True" | "TRUE") => Ok(true),
            None | Some("0" | "f" | "F" | "false" | "False" | "FALSE") => Ok(false),
            Some(other) => {
                Err(invalid(name, format!("{} is neither true nor false", Quoted(other))))
            }
        }
    }

    /// Zero if it is absent or empty.
    pub(super) fn number<T: FromStr + Default>(&self, name: &str) -> Result<T, Error> {
        self.parsed(name, whole_number)
    }

    /// `None` only if it is absent: an empty value may be a script's unset variable.
    pub(super) fn optional_number(&self, name: &str) -> Result<Option<u64>, Error> {
        self.param(name).map(whole_number).transpose().map_err(|cause| invalid(name, cause))
    }

    fn parsed<T: Default>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<T, Error> {
        let given = self.param(name).filter(|text| !text.is_empty());
        given.map_or_else(
            || Ok(T::default()),
            |text| parse(text).map_err(|cause| invalid(name, cause)),
        )
    }

    pub(super) fn wait(&self) -> Result<Wait, Error> {
        let limit = self.parsed("wait", parse_duration)?;
        Ok(Wait { index: self.number("index")?, limit, stale: self.flag("stale")? })
    }

    pub(super) async fn write<R>(self, request: R) -> Reply
    where
        R: muster_fsm::Request<Response: ToJson>,
    {
        let response = self.api.pipeline.writes.write(self.call, request).await?;
        Ok(self.style.json(&response).into_response())
    }

    /// For an answer that depends on the time of day, and so not on its index alone.
    pub(super) async fn read_unshared<Q: Query>(
        self,
        query: Q,
        encode: fn(Style, Q::Answer) -> Content,
    ) -> Reply {
        let pending = self.pipeline().reads.read(&self.call, self.wait()?, Arc::new(query)).await?;
        let meta = pending.meta;
        let style = self.style;
        let content = pending.render(move |answer| encode(style, answer)).await?;
        Ok(content.counted(&self.pipeline().capacity)?.into_read_response(meta))
    }

    /// Reads, and encodes the answer once for all who ask the same at the same index.
    pub(super) async fn read<Q: Query>(
        self,
        query: Q,
        encode: impl FnOnce(Style, Q::Answer) -> Content + Send + 'static,
    ) -> Reply {
        let pending = self.pipeline().reads.read(&self.call, self.wait()?, Arc::new(query)).await?;
        let meta = pending.meta;
        let style = self.style;
        let mut params = self.params;
        params.retain(|(name, _)| !TIMING_PARAMS.contains(&name.as_str()));
        let path = self.uri.path().to_owned();
        let key = Key { path, params, index: meta.index, audience: pending.audience() };
        let encoding = async {
            let content = pending.render(move |answer| encode(style, answer)).await?;
            content.counted(&self.api.pipeline.capacity)
        };
        let content = self.api.answers.get_or(key, encoding).await?;
        Ok(content.into_read_response(meta))
    }
}

fn whole_number<T: FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("{} is not a whole number in range", Quoted(text)))
}

fn invalid(name: &str, cause: String) -> Error {
    Reason::Invalid.because(format!("{name}: {cause}"))
}

/// The names in a route's path.
pub(super) struct PathParams<T>(pub(super) T);

impl<T: DeserializeOwned + Send> FromRequestParts<Arc<Api>> for PathParams<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Refusal> {
        let path = Path::from_request_parts(parts, api).await;
        Ok(Self(path.map_err(|_| Reason::Invalid.because("the path is not UTF-8 text"))?.0))
    }
}

/// A request's body, whatever its `Content-Type`. `intake` has received and bounded it.
pub(super) struct Payload(pub(super) Bytes);

impl FromRequest<Arc<Api>> for Payload {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &Arc<Api>) -> Result<Self, Refusal> {
        let bytes = axum::body::to_bytes(request.into_body(), BODY_BYTES).await;
        Ok(Self(bytes.map_err(|error| Reason::Internal.because(error.to_string()))?))
    }
}
