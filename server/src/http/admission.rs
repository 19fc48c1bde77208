//! Initializers, and what they hold.

use muster_fsm::{GetInitializer, ListHeld, ListInitializers};
use muster_proto::v1::*;

use super::ask::{Ask, Named, Payload};
use super::reply::Reply;
use crate::json::{self, CompleteBody, ExemptBody, InitializerBody};

pub(super) async fn put(ask: Ask, Named(name): Named<String>, Payload(body): Payload) -> Reply {
    ask.allow_only(&[])?;
    ask.write(json::decode::<InitializerBody>(&body)?.named(name)?).await
}

pub(super) async fn delete(ask: Ask, Named(name): Named<String>) -> Reply {
    ask.allow_only(&[])?;
    ask.write(DeleteInitializerRequest { name }).await
}

pub(super) async fn get(ask: Ask, Named(name): Named<String>) -> Reply {
    ask.read(GetInitializer { name }, |style, found| style.json_or(found, "initializer not found"))
        .await
}

pub(super) async fn list(ask: Ask) -> Reply {
    ask.read(ListInitializers, |style, all| style.json(&all)).await
}

pub(super) async fn complete(
    ask: Ask,
    Named(name): Named<String>,
    Payload(body): Payload,
) -> Reply {
    ask.allow_only(&[])?;
    let request = json::decode::<CompleteBody>(&body)?.by(name, ask.text("namespace"));
    ask.write(request).await
}

pub(super) async fn list_held(ask: Ask) -> Reply {
    let query = ListHeld { initializer: ask.text("initializer"), limit: ask.number("limit")? };
    ask.read(query, |style, all| style.json(&all)).await
}

pub(super) async fn exempt_node(
    ask: Ask,
    Named(id): Named<String>,
    Payload(body): Payload,
) -> Reply {
    ask.allow_only(&[])?;
    let ExemptBody { enable } = json::decode(&body)?;
    ask.write(ExemptNodeRequest { id, enable }).await
}
