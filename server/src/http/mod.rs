//! The HTTP front end: Nomad's service API, and muster's own routes in the same style.

mod access;
mod admission;
mod ask;
mod cache;
mod catalog;
mod cluster;
mod events;
mod identities;
mod modules;
mod nodes;
mod operator;
mod page;
mod reply;

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::http::{Method, Uri};
use axum::routing::{MethodRouter, delete, get};
use muster_proto::Quoted;
use muster_proto::v1::Reason;

use crate::pipeline::Pipeline;
pub(crate) use reply::Refusal;

struct Api {
    pipeline: Arc<Pipeline>,
    answers: cache::Answers,
}

/// A write takes PUT or POST.
fn write<H: Handler<T, Arc<Api>>, T: 'static>(handler: H) -> MethodRouter<Arc<Api>> {
    axum::routing::put(handler.clone()).post(handler)
}

pub(crate) fn routes(pipeline: Arc<Pipeline>) -> Router {
    use catalog::*;
    use identities::*;
    Router::new()
        .route("/v1/services", write(register_instances).get(list_services))
        .route("/v1/service/{name}", get(get_service))
        .route("/v1/service/{name}/{*id}", delete(delete_instance))
        .route("/v1/namespaces", get(list_namespaces))
        .route("/v1/namespace", write(put_namespace))
        .route(
            "/v1/namespace/{name}",
            write(put_named_namespace).get(get_namespace).delete(delete_namespace),
        )
        .route("/v1/nodes", write(nodes::register_node).get(nodes::list_nodes))
        .route("/v1/node/{id}", get(nodes::get_node).delete(nodes::delete_node))
        .route("/v1/node/{id}/heartbeat", write(nodes::heartbeat))
        .route("/v1/node/{id}/drain", write(nodes::drain))
        .route("/v1/node/{id}/services", get(nodes::list_instances))
        .route("/v1/node/{id}/allocations", get(nodes::list_allocations))
        .route("/v1/event/stream", get(events::stream))
        .route("/v1/sd/prometheus", get(prometheus_targets))
        .route("/v1/identities", get(list_identities))
        .route("/v1/identities/import", write(import_identities))
        .route(
            "/v1/identity/{name}",
            write(ensure_identity).get(get_identity).delete(retire_identity),
        )
        .route("/v1/pools", get(list_pools))
        .route("/v1/pool/{name}", write(put_pool))
        .route("/v1/pool/{name}/resume", write(resume_pool))
        .route("/v1/modules", get(modules::list))
        .route("/v1/module/{name}", write(modules::put).get(modules::get).delete(modules::delete))
        .route("/v1/node/{id}/module/{name}", write(modules::assign).delete(modules::unassign))
        .route("/v1/assignments", get(modules::list_assignments))
        .route("/v1/node/{id}/declaration", get(modules::get_declaration))
        .route("/v1/folders", get(modules::list_folders))
        .route("/v1/node/{id}/folder", write(modules::answer_folder))
        .route("/v1/initializers", get(admission::list))
        .route(
            "/v1/initializer/{name}",
            write(admission::put).get(admission::get).delete(admission::delete),
        )
        .route("/v1/initializer/{name}/complete", write(admission::complete))
        .route("/v1/held", get(admission::list_held))
        .route("/v1/node/{id}/exempt", write(admission::exempt_node))
        .route("/v1/acl/bootstrap", write(access::bootstrap))
        .route("/v1/acl/tokens", get(access::list_tokens))
        .route("/v1/acl/token", write(access::put_token))
        .route("/v1/acl/token/self", get(access::own_token))
        .route(
            "/v1/acl/token/{accessor}",
            write(access::update_token).get(access::get_token).delete(access::delete_token),
        )
        .route("/v1/acl/policies", get(access::list_policies))
        .route(
            "/v1/acl/policy/{name}",
            write(access::put_policy).get(access::get_policy).delete(access::delete_policy),
        )
        .route("/v1/acl/roles", get(access::list_roles))
        .route("/v1/acl/role", write(access::put_role))
        .route(
            "/v1/acl/role/{id}",
            write(access::update_role).get(access::get_role).delete(access::delete_role),
        )
        .route("/v1/acl/role/name/{name}", get(access::get_named_role))
        .route("/v1/acl/explain", get(access::explain))
        .route("/v1/status/leader", get(cluster::leader))
        .route("/v1/status/peers", get(cluster::peers))
        .route("/v1/status/cluster", get(cluster::status))
        .route("/v1/regions", get(cluster::regions))
        .route("/v1/agent/health", get(cluster::health))
        .route("/v1/agent/members", get(cluster::members))
        .route("/v1/agent/self", get(cluster::agent))
        .route("/v1/operator/raft/configuration", get(cluster::raft_configuration))
        .route("/v1/operator/raft/peer", delete(operator::remove_peer))
        .route("/v1/operator/raft/transfer-leadership", write(operator::transfer_leadership))
        .route("/v1/operator/snapshot", write(operator::restore).get(operator::save))
        .route("/v1/metrics", get(cluster::metrics))
        .route("/ui/rows", get(page::rows))
        .merge(page::files())
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_such_route)
        .with_state(Arc::new(Api { pipeline, answers: cache::Answers::default() }))
}

async fn wrong_method(method: Method, uri: Uri) -> Refusal {
    Reason::WrongMethod.because(format!("{} does not take {method}", Quoted(uri.path()))).into()
}

async fn no_such_route(uri: Uri) -> Refusal {
    Reason::NotFound.because(format!("there is no route {}", Quoted(uri.path()))).into()
}
