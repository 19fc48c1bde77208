use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use muster_platform::Platform;
use muster_proto::limits::OUTCOME_RETENTION;
use muster_proto::v1::cluster_client::ClusterClient;
use muster_proto::v1::{CheckHealthRequest, GetStatusRequest, ReadMeta, ReadOptions, Voters};
use tokio::task::JoinSet;

use crate::query::Query;
use crate::servers::Servers;
use crate::{
    CheckHealthResponse, ClusterStatus, Error, EventFilter, Events, Reason, Tls, Watch, following,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
/// Longer than a server holds a write and then waits for its commit, so that its own verdict comes.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(12);
const LONG_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3600);

/// A connection to a cluster. Clones are cheap and share it.
///
/// Once a call has succeeded, it follows the cluster's voters in the background. It turns to them when
/// the addresses that it was given fail, so it outlasts the replacement of every server.
#[derive(Clone)]
pub struct Client {
    pub(crate) servers: Arc<Servers>,
    /// The task that follows the voters. It ends with the last clone.
    following: Arc<OnceLock<JoinSet<()>>>,
    pub(crate) is_pinned: bool,
    spreads_load: bool,
    pub(crate) token: Option<Arc<str>>,
    pub(crate) request_id: Option<Arc<str>>,
    pub(crate) cluster: Option<Arc<str>>,
    pub(crate) region: Option<Arc<str>>,
    pub(crate) timeout: Duration,
    pub(crate) attempt_timeout: Duration,
    pub(crate) stale: bool,
}

/// The result of a read.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Answer<T> {
    /// What was asked for.
    pub value: T,
    /// Rises when the value changes. It is the same on every server.
    pub index: u64,
    /// False if a stale read was answered by a server that has no leader.
    pub known_leader: bool,
    /// How long before the answer its server last heard from a leader.
    pub last_contact: Duration,
}

impl<T> Answer<T> {
    pub(crate) fn new((meta, value): (Option<ReadMeta>, T)) -> Self {
        let ReadMeta { index, known_leader, last_contact_ms } = meta.unwrap_or_default();
        Self { value, index, known_leader, last_contact: Duration::from_millis(last_contact_ms) }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let addresses: Vec<_> =
            self.servers.all().iter().map(|server| server.address.clone()).collect();
        f.debug_struct("Client").field("addresses", &addresses).finish_non_exhaustive()
    }
}

impl Client {
    /// Takes rpc addresses as `host:port`, and tries them in that order. A name stands for all of its
    /// addresses. Connects on first use.
    pub fn new(addresses: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        Self::on_platform(Platform::system(), addresses, None)
    }

    /// As [`Client::new`], over TLS.
    pub fn secure(
        addresses: impl IntoIterator<Item = impl AsRef<str>>,
        tls: &Tls,
    ) -> Result<Self, Error> {
        Self::on_platform(Platform::system(), addresses, Some(tls))
    }

    /// Makes a client on a machine that may be simulated. This is no part of the stable API.
    #[doc(hidden)]
    pub fn on_platform(
        platform: Platform,
        addresses: impl IntoIterator<Item = impl AsRef<str>>,
        tls: Option<&Tls>,
    ) -> Result<Self, Error> {
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(Reason::Invalid.because("a muster client needs a tokio runtime"));
        }
        let addresses: Vec<String> =
            addresses.into_iter().map(|text| text.as_ref().trim().into()).collect();
        let servers = Servers::new(platform, &addresses, tls.cloned());
        Ok(Self {
            servers: Arc::new(servers.map_err(|cause| Reason::Invalid.because(cause))?),
            following: Arc::default(),
            is_pinned: false,
            spreads_load: false,
            token: None,
            request_id: None,
            cluster: None,
            region: None,
            timeout: DEFAULT_TIMEOUT,
            attempt_timeout: ATTEMPT_TIMEOUT,
            stale: false,
        })
    }

    /// A client that presents the secret of a token or a node.
    #[must_use]
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.trim().into()), ..self.clone() }
    }

    /// A client that starts no further attempt of a call after `timeout`: 15 s unless set, and at
    /// most 30 s, since the cluster must still remember the first attempt. Zero means one attempt.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(OUTCOME_RETENTION / 2), ..self.clone() }
    }

    /// A client that moves to the next server when one has not answered within `timeout`: 12 s
    /// unless set, and at most that.
    #[must_use]
    pub fn with_attempt_timeout(&self, timeout: Duration) -> Self {
        Self { attempt_timeout: timeout.min(ATTEMPT_TIMEOUT), ..self.clone() }
    }

    /// A client that only the cluster with this [`ClusterStatus::cluster_id`] serves, or one into
    /// which that cluster's backup was restored.
    #[must_use]
    pub fn with_cluster(&self, id: &str) -> Self {
        Self { cluster: Some(id.into()), ..self.clone() }
    }

    /// A client whose calls are forwarded to the servers of this region.
    #[must_use]
    pub fn with_region(&self, region: &str) -> Self {
        Self { region: Some(region.into()), ..self.clone() }
    }

    /// A client for one write, which a later process can send again under the same `id` to learn
    /// its outcome. Otherwise each write gets a random id.
    #[must_use]
    pub fn with_request_id(&self, id: &str) -> Self {
        Self { request_id: Some(id.into()), ..self.clone() }
    }

    /// A client that calls only the addresses that it was given.
    #[must_use]
    pub fn pinned(&self) -> Self {
        Self { is_pinned: true, ..self.clone() }
    }

    /// A client that moves to a random voter that it can reach, at first and then every few minutes,
    /// so that many clients load the servers evenly. Set this before the first call.
    #[must_use]
    pub fn spreading_load(&self) -> Self {
        Self { spreads_load: true, ..self.clone() }
    }

    /// Starts from voters that an earlier process has learned. This is no part of the stable API.
    #[doc(hidden)]
    pub fn recall_voters(&self, voters: Voters) {
        self.servers.learn(voters);
    }

    /// Waits until the voters differ from `known`. This is no part of the stable API.
    #[doc(hidden)]
    pub async fn voters_other_than(&self, known: &Voters) -> Voters {
        // The sender lives as long as `self`.
        let _ = self.servers.voters.subscribe().wait_for(|voters| voters != known).await;
        self.servers.voters.borrow().clone()
    }

    /// A client whose reads need no leader, and may miss recent writes.
    #[must_use]
    pub fn stale(&self) -> Self {
        Self { stale: true, ..self.clone() }
    }

    /// Reads once. The answer holds every write that was acknowledged before the call.
    pub async fn read<Q: Query>(&self, query: Q) -> Result<Answer<Q::Value>, Error> {
        let request = query.request(self.read_options(0));
        self.call(request, Q::send).await.map(|response| Answer::new(Q::value(response)))
    }

    /// Follows a query: its present answer first, then each change.
    pub fn watch<Q: Query>(&self, query: Q) -> Watch<Q> {
        Watch::new(self.clone(), query)
    }

    /// Follows each change to instances, nodes and identities or, if asked, to keys and sessions.
    pub fn events(&self, filter: EventFilter) -> Events {
        Events::new(self.clone(), filter)
    }

    /// The servers, as the one that answers sees them. Needs no leader.
    pub async fn status(&self) -> Result<ClusterStatus, Error> {
        self.call(GetStatusRequest::default(), |channel, request| async {
            ClusterClient::new(channel).get_status(request).await
        })
        .await
    }

    /// Succeeds once a server is a voter, has a leader and has caught up. Needs no token.
    pub async fn check_health(&self) -> Result<CheckHealthResponse, Error> {
        let checked = self.call(CheckHealthRequest {}, |channel, request| async {
            ClusterClient::new(channel).check_health(request).await
        });
        checked.await
    }

    pub(crate) fn platform(&self) -> &Platform {
        &self.servers.platform
    }

    /// Begins to follow the voters, unless that has begun.
    pub(crate) fn follow_voters(&self) {
        if !self.is_pinned {
            self.following.get_or_init(|| {
                JoinSet::from_iter([following::follow(self.servers.clone(), self.spreads_load)])
            });
        }
    }

    pub(crate) fn for_long_calls(&self) -> Self {
        Self { attempt_timeout: LONG_ATTEMPT_TIMEOUT, ..self.clone() }
    }

    pub(crate) fn read_options(&self, index: u64) -> ReadOptions {
        ReadOptions { index, wait_ms: 0, stale: self.stale }
    }
}
