//! A secondary's handle on its primary region.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use muster_fsm::Topic;
use muster_platform::Platform;
use muster_proto::v1::Reason;
use muster_proto::{Error, FIRST_VERSION};
use tokio::time::timeout;

use super::link::Link;
use crate::Config;
use crate::call::Call;
use crate::cluster::{Cluster, stopping};
use crate::wire::region::Description;

/// How long a change that the primary has made may take to arrive here.
const REPLICATION_TIMEOUT: Duration = Duration::from_secs(4);

pub(crate) struct Primary {
    pub(crate) link: Link,
    cluster: Arc<Cluster>,
    platform: Platform,
    token_file: Option<PathBuf>,
    checks_access: bool,
}

/// Rewords a denial of this server's own call, since its caller is not at fault.
pub(crate) fn blame_own_token(error: Error) -> Error {
    let advice = "--replication-token-file must hold a management token of the primary region";
    match error.reason() {
        Reason::Denied => Reason::NotApplied.because(format!("{error}; {advice}")),
        _ => error,
    }
}

impl Primary {
    pub(crate) fn new(
        config: &Config,
        link: Link,
        cluster: Arc<Cluster>,
        platform: Platform,
    ) -> Self {
        let token_file = config.replication_token_file.clone();
        Self { link, cluster, platform, token_file, checks_access: config.acl }
    }

    /// A call in this region's own name. The replication token is read each time, since it can be
    /// made only once the primary runs.
    pub(crate) async fn own_call(&self, cluster_id: Option<u64>) -> Result<Call, Error> {
        let mut call = Call { cluster_id, ..Call::default() };
        if let Some(path) = self.token_file.clone() {
            let disk = self.platform.disk.clone();
            let reading =
                self.platform.workers.run(move || muster_tls::read_secret_on(&*disk, &path));
            let secret = reading.await.map_err(|_| stopping())?;
            call.credential = secret.map_err(|cause| Reason::NotApplied.because(cause))?;
        }
        Ok(call)
    }

    /// The primary authorizes the writes that it owns, so a primary without ACLs would let anyone through.
    pub(crate) fn check_same_access(&self, primary: &Description) -> Result<(), Error> {
        if primary.checks_access == self.checks_access {
            return Ok(());
        }
        Err(Reason::NotApplied
            .because("only one of this region and its primary runs with --acl; give it to both"))
    }

    /// The primary's cluster id, once this region has recorded it.
    pub(crate) fn cluster_id(&self) -> Option<u64> {
        self.cluster.state().secondary()?.primary_cluster_id()
    }

    /// Waits some time for [`Self::cluster_id`]. Until that is recorded, any cluster at the
    /// primary's addresses could pass for it.
    pub(crate) async fn wait_for_cluster_id(&self) -> Result<u64, Error> {
        self.wait_for(|| self.cluster_id()).await.map_err(|trouble| {
            Reason::NotApplied
                .because(format!("this region has not met its primary yet: {trouble}"))
        })
    }

    /// The primary's index up to which this server has every change.
    pub(crate) fn replicated_index(&self) -> u64 {
        self.cluster.state().secondary().map_or(0, |secondary| secondary.index())
    }

    /// Waits some time for [`Self::replicated_index`] to reach `index`, or says why it has not.
    pub(crate) async fn wait_for_index(&self, index: u64) -> Result<(), String> {
        self.wait_for(|| (self.replicated_index() >= index).then_some(())).await
    }

    /// What holds up replication, if anything does.
    pub(crate) fn trouble(&self) -> Option<String> {
        let state = self.cluster.state();
        if *state.version() < FIRST_VERSION {
            return Some(format!(
                "replication starts once this region is at version {FIRST_VERSION}"
            ));
        }
        let trouble = state.secondary()?.trouble();
        (!trouble.is_empty()).then(|| trouble.to_owned())
    }

    async fn wait_for<T>(&self, replicated: impl Fn() -> Option<T>) -> Result<T, String> {
        let subscribed = self.cluster.waiters().subscribe(Topic::Shared, None);
        let mut subscription = subscribed.map_err(|error| error.to_string())?;
        let waiting = async {
            loop {
                match replicated() {
                    Some(value) => return value,
                    None => subscription.woken().await,
                }
            }
        };
        let arrived = timeout(REPLICATION_TIMEOUT, waiting).await;
        arrived.map_err(|_| self.trouble().unwrap_or("replication is behind".into()))
    }
}
