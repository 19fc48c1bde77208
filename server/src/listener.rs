//! Accepts connections, within a limit, and closes them gracefully. Transport only.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use muster_proto::v1::Reason;
use muster_tls::{Accepted, Bearer, Role, Tls};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: u64 = 65_536;
const MAX_DNS_CONNECTIONS: u64 = 512;
/// Kept for the log, snapshots and calls to peers, so that callers cannot starve Raft.
const RESERVED_FILES: u64 = 192;
const REFUSALS_AT_ONCE: usize = 32;
const BACKLOG: u32 = 4096;
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than Go's clients keep an idle connection, so that they close it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD_BYTES: usize = 64 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(20);
const MAX_STREAMS: u32 = 16_384;

const TOO_MANY: &[u8] = b"HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\n\
    X-Muster-Error: over_limit\r\nContent-Type: text/plain\r\nContent-Length: 36\r\n\r\n\
    this server has too many connections";

const NOT_TLS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\
    X-Muster-Error: invalid\r\nContent-Type: text/plain\r\nContent-Length: 29\r\n\r\n\
    this server speaks only HTTPS";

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

/// Whose part of the process's open files.
pub(crate) enum FileShare {
    Of(Protocol),
    Dns,
}

impl FileShare {
    /// An HTTP watcher takes a connection of its own, where gRPC calls share one.
    pub(crate) fn connections(self) -> usize {
        let hard = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let third = files.saturating_sub(RESERVED_FILES) / 3;
        let dns = (third / 8).min(MAX_DNS_CONNECTIONS);
        let share = match self {
            Self::Of(Protocol::Http) => 2 * third - dns,
            Self::Of(Protocol::Grpc) => third,
            Self::Dns => dns,
        };
        share.clamp(16, MAX_CONNECTIONS) as usize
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

async fn converse(
    stream: TcpStream,
    protocol: Protocol,
    routes: Router,
    tls: Option<Tls>,
    callers: Handle,
    watcher: Watcher,
) {
    let _ = stream.set_nodelay(true);
    // Drops a caller that takes none of its answer for this long, which frees the answer.
    #[cfg(target_os = "linux")]
    let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, 30_000);
    let (stream, bearer) = match tls {
        None => (Either::Left(stream), None),
        // A fleet's handshakes are too much work for Raft's runtime.
        Some(tls) => match callers.spawn(shake_hands(stream, protocol, tls)).await {
            Ok(Ok(Accepted { stream, bearer })) => (Either::Right(stream), bearer),
            _ => return,
        },
    };
    let may_be_server = matches!(stream, Either::Left(_)) || bearer.is_some();
    let (io, routes) = (TokioIo::new(stream), TowerToHyperService::new(routes));
    let service = service_fn(move |mut request: hyper::Request<Incoming>| {
        if let Some(bearer) = &bearer {
            request.extensions_mut().insert(bearer.clone());
        }
        routes.call(request)
    });
    let ended = match protocol {
        Protocol::Http => {
            let mut builder = http1::Builder::new();
            builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
            builder.max_buf_size(MAX_HEAD_BYTES).title_case_headers(true);
            watcher.watch(builder.serve_connection(io, service)).await
        }
        Protocol::Grpc => {
            // Raft's calls come on connections of their own, which stay on its runtime. Any other moves.
            let is_callers = CancellationToken::new();
            let executor = Placing { is_callers: is_callers.clone(), callers: callers.clone() };
            let mut builder = http2::Builder::new(executor);
            builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
            // Callers that give up together must not cost the rest their connection.
            builder
                .max_concurrent_streams(MAX_STREAMS)
                .max_pending_accept_reset_streams(MAX_STREAMS as usize);
            let noticed = is_callers.clone();
            let service = service_fn(move |request: hyper::Request<Incoming>| {
                if !may_be_server || !muster_raft::is_consensus_route(request.uri().path()) {
                    noticed.cancel();
                }
                service.call(request)
            });
            let mut connection = Box::pin(watcher.watch(builder.serve_connection(io, service)));
            match is_callers.run_until_cancelled(&mut connection).await {
                Some(ended) => ended,
                None => callers.spawn(connection).await.unwrap_or(Ok(())),
            }
        }
    };
    if let Err(error) = ended {
        tracing::debug!(%error, ?protocol, "a connection ended");
    }
}

/// Starts a connection's requests. One poll can accept thousands, before the connection has moved.
#[derive(Clone)]
struct Placing {
    is_callers: CancellationToken,
    callers: Handle,
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Placing {
    fn execute(&self, request: F) {
        if self.is_callers.is_cancelled() {
            self.callers.spawn(request);
        } else {
            tokio::spawn(request);
        }
    }
}

/// A client drops an answer that comes before its request, and closing with the request unread
/// would discard the answer too.
async fn refuse(mut stream: TcpStream, answer: &[u8]) -> io::Result<u64> {
    let refusing = async {
        stream.peek(&mut [0]).await?;
        stream.write_all(answer).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream.take(MAX_HEAD_BYTES as u64), &mut tokio::io::sink()).await
    };
    timeout(Duration::from_secs(1), refusing).await?
}

async fn shake_hands(stream: TcpStream, protocol: Protocol, tls: Tls) -> io::Result<Accepted> {
    let mut first = [0];
    timeout(GREETING_TIMEOUT, stream.peek(&mut first)).await??;
    if matches!(protocol, Protocol::Http) && first[0].is_ascii_uppercase() {
        return refuse(stream, NOT_TLS).await.and(Err(io::ErrorKind::InvalidData.into()));
    }
    tls.accept(stream, matches!(protocol, Protocol::Grpc)).await
}

/// Keeps callers that are not servers of `region`, or of any, from the routes that servers use.
pub(crate) async fn only_servers(
    State(region): State<Option<Arc<str>>>,
    request: Request,
    next: Next,
) -> Response {
    let is_server = |bearer: &Bearer| {
        region
            .as_ref()
            .map_or(bearer.server_name().is_some(), |region| bearer.is(Role::Server, region))
    };
    if request.extensions().get().is_some_and(is_server) {
        return next.run(request).await;
    }
    let of = region.map(|region| format!(" for region {region:?}")).unwrap_or_default();
    let message = format!("Permission denied: this call needs a server's certificate{of}");
    tracing::warn!(accessor = "none", operation = "Peer", "denied: {message}");
    Reason::Denied.because(message).into_status().into_http()
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use muster_proto::v1::CheckHealthRequest;
    use muster_proto::v1::cluster_client::ClusterClient;

    use super::*;
    use crate::callers::Callers;

    #[tokio::test]
    async fn no_request_of_a_caller_runs_on_rafts_runtime_not_even_a_connections_first() {
        let (socket, address) = bind("127.0.0.1:0").await.unwrap();
        let name_the_thread = async || {
            let name = std::thread::current().name().unwrap_or_default().to_owned();
            tonic::Status::aborted(name).into_http::<axum::body::Body>()
        };
        let (routes, callers) =
            (Router::new().fallback(name_the_thread), Callers::start().unwrap());
        tokio::spawn(serve(
            socket,
            Protocol::Grpc,
            routes,
            None,
            callers.handle.clone(),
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
