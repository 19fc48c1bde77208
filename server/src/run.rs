//! Assembles a server, and takes it down in order.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use muster_dns as dns;
use muster_listener::{ConnectionLimits, PeerRoutes, Protocol, Service};
use muster_platform::{Listener, Network, Platform};
use muster_raft::{Environment, hand_over, is_consensus_route, is_peer_route};
use muster_tls::Tls;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::cluster::Cluster;
use crate::pipeline::{self, DnsDirectory, Foundation};
use crate::regions::Links;
use crate::routes::{self, Targets};
use crate::store::Store;
use crate::{Config, metrics};

/// How long requests in progress may take to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const CATCH_UP_POLL: Duration = Duration::from_millis(100);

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

struct Sockets {
    rpc: Box<dyn Listener>,
    http: Box<dyn Listener>,
    dns: Option<dns::Sockets>,
    consul: Option<Box<dyn Listener>>,
}

impl Sockets {
    /// A socket belongs to the runtime that binds it. Only the rpc listener stays on Raft's.
    async fn bind(
        config: &Config,
        network: &Arc<dyn Network>,
        callers: &Handle,
    ) -> Result<Self, Error> {
        let failed = |flag, address: &str| {
            let address = address.to_owned();
            move |cause| Error::Listen { flag, address, cause }
        };
        let rpc = network
            .listen(&config.rpc_addr)
            .await
            .map_err(failed("--rpc-addr", &config.rpc_addr))?;
        let network = network.clone();
        let http_addr = config.http_addr.clone();
        let dns_addr = config.dns_addr.clone();
        let consul_addr = config.consul_addr.clone();
        let binding = callers.spawn(async move {
            let http =
                network.listen(&http_addr).await.map_err(failed("--http-addr", &http_addr))?;
            let mut sockets = Self { rpc, http, dns: None, consul: None };
            if let Some(address) = consul_addr {
                let bound = network.listen(&address).await;
                sockets.consul = Some(bound.map_err(failed("--consul-addr", &address))?);
            }
            if let Some(address) = dns_addr {
                let bound = dns::Sockets::bind(&*network, &address).await;
                sockets.dns = Some(bound.map_err(failed("--dns-addr", &address))?);
            }
            Ok(sockets)
        });
        binding.await.map_err(|error| Error::Threads(error.into()))?
    }

    fn check_exposure(&self, config: &Config) -> Result<(), String> {
        config.check_exposure("--rpc-addr", self.rpc.address())?;
        config.check_exposure("--http-addr", self.http.address())?;
        if let Some(consul) = &self.consul {
            config.check_exposure("--consul-addr", consul.address())?;
        }
        if let Some(dns) = &self.dns {
            config.check_exposure("--dns-addr", dns.address())?;
        }
        Ok(())
    }
}

fn read_dns_token(config: &Config, platform: &Platform) -> Result<String, String> {
    match &config.dns_token_file {
        Some(path) => muster_tls::read_secret_on(&*platform.disk, path),
        None => Ok(String::new()),
    }
}

/// The changes that a server replays or catches up on at its start were made at unknown times.
async fn time_events_once_caught_up(cluster: Arc<Cluster>) -> Infallible {
    while !cluster.has_caught_up() {
        sleep(CATCH_UP_POLL).await;
    }
    cluster.events().go_live();
    pending().await
}

fn announce_expiry(cluster: &Cluster, tls: Option<&Tls>) {
    let expiry = tls.map(Tls::expiry).unwrap_or_default();
    let in_ms = |seconds: i64| u64::try_from(seconds).unwrap_or(0).saturating_mul(1000);
    cluster.update_notice(|notice| {
        notice.certificate_expiry_ms = in_ms(expiry.own);
        notice.authority_expiry_ms = in_ms(expiry.ca);
    });
}

/// Serves until `stop` resolves, or until the server cannot go on. Raft runs on the current runtime.
///
/// `on_open` is called once the data directory has been checked and replayed. Each time that
/// `reload` resolves, the certificates and the DNS token are read again.
pub async fn run(
    config: Config,
    environment: Environment,
    on_open: impl FnOnce(),
    mut reload: impl AsyncFnMut(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let platform = environment.platform.clone();
    let tls = config.tls.clone().map(|files| Tls::for_server(files, &config.region));
    let tls = tls.transpose().map_err(Error::Config)?;
    let dns_token = read_dns_token(&config, &platform).map_err(Error::Config)?;
    // A runtime serves its tasks in turn. With thousands of requests ready, a heartbeat that shared
    // their queue would wait longer than an election timeout. So callers get a runtime of their own.
    let callers = platform.workers.start_runtime("callers").map_err(Error::Threads)?;
    let sockets = Sockets::bind(&config, &platform.network, &callers).await?;
    sockets.check_exposure(&config).map_err(Error::Config)?;
    let (metrics, exporter) = metrics::start().map_err(Error::Config)?;
    let replica_config = config
        .for_replica(sockets.rpc.address(), tls.clone(), environment, metrics.clone())
        .map_err(Error::Config)?;
    let links = {
        let _on_callers = callers.enter();
        Links::new(&config, &platform.network, tls.as_ref()).map_err(Error::Config)?
    };

    // These tasks end when this function returns.
    let mut background = JoinSet::new();
    background.spawn_on(metrics::keep_up(exporter.clone()), &callers);
    let store =
        Arc::new(Store::new(config.version.clone(), platform.workers.clone(), metrics.clone()));
    let (replica, mut raft_tasks) = muster_raft::open(replica_config, store.clone()).await?;
    on_open();
    if store.state().is_bootstrapped() && !config.acl {
        tracing::warn!("this cluster has tokens, but without --acl this server asks for none");
    }
    let stopping = CancellationToken::new();
    let cluster = Arc::new(Cluster::new(&config, replica.clone(), store, stopping.clone()));
    pipeline::check_role(&cluster, cluster.profile()).map_err(Error::Config)?;
    announce_expiry(&cluster, tls.as_ref());
    let foundation = Foundation {
        platform: platform.clone(),
        replica: replica.clone(),
        cluster: cluster.clone(),
        links,
        metrics,
        exporter,
        tls: tls.clone(),
    };
    let parts = pipeline::assemble(&config, foundation);
    let directory = Arc::new(DnsDirectory::new(parts.pipeline.reads.clone()));
    directory.set_token(dns_token);
    let targets = Targets {
        pipeline: parts.pipeline,
        replica: replica.clone(),
        leader: parts.leader.clone(),
        for_secondaries: parts.for_secondaries,
        other_regions: parts.other_regions,
    };
    let routes = routes::build(&config, targets).map_err(Error::Config)?;

    let limits =
        ConnectionLimits::within(platform.network.raise_socket_limit(), sockets.consul.is_some());
    tracing::info!(
        name = config.name,
        id = %cluster.view().me,
        version = %config.version,
        http = %sockets.http.address(),
        rpc = %sockets.rpc.address(),
        dns = sockets.dns.as_ref().map(|dns| tracing::field::display(dns.address())),
        consul = sockets.consul.as_ref().map(|own| tracing::field::display(own.address())),
        tls = tls.is_some(),
        acl = config.acl,
        "serving"
    );
    let serve = |socket, protocol, handler, max_connections| {
        let service = Service { protocol, handler, tls: tls.clone(), callers: callers.clone() };
        muster_listener::serve(socket, service, max_connections, stopping.clone())
    };
    let mut listeners = JoinSet::new();
    let peers = PeerRoutes { is_peer: is_peer_route, is_consensus: is_consensus_route };
    listeners.spawn(serve(sockets.rpc, Protocol::Grpc(peers), routes.rpc, limits.grpc));
    listeners.spawn_on(serve(sockets.http, Protocol::Http, routes.http, limits.http), &callers);
    if let Some(socket) = sockets.consul {
        listeners.spawn_on(serve(socket, Protocol::Http, routes.consul, limits.consul), &callers);
    }
    if let Some(sockets) = sockets.dns {
        let responder =
            dns::Responder::new(config.dns.clone(), directory.clone(), platform.random.clone());
        background.spawn_on(dns::serve(sockets, responder, limits.dns), &callers);
        background.spawn_on(directory.clone().keep_checking_token(), &callers);
    }
    if let Some(tls) = tls.clone() {
        background.spawn_on(async move { tls.keep_warning_of_expiry().await }, &callers);
    }
    background.spawn_on(time_events_once_caught_up(cluster.clone()), &callers);
    for task in parts.tasks {
        background.spawn_on(task, &callers);
    }

    let keep_reloading = async {
        loop {
            reload().await;
            let certificates = tls.as_ref().map_or(Ok(()), Tls::reload);
            announce_expiry(&cluster, tls.as_ref());
            let token = read_dns_token(&config, &platform).map(|token| directory.set_token(token));
            match certificates.and(token) {
                Ok(()) => tracing::info!("reloaded"),
                Err(cause) => {
                    tracing::error!("cannot reload {cause}; the previous one stays in use")
                }
            }
        }
    };
    tokio::select! {
        () = keep_reloading => {}
        error = raft_tasks.run(&*parts.leader) => return Err(error.into()),
        cause = pipeline::role_contradicted(&cluster) => return Err(Error::Config(cause)),
        never = parts.version_raising => match never {},
        () = stop => tracing::info!("stopping"),
    }

    if let Ok(successor) = hand_over(&replica, None).await {
        tracing::info!(to = successor.profile.name, "handed over the leadership");
    }
    stopping.cancel();
    parts.writes_in_progress.close();
    let _ = timeout(DRAIN_TIMEOUT, parts.writes_in_progress.wait()).await;
    replica.shut_down().await;
    let _ = timeout(DRAIN_TIMEOUT / 4, listeners.join_all()).await;
    Ok(())
}
