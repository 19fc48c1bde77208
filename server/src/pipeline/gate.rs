//! The cluster version: the leader raises it as far as every member allows, and refuses what
//! needs more.

use std::convert::Infallible;
use std::sync::Arc;

use muster_fsm::log::{Command, Outcome, RaiseVersion};
use muster_proto::v1::Reason;
use muster_proto::versions::{CLUSTER_VERSIONS, cluster_version_of};
use muster_proto::{Error, Version};
use muster_raft::{NoLeader, Replica};
use prost::Message;

use crate::cluster::{Cluster, RETRY_PAUSE};
use crate::config::Labels;

pub(super) struct VersionGate {
    pub(super) cluster: Arc<Cluster>,
    /// The gate proposes its own command, which is the one that passes no gate.
    pub(super) replica: Arc<Replica>,
}

pub(super) enum GateError {
    /// A member is too old, and the error names it.
    Closed(Error),
    NoLeader,
}

impl From<NoLeader> for GateError {
    fn from(_: NoLeader) -> Self {
        Self::NoLeader
    }
}

impl GateError {
    pub(super) fn into_outcome(self) -> Result<Outcome, NoLeader> {
        match self {
            Self::Closed(refusal) => Ok(Err(refusal).into()),
            Self::NoLeader => Err(NoLeader),
        }
    }
}

/// Whether the cluster version allows all that this release knows. The version never falls, so
/// nobody then needs to work out what a request uses.
pub(super) fn is_fully_open(cluster: &Cluster) -> bool {
    CLUSTER_VERSIONS.last() <= Some(cluster.state().version())
}

/// The version that the members allow, if the cluster has yet to reach it.
pub(super) fn pending_version(cluster: &Cluster) -> Option<Version> {
    let view = cluster.view();
    // This server's own record may still show what it ran before a restart.
    let profiles = view.members.iter().map(|member| &member.profile).chain([cluster.profile()]);
    let oldest_release = profiles.map(Labels::version).min()?;
    let allowed = cluster_version_of(&oldest_release);
    (allowed > *cluster.state().version()).then_some(allowed)
}

impl VersionGate {
    pub(super) async fn keep_raised(self: Arc<Self>) -> Infallible {
        let mut views = self.cluster.watch_view();
        loop {
            let is_leader = views.borrow_and_update().is_leader();
            let is_settled = !is_leader || self.raise().await.is_ok();
            if !is_settled || views.changed().await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn raise(&self) -> Result<(), NoLeader> {
        self.cluster.try_catch_up().await?;
        let Some(version) = pending_version(&self.cluster) else { return Ok(()) };
        let view = self.cluster.view();
        let profiles = || view.members.iter().map(|member| &member.profile);
        // If the founders disagree, a secondary is the safe choice: it issues no number.
        let primary_region = profiles().map(Labels::primary_region).max().unwrap_or_default();
        let founding = RaiseVersion {
            await_restore: profiles().any(Labels::awaits_restore),
            primary_region: primary_region.to_owned(),
            ..Default::default()
        };
        // This command passes no gate, so it may use nothing that is marked with a version.
        let command = Command::raise_version(&version, founding).encode_to_vec();
        self.replica.propose(command.into()).await.map_err(|_| NoLeader)?;
        tracing::info!(%version, "raised the cluster version");
        Ok(())
    }

    /// Succeeds, on the leader, if the cluster version is at least `needed`. A refusal comes only
    /// after catching up, so it never rests on old state.
    pub(super) async fn require(&self, needed: &Version) -> Result<(), GateError> {
        let has_reached = |version: &Version| self.cluster.state().version() >= version;
        if has_reached(needed) {
            return Ok(());
        }
        Box::pin(self.raise()).await?;
        if has_reached(needed) {
            return Ok(());
        }
        let view = self.cluster.view();
        let profiles = view.members.iter().map(|member| &member.profile);
        let behind: Vec<String> = profiles
            .filter(|profile| profile.version() < *needed)
            .map(|profile| format!("{} runs {}", profile.name, profile.version()))
            .collect();
        if behind.is_empty() {
            // The caller may have named a release that changes nothing in the cluster.
            if has_reached(&cluster_version_of(needed)) {
                return Ok(());
            }
            // The members changed since the raise, and the next attempt sees them.
            return Err(GateError::NoLeader);
        }
        Err(GateError::Closed(Reason::VersionGate.because(format!(
            "all servers should be running version {needed} or later: {}; upgrade each and start \
             it without --compat-version, or remove it with `muster peer remove`",
            behind.join(", ")
        ))))
    }
}
