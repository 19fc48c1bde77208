//! A data directory in the middle of a restore, as one of a release's fixtures.
//!
//! Its snapshot holds the first third of a backup, and its log the second. `restoring.records` is the last
//! third, with which the restore must still come to its end. The test sends each step as a server would.

use std::fs;
use std::io::BufRead;
use std::path::Path;

use muster_client::query;
use muster_fsm::log::{Outcome, RestoreEnd, RestoreStep, Write};
use muster_harness::{Server, eventually, require};
use muster_raft::ChunkReader;
use prost::Message;

use crate::releases::copy;
use crate::{cluster, rows, steady};

const INSTANCES: usize = 60;
const FIRST_LINE: &[u8] = b"muster backup 1\n";

#[derive(Message)]
struct Addressee {
    #[prost(fixed64, tag = "1")]
    cluster_id: u64,
    #[prost(fixed64, tag = "2")]
    server_id: u64,
}

#[derive(Message)]
struct ForwardRequest {
    #[prost(message, tag = "1")]
    to: Option<Addressee>,
    #[prost(message, tag = "2")]
    payload: Option<Forwarded>,
}

#[derive(Message)]
struct Forwarded {
    #[prost(message, tag = "5")]
    write: Option<Write>,
}

#[derive(Message)]
struct ForwardResponse {
    #[prost(message, tag = "1")]
    payload: Option<Reply>,
}

#[derive(Message)]
struct Reply {
    #[prost(message, tag = "1")]
    outcome: Option<Outcome>,
}

async fn send_step(server: &Server, sequence: u32, records: Vec<u8>, end: Option<RestoreEnd>) {
    let status = server.client().status().await.unwrap();
    let [cluster_id, server_id] =
        [&status.cluster_id, &status.servers[0].id].map(|id| u64::from_str_radix(id, 16).unwrap());
    let write = RestoreStep { attempt: 1, sequence, records, end }.into();
    let request = ForwardRequest {
        to: Some(Addressee { cluster_id, server_id }),
        payload: Some(Forwarded { write: Some(write) }),
    };
    let endpoint = tonic::transport::Endpoint::from_shared(format!("http://{}", server.rpc));
    let mut grpc = tonic::client::Grpc::new(endpoint.unwrap().connect().await.unwrap());
    grpc.ready().await.unwrap();
    let path = "/muster.peer.v1.Peer/Forward".parse().unwrap();
    let sent = grpc.unary(tonic::Request::new(request), path, tonic_prost::ProstCodec::default());
    let answer: ForwardResponse = sent.await.unwrap().into_inner();
    answer.payload.unwrap().outcome.unwrap().into_result().unwrap();
}

async fn thirds_of_a_backup() -> [Vec<u8>; 3] {
    let source = steady(1).await;
    let tagged = rows("staged", INSTANCES).map(|row| row.tag("x".repeat(200)));
    source.client().register(tagged).await.unwrap();
    let backup = source[0].get("/v1/operator/snapshot").send().await.body;
    let mut records = ChunkReader::new(backup.strip_prefix(FIRST_LINE).unwrap());
    let header = records.fill_buf().unwrap().len();
    records.consume(header);
    [backup.len() / 3, backup.len() / 3, usize::MAX].map(|size| {
        let mut step = Vec::new();
        while step.len() < size && muster_fsm::next_record(&mut records, &mut step).unwrap() {}
        step
    })
}

pub(crate) async fn write(release: &Path) {
    let [first, second, last] = thirds_of_a_backup().await;
    let mut cluster = cluster(1).flag("--snapshot-after-bytes", "2048").start().await;
    send_step(&cluster[0], 0, first, None).await;
    eventually("a snapshot with the first step", async || {
        let snapshot = fs::read(cluster[0].data_dir.join("snapshot")).unwrap_or_default();
        require(memchr::memmem::find(&snapshot, b"staged"), Option::is_some)
    })
    .await;
    cluster[0].stop().await;
    cluster[0].set_flag("--snapshot-after-bytes", None);
    cluster.start_all().await;
    send_step(&cluster[0], 1, second, None).await;
    cluster[0].stop().await;
    copy(&cluster[0].data_dir, &release.join("restoring"));
    fs::write(release.join("restoring.records"), last).unwrap();
}

pub(crate) async fn assert_finishes(release: &Path) {
    let mut cluster = cluster(1).plan();
    copy(&release.join("restoring"), &cluster[0].data_dir);
    cluster.start_all().await;
    let count = async || {
        cluster.client().read(query::Service::named("staged")).await.unwrap().value.instances.len()
    };
    assert_eq!(count().await, 0);
    let last = fs::read(release.join("restoring.records")).unwrap();
    send_step(&cluster[0], 2, last, Some(RestoreEnd::default())).await;
    assert_eq!(count().await, INSTANCES);
}
