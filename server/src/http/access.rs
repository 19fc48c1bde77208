//! Tokens, policies and roles, at Nomad's routes.

use muster_fsm::{
    ExplainAccess, GetPolicy, GetRole, GetToken, ListPolicies, ListRoles, ListTokens,
};
use muster_proto::v1::*;
use muster_proto::{Error, message};

use super::ask::{Ask, Named, Payload};
use super::reply::Reply;
use crate::json::{self, BootstrapBody, PolicyBody, RoleBody, TokenBody, agreed};

/// `cas` can also say, with 0, that there must be no such record.
fn condition(ask: &Ask, in_body: Option<u64>) -> Result<Option<u64>, Error> {
    ask.allow_only(&["cas"])?;
    Ok(ask.param("cas").map(|_| ask.number("cas")).transpose()?.or(in_body))
}

pub(super) async fn bootstrap(ask: Ask, Payload(body): Payload) -> Reply {
    ask.write(BootstrapRequest { secret: json::decode::<BootstrapBody>(&body)?.bootstrap_secret })
        .await
}

pub(super) async fn put_token(ask: Ask, Payload(body): Payload) -> Reply {
    let request = json::decode::<TokenBody>(&body)?.into_request("")?;
    let if_index = condition(&ask, request.if_index.filter(|_| !request.accessor_id.is_empty()))?;
    ask.write(PutTokenRequest { if_index, ..request }).await
}

pub(super) async fn update_token(
    ask: Ask,
    Named(accessor): Named<String>,
    Payload(body): Payload,
) -> Reply {
    let request = json::decode::<TokenBody>(&body)?.into_request(&accessor)?;
    let (accessor_id, if_index) =
        (agreed("AccessorID", accessor, &request.accessor_id)?, condition(&ask, request.if_index)?);
    ask.write(PutTokenRequest { accessor_id, if_index, ..request }).await
}

pub(super) async fn delete_token(ask: Ask, Named(accessor_id): Named<String>) -> Reply {
    ask.allow_only(&[])?;
    ask.write(DeleteTokenRequest { accessor_id }).await
}

pub(super) async fn get_token(ask: Ask, Named(accessor_id): Named<String>) -> Reply {
    ask.read(GetToken { accessor_id }, |style, found| style.json_or(found, "ACL token not found"))
        .await
}

pub(super) async fn own_token(ask: Ask) -> Reply {
    get_token(ask, Named(String::new())).await
}

pub(super) async fn list_tokens(ask: Ask) -> Reply {
    let query = ListTokens { prefix: ask.text("prefix") };
    ask.read(query, |style, tokens| style.json(&tokens)).await
}

pub(super) async fn put_policy(
    ask: Ask,
    Named(name): Named<String>,
    Payload(body): Payload,
) -> Reply {
    let request = PutPolicyRequest::try_from(json::decode::<PolicyBody>(&body)?)?;
    let (name, if_index) =
        (agreed("Name", name, &request.name)?, condition(&ask, request.if_index)?);
    ask.write(PutPolicyRequest { name, if_index, ..request }).await
}

pub(super) async fn delete_policy(ask: Ask, Named(name): Named<String>) -> Reply {
    ask.allow_only(&[])?;
    ask.write(DeletePolicyRequest { name }).await
}

pub(super) async fn get_policy(ask: Ask, Named(name): Named<String>) -> Reply {
    ask.read(GetPolicy { name }, |style, found| style.json_or(found, "ACL policy not found")).await
}

pub(super) async fn list_policies(ask: Ask) -> Reply {
    let query = ListPolicies { prefix: ask.text("prefix") };
    ask.read(query, |style, policies| style.json(&json::Unruled(policies))).await
}

pub(super) async fn put_role(ask: Ask, Payload(body): Payload) -> Reply {
    let request = PutRoleRequest::from(json::decode::<RoleBody>(&body)?);
    let if_index = condition(&ask, request.if_index.filter(|_| !request.id.is_empty()))?;
    ask.write(PutRoleRequest { if_index, ..request }).await
}

pub(super) async fn update_role(
    ask: Ask,
    Named(id): Named<String>,
    Payload(body): Payload,
) -> Reply {
    let request = PutRoleRequest::from(json::decode::<RoleBody>(&body)?);
    let (id, if_index) = (agreed("ID", id, &request.id)?, condition(&ask, request.if_index)?);
    ask.write(PutRoleRequest { id, if_index, ..request }).await
}

pub(super) async fn delete_role(ask: Ask, Named(id): Named<String>) -> Reply {
    ask.allow_only(&[])?;
    ask.write(DeleteRoleRequest { id }).await
}

async fn read_role(ask: Ask, link: RoleLink) -> Reply {
    ask.read(GetRole(link), |style, found| style.json_or(found, "ACL role not found")).await
}

pub(super) async fn get_role(ask: Ask, Named(id): Named<String>) -> Reply {
    read_role(ask, message!(RoleLink { id })).await
}

pub(super) async fn get_named_role(ask: Ask, Named(name): Named<String>) -> Reply {
    read_role(ask, message!(RoleLink { name })).await
}

pub(super) async fn list_roles(ask: Ask) -> Reply {
    let query = ListRoles { prefix: ask.text("prefix") };
    ask.read(query, |style, roles| style.json(&roles)).await
}

pub(super) async fn explain(ask: Ask) -> Reply {
    let [accessor_id, action, name, namespace] =
        ["accessor", "action", "name", "namespace"].map(|name| ask.text(name));
    let request = ExplainAccessRequest { options: None, accessor_id, action, name, namespace };
    let query = ExplainAccess::new(request, ask.api.pipeline.auth_context(""))?;
    ask.read_unshared(query, |style, found| style.json_or(found, "ACL token not found")).await
}
