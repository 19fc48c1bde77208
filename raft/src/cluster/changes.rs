//! What the leader does to its members: promote, replace and remove.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use futures::future::join_all;
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::Precondition;
use tokio::sync::MutexGuard;
use tokio::time::timeout;

use super::handover::hand_over;
use crate::proposer::COMMIT_TIMEOUT;
use crate::types::LogId;
use crate::view::members_of;
use crate::{Application, ChangeError, Member, NoLeader, Profile, Replica, ServerId, WriteError};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The committed members, and the sole right to change them.
pub(super) struct LockedMembership<'a> {
    replica: &'a Replica,
    pub(super) members: Vec<Member>,
    position: Option<LogId>,
    _guard: MutexGuard<'a, ()>,
}

impl<'a> LockedMembership<'a> {
    /// Succeeds only on a leader that a majority has just confirmed. If a change was left half
    /// done, it finishes that and fails.
    pub(super) async fn lock(replica: &'a Replica) -> Result<Self, ChangeError> {
        if !replica.view().is_leader() {
            return Err(NoLeader.into());
        }
        let guard = timeout(COMMIT_TIMEOUT, replica.membership_lock.lock()).await;
        let _guard = guard.map_err(|_| ChangeError::Write(WriteError::Busy))?;
        replica.catch_up().await?;
        let read = replica.raft.with_raft_state(|state| {
            let latest = state.membership_state.effective();
            let is_committed = latest == state.membership_state.committed();
            if state.server_state.is_leader() && is_committed {
                Ok(latest.clone())
            } else {
                Err(NoLeader)
            }
        });
        let stored = read.await.map_err(|_| NoLeader)??;
        let membership =
            Self { replica, members: members_of(&stored), position: *stored.log_id(), _guard };
        // A change of voters takes two entries, and a leader can die between them.
        if stored.get_joint_config().len() > 1 {
            let _ = membership.change(ChangeMembers::AddVoterIds(BTreeSet::new())).await;
            return Err(NoLeader.into());
        }
        Ok(membership)
    }

    pub(super) fn namesakes_of(&self, member: &Member) -> impl Iterator<Item = &Member> {
        let others = self.members.iter().filter(|other| other.id != member.id);
        others.filter(|other| other.profile.name == member.profile.name)
    }

    fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.voter)
    }

    /// A voter that the change drops leaves the cluster altogether.
    pub(super) async fn change(
        &self,
        change: ChangeMembers<u64, Profile>,
    ) -> Result<(), ChangeError> {
        let unchanged =
            [Precondition::LastMembershipLogId { last_membership_log_id: self.position }];
        let changing = self.replica.raft.change_membership_if(change, false, unchanged);
        match timeout(COMMIT_TIMEOUT, changing).await {
            Ok(Ok(_)) => Ok(()),
            // Even a refusal may be of the second of two steps, which the next leader takes.
            failed => {
                tracing::warn!(?failed, "a change of members did not finish");
                Err(ChangeError::Write(WriteError::Unknown))
            }
        }
    }
}

pub(crate) async fn promote_learners(
    replica: &Replica,
    application: &impl Application,
) -> Infallible {
    loop {
        // A learner has caught up once it has applied what this server had one interval ago.
        let target = replica.applied_entries();
        tokio::time::sleep(POLL_INTERVAL).await;
        let view = replica.view();
        if !view.is_leader() {
            continue;
        }
        // Any failure is tried again on the next pass.
        let stored = replica.raft.server_metrics().borrow_watched().membership_config.clone();
        if stored.get_joint_config().len() > 1 {
            let _ = LockedMembership::lock(replica).await;
            continue;
        }
        for learner in view.members.iter().filter(|member| !member.voter) {
            let status = replica.status_of(learner).await;
            let is_ready = status.is_some_and(|status| status.applied_entries >= target);
            if is_ready && application.admit(&learner.profile).is_ok() {
                let _ = promote(replica, learner).await;
            }
        }
    }
}

/// A learner that bears a silent voter's name takes its place, in one change.
async fn promote(replica: &Replica, learner: &Member) -> Result<(), ChangeError> {
    let membership = LockedMembership::lock(replica).await?;
    if !membership.members.contains(learner) {
        return Ok(());
    }
    let mut voters: BTreeSet<u64> = membership.voters().map(|voter| voter.id.0).collect();
    for holder in membership.namesakes_of(learner) {
        if replica.answers(holder).await {
            tracing::warn!(
                server = learner.profile.name,
                "the name's holder is back; dropping the newcomer"
            );
            return membership.change(ChangeMembers::RemoveNodes([learner.id.0].into())).await;
        }
        voters.remove(&holder.id.0);
    }
    voters.insert(learner.id.0);
    membership.change(ChangeMembers::ReplaceAllVoters(voters)).await?;
    tracing::info!(server = learner.profile.name, "promoted to voter");
    Ok(())
}

/// On the leader: removes a member, unless that would lose the quorum.
pub async fn remove_member(replica: &Replica, id: ServerId) -> Result<(), ChangeError> {
    let membership = LockedMembership::lock(replica).await?;
    let member = membership.members.iter().find(|m| m.id == id).ok_or(ChangeError::NoSuchServer)?;
    let name = &member.profile.name;
    if member.voter {
        let rest: Vec<&Member> = membership.voters().filter(|voter| voter.id != id).collect();
        let answers = join_all(rest.iter().map(|voter| replica.answers(voter))).await;
        let left = rest.len();
        let alive = answers.into_iter().filter(|&has_answered| has_answered).count();
        if alive <= left / 2 {
            return Err(ChangeError::Unsafe(format!(
                "removing server {name:?} would lose the quorum: {alive} of the {left} other \
                 voters answer; start or remove the silent ones first, or add a server"
            )));
        }
        if id.0 == replica.identity.id {
            // The next leader does it, and the cluster is never without one.
            let _ = hand_over(replica, None).await;
            return Err(NoLeader.into());
        }
        membership.change(ChangeMembers::RemoveVoters([id.0].into())).await?;
    } else {
        membership.change(ChangeMembers::RemoveNodes([id.0].into())).await?;
    }
    tracing::info!(server = name, %id, "removed a server");
    Ok(())
}
