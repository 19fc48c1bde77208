//! The adapter between openraft and the application's state machine.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use muster_platform::File;
use openraft::storage::{EntryResponder, RaftSnapshotBuilder, RaftStateMachine};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;

use crate::Error;
use crate::machine::{Digester, Frozen, Machine};
use crate::storage::Snapshots;
use crate::types::{
    Entry, LogId, Payload, Snapshot, SnapshotMeta, StoredMembership, Types, entries_through, weight,
};

/// A heavier entry is applied off the async workers, which heartbeats need.
const INLINE_APPLY_BYTES: usize = 64 << 10;

pub(crate) type Raft = openraft::Raft<Types, Applier>;

/// How far the machine has got. It moves only after the machine has returned.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Progress {
    pub(crate) entries: u64,
    pub(crate) bytes_since_snapshot: u64,
    /// How long the entries since then took to apply.
    pub(crate) time_since_snapshot: Duration,
}

pub(crate) struct Applier {
    machine: Arc<dyn Machine>,
    snapshots: Arc<Snapshots>,
    applied: SnapshotMeta,
    pub(crate) progress: watch::Sender<Progress>,
    /// Who waits for the state after that many entries.
    wanted_digest: Option<(u64, oneshot::Sender<Digester>)>,
}

impl Applier {
    /// Loads the stored snapshot, if there is one, into `machine`. Blocks.
    pub(crate) fn open(
        machine: Arc<dyn Machine>,
        snapshots: Arc<Snapshots>,
    ) -> Result<Self, Error> {
        let applied = snapshots.load_into(&*machine)?.unwrap_or_default();
        snapshots.dir.allow_format(machine.format());
        let progress =
            Progress { entries: entries_through(applied.last_log_id), ..Progress::default() };
        let progress = watch::Sender::new(progress);
        Ok(Self { machine, snapshots, applied, progress, wanted_digest: None })
    }

    /// Sends the state once exactly `entries` are applied. The sender is dropped if they are passed,
    /// or when another call takes this one's place.
    pub(crate) fn digester_at(&mut self, entries: u64) -> oneshot::Receiver<Digester> {
        let (sender, receiver) = oneshot::channel();
        self.wanted_digest = Some((entries, sender));
        self.send_wanted_digest();
        receiver
    }

    fn send_wanted_digest(&mut self) {
        let applied = entries_through(self.applied.last_log_id);
        if let Some((wanted, sender)) = self.wanted_digest.take_if(|(wanted, _)| *wanted <= applied)
            && wanted == applied
        {
            let _ = sender.send(self.machine.digester());
        }
    }

    async fn apply_entry(&mut self, entry: Entry) -> io::Result<Vec<Bytes>> {
        let bytes = weight(&entry);
        let began = Instant::now();
        let outcomes = match entry.payload {
            Payload::Blank => Vec::new(),
            Payload::Normal(batch) if bytes <= INLINE_APPLY_BYTES => {
                self.machine.apply(&batch.0)?
            }
            Payload::Normal(batch) => {
                let machine = self.machine.clone();
                self.snapshots.dir.workers().run_io(move || machine.apply(&batch.0)).await?
            }
            Payload::Membership(membership) => {
                self.applied.last_membership =
                    StoredMembership::new(Some(entry.log_id), membership);
                Vec::new()
            }
        };
        self.applied.last_log_id = Some(entry.log_id);
        self.snapshots.dir.allow_format(self.machine.format());
        self.send_wanted_digest();
        self.progress.send_modify(|progress| {
            progress.entries = entries_through(Some(entry.log_id));
            progress.bytes_since_snapshot += bytes as u64;
            progress.time_since_snapshot += began.elapsed();
        });
        Ok(outcomes)
    }

    fn note_snapshot(&self) {
        let entries = entries_through(self.applied.last_log_id);
        self.progress.send_replace(Progress { entries, ..Progress::default() });
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = File;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let applied = self.apply_entry(entry).await;
            let outcomes = self.snapshots.dir.stop_on_error(applied)?;
            if let Some(responder) = responder {
                responder.send(outcomes);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        self.note_snapshot();
        SnapshotBuilder {
            snapshots: self.snapshots.clone(),
            content: Some((self.applied.clone(), self.machine.freeze())),
        }
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, file: File) -> io::Result<()> {
        let machine = self.machine.clone();
        self.snapshots.run_or_stop(move |snapshots| snapshots.install(file, &*machine)).await?;
        self.applied = meta.clone();
        self.send_wanted_digest();
        self.snapshots.dir.allow_format(self.machine.format());
        tracing::info!(entries = entries_through(meta.last_log_id), "installed a snapshot");
        self.note_snapshot();
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        self.snapshots.run_or_stop(Snapshots::current).await
    }
}

pub(crate) struct SnapshotBuilder {
    snapshots: Arc<Snapshots>,
    content: Option<(SnapshotMeta, Frozen)>,
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = File;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (meta, frozen) = self.content.take().ok_or(io::Error::other("snapshot built twice"))?;
        self.snapshots.run_or_stop(move |snapshots| snapshots.save(meta, frozen)).await
    }
}
