//! The HTTP front end: Nomad's service API, and muster's own routes in the same style.

mod access;
mod admission;
mod api;
mod autopilot;
mod catalog;
mod cluster;
mod console;
mod context;
mod events;
mod identities;
mod modules;
mod nodes;
mod openapi;
mod operator;
mod parameters;
mod reply;
mod route;

use std::sync::Arc;

use axum::Router;
use axum::http::Uri;
use muster_proto::Quoted;
use muster_proto::v1::Reason;

use crate::pipeline::Pipeline;
use api::{Api, wrong_method};
pub(crate) use reply::Refusal;
use route::Route;

fn api_routes() -> Vec<Route> {
    let groups = [
        access::routes(),
        admission::routes(),
        autopilot::routes(),
        catalog::routes(),
        cluster::routes(),
        events::routes(),
        identities::routes(),
        modules::routes(),
        nodes::routes(),
        openapi::routes(),
        operator::routes(),
    ];
    groups.into_iter().flatten().collect()
}

pub(crate) fn routes(pipeline: Arc<Pipeline>) -> Router {
    let api = Api { pipeline, answers: Default::default(), descriptions: Default::default() };
    api_routes()
        .into_iter()
        .fold(console::routes(), |router, route| router.route(route.pattern, route.handler))
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_such_route)
        .with_state(Arc::new(api))
}

async fn no_such_route(uri: Uri) -> Refusal {
    Reason::NotFound.because(format!("there is no route {}", Quoted(uri.path()))).into()
}
