//! `muster dev`: real server processes on loopback, so that one can be killed.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use futures::future::{join_all, select_all, try_join_all};
use muster_client::Client;
use tokio::process::{Child, ChildStdin, Command};
use tokio::signal::unix::{SignalKind, signal};

use crate::output::{print, table};
use crate::signals::stop_requested;

const DEFAULT_PORT: u16 = 7646;
const CONSUL_ADDRESS: &str = "127.0.0.1:8500";
const PORTS_PER_SERVER: u16 = 10;
const DNS_OFFSET: u16 = 7;
const START_TIMEOUT: Duration = Duration::from_secs(30);
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many servers
    #[arg(long, default_value = "3")]
    #[arg(value_parser = PossibleValuesParser::new(["1", "3", "5"]).try_map(|n| n.parse::<u16>()))]
    servers: u16,
    /// Keep the data here [default: a temporary directory, deleted at the end]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The first server's HTTP port. Its rpc port is 1 higher, its DNS port 7, and each further server's are 10 higher
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..=65_000))]
    port: u16,
}

struct Plan {
    name: String,
    http: String,
    rpc: String,
    dns: String,
    serves_consul: bool,
}

struct Running {
    name: String,
    log: PathBuf,
    process: Child,
    /// The server stops when this closes.
    lifeline: Option<ChildStdin>,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let stop = stop_requested()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut plans: Vec<Plan> = (0..args.servers).map(|at| Plan::new(args.port, at)).collect();
    // Of two that start at once, only the one that holds the UDP port takes the TCP port.
    let claim = UdpSocket::bind(CONSUL_ADDRESS);
    plans[0].serves_consul = claim.is_ok() && TcpListener::bind(CONSUL_ADDRESS).is_ok();
    // Otherwise another cluster's answers could pass for this one's.
    for address in plans.iter().flat_map(|plan| [&plan.http, &plan.rpc, &plan.dns]) {
        TcpListener::bind(address)
            .and_then(|_| UdpSocket::bind(address))
            .with_context(|| format!("cannot use {address}; stop what has it, or pass --port"))?;
    }
    let (dir, _temporary) = match args.data_dir {
        Some(dir) => (dir, None),
        None => tempfile::TempDir::with_prefix("muster-dev-")
            .map(|temp| (temp.path().into(), Some(temp)))?,
    };
    fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let mut servers =
        plans.iter().map(|plan| plan.start(&plans, &dir)).collect::<Result<Vec<_>>>()?;

    let result = tokio::select! {
        failed = supervise(&plans, &mut servers, &dir, args.port) => failed,
        () = stop => Ok(()),
        _ = hangup.recv() => Ok(()),
    };
    join_all(servers.iter_mut().map(Running::stop)).await;
    result
}

impl Plan {
    fn new(first_port: u16, position: u16) -> Self {
        let port = first_port + position * PORTS_PER_SERVER;
        let [http, rpc, dns] =
            [0, 1, DNS_OFFSET].map(|offset| format!("127.0.0.1:{}", port + offset));
        Self { name: format!("server-{}", position + 1), http, rpc, dns, serves_consul: false }
    }

    fn start(&self, all: &[Plan], dir: &Path) -> Result<Running> {
        let log = dir.join(format!("{}.log", self.name));
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["server", "--stop-with-stdin", "--name", &self.name, "--data-dir"])
            .arg(dir.join(&self.name));
        command.args([
            "--http-addr",
            &self.http,
            "--rpc-addr",
            &self.rpc,
            "--dns-addr",
            &self.dns,
            "--advertise-addr",
            &self.rpc,
        ]);
        command.args(["--bootstrap-expect", &all.len().to_string(), "--join", &rpc_addresses(all)]);
        if self.serves_consul {
            command.args(["--consul-addr", CONSUL_ADDRESS]);
        }
        // What a shell has set for the command line must not change these servers.
        for name in [
            "MUSTER_TLS_CA",
            "MUSTER_TLS_CERT",
            "MUSTER_TLS_KEY",
            "MUSTER_CONFIG",
            "MUSTER_CONSUL_ADDR",
        ] {
            command.env_remove(name);
        }
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(File::create(&log)?);
        // In its own group, Ctrl-C reaches a server only through this process.
        let mut process = command.process_group(0).kill_on_drop(true).spawn()?;
        Ok(Running { name: self.name.clone(), log, lifeline: process.stdin.take(), process })
    }
}

impl Running {
    async fn stop(&mut self) {
        drop(self.lifeline.take());
        if tokio::time::timeout(STOP_TIMEOUT, self.process.wait()).await.is_err() {
            let _ = self.process.kill().await;
        }
    }
}

fn rpc_addresses(plans: &[Plan]) -> String {
    plans.iter().map(|plan| plan.rpc.as_str()).collect::<Vec<_>>().join(",")
}

async fn next_to_exit(servers: &mut Vec<Running>) -> Running {
    let (_, at, _) =
        select_all(servers.iter_mut().map(|server| Box::pin(server.process.wait()))).await;
    servers.remove(at)
}

/// Ends only with an error: the start failed, or no server is left.
async fn supervise(
    plans: &[Plan],
    servers: &mut Vec<Running>,
    dir: &Path,
    port: u16,
) -> Result<()> {
    let clients =
        plans.iter().map(|plan| Ok(Client::new([&plan.rpc])?.with_timeout(START_TIMEOUT)));
    let clients = clients.collect::<Result<Vec<_>>>()?;
    tokio::select! {
        ready = try_join_all(clients.iter().map(Client::check_health)) => {
            ready.context("the servers did not become ready; does --servers match the data directory?")?;
        }
        failed = next_to_exit(servers) => {
            let log = fs::read_to_string(&failed.log).unwrap_or_default();
            bail!("{} did not start: {}", failed.name, log.lines().last().unwrap_or_default().trim_start_matches("error: "));
        }
    }
    let leader = clients[0].status().await?.servers.into_iter().find(|server| server.leader);
    print(&welcome(plans, servers, &leader.unwrap_or_default().name, dir, port))?;

    while !servers.is_empty() {
        let name = next_to_exit(servers).await.name;
        let left = servers.len();
        let all = plans.len();
        let outlook = if left > all / 2 { "the cluster carries on" } else { "too few for writes" };
        print(&format!("{name} has stopped. {left} of {all} are left: {outlook}.\n"))?;
    }
    bail!("every server has stopped")
}

fn welcome(plans: &[Plan], servers: &[Running], leader: &str, dir: &Path, port: u16) -> String {
    let pid = |server: &Running| server.process.id().unwrap_or_default().to_string();
    let rows = plans.iter().zip(servers).map(|(plan, server)| {
        let role = if plan.name == leader { "leader" } else { "follower" };
        [
            plan.name.clone(),
            pid(server),
            format!("http://{}", plan.http),
            plan.rpc.clone(),
            plan.dns.clone(),
            role.into(),
        ]
    });
    let listing = table(["SERVER", "PID", "HTTP", "RPC", "DNS", "ROLE"], rows);
    // As it was typed, since a binary that cargo built is not on the PATH.
    let muster = std::env::args_os().next().unwrap_or_default().to_string_lossy().into_owned();
    let addresses = rpc_addresses(plans);
    let dir = dir.display();
    let dns_port = port + DNS_OFFSET;
    let mut text = format!(
        "muster is ready. Data and logs are in {dir}

{listing}
Try, in another terminal:

  export MUSTER_ADDR={addresses}
  {muster} identity ensure web
  {muster} service register web --id web-1 --address 127.0.0.1 --port 8080
  curl http://127.0.0.1:{port}/v1/service/web
  dig @127.0.0.1 -p {dns_port} web.service.muster SRV
"
    );
    if plans[0].serves_consul {
        text +=
            &format!("  curl http://{CONSUL_ADDRESS}/v1/health/service/web    # Consul's API\n");
    }
    if let Some(leader) = servers.iter().find(|server| server.name == leader && servers.len() > 1) {
        let pid = pid(leader);
        text += &format!(
            "\nThen kill the leader, and carry on:\n\n  kill -9 {pid}\n  {muster} identity ensure db\n  {muster} status\n"
        );
    }
    text + "\nCtrl-C stops every server.\n"
}
