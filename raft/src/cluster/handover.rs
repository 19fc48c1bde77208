//! Passing the leadership to another server, and choosing that server.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesOrdered;
use openraft::Instant as _;
use openraft::async_runtime::WatchReceiver;
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::peer::Lane;
use crate::peer::wire::CanSucceedRequest;
use crate::{ChangeError, Member, NoLeader, Replica, ServerId, WriteError, call_back};

const HANDOVER_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than a voter waits for the others to call it.
const CANDIDATE_TIMEOUT: Duration =
    call_back::ANSWER_TIMEOUT.saturating_add(Duration::from_secs(1));

/// On the leader: hands over to `wanted`, or else to the voter that is furthest along. Returns the
/// new leader.
pub async fn hand_over(replica: &Replica, wanted: Option<ServerId>) -> Result<Member, ChangeError> {
    let view = replica.view();
    if !view.is_leader() {
        return Err(NoLeader.into());
    }
    let successor = match wanted {
        Some(id) => view.member(id).ok_or(ChangeError::NoSuchServer)?.clone(),
        None => furthest_voter(replica)
            .await
            .ok_or_else(|| ChangeError::Unsafe("no other voter is in touch to take over".into()))?,
    };
    if successor.id == view.me {
        return Ok(successor);
    }
    // Handing over to a server that cannot take over leaves no leader until a timeout.
    let name = &successor.profile.name;
    let Some(status) = replica.status_of(&successor).await.filter(|_| successor.voter) else {
        return Err(ChangeError::Unsafe(format!("server {name:?} is not a voter that answers")));
    };
    if status.has_diverged {
        return Err(ChangeError::Unsafe(format!("the state of server {name:?} has diverged")));
    }
    transfer_to(replica, &successor).await?;
    Ok(successor)
}

/// On the leader: has `successor` call an election, and waits for it to win.
pub(crate) async fn transfer_to(replica: &Replica, successor: &Member) -> Result<(), ChangeError> {
    replica.raft.trigger().transfer_leader(successor.id.0).await.map_err(|_| NoLeader)?;
    let mut views = replica.views.clone();
    let taken = views.wait_for(|view| view.leader_id() == Some(successor.id));
    match timeout(HANDOVER_TIMEOUT, taken).await {
        Ok(Ok(_)) => Ok(()),
        _ => Err(ChangeError::Write(WriteError::Unknown)),
    }
}

/// On the leader: the other voters that it has heard from within `span`, the one that is furthest along first.
fn voters_in_touch(replica: &Replica, span: Duration) -> Vec<Member> {
    let metrics = replica.raft.data_metrics().borrow_watched().clone();
    let matched = metrics.replication.unwrap_or_default();
    let heard = metrics.heartbeat.unwrap_or_default();
    let is_in_touch = |id| {
        let last = heard.get(&id).copied().flatten();
        last.is_some_and(|at| at.into_inner().elapsed() < span)
    };
    let view = replica.view();
    let others = view.members.iter().filter(|m| m.voter && m.id != view.me && is_in_touch(m.id.0));
    let mut voters: Vec<Member> = others.cloned().collect();
    voters.sort_by_key(|member| (matched.get(&member.id.0), heard.get(&member.id.0)));
    voters.reverse();
    voters
}

async fn furthest_voter(replica: &Replica) -> Option<Member> {
    for candidate in voters_in_touch(replica, replica.config.election_timeout) {
        if replica.status_of(&candidate).await.is_some_and(|status| !status.has_diverged) {
            return Some(candidate);
        }
    }
    None
}

/// What a successor must do better than the leader.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demands {
    pub(crate) min_entries: u64,
    pub(crate) must_be_near: bool,
}

/// On a leader that may be unable to vote: finds a voter that meets `demands`, and that a majority can
/// call without this server. Such a voter wins its election, and has no cause to hand back.
pub(crate) async fn independent_successor(replica: &Replica, demands: Demands) -> Option<Member> {
    let candidates = voters_in_touch(replica, replica.contact.max_silence);
    let voters = replica.view().members.iter().filter(|member| member.voter).count();
    let are_majority = candidates.len() > voters / 2;
    let is_fit = async |candidate: &Member| match ask(replica, candidate, demands).await {
        Ok(can_succeed) => can_succeed,
        // A server of release 0.1.0 tells no more than how far it has got.
        Err(status) if status.code() == Code::Unimplemented && are_majority => {
            let status = replica.status_of(candidate).await.filter(|_| !demands.must_be_near);
            status.is_some_and(|status| status.applied_entries >= demands.min_entries)
        }
        Err(_) => false,
    };
    // A candidate that has just fallen silent comes last, and so delays no other.
    let mut verdicts: FuturesOrdered<_> = candidates.iter().map(is_fit).collect();
    for candidate in &candidates {
        if verdicts.next().await? {
            return Some(candidate.clone());
        }
    }
    None
}

async fn ask(replica: &Replica, candidate: &Member, demands: Demands) -> Result<bool, Status> {
    let (mut client, to) =
        replica.links.server(candidate.id.0, &candidate.profile.address, Lane::Control)?;
    let Demands { min_entries, must_be_near } = demands;
    let leader_id = replica.identity.id;
    let request = CanSucceedRequest { to: Some(to), leader_id, min_entries, must_be_near };
    let answer = timeout(CANDIDATE_TIMEOUT, client.can_succeed(request)).await;
    Ok(answer.map_err(|_| Status::deadline_exceeded("no answer"))??.into_inner().can_succeed)
}

/// On a voter that the leader asks.
pub(crate) async fn can_succeed(replica: &Replica, request: CanSucceedRequest) -> bool {
    let is_callable = || call_back::is_callable_without(replica, Some(ServerId(request.leader_id)));
    if replica.has_diverged()
        || replica.applied_entries() < request.min_entries
        || !is_callable().await
    {
        return false;
    }
    // The first count has opened the connections. A count takes two round trips, and a heartbeat
    // may take a quarter of the election timeout.
    !request.must_be_near
        || timeout(replica.config.election_timeout / 2, is_callable()).await == Ok(true)
}
