//! A channel to a name, which may stand for several servers.
//!
//! A connection that opens says little, since a server that hangs still accepts. So the channel's user
//! says when a call has failed, and the next connection goes to the name's next address.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::transport::{Channel, Uri};

use crate::{Connection, Network};
#[cfg(feature = "server")]
use crate::{DatagramSocket, Listener};

const MAX_ADDRESSES: usize = 32;
/// No address gets a smaller share of the time to connect.
const MIN_TIMEOUT: Duration = Duration::from_millis(300);

type Dial = Box<dyn Fn(Arc<dyn Network>) -> Channel + Send + Sync>;

pub struct NamedChannel {
    rotation: Rotation,
    dial: Dial,
    current: Mutex<Turn>,
}

/// The channel as it is until the next [`NamedChannel::move_on`].
#[derive(Clone)]
pub struct Turn {
    pub channel: Channel,
    number: u64,
}

impl NamedChannel {
    /// `dial` makes a lazy channel on the network that it is given.
    pub fn new(
        network: Arc<dyn Network>,
        dial: impl Fn(Arc<dyn Network>) -> Channel + Send + Sync + 'static,
    ) -> Self {
        let rotation = Rotation { network, position: Arc::default() };
        let first = Turn { channel: dial(Arc::new(rotation.clone())), number: 0 };
        Self { rotation, dial: Box::new(dial), current: Mutex::new(first) }
    }

    pub fn turn(&self) -> Turn {
        self.current.lock().clone()
    }

    /// Goes to the next address, if there are several. Of calls that fail together, only the first does.
    pub fn move_on(&self, failed: &Turn) {
        let mut current = self.current.lock();
        let mut position = self.rotation.position.lock();
        if current.number == failed.number && position.has_others {
            position.has_failed = true;
            drop(position);
            *current = self.turn_after(&current);
        }
    }

    /// Lets the connection close once the calls on it have ended.
    pub fn hang_up(&self) {
        let mut current = self.current.lock();
        *current = self.turn_after(&current);
    }

    fn turn_after(&self, last: &Turn) -> Turn {
        Turn { channel: (self.dial)(Arc::new(self.rotation.clone())), number: last.number + 1 }
    }
}

#[derive(Default)]
struct Position {
    /// The address that was dialled last.
    last: Option<SocketAddr>,
    has_failed: bool,
    has_others: bool,
}

impl Position {
    /// Puts `addresses` in the order in which to try them. The resolver chooses only the very first.
    fn arrange(&mut self, addresses: &mut Vec<SocketAddr>) {
        let last = self.last.or(addresses.first().copied());
        addresses.sort_unstable();
        addresses.dedup();
        addresses.truncate(MAX_ADDRESSES);
        let skips_last = std::mem::take(&mut self.has_failed);
        let is_before =
            |address: &SocketAddr| Some(*address) < last || (skips_last && Some(*address) == last);
        let passed = addresses.partition_point(is_before);
        addresses.rotate_left(passed);
        self.has_others = addresses.len() > 1;
    }
}

/// A network on which one name is dialled at its addresses in turn. Clones share the position.
#[derive(Clone)]
struct Rotation {
    network: Arc<dyn Network>,
    position: Arc<Mutex<Position>>,
}

impl Rotation {
    async fn connect_in_turn(self, uri: Uri, limit: Duration) -> io::Result<Connection> {
        let name = uri.authority().ok_or(ErrorKind::InvalidInput)?.to_string();
        if name.parse::<SocketAddr>().is_ok() {
            return self.network.connect(uri, limit).await;
        }
        let mut addresses = self.network.resolve(name).await?;
        self.position.lock().arrange(&mut addresses);
        let share = MIN_TIMEOUT.max(limit / addresses.len().max(1) as u32);
        let connecting = async {
            let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
            for address in addresses {
                self.position.lock().last = Some(address);
                let uri = format!("http://{address}").parse().map_err(io::Error::other)?;
                outcome = self.network.connect(uri, share).await;
                if outcome.is_ok() {
                    break;
                }
            }
            outcome
        };
        timeout(limit, connecting).await?
    }
}

impl Network for Rotation {
    fn connect(&self, uri: Uri, timeout: Duration) -> BoxFuture<'static, io::Result<Connection>> {
        Box::pin(self.clone().connect_in_turn(uri, timeout))
    }

    fn resolve(&self, address: String) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> {
        self.network.resolve(address)
    }

    #[cfg(feature = "server")]
    fn listen<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Listener>>> {
        self.network.listen(address)
    }

    #[cfg(feature = "server")]
    fn bind_udp(&self, address: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn DatagramSocket>>> {
        self.network.bind_udp(address)
    }

    #[cfg(feature = "server")]
    fn raise_socket_limit(&self) -> u64 {
        self.network.raise_socket_limit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_leads_to_the_next_address_however_the_resolver_shuffles_them() {
        let mut position = Position::default();
        let mut first_of = |ports: [u16; 3], has_failed| {
            let mut addresses = ports.map(|port| SocketAddr::from(([10, 0, 0, 1], port))).to_vec();
            position.has_failed = has_failed;
            position.arrange(&mut addresses);
            position.last.insert(addresses[0]).port()
        };
        assert_eq!(first_of([2, 1, 3], false), 2);
        assert_eq!(first_of([3, 2, 1], false), 2);
        assert_eq!(first_of([2, 1, 3], true), 3);
        assert_eq!(first_of([3, 2, 1], true), 1);
    }
}
