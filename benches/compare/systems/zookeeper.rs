//! ZooKeeper, from Debian's `libzookeeper-java`. A row is the node `/SERVICE/ID`.
//!
//! Its protocol is spoken here, since a client library's own threads would add to its latency.

use std::process::Command;
use std::time::{Duration, Instant};

use futures::future::join_all;
use muster_harness::{Ports, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::processes::{Processes, by_processes, version_from};
use super::{Connection, System};
use crate::row::Row;
use crate::work::BUSY;

const CREATE: i32 = 1;
const DELETE: i32 = 2;
const SET_DATA: i32 = 5;
const GET_CHILDREN: i32 = 8;
const SYNC: i32 = 9;
const PING: i32 = 11;
/// The flags of a new node.
const PLAIN: i32 = 0;
const NUMBERED: i32 = 2;
const ANY_VERSION: i32 = -1;
const CONNECTION_LOSS: i32 = -4;
/// The longest that it allows. No connection here is idle for so long.
const SESSION_MS: i32 = 40_000;
const PING_INTERVAL: Duration = Duration::from_millis(100);

fn java(class: &str) -> Command {
    let mut command = Command::new("java");
    command.args([
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        "/usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar",
        &format!("org.apache.zookeeper.{class}"),
    ]);
    command
}

pub(crate) fn version() -> Option<String> {
    version_from(&mut java("version.VersionInfoMain"))
}

pub(crate) struct ZooKeeper {
    processes: Processes,
    /// Each server's for clients, replication and elections.
    addresses: Vec<[String; 3]>,
    _pings: JoinSet<()>,
    warm_up: Duration,
    _ports: Ports,
}

impl ZooKeeper {
    pub(crate) async fn start(size: usize, warm_up: Duration) -> Self {
        let mut ports = Ports::claim();
        let addresses: Vec<_> = (0..size).map(|_| [(); 3].map(|()| ports.take())).collect();
        let member = |(at, [client, quorum, election]): (usize, &[String; 3])| {
            format!("server.{}={quorum}:{};{client}\n", at + 1, election.split_once(':').unwrap().1)
        };
        let members: String = addresses.iter().enumerate().map(member).collect();
        let processes = Processes::start(size, |at, dir| {
            // The three timers have no default. These are the values of its sample configuration.
            let config = format!(
                "tickTime=2000\ninitLimit=10\nsyncLimit=5\nmaxClientCnxns=0\nadmin.enableServer=false\ndataDir={}\n{members}",
                dir.display()
            );
            std::fs::write(dir.join("zoo.cfg"), config).unwrap();
            std::fs::write(dir.join("myid"), (at + 1).to_string()).unwrap();
            let mut command = java("server.quorum.QuorumPeerMain");
            command.arg(dir.join("zoo.cfg"));
            command
        });
        let _pings = addresses.iter().map(|[client, ..]| keep_awake(client.clone())).collect();
        let zookeeper = Self { processes, addresses, _pings, warm_up, _ports: ports };
        zookeeper.warm_up().await;
        zookeeper
    }

    async fn leads(&self, server: usize) -> std::io::Result<bool> {
        let mut stream = TcpStream::connect(&self.addresses[server][0]).await?;
        let mut status = String::new();
        stream.write_all(b"srvr").await?;
        stream.read_to_string(&mut status).await?;
        Ok(status.contains("Mode: leader"))
    }
}

/// Pings a server until the task is dropped, across its restarts.
///
/// In 3.8.0 a commit can miss the thread that answers it, which then sleeps until the next request
/// (ZOOKEEPER-4537). Its own clients' pings hide that. Without any, the last write of a piece of work
/// would sometimes wait until its session expired.
async fn keep_awake(address: String) {
    loop {
        sleep(PING_INTERVAL).await;
        let Some(mut client) = Client::connect(&address).await else { continue };
        while client.call(PING, &[]).await.is_ok() {
            sleep(PING_INTERVAL).await;
        }
    }
}

impl System for ZooKeeper {
    type Connection = Client;

    by_processes!();

    async fn leader(&self) -> usize {
        eventually("ZooKeeper's leader", async || {
            let claims = join_all((0..self.size()).map(|server| self.leads(server))).await;
            claims.iter().position(|claim| matches!(claim, Ok(true))).ok_or("none")
        })
        .await
    }

    async fn connect(&self, server: usize) -> Option<Client> {
        Client::connect(&self.addresses[server][0]).await
    }

    /// Load lets the JVM compile its code.
    async fn warm_up(&self) {
        let leader = self.leader().await;
        let began = Instant::now();
        let warm = async |number| {
            let mut client = self.connect(leader).await.unwrap();
            let row = Row::numbered(number).json();
            while began.elapsed() < self.warm_up {
                let flags = [PLAIN, NUMBERED][number % 2];
                let path = client.create(&format!("/warm-{number}"), &row, flags).await.unwrap();
                client.call(SET_DATA, &[&path, &text(&row), &int(ANY_VERSION)]).await.unwrap();
                client.call(DELETE, &[&path, &int(ANY_VERSION)]).await.unwrap();
            }
        };
        join_all((0..64).map(warm)).await;
    }

    async fn prepare(&self, services: &[String]) {
        let mut client = self.connect(self.leader().await).await.unwrap();
        for name in services.iter().map(String::as_str).chain(["uid"]) {
            client.create(&format!("/{name}"), "", PLAIN).await.unwrap();
        }
    }
}

pub(crate) struct Client(BufReader<TcpStream>);

fn int(number: i32) -> [u8; 4] {
    number.to_be_bytes()
}

fn int_at(bytes: &[u8]) -> i32 {
    i32::from_be_bytes(*bytes.first_chunk().unwrap())
}

fn text(text: &str) -> Vec<u8> {
    [&int(text.len() as i32), text.as_bytes()].concat()
}

impl Client {
    async fn connect(address: &str) -> Option<Self> {
        let stream = TcpStream::connect(address).await.ok()?;
        stream.set_nodelay(true).ok()?;
        let mut client = Self(BufReader::new(stream));
        // The protocol's version and the last change seen; then no session to resume, and its password.
        let hello = [&[0; 12][..], &int(SESSION_MS), &[0; 8], &int(16), &[0; 16]].concat();
        client.exchange(&hello).await.ok().map(|_| client)
    }

    /// Each message follows its length.
    async fn exchange(&mut self, message: &[u8]) -> std::io::Result<Vec<u8>> {
        self.0.write_all(&[&int(message.len() as i32), message].concat()).await?;
        let mut reply = vec![0; self.0.read_u32().await? as usize];
        self.0.read_exact(&mut reply).await.map(|_| reply)
    }

    /// A call starts with an id and its operation, and a reply with that id, a change's and an error code.
    async fn call(&mut self, operation: i32, fields: &[&[u8]]) -> Result<Vec<u8>, i32> {
        let call = [&int(1), &int(operation), &fields.concat()[..]].concat();
        let mut reply = self.exchange(&call).await.map_err(|_| CONNECTION_LOSS)?;
        match int_at(&reply[12..]) {
            0 => Ok(reply.split_off(16)),
            error => Err(error),
        }
    }

    /// Returns the node's path, after its length.
    async fn create(&mut self, path: &str, data: &str, flags: i32) -> Result<Vec<u8>, i32> {
        let open_to_all = [&int(1)[..], &int(0b11111), &text("world"), &text("anyone")].concat();
        self.call(CREATE, &[&text(path), &text(data), &open_to_all, &int(flags)]).await
    }
}

impl Connection for Client {
    async fn write(&mut self, row: &Row) -> bool {
        let path = format!("/{}/{}", row.service, row.id);
        let json = row.json();
        // It has no upsert, and only the rows of this service are written twice.
        if row.service == BUSY
            && self.call(SET_DATA, &[&text(&path), &text(&json), &int(ANY_VERSION)]).await.is_ok()
        {
            return true;
        }
        self.create(&path, &json, PLAIN).await.is_ok()
    }

    /// Only the names, so it serves for checks and is not timed.
    async fn read(&mut self, service: &str) -> Option<usize> {
        self.call(SYNC, &[&text("/")]).await.ok()?;
        let children =
            self.call(GET_CHILDREN, &[&text(&format!("/{service}")), &[false.into()]]).await;
        Some(int_at(&children.ok()?) as usize)
    }

    async fn allocate(&mut self, name: &str) -> u64 {
        let path = self.create("/uid/", name, NUMBERED).await.unwrap();
        std::str::from_utf8(&path[text("/uid/").len()..]).unwrap().parse().unwrap()
    }
}
