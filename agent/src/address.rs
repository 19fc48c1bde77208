//! This host's addresses.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::sync::watch;

use crate::options::Options;
use crate::wanted::{self, Wanted};

const REFRESH_INTERVAL: Duration = Duration::from_secs(30);

/// The node's address: the one that was given, or else the one from which it reaches the servers.
pub(crate) struct OwnAddress {
    given: Option<String>,
    servers: Vec<String>,
    current: Option<IpAddr>,
    wanted: watch::Sender<Wanted>,
}

impl OwnAddress {
    /// `advertised` lets an agent that dials its server on loopback find its outward address.
    pub(crate) fn new(
        options: &Options,
        advertised: Vec<String>,
        wanted: watch::Sender<Wanted>,
    ) -> Self {
        let servers = options.servers.iter().cloned().chain(advertised).collect();
        Self { given: options.address.clone(), servers, current: None, wanted }
    }

    pub(crate) async fn refresh(&mut self) {
        // Only the loss of the address changes it, never a resolver's or a route's bad moment.
        if self.given.is_none() && !self.current.is_some_and(|ip| !ip.is_loopback() && is_own(ip)) {
            self.current = self.find().await.or(self.current);
        }
        let address = self.given.clone().or(self.current.map(|ip| ip.to_string()));
        wanted::set(&self.wanted, |wanted| Some(&mut wanted.address), address.unwrap_or_default());
    }

    pub(crate) async fn keep_fresh(&mut self) -> Infallible {
        loop {
            tokio::time::sleep(REFRESH_INTERVAL).await;
            self.refresh().await;
        }
    }

    async fn find(&self) -> Option<IpAddr> {
        let mut loopback = None;
        for server in &self.servers {
            let mut sources: Vec<_> =
                lookup_host(server).await.into_iter().flatten().filter_map(source_toward).collect();
            sources.sort();
            match sources.iter().find(|source| !source.is_loopback()) {
                Some(&outward) => return Some(outward),
                None => loopback = loopback.or(sources.first().copied()),
            }
        }
        loopback
    }
}

/// Connecting a UDP socket picks a route and sends nothing.
fn source_toward(server: SocketAddr) -> Option<IpAddr> {
    let any = if server.is_ipv4() {
        IpAddr::from(Ipv4Addr::UNSPECIFIED)
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(server).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

fn is_own(ip: IpAddr) -> bool {
    of_interfaces().contains(&ip)
}

/// Those that another host could dial, in the order of the interfaces.
pub(crate) fn of_interfaces() -> Vec<IpAddr> {
    let all = if_addrs::get_if_addrs().unwrap_or_default();
    all.iter()
        .filter(|one| !one.is_loopback() && !one.is_link_local())
        .map(if_addrs::Interface::ip)
        .collect()
}

/// A private address, else a public one, and of each kind IPv4 first.
pub(crate) fn private_else_public(addresses: &[IpAddr]) -> Option<IpAddr> {
    let is_private = |ip: &IpAddr| match ip {
        // 100.64.0.0/10 is shared behind carriers and VPNs.
        IpAddr::V4(ip) => ip.is_private() || matches!(ip.octets(), [100, 64..128, ..]),
        IpAddr::V6(ip) => ip.is_unique_local(),
    };
    addresses.iter().copied().min_by_key(|ip| (!is_private(ip), ip.is_ipv6()))
}
