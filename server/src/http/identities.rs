//! Identities and pools.

use axum::routing::get;
use muster_fsm::{ExportIdentities, GetIdentity, ListIdentities, ListPools};
use muster_proto::Quoted;
use muster_proto::passwd::Gathered;
use muster_proto::v1::{
    AccountFormat, DeletePoolRequest, ImportIdentitiesRequest, Reason, RetireIdentityRequest,
};

use super::api::{Routes, write};
use super::context::{PathParams, Payload, RequestContext};
use super::reply::{Content, Reply};
use crate::json::{self, IdentityBody, PoolBody, ResumeBody};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/v1/identities", get(list_identities))
        .route("/v1/identities/import", write(import_identities))
        .route(
            "/v1/identity/{name}",
            write(ensure_identity).get(get_identity).delete(retire_identity),
        )
        .route("/v1/pools", get(list_pools))
        .route("/v1/pool/{name}", write(put_pool).delete(delete_pool))
        .route("/v1/pool/{name}/resume", write(resume_pool))
}

async fn ensure_identity(
    context: RequestContext,
    PathParams(name): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    context.allow_only(&[])?;
    context.write(json::decode::<IdentityBody>(&body)?.named(name)).await
}

async fn retire_identity(context: RequestContext, PathParams(name): PathParams<String>) -> Reply {
    context.allow_only(&[])?;
    context.write(RetireIdentityRequest { name }).await
}

async fn get_identity(context: RequestContext, PathParams(name): PathParams<String>) -> Reply {
    context
        .read(GetIdentity { name }, |style, found| style.json_or(found, "identity not found"))
        .await
}

async fn list_identities(context: RequestContext) -> Reply {
    context.narrow_only_by(&[])?;
    let format = match context.text("format").as_str() {
        "" | "json" => return context.read(ListIdentities, |style, all| style.json(&all)).await,
        "passwd" => AccountFormat::Passwd,
        "group" => AccountFormat::Group,
        "sysusers" => AccountFormat::Sysusers,
        other => {
            let message =
                format!("format: {} is not passwd, group, sysusers or json", Quoted(other));
            return Err(Reason::Invalid.because(message).into());
        }
    };
    let query = ExportIdentities { format, include_retired: context.flag("include_retired")? };
    context.read(query, |_, text| Content::text(text)).await
}

async fn put_pool(
    context: RequestContext,
    PathParams(name): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    context.allow_only(&[])?;
    context.write(json::decode::<PoolBody>(&body)?.named(name)).await
}

async fn delete_pool(context: RequestContext, PathParams(name): PathParams<String>) -> Reply {
    context.allow_only(&[])?;
    context.write(DeletePoolRequest { name }).await
}

async fn list_pools(context: RequestContext) -> Reply {
    context.narrow_only_by(&[])?;
    context.read(ListPools, |style, pools| style.json(&pools)).await
}

async fn resume_pool(
    context: RequestContext,
    PathParams(name): PathParams<String>,
    Payload(body): Payload,
) -> Reply {
    context.allow_only(&[])?;
    context.write(json::decode::<ResumeBody>(&body)?.named(name)).await
}

/// The body is passwd lines. A dry run reports its conflicts in a 200, and a real one in a 409.
async fn import_identities(context: RequestContext, Payload(body): Payload) -> Reply {
    context.allow_only(&["dry_run", "force"])?;
    let mut gathered = Gathered::default();
    gathered.add("line", &body);
    let dry_run = context.flag("dry_run")?;
    let force = context.flag("force")?;
    let request = ImportIdentitiesRequest { accounts: gathered.finish()?, dry_run, force };
    let report = context.pipeline().writes.write(context.call.clone(), request).await?;
    if !dry_run && !report.conflicts.is_empty() {
        return Err(Reason::Conflict.because(report.conflicts.join("\n")).into());
    }
    Ok(context.style.json(&report).into_response())
}
