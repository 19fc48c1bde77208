//! Services and namespaces.

use axum::http::header::ALLOW;
use axum::http::{Method, Uri};
use axum::response::IntoResponse;
use muster_fsm::{GetNamespace, GetService, ListInstances, ListNamespaces, ListServices};
use muster_proto::v1::*;

use super::api::wrong_method;
use super::context::{PathParams, Payload, RequestContext};
use super::reply::Reply;
use super::route::Route;
use crate::json::{self, ByNamespace, DrainBody, NamespaceBody, RegistrationBody, Targets};

/// An instance's id may hold slashes.
const INSTANCE: &str = "/v1/service/{name}/{*id}";
const SELECTING_PARAMS: [&str; 7] =
    ["filter", "tag", "near", "choose", "per_page", "next_token", "reverse"];

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::read("/v1/services", list_services)
            .does("List the services")
            .with(&["namespace", "prefix", "health", "include_uninitialized"])
            .gives::<ByNamespace>(),
        Route::write("/v1/services", register_instances)
            .does("Store instances, all of them or none")
            .with(&["namespace", "cas"])
            .takes::<RegistrationBody>()
            .gives::<RegisterInstancesResponse>(),
        Route::read("/v1/service/{name}", get_service)
            .does("List the instances of a service")
            .with(&["namespace", "health", "include_uninitialized"])
            .with(&SELECTING_PARAMS)
            .gives::<Vec<Instance>>(),
        Route::delete("/v1/service/{name}/{id}", delete_instance)
            .does("Delete an instance")
            .matched_by(INSTANCE)
            .with(&["namespace", "cas"]),
        Route::write("/v1/service/{name}/{id}/drain", drain_instance)
            .does("Take an instance out of service, or put it back")
            .matched_by(INSTANCE)
            .with(&["namespace"])
            .takes::<DrainBody>(),
        Route::read("/v1/namespaces", list_namespaces)
            .does("List the namespaces")
            .with(&["prefix"])
            .gives::<Vec<Namespace>>(),
        Route::write("/v1/namespace", put_namespace)
            .does("Store the namespace that the body names")
            .takes::<NamespaceBody>(),
        Route::read("/v1/namespace/{name}", get_namespace)
            .does("Get a namespace")
            .gives::<Namespace>(),
        Route::write("/v1/namespace/{name}", put_named_namespace)
            .does("Store a namespace")
            .takes::<NamespaceBody>(),
        Route::delete("/v1/namespace/{name}", delete_namespace).does("Delete an empty namespace"),
        Route::read("/v1/sd/prometheus", prometheus_targets)
            .does("List instances as targets for Prometheus")
            .with(&["namespace", "tag", "health"])
            .gives::<Targets>(),
    ]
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
    context.narrow_only_by(&SELECTING_PARAMS)?;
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
