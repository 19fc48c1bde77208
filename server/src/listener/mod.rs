//! Accepts connections, within a limit, and closes them gracefully. Transport only.

mod connection;
mod files;
mod servers;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::{IntoResponse, Response};
use hyper_util::server::graceful::GracefulShutdown;
use muster_tls::Tls;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use connection::{converse, refuse};
pub(crate) use files::FileShare;
pub(crate) use servers::only_servers;

const REFUSALS_AT_ONCE: usize = 32;
const BACKLOG: u32 = 4096;

const TOO_MANY: &[u8] = b"HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\n\
    X-Muster-Error: over_limit\r\nContent-Type: text/plain\r\nContent-Length: 36\r\n\r\n\
    this server has too many connections";

#[derive(Debug, Clone, Copy)]
pub(crate) enum Protocol {
    Http,
    Grpc,
}

impl Protocol {
    pub(crate) fn refusal(self, error: muster_proto::Error) -> Response {
        match self {
            Self::Http => crate::http::Refusal::from(error).into_response(),
            Self::Grpc => error.into_status().into_http(),
        }
    }
}

pub(crate) async fn bind(address: &str) -> io::Result<(TcpListener, SocketAddr)> {
    // `localhost` often names ::1 first, on hosts that have no IPv6.
    let resolved = tokio::net::lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
    let resolved = resolved.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if resolved.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(resolved)?;
    let bound = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, bound))
}

pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) => tracing::warn!(%error, "cannot accept a connection"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Returns once `stopping` has fired and every connection has finished its requests.
pub(crate) async fn serve(
    listener: TcpListener,
    protocol: Protocol,
    routes: Router,
    tls: Option<Tls>,
    callers: Handle,
    stopping: CancellationToken,
) {
    let slots = Arc::new(Semaphore::new(FileShare::Of(protocol).connections()));
    let refusals = Arc::new(Semaphore::new(REFUSALS_AT_ONCE));
    let routes = routes.layer(axum::middleware::from_fn_with_state(protocol, crate::intake::admit));
    let connections = GracefulShutdown::new();
    while let Some(stream) = stopping.run_until_cancelled(accept(&listener)).await {
        if let Ok(slot) = slots.clone().try_acquire_owned() {
            let serving = converse(
                stream,
                protocol,
                routes.clone(),
                tls.clone(),
                callers.clone(),
                connections.watcher(),
            );
            tokio::spawn(async move { (serving.await, drop(slot)) });
        } else if let (Protocol::Http, None, Ok(slot)) =
            (protocol, &tls, refusals.clone().try_acquire_owned())
        {
            let refusing = refuse(stream, TOO_MANY);
            tokio::spawn(async move { (refusing.await, drop(slot)) });
        }
    }
    drop(listener);
    connections.shutdown().await;
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use muster_proto::v1::CheckHealthRequest;
    use muster_proto::v1::cluster_client::ClusterClient;

    use super::*;
    use crate::callers;

    #[tokio::test]
    async fn no_request_of_a_caller_runs_on_rafts_runtime_not_even_a_connections_first() {
        let (socket, address) = bind("127.0.0.1:0").await.unwrap();
        let name_the_thread = async || {
            let name = std::thread::current().name().unwrap_or_default().to_owned();
            tonic::Status::aborted(name).into_http::<axum::body::Body>()
        };
        let (routes, callers) =
            (Router::new().fallback(name_the_thread), callers::start().unwrap());
        tokio::spawn(serve(
            socket,
            Protocol::Grpc,
            routes,
            None,
            callers,
            CancellationToken::new(),
        ));
        let client = ClusterClient::connect(format!("http://{address}")).await.unwrap();
        let burst =
            (0..100).map(async |_| client.clone().check_health(CheckHealthRequest {}).await);
        for answer in join_all(burst).await {
            assert_eq!(answer.unwrap_err().message(), "callers");
        }
    }
}
