//! openraft's outgoing calls.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::{BoxFuture, Either, pending, ready};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use muster_platform::{AsyncFile, File};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
    RaftNetworkFactory,
};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use tonic::transport::Channel;

use super::links::{Lane, Links, has_failed_to_connect};
use super::outages::Outages;
use super::wire::peer_client::PeerClient;
use super::wire::{self, Addressee, AppendRequest, DescribeRequest, SnapshotChunk, vote_of};
use crate::storage::Snapshots;
use crate::types::{Profile, Snapshot, Types, Vote, entries_through};
use crate::view::LeaderContact;

const SNAPSHOT_CHUNK_BYTES: usize = 256 << 10;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);
/// Word of a commit waits this long for the next entries to take it along. A read on a follower does not
/// wait for it, since the read round's heartbeat brings the commit index.
const COMMIT_NOTICE_DELAY: Duration = Duration::from_millis(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// A broken link is found sooner, by pings. This bounds a transfer that creeps.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(1800);

#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) links: Arc<Links>,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) contact: Arc<LeaderContact>,
    pub(crate) outages: Arc<Outages>,
    /// How many entries are being purged, whichever server still lacks them.
    pub(crate) forced_purges: watch::Receiver<u64>,
}

impl Network {
    fn connection(&self, target: u64, profile: &Profile, lane: Lane) -> Connection {
        Connection { network: self.clone(), target, address: profile.address.clone(), lane }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Connection;

    async fn new_client(&mut self, target: u64, profile: &Profile) -> Connection {
        self.connection(target, profile, Lane::Log)
    }

    async fn new_heartbeat_client(&mut self, target: u64, profile: &Profile) -> Connection {
        self.connection(target, profile, Lane::Control)
    }
}

pub(crate) struct Connection {
    network: Network,
    target: u64,
    address: String,
    /// For appends.
    lane: Lane,
}

fn failed<E: From<Unreachable<Types>>>(status: Status) -> E {
    Unreachable::new(&status).into()
}

impl Connection {
    fn client(&self, lane: Lane) -> Result<(PeerClient<Channel>, Addressee), Status> {
        self.network.links.server(self.target, &self.address, lane)
    }

    fn moved(&self) -> impl Future<Output = Status> + use<> {
        self.network.links.clone().moved(self.target, self.address.clone())
    }

    async fn ask_vote(
        &self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, Status> {
        let (mut client, to) = self.client(Lane::Control)?;
        let request = wire::VoteRequest {
            to: Some(to),
            ballot: Some(request.vote.into()),
            last: request.last_log_id.map(Into::into),
            pre_vote,
            leadership_transfer: request.leadership_transfer,
        };
        let answer = client.vote(request).await?.into_inner();
        Ok(VoteResponse::new(vote_of(answer.ballot)?, answer.last.map(Into::into), answer.granted))
    }

    /// A host that has forgotten a connection, as after a power cut, says so only when it is sent something.
    /// Nothing is sent while a ping is outstanding, and the snapshot's lane waits long for that.
    async fn probe_until<T>(&self, end: impl Future<Output = T>) -> T {
        let links = &self.network.links;
        let mut end = std::pin::pin!(end);
        loop {
            if let Ok(ending) = timeout(PROBE_INTERVAL, &mut end).await {
                return ending;
            }
            let address = links.address_of(self.target, &self.address);
            links.describe(address, Lane::Snapshot, DescribeRequest::default()).await;
        }
    }

    async fn send_snapshot(&self, vote: Vote, file: File) -> Result<Vote, Status> {
        if self.network.snapshots.dir.has_diverged() {
            return Err(Status::unavailable(crate::DIVERGED));
        }
        let moved = self.moved();
        let (mut client, to) = self.client(Lane::Snapshot)?;
        let to = Some(to);
        let ballot = Some(vote.into());
        // A failed read cuts the stream short, which the receiver's check reports.
        let workers = self.network.snapshots.dir.platform().workers.clone();
        let pieces = AsyncFile::new(file, workers).into_pieces(SNAPSHOT_CHUNK_BYTES);
        let outages = self.network.outages.clone();
        let target = self.target;
        let chunks = pieces.filter_map(move |data| {
            // tonic asks for a chunk only once it has a connection.
            outages.note_connection(target);
            ready(data.ok().map(|data| SnapshotChunk { to, ballot, data }))
        });
        let answer = tokio::select! {
            answer = timeout(SNAPSHOT_TIMEOUT, client.install_snapshot(chunks)) => {
                answer.map_err(|_| Status::deadline_exceeded("snapshot"))?
            }
            status = self.probe_until(moved) => return Err(status),
        };
        if answer.as_ref().is_err_and(has_failed_to_connect) {
            self.network.outages.note_failure(target);
        }
        // An error with no source is the receiver's own, and not that of a connection.
        if answer.as_ref().is_err_and(|status| status.source().is_none()) {
            self.network.snapshots.check().await;
        }
        vote_of(answer?.into_inner().ballot)
    }
}

/// How one stream of appends is getting on.
#[derive(Default)]
struct StreamCounts {
    sent: AtomicU64,
    answered: AtomicU64,
    /// How many entries the server is known to have.
    matched: AtomicU64,
}

impl StreamCounts {
    fn note(&self, answer: &StreamAppendResult<Types>) {
        self.answered.fetch_add(1, Ordering::Relaxed);
        if let Ok(matched) = answer {
            self.matched.fetch_max(entries_through(*matched), Ordering::Relaxed);
        }
    }

    /// Resolves when a purge is forced of entries that the server lacks. openraft puts that off
    /// until the stream ends, and then sends a snapshot.
    async fn outrun(&self, mut forced_purges: watch::Receiver<u64>) {
        forced_purges.mark_unchanged();
        while forced_purges.changed().await.is_ok() {
            if *forced_purges.borrow() > self.matched.load(Ordering::Relaxed) {
                return;
            }
        }
        pending().await
    }

    /// A server whose disk hangs still answers pings, and openraft purges nothing that an open
    /// stream has yet to deliver.
    async fn stalled(&self) {
        loop {
            let sent = self.sent.load(Ordering::Relaxed);
            let answered = self.answered.load(Ordering::Relaxed);
            tokio::time::sleep(ANSWER_TIMEOUT).await;
            if sent > answered && self.answered.load(Ordering::Relaxed) == answered {
                return;
            }
        }
    }
}

impl NetStreamAppend<Types> for Connection {
    /// Sends requests without waiting for answers; HTTP/2 flow control bounds what is in flight.
    fn stream_append<'s, S>(
        &'s mut self,
        mut requests: S,
        _option: RPCOption,
    ) -> BoxFuture<
        's,
        Result<BoxStream<'s, Result<StreamAppendResult<Types>, RPCError<Types>>>, RPCError<Types>>,
    >
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            // openraft backs off inside `requests`, so dialling before its first item would spin.
            let Some(first) = requests.next().await else { return Ok(stream::empty().boxed()) };
            let is_heartbeat = self.lane == Lane::Control;
            let outages = self.network.outages.clone();
            let target = self.target;
            if is_heartbeat && outages.is_cut_off(target) {
                return Err(failed(Status::unavailable("no entries can be sent to that server")));
            }
            let moved = self.moved();
            let (mut client, to) = self.client(self.lane).map_err(failed::<RPCError<Types>>)?;

            // `requests` shares state with the next session, so it must die with the stream
            // returned here. tonic, which can outlive that, gets a channel in its place.
            let (outbox, sent) = mpsc::channel(2);
            let matched = entries_through(first.prev_log_id).into();
            let counts = Arc::new(StreamCounts { matched, ..StreamCounts::default() });
            let forced_purges = self.network.forced_purges.clone();
            let contact = self.network.contact.clone();
            let sending = counts.clone();
            let answering = counts.clone();
            let pump = async move {
                let mut requests = std::pin::pin!(stream::iter([first]).chain(requests).peekable());
                let mut has_sent_entries = false;
                while let Some(request) = requests.next().await {
                    // Every later request carries the commit index too.
                    let is_only_commit = request.entries.is_empty() && has_sent_entries;
                    if is_only_commit
                        && let Ok(Some(_)) =
                            timeout(COMMIT_NOTICE_DELAY, requests.as_mut().peek()).await
                    {
                        continue;
                    }
                    has_sent_entries |= !request.entries.is_empty();
                    let lacks_majority = contact.has_lapsed_in(request.vote.leader_id.term);
                    let request =
                        AppendRequest::encode_for(to, request, is_heartbeat, lacks_majority)?;
                    sending.sent.fetch_add(1, Ordering::Relaxed);
                    if outbox.send(request).await.is_err() {
                        break;
                    }
                }
                drop(outbox);
                pending::<Result<_, Status>>().await
            };
            let call = async move {
                let response = client.append(ReceiverStream::new(sent)).await;
                match &response {
                    _ if is_heartbeat => {}
                    Err(status) if has_failed_to_connect(status) => outages.note_failure(target),
                    _ => outages.note_connection(target),
                }
                response.map(tonic::Response::into_inner)
            };
            let answers = call
                .into_stream()
                .try_flatten()
                .map_ok(StreamAppendResult::<Types>::from)
                .inspect_ok(move |answer| answering.note(answer));
            let answers = answers.map(Some).chain(stream::iter([None]));
            let failure = async move {
                tokio::select! {
                    failed = pump => failed,
                    status = moved, if !is_heartbeat => Err(status),
                    () = counts.stalled() => Err(Status::deadline_exceeded("appends go unanswered")),
                    () = counts.outrun(forced_purges), if !is_heartbeat => {
                        Err(Status::aborted("the server is too far behind"))
                    }
                }
            };
            let both = stream::select(failure.map(Some).into_stream(), answers);
            let results = tokio_stream::StreamExt::map_while(both, |answer| answer);
            Ok(results.map_err(failed).boxed())
        })
    }
}

impl NetVote<Types> for Connection {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, false).await.map_err(failed)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _option: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(request, true).await.map_err(failed)
    }
}

impl NetSnapshot<Types> for Connection {
    type SnapshotData = File;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let sending = std::pin::pin!(self.send_snapshot(vote, snapshot.snapshot));
        match futures::future::select(sending, std::pin::pin!(cancel)).await {
            Either::Left((vote, _)) => vote.map(SnapshotResponse::new).map_err(failed),
            Either::Right((closed, _)) => Err(closed.into()),
        }
    }
}

impl NetTransferLeader<Types> for Connection {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _option: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (mut client, to) = self.client(Lane::Control).map_err(failed::<RPCError<Types>>)?;
        let request = wire::TransferLeaderRequest {
            to: Some(to),
            ballot: Some((*request.from_leader()).into()),
            successor_id: *request.to_node_id(),
            last: request.last_log_id().map(|&last| last.into()),
        };
        client.transfer_leader(request).await.map(|_| Ok(())).map_err(failed)
    }
}

impl NetBackoff<Types> for Connection {
    fn backoff(&self) -> Option<Backoff> {
        let doubling = (0..4).map(|step| Duration::from_millis(10 << step));
        Some(Backoff::new(doubling.chain(std::iter::repeat(Duration::from_millis(200)))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stream_stalls_only_while_an_answer_is_owed() {
        let counts = StreamCounts { sent: 3.into(), answered: 3.into(), ..StreamCounts::default() };
        assert!(timeout(ANSWER_TIMEOUT * 9, counts.stalled()).await.is_err());
        counts.sent.fetch_add(1, Ordering::Relaxed);
        assert!(timeout(ANSWER_TIMEOUT * 2, counts.stalled()).await.is_ok());
    }
}
