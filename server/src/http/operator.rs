//! Changing members, and backups.

use axum::body::{Body, HttpBody};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use muster_proto::limits::BACKUP_BYTES;
use muster_proto::v1::{Reason, RemoveServerRequest, TransferLeadershipRequest};
use muster_proto::{Error, Quoted};

use super::ask::Ask;
use super::reply::{Reply, with_meta};

/// The server that `id` or, as Nomad allows, `address` names. Empty if neither is given.
fn server_id(ask: &Ask) -> Result<String, Error> {
    ask.api.pipeline.admit(&ask.call)?;
    let (id, address, view) = (ask.text("id"), ask.text("address"), ask.api.pipeline.view());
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

pub(super) async fn remove_peer(ask: Ask) -> Reply {
    let id = Some(server_id(&ask)?).filter(|id| !id.is_empty());
    let request =
        RemoveServerRequest { id: id.ok_or_else(|| Reason::Invalid.because("id: is required"))? };
    Ok(ask.style.json(&ask.api.pipeline.remove_server(ask.call, request).await?).into_response())
}

pub(super) async fn transfer_leadership(ask: Ask) -> Reply {
    let request = TransferLeadershipRequest { id: server_id(&ask)? };
    Ok(ask
        .style
        .json(&ask.api.pipeline.transfer_leadership(ask.call, request).await?)
        .into_response())
}

pub(super) async fn save(ask: Ask) -> Reply {
    let (meta, pieces) = ask.api.pipeline.save_backup(&ask.call, ask.wait()?).await?;
    let response = ([(CONTENT_TYPE, "application/octet-stream")], Body::from_stream(pieces));
    Ok(with_meta(response.into_response(), meta))
}

pub(super) async fn restore(ask: Ask, body: Body) -> Reply {
    ask.allow_only(&[])?;
    if body.size_hint().lower() > BACKUP_BYTES {
        return Err(Reason::TooLarge
            .because(format!("the backup is larger than {BACKUP_BYTES} bytes"))
            .into());
    }
    let restored = ask.api.pipeline.restore_backup(ask.call, body.into_data_stream()).await?;
    Ok(ask.style.json(&restored).into_response())
}
