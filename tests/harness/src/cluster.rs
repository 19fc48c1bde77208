use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::Duration;

use muster_client::Client;
use tempfile::TempDir;

use crate::{ConsulApi, Network, Ports, Server, eventually};

pub struct Builder {
    binary: PathBuf,
    size: usize,
    flags: Vec<String>,
    relayed: bool,
    dns: bool,
    consul: bool,
}

impl Builder {
    /// `binary` is the `muster` to run.
    pub fn new(binary: impl Into<PathBuf>, size: usize) -> Self {
        Self {
            binary: binary.into(),
            size,
            flags: Vec::new(),
            relayed: false,
            dns: false,
            consul: false,
        }
    }

    pub fn flag(mut self, flag: &str, value: &str) -> Self {
        self.flags.retain(|given| !given.starts_with(&format!("{flag}=")));
        self.flags.push(format!("{flag}={value}"));
        self
    }

    /// A flag that takes no value.
    pub fn switch(mut self, flag: &str) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Sends calls between servers through [`Cluster::network`].
    pub fn relayed(self) -> Self {
        Self { relayed: true, ..self }
    }

    /// Has each server answer DNS at [`Server::dns`].
    pub fn with_dns(self) -> Self {
        Self { dns: true, ..self }
    }

    /// Has each server answer Consul's API at [`Server::consul`].
    pub fn with_consul(self) -> Self {
        Self { consul: true, ..self }
    }

    /// Servers with the flags to found a cluster, not yet started.
    pub fn plan(self) -> Cluster {
        let size = self.size;
        let dir = TempDir::with_prefix("muster-test-").unwrap();
        let mut cluster = Cluster {
            servers: Vec::new(),
            network: Network::default(),
            ports: Ports::claim(),
            dir,
            builder: self,
        };
        (0..size).for_each(|_| _ = cluster.add());
        let join = cluster.join_list();
        for server in &mut cluster.servers {
            server.set_flag("--bootstrap-expect", Some(&size.to_string()));
            server.set_flag("--join", Some(&join));
        }
        cluster
    }

    pub async fn start(self) -> Cluster {
        let mut cluster = self.plan();
        cluster.start_all().await;
        cluster
    }
}

/// Servers are named `s0`, `s1` and so on, after their positions.
pub struct Cluster {
    pub servers: Vec<Server>,
    pub network: Network,
    pub ports: Ports,
    dir: TempDir,
    builder: Builder,
}

impl Cluster {
    /// Plans one more server, which joins the others once it is started. Returns its position.
    pub fn add(&mut self) -> usize {
        let position = self.servers.len();
        let name = format!("s{position}");
        let mut server = Server {
            data_dir: self.dir.path().join(&name),
            log: self.dir.path().join(format!("{name}.log")),
            name,
            http: self.ports.take(),
            dns: self.builder.dns.then(|| self.ports.take()),
            consul: ConsulApi(if self.builder.consul { self.ports.take() } else { String::new() }),
            rpc: String::new(),
            advertised: String::new(),
            flags: self.builder.flags.clone(),
            env: Vec::new(),
            binary: self.builder.binary.clone(),
            process: None,
        };
        server.set_flag("--join", Some(&self.join_list()));
        self.servers.push(server);
        self.give_new_address(position);
        position
    }

    /// Takes effect at the server's next start.
    pub fn give_new_address(&mut self, position: usize) {
        let server = &mut self.servers[position];
        server.rpc = self.ports.take();
        server.advertised =
            if self.builder.relayed { self.ports.take() } else { server.rpc.clone() };
        if self.builder.relayed {
            self.network.relay(&server.advertised, &server.rpc, position);
        }
    }

    fn join_list(&self) -> String {
        self.servers.iter().map(|server| server.advertised.as_str()).collect::<Vec<_>>().join(",")
    }

    pub fn running(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| server.is_started())
    }

    /// Starts those that are down, and waits until all are healthy.
    pub async fn start_all(&mut self) {
        self.servers.iter_mut().filter(|server| !server.is_started()).for_each(Server::start);
        self.healthy().await;
    }

    pub async fn healthy(&self) {
        for server in self.running() {
            server.healthy().await;
        }
    }

    /// The position of a running server that a majority confirms as the leader.
    pub async fn leader(&self) -> usize {
        eventually("a leader", async || {
            for (position, server) in
                self.servers.iter().enumerate().filter(|(_, s)| s.is_started())
            {
                let ask = async |path| {
                    server.get(path).try_send().await.ok().filter(|reply| reply.status == 200)
                };
                let claims =
                    ask("/v1/status/leader").await.is_some_and(|r| r.json() == *server.advertised);
                if claims && ask("/v1/agent/health").await.is_some() {
                    return Ok(position);
                }
            }
            Err("no server leads")
        })
        .await
    }

    /// The position of a running server that is not the leader.
    pub async fn follower(&self) -> usize {
        let leader = self.leader().await;
        (0..self.servers.len()).find(|&at| at != leader && self[at].is_started()).unwrap()
    }

    /// The members, as the leader has them.
    pub async fn members(&self) -> Vec<muster_client::Server> {
        self[self.leader().await].client().status().await.unwrap().servers
    }

    pub async fn id_of(&self, position: usize) -> String {
        let answer = self[position].get("/v1/agent/self").send().await.json();
        answer["member"]["Tags"]["id"].as_str().unwrap().to_owned()
    }

    /// A client that knows every server, and tries the one at `first` first.
    pub fn client_from(&self, first: usize) -> Client {
        let addresses = self.servers.iter().cycle().skip(first).take(self.servers.len());
        Client::new(addresses.map(|server| &server.rpc))
            .unwrap()
            .with_timeout(Duration::from_secs(30))
    }

    pub fn client(&self) -> Client {
        self.client_from(0)
    }

    /// The command line, pointed at this cluster.
    pub fn command(&self, args: &[&str]) -> Command {
        let addresses: Vec<&str> = self.servers.iter().map(|server| server.rpc.as_str()).collect();
        let mut command = Command::new(&self.builder.binary);
        command.args(args).env("MUSTER_ADDR", addresses.join(",")).env_remove("MUSTER_TOKEN");
        command.env_remove("MUSTER_NAMESPACE").current_dir(self.dir.path());
        command
    }

    pub async fn cli(&self, args: &[&str]) -> Output {
        tokio::process::Command::from(self.command(args)).output().await.unwrap()
    }

    /// What a command that must succeed prints.
    pub async fn cli_ok(&self, args: &[&str]) -> String {
        let output = self.cli(args).await;
        assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Holds every server's data and log, and is the command line's working directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Compiles a C file into a library for `LD_PRELOAD`.
    pub fn preloadable(&self, source: &str) -> PathBuf {
        let library = self.dir().join(Path::new(source).with_extension("so").file_name().unwrap());
        let mut compile = Command::new("cc");
        compile
            .args(["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", source, "-ldl", "-o"])
            .arg(&library);
        assert!(compile.status().unwrap().success());
        library
    }

    /// Whether to leave the directory behind.
    pub fn keep_dir(&mut self, keep: bool) {
        self.dir.disable_cleanup(keep);
    }
}

impl Index<usize> for Cluster {
    type Output = Server;

    fn index(&self, position: usize) -> &Server {
        &self.servers[position]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, position: usize) -> &mut Server {
        &mut self.servers[position]
    }
}
