use std::io;
use std::net::SocketAddr;

use futures::future::BoxFuture;
use tokio::net::{TcpListener, TcpSocket};

use crate::{Connection, Listener};

const BACKLOG: u32 = 4096;

/// A caller that takes none of its answer for this long is dropped, which frees the answer.
#[cfg(target_os = "linux")]
const UNREAD_TIMEOUT_MS: u32 = 30_000;

pub(super) struct SystemListener {
    listener: TcpListener,
    address: SocketAddr,
}

impl SystemListener {
    pub(super) async fn bind(address: &str) -> io::Result<Self> {
        // `localhost` often names ::1 first, on hosts that have no IPv6.
        let resolved = tokio::net::lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
        let resolved = resolved.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = if resolved.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(resolved)?;
        let address = socket.local_addr()?;
        Ok(Self { listener: socket.listen(BACKLOG)?, address })
    }
}

impl Listener for SystemListener {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<(Connection, SocketAddr)>> {
        Box::pin(async {
            let (stream, remote) = self.listener.accept().await?;
            let _ = stream.set_nodelay(true);
            #[cfg(target_os = "linux")]
            let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, UNREAD_TIMEOUT_MS);
            Ok((Box::new(stream) as Connection, remote))
        })
    }
}
