//! Identities and pools.

use muster_fsm::{ExportIdentities, GetIdentity, ListIdentities, ListPools};
use muster_proto::Quoted;
use muster_proto::passwd::Gathered;
use muster_proto::v1::*;

use super::context::{PathParams, Payload, RequestContext};
use super::reply::{Content, Reply};
use super::route::{Media, Route};
use crate::json::{self, IdentityBody, PoolBody, ResumeBody};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::read("/v1/identities", list_identities)
            .does("List the identities, or export them as an account file")
            .with(&["format", "include_retired"])
            .gives::<Vec<Identity>>()
            .or_text(),
        Route::write("/v1/identities/import", import_identities)
            .does("Adopt the accounts of passwd lines")
            .with(&["dry_run", "force"])
            .takes_raw(Media::Text)
            .gives::<ImportIdentitiesResponse>(),
        Route::read("/v1/identity/{name}", get_identity)
            .does("Get an identity")
            .gives::<Identity>(),
        Route::write("/v1/identity/{name}", ensure_identity)
            .does("Give a name its number, or get the one that it has")
            .takes::<IdentityBody>()
            .gives::<EnsureIdentityResponse>(),
        Route::delete("/v1/identity/{name}", retire_identity)
            .does("Retire an identity, whose number stays its own"),
        Route::read("/v1/pools", list_pools).does("List the pools").gives::<Vec<Pool>>(),
        Route::write("/v1/pool/{name}", put_pool)
            .does("Store a pool, with all of its ranges")
            .takes::<PoolBody>()
            .gives::<Pool>(),
        Route::delete("/v1/pool/{name}", delete_pool)
            .does("Delete a pool that has never issued a number"),
        Route::write("/v1/pool/{name}/resume", resume_pool)
            .does("Lift the fence that a restore put up")
            .takes::<ResumeBody>()
            .gives::<Pool>(),
    ]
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
