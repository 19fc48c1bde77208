//! The leader's answer to a server that announces itself.

use std::collections::{BTreeMap, BTreeSet};

use openraft::ChangeMembers;

use super::changes::LockedMembership;
use crate::peer::wire::AnnounceRequest;
use crate::peer::wire::announce_response::Verdict;
use crate::{Application, ChangeError, Member, Profile, Replica, ServerId};

const MAX_MEMBERS: usize = 15;

pub(crate) async fn decide(
    replica: &Replica,
    application: &impl Application,
    request: AnnounceRequest,
) -> Verdict {
    let profile = Profile::from(request.profile.unwrap_or_default());
    let applicant = Member { id: ServerId(request.server_id), profile, voter: false };
    replica.links.note_announcement(request.server_id, &applicant.profile.address);
    let verdict = match LockedMembership::lock(replica).await {
        Ok(membership) => {
            decide_as_leader(replica, membership, application, applicant, request.was_admitted)
                .await
        }
        Err(error) => Err(error),
    };
    verdict.unwrap_or_else(|_| {
        let leader = replica.view().leader.clone();
        Verdict::AskLeader(leader.map(|leader| leader.profile.address).unwrap_or_default())
    })
}

async fn decide_as_leader(
    replica: &Replica,
    membership: LockedMembership<'_>,
    application: &impl Application,
    applicant: Member,
    was_admitted: bool,
) -> Result<Verdict, ChangeError> {
    let Profile { name, address, .. } = &applicant.profile;
    let on_record = membership.members.iter().find(|member| member.id == applicant.id);
    if on_record.is_some_and(|member| member.profile == applicant.profile) {
        return Ok(Verdict::Admitted(true));
    }
    if on_record.is_none() && was_admitted {
        return Ok(Verdict::Refused(format!(
            "server {name:?} was removed from the cluster; \
             to join again, start it with an empty data directory"
        )));
    }
    if let Err(reason) = application.admit(&applicant.profile) {
        return Ok(Verdict::Refused(reason));
    }
    if on_record.is_none() && replica.config.bootstrap_expect == Some(1) {
        return Ok(Verdict::Deferred(format!(
            "server {:?} runs with --bootstrap-expect 1, and would found a second cluster if its \
             disk were wiped; restart it without that flag to let others join",
            replica.identity.profile.name
        )));
    }
    if !replica.answers(&applicant).await {
        return Ok(Verdict::Deferred(format!(
            "the leader cannot reach this server at {address}; check --advertise-addr"
        )));
    }
    let is_rename = on_record.is_some_and(|member| member.profile.name != *name);
    let mut abandoned = BTreeSet::new();
    for holder in membership.namesakes_of(&applicant).filter(|_| on_record.is_none() || is_rename) {
        if is_rename || replica.answers(holder).await {
            return Ok(Verdict::Refused(format!(
                "the name {name:?} belongs to the server at {}; choose another --name",
                holder.profile.address
            )));
        }
        if !holder.voter {
            abandoned.insert(holder.id.0);
        }
    }
    if on_record.is_none() && membership.members.len() - abandoned.len() >= MAX_MEMBERS {
        return Ok(Verdict::Deferred(format!("the cluster has {MAX_MEMBERS} members; remove one")));
    }
    let record = BTreeMap::from([(applicant.id.0, applicant.profile.clone())]);
    let steps = vec![ChangeMembers::RemoveNodes(abandoned), ChangeMembers::SetNodes(record)];
    membership.change(ChangeMembers::Batch(steps)).await?;
    tracing::info!(server = name, address, id = %applicant.id, "recorded a server");
    Ok(Verdict::Admitted(true))
}
