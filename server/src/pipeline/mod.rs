//! The one path that every request takes, whichever front end it came through.
//!
//! - [`Pipeline::write`]: forward one hop to the leader, gate on the cluster version, authorize,
//!   check the shape, propose, apply. A heartbeat or a renewal that changes nothing stops short of the log.
//!   In a secondary region, a write that the primary owns goes there instead.
//! - `on_leader`: the same hop, for changes of members, which log no command.
//! - [`Pipeline::read`]: catch up with the leader, authorize, wait if asked to, answer from local state.
//! - [`Pipeline::stream`]: the same, again after each change. [`Pipeline::events`]: the changes.
//! - [`Pipeline::status`] and [`Pipeline::check_health`]: this server's own view of the cluster.

mod access;
mod audit;
mod backup;
mod call;
mod clock;
mod commit;
mod events;
mod freshness;
mod gate;
mod gauges;
mod leader;
mod leases;
mod liveness;
mod members;
mod read;
mod reading;
mod regions;
mod status;
mod timeouts;
mod write;

use std::sync::Arc;
use std::time::Duration;

use muster_proto::v1::Reason;
use muster_proto::{Error, Quoted};
use muster_raft::Replica;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use call::Call;
pub(crate) use events::{Tidings, events_lost};
pub(crate) use forwarded::Problem;
pub(crate) use gauges::Meters;
pub(crate) use read::Wait;
pub(crate) use reading::Reading;

use crate::Config;
use crate::config::Labels;
use crate::regions::Regions;
use crate::store::Store;

#[allow(unreachable_pub, clippy::module_inception, clippy::large_enum_variant)]
pub(crate) mod forwarded {
    include!(concat!(env!("OUT_DIR"), "/muster.forward.v1.rs"));
}

/// How long a request that found no leader waits before it looks again, if nothing changes sooner.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub(crate) struct Pipeline {
    replica: Arc<Replica>,
    store: Arc<Store>,
    clock: clock::LogClock,
    guard: access::Guard,
    liveness: liveness::Liveness,
    pub(crate) regions: Regions,
    following: regions::Following,
    meters: Meters,
    pub(crate) stopping: CancellationToken,
    writes: TaskTracker,
}

impl Pipeline {
    pub(crate) fn new(
        config: &Config,
        replica: Arc<Replica>,
        store: Arc<Store>,
        regions: Regions,
        meters: Meters,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            replica,
            store,
            clock: clock::LogClock::default(),
            guard: access::Guard::new(config),
            liveness: liveness::Liveness::new(config),
            regions,
            meters,
            following: regions::Following::new(config),
            stopping,
            writes: TaskTracker::new(),
        }
    }

    pub(crate) fn known_regions(&self) -> Vec<&str> {
        let mut names: Vec<_> = self
            .regions
            .others
            .keys()
            .map(String::as_str)
            .chain([self.profile().region()])
            .collect();
        names.sort_unstable();
        names
    }

    /// Whether the call is meant for this region and this cluster.
    fn check_addressee(&self, call: &Call) -> Result<(), Error> {
        let own = self.replica.profile().region();
        if !call.region.is_empty() && call.region != own {
            let asked = Quoted(&call.region);
            return Err(Reason::UnknownRegion.because(format!(
                "No path to region {asked}; this is region {own:?}, and the known ones are {}",
                self.known_regions().join(", ")
            )));
        }
        match call.cluster_id {
            // Not applied, so that the caller tries its other servers.
            Some(id)
                if self.replica.cluster_id() != Some(id)
                    && !self.store.state().descends_from(id) =>
            {
                Err(Reason::NotApplied.because(format!("this server is not of cluster {id:016x}")))
            }
            _ => Ok(()),
        }
    }

    /// Repeats `attempt` while it finds no leader, for up to `patience`.
    async fn holding<T, F>(
        &self,
        patience: Duration,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Option<T>>,
    {
        let deadline = tokio::time::Instant::now() + patience;
        let mut views = self.replica.watch_view();
        loop {
            views.mark_unchanged();
            if let Some(done) = attempt().await {
                return Ok(done);
            }
            if self.stopping.is_cancelled() {
                return Err(stopping());
            }
            if tokio::time::Instant::now() >= deadline {
                return Err(self.no_leader());
            }
            let pause =
                if views.borrow().leader.is_some() { RETRY_PAUSE } else { RETRY_PAUSE * 10 };
            let until = deadline.min(tokio::time::Instant::now() + pause);
            if let Ok(Err(_closed)) = tokio::time::timeout_at(until, views.changed()).await {
                return Err(stopping());
            }
        }
    }

    /// Not applied, so that the caller tries its other servers.
    fn check_not_diverged(&self) -> Result<(), Error> {
        if self.replica.has_diverged() {
            return Err(Reason::NotApplied.because(muster_raft::DIVERGED));
        }
        Ok(())
    }

    fn no_leader(&self) -> Error {
        let cause = self
            .replica
            .obstacle()
            .unwrap_or_else(|| "a majority of servers is out of reach".into());
        Reason::NotApplied.because(format!("No cluster leader: {cause}"))
    }
}

fn stopping() -> Error {
    Reason::NotApplied.because("this server is stopping; try another")
}
