use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

/// A TCP connection, which sends small writes without delay.
pub type Connection = Box<dyn ByteStream>;

pub trait Listener: Send + Sync {
    /// The address that is bound, with the port that was chosen if 0 was asked for.
    fn address(&self) -> SocketAddr;

    /// Returns the next connection, and the address of its other end.
    fn accept(&self) -> BoxFuture<'_, io::Result<(Connection, SocketAddr)>>;
}

impl dyn Listener {
    /// As [`Listener::accept`], but it waits out a failure, such as a lack of files.
    pub async fn next_connection(&self) -> (Connection, SocketAddr) {
        loop {
            match self.accept().await {
                Ok(accepted) => return accepted,
                Err(error) => tracing::warn!(%error, "cannot accept a connection"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

/// Who sent a datagram, and to which of this host's addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    pub remote: SocketAddr,
    pub local: Option<IpAddr>,
}

pub trait DatagramSocket: Send + Sync {
    /// Returns the length of the next datagram, which it has put into `buffer`.
    fn receive<'a>(&'a self, buffer: &'a mut [u8]) -> BoxFuture<'a, io::Result<(usize, Route)>>;

    /// Sends `bytes` back along `route`, from the address that was asked.
    fn reply<'a>(&'a self, bytes: &'a [u8], route: Route) -> BoxFuture<'a, io::Result<()>>;
}
