//! The flags that an agent runs with.

use std::path::PathBuf;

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
}

impl Options {
    /// Reads the token each time, so that a new token takes effect. It is empty without a file.
    pub(crate) fn token(&self) -> Result<String, Error> {
        let token = self.token_file.as_deref().map(muster_tls::read_secret).transpose();
        token.map(Option::unwrap_or_default).map_err(|cause| Reason::Invalid.because(cause))
    }
}
