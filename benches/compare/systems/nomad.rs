//! Nomad's servers. They have no HTTP route that registers a service, so writes go as a Nomad
//! client's do: msgpack on the RPC port.

use std::process::Command;

use muster_harness::{Ports, eventually};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::processes::{Processes, by_processes, version_from};
use super::service_api::{Endpoint, ServiceApi};
use super::{Connection, System, Watcher};
use crate::row::{Row, TAGS};

const NODE: &str = "00000000-0000-4000-8000-000000000001";
const NODE_SECRET: &str = "00000000-0000-4000-8000-000000000002";
/// The first byte of a connection, which says that calls follow.
const PLAIN_CALLS: u8 = 1;

pub(crate) fn version() -> Option<String> {
    version_from(Command::new("nomad").arg("version"))
}

pub(crate) struct Nomad {
    processes: Processes,
    /// Each server's for HTTP, RPC and gossip.
    addresses: Vec<[String; 3]>,
    _ports: Ports,
}

impl Nomad {
    pub(crate) async fn start(size: usize) -> Self {
        let mut ports = Ports::claim();
        let addresses: Vec<_> = (0..size).map(|_| [(); 3].map(|()| ports.take())).collect();
        let join: Vec<&String> = addresses.iter().map(|[.., gossip]| gossip).collect();
        let processes = Processes::start(size, |at, dir| {
            let [http, rpc, serf] = &addresses[at];
            let port = |address: &str| address.parse::<std::net::SocketAddr>().unwrap().port();
            // Nothing here reaches beyond loopback, and no limit meant for one real client applies.
            let config = json!({
                "name": format!("n{at}"), "data_dir": dir, "bind_addr": "127.0.0.1",
                "ports": {"http": port(http), "rpc": port(rpc), "serf": port(serf)},
                "advertise": {"http": http, "rpc": rpc, "serf": serf},
                "disable_update_check": true,
                "consul": {"auto_advertise": false, "server_auto_join": false, "client_auto_join": false},
                "limits": {"http_max_conns_per_client": 0, "rpc_max_conns_per_client": 0},
                "server": {
                    "enabled": true, "bootstrap_expect": size, "heartbeat_grace": "1h",
                    "server_join": {"retry_join": join, "retry_interval": "1s"},
                },
            });
            std::fs::write(dir.join("config.json"), config.to_string()).unwrap();
            let mut command = Command::new("nomad");
            command.args(["agent", "-config"]).arg(dir.join("config.json"));
            command
        });
        let nomad = Self { processes, addresses, _ports: ports };
        let node = json!({"Region": "global", "Node": {
            "ID": NODE, "SecretID": NODE_SECRET, "Name": "load", "Datacenter": "dc1",
            "Status": "ready", "Attributes": {"kernel.name": "linux"},
        }});
        eventually("Nomad take a node", async || {
            let mut caller = nomad.connect(nomad.leader().await).await.ok_or("no connection")?;
            caller.call("Node.Register", &node).await
        })
        .await;
        nomad
    }

    fn http(&self, server: usize) -> Endpoint {
        Endpoint { address: self.addresses[server][0].clone(), ..Endpoint::default() }
    }
}

impl System for Nomad {
    type Connection = Caller;

    by_processes!();

    async fn leader(&self) -> usize {
        let ask = async || {
            let reply = self.http(0).open().await?.get("/v1/status/leader").await?;
            let leader: Value = serde_json::from_slice(&reply.body).ok()?;
            self.addresses.iter().position(|[_, rpc, _]| leader == *rpc)
        };
        eventually("Nomad's leader", async || ask().await.ok_or("none")).await
    }

    async fn connect(&self, server: usize) -> Option<Caller> {
        let mut rpc = TcpStream::connect(&self.addresses[server][1]).await.ok()?;
        rpc.set_nodelay(true).ok()?;
        rpc.write_u8(PLAIN_CALLS).await.ok()?;
        Some(Caller { rpc, http: self.http(server).open().await? })
    }
}

pub(crate) struct Caller {
    rpc: TcpStream,
    http: ServiceApi,
}

#[derive(Deserialize)]
struct ReplyHead {
    #[serde(rename = "Error")]
    error: String,
}

impl Caller {
    /// A call and a reply are each two values, a head and a body, with no length before them.
    async fn call(&mut self, method: &str, arguments: &Value) -> Result<(), String> {
        let head = json!({"ServiceMethod": method, "Seq": 0});
        let call = [&head, arguments].map(|value| rmp_serde::to_vec(value).unwrap()).concat();
        self.rpc.write_all(&call).await.map_err(|error| error.to_string())?;
        let mut received = Vec::with_capacity(1024);
        while self.rpc.read_buf(&mut received).await.is_ok_and(|bytes| bytes > 0) {
            let mut values = rmp_serde::Deserializer::from_read_ref(&received);
            if let (Ok(head), Ok(_)) =
                (ReplyHead::deserialize(&mut values), IgnoredAny::deserialize(&mut values))
            {
                return if head.error.is_empty() { Ok(()) } else { Err(head.error) };
            }
        }
        Err("the connection closed".into())
    }
}

impl Connection for Caller {
    async fn write(&mut self, row: &Row) -> bool {
        let upsert = json!({"Region": "global", "AuthToken": NODE_SECRET, "Services": [{
            "ID": row.id, "ServiceName": row.service, "Namespace": "default", "NodeID": NODE,
            "Datacenter": "dc1", "JobID": row.service, "AllocID": row.allocation, "Tags": TAGS,
            "Address": row.address, "Port": row.port,
        }]});
        self.call("ServiceRegistration.Upsert", &upsert).await.is_ok()
    }

    async fn read(&mut self, service: &str) -> Option<usize> {
        self.http.read(service).await
    }

    async fn list(&mut self) -> usize {
        self.http.list().await
    }

    async fn watch(&mut self, service: &str) -> Watcher {
        self.http.watch(service).await
    }
}
