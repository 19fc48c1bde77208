//! Tokens, policies and roles, at Nomad's routes.

use muster_fsm::{
    ExplainAccess, GetPolicy, GetRole, GetToken, ListPolicies, ListRoles, ListTokens,
};
use muster_proto::v1::*;
use muster_proto::{Error, message};

use super::context::{PathParams, Payload, RequestContext};
use super::reply::Reply;
use super::route::Route;
use crate::json::{self, BootstrapBody, PolicyBody, RoleBody, TokenBody, agreed};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::write("/v1/acl/bootstrap", bootstrap)
            .does("Make the first management token")
            .takes::<BootstrapBody>()
            .gives::<PutTokenResponse>(),
        Route::read("/v1/acl/tokens", list_tokens)
            .does("List the tokens")
            .with(&["prefix"])
            .gives::<Vec<Token>>(),
        Route::write("/v1/acl/token", put_token)
            .does("Make a token")
            .with(&["cas"])
            .takes::<TokenBody>()
            .gives::<PutTokenResponse>(),
        Route::read("/v1/acl/token/self", own_token)
            .does("Get the caller's token")
            .gives::<Token>(),
        Route::read("/v1/acl/token/{accessor}", get_token).does("Get a token").gives::<Token>(),
        Route::write("/v1/acl/token/{accessor}", update_token)
            .does("Replace a token")
            .with(&["cas"])
            .takes::<TokenBody>()
            .gives::<PutTokenResponse>(),
        Route::delete("/v1/acl/token/{accessor}", delete_token).does("Revoke a token"),
        Route::read("/v1/acl/policies", list_policies)
            .does("List the policies, without their rules")
            .with(&["prefix"])
            .gives::<json::WithoutRules>(),
        Route::read("/v1/acl/policy/{name}", get_policy).does("Get a policy").gives::<Policy>(),
        Route::write("/v1/acl/policy/{name}", put_policy)
            .does("Store a policy")
            .with(&["cas"])
            .takes::<PolicyBody>()
            .gives::<Policy>(),
        Route::delete("/v1/acl/policy/{name}", delete_policy).does("Delete a policy"),
        Route::read("/v1/acl/roles", list_roles)
            .does("List the roles")
            .with(&["prefix"])
            .gives::<Vec<Role>>(),
        Route::write("/v1/acl/role", put_role)
            .does("Make a role")
            .with(&["cas"])
            .takes::<RoleBody>()
            .gives::<Role>(),
        Route::read("/v1/acl/role/{id}", get_role).does("Get a role by its id").gives::<Role>(),
        Route::write("/v1/acl/role/{id}", update_role)
            .does("Replace a role")
            .with(&["cas"])
            .takes::<RoleBody>()
            .gives::<Role>(),
        Route::delete("/v1/acl/role/{id}", delete_role).does("Delete a role"),
        Route::read("/v1/acl/role/name/{name}", get_named_role)
            .does("Get a role by its name")
            .gives::<Role>(),
        Route::read("/v1/acl/explain", explain)
            .does("Say whether a token may do something, and why")
            .with(&["action", "name", "namespace", "accessor"])
            .gives::<Explanation>(),
    ]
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
