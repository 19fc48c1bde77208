//! Following the primary, on a secondary's leader.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use muster_fsm::log::{Batch, Command, CopyProgress, Cursor, Replicate, SharedKind};
use muster_fsm::{Secondary, Topic};
use muster_proto::v1::Reason;
use muster_proto::{Error, FIRST_VERSION, Version};
use tokio::time::sleep;

use super::blame_own_token;
use crate::pipeline::Pipeline;
use crate::regions::wire::{Description, FetchRequest};
use crate::regions::{Link, Reached, error_of};

const PAUSE: Duration = Duration::from_millis(500);
/// A difference may end without the primary's doing anything, as when a namespace empties here.
const COMPARE_INTERVAL: Duration = Duration::from_secs(30);

impl Pipeline {
    pub(super) async fn keep_replicating(&self, primary: &Link) -> Infallible {
        let mut views = self.replica.watch_view();
        loop {
            let Ok(term) = views.wait_for(|view| view.is_leader()).await.map(|view| view.term)
            else {
                return std::future::pending().await;
            };
            tokio::select! {
                () = async { _ = views.wait_for(|view| !view.is_leader() || view.term != term).await } => {}
                never = self.replicate_as_leader(primary) => return never,
            }
        }
    }

    async fn replicate_as_leader(&self, primary: &Link) -> Infallible {
        let mut compared = Instant::now();
        loop {
            let is_ready = self.replica.catch_up().await.is_ok()
                && *self.store.state().version() >= FIRST_VERSION;
            let Some(secondary) = self.store.state().secondary().cloned().filter(|_| is_ready)
            else {
                sleep(PAUSE / 10).await;
                continue;
            };
            let compares = compared.elapsed() > COMPARE_INTERVAL;
            compared = if compares { Instant::now() } else { compared };
            let step = tokio::select! {
                step = self.next_step(primary, &secondary, compares) => step,
                () = self.cursor_moved(&secondary) => continue,
            };
            let step = step.unwrap_or_else(|error| Replicate {
                trouble: error.to_string(),
                ..Replicate::default()
            });
            let (is_troubled, is_news) =
                (!step.trouble.is_empty(), step.trouble != secondary.trouble());
            match is_troubled {
                true if is_news => tracing::warn!("replication is held up: {}", step.trouble),
                false if is_news => tracing::info!("replication goes on"),
                _ => {}
            }
            let is_needed = is_news || !step.batches.is_empty() || step.primary_cluster_id != 0;
            let logged = if is_needed {
                self.log(&Command::replicate(step, self.clock_ms())).await
            } else {
                None
            };
            self.log_new_differences(&secondary);
            if is_troubled
                || is_needed && logged.is_none_or(|outcome| outcome.into_result().is_err())
            {
                sleep(PAUSE).await;
            }
        }
    }

    /// A restore resets the cursors, while a fetch may wait long for the primary's next change.
    async fn cursor_moved(&self, before: &Secondary) {
        let Ok(mut subscription) = self.store.waiters.subscribe(Topic::Shared, None) else {
            return std::future::pending().await;
        };
        let cursor = |secondary: &Secondary| secondary.cursor(SharedKind::Identity);
        while self.store.state().secondary().map(cursor) == Some(cursor(before)) {
            subscription.woken().await;
        }
    }

    fn log_new_differences(&self, before: &Secondary) {
        let now = self.store.state().secondary().map(Secondary::differences).unwrap_or_default();
        if !now.is_empty() && now != before.differences() {
            tracing::error!("this region differs from its primary: {now}");
        }
    }

    async fn next_step(
        &self,
        primary: &Link,
        secondary: &Secondary,
        compares: bool,
    ) -> Result<Replicate, Error> {
        let reached = primary.reach(secondary.primary_cluster_id()).await?;
        let theirs = check_is_primary(&reached.description, &primary.region)?;
        self.check_same_access(&reached.description)?;
        if Some(reached.description.cluster_id) != secondary.primary_cluster_id() {
            return Ok(Replicate {
                primary_cluster_id: reached.description.cluster_id,
                ..Replicate::default()
            });
        }
        let ours = self.store.state().version().clone();
        let cursor = |kind| match secondary.cursor(kind) {
            own if compares && own.copy.is_none() && secondary.differs_in(kind) => {
                Cursor { copy: Some(CopyProgress::default()), ..own }
            }
            own => own,
        };
        let cursors = SharedKind::shared_at((&ours).min(&theirs)).map(cursor).collect();
        let mut step = Replicate::default();
        for batch in self.fetch(primary, &reached, secondary, cursors).await? {
            let from = batch.to.as_ref().map(|to| secondary.cursor(to.kind()));
            match batch.check_readable(&ours) {
                Ok(()) if from == batch.to && batch.page_after.is_none() => {}
                Ok(()) => step.batches.push(Batch { from, ..batch }),
                Err(error) => step.trouble = error.to_string(),
            }
        }
        Ok(step)
    }

    async fn fetch(
        &self,
        primary: &Link,
        reached: &Reached,
        secondary: &Secondary,
        cursors: Vec<Cursor>,
    ) -> Result<Vec<Batch>, Error> {
        // Only an answer can show that a trouble is over.
        let may_wait =
            secondary.trouble().is_empty() && cursors.iter().all(|cursor| cursor.copy.is_none());
        let wait_past =
            cursors.iter().map(|cursor| cursor.index).min().filter(|_| may_wait).unwrap_or(0);
        let call = self.following.own_call(secondary.primary_cluster_id()).await?;
        let fetched = reached
            .client()
            .fetch(primary.request(&call, FetchRequest { cursors, wait_past }))
            .await;
        Ok(fetched
            .map_err(|status| blame_own_token(error_of(&status, Reason::NotApplied)))?
            .into_inner()
            .batches)
    }
}

/// Returns its version.
fn check_is_primary(description: &Description, region: &str) -> Result<Version, Error> {
    let version =
        description.cluster_version.parse().ok().filter(|version| *version >= FIRST_VERSION);
    let cause = match version {
        _ if description.is_secondary => "is a secondary itself".into(),
        _ if description.shared_index.is_none() => "has no leader".into(),
        _ if description.awaits_restore => "awaits a restore".into(),
        None => format!("shares nothing until it is at version {FIRST_VERSION}"),
        Some(version) => return Ok(version),
    };
    Err(Reason::NotApplied.because(format!("region {region:?} {cause}")))
}
