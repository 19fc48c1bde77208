//! Whether a server's flags fit the cluster that it is in, or asks to join.

use std::future::pending;

use muster_fsm::Unreadable;
use muster_raft::Profile;

use crate::cluster::{Cluster, RETRY_PAUSE};
use crate::config::Labels;

/// Decides, on the leader, whether a server may join.
pub(super) fn check_applicant(cluster: &Cluster, applicant: &Profile) -> Result<(), String> {
    let own = cluster.profile().region();
    let theirs = applicant.region();
    if own != theirs {
        return Err(format!(
            "the cluster is of region {own:?}, and this server has --region {theirs:?}"
        ));
    }
    check_role(cluster, applicant)?;
    Unreadable::check_version(cluster.state().version(), &applicant.version())
        .map_err(|error| error.to_string())
}

/// Fails if a server with this profile takes a primary for a secondary, or the other way round.
pub(crate) fn check_role(cluster: &Cluster, profile: &Profile) -> Result<(), String> {
    let state = cluster.state();
    let recorded = state.secondary().map_or("", |secondary| secondary.primary_region());
    let flag = profile.primary_region();
    if recorded == flag || !state.is_founded() {
        return Ok(());
    }
    if recorded.is_empty() {
        return Err(format!(
            "this cluster issues numbers of its own, so it cannot follow --primary-region {flag}; \
             found a secondary, and restore this cluster's backup into it"
        ));
    }
    Err(format!(
        "this cluster is a secondary of region {recorded:?}, for good; start each server with \
         --primary-region {recorded}"
    ))
}

/// Resolves if this server's flags turn out to contradict the cluster's role. A server may start
/// before that role is fixed, or before it has learnt of it.
pub(crate) async fn role_contradicted(cluster: &Cluster) -> String {
    while !cluster.state().is_founded() {
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    match check_role(cluster, cluster.profile()) {
        Ok(()) => pending().await,
        Err(cause) => cause,
    }
}
