//! The cluster version: the leader raises it as far as every member allows, and refuses what
//! needs more.

use std::convert::Infallible;

use muster_fsm::Unreadable;
use muster_fsm::log::{Command, RaiseVersion};
use muster_proto::v1::Reason;
use muster_proto::versions::cluster_version_of;
use muster_proto::{Error, Version};
use muster_raft::{NoLeader, Profile};
use prost::Message;

use super::{Pipeline, RETRY_PAUSE};
use crate::config::Labels;

impl Pipeline {
    /// The version that the members allow, if the cluster has yet to reach it.
    pub(super) fn pending_version(&self) -> Option<Version> {
        let view = self.replica.view();
        // This server's own record may still show what it ran before a restart.
        let profiles =
            view.members.iter().map(|member| &member.profile).chain([self.replica.profile()]);
        let oldest_release = profiles.map(Labels::version).min()?;
        let allowed = cluster_version_of(&oldest_release);
        (allowed > *self.store.state().version()).then_some(allowed)
    }

    pub(crate) async fn keep_version_raised(&self) -> Infallible {
        let mut views = self.replica.watch_view();
        loop {
            let is_leader = views.borrow_and_update().is_leader();
            let is_settled = !is_leader || self.raise_version().await.is_ok();
            if !is_settled || views.changed().await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn raise_version(&self) -> Result<(), NoLeader> {
        self.replica.catch_up().await?;
        if let Some(version) = self.pending_version() {
            let view = self.replica.view();
            let profiles = || view.members.iter().map(|member| &member.profile);
            // If the founders disagree, a secondary is the safe choice: it issues no number.
            let primary_region =
                profiles().map(Labels::primary_region).max().unwrap_or_default().to_owned();
            let founding = RaiseVersion {
                await_restore: profiles().any(Labels::awaits_restore),
                primary_region,
                ..Default::default()
            };
            // This is the one command that passes no gate, so it may use nothing that is marked.
            let command = Command::raise_version(&version, founding).encode_to_vec();
            self.replica.propose(command.into()).await.map_err(|_| NoLeader)?;
            tracing::info!(%version, "raised the cluster version");
        }
        Ok(())
    }

    /// On the leader. A refusal comes only after catching up, so it never rests on old state.
    pub(super) async fn gate(&self, needed: &Version) -> Result<Result<(), Error>, NoLeader> {
        let is_open = || self.store.state().version() >= needed;
        if !is_open() {
            self.raise_version().await?;
        }
        if is_open() {
            return Ok(Ok(()));
        }
        let view = self.replica.view();
        let behind =
            view.members.iter().map(|member| &member.profile).filter(|p| p.version() < *needed);
        let behind: Vec<String> =
            behind.map(|p| format!("{} runs {}", p.name, p.version())).collect();
        if behind.is_empty() {
            // The caller has named a release that changes nothing in the cluster.
            if *self.store.state().version() >= cluster_version_of(needed) {
                return Ok(Ok(()));
            }
            // The members changed since the raise; the next attempt sees them.
            return Err(NoLeader);
        }
        Ok(Err(Reason::VersionGate.because(format!(
            "all servers should be running version {needed} or later: {}; upgrade each and start \
             it without --compat-version, or remove it with `muster peer remove`",
            behind.join(", ")
        ))))
    }

    /// Reads are answered here, so it is this server that must know their fields.
    pub(super) fn check_understands(&self, needed: Option<&Version>) -> Result<(), Error> {
        let Some(needed) = needed.filter(|needed| **needed > muster_proto::FIRST_VERSION) else {
            return Ok(());
        };
        let profile = self.replica.profile();
        if profile.version() >= *needed {
            return Ok(());
        }
        Err(Reason::VersionGate.because(format!(
            "all servers should be running version {needed} or later: {} runs {}; upgrade it",
            profile.name,
            profile.version()
        )))
    }

    pub(super) fn check_applicant(&self, applicant: &Profile) -> Result<(), String> {
        let (own, theirs) = (self.replica.profile().region(), applicant.region());
        if own != theirs {
            return Err(format!(
                "the cluster is of region {own:?}, and this server has --region {theirs:?}"
            ));
        }
        self.check_role(applicant)?;
        Unreadable::check_version(self.store.state().version(), &applicant.version())
            .map_err(|e| e.to_string())
    }
}
