//! Saving is a read, and restoring is a series of writes.

use std::fs::File;
use std::io::{self, BufRead, Seek, Write};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use muster_fsm::log::{RestoreEnd, RestoreStep};
use muster_fsm::{Backup, Rights, next_record};
use muster_proto::Error;
use muster_proto::limits::BACKUP_BYTES;
use muster_proto::v1::{ReadMeta, Reason, RestoreBackupResponse};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{block_in_place, spawn_blocking};
use tokio::time::timeout;

use super::{Call, Pipeline, Wait};
use crate::backup;
use crate::config::Labels;
use crate::time_of_day::unix_time;

const STEP_BYTES: usize = 256 << 10;
/// How long the other end of a transfer may do nothing.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);
/// Each holds a thread, and keeps an old state in memory.
static SAVES: Semaphore = Semaphore::const_new(4);
static RESTORES: Semaphore = Semaphore::const_new(1);

impl Pipeline {
    /// The stream ends with an error unless it has carried the whole file.
    pub(crate) async fn save_backup(
        &self,
        call: &Call,
        wait: Wait,
    ) -> Result<(ReadMeta, impl Stream<Item = Result<Bytes, Error>> + use<>), Error> {
        let reading = self.read(call, wait, Arc::new(Backup)).await?;
        let turn = SAVES.try_acquire().map_err(|_| {
            Reason::OverLimit.because("4 backups are being saved; try again shortly")
        })?;
        let (meta, cluster_id) = (reading.meta, self.replica.cluster_id().unwrap_or_default());
        let state = reading.render(|state| state).await?;
        let (pieces, mut received) = mpsc::channel(4);
        let writing = spawn_blocking(move || {
            (backup::write(Pieces(pieces), cluster_id, false, &state), drop(turn)).0
        });
        let failure = stream::once(writing).filter_map(async |written| match written {
            Ok(Ok(())) => {
                metrics::gauge!(crate::metrics::LAST_BACKUP).set(unix_time().as_secs_f64());
                None
            }
            _ => Some(Err(Reason::NotApplied.because("the backup broke off; save it again"))),
        });
        Ok((
            meta,
            stream::poll_fn(move |context| received.poll_recv(context)).map(Ok).chain(failure),
        ))
    }

    /// Nothing enters the log until the whole file has arrived and been checked.
    pub(crate) async fn restore_backup<E>(
        &self,
        call: Call,
        upload: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<RestoreBackupResponse, Error> {
        self.permit(&call, "RestoreBackup", Rights::manages).await?;
        let _turn = RESTORES
            .try_acquire()
            .map_err(|_| Reason::OverLimit.because("a restore is in progress on this server"))?;
        let mut file = self.spool(upload).await?;
        let summary = block_in_place(|| backup::inspect(&file, &self.replica.profile().version()))?;
        file.rewind().map_err(cannot_spool)?;
        let (_, mut records) = backup::open(file).map_err(cannot_spool)?;

        let last_call = Call { min_version: Some(summary.version), ..call };
        let staging_call = Call { request_id: String::new(), ..last_call.clone() };
        let mut step = RestoreStep { attempt: rand::random(), ..RestoreStep::default() };
        loop {
            step.records = block_in_place(|| next_step(&mut records)).map_err(cannot_spool)?;
            if step.records.is_empty() {
                break;
            }
            // Whatever became of this step, the restore has not taken effect.
            self.write(staging_call.clone(), step.clone()).await.map_err(|error| {
                match error.reason() {
                    Reason::OutcomeUnknown => {
                        Reason::NotApplied.because("the leader was lost; restore again")
                    }
                    _ => error,
                }
            })?;
            step.sequence += 1;
        }
        let foreign_cluster_id =
            Some(summary.cluster_id).filter(|&id| self.replica.cluster_id() != Some(id));
        step.end = Some(RestoreEnd {
            foreign_cluster_id,
            digest: summary.digest.to_vec(),
            unix_micros: 0,
        });
        let restored = self.write(last_call, step).await?;
        tracing::info!(restored.index, ?restored.fenced_pools, "restored a backup");
        Ok(restored)
    }

    async fn spool<E>(&self, upload: impl Stream<Item = Result<Bytes, E>>) -> Result<File, Error> {
        let mut file = tokio::fs::File::from(self.replica.scratch_file().map_err(cannot_spool)?);
        let (mut upload, mut bytes) = (pin!(upload), 0);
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
            file.write_all(&piece).await.map_err(cannot_spool)?;
        }
        file.flush().await.map_err(cannot_spool)?;
        let mut file = file.into_std().await;
        file.rewind().map_err(cannot_spool)?;
        Ok(file)
    }
}

fn cannot_spool(error: io::Error) -> Error {
    Reason::NotApplied
        .because(format!("the server cannot hold the backup in its data directory: {error}"))
}

/// Whole records; none at the end.
fn next_step(records: &mut dyn BufRead) -> io::Result<Vec<u8>> {
    let mut step = Vec::new();
    while step.len() < STEP_BYTES && next_record(records, &mut step)? {}
    Ok(step)
}

struct Pieces(mpsc::Sender<Bytes>);

impl Write for Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sending = self.0.send_timeout(Bytes::copy_from_slice(bytes), STALL_TIMEOUT);
        Handle::current().block_on(sending).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
