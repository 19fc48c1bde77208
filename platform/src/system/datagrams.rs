//! A UDP socket that replies from the address that was asked.
//!
//! On a wildcard address the kernel would choose the source by route. The asker of a host's second
//! address, or of a floating one, would then drop the reply.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;

use futures::future::BoxFuture;
use nix::libc::{in_addr, in_pktinfo, in6_addr, in6_pktinfo};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use tokio::io::Interest;
use tokio::net::UdpSocket;

use crate::{DatagramSocket, Route};

pub(super) struct Datagrams(UdpSocket);

impl Datagrams {
    pub(super) async fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind(address).await?;
        match address {
            SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true),
            SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true),
        }?;
        Ok(Self(socket))
    }

    fn try_receive(&self, buffer: &mut [u8]) -> io::Result<(usize, Route)> {
        let mut pieces = [IoSliceMut::new(buffer)];
        let mut control = nix::cmsg_space!(in6_pktinfo);
        let socket = self.0.as_raw_fd();
        let message = recvmsg(socket, &mut pieces, Some(&mut control), MsgFlags::empty())?;
        let remote = message.address.and_then(socket_address).ok_or(io::ErrorKind::InvalidData)?;
        let local = match message.cmsgs()?.next() {
            Some(ControlMessageOwned::Ipv4PacketInfo(info)) => {
                Some(Ipv4Addr::from(info.ipi_spec_dst.s_addr.to_ne_bytes()).into())
            }
            Some(ControlMessageOwned::Ipv6PacketInfo(info)) => Some(info.ipi6_addr.s6_addr.into()),
            _ => None,
        };
        Ok((message.bytes, Route { remote, local }))
    }

    /// The reply names no interface, since the way back may be through another.
    fn try_reply(&self, bytes: &[u8], route: Route) -> io::Result<()> {
        let remote = SockaddrStorage::from(route.remote);
        let send = |source: &[ControlMessage]| {
            let pieces = [IoSlice::new(bytes)];
            sendmsg(self.0.as_raw_fd(), &pieces, source, MsgFlags::empty(), Some(&remote))
        };
        match route.local {
            Some(IpAddr::V4(local)) => {
                let local = in_addr { s_addr: u32::from_ne_bytes(local.octets()) };
                let info = in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: local, ipi_addr: local };
                send(&[ControlMessage::Ipv4PacketInfo(&info)])?
            }
            Some(IpAddr::V6(local)) => {
                let local = in6_addr { s6_addr: local.octets() };
                let info = in6_pktinfo { ipi6_ifindex: 0, ipi6_addr: local };
                send(&[ControlMessage::Ipv6PacketInfo(&info)])?
            }
            None => send(&[])?,
        };
        Ok(())
    }
}

impl DatagramSocket for Datagrams {
    fn receive<'a>(&'a self, buffer: &'a mut [u8]) -> BoxFuture<'a, io::Result<(usize, Route)>> {
        Box::pin(self.0.async_io(Interest::READABLE, || self.try_receive(buffer)))
    }

    fn reply<'a>(&'a self, bytes: &'a [u8], route: Route) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(self.0.async_io(Interest::WRITABLE, move || self.try_reply(bytes, route)))
    }
}

fn socket_address(address: SockaddrStorage) -> Option<SocketAddr> {
    match address.as_sockaddr_in() {
        Some(&v4) => Some(v4.into()),
        None => address.as_sockaddr_in6().map(|&v6| v6.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_wildcard_socket_replies_from_the_address_that_was_asked() {
        let server = Datagrams::bind(([0, 0, 0, 0], 0).into()).await.unwrap();
        let asked = SocketAddr::from(([127, 0, 0, 2], server.0.local_addr().unwrap().port()));
        let asker = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        asker.send_to(b"?", asked).await.unwrap();
        let (length, route) = server.receive(&mut [0; 8]).await.unwrap();
        server.reply(b"!!", route).await.unwrap();
        assert_eq!((length, asker.recv_from(&mut [0; 8]).await.unwrap()), (1, (2, asked)));
    }
}
