//! The node agent: keeps the cluster's picture of one host equal to that host's configuration.
//!
//! The configuration, the checks and the fingerprints each write their part of one value,
//! [`Wanted`](wanted::Wanted). The reporter compares that with what the cluster has and sends the
//! difference, so a lost write, a deleted row and a changed file are all repaired in one way.
//! Heartbeats run beside it, and tell it when the cluster's side has changed.
//!
//! The steward works the other way, from the node's declaration to the host.
//!
//! The agent remembers only its identity, and what it has done to the host. After a restart, the
//! cluster's rows stand until its checks say otherwise.

mod address;
mod checks;
mod config;
mod consul;
mod contact;
mod data_dir;
mod heartbeat;
mod host;
mod monitors;
mod reporter;
mod rows;
mod steward;
mod wanted;
mod web;

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use muster_client::{Client, Error, Reason, Tls};
use tokio::sync::watch;

pub use config::TomlFile;

use config::{HostConfig, Sources};
use contact::Contact;
use data_dir::DataDir;
use monitors::Monitors;
use reporter::Reporter;
use wanted::Wanted;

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
    /// Read each time, so that a new one takes effect. Empty without a file.
    fn token(&self) -> Result<String, Error> {
        let token = self.token_file.as_deref().map(muster_tls::read_secret).transpose();
        token.map(Option::unwrap_or_default).map_err(|cause| Reason::Invalid.because(cause))
    }
}

/// Runs until `stop`. Each time that `reload` resolves, the configuration and the certificates are read
/// again.
pub async fn run(
    options: Options,
    mut reload: impl AsyncFnMut(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    host::check_options(&options)?;
    let client = match &options.tls {
        Some(tls) => Client::secure(&options.servers, tls),
        None => Client::new(&options.servers),
    }?;
    let reload = async || {
        reload().await;
        if let Some(Err(error)) = options.tls.as_ref().map(Tls::reload) {
            tracing::error!("cannot reload {error}; the previous one stays in use");
        }
    };
    let sources = Sources::read(options.config.as_deref())?;
    let config = sources.parse()?;
    let dir = DataDir::open(&options.data_dir)?;
    // A node that has registered needs no token, so the file may be gone by now.
    if dir.cluster_id()?.is_none() {
        options.token()?;
    }
    tracing::info!(name = options.name, id = dir.node.id, "starting");

    let wanted = watch::Sender::new(Wanted::default());
    let mut monitors = Monitors::new(wanted.clone());
    monitors.apply(config);
    let contact = Contact::new(&client, &dir)?;
    let host_config = monitors.host.subscribe();
    let follow_files =
        sources.follow(options.config.clone(), reload, |config| monitors.apply(config));
    tokio::select! {
        never = follow_files => match never {},
        Err(failure) = serve(&options, &contact, &wanted, host_config) => return Err(failure),
        () = stop => {}
    }
    if options.leave_on_stop {
        let failed =
            |error: Error| error.reason().because(format!("cannot leave the cluster: {error}"));
        reporter::leave(&contact).await.map_err(failed)?;
    }
    Ok(())
}

/// Fails with every problem of the configuration at `path`.
pub fn check_config(path: &std::path::Path) -> Result<(), Error> {
    Sources::read(Some(path))?.parse().map(drop)
}

async fn serve(
    options: &Options,
    contact: &Contact<'_>,
    wanted: &watch::Sender<Wanted>,
    host_config: watch::Receiver<Arc<HostConfig>>,
) -> Result<Infallible, Error> {
    let advertised = contact.meet().await?;
    let mut address = address::Own::new(options, advertised, wanted.clone());
    address.refresh().await;
    let reporter = Reporter::new(options, contact, wanted.subscribe());
    let keep_host = async {
        reporter.caught_up().await;
        steward::keep_host(options, contact, host_config, wanted).await
    };
    tokio::select! {
        never = keep_host => match never {},
        never = address.keep_fresh() => match never {},
        never = heartbeat::keep_beating(contact, &reporter) => match never {},
        duplicate = reporter.keep_reporting() => Err(duplicate),
    }
}

/// For a failure of this host, which no request caused.
fn local_failure(message: String) -> Error {
    Reason::Internal.because(message)
}
