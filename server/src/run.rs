//! Assembles a server, and takes it down in order.

use std::sync::Arc;
use std::time::Duration;

use muster_raft::Replica;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::callers::Callers;
use crate::listener::{self, Protocol};
use crate::pipeline::Pipeline;
use crate::store::Store;
use crate::{Config, grpc, http};

/// How long requests in progress may take to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error("cannot listen on {address} ({flag}): {cause}")]
    Listen { flag: &'static str, address: String, cause: std::io::Error },
    #[error("cannot start threads: {0}")]
    Threads(std::io::Error),
    #[error(transparent)]
    Replica(#[from] muster_raft::Error),
}

async fn bind(
    flag: &'static str,
    address: &str,
) -> Result<(TcpListener, std::net::SocketAddr), Error> {
    let bound = listener::bind(address).await;
    bound.map_err(|cause| Error::Listen { flag, address: address.to_owned(), cause })
}

/// Serves until `stop` resolves, or until the server cannot go on.
///
/// `on_open` is called once the data directory has been checked and replayed.
pub async fn run(
    config: Config,
    on_open: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (rpc_listener, rpc_addr) = bind("--rpc-addr", &config.rpc_addr).await?;
    let (http_listener, http_addr) = bind("--http-addr", &config.http_addr).await?;
    let replica_config = config.for_replica(rpc_addr).map_err(Error::Config)?;
    let store = Arc::new(Store::new(config.version.clone()));
    let (replica, mut duties) = Replica::open(replica_config, store.clone()).await?;
    on_open();

    let stopping = CancellationToken::new();
    let pipeline = Arc::new(Pipeline::new(replica.clone(), store, stopping.clone()));
    let rpc_routes = grpc::add_routes(replica.peer_routes(pipeline.clone()), &pipeline);
    let callers = Callers::start().map_err(Error::Threads)?;
    let serve = |socket, protocol, routes| {
        listener::serve(socket, protocol, routes, callers.handle.clone(), stopping.clone())
    };
    let mut listeners = JoinSet::new();
    listeners.spawn(serve(rpc_listener, Protocol::Grpc, rpc_routes));
    listeners.spawn_on(
        serve(http_listener, Protocol::Http, http::routes(pipeline.clone())),
        &callers.handle,
    );
    let id = replica.view().me;
    tracing::info!(name = config.name, %id, version = %config.version, http = %http_addr, rpc = %rpc_addr, "serving");

    tokio::select! {
        error = duties.run(&*pipeline) => return Err(error.into()),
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
