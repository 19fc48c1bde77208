//! A host's network, as muster's platform asks for it.

use std::future::{pending, poll_fn, ready};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use muster_platform::{Connection, DatagramSocket, Listener, Route};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::Uri;

use super::connection::{EndId, Heard, Packet, peer_of};
use super::wires::{Backlog, Network};
use crate::machine::host::Host;

#[derive(Clone)]
pub(crate) struct HostNetwork {
    pub(crate) network: Network,
    pub(crate) host: Arc<Host>,
}

impl HostNetwork {
    /// A host's name stands for its present address.
    async fn call(self, uri: Uri) -> io::Result<Connection> {
        let (name, port) = uri.host().zip(uri.port_u16()).ok_or(ErrorKind::InvalidInput)?;
        let is_named = |host: &Arc<Host>| host.name == name || name.parse() == Ok(host.address());
        let callee = self.network.hosts().into_iter().find(is_named);
        let Some(callee) = callee.filter(|_| self.host.is_running()) else {
            return pending().await;
        };
        let id = self.network.wires().open(self.host, callee, port);
        let stream = Stream { network: self.network, id };
        poll_fn(|context| stream.poll_answer(context)).await?;
        Ok(Box::new(stream))
    }

    fn listen_at(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        let address: SocketAddr = address.parse().map_err(io::Error::other)?;
        let key = (self.host.id, address.port());
        self.network.wires().listeners.insert(key, Backlog::default());
        Ok(Box::new(HostListener { network: self.network.clone(), key, address }))
    }
}

impl muster_platform::Network for HostNetwork {
    fn connect(&self, uri: Uri, timeout: Duration) -> BoxFuture<'static, io::Result<Connection>> {
        let calling = self.clone().call(uri);
        Box::pin(async move { tokio::time::timeout(timeout, calling).await? })
    }

    /// Several hosts may share an alias.
    fn resolve(&self, address: String) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        let (name, port) = address.rsplit_once(':').expect("an address has a port");
        let port = port.parse().expect("a port is a number");
        let is_named = |host: &Arc<Host>| host.name == name || host.has_alias(name);
        let hosts = self.network.hosts().into_iter().filter(is_named).map(|host| host.address());
        let ips = name.parse().into_iter().chain(hosts);
        Box::pin(ready(Ok(ips.map(|ip| SocketAddr::from((ip, port))).collect())))
    }

    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        Box::pin(ready(self.listen_at(address)))
    }

    fn bind_udp(&self, _: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn DatagramSocket>>> {
        Box::pin(ready(Ok(Box::new(SilentSocket) as Box<dyn DatagramSocket>)))
    }

    fn raise_socket_limit(&self) -> u64 {
        65_536
    }
}

/// UDP is not simulated, so no datagram ever arrives. DNS is asked over TCP.
struct SilentSocket;

impl DatagramSocket for SilentSocket {
    fn receive<'a>(&'a self, _: &'a mut [u8]) -> BoxFuture<'a, io::Result<(usize, Route)>> {
        Box::pin(pending())
    }

    fn reply<'a>(&'a self, _: &'a [u8], _: Route) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(ready(Err(ErrorKind::Unsupported.into())))
    }
}

struct HostListener {
    network: Network,
    key: (usize, u16),
    address: SocketAddr,
}

impl Listener for HostListener {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn accept(&self) -> BoxFuture<'_, io::Result<(Connection, SocketAddr)>> {
        Box::pin(poll_fn(|context| {
            let mut wires = self.network.wires();
            let backlog = wires.listeners.entry(self.key).or_default();
            let Some(id) = backlog.waiting.pop_front() else {
                backlog.acceptor = Some(context.waker().clone());
                return Poll::Pending;
            };
            let caller = SocketAddr::from((wires.end(peer_of(id)).host.address(), id.0 as u16));
            let stream: Connection = Box::new(Stream { network: self.network.clone(), id });
            Poll::Ready(Ok((stream, caller)))
        }))
    }
}

impl Drop for HostListener {
    fn drop(&mut self) {
        let mut wires = self.network.wires();
        for id in wires.listeners.remove(&self.key).unwrap_or_default().waiting {
            wires.close(id);
        }
    }
}

struct Stream {
    network: Network,
    id: EndId,
}

impl Stream {
    fn poll_answer(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut wires = self.network.wires();
        let end = wires.end(self.id);
        match end.heard {
            Heard::Nothing => {
                end.reader = Some(context.waker().clone());
                Poll::Pending
            }
            Heard::Reset => Poll::Ready(Err(ErrorKind::ConnectionRefused.into())),
            Heard::Accept | Heard::Finish => Poll::Ready(Ok(())),
        }
    }

    /// A process that has been killed runs on to the end of its step, and must not be heard.
    fn send(&self, packet: Packet) -> io::Result<()> {
        let mut wires = self.network.wires();
        let end = wires.end(self.id);
        if end.heard == Heard::Reset || !end.host.is_running() {
            return Err(ErrorKind::BrokenPipe.into());
        }
        wires.send(self.id, packet);
        Ok(())
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut wires = self.network.wires();
        let end = wires.end(self.id);
        if !end.unread.is_empty() {
            let length = end.unread.len().min(buffer.remaining());
            buffer.put_slice(&end.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        match end.heard {
            Heard::Finish => Poll::Ready(Ok(())),
            Heard::Reset => Poll::Ready(Err(ErrorKind::ConnectionReset.into())),
            Heard::Nothing | Heard::Accept => {
                end.reader = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }
}

/// No write waits. HTTP/2's flow control bounds what is on its way.
impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(self.send(Packet::Data(bytes.to_vec())).map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.send(Packet::Finish))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.network.wires().close(self.id);
    }
}
