//! Assembles a server, and takes it down in order.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::middleware::from_fn_with_state;
use muster_raft::Replica;
use muster_tls::Tls;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::listener::{self, Protocol};
use crate::pipeline::{Meters, Pipeline};
use crate::regions::{self, Regions};
use crate::store::Store;
use crate::{Config, callers, dns, grpc, http, metrics};

/// How long requests in progress may take to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error("cannot listen on {address} ({flag}): {cause}")]
    Listen { flag: &'static str, address: String, cause: io::Error },
    #[error("cannot start threads: {0}")]
    Threads(io::Error),
    #[error(transparent)]
    Replica(#[from] muster_raft::Error),
}

/// The socket belongs to `runtime`, whose threads then wait for it.
async fn bind<T: Send + 'static>(
    flag: &'static str,
    address: &str,
    runtime: &Handle,
    bind: impl AsyncFnOnce(&str) -> io::Result<T>,
) -> Result<T, Error> {
    let mut binding = pin!(bind(address));
    let bound = poll_fn(|context| (runtime.enter(), binding.as_mut().poll(context)).1).await;
    bound.map_err(|cause| Error::Listen { flag, address: address.to_owned(), cause })
}

fn read_dns_token(config: &Config) -> Result<String, String> {
    config.dns_token_file.as_deref().map_or(Ok(String::new()), muster_tls::read_secret)
}

/// Those of the rpc listener, and those of the HTTP one.
fn routes(
    config: &Config,
    replica: &Arc<Replica>,
    pipeline: &Arc<Pipeline>,
) -> Result<(Router, Router), String> {
    let for_servers = |routes: Router, region: Option<&str>| match config.tls {
        Some(_) => {
            routes.route_layer(from_fn_with_state(region.map(Arc::from), listener::only_servers))
        }
        None => routes,
    };
    let forwarding = |routes: Router, protocol| match config.region_addrs.is_empty() {
        true => routes,
        false => routes.layer(from_fn_with_state((pipeline.clone(), protocol), regions::forward)),
    };
    let http = http::routes(pipeline.clone());
    let of_peers =
        for_servers(replica.peer_routes(pipeline.clone()).into_axum_router(), Some(&config.region));
    let of_regions = for_servers(regions::routes(pipeline, http.clone()), None);
    let of_callers = forwarding(grpc::routes(pipeline)?, Protocol::Grpc);
    Ok((
        of_peers.merge(of_regions).merge(of_callers.reset_fallback()),
        forwarding(http, Protocol::Http),
    ))
}

/// Serves until `stop` resolves, or until the server cannot go on. The process must then exit.
///
/// `on_open` is called once the data directory has been checked and replayed. Each time that
/// `reload` resolves, the certificates and the DNS token are read again.
pub async fn run(
    config: Config,
    on_open: impl FnOnce(),
    mut reload: impl AsyncFnMut(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let tls = config
        .tls
        .clone()
        .map(|files| Tls::for_server(files, &config.region))
        .transpose()
        .map_err(Error::Config)?;
    let dns_token = read_dns_token(&config).map_err(Error::Config)?;
    let callers = callers::start().map_err(Error::Threads)?;
    let (rpc_listener, rpc_addr) =
        bind("--rpc-addr", &config.rpc_addr, &Handle::current(), listener::bind).await?;
    let (http_listener, http_addr) =
        bind("--http-addr", &config.http_addr, &callers, listener::bind).await?;
    let dns_sockets = match &config.dns_addr {
        Some(address) => Some(bind("--dns-addr", address, &callers, dns::Sockets::bind).await?),
        None => None,
    };
    let dns_addr = dns_sockets.as_ref().map(|sockets| sockets.address);
    for (flag, bound) in
        [("--rpc-addr", Some(rpc_addr)), ("--http-addr", Some(http_addr)), ("--dns-addr", dns_addr)]
    {
        bound.map_or(Ok(()), |bound| config.check_exposure(flag, bound)).map_err(Error::Config)?;
    }
    let replica_config = config.for_replica(rpc_addr, tls.clone()).map_err(Error::Config)?;
    let regions =
        (callers.enter(), Regions::new(&config, tls.as_ref())).1.map_err(Error::Config)?;
    let meters = Meters { exporter: metrics::install().map_err(Error::Config)?, tls: tls.clone() };
    callers.spawn(metrics::keep_up(meters.exporter.clone()));
    let store = Arc::new(Store::new(config.version.clone()));
    let (replica, mut duties) = Replica::open(replica_config, store.clone()).await?;
    on_open();
    if store.state().is_bootstrapped() && !config.acl {
        tracing::warn!("this cluster has tokens, but without --acl this server asks for none");
    }

    let stopping = CancellationToken::new();
    let pipeline =
        Arc::new(Pipeline::new(&config, replica.clone(), store, regions, meters, stopping.clone()));
    pipeline.check_role(replica.profile()).map_err(Error::Config)?;
    pipeline.set_dns_token(dns_token);
    let (rpc_routes, http_routes) = routes(&config, &replica, &pipeline).map_err(Error::Config)?;
    let serve = |socket, protocol, routes| {
        listener::serve(socket, protocol, routes, tls.clone(), callers.clone(), stopping.clone())
    };
    let mut listeners = JoinSet::new();
    listeners.spawn(serve(rpc_listener, Protocol::Grpc, rpc_routes));
    listeners.spawn_on(serve(http_listener, Protocol::Http, http_routes), &callers);

    if let Some(sockets) = dns_sockets {
        callers.spawn(dns::serve(sockets, pipeline.clone()));
    }
    let expiring = pipeline.clone();
    callers.spawn(async move { expiring.keep_expiring().await });
    let following = pipeline.clone();
    callers.spawn(async move { following.keep_following_primary().await });
    let id = replica.view().me;
    tracing::info!(name = config.name, %id, version = %config.version, http = %http_addr, rpc = %rpc_addr, dns = dns_addr.map(tracing::field::display), tls = tls.is_some(), acl = config.acl, "serving");

    let keep_reloading = async {
        loop {
            reload().await;
            let certificates = tls.as_ref().map_or(Ok(()), Tls::reload);
            match certificates
                .and(read_dns_token(&config).map(|token| pipeline.set_dns_token(token)))
            {
                Ok(()) => tracing::info!("reloaded"),
                Err(cause) => {
                    tracing::error!("cannot reload {cause}; the previous one stays in use")
                }
            }
        }
    };
    tokio::select! {
        () = keep_reloading => {}
        error = duties.run(&*pipeline) => return Err(error.into()),
        cause = pipeline.role_contradicted() => return Err(Error::Config(cause)),
        never = pipeline.keep_version_raised() => match never {},
        () = stop => tracing::info!("stopping"),
    }
    if let Ok(successor) = replica.hand_over(None).await {
        tracing::info!(to = successor.profile.name, "handed over the leadership");
    }
    stopping.cancel();
    let _ = tokio::time::timeout(DRAIN_TIMEOUT, pipeline.writes_finished()).await;
    replica.shut_down().await;
    let _ = tokio::time::timeout(DRAIN_TIMEOUT / 4, listeners.join_all()).await;
    Ok(())
}
