//! The service `Cluster`.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use muster_proto::Error;
use muster_proto::v1::*;
use tonic::{Request, Status, Streaming};

use super::handler::{Answer, Grpc, answer};
use crate::pipeline::Wait;

#[tonic::async_trait]
impl cluster_server::Cluster for Grpc {
    type SaveBackupStream = BoxStream<'static, Result<BackupPiece, Status>>;
    type WatchVotersStream = BoxStream<'static, Result<Voters, Status>>;

    async fn watch_voters(
        &self,
        request: Request<WatchVotersRequest>,
    ) -> Answer<Self::WatchVotersStream> {
        answer(request, async |call, _| {
            Ok(self.pipeline.voters.open(call).await?.map_err(Error::into_status).boxed())
        })
        .await
    }

    async fn save_backup(
        &self,
        request: Request<SaveBackupRequest>,
    ) -> Answer<Self::SaveBackupStream> {
        answer(request, async |call, SaveBackupRequest { stale }| {
            let (_, pieces) =
                self.pipeline.backups.save(&call, Wait { stale, ..Wait::default() }, true).await?;
            Ok(pieces.map_ok(|data| BackupPiece { data }).map_err(Error::into_status).boxed())
        })
        .await
    }

    async fn restore_backup(
        &self,
        request: Request<Streaming<BackupPiece>>,
    ) -> Answer<RestoreBackupResponse> {
        answer(request, |call, pieces| {
            self.pipeline.backups.restore(call, pieces.map_ok(|piece| piece.data))
        })
        .await
    }

    async fn remove_server(&self, request: Request<RemoveServerRequest>) -> Answer<WriteResponse> {
        answer(request, |call, request| self.pipeline.writes.remove_server(call, request)).await
    }

    async fn transfer_leadership(
        &self,
        request: Request<TransferLeadershipRequest>,
    ) -> Answer<WriteResponse> {
        answer(request, |call, request| self.pipeline.writes.transfer_leadership(call, request))
            .await
    }

    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<ClusterStatus> {
        answer(request, async |call, asked: GetStatusRequest| {
            self.pipeline.status.get(&call, asked.own_region_only).await
        })
        .await
    }

    async fn check_health(
        &self,
        request: Request<CheckHealthRequest>,
    ) -> Answer<CheckHealthResponse> {
        answer(request, async |call, _| self.pipeline.status.check_health(&call).await).await
    }
}
