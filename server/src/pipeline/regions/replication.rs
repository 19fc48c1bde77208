//! Following the primary, on a secondary's leader.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use muster_fsm::log::{AwaitNumbers, Batch, Command, CopyProgress, Cursor, Replicate, SharedKind};
use muster_fsm::{Secondary, Topic};
use muster_proto::v1::Reason;
use muster_proto::versions::VERSION_0_2;
use muster_proto::{Error, FIRST_VERSION, Version};
use tokio::time::{Instant, sleep};

use crate::call::Call;
use crate::cluster::Cluster;
use crate::pipeline::command_log::CommandLog;
use crate::regions::{Primary, Reached, blame_own_token, error_of};
use crate::wire::region::{Description, FetchRequest, PerformRequest};

const PAUSE: Duration = Duration::from_millis(500);
/// A difference may end without the primary's doing anything, as when a namespace empties here.
const COMPARE_INTERVAL: Duration = Duration::from_secs(30);

pub(in crate::pipeline) struct Replicator {
    pub(in crate::pipeline) cluster: Arc<Cluster>,
    pub(in crate::pipeline) primary: Arc<Primary>,
    pub(in crate::pipeline) log: Arc<CommandLog>,
}

/// The numbers that this region reports, and to whom. Any change is a cause to report again.
#[derive(PartialEq)]
struct Report {
    cluster_id: Option<u64>,
    uids: Vec<u32>,
    /// Whether a pool waits for numbers, as far as that has been replicated.
    is_awaited: bool,
}

impl Replicator {
    /// Replicates whenever this server leads.
    pub(in crate::pipeline) async fn run(self) -> Infallible {
        let mut views = self.cluster.watch_view();
        loop {
            let Ok(term) = views.wait_for(|view| view.is_leader()).await.map(|view| view.term)
            else {
                return std::future::pending().await;
            };
            let term_ended = async {
                let _ = views.wait_for(|view| !view.is_leader() || view.term != term).await;
            };
            tokio::select! {
                () = term_ended => {}
                never = self.replicate_as_leader() => return never,
                never = self.keep_reporting_numbers() => return never,
            }
        }
    }

    async fn replicate_as_leader(&self) -> Infallible {
        let mut compared_at = Instant::now();
        loop {
            let is_ready = self.cluster.try_catch_up().await.is_ok()
                && *self.cluster.state().version() >= FIRST_VERSION;
            let Some(secondary) = self.cluster.state().secondary().cloned().filter(|_| is_ready)
            else {
                sleep(PAUSE / 10).await;
                continue;
            };
            let compares = compared_at.elapsed() > COMPARE_INTERVAL;
            if compares {
                compared_at = Instant::now();
            }
            let step = tokio::select! {
                step = self.next_step(&secondary, compares) => step,
                () = self.cursor_moved(&secondary) => continue,
            };
            let step = step.unwrap_or_else(|error| Replicate {
                trouble: error.to_string(),
                ..Replicate::default()
            });
            let is_troubled = !step.trouble.is_empty();
            let is_recorded = self.record(step, &secondary).await;
            self.log_new_differences(&secondary);
            if is_troubled || !is_recorded {
                sleep(PAUSE).await;
            }
        }
    }

    /// Commits `step`, unless it would change nothing. Returns false if the commit failed.
    async fn record(&self, step: Replicate, before: &Secondary) -> bool {
        if step.trouble == before.trouble() {
            if step.batches.is_empty() && step.primary_cluster_id == 0 {
                return true;
            }
        } else if step.trouble.is_empty() {
            tracing::info!("replication goes on");
        } else {
            tracing::warn!("replication is held up: {}", step.trouble);
        }
        self.log.commit_own(&Command::replicate(step, self.log.clock_ms())).await
    }

    /// A restore resets the cursors, while a fetch may wait long for the primary's next change.
    async fn cursor_moved(&self, before: &Secondary) {
        let Ok(mut subscription) = self.cluster.waiters().subscribe(Topic::Shared, None) else {
            return std::future::pending().await;
        };
        let cursor = |secondary: &Secondary| secondary.cursor(SharedKind::Identity);
        while self.cluster.state().secondary().map(cursor) == Some(cursor(before)) {
            subscription.woken().await;
        }
    }

    fn log_new_differences(&self, before: &Secondary) {
        let now = self.cluster.state().secondary().map(Secondary::differences).unwrap_or_default();
        if !now.is_empty() && now != before.differences() {
            tracing::error!("this region differs from its primary: {now}");
        }
    }

    /// A primary that was lost in its turn may be replaced from the same backup. The replacement then
    /// descends from the first primary, but not from the one that this region has followed since.
    async fn reach_primary(&self, secondary: &Secondary) -> Result<Reached, Error> {
        let link = &self.primary.link;
        let error = match link.reach(secondary.primary_cluster_id()).await {
            Ok(reached) => return Ok(reached),
            Err(error) => error,
        };
        let formers = secondary.former_primary_ids();
        let Some(&first) = formers.first() else { return Err(error) };
        let found = link.reach(Some(first)).await.ok();
        found.filter(|found| !formers.contains(&found.description.cluster_id)).ok_or(error)
    }

    /// Tells the primary of numbers that only this region knows, so that it chooses none until it has
    /// them.
    async fn keep_reporting_numbers(&self) -> Infallible {
        let mut last_report = None;
        loop {
            sleep(PAUSE).await;
            let state = self.cluster.state();
            let report = Report {
                cluster_id: self.primary.cluster_id(),
                uids: state.numbers_missing_in_primary(),
                is_awaited: state.numbers_left().any(|(pool, _)| !pool.awaited_uids.is_empty()),
            };
            drop(state); // A call to the primary must keep no old state alive.
            let is_known =
                |(old, at): &(Report, Instant)| *old == report && at.elapsed() < COMPARE_INTERVAL;
            if report.uids.is_empty() || last_report.as_ref().is_some_and(is_known) {
                continue;
            }
            match self.report_numbers(report.cluster_id, report.uids.clone()).await {
                // A primary at version 0.1.0 cannot hold back.
                Err(error) if error.reason() != Reason::VersionGate => {}
                _ => last_report = Some((report, Instant::now())),
            }
        }
    }

    async fn report_numbers(&self, cluster_id: Option<u64>, uids: Vec<u32>) -> Result<(), Error> {
        let link = &self.primary.link;
        let call =
            Call { min_version: Some(VERSION_0_2), ..self.primary.own_call(cluster_id).await? };
        let request =
            PerformRequest { write: Some(AwaitNumbers { uids }.into()), problems: Vec::new() };
        let answer =
            link.reach(cluster_id).await?.client().perform(link.request(&call, request)).await;
        let answer = answer.map_err(|status| error_of(&status, Reason::NotApplied))?;
        answer.into_inner().outcome.unwrap_or_default().into_result().map(drop)
    }

    async fn next_step(&self, secondary: &Secondary, compares: bool) -> Result<Replicate, Error> {
        let reached = self.reach_primary(secondary).await?;
        let theirs = check_is_primary(&reached.description, &self.primary.link.region)?;
        self.primary.check_same_access(&reached.description)?;
        if Some(reached.description.cluster_id) != secondary.primary_cluster_id() {
            return Ok(Replicate {
                primary_cluster_id: reached.description.cluster_id,
                ..Replicate::default()
            });
        }
        let ours = self.cluster.state().version().clone();
        let cursor = |kind| match secondary.cursor(kind) {
            own if compares && own.copy.is_none() && secondary.differs_in(kind) => {
                Cursor { copy: Some(CopyProgress::default()), ..own }
            }
            own => own,
        };
        let cursors = SharedKind::shared_at((&ours).min(&theirs)).map(cursor).collect();
        let mut step = Replicate::default();
        for batch in self.fetch(&reached, secondary, cursors).await? {
            let restored_index = if ours >= VERSION_0_2 { batch.restored_index } else { 0 };
            let from = batch.to.as_ref().map(|to| secondary.cursor(to.kind()));
            match batch.check_readable(&ours) {
                Ok(()) if from == batch.to && batch.page_after.is_none() => {}
                Ok(()) => step.batches.push(Batch { from, restored_index, ..batch }),
                Err(error) => step.trouble = error.to_string(),
            }
        }
        Ok(step)
    }

    async fn fetch(
        &self,
        reached: &Reached,
        secondary: &Secondary,
        cursors: Vec<Cursor>,
    ) -> Result<Vec<Batch>, Error> {
        // Only an answer can show that a trouble is over.
        let may_wait =
            secondary.trouble().is_empty() && cursors.iter().all(|cursor| cursor.copy.is_none());
        let wait_past =
            cursors.iter().map(|cursor| cursor.index).min().filter(|_| may_wait).unwrap_or(0);
        let call = self.primary.own_call(secondary.primary_cluster_id()).await?;
        let request = self.primary.link.request(&call, FetchRequest { cursors, wait_past });
        match reached.client().fetch(request).await {
            Ok(answer) => Ok(answer.into_inner().batches),
            Err(status) => Err(blame_own_token(error_of(&status, Reason::NotApplied))),
        }
    }
}

/// Fails unless the region can serve as a primary now. Returns its cluster version.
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
