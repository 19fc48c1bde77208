use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::BoxFuture;
use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint, Uri};

use crate::sockets::Connection;
#[cfg(feature = "server")]
use crate::sockets::{DatagramSocket, Listener};

/// TCP and UDP. A socket belongs to the runtime on which it was made.
pub trait Network: Send + Sync {
    /// Resolves the host of `uri`, and connects to its port. Its addresses share `timeout`.
    fn connect(&self, uri: Uri, timeout: Duration) -> BoxFuture<'static, io::Result<Connection>>;

    /// The addresses that `host:port` stands for, in the resolver's order.
    fn resolve(&self, address: String) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>>;

    /// Listens at `host:port`.
    #[cfg(feature = "server")]
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>>;

    #[cfg(feature = "server")]
    fn bind_udp(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn DatagramSocket>>>;

    /// Raises the limit on open files and sockets as far as is allowed, and returns the limit.
    #[cfg(feature = "server")]
    fn raise_socket_limit(&self) -> u64;
}

/// Has each connection ping after `interval` of silence, and fail unless that is answered in `timeout`.
pub fn with_pings(endpoint: Endpoint, interval: Duration, timeout: Duration) -> Endpoint {
    // Once a server has said that it is closing, hyper takes a connection with one open stream for
    // idle. If only busy connections pinged, that stream would wait for a dead host forever.
    endpoint
        .http2_keep_alive_interval(interval)
        .keep_alive_timeout(timeout)
        .keep_alive_while_idle(true)
}

/// A gRPC channel without TLS. It connects on first use, and again after each failure.
///
/// `endpoint` must have no connect timeout of its own, since tonic would report that timeout as a
/// call that may have been sent.
pub fn channel(
    network: Arc<dyn Network>,
    endpoint: Endpoint,
    connect_timeout: Duration,
) -> Channel {
    let connect = move |uri| network.connect(uri, connect_timeout).map_ok(TokioIo::new);
    endpoint.connect_with_connector_lazy(tower::service_fn(connect))
}
