//! `muster agent`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use muster_agent::{DnsOptions, Options};
use tokio::signal::unix::{SignalKind, signal};

use crate::daemon::{Daemon, exit_on_panic};
use crate::dns::DnsFlags;
use crate::tls::TlsFlags;
use crate::values::{address, within};

const SERVE_STALE_FOR: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
#[command(after_help = r#"Example:
  muster agent --name host-7 --data-dir /var/lib/muster-agent --config /etc/muster/agent.d \
    --server a.lan:7647 --server b.lan:7647 --server c.lan:7647

with, in /etc/muster/agent.d/web.toml:
  [[service]]
  name = "web"
  port = 8080

  [[service.check]]
  http = "http://127.0.0.1:8080/health""#)]
pub(crate) struct Args {
    /// The node's name, unique among nodes
    #[arg(long, env = "MUSTER_NAME")]
    name: String,
    /// Where the node's identity is kept; made if it is missing
    #[arg(long, env = "MUSTER_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// A server's rpc address; repeat for each
    #[arg(long, env = "MUSTER_ADDR", value_name = "HOST:PORT", value_delimiter = ',', value_parser = address)]
    #[arg(default_value = "127.0.0.1:7647")]
    server: Vec<String>,
    /// The services: a TOML file or one of Consul's, or a directory of them. Read again on a change and on SIGHUP
    #[arg(long, env = "MUSTER_AGENT_CONFIG", value_name = "FILE_OR_DIR")]
    config: Option<PathBuf>,
    /// Of the services that name none [default: the one from which this host reaches the servers]
    #[arg(long, env = "MUSTER_NODE_ADDRESS", value_name = "IP_OR_NAME")]
    address: Option<String>,
    /// Where this host is [default: where the leader is when the node first registers]
    #[arg(long, env = "MUSTER_DATACENTER")]
    datacenter: Option<String>,
    /// Delete the node and its instances on SIGINT or SIGTERM
    #[arg(long, env = "MUSTER_LEAVE_ON_STOP", value_parser = clap::builder::BoolishValueParser::new())]
    leave_on_stop: bool,
    /// Make the accounts, directories, rights and Compose files of this node's modules, and not only report them
    #[arg(long, env = "MUSTER_APPLY", value_parser = clap::builder::BoolishValueParser::new())]
    apply: bool,
    /// Holds a token that may register nodes. Afterwards the node uses a secret of its own
    #[arg(long, env = "MUSTER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    dns: DnsFlags,
    /// While no server answers, DNS gives what it last knew for this long [default: 24h]
    #[arg(long, env = "MUSTER_DNS_SERVE_STALE_FOR", value_name = "DURATION")]
    #[arg(value_parser = within(Duration::ZERO..=Duration::from_secs(8760 * 3600)))]
    dns_serve_stale_for: Option<Duration>,
    /// Answer DNS queries as the token in this file [default: as the node, which reads every service]
    #[arg(long, env = "MUSTER_DNS_TOKEN_FILE", value_name = "FILE")]
    dns_token_file: Option<PathBuf>,
    /// Serve Consul's HTTP API here, such as on 127.0.0.1:8500
    #[arg(long, env = "MUSTER_CONSUL_ADDR", value_name = "HOST:PORT")]
    consul_addr: Option<String>,
    /// Listen beyond loopback without the protection that this would otherwise need
    #[arg(long, env = "MUSTER_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    insecure: bool,
    #[command(flatten)]
    tls: TlsFlags,
    #[command(flatten)]
    daemon: Daemon,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let stop = args.daemon.start()?;
    let mut hangup = signal(SignalKind::hangup())?;
    exit_on_panic();
    let filled = |text: Option<String>| text.filter(|text| !text.is_empty());
    args.dns.require_address("--dns-serve-stale-for", args.dns_serve_stale_for.is_some())?;
    let settings = args.dns.settings()?;
    let dns = args.dns.dns_addr.map(|address| DnsOptions {
        address,
        settings,
        serve_stale_for: args.dns_serve_stale_for.unwrap_or(SERVE_STALE_FOR),
        token_file: args.dns_token_file,
    });
    let options = Options {
        dns,
        consul_addr: filled(args.consul_addr),
        insecure: args.insecure,
        name: args.name,
        data_dir: args.data_dir,
        servers: args.server,
        config: args.config,
        address: filled(args.address),
        datacenter: filled(args.datacenter),
        leave_on_stop: args.leave_on_stop,
        apply: args.apply,
        token_file: args.token_file,
        tls: args.tls.for_client()?,
    };
    Ok(muster_agent::run(options, async || _ = hangup.recv().await, stop).await?)
}
