//! Services and namespaces.

use muster_fsm::{GetNamespace, GetService, ListInstances, ListNamespaces, ListServices};
use muster_proto::v1::*;

use super::ask::{Ask, Named, Payload};
use super::reply::Reply;
use crate::json::{self, ByNamespace, NamespaceBody, Targets};

pub(super) async fn register_instances(mut ask: Ask, Payload(body): Payload) -> Reply {
    let (request, problems) = json::registration(&body, &ask.text("namespace"))?;
    ask.call.problems = problems;
    let if_index = ask.optional_number("cas")?;
    ask.write(RegisterInstancesRequest { if_index, ..request }).await
}

/// As in Nomad, the service's name in the path plays no part.
pub(super) async fn delete_instance(ask: Ask, Named((_, id)): Named<(String, String)>) -> Reply {
    let namespace = ask.text("namespace");
    let if_index = ask.optional_number("cas")?;
    ask.write(DeleteInstanceRequest { namespace, id, if_index }).await
}

/// Ignores `filter`, since Nomad's CLI sends here the ones that are meant for instances.
pub(super) async fn list_services(ask: Ask) -> Reply {
    ask.number::<i32>("per_page")?;
    let query = ListServices {
        namespace: ask.text("namespace"),
        prefix: ask.text("prefix"),
        include_critical: ask.includes_critical()?,
        include_held: ask.includes_held()?,
    };
    ask.read(query, |style, services| style.json(&ByNamespace(services))).await
}

pub(super) async fn get_service(ask: Ask, Named(name): Named<String>) -> Reply {
    let query = GetService::try_from(GetServiceRequest {
        options: None,
        namespace: ask.text("namespace"),
        name,
        filter: ask.text("filter"),
        per_page: ask.number("per_page")?,
        next_token: ask.text("next_token"),
        reverse: ask.flag("reverse")?,
        choose: ask.text("choose"),
        include_critical: ask.includes_critical()?,
        include_uninitialized: ask.includes_held()?,
    })?;
    ask.read(query, |style, page| style.json(&page.instances).with_next_token(&page.next_token))
        .await
}

pub(super) async fn put_namespace(ask: Ask, Payload(body): Payload) -> Reply {
    ask.write(PutNamespaceRequest::from(json::decode::<NamespaceBody>(&body)?)).await
}

pub(super) async fn put_named_namespace(
    ask: Ask,
    Named(name): Named<String>,
    Payload(body): Payload,
) -> Reply {
    let request = PutNamespaceRequest::from(json::decode::<NamespaceBody>(&body)?);
    let name = json::agreed("Name", name, &request.name)?;
    ask.write(PutNamespaceRequest { name, ..request }).await
}

pub(super) async fn delete_namespace(ask: Ask, Named(name): Named<String>) -> Reply {
    ask.write(DeleteNamespaceRequest { name }).await
}

pub(super) async fn list_namespaces(ask: Ask) -> Reply {
    let query = ListNamespaces { prefix: ask.text("prefix") };
    ask.read(query, |style, namespaces| style.json(&namespaces)).await
}

pub(super) async fn get_namespace(ask: Ask, Named(name): Named<String>) -> Reply {
    ask.read(GetNamespace { name }, |style, found| style.json_or(found, "Namespace not found"))
        .await
}

/// Critical instances stay in, or no alert on `up == 0` could fire.
pub(super) async fn prometheus_targets(ask: Ask) -> Reply {
    let (namespace, mut tags) = (ask.text("namespace"), ask.all("tag"));
    tags.retain(|tag| !tag.is_empty());
    if !ask.text("filter").is_empty() {
        return Err(Reason::Invalid
            .because("filter: this route takes only namespace, tag and health")
            .into());
    }
    let include_critical = ask.text("health").is_empty() || ask.includes_critical()?;
    let query = ListInstances { namespace, tags, include_critical, ..Default::default() };
    ask.read(query, |style, inventory| style.json(&Targets(inventory))).await
}
