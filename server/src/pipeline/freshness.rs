//! How fresh a read must be, and what makes the local state that fresh.

use std::time::Duration;

use muster_proto::v1::{ReadOptions, Reason};
use muster_proto::{Error, FIRST_VERSION, Version};

use crate::call::Call;
use crate::cluster::Cluster;
use crate::config::Labels;

/// How fresh an answer must be, and what it waits for.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Wait {
    /// If this is above 0, the read waits until the answer's index exceeds it.
    pub(crate) index: u64,
    /// How long the read may wait. Zero means the longest that is allowed.
    pub(crate) limit: Duration,
    /// The caller takes an answer from a state that may be old.
    pub(crate) stale: bool,
}

impl From<Option<ReadOptions>> for Wait {
    fn from(options: Option<ReadOptions>) -> Self {
        let ReadOptions { index, wait_ms, stale } = options.unwrap_or_default();
        Self { index, limit: Duration::from_millis(wait_ms), stale }
    }
}

/// Makes the local state fresh enough for a read. Returns whether the read is served as stale.
pub(super) async fn prepare_read(
    cluster: &Cluster,
    call: &Call,
    wait: Wait,
) -> Result<bool, Error> {
    cluster.check_not_diverged()?;
    if let Some(needed) = &call.min_version {
        check_understands(cluster, needed)?;
    }
    // A caller that has seen a newer state elsewhere must not be taken back in time.
    let is_stale = wait.stale && cluster.has_caught_up() && wait.index <= cluster.state().index();
    if !is_stale {
        cluster.catch_up().await?;
    }
    Ok(is_stale)
}

/// Reads are answered here, so it is this server that must know their fields.
fn check_understands(cluster: &Cluster, needed: &Version) -> Result<(), Error> {
    let profile = cluster.profile();
    if *needed <= FIRST_VERSION || profile.version() >= *needed {
        return Ok(());
    }
    Err(Reason::VersionGate.because(format!(
        "all servers should be running version {needed} or later: {} runs {}; upgrade it",
        profile.name,
        profile.version()
    )))
}
