//! Whether the other servers can call the leader.
//!
//! Raft needs only the leader's own calls, so a firewall that drops connections to its port deposes
//! nobody. Yet no follower can then forward a write or a heartbeat, or confirm a read. The leader
//! therefore asks the voters to call it back.
//!
//! # Invariants
//!
//! - While the leader is [callable](Callers::Majority), every majority holds a server that can call it.
//!   A host that reaches any majority can then reach the leader.
//! - The leader hands over only if the voters that answer it can elect another without its vote,
//!   for which they could not ask.

use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use crate::cluster::changes::hand_over;
use crate::peer::Lane;
use crate::peer::wire::{CallBackRequest, CallBackResponse};
use crate::{Member, Replica, ServerId};

const INTERVAL: Duration = Duration::from_secs(1);
/// Longer than a voter waits for its own call.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// How many of the voters can call the leader, itself included.
#[derive(PartialEq)]
enum Callers {
    Majority,
    /// Too few, while the voters that answered are a majority without the leader.
    Minority,
    /// Too few, and too few answered to elect another leader.
    Unknown,
}

/// On the leader: asks the voters to call it, and returns whether a majority has got through.
pub async fn is_callable(replica: &Replica) -> bool {
    count_callers(replica).await == Callers::Majority
}

/// Hands the leadership to another server when too few can call this one, twice in a row.
pub(crate) async fn keep_from_leading_when_uncallable(replica: &Replica) -> Infallible {
    let is_uncallable =
        async || replica.view().is_leader() && count_callers(replica).await == Callers::Minority;
    loop {
        sleep(INTERVAL).await;
        if is_uncallable().await && is_uncallable().await {
            tracing::warn!(
                "most voters cannot call this server at {}, so it gives up the leadership; \
                 check its firewall and --advertise-addr",
                replica.profile().address
            );
            // A handover that fails is tried again after the next count.
            let _ = hand_over(replica, None).await;
        }
    }
}

async fn count_callers(replica: &Replica) -> Callers {
    let view = replica.view();
    let voters = || view.members.iter().filter(|member| member.voter);
    let majority = voters().count() / 2 + 1;
    let others = voters().filter(|voter| voter.id != view.me);
    let mut answers: FuturesUnordered<_> =
        others.map(|voter| timeout(ANSWER_TIMEOUT, ask(replica, voter))).collect();
    let mut callers = 1;
    let mut answered = 0;
    while callers < majority {
        match answers.next().await {
            Some(Ok(Ok(has_got_through))) => {
                callers += usize::from(has_got_through);
                answered += 1;
            }
            Some(_silent) => {}
            None if answered >= majority => return Callers::Minority,
            None => return Callers::Unknown,
        }
    }
    Callers::Majority
}

async fn ask(replica: &Replica, voter: &Member) -> Result<bool, Status> {
    let (mut client, to) =
        replica.links.server(voter.id.0, &voter.profile.address, Lane::Control)?;
    match client.call_back(CallBackRequest { to: Some(to), leader_id: replica.identity.id }).await {
        Ok(answer) => Ok(answer.into_inner().has_got_through),
        // A server of release 0.1.0 cannot say, and must not keep dead nodes from expiring.
        Err(status) if status.code() == Code::Unimplemented => Ok(true),
        Err(status) => Err(status),
    }
}

/// On a voter: calls the leader. A firewall may let an old connection go on and refuse a new one, so
/// the connection for forwarded requests must not have failed either.
pub(crate) async fn answer(replica: &Replica, leader_id: u64) -> Result<CallBackResponse, Status> {
    let view = replica.view();
    let leader = view.member(ServerId(leader_id));
    let leader = leader.ok_or_else(|| Status::unavailable("that server is not yet known here"))?;
    let has_got_through = !replica.links.has_failed_to_forward_in(view.term)
        && replica.status_of(leader).await.is_some();
    Ok(CallBackResponse { has_got_through })
}
