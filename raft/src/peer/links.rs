//! Where each server is, and the connections to it.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use super::wire::peer_client::PeerClient;
use super::wire::{Addressee, DescribeRequest, Description, MAX_MESSAGE_BYTES};
use crate::identity::Identity;
use crate::{Dialer, Member};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const PING_INTERVAL: Duration = Duration::from_secs(1);

const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_CHANNELS: usize = 256;

/// Each lane is a connection of its own, so that a heartbeat never queues behind bulk data.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Control,
    Log,
    Snapshot,
    Forward,
}

impl Lane {
    /// On a slow link a ping waits behind the data that was sent before it.
    fn ping_timeout(self) -> Duration {
        Duration::from_secs(match self {
            Self::Control | Self::Forward => 3,
            Self::Log => 10,
            Self::Snapshot => 30,
        })
    }
}

struct PeerAddress {
    recorded: String,
    /// Where the server last said it is. With no leader its record cannot change, yet it must be
    /// reached to elect one.
    announced: Option<String>,
}

pub(crate) struct Links {
    identity: Arc<Identity>,
    dialer: Dialer,
    /// Raft's runtime. Its connections must run there, whichever task dials first.
    runtime: Handle,
    servers: Mutex<BTreeMap<u64, PeerAddress>>,
    /// This notifies whenever an address in `servers` may have changed.
    address_changes: watch::Sender<()>,
    has_failed_to_forward: AtomicBool,
    channels: Mutex<BTreeMap<(Lane, String), Channel>>,
}

impl Links {
    pub(crate) fn new(identity: Arc<Identity>, dialer: Dialer) -> Self {
        Self {
            identity,
            dialer,
            runtime: Handle::current(),
            servers: Mutex::default(),
            address_changes: watch::Sender::default(),
            has_failed_to_forward: AtomicBool::new(false),
            channels: Mutex::default(),
        }
    }

    pub(crate) fn note_members(&self, members: &[Member]) {
        let mut servers = self.servers.lock();
        let mut known = std::mem::take(&mut *servers);
        for member in members {
            let recorded = member.profile.address.clone();
            let unchanged = known.remove(&member.id.0).filter(|old| old.recorded == recorded);
            servers.insert(
                member.id.0,
                unchanged.unwrap_or(PeerAddress { recorded, announced: None }),
            );
        }
        self.address_changes.send_replace(());
    }

    pub(crate) fn note_announcement(&self, id: u64, address: &str) {
        if let Some(server) = self.servers.lock().get_mut(&id) {
            server.announced = Some(address.to_owned());
        }
        self.address_changes.send_replace(());
    }

    /// Resolves once the server has another address than it has now. A transfer to the old one must
    /// then end, since the pings of a lane for bulk data take long to find that nobody is there.
    pub(crate) fn moved(
        self: Arc<Self>,
        id: u64,
        fallback: String,
    ) -> impl Future<Output = Status> {
        let mut changes = self.address_changes.subscribe();
        let before = self.address_of(id, &fallback);
        async move {
            while self.address_of(id, &fallback) == before {
                // The sender lives as long as `self`.
                let _ = changes.changed().await;
            }
            Status::unavailable("the server has moved")
        }
    }

    pub(crate) fn note_forward(&self, has_connected: bool) {
        self.has_failed_to_forward.store(!has_connected, Ordering::Relaxed);
    }

    /// Whether the last attempt to forward a request found no connection.
    pub(crate) fn has_failed_to_forward(&self) -> bool {
        self.has_failed_to_forward.load(Ordering::Relaxed)
    }

    /// `fallback` serves a member that is too new to have been noted.
    pub(crate) fn address_of(&self, id: u64, fallback: &str) -> String {
        let servers = self.servers.lock();
        let known = servers.get(&id).map(|s| s.announced.as_ref().unwrap_or(&s.recorded));
        known.map_or(fallback, String::as_str).to_owned()
    }

    pub(crate) fn server(
        &self,
        id: u64,
        fallback: &str,
        lane: Lane,
    ) -> Result<(PeerClient<Channel>, Addressee), Status> {
        let cluster_id =
            self.identity.cluster_id().ok_or_else(|| Status::unavailable("no cluster"))?;
        let client = self.address(self.address_of(id, fallback), lane)?;
        Ok((client, Addressee { cluster_id, server_id: id }))
    }

    pub(crate) fn address(
        &self,
        address: String,
        lane: Lane,
    ) -> Result<PeerClient<Channel>, Status> {
        let mut channels = self.channels.lock();
        let key = (lane, address);
        let channel = match channels.get(&key) {
            Some(channel) => channel.clone(),
            None => {
                let channel =
                    self.dial(&key.1, lane).map_err(|e| Status::unavailable(e.to_string()))?;
                if channels.len() >= MAX_CHANNELS {
                    channels.clear();
                }
                channels.insert(key, channel.clone());
                channel
            }
        };
        Ok(PeerClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    /// Asks whoever listens at `address` who it is.
    pub(crate) async fn describe(
        &self,
        address: String,
        lane: Lane,
        request: DescribeRequest,
    ) -> Option<Description> {
        let mut client = self.address(address, lane).ok()?;
        Some(timeout(DESCRIBE_TIMEOUT, client.describe(request)).await.ok()?.ok()?.into_inner())
    }

    /// Returns `None` if the member is silent, or another server has its address.
    pub(crate) async fn describe_member(&self, member: &Member, lane: Lane) -> Option<Description> {
        let address = self.address_of(member.id.0, &member.profile.address);
        let description = self.describe(address, lane, DescribeRequest::default()).await?;
        (description.server_id == member.id.0).then_some(description)
    }

    /// Whether the member's host answers that nothing listens at its address.
    pub(crate) async fn is_refused_by(&self, member: &Member) -> bool {
        let address = self.address_of(member.id.0, &member.profile.address);
        let Ok(mut client) = self.address(address, Lane::Control) else { return false };
        let answer = timeout(DESCRIBE_TIMEOUT, client.describe(DescribeRequest::default())).await;
        let Ok(Err(status)) = answer else { return false };
        let causes = std::iter::successors(status.source(), |&cause| cause.source());
        let mut errors = causes.filter_map(|cause| cause.downcast_ref::<io::Error>());
        errors.any(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    }

    /// A host name is resolved again at each reconnection.
    fn dial(&self, address: &str, lane: Lane) -> Result<Channel, tonic::transport::Error> {
        let _context = (lane != Lane::Forward).then(|| self.runtime.enter());
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?
            .user_agent(format!("muster-server/{}", self.identity.profile.name))?;
        let endpoint = muster_platform::with_pings(endpoint, PING_INTERVAL, lane.ping_timeout());
        Ok((self.dialer)(endpoint, CONNECT_TIMEOUT))
    }
}

pub(crate) fn has_failed_to_connect(status: &Status) -> bool {
    let mut causes = std::iter::successors(status.source(), |&cause| cause.source());
    causes.any(|cause| cause.is::<tonic::ConnectError>())
}
