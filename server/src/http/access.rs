//! Tokens, policies and roles, at Nomad's routes.

use axum::routing::get;
use muster_fsm::{
    ExplainAccess, GetPolicy, GetRole, GetToken, ListPolicies, ListRoles, ListTokens,
};
use muster_proto::v1::*;
use muster_proto::{Error, message};

use super::api::{Routes, write};
use super::context::{PathParams, Payload, RequestContext};
use super::reply::Reply;
use crate::json::{self, BootstrapBody, PolicyBody, RoleBody, TokenBody, agreed};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/v1/acl/bootstrap", write(bootstrap))
        .route("/v1/acl/tokens", get(list_tokens))
        .route("/v1/acl/token", write(put_token))
        .route("/v1/acl/token/self", get(own_token))
        .route("/v1/acl/token/{accessor}", write(update_token).get(get_token).delete(delete_token))
        .route("/v1/acl/policies", get(list_policies))
        .route("/v1/acl/policy/{name}", write(put_policy).get(get_policy).delete(delete_policy))
        .route("/v1/acl/roles", get(list_roles))
        .route("/v1/acl/role", write(put_role))
        .route("/v1/acl/role/{id}", write(update_role).get(get_role).delete(delete_role))
        .route("/v1/acl/role/name/{name}", get(get_named_role))
        .route("/v1/acl/explain", get(explain))
}

/// `cas` can also say, with 0, that there must be no such record.
fn condition(context: &RequestContext, in_body: Option<u64>) -> Result<Option<u64>, Error> {
    context.allow_only(&["cas"])?;
    Ok(context.param("cas").map(|_| context.number("cas")).transpose()?.or(in_body))
}

async fn bootstrap(context: RequestContext, Payload(body): Payload) -> Reply {
    context
        .write(BootstrapRequest { secret: json::decode::<BootstrapBody>(&body)?.bootstrap_secret })
        .await
}

async fn put_token(context: RequestContext, Payload(body): Payload) -> Reply {
    let request = json::decode::<TokenBody>(&body)?.into_request("")?;
    let if_index =
        condition(&context, request.if_index.filter(|_| !request.accessor_id.is_empty()))?;
    context.write(PutTokenRequest { if_index, ..request }).await
}

async fn update_token(
    context: RequestContext,
    PathParams(accessor): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    let request = json::decode::<TokenBody>(&body)?.into_request(&accessor)?;
    let accessor_id = agreed("AccessorID", accessor, &request.accessor_id)?;
    let if_index = condition(&context, request.if_index)?;
    context.write(PutTokenRequest { accessor_id, if_index, ..request }).await
}

async fn delete_token(
    context: RequestContext,
    PathParams(accessor_id): PathParams<String>,
) -> Reply {
    context.allow_only(&[])?;
    context.write(DeleteTokenRequest { accessor_id }).await
}

async fn get_token(context: RequestContext, PathParams(accessor_id): PathParams<String>) -> Reply {
    context
        .read(GetToken { accessor_id }, |style, found| style.json_or(found, "ACL token not found"))
        .await
}

async fn own_token(context: RequestContext) -> Reply {
    get_token(context, PathParams(String::new())).await
}

async fn list_tokens(context: RequestContext) -> Reply {
    context.narrow_only_by(&["prefix"])?;
    let query = ListTokens { prefix: context.text("prefix") };
    context.read(query, |style, tokens| style.json(&tokens)).await
}

async fn put_policy(
    context: RequestContext,
    PathParams(name): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    let request = PutPolicyRequest::try_from(json::decode::<PolicyBody>(&body)?)?;
    let name = agreed("Name", name, &request.name)?;
    let if_index = condition(&context, request.if_index)?;
    context.write(PutPolicyRequest { name, if_index, ..request }).await
}

async fn delete_policy(context: RequestContext, PathParams(name): PathParams<String>) -> Reply {
    context.allow_only(&[])?;
    context.write(DeletePolicyRequest { name }).await
}

async fn get_policy(context: RequestContext, PathParams(name): PathParams<String>) -> Reply {
    context
        .read(GetPolicy { name }, |style, found| style.json_or(found, "ACL policy not found"))
        .await
}

async fn list_policies(context: RequestContext) -> Reply {
    context.narrow_only_by(&["prefix"])?;
    let query = ListPolicies { prefix: context.text("prefix") };
    context.read(query, |style, policies| style.json(&json::WithoutRules(policies))).await
}

async fn put_role(context: RequestContext, Payload(body): Payload) -> Reply {
    let request = PutRoleRequest::from(json::decode::<RoleBody>(&body)?);
    let if_index = condition(&context, request.if_index.filter(|_| !request.id.is_empty()))?;
    context.write(PutRoleRequest { if_index, ..request }).await
}

async fn update_role(
    context: RequestContext,
    PathParams(id): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    let request = PutRoleRequest::from(json::decode::<RoleBody>(&body)?);
    let id = agreed("ID", id, &request.id)?;
    let if_index = condition(&context, request.if_index)?;
    context.write(PutRoleRequest { id, if_index, ..request }).await
}

async fn delete_role(context: RequestContext, PathParams(id): PathParams<String>) -> Reply {
    context.allow_only(&[])?;
    context.write(DeleteRoleRequest { id }).await
}

async fn read_role(context: RequestContext, link: RoleLink) -> Reply {
    context.read(GetRole(link), |style, found| style.json_or(found, "ACL role not found")).await
}

async fn get_role(context: RequestContext, PathParams(id): PathParams<String>) -> Reply {
    read_role(context, message!(RoleLink { id })).await
}

async fn get_named_role(context: RequestContext, PathParams(name): PathParams<String>) -> Reply {
    read_role(context, message!(RoleLink { name })).await
}

async fn list_roles(context: RequestContext) -> Reply {
    context.narrow_only_by(&["prefix"])?;
    let query = ListRoles { prefix: context.text("prefix") };
    context.read(query, |style, roles| style.json(&roles)).await
}

async fn explain(context: RequestContext) -> Reply {
    let [accessor_id, action, name, namespace] =
        ["accessor", "action", "name", "namespace"].map(|name| context.text(name));
    let request = ExplainAccessRequest { options: None, accessor_id, action, name, namespace };
    let query = ExplainAccess::new(request, context.pipeline().authorizer.auth_context(""))?;
    context.read_unshared(query, |style, found| style.json_or(found, "ACL token not found")).await
}
