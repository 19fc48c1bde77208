//! Initializers, and what they hold.

use axum::routing::get;
use muster_fsm::{GetInitializer, ListHeld, ListInitializers};
use muster_proto::v1::*;
use serde::Deserialize;

use super::api::{Routes, write};
use super::context::{PathParams, Payload, RequestContext};
use super::reply::Reply;
use crate::json::{self, CompleteBody, InitializerBody};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/v1/initializers", get(list_initializers))
        .route(
            "/v1/initializer/{name}",
            write(put_initializer).get(get_initializer).delete(delete_initializer),
        )
        .route("/v1/initializer/{name}/complete", write(complete))
        .route("/v1/held", get(list_held))
        .route("/v1/node/{id}/exempt", write(exempt_node))
}

async fn put_initializer(
    context: RequestContext,
    PathParams(name): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    context.allow_only(&[])?;
    context.write(json::decode::<InitializerBody>(&body)?.named(name)?).await
}

async fn delete_initializer(
    context: RequestContext,
    PathParams(name): PathParams<String>,
) -> Reply {
    context.allow_only(&[])?;
    context.write(DeleteInitializerRequest { name }).await
}

async fn get_initializer(context: RequestContext, PathParams(name): PathParams<String>) -> Reply {
    context
        .read(GetInitializer { name }, |style, found| style.json_or(found, "initializer not found"))
        .await
}

async fn list_initializers(context: RequestContext) -> Reply {
    context.narrow_only_by(&[])?;
    context.read(ListInitializers, |style, all| style.json(&all)).await
}

async fn complete(
    context: RequestContext,
    PathParams(name): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    context.allow_only(&[])?;
    let request = json::decode::<CompleteBody>(&body)?.by(name, context.text("namespace"));
    context.write(request).await
}

async fn list_held(context: RequestContext) -> Reply {
    context.narrow_only_by(&["initializer", "limit"])?;
    let query =
        ListHeld { initializer: context.text("initializer"), limit: context.number("limit")? };
    context.read(query, |style, all| style.json(&all)).await
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct ExemptBody {
    enable: bool,
}

async fn exempt_node(
    context: RequestContext,
    PathParams(id): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    context.allow_only(&[])?;
    let ExemptBody { enable } = json::decode(&body)?;
    context.write(ExemptNodeRequest { id, enable }).await
}
