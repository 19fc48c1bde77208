//! Nodes.

use muster_fsm::{GetNode, ListInstances, ListNodes};
use muster_proto::v1::*;

use super::ask::{Ask, Named, Payload};
use super::reply::Reply;
use crate::json::{self, DrainBody, HeartbeatBody, NodeBody};

pub(super) async fn register_node(ask: Ask, Payload(body): Payload) -> Reply {
    ask.write(RegisterNodeRequest::from(json::decode::<NodeBody>(&body)?)).await
}

pub(super) async fn delete_node(ask: Ask, Named(id): Named<String>) -> Reply {
    ask.allow_only(&[])?;
    ask.write(DeleteNodeRequest { id }).await
}

pub(super) async fn list_nodes(ask: Ask) -> Reply {
    let query = ListNodes { prefix: ask.text("prefix") };
    ask.read(query, |style, nodes| style.json(&nodes)).await
}

pub(super) async fn get_node(ask: Ask, Named(id): Named<String>) -> Reply {
    ask.read(GetNode { id }, |style, found| style.json_or(found, "node not found")).await
}

pub(super) async fn heartbeat(ask: Ask, Named(id): Named<String>, Payload(body): Payload) -> Reply {
    let HeartbeatBody { session } = json::decode(&body)?;
    ask.write(HeartbeatRequest { id, session }).await
}

pub(super) async fn drain(ask: Ask, Named(id): Named<String>, Payload(body): Payload) -> Reply {
    let DrainBody { enable, reason } = json::decode(&body)?;
    ask.write(DrainNodeRequest { id, enable, reason }).await
}

pub(super) async fn list_instances(ask: Ask, Named(node_id): Named<String>) -> Reply {
    let (namespace, tags) = (ask.text("namespace"), ask.all("tag"));
    let query = ListInstances {
        namespace,
        node_id,
        tags,
        include_critical: ask.includes_critical()?,
        include_held: ask.includes_held()?,
    };
    ask.read(query, |style, inventory| style.json(&inventory.instances)).await
}

/// muster runs no jobs. `nomad node status ID` asks for them.
pub(super) async fn list_allocations(ask: Ask, Named(id): Named<String>) -> Reply {
    ask.read(GetNode { id }, |style, found| {
        style.json_or(found.map(|_| serde_json::json!([])), "node not found")
    })
    .await
}
