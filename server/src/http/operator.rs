//! Changing members, and backups.

use axum::body::{Body, HttpBody};
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_TYPE, USER_AGENT};
use axum::response::IntoResponse;
use muster_proto::limits::BACKUP_BYTES;
use muster_proto::v1::{
    Reason, RemoveServerRequest, RestoreBackupResponse, TransferLeadershipRequest,
};
use muster_proto::{Error, Quoted};

use super::context::RequestContext;
use super::reply::{Reply, with_meta};
use super::route::{Media, Route};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::delete("/v1/operator/raft/peer", remove_peer)
            .does("Remove a server")
            .with(&["id", "address"]),
        Route::write("/v1/operator/raft/transfer-leadership", transfer_leadership)
            .does("Move the leadership")
            .with(&["id", "address"]),
        Route::read("/v1/operator/snapshot", save).does("Save a backup").gives_raw(Media::Binary),
        Route::write("/v1/operator/snapshot", restore)
            .does("Restore a backup")
            .takes_raw(Media::Binary)
            .gives::<RestoreBackupResponse>(),
    ]
}

/// The server that `id` or, as Nomad allows, `address` names. Empty if neither is given.
fn server_id(context: &RequestContext) -> Result<String, Error> {
    context.pipeline().authorizer.admit(&context.call)?;
    let id = context.text("id");
    let address = context.text("address");
    let view = context.pipeline().cluster.view();
    let there: Vec<_> =
        view.members.iter().filter(|member| member.profile.address == address).collect();
    match there[..] {
        _ if !id.is_empty() || address.is_empty() => Ok(id),
        [member] => Ok(member.id.to_string()),
        [] => {
            Err(Reason::NotFound.because(format!("no member has the address {}", Quoted(&address))))
        }
        _ => Err(Reason::Conflict.because("two members have that address; give the id")),
    }
}

async fn remove_peer(context: RequestContext) -> Reply {
    let id = Some(server_id(&context)?).filter(|id| !id.is_empty());
    let request =
        RemoveServerRequest { id: id.ok_or_else(|| Reason::Invalid.because("id: is required"))? };
    Ok(context
        .style
        .json(&context.pipeline().writes.remove_server(context.call.clone(), request).await?)
        .into_response())
}

async fn transfer_leadership(context: RequestContext) -> Reply {
    let request = TransferLeadershipRequest { id: server_id(&context)? };
    Ok(context
        .style
        .json(&context.pipeline().writes.transfer_leadership(context.call.clone(), request).await?)
        .into_response())
}

/// `nomad operator snapshot save` reads the whole file, fails on its format and deletes it. Only Go's
/// default user agent tells it from a script.
async fn save(context: RequestContext, headers: HeaderMap) -> Reply {
    let agent = headers.get(USER_AGENT).map_or(&[][..], |agent| agent.as_bytes());
    let will_be_kept = !agent.starts_with(b"Go-http-client/");
    let (meta, pieces) =
        context.pipeline().backups.save(&context.call, context.wait()?, will_be_kept).await?;
    let response = ([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(pieces));
    Ok(with_meta(response.into_response(), meta))
}

async fn restore(context: RequestContext, body: Body) -> Reply {
    context.allow_only(&[])?;
    if body.size_hint().lower() > BACKUP_BYTES {
        return Err(Reason::TooLarge
            .because(format!("the backup is larger than {BACKUP_BYTES} bytes"))
            .into());
    }
    let restored =
        context.pipeline().backups.restore(context.call.clone(), body.into_data_stream()).await?;
    Ok(context.style.json(&restored).into_response())
}
