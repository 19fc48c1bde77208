//! etcd with its default settings, over gRPC. A row is the value of the key `SERVICE/ID`.

use std::process::{Child, Command, Stdio};

use muster_harness::{Ports, eventually};
use prost::Message;
use tempfile::TempDir;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

use crate::work::{Connection, Row, System};

/// The first two fields of both a put and a range request.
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
struct StatusResponse {
    #[prost(message, tag = 1)]
    header: Option<Header>,
    #[prost(uint64, tag = 4)]
    leader: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = 2)]
    member_id: u64,
}

/// `None` if etcd is not installed.
pub(crate) fn version() -> Option<String> {
    let output = Command::new("etcd").arg("--version").output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).lines().next()?.replace(" Version:", ""))
}

pub(crate) struct Etcd {
    servers: Vec<(String, Child)>,
    _ports: Ports,
    _dir: TempDir,
}

impl Etcd {
    pub(crate) async fn start() -> Self {
        let (mut ports, dir) = (Ports::claim(), TempDir::with_prefix("etcd-bench-").unwrap());
        let urls = [(); 3].map(|()| [(); 2].map(|()| format!("http://{}", ports.take())));
        let members: Vec<String> =
            urls.iter().enumerate().map(|(at, [_, peer])| format!("e{at}={peer}")).collect();
        let start = |(at, [client, peer]): (usize, [String; 2])| {
            let mut command = Command::new("etcd");
            command.args(["--name", &format!("e{at}"), "--initial-cluster", &members.join(",")]);
            command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
            command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
            command.arg("--data-dir").arg(dir.path().join(at.to_string()));
            (client, command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
        };
        Self {
            servers: urls.into_iter().enumerate().map(start).collect(),
            _ports: ports,
            _dir: dir,
        }
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        (0..3).for_each(|server| self.kill(server));
    }
}

impl System for Etcd {
    type Connection = Grpc<Channel>;

    async fn leader(&self) -> usize {
        eventually("etcd's leader", async || {
            for server in 0..3 {
                let status: StatusResponse =
                    call(&mut self.connect(server).await, "/etcdserverpb.Maintenance/Status", ())
                        .await?;
                if status.header.is_some_and(|header| header.member_id == status.leader) {
                    return Ok(server);
                }
            }
            Err(Status::unavailable("none"))
        })
        .await
    }

    async fn connect(&self, server: usize) -> Self::Connection {
        let mut grpc = Grpc::new(
            Endpoint::from_shared(self.servers[server].0.clone()).unwrap().connect_lazy(),
        );
        // Connects now, outside the timed part, if the server is up.
        let _ = call::<_, ()>(&mut grpc, "/etcdserverpb.Maintenance/Status", ()).await;
        grpc
    }

    fn pid(&self, server: usize) -> u32 {
        self.servers[server].1.id()
    }

    fn kill(&mut self, server: usize) {
        self.servers[server].1.kill().unwrap();
        self.servers[server].1.wait().unwrap();
    }
}

async fn call<M, T>(grpc: &mut Grpc<Channel>, path: &'static str, message: M) -> Result<T, Status>
where
    M: Message + 'static,
    T: Message + Default + 'static,
{
    grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let answer = grpc.unary(
        Request::new(message),
        path.parse().unwrap(),
        tonic_prost::ProstCodec::default(),
    );
    answer.await.map(tonic::Response::into_inner)
}

impl Connection for Grpc<Channel> {
    async fn write(&mut self, row: &Row) -> bool {
        let put =
            KeyAnd { key: format!("{}/{}", row.service, row.id), value_or_end: row.json.clone() };
        call::<_, ()>(self, "/etcdserverpb.KV/Put", put).await.is_ok()
    }

    async fn read(&mut self, service: &str) -> usize {
        // `0` is the character after `/`.
        let range = KeyAnd { key: format!("{service}/"), value_or_end: format!("{service}0") };
        call::<_, RangeResponse>(self, "/etcdserverpb.KV/Range", range).await.unwrap().rows.len()
    }
}
