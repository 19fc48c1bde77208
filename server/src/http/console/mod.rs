//! The console: its files, and the data that it shows. The routes under `/ui/` are no part of the API.
//!
//! They only read. The console writes through the API's own routes.

mod events;
mod overview;
mod rows;

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::Redirect;
use axum::routing::get;
use muster_fsm::{Query, Rights, State, Within};
use muster_proto::namespace_or_default;

use super::api::Routes;
use super::context::RequestContext;

/// The page runs only its own scripts, and no other site can frame it in order to steer a click.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; form-action 'none'; frame-ancestors 'none'; base-uri 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 10] = [
    ("/ui/", "text/html; charset=utf-8", include_str!("../../../ui/index.html")),
    ("/ui/style.css", "text/css; charset=utf-8", include_str!("../../../ui/style.css")),
    ("/ui/actions.js", SCRIPT, include_str!("../../../ui/actions.js")),
    ("/ui/api.js", SCRIPT, include_str!("../../../ui/api.js")),
    ("/ui/app.js", SCRIPT, include_str!("../../../ui/app.js")),
    ("/ui/chart.js", SCRIPT, include_str!("../../../ui/chart.js")),
    ("/ui/dom.js", SCRIPT, include_str!("../../../ui/dom.js")),
    ("/ui/panels.js", SCRIPT, include_str!("../../../ui/panels.js")),
    ("/ui/tables.js", SCRIPT, include_str!("../../../ui/tables.js")),
    ("/ui/views.js", SCRIPT, include_str!("../../../ui/views.js")),
];

/// The files hold no data, so they need no token.
pub(super) fn routes() -> Routes {
    let onward = get(async || Redirect::temporary("ui/"));
    let mut routes = Routes::new().route("/", onward.clone()).route("/ui", onward);
    for (path, media_type, text) in FILES {
        let headers = [
            (CONTENT_TYPE, media_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        routes = routes.route(path, get(async move || (headers, text)));
    }
    routes
        .route("/ui/overview", get(overview::overview))
        .route("/ui/rows", get(rows::rows))
        .route("/ui/key", get(rows::key))
        .route("/ui/events", get(events::recent))
}

/// The service, node or module that a request is about.
fn subject(context: &RequestContext) -> Within {
    if let Some(name) = context.param("service") {
        let namespace = namespace_or_default(&context.text("namespace")).to_owned();
        Within::Service { namespace, name: name.into() }
    } else if let Some(id) = context.param("node") {
        Within::Node(id.into())
    } else {
        context.param("module").map_or(Within::All, |name| Within::Module(name.into()))
    }
}

/// For one part of an answer. It is `None` if the caller may not read that part.
fn ask<Q: Query>(query: Q, state: &State, rights: &Rights) -> Option<Q::Answer> {
    query.authorize(state, rights).ok().map(|()| query.answer(state, rights))
}
