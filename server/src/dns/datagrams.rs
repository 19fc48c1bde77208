//! A UDP socket that replies from the address that was asked.
//!
//! On a wildcard address the kernel would choose the source by route. The asker of a host's second
//! address, or of a floating one, would then drop the reply.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use nix::libc::{in_pktinfo, in6_pktinfo};
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use tokio::io::Interest;
use tokio::net::UdpSocket;

pub(super) struct Datagrams(UdpSocket);

/// Who asked, and at which of this host's addresses.
pub(super) struct Path {
    asker: Option<SockaddrStorage>,
    asked: Option<ControlMessageOwned>,
}

impl Datagrams {
    pub(super) async fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind(address).await?;
        match address {
            SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4PacketInfo, &true),
            SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true),
        }?;
        Ok(Self(socket))
    }

    pub(super) async fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, Path)> {
        let receive = || {
            let (mut pieces, mut control) =
                ([IoSliceMut::new(buffer)], nix::cmsg_space!(in6_pktinfo));
            let message =
                recvmsg(self.0.as_raw_fd(), &mut pieces, Some(&mut control), MsgFlags::empty())?;
            Ok((message.bytes, Path { asker: message.address, asked: message.cmsgs()?.next() }))
        };
        self.0.async_io(Interest::READABLE, receive).await
    }

    pub(super) async fn reply(
        &self,
        bytes: &[u8],
        Path { asker, asked }: Path,
    ) -> io::Result<usize> {
        let send = || {
            let send = |source: &[ControlMessage]| {
                sendmsg(
                    self.0.as_raw_fd(),
                    &[IoSlice::new(bytes)],
                    source,
                    MsgFlags::empty(),
                    asker.as_ref(),
                )
            };
            // The way back may be through another interface.
            Ok(match asked {
                Some(ControlMessageOwned::Ipv4PacketInfo(info)) => {
                    send(&[ControlMessage::Ipv4PacketInfo(&in_pktinfo { ipi_ifindex: 0, ..info })])
                }
                Some(ControlMessageOwned::Ipv6PacketInfo(info)) => {
                    send(&[ControlMessage::Ipv6PacketInfo(&in6_pktinfo {
                        ipi6_ifindex: 0,
                        ..info
                    })])
                }
                _ => send(&[]),
            }?)
        };
        self.0.async_io(Interest::WRITABLE, send).await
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
        let (length, path) = server.receive(&mut [0; 8]).await.unwrap();
        server.reply(b"!!", path).await.unwrap();
        assert_eq!((length, asker.recv_from(&mut [0; 8]).await.unwrap()), (1, (2, asked)));
    }
}
