//! Who this server is, on disk and in memory.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::storage::{DataDir, ServerRecord, Stage};
use crate::{Error, Profile};

pub(crate) struct Identity {
    pub(crate) id: u64,
    pub(crate) profile: Profile,
    dir: Arc<DataDir>,
    record: Mutex<ServerRecord>,
    /// Why this server is not yet a full member, for people.
    obstacle: Mutex<Option<String>>,
}

impl Identity {
    pub(crate) fn load(dir: Arc<DataDir>, profile: Profile) -> Result<Self, Error> {
        let record = dir.read_server()?;
        Ok(Self {
            id: record.id,
            profile,
            dir,
            record: Mutex::new(record),
            obstacle: Mutex::default(),
        })
    }

    pub(crate) fn cluster_id(&self) -> Option<u64> {
        self.record.lock().cluster_id
    }

    pub(crate) fn stage(&self) -> Stage {
        self.record.lock().stage
    }

    pub(crate) fn record(&self) -> ServerRecord {
        self.record.lock().clone()
    }

    /// A change is on disk before anyone sees it. Only one task calls this.
    pub(crate) async fn update(&self, change: impl FnOnce(&mut ServerRecord)) -> Result<(), Error> {
        let mut record = self.record();
        change(&mut record);
        if record != self.record() {
            let dir = self.dir.clone();
            let stored = record.clone();
            let store = move || {
                // A server that says it has caught up must still hold what it caught up on.
                dir.sync_marks()?;
                dir.write_server(&stored)
            };
            self.dir.workers().run_io(store).await.map_err(Error::io(self.dir.path()))?;
            *self.record.lock() = record;
        }
        Ok(())
    }

    pub(crate) async fn reach(&self, stage: Stage) -> Result<(), Error> {
        self.update(|record| record.stage = record.stage.max(stage)).await
    }

    pub(crate) fn obstacle(&self) -> Option<String> {
        self.obstacle.lock().clone()
    }

    /// Logs an obstacle once, however often it is met.
    pub(crate) fn set_obstacle(&self, obstacle: Option<String>) {
        let mut current = self.obstacle.lock();
        if let Some(new) = obstacle.as_ref().filter(|_| *current != obstacle) {
            tracing::info!("{new}");
        }
        *current = obstacle;
    }
}
