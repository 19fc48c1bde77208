//! The cluster as this server sees it. None of this needs a leader to answer.

use std::sync::Arc;
use std::time::Duration;

use muster_fsm::{Rights, Subject, Verb};
use muster_proto::v1::{CheckHealthResponse, ClusterStatus, Reason, Server};
use muster_proto::{Error, message};
use muster_raft::{MemberHealth, Survey};
use prost::Message;

use super::authorizer::Authorizer;
use super::gate::pending_version;
use super::regions::RegionStatuses;
use crate::call::Call;
use crate::cluster::{Cluster, stopping};
use crate::config::Labels;
use crate::wire::forward::Notice;

const HEALTH_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) fn may_see_status(rights: &Rights) -> bool {
    rights.may(Verb::Read, Subject::Agent) || rights.may(Verb::Read, Subject::Operator)
}

/// Release 0.1.0 does not tell its time of day.
fn time_of(member: &MemberHealth) -> Option<u64> {
    member.status.map(|status| status.unix_ms).filter(|&ms| ms > 0)
}

/// The median, which one wrong clock among three does not move.
fn time_of_most(survey: &Survey) -> u64 {
    let mut times: Vec<u64> = survey.members.iter().filter_map(time_of).collect();
    times.sort_unstable();
    times.get(times.len() / 2).copied().unwrap_or(0)
}

pub(crate) struct Status {
    pub(super) cluster: Arc<Cluster>,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) regions: RegionStatuses,
    pub(super) heartbeat_ttl: Duration,
}

impl Status {
    pub(crate) async fn get(
        &self,
        call: &Call,
        own_region_only: bool,
    ) -> Result<ClusterStatus, Error> {
        let mut status = self.survey(call, "GetStatus", may_see_status).await?;
        status.regions = self.regions.get(call, own_region_only).await;
        Ok(status)
    }

    /// Whether the members allow a version that the cluster has yet to reach.
    pub(crate) fn is_version_pending(&self) -> bool {
        pending_version(&self.cluster).is_some()
    }

    /// The status of this region's servers, as they give it now.
    pub(crate) async fn survey(
        &self,
        call: &Call,
        operation: &'static str,
        is_allowed: fn(&Rights) -> bool,
    ) -> Result<ClusterStatus, Error> {
        self.authorizer.permit(call, operation, is_allowed).await?;
        let view = self.cluster.view();
        let survey = self.cluster.survey().await;
        let statuses = survey.members.iter().filter_map(|health| health.status);
        let furthest = statuses.map(|status| status.applied_entries).max().unwrap_or(0);
        let time_ms = time_of_most(&survey);
        let servers = survey.members.iter().map(|health| {
            let member = &health.member;
            let status = health.status;
            let notice = Notice::decode(&*health.notice).unwrap_or_default();
            message!(Server {
                id: member.id.to_string(),
                name: member.profile.name.clone(),
                rpc_address: member.profile.address.clone(),
                datacenter: member.profile.datacenter().to_owned(),
                version: member.profile.version().to_string(),
                voter: member.voter,
                leader: view.leader_id() == Some(member.id),
                lag: status.map(|status| furthest - status.applied_entries),
                diverged: status.is_some_and(|status| status.has_diverged),
                problem: health.problem.unwrap_or_default().to_owned(),
                term: status.map_or(0, |status| status.term),
                log_entries: status.map_or(0, |status| status.applied_entries),
                last_contact_ms: health.last_contact.as_millis() as u64,
                stable_ms: health.stable_for.as_millis() as u64,
                clock_ahead_ms: time_of(health).map_or(0, |own| own.wrapping_sub(time_ms) as i64),
                certificate_expiry_ms: notice.certificate_expiry_ms,
                authority_expiry_ms: notice.authority_expiry_ms,
                last_backup_ms: notice.last_backup_ms,
                backup_interval_ms: notice.backup_interval_ms,
                backup_error: notice.backup_error,
                dns_problem: notice.dns_problem,
            })
        });
        let leader =
            survey.members.iter().find(|health| view.leader_id() == Some(health.member.id));
        let notice =
            leader.and_then(|leader| Notice::decode(&*leader.notice).ok()).unwrap_or_default();
        let state = self.cluster.state();
        Ok(message!(ClusterStatus {
            cluster_id: self.cluster.id_text(),
            region: self.cluster.profile().region().to_owned(),
            cluster_version: state.version().to_string(),
            term: view.term,
            index: state.index(),
            answered_by: self.cluster.profile().name.clone(),
            servers: servers.collect(),
            obstacle: self.cluster.obstacle().unwrap_or_default(),
            awaiting_restore: state.awaits_restore(),
            log_entries: self.cluster.applied_entries(),
            silent_nodes_held: notice.held_nodes,
            hold_left_ms: notice.hold_left_ms,
            time_ms,
            failure_tolerance: Some(survey.failure_tolerance()),
            heartbeat_ttl_ms: self.heartbeat_ttl.as_millis() as u64,
        }))
    }

    /// A healthy server counts towards the quorum and takes any request that the members'
    /// versions allow, so a rolling upgrade may move on to the next.
    pub(crate) async fn check_health(&self, call: &Call) -> Result<CheckHealthResponse, Error> {
        self.cluster.check_addressee(call)?;
        self.cluster.check_not_diverged()?;
        if self.cluster.is_stopping() {
            return Err(stopping());
        }
        if self.cluster.view().leader.is_none() {
            return Err(self.cluster.no_leader());
        }
        let has_caught_up = self.cluster.catches_up_within(HEALTH_TIMEOUT).await;
        let view = self.cluster.view();
        let is_voter = view
            .member(view.me)
            .is_some_and(|me| me.voter && me.profile == *self.cluster.profile());
        let problem = if !has_caught_up {
            "this server has not caught up with the leader"
        } else if !is_voter || !self.cluster.has_caught_up() {
            "this server is still joining the cluster"
        } else if pending_version(&self.cluster).is_some() {
            "the cluster version is being raised"
        } else {
            return Ok(message!(CheckHealthResponse {
                cluster_id: self.cluster.id_text(),
                term: view.term,
                heartbeat_ttl_ms: self.heartbeat_ttl.as_millis() as u64,
                rpc_addresses: view
                    .members
                    .iter()
                    .map(|member| member.profile.address.clone())
                    .collect(),
            }));
        };
        Err(Reason::NotApplied.because(self.cluster.obstacle().unwrap_or(problem.into())))
    }
}
