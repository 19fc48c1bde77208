//! The cluster as this server knows it: the state, the members, and how current both are.
//!
//! This is the handle that most parts of the pipeline hold. It can read and wait, but it can neither
//! propose a command nor change a member.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use muster_fsm::State;
use muster_proto::v1::{ReadMeta, Reason};
use muster_proto::{Error, Quoted};
use muster_raft::{NoLeader, Profile, Replica, Survey, View};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::Config;
use crate::call::Call;
use crate::config::Labels;
use crate::events::EventLog;
use crate::store::Store;
use crate::waiters::Waiters;
use crate::wire::forward::Notice;

/// How long a request that found no leader waits before it looks again, if nothing changes sooner.
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// How long a read waits for an election to end. It is shorter than a write's wait, so that the
/// watchers of a server that is cut off soon move to another.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);

/// This is well below the second after which resolvers ask again.
pub(crate) const BRIEF_CATCH_UP: Duration = Duration::from_millis(300);

pub(crate) struct Cluster {
    replica: Arc<Replica>,
    store: Arc<Store>,
    stopping: CancellationToken,
    notice: Mutex<Notice>,
    /// The names of this region and of the others, sorted.
    pub(crate) known_regions: Vec<String>,
}

/// The error of a request that meets a shutdown.
pub(crate) fn stopping() -> Error {
    Reason::NotApplied.because("this server is stopping; try another")
}

impl Cluster {
    pub(crate) fn new(
        config: &Config,
        replica: Arc<Replica>,
        store: Arc<Store>,
        stopping: CancellationToken,
    ) -> Self {
        let mut known_regions: Vec<String> = config.region_addrs.keys().cloned().collect();
        known_regions.push(config.region.clone());
        known_regions.sort_unstable();
        Self { replica, store, stopping, notice: Mutex::default(), known_regions }
    }

    /// The state that this server has applied. It may be old unless the server has just caught up.
    pub(crate) fn state(&self) -> Arc<State> {
        self.store.state()
    }

    pub(crate) fn waiters(&self) -> &Waiters {
        &self.store.waiters
    }

    pub(crate) fn events(&self) -> &EventLog {
        &self.store.events
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.replica.view()
    }

    pub(crate) fn watch_view(&self) -> watch::Receiver<Arc<View>> {
        self.replica.watch_view()
    }

    /// This server's own name, address and labels.
    pub(crate) fn profile(&self) -> &Profile {
        self.replica.profile()
    }

    /// The cluster's id, once this server has joined one.
    pub(crate) fn id(&self) -> Option<u64> {
        self.replica.cluster_id()
    }

    /// The id as callers see it, or nothing until this server has joined a cluster.
    pub(crate) fn id_text(&self) -> String {
        self.id().map(|id| format!("{id:016x}")).unwrap_or_default()
    }

    /// What keeps this server from joining, if that is known.
    pub(crate) fn obstacle(&self) -> Option<String> {
        self.replica.obstacle()
    }

    pub(crate) fn applied_entries(&self) -> u64 {
        self.replica.applied_entries()
    }

    /// Whether this server has ever held all that the cluster had committed.
    pub(crate) fn has_caught_up(&self) -> bool {
        self.replica.has_caught_up()
    }

    pub(crate) fn has_diverged(&self) -> bool {
        self.replica.has_diverged()
    }

    /// Resolves once this server's state is known to differ from the majority's.
    pub(crate) async fn diverged(&self) {
        self.replica.diverged().await;
    }

    /// Asks every member how it is. This takes up to two seconds if some are silent or behind.
    pub(crate) async fn survey(&self) -> Survey {
        muster_raft::survey(&self.replica).await
    }

    /// Changes what other servers learn from this one in a [`Self::survey`].
    pub(crate) fn update_notice(&self, change: impl FnOnce(&mut Notice)) {
        let mut notice = self.notice.lock();
        change(&mut notice);
        self.replica.set_notice(notice.encode_to_vec().into());
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    /// Resolves once this server has begun to shut down.
    pub(crate) async fn shutdown_begun(&self) {
        self.stopping.cancelled().await;
    }

    /// Returns `None` if this server begins to shut down before `work` is done.
    pub(crate) async fn unless_stopping<F: Future>(&self, work: F) -> Option<F::Output> {
        self.stopping.run_until_cancelled(work).await
    }

    /// Fails unless the call is meant for this region and this cluster.
    pub(crate) fn check_addressee(&self, call: &Call) -> Result<(), Error> {
        let own = self.profile().region();
        if !call.region.is_empty() && call.region != own {
            let asked = Quoted(&call.region);
            return Err(Reason::UnknownRegion.because(format!(
                "No path to region {asked}; this is region {own:?}, and the known ones are {}",
                self.known_regions.join(", ")
            )));
        }
        match call.cluster_id {
            // The reason makes the caller try its other servers.
            Some(id) if self.id() != Some(id) && !self.state().descends_from(id) => {
                Err(Reason::NotApplied.because(format!("this server is not of cluster {id:016x}")))
            }
            _ => Ok(()),
        }
    }

    /// The error's reason makes the caller try its other servers.
    pub(crate) fn check_not_diverged(&self) -> Result<(), Error> {
        if self.has_diverged() {
            return Err(Reason::NotApplied.because(muster_raft::DIVERGED));
        }
        Ok(())
    }

    /// The error of a request that has found no leader.
    pub(crate) fn no_leader(&self) -> Error {
        let cause =
            self.obstacle().unwrap_or_else(|| "a majority of servers is out of reach".into());
        Reason::NotApplied.because(format!("No cluster leader: {cause}"))
    }

    /// Repeats `attempt` while it finds no leader. No attempt begins after `limit` has passed.
    pub(crate) async fn retry_while_leaderless<T, F>(
        &self,
        limit: Duration,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, NoLeader>>,
    {
        let deadline = Instant::now() + limit;
        let mut views = self.watch_view();
        loop {
            views.mark_unchanged();
            if let Ok(done) = attempt().await {
                return Ok(done);
            }
            if self.is_stopping() {
                return Err(stopping());
            }
            if Instant::now() >= deadline {
                return Err(self.no_leader());
            }
            let pause =
                if views.borrow().leader.is_some() { RETRY_PAUSE } else { RETRY_PAUSE * 10 };
            let until = deadline.min(Instant::now() + pause);
            if let Ok(Err(_closed)) = timeout_at(until, views.changed()).await {
                return Err(stopping());
            }
        }
    }

    /// Returns once the state holds every write that was acknowledged before the call. It waits for
    /// an election to end.
    pub(crate) async fn catch_up(&self) -> Result<(), Error> {
        let retrying = self.retry_while_leaderless(CATCH_UP_TIMEOUT, || self.try_catch_up());
        timeout(CATCH_UP_TIMEOUT, retrying).await.unwrap_or_else(|_| Err(self.no_leader()))
    }

    /// As [`Self::catch_up`], but it fails at once without a leader.
    pub(crate) async fn try_catch_up(&self) -> Result<(), NoLeader> {
        self.replica.catch_up().await
    }

    /// Tries to catch up for no longer than `limit`, and returns whether it did.
    pub(crate) async fn catches_up_within(&self, limit: Duration) -> bool {
        self.view().leader.is_some() && timeout(limit, self.try_catch_up()).await == Ok(Ok(()))
    }

    /// The term in which this server leads, as far as it knows.
    pub(crate) fn leading_term(&self) -> Option<u64> {
        let view = self.view();
        view.is_leader().then_some(view.term)
    }

    /// Returns once a majority has confirmed that this server leads, and its state is current.
    pub(crate) async fn confirm_leadership(&self) -> Result<(), NoLeader> {
        let term = self.leading_term().ok_or(NoLeader)?;
        self.try_catch_up().await?;
        if self.leading_term() == Some(term) { Ok(()) } else { Err(NoLeader) }
    }

    /// On the leader: whether a majority of the voters has just been able to call it.
    pub(crate) async fn is_callable(&self) -> bool {
        muster_raft::is_callable(&self.replica).await
    }

    /// Resolves when the leader is lost and no election replaces it. With `must_see_leader`, that
    /// counts only after a leader has been known.
    pub(crate) async fn cut_off(&self, must_see_leader: bool) -> Error {
        let mut views = self.watch_view();
        if must_see_leader && views.wait_for(|view| view.leader.is_some()).await.is_err() {
            return pending().await;
        }
        loop {
            let _ = views.wait_for(|view| view.leader.is_none()).await;
            if let Err(error) = self.catch_up().await {
                return error;
            }
        }
    }

    /// What a read tells its caller about how fresh the answer is.
    pub(crate) fn read_meta(&self, index: u64, is_stale: bool) -> ReadMeta {
        let view = self.view();
        let is_current = !is_stale || view.is_leader();
        let last_contact = if is_current { Duration::ZERO } else { self.replica.last_contact() };
        ReadMeta {
            index,
            known_leader: !is_stale || view.leader.is_some(),
            last_contact_ms: last_contact.as_millis() as u64,
        }
    }
}
