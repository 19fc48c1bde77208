//! etcd over gRPC. A row is the value of the key `SERVICE/ID`.

use std::process::Command;

use futures::{StreamExt, stream};
use muster_harness::{Ports, eventually};
use prost::Message;

use super::bare_grpc::BareGrpc;
use super::processes::{Processes, by_processes, version_from};
use super::service_api::numbers;
use super::{Connection, System, Watcher};
use crate::row::Row;

/// As many as muster's pool is given, so that a random one is nearly always free.
const NUMBERS: u64 = 10_000_000;

/// The first two fields of a put, a range and a new watch.
#[derive(Message)]
struct KeyAnd {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value_or_end: String,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(bytes, repeated, tag = 2)]
    rows: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Transaction {
    #[prost(message, required, tag = 1)]
    condition: NeverWritten,
    #[prost(message, required, tag = 2)]
    then: Put,
}

/// A comparison, which by default asks whether the key's version is 0.
#[derive(Message)]
struct NeverWritten {
    #[prost(string, tag = 3)]
    key: String,
}

#[derive(Message)]
struct Put {
    #[prost(message, required, tag = 2)]
    put: KeyAnd,
}

#[derive(Message)]
struct TransactionResponse {
    #[prost(bool, tag = 2)]
    succeeded: bool,
}

#[derive(Message)]
struct WatchRequest {
    #[prost(message, required, tag = 1)]
    create: KeyAnd,
}

#[derive(Message)]
struct WatchResponse {
    #[prost(bytes, repeated, tag = 11)]
    events: Vec<Vec<u8>>,
}

#[derive(Message)]
struct LeaseRequest {
    #[prost(int64, tag = 1)]
    seconds: i64,
}

#[derive(Message)]
struct LeaseResponse {
    #[prost(int64, tag = 2)]
    id: i64,
}

/// An unlock has only the first field.
#[derive(Message)]
struct LockRequest {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(int64, tag = 2)]
    lease: i64,
}

#[derive(Message)]
struct LockResponse {
    #[prost(string, tag = 2)]
    key: String,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, required, tag = 1)]
    header: Header,
    #[prost(uint64, tag = 4)]
    leader: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = 2)]
    member_id: u64,
}

pub(crate) fn version() -> Option<String> {
    version_from(Command::new("etcd").arg("--version"))
}

pub(crate) struct Etcd {
    processes: Processes,
    /// Each server's for clients, and for peers.
    urls: Vec<[String; 2]>,
    _ports: Ports,
}

impl Etcd {
    pub(crate) fn start(size: usize) -> Self {
        let mut ports = Ports::claim();
        let urls: Vec<_> =
            (0..size).map(|_| [(); 2].map(|()| format!("http://{}", ports.take()))).collect();
        let members: Vec<String> =
            urls.iter().enumerate().map(|(at, [_, peer])| format!("e{at}={peer}")).collect();
        let processes = Processes::start(size, |at, dir| {
            let [client, peer] = &urls[at];
            let mut command = Command::new("etcd");
            command.args(["--name", &format!("e{at}"), "--initial-cluster", &members.join(",")]);
            command.args(["--listen-client-urls", client, "--advertise-client-urls", client]);
            command.args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]);
            command.arg("--data-dir").arg(dir.join("data"));
            command
        });
        Self { processes, urls, _ports: ports }
    }
}

impl System for Etcd {
    type Connection = BareGrpc;

    by_processes!();

    async fn leader(&self) -> usize {
        let leads = async |server| {
            let status: StatusResponse =
                self.connect(server).await?.call("/etcdserverpb.Maintenance/Status", ()).await?;
            (status.header.member_id == status.leader).then_some(server)
        };
        eventually("etcd's leader", async || {
            let claims = futures::future::join_all((0..self.size()).map(&leads)).await;
            claims.into_iter().flatten().next().ok_or("none")
        })
        .await
    }

    async fn connect(&self, server: usize) -> Option<Self::Connection> {
        BareGrpc::connect(self.urls[server][0].trim_start_matches("http://")).await
    }
}

async fn put(grpc: &mut BareGrpc, key: String, value: String) -> Option<()> {
    grpc.call("/etcdserverpb.KV/Put", KeyAnd { key, value_or_end: value }).await
}

fn keys_of(service: &str) -> KeyAnd {
    // `0` is the character after `/`.
    KeyAnd { key: format!("{service}/"), value_or_end: format!("{service}0") }
}

impl Connection for BareGrpc {
    async fn write(&mut self, row: &Row) -> bool {
        put(self, format!("{}/{}", row.service, row.id), row.json()).await.is_some()
    }

    async fn put(&mut self, key: &str, value: String) {
        put(self, key.into(), value).await.unwrap();
    }

    async fn open_session(&mut self) -> String {
        let granted =
            self.call("/etcdserverpb.Lease/LeaseGrant", LeaseRequest { seconds: 3600 }).await;
        granted.map(|lease: LeaseResponse| lease.id.to_string()).unwrap()
    }

    async fn lock(&mut self, name: &str, session: &str) -> String {
        let request = LockRequest { key: name.into(), lease: session.parse().unwrap() };
        self.call::<LockResponse>("/v3lockpb.Lock/Lock", request).await.unwrap().key
    }

    async fn unlock(&mut self, key: &str, _: &str) {
        self.call::<()>("/v3lockpb.Lock/Unlock", LockRequest { key: key.into(), lease: 0 })
            .await
            .unwrap();
    }

    async fn read(&mut self, service: &str) -> Option<usize> {
        let range: RangeResponse = self.call("/etcdserverpb.KV/Range", keys_of(service)).await?;
        Some(range.rows.len())
    }

    async fn allocate(&mut self, name: &str) -> u64 {
        loop {
            let number = rand::random_range(..NUMBERS);
            let put = KeyAnd { key: format!("uid/{number}"), value_or_end: name.into() };
            let claim =
                Transaction { condition: NeverWritten { key: put.key.clone() }, then: Put { put } };
            let answer: TransactionResponse =
                self.call("/etcdserverpb.KV/Txn", claim).await.unwrap();
            if answer.succeeded {
                return number;
            }
        }
    }

    async fn watch(&mut self, service: &str) -> Watcher {
        let mut grpc = BareGrpc::connect(&self.address).await.unwrap();
        let request = WatchRequest { create: keys_of(service) };
        grpc.open("/etcdserverpb.Watch/Watch", request).await.unwrap();
        grpc.next_answer::<WatchResponse>().await.unwrap();
        let wake_ups = stream::unfold(grpc, async |mut grpc| {
            let answer: WatchResponse = grpc.next_answer().await.unwrap();
            Some((numbers(&answer.events.concat(), "\"Port\":").max().unwrap(), grpc))
        });
        wake_ups.boxed_local()
    }
}
