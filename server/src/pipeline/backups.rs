//! Saving a backup is a read, and restoring one is a series of writes.

use std::io::{self, BufRead, Seek};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use muster_fsm::log::{RestoreEnd, RestoreStep};
use muster_fsm::{Backup, Rights, State, next_record};
use muster_platform::{AsyncFile, File, Platform};
use muster_proto::Error;
use muster_proto::limits::BACKUP_BYTES;
use muster_proto::v1::{ReadMeta, Reason, RestoreBackupResponse};
use muster_raft::Metrics;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;

use super::authorizer::Authorizer;
use super::freshness::Wait;
use super::reads::Reads;
use super::writes::Writes;
use crate::backup::{self, Header};
use crate::call::Call;
use crate::cluster::Cluster;
use crate::config::Labels;
use crate::metrics::LAST_BACKUP;

/// A backup is sent in pieces of up to this size, and restored in steps of about this size.
const PIECE_BYTES: usize = 256 << 10;
/// How long the other end of a transfer may do nothing.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Each save holds a thread, and keeps an old state in memory.
const SAVES_AT_ONCE: usize = 4;

pub(crate) struct Backups {
    pub(super) cluster: Arc<Cluster>,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) reads: Arc<Reads>,
    pub(super) writes: Arc<Writes>,
    pub(super) platform: Platform,
    /// An upload is kept here, in a file without a name.
    pub(super) data_dir: PathBuf,
    pub(super) metrics: Metrics,
    pub(super) limits: Limits,
}

pub(super) struct Limits {
    saves: Arc<Semaphore>,
    restores: Semaphore,
}

impl Default for Limits {
    fn default() -> Self {
        Self { saves: Arc::new(Semaphore::new(SAVES_AT_ONCE)), restores: Semaphore::new(1) }
    }
}

impl Backups {
    /// The stream ends with an error unless it has carried the whole file. The metric of the last backup
    /// moves only if the file `will_be_kept`.
    pub(crate) async fn save(
        &self,
        call: &Call,
        wait: Wait,
        will_be_kept: bool,
    ) -> Result<(ReadMeta, impl Stream<Item = Result<Bytes, Error>> + use<>), Error> {
        let answer = self.reads.read(call, wait, Arc::new(Backup)).await?;
        let permit = self.limits.saves.clone().try_acquire_owned().map_err(|_| {
            Reason::OverLimit
                .because(format!("{SAVES_AT_ONCE} backups are being saved; try again shortly"))
        })?;
        let meta = answer.meta;
        let state = answer.render(|state| state).await?;
        let header = Header {
            cluster_id: self.cluster.id().unwrap_or_default(),
            made_unix_seconds: self.platform.clock.unix_time().as_secs(),
            is_recovered: false,
        };

        let (sender, pieces) = mpsc::channel(4);
        let (report, sent) = oneshot::channel();
        let sending = async move {
            let result = send_pieces(&header, &state, sender).await;
            drop(permit);
            let _ = report.send(result);
        };
        self.platform
            .workers
            .spawn_thread("backup", Box::pin(sending))
            .map_err(|_| save_broke_off())?;

        let clock = self.platform.clock.clone();
        let cluster = self.cluster.clone();
        let metrics = self.metrics.clone();
        let ending = async move {
            if !matches!(sent.await, Ok(Ok(()))) {
                return Some(Err(save_broke_off()));
            }
            if will_be_kept {
                note_backup(&cluster, &metrics, clock.unix_time());
            }
            None
        };
        let failure = stream::once(ending).filter_map(std::future::ready);
        Ok((meta, ReceiverStream::new(pieces).map(Ok).chain(failure)))
    }

    /// Nothing enters the log until the whole file has arrived and been checked.
    pub(crate) async fn restore<E>(
        &self,
        call: Call,
        upload: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<RestoreBackupResponse, Error> {
        self.authorizer.permit(&call, "RestoreBackup", Rights::manages).await?;
        let permit = self.limits.restores.try_acquire();
        let _permit = permit
            .map_err(|_| Reason::OverLimit.because("a restore is in progress on this server"))?;
        let workers = &self.platform.workers;
        let mut file = self.spool(upload).await?;
        let supported = self.cluster.profile().version();
        let summary = workers.run_in_place(|| backup::inspect(&mut file, &supported))?;
        file.rewind().map_err(cannot_spool)?;
        let (_, mut records) = backup::open(file).map_err(cannot_spool)?;

        let last_call = Call { min_version: Some(summary.version), ..call };
        let staging_call = Call { request_id: String::new(), ..last_call.clone() };
        let mut step =
            RestoreStep { attempt: self.platform.random.next_u64(), ..RestoreStep::default() };
        loop {
            step.records =
                workers.run_in_place(|| next_step(&mut records)).map_err(cannot_spool)?;
            if step.records.is_empty() {
                break;
            }
            self.stage(staging_call.clone(), step.clone()).await?;
            step.sequence += 1;
        }
        let foreign_cluster_id =
            Some(summary.cluster_id).filter(|&id| self.cluster.id() != Some(id));
        step.end = Some(RestoreEnd {
            foreign_cluster_id,
            digest: summary.digest.to_vec(),
            unix_micros: 0,
        });
        let restored = self.writes.write(last_call, step).await?;
        tracing::info!(restored.index, ?restored.fenced_pools, "restored a backup");
        Ok(restored)
    }

    async fn stage(&self, call: Call, step: RestoreStep) -> Result<(), Error> {
        match self.writes.write(call, step).await {
            Ok(_) => Ok(()),
            // Whatever became of this step, the restore has not taken effect.
            Err(error) if error.reason() == Reason::OutcomeUnknown => {
                Err(Reason::NotApplied.because("the leader was lost; restore again"))
            }
            Err(error) => Err(error),
        }
    }

    /// Receives the upload into a file, and returns that at its start.
    async fn spool<E>(&self, upload: impl Stream<Item = Result<Bytes, E>>) -> Result<File, Error> {
        let Platform { disk, workers, .. } = self.platform.clone();
        let data_dir = self.data_dir.clone();
        let file =
            workers.run_io(move || disk.scratch_file(&data_dir)).await.map_err(cannot_spool)?;
        let mut file = AsyncFile::new(file, workers);
        let mut upload = pin!(upload);
        let mut bytes = 0;
        let broke_off = || Reason::NotApplied.because("the backup did not arrive whole");
        while let Some(piece) =
            timeout(STALL_TIMEOUT, upload.next()).await.map_err(|_| broke_off())?
        {
            let piece = piece.map_err(|_| broke_off())?;
            bytes += piece.len() as u64;
            if bytes > BACKUP_BYTES {
                return Err(Reason::TooLarge
                    .because(format!("the backup is larger than {BACKUP_BYTES} bytes")));
            }
            file = file.write(piece).await.map_err(cannot_spool)?;
        }
        let mut file = file.into_inner();
        file.rewind().map_err(cannot_spool)?;
        Ok(file)
    }
}

/// Tells the metrics and the other servers of a backup that was `made` at this Unix time.
pub(super) fn note_backup(cluster: &Cluster, metrics: &Metrics, made: Duration) {
    metrics.gauge(LAST_BACKUP, &[]).set(made.as_secs_f64());
    cluster.update_notice(|notice| notice.last_backup_ms = made.as_millis() as u64);
}

/// Encodes the backup as fast as `sender`'s reader takes it. The encoding blocks.
async fn send_pieces(
    header: &Header,
    state: &State,
    sender: mpsc::Sender<Bytes>,
) -> io::Result<()> {
    for piece in backup::pieces(header, state)? {
        let mut rest = Bytes::from(piece?);
        while !rest.is_empty() {
            let part = rest.split_to(rest.len().min(PIECE_BYTES));
            sender
                .send_timeout(part, STALL_TIMEOUT)
                .await
                .map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
    }
    Ok(())
}

fn save_broke_off() -> Error {
    Reason::NotApplied.because("the backup broke off; save it again")
}

fn cannot_spool(error: io::Error) -> Error {
    Reason::NotApplied
        .because(format!("the server cannot hold the backup in its data directory: {error}"))
}

/// Returns the next whole records, or none at the end.
fn next_step(records: &mut dyn BufRead) -> io::Result<Vec<u8>> {
    let mut step = Vec::new();
    while step.len() < PIECE_BYTES && next_record(records, &mut step)? {}
    Ok(step)
}
