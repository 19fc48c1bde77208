//! Identities and pools.

use muster_fsm::{ExportIdentities, GetIdentity, ListIdentities, ListPools};
use muster_proto::Quoted;
use muster_proto::passwd::Gathered;
use muster_proto::v1::{AccountFormat, ImportIdentitiesRequest, Reason, RetireIdentityRequest};

use super::ask::{Ask, Named, Payload};
use super::reply::{Content, Reply};
use crate::json::{self, IdentityBody, PoolBody, ResumeBody};

pub(super) async fn ensure_identity(
    ask: Ask,
    Named(name): Named<String>,
    Payload(body): Payload,
) -> Reply {
    ask.allow_only(&[])?;
    ask.write(json::decode::<IdentityBody>(&body)?.named(name)).await
}

pub(super) async fn retire_identity(ask: Ask, Named(name): Named<String>) -> Reply {
    ask.allow_only(&[])?;
    ask.write(RetireIdentityRequest { name }).await
}

pub(super) async fn get_identity(ask: Ask, Named(name): Named<String>) -> Reply {
    ask.read(GetIdentity { name }, |style, found| style.json_or(found, "identity not found")).await
}

pub(super) async fn list_identities(ask: Ask) -> Reply {
    let format = match ask.text("format").as_str() {
        "" | "json" => return ask.read(ListIdentities, |style, all| style.json(&all)).await,
        "passwd" => AccountFormat::Passwd,
        "group" => AccountFormat::Group,
        "sysusers" => AccountFormat::Sysusers,
        other => {
            let message =
                format!("format: {} is not passwd, group, sysusers or json", Quoted(other));
            return Err(Reason::Invalid.because(message).into());
        }
    };
    let query = ExportIdentities { format, include_retired: ask.flag("include_retired")? };
    ask.read(query, |_, text| Content::text(text)).await
}

pub(super) async fn put_pool(
    ask: Ask,
    Named(name): Named<String>,
    Payload(body): Payload,
) -> Reply {
    ask.allow_only(&[])?;
    ask.write(json::decode::<PoolBody>(&body)?.named(name)).await
}

pub(super) async fn list_pools(ask: Ask) -> Reply {
    ask.read(ListPools, |style, pools| style.json(&pools)).await
}

pub(super) async fn resume_pool(
    ask: Ask,
    Named(name): Named<String>,
    Payload(body): Payload,
) -> Reply {
    ask.allow_only(&[])?;
    ask.write(json::decode::<ResumeBody>(&body)?.named(name)).await
}

/// The body is passwd lines. A dry run reports its conflicts in a 200, and a real one in a 409.
pub(super) async fn import_identities(ask: Ask, Payload(body): Payload) -> Reply {
    ask.allow_only(&["dry_run", "force"])?;
    let mut gathered = Gathered::default();
    gathered.add("line", &body);
    let (dry_run, force) = (ask.flag("dry_run")?, ask.flag("force")?);
    let request = ImportIdentitiesRequest { accounts: gathered.finish()?, dry_run, force };
    let report = ask.api.pipeline.write(ask.call, request).await?;
    if !dry_run && !report.conflicts.is_empty() {
        return Err(Reason::Conflict.because(report.conflicts.join("\n")).into());
    }
    Ok(ask.style.json(&report).into_response())
}
