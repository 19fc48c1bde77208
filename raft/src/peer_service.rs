//! The calls that other servers make on this one.

use std::future::ready;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use muster_platform::AsyncFile;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, StreamAppendError, StreamAppendResult,
    TransferLeaderRequest, VoteRequest,
};
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use crate::cluster::{admission, formation, handover};
use crate::peer::wire::peer_server::{Peer, PeerServer};
use crate::peer::wire::{self, Addressee, MAX_MESSAGE_BYTES, vote_of};
use crate::storage::Snapshots;
use crate::types::{Types, seeded};
use crate::{Application, Replica, call_back, comparison};

type Answer<T> = Result<Response<T>, Status>;

/// The gRPC routes that other servers call. Serve them at the profile's address.
pub fn peer_routes(replica: Arc<Replica>, application: Arc<impl Application>) -> Routes {
    let server = PeerServer::new(PeerService { replica, application });
    Routes::new(server.max_decoding_message_size(MAX_MESSAGE_BYTES))
}

struct PeerService<A> {
    replica: Arc<Replica>,
    application: Arc<A>,
}

/// The refusal's code tells a forwarding server that nothing was applied.
fn check(replica: &Replica, to: Option<Addressee>) -> Result<(), Status> {
    let me = &replica.identity;
    match to {
        Some(to) if to.server_id == me.id && Some(to.cluster_id) == me.cluster_id() => Ok(()),
        _ => Err(Status::failed_precondition("this call is meant for another server")),
    }
}

fn accept_append(
    replica: &Replica,
    request: wire::AppendRequest,
) -> Result<AppendEntriesRequest<Types>, Status> {
    check(replica, request.to)?;
    let has_majority = !request.lacks_majority;
    let request = AppendEntriesRequest::try_from(request)?;
    if has_majority {
        replica.contact.note(request.vote.leader_id.term);
    }
    Ok(request)
}

/// openraft answers only once every earlier entry is synced. A slow disk would then cost the
/// leader its lease, and hold up reads. But a heartbeat asks only whether this server has voted
/// for anyone since, which its memory knows.
async fn answer_heartbeat(
    replica: &Replica,
    heartbeat: AppendEntriesRequest<Types>,
) -> Result<StreamAppendResult<Types>, Status> {
    let vote = heartbeat.vote;
    let matched = heartbeat.prev_log_id;
    let from_memory = async {
        // The wait bounds how many unanswered heartbeats gather in openraft.
        tokio::time::sleep(replica.config.election_timeout / 16).await;
        replica.raft.with_raft_state(move |state| *state.vote_ref() == vote).await
    };
    tokio::select! {
        biased;
        answer = replica.raft.append_entries(heartbeat) => match answer.map_err(stopped)? {
            AppendEntriesResponse::HigherVote(higher) => Ok(Err(StreamAppendError::HigherVote(higher))),
            AppendEntriesResponse::Conflict => {
                let conflict = matched.ok_or_else(|| stopped("a conflict with no entry"))?;
                Ok(Err(StreamAppendError::Conflict(conflict)))
            }
            _ => Ok(Ok(matched)),
        },
        Ok(true) = from_memory => Ok(Ok(matched)),
    }
}

fn stopped(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

#[tonic::async_trait]
impl<A: Application> Peer for PeerService<A> {
    type AppendStream = BoxStream<'static, Result<wire::AppendResponse, Status>>;

    async fn append(
        &self,
        call: Request<Streaming<wire::AppendRequest>>,
    ) -> Answer<Self::AppendStream> {
        let mut incoming = call.into_inner();
        let first = incoming.message().await?.ok_or_else(|| Status::invalid_argument("empty"))?;
        let is_heartbeat = first.is_heartbeat;
        let first = accept_append(&self.replica, first)?;
        if is_heartbeat && first.entries.is_empty() {
            let answer = answer_heartbeat(&self.replica, first).await?;
            return Ok(Response::new(stream::iter([Ok(answer.into())]).boxed()));
        }
        let replica = self.replica.clone();
        let contact = self.replica.contact.clone();
        let rest = incoming
            .inspect_err(move |_| contact.note_hang_up())
            .and_then(move |request| ready(accept_append(&replica, request)));
        let requests =
            stream::iter([first]).chain(tokio_stream::StreamExt::map_while(rest, Result::ok));
        // While the log is full, the stream backs up to the leader, which goes on without this server.
        let log_room = self.replica.log_room.clone();
        let requests = requests.then(move |request| {
            let log_room = log_room.clone();
            async move {
                log_room.wait().await;
                request
            }
        });
        let start = async { self.replica.raft.stream_append(requests.boxed()) };
        let results = seeded(&*self.replica.config.environment.platform.random, start).await;
        Ok(Response::new(results.map_ok(Into::into).map_err(stopped).boxed()))
    }

    async fn vote(&self, call: Request<wire::VoteRequest>) -> Answer<wire::VoteResponse> {
        let asked = call.into_inner();
        check(&self.replica, asked.to)?;
        let request = VoteRequest {
            vote: vote_of(asked.ballot)?,
            last_log_id: asked.last.map(Into::into),
            leadership_transfer: asked.leadership_transfer,
        };
        let raft = &self.replica.raft;
        let answer =
            if asked.pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
        let answer = answer.map_err(stopped)?;
        Ok(Response::new(wire::VoteResponse {
            ballot: Some(answer.vote.into()),
            last: answer.last_log_id.map(Into::into),
            granted: answer.vote_granted,
        }))
    }

    async fn install_snapshot(
        &self,
        call: Request<Streaming<wire::SnapshotChunk>>,
    ) -> Answer<wire::SnapshotResponse> {
        let mut chunks = call.into_inner();
        let dir = &self.replica.snapshots.dir;
        let file = self.replica.snapshots.run_or_stop(Snapshots::scratch_file).await?;
        let mut file = AsyncFile::new(file, dir.platform().workers.clone());
        let mut ballot = None;
        while let Some(chunk) = chunks.message().await? {
            check(&self.replica, chunk.to)?;
            ballot = chunk.ballot;
            file = dir.stop_on_error(file.write(chunk.data).await)?;
        }
        let verified = dir.workers().run_io(move || Snapshots::verify(file.into_inner())).await;
        let snapshot = verified
            .inspect_err(|error| tracing::warn!(%error, "refused a snapshot from the leader"))?;
        let installed = self.replica.raft.install_full_snapshot(vote_of(ballot)?, snapshot).await;
        Ok(Response::new(wire::SnapshotResponse {
            ballot: Some(installed.map_err(stopped)?.vote.into()),
        }))
    }

    async fn transfer_leader(
        &self,
        call: Request<wire::TransferLeaderRequest>,
    ) -> Answer<wire::TransferLeaderResponse> {
        let asked = call.into_inner();
        check(&self.replica, asked.to)?;
        let last = asked.last.map(Into::into);
        let request = TransferLeaderRequest::new(vote_of(asked.ballot)?, asked.successor_id, last);
        self.replica
            .raft
            .handle_transfer_leader(request)
            .await
            .map_err(stopped)?
            .map_err(stopped)?;
        Ok(Response::new(wire::TransferLeaderResponse {}))
    }

    async fn read_index(
        &self,
        call: Request<wire::ReadIndexRequest>,
    ) -> Answer<wire::ReadIndexResponse> {
        check(&self.replica, call.get_ref().to)?;
        // Only the leader answers, or two servers that each take the other for it would wait.
        if !self.replica.view().is_leader() {
            return Err(Status::unavailable("not the leader"));
        }
        let entries =
            self.replica.read_index.get().await.map_err(|_| Status::unavailable("no quorum"))?;
        Ok(Response::new(wire::ReadIndexResponse { entries }))
    }

    async fn forward(&self, call: Request<wire::ForwardRequest>) -> Answer<wire::ForwardResponse> {
        let request = call.into_inner();
        check(&self.replica, request.to)?;
        Ok(Response::new(wire::ForwardResponse {
            payload: self.application.forwarded(request.payload).await,
        }))
    }

    async fn digest(&self, call: Request<wire::DigestRequest>) -> Answer<wire::DigestResponse> {
        let request = call.into_inner();
        check(&self.replica, request.to)?;
        comparison::digest_at(&self.replica, request.entries).await.map(Response::new)
    }

    async fn verdict(&self, call: Request<wire::VerdictRequest>) -> Answer<wire::VerdictResponse> {
        let request = call.into_inner();
        check(&self.replica, request.to)?;
        comparison::take_verdict(&self.replica, request.has_diverged).await?;
        Ok(Response::new(wire::VerdictResponse {}))
    }

    async fn call_back(
        &self,
        call: Request<wire::CallBackRequest>,
    ) -> Answer<wire::CallBackResponse> {
        let request = call.into_inner();
        check(&self.replica, request.to)?;
        call_back::answer(&self.replica, request).await.map(Response::new)
    }

    async fn can_succeed(
        &self,
        call: Request<wire::CanSucceedRequest>,
    ) -> Answer<wire::CanSucceedResponse> {
        let request = call.into_inner();
        check(&self.replica, request.to)?;
        let can_succeed = handover::can_succeed(&self.replica, request).await;
        Ok(Response::new(wire::CanSucceedResponse { can_succeed }))
    }

    async fn describe(&self, call: Request<wire::DescribeRequest>) -> Answer<wire::Description> {
        Ok(Response::new(formation::describe(&self.replica, call.into_inner())))
    }

    async fn announce(
        &self,
        call: Request<wire::AnnounceRequest>,
    ) -> Answer<wire::AnnounceResponse> {
        let request = call.into_inner();
        if Some(request.cluster_id) != self.replica.identity.cluster_id() {
            self.replica.recent_callers.note(request.profile.unwrap_or_default().address);
            return Err(Status::failed_precondition("this server is not of that cluster"));
        }
        let verdict = admission::decide(&self.replica, &*self.application, request).await;
        Ok(Response::new(wire::AnnounceResponse { verdict: Some(verdict) }))
    }
}
