//! The node agent: keeps the cluster's picture of one host equal to that host's configuration.
//!
//! Services come from the agent's files, from its modules, from Docker's labels and from Consul's [`api`].
//! Each source hands them to the [`registry`], which runs their checks. Those and the fingerprints each write their part
//! of one value, [`Wanted`](wanted::Wanted). The reporter compares that with what the cluster has and
//! sends the difference, so a lost write, a deleted row and a changed file are all repaired in one way.
//! Heartbeats run beside it, and tell it when the cluster's side has changed.
//!
//! The reconciler works the other way, from the node's declaration to the host. The observer of
//! [`modules`] follows what that has started, and adds their services to what is wanted.
//!
//! The agent remembers only its identity, what was registered with it, and what it has done to the
//! host. After a restart, the cluster's rows stand until its checks say otherwise.

mod address;
mod api;
mod checks;
mod config;
mod connection;
mod consul;
mod containers;
mod data_dir;
mod difference;
mod dns;
mod docker;
mod error;
mod heartbeat;
mod host;
mod http_client;
mod machine;
mod modules;
mod monitors;
mod options;
mod reconciler;
mod registry;
mod reporter;
mod rows;
mod service;
mod wanted;

use std::convert::Infallible;

use muster_client::{Client, Error, Tls};

pub use config::{ConfigSummary, TomlFile};
#[doc(hidden)]
pub use machine::{Machine, SystemNames};
pub use options::{DnsOptions, Options};

use config::{Config, Sources};
use connection::Connection;
use data_dir::DataDir;
use machine::ThisMachine;
use monitors::Monitors;
use reconciler::Host;
use registry::Registry;
use reporter::Reporter;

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
    let dir = DataDir::open(&options.data_dir, &ThisMachine)?;
    // A node that has registered needs no token, so the file may be gone by now.
    if dir.cluster_id()?.is_none() {
        options.token()?;
    }
    tracing::info!(name = options.name, id = dir.node.id, "starting");

    let registry = Registry::new(&dir.node.id);
    let mut monitors = Monitors::new(registry.clone());
    monitors.apply(config);
    let connection = Connection::new(&client, &dir, &ThisMachine)?;
    let host_config = monitors.host.subscribe();
    let projects = reconciler::root_in(&options.data_dir);
    let follow_containers = containers::keep_registering(&registry, &projects, host_config.clone());
    let keep_host =
        reconciler::keep_host(&options, Host::Real, &connection, host_config, &registry);
    let follow_files =
        sources.follow(options.config.clone(), reload, |config| monitors.apply(config));
    let ended = tokio::select! {
        never = follow_files => match never {},
        never = follow_containers => match never {},
        never = keep_warning_of_expiry(options.tls.as_ref()) => match never {},
        Err(failure) = serve(&options, &connection, &registry, keep_host) => Err(failure),
        () = stop => Ok(()),
    };
    registry.stop().await;
    ended?;
    if options.leave_on_stop {
        let failed =
            |error: Error| error.reason().because(format!("cannot leave the cluster: {error}"));
        reporter::leave(&connection).await.map_err(failed)?;
    }
    Ok(())
}

/// Fails with every problem of the configuration at `path`.
pub fn check_config(path: &std::path::Path) -> Result<ConfigSummary, Error> {
    Sources::summarize(path)
}

/// Runs only the listeners and the registration loop, for the services in `config` and those of the node's modules, on a
/// machine that may be simulated. This is no part of the stable API.
#[doc(hidden)]
pub async fn keep_registered(
    options: Options,
    machine: &dyn Machine,
    config: &str,
) -> Result<Infallible, Error> {
    let client = Client::on_platform(machine.platform(), &options.servers, options.tls.as_ref())?;
    let dir = DataDir::open(&options.data_dir, machine)?;
    tracing::info!(name = options.name, id = dir.node.id, "starting");
    let registry = Registry::new(&dir.node.id);
    let mut monitors = Monitors::new(registry.clone());
    monitors.apply(Config::of_text(config)?);
    let connection = Connection::new(&client, &dir, machine)?;
    let host_config = monitors.host.subscribe();
    let keep_host =
        reconciler::keep_host(&options, Host::Untouched, &connection, host_config, &registry);
    serve(&options, &connection, &registry, keep_host).await
}

async fn keep_warning_of_expiry(tls: Option<&Tls>) -> Infallible {
    match tls {
        Some(tls) => tls.certificates().keep_warning_of_expiry().await,
        None => std::future::pending().await,
    }
}

/// Keeps the node registered. `keep_host` begins once the cluster has been told of the node.
async fn serve(
    options: &Options,
    connection: &Connection<'_>,
    registry: &Registry,
    keep_host: impl Future<Output = Infallible>,
) -> Result<Infallible, Error> {
    connection.note_datacenter(options.datacenter.as_deref().unwrap_or_default());
    let _dns = match &options.dns {
        Some(dns) => {
            let platform = connection.machine.platform();
            Some(dns::start(options, dns, platform, connection.standing.subscribe()).await?)
        }
        None => None,
    };
    let _api = api::start(options, connection, registry).await?;
    let advertised = connection.wait_for_cluster().await?;
    let mut address = address::OwnAddress::new(options, advertised, registry.wanted.clone());
    address.refresh().await;
    let reporter = Reporter::new(options, connection, registry);
    let keep_host = async {
        reporter.caught_up().await;
        keep_host.await
    };
    tokio::select! {
        never = keep_host => match never {},
        never = connection.keep_storing_voters() => match never {},
        never = address.keep_fresh() => match never {},
        never = heartbeat::keep_sending(connection, &reporter) => match never {},
        duplicate = reporter.keep_reporting() => Err(duplicate),
    }
}
