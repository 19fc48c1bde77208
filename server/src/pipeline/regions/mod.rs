//! The pipeline's part in regions: a primary's answers, and a secondary's writes, replication and
//! tokens. A cluster that is alone runs none of it.

mod lag;
mod primary;
mod replication;
mod visitors;
mod writes;

use std::convert::Infallible;
use std::future::pending;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use muster_proto::v1::cluster_client::ClusterClient;
use muster_proto::v1::{GetStatusRequest, Reason, RegionStatus};
use muster_proto::{Error, FIRST_VERSION, message};
use muster_raft::Profile;
use parking_lot::Mutex;

use super::{Call, Pipeline, RETRY_PAUSE};
use crate::Config;
use crate::config::Labels;
use crate::regions::wire::Description;
use crate::regions::{Link, error_of};

/// What one server of a secondary knows of its primary, beside the state.
pub(super) struct Following {
    token_file: Option<PathBuf>,
    deny_after: Option<Duration>,
    lag: Mutex<lag::Lag>,
    denies_global_tokens: AtomicBool,
    /// `None` unless it is a secondary, since its tables take memory from the start.
    visitors: Option<Arc<visitors::Visitors>>,
}

impl Following {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            token_file: config.replication_token_file.clone(),
            deny_after: config.deny_after,
            lag: Mutex::default(),
            denies_global_tokens: AtomicBool::new(false),
            visitors: config.primary_region.as_ref().map(|_| Arc::default()),
        }
    }

    pub(super) fn denies_global_tokens(&self) -> bool {
        self.denies_global_tokens.load(Ordering::Relaxed)
    }

    /// The token is read each time, since it can be made only once the primary runs.
    async fn own_call(&self, cluster_id: Option<u64>) -> Result<Call, Error> {
        let file = self.token_file.clone();
        let read = tokio::task::spawn_blocking(move || {
            file.as_deref().map(muster_tls::read_secret).transpose()
        })
        .await;
        let credential = read
            .map_err(|_| super::stopping())?
            .map_err(|cause| Reason::NotApplied.because(cause))?;
        Ok(Call { credential: credential.unwrap_or_default(), cluster_id, ..Call::default() })
    }
}

/// A denial of this server's own call is not its caller's.
fn blame_own_token(error: Error) -> Error {
    let advice = "--replication-token-file must hold a management token of the primary region";
    match error.reason() {
        Reason::Denied => Reason::NotApplied.because(format!("{error}; {advice}")),
        _ => error,
    }
}

impl Pipeline {
    /// Fails if a server with this profile takes the cluster for what it is not.
    pub(crate) fn check_role(&self, profile: &Profile) -> Result<(), String> {
        let state = self.store.state();
        match (
            state.secondary().map_or("", |secondary| secondary.primary_region()),
            profile.primary_region(),
        ) {
            (recorded, flag) if recorded == flag || !state.is_founded() => Ok(()),
            ("", flag) => Err(format!(
                "this cluster issues numbers of its own, so it cannot follow --primary-region \
                 {flag}; found a secondary, and restore this cluster's backup into it"
            )),
            (recorded, _) => Err(format!(
                "this cluster is a secondary of region {recorded:?}, for good; start each server \
                 with --primary-region {recorded}"
            )),
        }
    }

    /// A server may start before the cluster's role is fixed, or before it has learnt of it.
    pub(crate) async fn role_contradicted(&self) -> String {
        while !self.store.state().is_founded() {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        match self.check_role(self.profile()) {
            Ok(()) => pending().await,
            Err(cause) => cause,
        }
    }

    pub(crate) async fn keep_following_primary(&self) -> Infallible {
        let Some(primary) = &self.regions.primary else { return pending().await };
        tokio::select! {
            never = self.keep_replicating(primary) => never,
            never = self.keep_measuring_lag(primary) => never,
        }
    }

    /// The primary judges the writes that it owns, so one without ACLs would let anyone through.
    fn check_same_access(&self, primary: &Description) -> Result<(), Error> {
        if primary.checks_access == self.checks_access() {
            return Ok(());
        }
        Err(Reason::NotApplied
            .because("only one of this region and its primary runs with --acl; give it to both"))
    }

    fn primary_cluster_id(&self) -> Option<u64> {
        self.store.state().secondary()?.primary_cluster_id()
    }

    /// The primary's index up to which this server has every change.
    fn replicated_index(&self) -> u64 {
        self.store.state().secondary().map_or(0, |secondary| secondary.index())
    }

    /// Empty if replication runs.
    fn replication_trouble(&self) -> String {
        let state = self.store.state();
        match state.secondary() {
            _ if *state.version() < FIRST_VERSION => {
                format!("replication starts once this region is at version {FIRST_VERSION}")
            }
            secondary => secondary.map_or("", |secondary| secondary.trouble()).into(),
        }
    }

    pub(super) async fn status_of_regions(&self, call: &Call, own_only: bool) -> Vec<RegionStatus> {
        if self.regions.others.is_empty() && !own_only {
            return Vec::new();
        }
        let others: Vec<_> = self
            .regions
            .others
            .values()
            .filter(|_| !own_only)
            .map(|link| status_of(link, call))
            .collect();
        let mut all = join_all(others).await;
        all.push(self.own_status());
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    fn own_status(&self) -> RegionStatus {
        let mut status = message!(RegionStatus { name: self.profile().region().into() });
        if let Some(primary) = &self.regions.primary {
            let differences =
                self.store.state().secondary().map(|secondary| secondary.differences());
            let errors = [self.replication_trouble(), differences.unwrap_or_default()];
            status.last_error =
                errors.into_iter().filter(|error| !error.is_empty()).collect::<Vec<_>>().join("; ");
            (status.primary_region, status.lag_ms) =
                (primary.region.clone(), Some(self.lag().as_millis() as u64));
        }
        status
    }
}

async fn status_of(link: &Link, call: &Call) -> RegionStatus {
    let asking = async {
        let call = Call { credential: call.credential.clone(), ..Call::default() };
        let mut client = ClusterClient::new(link.reach(None).await?.channel);
        let answer = client
            .get_status(link.request(&call, GetStatusRequest { own_region_only: true }))
            .await;
        let own = answer
            .map_err(|status| error_of(&status, Reason::NotApplied))?
            .into_inner()
            .regions
            .pop();
        own.ok_or_else(|| Reason::Internal.because("its answer is incomplete"))
    };
    asking.await.unwrap_or_else(|error| {
        message!(RegionStatus { name: link.region.clone(), last_error: error.to_string() })
    })
}
