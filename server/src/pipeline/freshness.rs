//! How current this server's state is, and what a read does while it has no leader.

use std::future::pending;
use std::time::Duration;

use muster_proto::Error;
use muster_proto::v1::ReadMeta;
use tokio::time::timeout;

use super::Wait;
use super::{Call, Pipeline};

/// How long a read waits for an election to end. Shorter than a write's hold, so that the
/// watchers of a server that is cut off soon move to another.
const HOLD: Duration = Duration::from_secs(3);
/// Well below the second after which resolvers ask again.
const BRIEF_HOLD: Duration = Duration::from_millis(300);

impl Pipeline {
    /// Makes local state fresh enough for the read. Returns whether it is served as stale.
    pub(super) async fn prepare_read(&self, call: &Call, wait: Wait) -> Result<bool, Error> {
        self.admit(call)?;
        self.check_not_diverged()?;
        self.check_understands(call.min_version.as_ref())?;
        // A caller that has seen a newer state elsewhere must not be taken back in time.
        let stale =
            wait.stale && self.replica.has_caught_up() && wait.index <= self.store.state().index();
        if !stale {
            self.catch_up().await?;
        }
        Ok(stale)
    }

    pub(super) async fn catch_up(&self) -> Result<(), Error> {
        let held = self.holding(HOLD, || async { self.replica.catch_up().await.ok() });
        timeout(HOLD, held).await.unwrap_or_else(|_| Err(self.no_leader()))
    }

    /// Returns whether it did.
    pub(super) async fn catch_up_briefly(&self) -> bool {
        self.replica.view().leader.is_some()
            && timeout(BRIEF_HOLD, self.replica.catch_up()).await == Ok(Ok(()))
    }

    /// Resolves when the leader is lost and no election replaces it.
    pub(super) async fn cut_off(&self, stale: bool) -> Error {
        let mut views = self.replica.watch_view();
        // A stale read that began without a leader has nothing to lose, and would return in a loop.
        if stale && views.wait_for(|view| view.leader.is_some()).await.is_err() {
            return pending().await;
        }
        loop {
            let _ = views.wait_for(|view| view.leader.is_none()).await.map(drop);
            if let Err(error) = self.catch_up().await {
                return error;
            }
        }
    }

    pub(crate) fn meta(&self, index: u64, stale: bool) -> ReadMeta {
        let view = self.replica.view();
        let is_current = !stale || view.is_leader();
        let last_contact = if is_current { Duration::ZERO } else { self.replica.last_contact() };
        ReadMeta {
            index,
            known_leader: !stale || view.leader.is_some(),
            last_contact_ms: last_contact.as_millis() as u64,
        }
    }
}
