use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use openraft::SnapshotPolicy;
use tonic::transport::{Channel, Endpoint};

use crate::environment::Environment;
use crate::metrics::Metrics;
use crate::{Error, Profile};

/// Makes a lazy connection to another server, secured as the application sees fit. The duration is
/// how long each attempt to connect may take.
pub type Dialer = Arc<dyn Fn(Endpoint, Duration) -> Channel + Send + Sync>;

#[derive(Clone)]
pub struct Config {
    pub data_dir: PathBuf,
    pub profile: Profile,
    /// Found a cluster of this many servers, if they are all new.
    pub bootstrap_expect: Option<u32>,
    pub join: Vec<String>,
    /// A follower calls an election after 1.5 to 2 times this much silence. A round trip between
    /// servers must take less than a quarter of it.
    pub election_timeout: Duration,
    /// The least log that is worth a snapshot.
    pub snapshot_after_bytes: u64,
    /// How often the states are compared and the files are checked.
    pub check_interval: Duration,
    /// How long a member may be silent before the leader removes it, if another has taken its place.
    pub remove_dead_servers_after: Option<Duration>,
    pub dialer: Dialer,
    pub environment: Environment,
    pub metrics: Metrics,
}

impl Config {
    pub(crate) fn for_openraft(&self) -> Result<openraft::Config, Error> {
        let timeout_ms = self.election_timeout.as_millis() as u64;
        let config = openraft::Config {
            heartbeat_interval: timeout_ms / 4,
            election_timeout_min: timeout_ms / 2,
            election_timeout_max: timeout_ms,
            // Otherwise a server that was cut off returns with a high term and deposes the leader.
            enable_pre_vote: Some(true),
            // Otherwise a restarted leader resumes its term, and can reuse the id of an entry
            // that it had replicated but not synced.
            enable_leader_restore: Some(false),
            // A leader without a majority falls silent, so the followers that it still reaches
            // stop counting on it and may vote for another.
            quorum_loss_probe_interval: Some(timeout_ms * 3),
            broadcast_submitted_on_append: Some(true),
            // `compaction` decides both.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            ..openraft::Config::default()
        };
        config.validate().map_err(|error| Error::Refused(error.to_string()))
    }
}
