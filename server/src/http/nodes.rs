//! Nodes.

use muster_fsm::{GetNode, ListInstances, ListNodes};
use muster_proto::v1::*;
use schemars::JsonSchema;
use serde::Deserialize;

use super::context::{PathParams, Payload, RequestContext};
use super::reply::Reply;
use super::route::Route;
use crate::json::{self, DrainBody, NodeBody};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::read("/v1/nodes", list_nodes)
            .does("List the nodes")
            .with(&["prefix", "filter"])
            .gives::<Vec<Node>>(),
        Route::write("/v1/nodes", register_node)
            .does("Register a node, or change it with its secret")
            .takes::<NodeBody>()
            .gives::<RegisterNodeResponse>(),
        Route::read("/v1/node/{id}", get_node).does("Get a node").gives::<Node>(),
        Route::delete("/v1/node/{id}", delete_node)
            .does("Delete a node, its instances and its assignments"),
        Route::write("/v1/node/{id}/heartbeat", heartbeat)
            .does("Keep a node ready, with its secret")
            .takes::<HeartbeatBody>()
            .gives::<HeartbeatResponse>(),
        Route::write("/v1/node/{id}/drain", drain)
            .does("Take a node's instances out of service, or put them back")
            .takes::<DrainBody>(),
        Route::read("/v1/node/{id}/services", list_instances)
            .does("List the instances of a node")
            .with(&["namespace", "tag", "health", "include_uninitialized"])
            .gives::<Vec<Instance>>(),
        Route::read("/v1/node/{id}/allocations", list_allocations)
            .does("Get an empty list, for Nomad's command line")
            .gives::<Vec<serde_json::Value>>(),
    ]
}

async fn register_node(context: RequestContext, Payload(body): Payload) -> Reply {
    context.write(RegisterNodeRequest::from(json::decode::<NodeBody>(&body)?)).await
}

async fn delete_node(context: RequestContext, PathParams(id): PathParams<String>) -> Reply {
    context.allow_only(&[])?;
    context.write(DeleteNodeRequest { id }).await
}

async fn list_nodes(context: RequestContext) -> Reply {
    context.narrow_only_by(&["prefix", "filter"])?;
    let [prefix, filter] = ["prefix", "filter"].map(|name| context.text(name));
    let query = ListNodes::try_from(ListNodesRequest { options: None, prefix, filter })?;
    context.read(query, |style, nodes| style.json(&nodes)).await
}

async fn get_node(context: RequestContext, PathParams(id): PathParams<String>) -> Reply {
    context.read(GetNode { id }, |style, found| style.json_or(found, "node not found")).await
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
struct HeartbeatBody {
    session: String,
}

async fn heartbeat(
    context: RequestContext,
    PathParams(id): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    let HeartbeatBody { session } = json::decode(&body)?;
    context.write(HeartbeatRequest { id, session }).await
}

/// What `nomad node drain` sends, whether it begins a drain or ends it.
#[derive(Deserialize)]
struct NomadDrainBody {
    #[serde(rename = "MarkEligible")]
    _mark_eligible: bool,
}

async fn drain(
    context: RequestContext,
    PathParams(id): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    let DrainBody { enable, reason } = json::decode(&body).map_err(|error| {
        if json::decode::<NomadDrainBody>(&body).is_err() {
            return error;
        }
        Reason::Invalid.because(
            "muster moves no jobs, so it has no drain of Nomad's kind; `muster node drain NODE` takes \
             a node's instances out of service, and --disable puts them back",
        )
    })?;
    context.write(DrainNodeRequest { id, enable, reason }).await
}

async fn list_instances(context: RequestContext, PathParams(node_id): PathParams<String>) -> Reply {
    context.narrow_only_by(&["tag"])?;
    let namespace = context.text("namespace");
    let tags = context.all("tag");
    let query = ListInstances {
        namespace,
        node_id,
        tags,
        include_critical: context.includes_critical()?,
        include_held: context.includes_held()?,
    };
    context.read(query, |style, inventory| style.json(&inventory.instances)).await
}

/// muster runs no jobs. `nomad node status ID` asks for them.
async fn list_allocations(context: RequestContext, PathParams(id): PathParams<String>) -> Reply {
    context
        .read(GetNode { id }, |style, found| {
            style.json_or(found.map(|_| serde_json::json!([])), "node not found")
        })
        .await
}
