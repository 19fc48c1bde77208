//! Nomad's servers. They have no HTTP route that registers a service, so writes go as a Nomad
//! client's do: msgpack on the RPC port.

use std::process::Command;

use muster_harness::{Ports, eventually};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::processes::{Processes, by_processes, version_from};
use super::service_api::{Endpoint, ServiceApi};
use super::{Connection, System, Watcher};
use crate::load::{connect, rate};
use crate::row::{NODES, Node, Row, TAGS};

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
        eventually("Nomad take a node", async || {
            let mut caller = nomad.connect(nomad.leader().await).await.ok_or("no connection")?;
            caller.register(Node(0)).await
        })
        .await;
        let register = async |caller: &mut Caller, number| {
            caller.register(Node(number)).await.unwrap();
        };
        rate(connect(&nomad, 64).await, |number| number < NODES, register).await;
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

#[derive(Serialize)]
struct CallHead<'a> {
    #[serde(rename = "ServiceMethod")]
    method: &'a str,
    #[serde(rename = "Seq")]
    sequence: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Upsert<'a> {
    region: &'a str,
    auth_token: String,
    services: [Service<'a>; 1],
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Service<'a> {
    #[serde(rename = "ID")]
    id: &'a str,
    service_name: &'a str,
    namespace: &'a str,
    #[serde(rename = "NodeID")]
    node_id: String,
    datacenter: &'a str,
    #[serde(rename = "JobID")]
    job_id: &'a str,
    #[serde(rename = "AllocID")]
    allocation: &'a str,
    tags: [&'a str; 3],
    address: &'a str,
    port: u16,
}

#[derive(Deserialize)]
struct ReplyHead {
    #[serde(rename = "Error")]
    error: String,
}

impl Caller {
    async fn register(&mut self, node: Node) -> Result<(), String> {
        let node = json!({"Region": "global", "Node": {
            "ID": node.id(), "SecretID": node.secret(), "Name": node.name(), "Datacenter": "dc1",
            "Status": "ready", "Attributes": {"kernel.name": "linux"},
        }});
        self.call("Node.Register", &node).await
    }

    /// A call and a reply are each two values, a head and a body, with no length before them.
    async fn call(&mut self, method: &str, arguments: &impl Serialize) -> Result<(), String> {
        let mut call = rmp_serde::to_vec_named(&CallHead { method, sequence: 0 }).unwrap();
        rmp_serde::encode::write_named(&mut call, arguments).unwrap();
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
        let service = Service {
            id: &row.id,
            service_name: &row.service,
            namespace: "default",
            node_id: row.node.id(),
            datacenter: "dc1",
            job_id: &row.service,
            allocation: &row.allocation,
            tags: TAGS,
            address: &row.address,
            port: row.port,
        };
        let upsert =
            Upsert { region: "global", auth_token: row.node.secret(), services: [service] };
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
