//! Saves a backup at an interval, from this server's own state. The server need not lead.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use muster_fsm::{Backup, Query, Rights};
use muster_platform::Platform;
use muster_proto::FIRST_VERSION;
use muster_raft::Metrics;
use tokio::time::{Instant, sleep, sleep_until};

use super::backups::note_backup;
use crate::backup::{Directory, Header, Schedule};
use crate::cluster::Cluster;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A backup that has failed is tried again after this long, unless the next is due sooner.
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub(super) struct ScheduledBackups {
    pub(super) schedule: Schedule,
    pub(super) cluster: Arc<Cluster>,
    pub(super) platform: Platform,
    pub(super) metrics: Metrics,
}

impl ScheduledBackups {
    pub(super) async fn run(self) -> Infallible {
        let Self { schedule, cluster, platform, .. } = &self;
        cluster
            .update_notice(|notice| notice.backup_interval_ms = schedule.every.as_millis() as u64);
        let cluster_id = self.cluster_with_data().await;
        let server = &cluster.profile().name;
        let directory = Directory::new(platform.disk.clone(), &schedule.dir, server, cluster_id);
        sleep(self.time_to_first(directory.clone()).await).await;
        loop {
            let began = Instant::now();
            let (error, pause) = match self.save(directory.clone(), cluster_id).await {
                // Trying again at once would crowd out the older backups with new ones.
                Ok(file) => (self.settle(directory.clone(), file).await.err(), Duration::MAX),
                Err(cause) => (Some(cause), RETRY_AFTER),
            };
            if let Some(cause) = &error {
                tracing::error!("the scheduled backup has failed: {cause}");
            }
            cluster.update_notice(|notice| notice.backup_error = error.unwrap_or_default());
            // A state that takes longer to save than the interval must not keep a core busy.
            sleep_until(began + pause.min(schedule.every).max(began.elapsed() * 2)).await;
        }
    }

    /// Waits until there is something to save, and returns the cluster's id.
    async fn cluster_with_data(&self) -> u64 {
        loop {
            let state = self.cluster.state();
            let has_data = *state.version() >= FIRST_VERSION && !state.awaits_restore();
            drop(state); // A waiter must keep no old state alive.
            match self.cluster.id() {
                Some(id) if has_data && self.cluster.has_caught_up() => return id,
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// A server that restarts again and again must neither skip its backups nor crowd out older ones.
    async fn time_to_first(&self, directory: Directory) -> Duration {
        let last = self.platform.workers.run(move || directory.last_made()).await;
        let now = self.platform.clock.unix_time();
        let Some(made) = last.ok().flatten().filter(|&made| made <= now) else {
            return Duration::ZERO;
        };
        note_backup(&self.cluster, &self.metrics, made);
        self.schedule.every.saturating_sub(now - made)
    }

    /// A server that is cut off saves nothing, or its old state would pass for a recent backup.
    async fn save(&self, directory: Directory, cluster_id: u64) -> Result<PathBuf, String> {
        self.cluster.catch_up().await.map_err(|error| error.to_string())?;
        self.cluster.check_not_diverged().map_err(|error| error.to_string())?;
        let state = Backup.answer(&self.cluster.state(), &Rights::UNCHECKED);
        let made = self.platform.clock.unix_time();
        let header = Header { cluster_id, made_unix_seconds: made.as_secs(), is_recovered: false };
        let saving = self.platform.workers.run_io(move || directory.save(&header, &state));
        let dir = self.schedule.dir.display();
        let file = saving.await.map_err(|error| format!("cannot save in {dir}: {error}"))?;
        note_backup(&self.cluster, &self.metrics, made);
        Ok(file)
    }

    async fn settle(&self, directory: Directory, file: PathBuf) -> Result<(), String> {
        let shown = file.display().to_string();
        let keep = self.schedule.keep;
        let settling = self.platform.workers.run_io(move || directory.settle(&file, keep));
        settling.await.map_err(|error| {
            format!("{shown} is written, but its directory cannot be synced or tidied: {error}")
        })?;
        tracing::info!(file = shown, "saved a backup");
        Ok(())
    }
}
