//! The agent's line to its cluster, and how it waits while that is down.

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use muster_client::{Client, Error};
use muster_platform::Random;
use muster_proto::limits::TTL;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::data_dir::{DataDir, NodeIdentity};
use crate::machine::Machine;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// Before the cluster has told its own.
const USUAL_TTL: Duration = Duration::from_secs(15);
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
/// Short, so that a stop during an outage is soon over.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// What the agent's listeners need of its connection.
#[derive(Default)]
pub(crate) struct Standing {
    /// It presents the node's secret. It is `None` until the agent knows which cluster is its own.
    pub(crate) client: Option<Client>,
    /// The node's. Without `--datacenter`, it is empty until the cluster has told it.
    pub(crate) datacenter: String,
}

pub(crate) struct Connection<'a> {
    pub(crate) machine: &'a dyn Machine,
    pub(crate) dir: &'a DataDir,
    /// Takes any cluster.
    unpinned: Client,
    cluster_id: RefCell<Option<String>>,
    heartbeat_ttl: Cell<Duration>,
    pub(crate) standing: watch::Sender<Standing>,
}

impl<'a> Connection<'a> {
    pub(crate) fn new(
        client: &Client,
        dir: &'a DataDir,
        machine: &'a dyn Machine,
    ) -> Result<Self, Error> {
        let unpinned =
            client.with_token(&dir.node.secret).with_timeout(CALL_TIMEOUT).spreading_load();
        let cluster_id = dir.cluster_id()?;
        if let Some(id) = &cluster_id {
            unpinned.recall_voters(dir.voters_of(id));
        }
        let heartbeat_ttl = USUAL_TTL.into();
        let client = cluster_id.as_ref().map(|id| unpinned.with_cluster(id));
        let standing = watch::Sender::new(Standing { client, ..Standing::default() });
        Ok(Self { machine, dir, unpinned, cluster_id: cluster_id.into(), heartbeat_ttl, standing })
    }

    pub(crate) fn note_datacenter(&self, datacenter: &str) {
        self.standing.send_modify(|standing| standing.datacenter = datacenter.to_owned());
    }

    /// Keeps the voters on disk, so that the next start finds the cluster even if every server that
    /// the flags name is gone. Call this once the cluster is known.
    pub(crate) async fn keep_storing_voters(&self) -> Infallible {
        let mut stored = self.dir.voters_of(&self.cluster_id.borrow().clone().unwrap_or_default());
        let mut retry = self.retry("cannot remember the servers");
        loop {
            let voters = self.unpinned.voters_other_than(&stored).await;
            match self.dir.store_voters(&voters).await {
                Ok(()) => {
                    tracing::info!(
                        addresses = voters.rpc_addresses.join(","),
                        "learned the servers"
                    );
                    retry.succeeded();
                    stored = voters;
                }
                Err(error) => sleep(retry.after(&error, REMINDER_INTERVAL)).await,
            }
        }
    }

    pub(crate) fn node(&self) -> &NodeIdentity {
        &self.dir.node
    }

    /// Begins a series of attempts. `what` starts each line that it logs.
    pub(crate) fn retry(&self, what: &'static str) -> Retry {
        Retry { what, random: self.machine.platform().random, pause: FIRST_PAUSE, logged: None }
    }

    /// Returns `span`, less a random part of up to `jitter`.
    pub(crate) fn shorten(&self, span: Duration, jitter: Duration) -> Duration {
        span - self.machine.platform().random.up_to(jitter)
    }

    /// Servers that were wiped and have formed anew must not pass for the cluster.
    pub(crate) fn client(&self) -> Client {
        self.cluster_id
            .borrow()
            .as_ref()
            .map_or_else(|| self.unpinned.clone(), |id| self.unpinned.with_cluster(id))
    }

    /// Gives up on a silent server soon enough to try two more within the TTL.
    pub(crate) fn heartbeat_client(&self) -> Client {
        self.client().with_attempt_timeout(self.heartbeat_ttl() / 5)
    }

    pub(crate) fn heartbeat_ttl(&self) -> Duration {
        self.heartbeat_ttl.get()
    }

    pub(crate) fn note_heartbeat_ttl(&self, ttl: Duration) {
        self.heartbeat_ttl.set(ttl.clamp(*TTL.start(), *TTL.end()));
    }

    /// Waits for a cluster, and keeps to the first that it ever meets. Returns its servers' addresses.
    pub(crate) async fn wait_for_cluster(&self) -> Result<Vec<String>, Error> {
        let mut retry = self.retry("cannot reach the cluster");
        let status = loop {
            match self.client().with_attempt_timeout(CALL_TIMEOUT).check_health().await {
                Ok(status) => break status,
                Err(error) => {
                    sleep(retry.after(&self.explain(error).await, self.heartbeat_ttl() / 3)).await
                }
            }
        };
        if self.cluster_id.borrow().is_none() {
            self.dir.pin_cluster(&status.cluster_id)?;
            self.unpinned.recall_voters(self.dir.voters_of(&status.cluster_id));
            self.cluster_id.replace(Some(status.cluster_id));
            self.standing.send_modify(|standing| standing.client = Some(self.client()));
        }
        self.note_heartbeat_ttl(Duration::from_millis(status.heartbeat_ttl_ms));
        Ok(status.rpc_addresses)
    }

    /// Adds the way out, if the servers belong to another cluster.
    pub(crate) async fn explain(&self, error: Error) -> Error {
        let found = self
            .unpinned
            .pinned()
            .with_timeout(Duration::ZERO)
            .with_attempt_timeout(self.heartbeat_ttl() / 10)
            .check_health()
            .await;
        match (&*self.cluster_id.borrow(), found) {
            (Some(own), Ok(found)) if found.cluster_id != *own => {
                let file = self.dir.cluster_file();
                error.reason().because(format!(
                    "{error}; if a backup is to be restored there, wait for that; to move this \
                 node to cluster {}, delete {} and restart the agent",
                    found.cluster_id,
                    file.display()
                ))
            }
            _ => error,
        }
    }
}

/// Pauses that grow, with jitter, and a log that does not repeat itself.
pub(crate) struct Retry {
    what: &'static str,
    random: Arc<dyn Random>,
    pause: Duration,
    /// The last failure that was logged.
    logged: Option<(Instant, Error)>,
}

impl Retry {
    /// Logs `error` if it is news, and returns how long to wait.
    pub(crate) fn after(&mut self, error: &Error, longest: Duration) -> Duration {
        // An outage's messages differ by server and request, and say the same.
        let is_known = |(at, old): &(Instant, Error)| {
            at.elapsed() < REMINDER_INTERVAL && (old == error || is_outage(old) && is_outage(error))
        };
        if !self.logged.as_ref().is_some_and(is_known) {
            for line in error.message().lines() {
                tracing::warn!("{}: {line}", self.what);
            }
            self.logged = Some((Instant::now(), error.clone()));
        }
        let pause = self.pause.min(longest);
        self.pause = pause * 2;
        pause - self.random.up_to(pause / 2)
    }

    /// Returns whether the attempt before had failed.
    pub(crate) fn succeeded(&mut self) -> bool {
        self.pause = FIRST_PAUSE;
        self.logged.take().is_some()
    }
}

/// Whether the request found no cluster to answer it.
pub(crate) fn is_outage(error: &Error) -> bool {
    use muster_client::Reason::{NotApplied, OutcomeUnknown, OverLimit};
    matches!(error.reason(), NotApplied | OutcomeUnknown | OverLimit)
}
