//! The HTTP front end: Nomad's service API, and muster's own routes in the same style.

mod access;
mod admission;
mod api;
mod autopilot;
mod catalog;
mod cluster;
mod context;
mod events;
mod identities;
mod modules;
mod nodes;
mod operator;
mod page;
mod reply;

use std::sync::Arc;

use axum::Router;
use axum::http::Uri;
use muster_proto::Quoted;
use muster_proto::v1::Reason;

use crate::pipeline::Pipeline;
use api::{Api, wrong_method};
pub(crate) use reply::Refusal;

pub(crate) fn routes(pipeline: Arc<Pipeline>) -> Router {
    Router::new()
        .merge(access::routes())
        .merge(admission::routes())
        .merge(autopilot::routes())
        .merge(catalog::routes())
        .merge(cluster::routes())
        .merge(events::routes())
        .merge(identities::routes())
        .merge(modules::routes())
        .merge(nodes::routes())
        .merge(operator::routes())
        .merge(page::routes())
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_such_route)
        .with_state(Arc::new(Api { pipeline, answers: Default::default() }))
}

async fn no_such_route(uri: Uri) -> Refusal {
    Reason::NotFound.because(format!("there is no route {}", Quoted(uri.path()))).into()
}
