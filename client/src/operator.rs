//! Members, backups and what follows a restore.

use std::path::Path;
use std::sync::Arc;

use muster_platform::{AsyncFile, Open};
use muster_proto::v1::cluster_client::ClusterClient;
use muster_proto::v1::identities_client::IdentitiesClient;
use muster_proto::v1::*;
use tokio_stream::StreamExt;
use tonic::{Status, Streaming};

use crate::query::ANSWER_BYTES;
use crate::writes::{present, send};
use crate::{Client, Error, Import};

const PIECE_BYTES: usize = 256 << 10;

/// A backup on its way from a server.
#[derive(Debug)]
pub struct Download(Streaming<BackupPiece>);

impl Download {
    /// The file's next piece, or `None` once it is whole. After an error, start again.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let broke_off = |status: Status| {
            Reason::NotApplied.because(format!("the backup broke off: {}", status.message()))
        };
        Ok(self.0.message().await.map_err(broke_off)?.map(|piece| piece.data.into()))
    }
}

impl Client {
    /// Removes the server with this [`Server::id`], unless that would lose the quorum.
    ///
    /// If the answer to one attempt is lost, the next may report [`Reason::NotFound`].
    pub async fn remove_server(&self, id: &str) -> Result<(), Error> {
        send!(self, ClusterClient::remove_server, RemoveServerRequest { id: id.into() }).map(drop)
    }

    /// Makes the server with this [`Server::id`] the leader, or else the fittest other voter.
    pub async fn transfer_leadership(&self, id: Option<&str>) -> Result<(), Error> {
        let request = TransferLeadershipRequest { id: id.unwrap_or_default().into() };
        send!(self, ClusterClient::transfer_leadership, request).map(drop)
    }

    /// Starts to download a backup. From a [stale](Self::stale) client it needs no leader.
    pub async fn save_backup(&self) -> Result<Download, Error> {
        let request = SaveBackupRequest { stale: self.read_options(0).stale };
        let opened = self.call(request, |channel, request| async {
            ClusterClient::new(channel).save_backup(request).await
        });
        opened.await.map(Download)
    }

    /// Restores the backup in `file`. `progress` is told how many bytes the current attempt has sent.
    pub async fn restore_backup(
        &self,
        file: &Path,
        progress: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<RestoreBackupResponse, Error> {
        let progress: Arc<dyn Fn(u64) + Send + Sync> = Arc::new(progress);
        let upload = |channel, request: tonic::Request<()>| {
            let progress = progress.clone();
            async move {
                let opened = self.open_backup(file).await.map_err(Error::into_status)?;
                let mut sent = 0;
                // A failed read cuts the upload short, which the server's check reports.
                let pieces = opened.into_pieces(PIECE_BYTES).map_while(move |data| {
                    let data = data.ok()?;
                    sent += data.len() as u64;
                    progress(sent);
                    Some(BackupPiece { data })
                });
                ClusterClient::new(channel).restore_backup(request.map(|()| pieces)).await
            }
        };
        self.for_long_calls().write((), upload).await
    }

    async fn open_backup(&self, path: &Path) -> Result<AsyncFile, Error> {
        let workers = self.platform().workers.clone();
        let disk = self.platform().disk.clone();
        let owned_path = path.to_owned();
        match workers.run_io(move || disk.open(&owned_path, Open::Read)).await {
            Ok(file) => Ok(AsyncFile::new(file, workers)),
            Err(error) => {
                Err(Reason::Invalid.because(format!("cannot read {}: {error}", path.display())))
            }
        }
    }

    /// Adopts the accounts whose numbers lie in a pool. Conflicts are part of the report, and if
    /// there is any, nothing is adopted.
    pub async fn import_identities(
        &self,
        import: Import,
    ) -> Result<ImportIdentitiesResponse, Error> {
        self.write(import.0, |channel, request| async {
            IdentitiesClient::new(channel)
                .max_decoding_message_size(ANSWER_BYTES)
                .import_identities(request)
                .await
        })
        .await
    }

    /// Lifts a pool's fence. `next` must be above every number that may have been issued.
    pub async fn resume_pool(&self, name: &str, next: u32) -> Result<Pool, Error> {
        present(
            send!(
                self,
                IdentitiesClient::resume_pool,
                ResumePoolRequest { name: name.into(), next }
            )?
            .pool,
        )
    }
}
