//! The flags that an agent runs with.

use std::path::{Path, PathBuf};
use std::time::Duration;

use muster_client::{Error, Reason, Tls};

/// An agent's settings. `docs/agent.md` explains each.
#[derive(Debug, Clone)]
pub struct Options {
    pub name: String,
    pub data_dir: PathBuf,
    pub servers: Vec<String>,
    pub config: Option<PathBuf>,
    pub address: Option<String>,
    pub datacenter: Option<String>,
    pub leave_on_stop: bool,
    pub apply: bool,
    pub token_file: Option<PathBuf>,
    pub tls: Option<Tls>,
    pub dns: Option<DnsOptions>,
    /// Where to serve Consul's API.
    pub consul_addr: Option<String>,
    pub insecure: bool,
}

#[derive(Debug, Clone)]
pub struct DnsOptions {
    pub address: String,
    pub settings: muster_dns::Settings,
    pub serve_stale_for: Duration,
    /// Without one, queries are answered with the node's own rights.
    pub token_file: Option<PathBuf>,
}

impl DnsOptions {
    pub(crate) fn token(&self) -> Result<Option<String>, Error> {
        read_token(self.token_file.as_deref())
    }
}

impl Options {
    /// Reads the token each time, so that a new token takes effect. It is empty without a file.
    pub(crate) fn token(&self) -> Result<String, Error> {
        Ok(read_token(self.token_file.as_deref())?.unwrap_or_default())
    }
}

fn read_token(file: Option<&Path>) -> Result<Option<String>, Error> {
    file.map(muster_tls::read_secret).transpose().map_err(|cause| Reason::Invalid.because(cause))
}
