//! The cluster as this server sees it. None of this needs a leader to answer.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use muster_fsm::{Rights, Subject, Verb};
use muster_proto::v1::{CheckHealthResponse, ClusterStatus, Reason, Server};
use muster_proto::{Error, message};
use muster_raft::{Profile, View};
use tokio::time::timeout;

use super::{Call, Pipeline, stopping};
use crate::config::Labels;

const HEALTH_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn may_see_status(rights: &Rights) -> bool {
    rights.may(Verb::Read, Subject::Agent) || rights.may(Verb::Read, Subject::Operator)
}

impl Pipeline {
    pub(crate) fn view(&self) -> Arc<View> {
        self.replica.view()
    }

    pub(crate) fn profile(&self) -> &Profile {
        self.replica.profile()
    }

    pub(crate) async fn status(
        &self,
        call: &Call,
        own_region_only: bool,
    ) -> Result<ClusterStatus, Error> {
        let mut status = self.survey(call, "GetStatus", may_see_status).await?;
        status.regions = self.status_of_regions(call, own_region_only).await;
        Ok(status)
    }

    /// Asks every member how far it has got, and waits up to a second for the silent ones.
    pub(crate) async fn survey(
        &self,
        call: &Call,
        operation: &'static str,
        rule: fn(&Rights) -> bool,
    ) -> Result<ClusterStatus, Error> {
        self.permit(call, operation, rule).await?;
        let view = self.replica.view();
        let asked = view.members.iter().map(|member| self.replica.standing_of(member));
        let standings = join_all(asked).await;
        let applied = standings.iter().flatten().map(|standing| standing.applied_entries);
        let furthest = applied.max().unwrap_or(0);
        let servers = view.members.iter().zip(standings).map(|(member, standing)| {
            message!(Server {
                id: member.id.to_string(),
                name: member.profile.name.clone(),
                rpc_address: member.profile.address.clone(),
                datacenter: member.profile.datacenter().to_owned(),
                version: member.profile.version().to_string(),
                voter: member.voter,
                leader: view.leader_id() == Some(member.id),
                lag: standing.map(|standing| furthest - standing.applied_entries),
                diverged: standing.is_some_and(|standing| standing.has_diverged),
            })
        });
        let state = self.store.state();
        Ok(message!(ClusterStatus {
            cluster_id: self.cluster_id(),
            region: self.profile().region().to_owned(),
            cluster_version: state.version().to_string(),
            term: view.term,
            index: state.index(),
            answered_by: self.profile().name.clone(),
            servers: servers.collect(),
            obstacle: self.replica.obstacle().unwrap_or_default(),
            awaiting_restore: state.awaits_restore(),
            log_entries: self.replica.applied_entries(),
            heartbeat_ttl_ms: self.liveness.heartbeat_ttl_ms(),
        }))
    }

    fn cluster_id(&self) -> String {
        self.replica.cluster_id().map(|id| format!("{id:016x}")).unwrap_or_default()
    }

    /// A healthy server counts towards the quorum and takes any request that the members'
    /// versions allow, so a rolling upgrade may move on to the next.
    pub(crate) async fn check_health(&self, call: &Call) -> Result<CheckHealthResponse, Error> {
        self.check_addressee(call)?;
        self.check_not_diverged()?;
        if self.stopping.is_cancelled() {
            return Err(stopping());
        }
        if self.replica.view().leader.is_none() {
            return Err(self.no_leader());
        }
        let has_caught_up = timeout(HEALTH_TIMEOUT, self.replica.catch_up()).await == Ok(Ok(()));
        let view = self.replica.view();
        let is_voter =
            view.member(view.me).is_some_and(|me| me.voter && me.profile == *self.profile());
        let problem = if !has_caught_up {
            "this server has not caught up with the leader"
        } else if !is_voter || !self.replica.has_caught_up() {
            "this server is still joining the cluster"
        } else if self.pending_version().is_some() {
            "the cluster version is being raised"
        } else {
            return Ok(message!(CheckHealthResponse {
                cluster_id: self.cluster_id(),
                term: view.term,
                heartbeat_ttl_ms: self.liveness.heartbeat_ttl_ms(),
                rpc_addresses: view
                    .members
                    .iter()
                    .map(|member| member.profile.address.clone())
                    .collect(),
            }));
        };
        Err(Reason::NotApplied.because(self.replica.obstacle().unwrap_or(problem.into())))
    }
}
