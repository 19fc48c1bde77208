//! Services and namespaces.

use axum::http::header::ALLOW;
use axum::http::{Method, Uri};
use axum::response::IntoResponse;
use axum::routing::get;
use muster_fsm::{GetNamespace, GetService, ListInstances, ListNamespaces, ListServices};
use muster_proto::v1::*;

use super::api::{Routes, write, wrong_method};
use super::context::{PathParams, Payload, RequestContext};
use super::reply::Reply;
use crate::json::{self, ByNamespace, DrainBody, NamespaceBody, Targets};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/v1/services", write(register_instances).get(list_services))
        .route("/v1/service/{name}", get(get_service))
        .route("/v1/service/{name}/{*id}", write(drain_instance).delete(delete_instance))
        .route("/v1/namespaces", get(list_namespaces))
        .route("/v1/namespace", write(put_namespace))
        .route(
            "/v1/namespace/{name}",
            write(put_named_namespace).get(get_namespace).delete(delete_namespace),
        )
        .route("/v1/sd/prometheus", get(prometheus_targets))
}

async fn register_instances(mut context: RequestContext, Payload(body): Payload) -> Reply {
    let (request, problems) = json::registration(&body, &context.text("namespace"))?;
    context.call.problems = problems;
    let if_index = context.optional_number("cas")?;
    context.write(RegisterInstancesRequest { if_index, ..request }).await
}

/// As in Nomad, the service's name in the path plays no part.
async fn delete_instance(
    context: RequestContext,
    PathParams((_, id)): PathParams<(String, String)>,
) -> Reply {
    let namespace = context.text("namespace");
    let if_index = context.optional_number("cas")?;
    context.write(DeleteInstanceRequest { namespace, id, if_index }).await
}

/// An id may hold slashes, so the router cannot tell where it ends.
async fn drain_instance(
    context: RequestContext,
    (method, uri): (Method, Uri),
    PathParams((service_name, rest)): PathParams<(String, String)>,
    Payload(body): Payload,
) -> Reply {
    let Some(id) = rest.strip_suffix("/drain").map(str::to_owned) else {
        return Ok(([(ALLOW, "DELETE")], wrong_method(method, uri).await).into_response());
    };
    context.allow_only(&[])?;
    let namespace = context.text("namespace");
    let DrainBody { enable, reason } = json::decode(&body)?;
    context.write(DrainInstanceRequest { namespace, id, service_name, enable, reason }).await
}

/// Ignores `filter`, `choose` and paging, since Nomad's CLI sends here what is meant for instances.
async fn list_services(context: RequestContext) -> Reply {
    context.narrow_only_by(&["prefix", "filter", "choose", "per_page", "next_token", "reverse"])?;
    context.number::<i32>("per_page")?;
    let query = ListServices {
        namespace: context.text("namespace"),
        prefix: context.text("prefix"),
        include_critical: context.includes_critical()?,
        include_held: context.includes_held()?,
        denies_nobody: false,
    };
    context.read(query, |style, services| style.json(&ByNamespace(services))).await
}

async fn get_service(context: RequestContext, PathParams(name): PathParams<String>) -> Reply {
    let takes = ["filter", "tag", "near", "choose", "per_page", "next_token", "reverse"];
    context.narrow_only_by(&takes)?;
    let query = GetService::try_from(GetServiceRequest {
        options: None,
        namespace: context.text("namespace"),
        name,
        filter: context.text("filter"),
        tags: context.all("tag"),
        near: context.text("near"),
        per_page: context.number("per_page")?,
        next_token: context.text("next_token"),
        reverse: context.flag("reverse")?,
        choose: context.text("choose"),
        include_critical: context.includes_critical()?,
        include_uninitialized: context.includes_held()?,
    })?;
    context
        .read(query, |style, page| style.json(&page.instances).with_next_token(&page.next_token))
        .await
}

async fn put_namespace(context: RequestContext, Payload(body): Payload) -> Reply {
    context.write(PutNamespaceRequest::from(json::decode::<NamespaceBody>(&body)?)).await
}

async fn put_named_namespace(
    context: RequestContext,
    PathParams(name): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    let request = PutNamespaceRequest::from(json::decode::<NamespaceBody>(&body)?);
    let name = json::agreed("Name", name, &request.name)?;
    context.write(PutNamespaceRequest { name, ..request }).await
}

async fn delete_namespace(context: RequestContext, PathParams(name): PathParams<String>) -> Reply {
    context.write(DeleteNamespaceRequest { name }).await
}

async fn list_namespaces(context: RequestContext) -> Reply {
    context.narrow_only_by(&["prefix"])?;
    let query = ListNamespaces { prefix: context.text("prefix") };
    context.read(query, |style, namespaces| style.json(&namespaces)).await
}

async fn get_namespace(context: RequestContext, PathParams(name): PathParams<String>) -> Reply {
    context
        .read(GetNamespace { name }, |style, found| style.json_or(found, "Namespace not found"))
        .await
}

/// Critical instances stay in, or no alert on `up == 0` could fire.
async fn prometheus_targets(context: RequestContext) -> Reply {
    context.narrow_only_by(&["tag"])?;
    let namespace = context.text("namespace");
    let mut tags = context.all("tag");
    tags.retain(|tag| !tag.is_empty());
    let include_critical = context.text("health").is_empty() || context.includes_critical()?;
    let query = ListInstances { namespace, tags, include_critical, ..Default::default() };
    context.read(query, |style, inventory| style.json(&Targets(inventory))).await
}
