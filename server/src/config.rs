use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use muster_proto::Version;
use muster_raft::{Environment, Metrics, Profile};
use muster_tls::Tls;

use crate::backup::Schedule;

const VERSION: &str = "version";
const DATACENTER: &str = "datacenter";
const REGION: &str = "region";
const AWAIT_RESTORE: &str = "await-restore";
const PRIMARY_REGION: &str = "primary-region";

/// A server's settings. `docs/configuration.md` explains each.
#[derive(Debug, Clone)]
pub struct Config {
    pub name: String,
    pub data_dir: PathBuf,
    pub http_addr: String,
    pub rpc_addr: String,
    pub dns_addr: Option<String>,
    pub consul_addr: Option<String>,
    pub dns: muster_dns::Settings,
    pub advertise_addr: Option<String>,
    pub bootstrap_expect: Option<u32>,
    pub join: Vec<String>,
    pub await_restore: bool,
    pub region: String,
    pub datacenter: String,
    /// The release's version, or an older one to hold the cluster at.
    pub version: Version,
    pub election_timeout: Duration,
    pub heartbeat_ttl: Duration,
    pub hold_mass_expiry_for: Duration,
    pub forget_nodes_after: Duration,
    pub snapshot_after_bytes: u64,
    pub check_state_every: Duration,
    pub remove_dead_servers_after: Option<Duration>,
    pub backups: Option<Schedule>,
    pub tls: Option<muster_tls::Files>,
    pub tls_verify_client: bool,
    pub acl: bool,
    pub dns_token_file: Option<PathBuf>,
    pub insecure: bool,
    /// `None` unless this region is a secondary.
    pub primary_region: Option<String>,
    /// The rpc addresses of each other region.
    pub region_addrs: BTreeMap<String, Vec<String>>,
    pub replication_token_file: Option<PathBuf>,
    /// With `--down-policy deny`, how long a secondary may lag before it refuses global tokens.
    pub deny_after: Option<Duration>,
}

impl Config {
    /// Refuses to let `flag` listen at `bound` if that would open the cluster to the network.
    pub(crate) fn check_exposure(&self, flag: &str, bound: SocketAddr) -> Result<(), String> {
        let lacking = match (&self.tls, self.acl) {
            _ if self.insecure || bound.ip().to_canonical().is_loopback() => return Ok(()),
            (Some(_), true) => return Ok(()),
            (Some(_), false) => "--acl",
            (None, true) => "TLS",
            (None, false) => "TLS and --acl",
        };
        Err(format!(
            "{flag} {bound} is beyond loopback, and this server lacks {lacking}\n\
         make certificates with `muster tls init --dir DIR`, and pass --tls-ca, --tls-cert, --tls-key and --acl\n\
         or pass --insecure, if everyone who can reach it may read and change everything"
        ))
    }

    /// `bound` is where the rpc listener listens.
    pub(crate) fn for_replica(
        &self,
        bound: SocketAddr,
        tls: Option<Tls>,
        environment: Environment,
        metrics: Metrics,
    ) -> Result<muster_raft::Config, String> {
        let own_host = self.rpc_addr.rsplit_once(':').map_or("", |(host, _)| host);
        let address = self.advertise_addr.clone().unwrap_or(format!("{own_host}:{}", bound.port()));
        if address.parse::<SocketAddr>().is_ok_and(|parsed| parsed.ip().is_unspecified()) {
            return Err(format!(
                "other servers cannot dial {address}; set --advertise-addr to this host's address"
            ));
        }
        let labels = [
            (VERSION, self.version.to_string()),
            (DATACENTER, self.datacenter.clone()),
            (REGION, self.region.clone()),
        ];
        let labels = labels
            .into_iter()
            .chain(self.await_restore.then(|| (AWAIT_RESTORE, "true".into())))
            .chain(self.primary_region.clone().map(|name| (PRIMARY_REGION, name)))
            .map(|(key, value)| (key.to_owned(), value))
            .collect();
        let network = environment.platform.network.clone();
        Ok(muster_raft::Config {
            data_dir: self.data_dir.clone(),
            profile: Profile { name: self.name.clone(), address, labels },
            bootstrap_expect: self.bootstrap_expect,
            join: self.join.clone(),
            election_timeout: self.election_timeout,
            snapshot_after_bytes: self.snapshot_after_bytes,
            check_interval: self.check_state_every,
            remove_dead_servers_after: self.remove_dead_servers_after,
            dialer: Arc::new(move |endpoint, connect_timeout| match &tls {
                Some(tls) => tls.channel(network.clone(), endpoint),
                None => muster_platform::channel(network.clone(), endpoint, connect_timeout),
            }),
            environment,
            metrics,
        })
    }
}

/// The settings that a server reports to the others.
pub(crate) trait Labels {
    fn label(&self, key: &str) -> &str;

    /// An unreadable version supports nothing.
    fn version(&self) -> Version {
        self.label(VERSION).parse().unwrap_or(Version::new(0, 0, 0))
    }

    fn datacenter(&self) -> &str {
        self.label(DATACENTER)
    }

    fn awaits_restore(&self) -> bool {
        !self.label(AWAIT_RESTORE).is_empty()
    }

    /// Empty unless it runs as a secondary.
    fn primary_region(&self) -> &str {
        self.label(PRIMARY_REGION)
    }

    fn region(&self) -> &str {
        self.label(REGION)
    }
}

impl Labels for Profile {
    fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }
}
