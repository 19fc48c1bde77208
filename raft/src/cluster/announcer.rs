//! Keeps the cluster's record of this server true.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::join_all;

use super::formation::find_cluster;
use super::{admission, join_addresses};
use crate::peer::Lane;
use crate::peer::wire::AnnounceRequest;
use crate::peer::wire::announce_response::Verdict;
use crate::storage::Stage;
use crate::{Application, Error, Replica};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const ANNOUNCE_TIMEOUT: Duration = Duration::from_secs(3);

/// Returns only if the cluster turns this server away or the disk fails.
pub(crate) async fn run(
    replica: &Replica,
    application: &impl Application,
) -> Result<Infallible, Error> {
    let identity = &replica.identity;
    let met = find_cluster(replica).await?;
    let mut named_leader = None;
    loop {
        let view = replica.view();
        let is_on_record = view.member(view.me).is_some_and(|me| me.profile == identity.profile);
        // Silence from the leader may mean that this server has been removed, or has moved.
        if !is_on_record || view.leader.is_none() || identity.stage() == Stage::New {
            let verdicts = if view.is_leader() {
                // The others would refer a leader that has moved to its own old address.
                vec![announce_to_self(replica, application).await]
            } else {
                let mut addresses = known_addresses(replica).await;
                addresses.extend(met.iter().cloned().chain(named_leader.take()));
                join_all(addresses.into_iter().map(|at| announce(replica, at))).await
            };
            for verdict in verdicts {
                match verdict {
                    Some(Verdict::Admitted(_)) => identity.reach(Stage::Admitted).await?,
                    Some(Verdict::AskLeader(at)) if !at.is_empty() => named_leader = Some(at),
                    Some(Verdict::Deferred(reason)) => identity.set_obstacle(Some(reason)),
                    Some(Verdict::Refused(reason)) => return Err(Error::Refused(reason)),
                    Some(Verdict::AskLeader(_)) | None => {}
                }
            }
        } else {
            identity.set_obstacle(None);
            if identity.stage() < Stage::CaughtUp && replica.catch_up().await.is_ok() {
                identity.reach(Stage::CaughtUp).await?;
            }
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

async fn known_addresses(replica: &Replica) -> BTreeSet<String> {
    let names = join_addresses::resolve(replica).await;
    let joined = names.iter().flat_map(|name| &name.resolved).map(ToString::to_string);
    let view = replica.view();
    view.members.iter().map(|member| member.profile.address.clone()).chain(joined).collect()
}

fn announcement(replica: &Replica) -> Option<AnnounceRequest> {
    let identity = &replica.identity;
    Some(AnnounceRequest {
        cluster_id: identity.cluster_id()?,
        server_id: identity.id,
        profile: Some(identity.profile.clone().into()),
        was_admitted: identity.stage() >= Stage::Admitted,
    })
}

async fn announce(replica: &Replica, address: String) -> Option<Verdict> {
    let request = announcement(replica)?;
    let mut client = replica.links.address(address, Lane::Control).ok()?;
    let answer = tokio::time::timeout(ANNOUNCE_TIMEOUT, client.announce(request)).await;
    answer.ok()?.ok()?.into_inner().verdict
}

async fn announce_to_self(replica: &Replica, application: &impl Application) -> Option<Verdict> {
    Some(admission::decide(replica, application, announcement(replica)?).await)
}
