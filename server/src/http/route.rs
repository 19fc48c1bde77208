//! One operation of the API: its handler, and what the OpenAPI description says of it. Both the router
//! and that description are made from these, so neither can lack a route that the other has.

use std::sync::Arc;

use axum::handler::Handler;
use axum::routing::{self, MethodRouter};
use muster_proto::v1::WriteResponse;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::api::Api;
use crate::json::{Json, ToJson};

/// What a request or an answer carries.
#[derive(Clone, Copy)]
pub(super) enum Media {
    Json(fn(&mut SchemaGenerator) -> Schema),
    Text,
    Binary,
}

pub(super) struct Route {
    pub(super) handler: MethodRouter<Arc<Api>>,
    /// The handler's module and function, such as `nodes::drain`.
    pub(super) handler_name: &'static str,
    pub(super) method: &'static str,
    /// What the router matches. It differs from `path` where a name may hold slashes.
    pub(super) pattern: &'static str,
    pub(super) path: &'static str,
    pub(super) summary: &'static str,
    /// The parameters of the query, besides those that every route takes.
    pub(super) parameters: Vec<&'static str>,
    pub(super) body: Option<Media>,
    /// The forms of a successful answer.
    pub(super) answers: Vec<Media>,
    /// Its 429 has the body of a success.
    pub(super) is_health_report: bool,
}

impl Route {
    /// A GET of what this server knows outside the replicated state.
    pub(super) fn get<H: Handler<T, Arc<Api>>, T: 'static>(path: &'static str, handler: H) -> Self {
        Self::new::<H>("get", path, routing::get(handler))
    }

    /// A GET of the replicated state, which can block.
    pub(super) fn read<H: Handler<T, Arc<Api>>, T: 'static>(
        path: &'static str,
        handler: H,
    ) -> Self {
        Self::get(path, handler).with(&["index", "wait", "stale"])
    }

    /// A PUT, which is also served as a POST.
    pub(super) fn write<H: Handler<T, Arc<Api>>, T: 'static>(
        path: &'static str,
        handler: H,
    ) -> Self {
        Self::new::<H>("put", path, routing::put(handler.clone()).post(handler))
    }

    pub(super) fn delete<H: Handler<T, Arc<Api>>, T: 'static>(
        path: &'static str,
        handler: H,
    ) -> Self {
        Self::new::<H>("delete", path, routing::delete(handler))
    }

    fn new<H>(method: &'static str, path: &'static str, handler: MethodRouter<Arc<Api>>) -> Self {
        let route = Self {
            handler,
            handler_name: std::any::type_name::<H>().rsplit("http::").next().unwrap_or_default(),
            method,
            pattern: path,
            path,
            summary: "",
            parameters: Vec::new(),
            body: None,
            answers: Vec::new(),
            is_health_report: false,
        };
        route.gives::<WriteResponse>()
    }

    pub(super) fn does(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    pub(super) fn matched_by(self, pattern: &'static str) -> Self {
        Self { pattern, ..self }
    }

    pub(super) fn with(mut self, parameters: &[&'static str]) -> Self {
        self.parameters.extend(parameters);
        self
    }

    pub(super) fn takes<B: JsonSchema>(self) -> Self {
        self.takes_raw(Media::Json(SchemaGenerator::subschema_for::<B>))
    }

    pub(super) fn takes_raw(self, body: Media) -> Self {
        Self { body: Some(body), ..self }
    }

    /// Without this, the answer is the index of a write.
    pub(super) fn gives<A: ToJson + 'static>(self) -> Self {
        self.gives_raw(Media::Json(SchemaGenerator::subschema_for::<Json<'static, A>>))
    }

    pub(super) fn gives_raw(self, answer: Media) -> Self {
        Self { answers: vec![answer], ..self }
    }

    pub(super) fn or_text(mut self) -> Self {
        self.answers.push(Media::Text);
        self
    }

    pub(super) fn reporting_health(self) -> Self {
        Self { is_health_report: true, ..self }
    }
}
