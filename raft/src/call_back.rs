//! Whether the other servers can call this one.
//!
//! Raft needs only the leader's own calls, so a firewall that drops connections to its port deposes
//! nobody. Yet no follower can then forward a write or a heartbeat, or confirm a read. The leader
//! therefore asks the voters to call it back. So does a voter before it takes over from such a leader.
//!
//! # Invariants
//!
//! - While the leader [`is_callable`], every majority holds a server that can call it. A host that
//!   reaches any majority can then reach the leader.
//! - A server of release 0.1.0 cannot say whether it gets through. It counts as a caller unless
//!   another voter has failed, so that it does not keep dead nodes from expiring.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::peer::Lane;
use crate::peer::wire::{CallBackRequest, CallBackResponse};
use crate::{Member, Replica, ServerId};

/// Longer than a voter waits for its own call.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// What became of the request to one voter.
enum CallBack {
    GotThrough,
    Failed,
    /// The voter runs release 0.1.0.
    NotUnderstood,
    Silent,
}

/// Asks the voters to call this server, and returns whether a majority has got through.
pub async fn is_callable(replica: &Replica) -> bool {
    is_callable_without(replica, None).await
}

/// As [`is_callable`], but `absent` is not asked, and counts against the majority.
pub(crate) async fn is_callable_without(replica: &Replica, absent: Option<ServerId>) -> bool {
    let view = replica.view();
    let voters = || view.members.iter().filter(|member| member.voter);
    let majority = voters().count() / 2 + 1;
    let others = voters().filter(|voter| voter.id != view.me && Some(voter.id) != absent);
    let mut answers: FuturesUnordered<_> = others.map(|voter| ask(replica, voter)).collect();
    let mut callers = 1;
    let mut unknown = 0;
    let mut has_failure = false;
    while callers < majority {
        match answers.next().await {
            Some(CallBack::GotThrough) => callers += 1,
            Some(CallBack::Failed) => has_failure = true,
            Some(CallBack::NotUnderstood) => unknown += 1,
            Some(CallBack::Silent) => {}
            None => return !has_failure && callers + unknown >= majority,
        }
    }
    true
}

async fn ask(replica: &Replica, voter: &Member) -> CallBack {
    let link = replica.links.server(voter.id.0, &voter.profile.address, Lane::Control);
    let Ok((mut client, to)) = link else { return CallBack::Silent };
    let request = CallBackRequest {
        to: Some(to),
        asker_id: replica.identity.id,
        asker_address: replica.identity.profile.address.clone(),
    };
    match timeout(ANSWER_TIMEOUT, client.call_back(request)).await {
        Ok(Ok(answer)) if answer.get_ref().has_got_through => CallBack::GotThrough,
        Ok(Ok(_)) => CallBack::Failed,
        Ok(Err(status)) if status.code() == Code::Unimplemented => CallBack::NotUnderstood,
        Ok(Err(_)) | Err(_) => CallBack::Silent,
    }
}

/// On a voter: calls the server that asks.
///
/// A firewall may let an old connection go on and refuse a new one. So the connection for forwarded
/// requests is tried too, if it has failed or is yet to be used. It is not tried otherwise, since it
/// waits behind the leader's callers.
pub(crate) async fn answer(
    replica: &Replica,
    request: CallBackRequest,
) -> Result<CallBackResponse, Status> {
    // The leader may be unable to tell this server of the asker's move, if this server has moved too.
    replica.links.note_announcement(request.asker_id, &request.asker_address);
    let view = replica.view();
    let asker = view.member(ServerId(request.asker_id));
    let asker = asker.ok_or_else(|| Status::unavailable("that server is not yet known here"))?;
    let links = &replica.links;
    let forwarding = async {
        let is_leader = view.leader_id() == Some(asker.id);
        if is_leader && !links.has_failed_to_forward() {
            return true;
        }
        let has_connected = links.describe_member(asker, Lane::Forward).await.is_some();
        if is_leader {
            links.note_forward(has_connected);
        }
        has_connected
    };
    let (status, can_forward) = tokio::join!(replica.status_of(asker), forwarding);
    Ok(CallBackResponse { has_got_through: status.is_some() && can_forward })
}
