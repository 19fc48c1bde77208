//! Initializers, and what they hold.

use muster_fsm::{GetInitializer, ListHeld, ListInitializers};
use muster_proto::v1::*;
use schemars::JsonSchema;
use serde::Deserialize;

use super::context::{PathParams, Payload, RequestContext};
use super::reply::Reply;
use super::route::Route;
use crate::json::{self, CompleteBody, InitializerBody};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::read("/v1/initializers", list_initializers)
            .does("List the initializers")
            .gives::<Vec<Initializer>>(),
        Route::read("/v1/initializer/{name}", get_initializer)
            .does("Get an initializer")
            .gives::<Initializer>(),
        Route::write("/v1/initializer/{name}", put_initializer)
            .does("Store an initializer")
            .takes::<InitializerBody>(),
        Route::delete("/v1/initializer/{name}", delete_initializer).does("Delete an initializer"),
        Route::write("/v1/initializer/{name}/complete", complete)
            .does("End an initializer's turn with one object")
            .with(&["namespace"])
            .takes::<CompleteBody>(),
        Route::read("/v1/held", list_held)
            .does("List what initializers hold")
            .with(&["initializer", "limit"])
            .gives::<Vec<HeldObject>>(),
        Route::write("/v1/node/{id}/exempt", exempt_node)
            .does("Let a node's instances past all initializers, or end that")
            .takes::<ExemptBody>(),
    ]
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

#[derive(Deserialize, JsonSchema)]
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
