//! `muster server`

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::BoolishValueParser;
use muster_client::Reason;
use muster_proto::Version;
use muster_proto::limits::TTL;
use muster_server::backup::Schedule;
use muster_server::{Config, Environment};
use tokio::signal::unix::{SignalKind, signal};

use crate::daemon::{Daemon, exit_on_panic};
use crate::dns::DnsFlags;
use crate::tls::TlsFlags;
use crate::values::address;
use crate::values::{name, within};

pub(crate) const RELEASE: &str = env!("CARGO_PKG_VERSION");
const BACKUP_EVERY: Duration = Duration::from_secs(3600);
const BACKUPS_KEPT: u16 = 24;

#[derive(clap::Args)]
#[command(
    after_help = "Example, the same on each of three hosts but for the name and its own address:
  muster server --name a --data-dir /var/lib/muster --rpc-addr a.lan:7647 \\
    --acl --tls-ca ca.pem --tls-cert server.pem --tls-key server-key.pem \\
    --bootstrap-expect 3 --join a.lan:7647 --join b.lan:7647 --join c.lan:7647"
)]
pub(crate) struct Args {
    /// TOML that sets any of these flags, such as data_dir = "/var/lib/muster"; flags and variables win
    #[arg(long, env = "MUSTER_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Unique in the cluster
    #[arg(long, env = "MUSTER_NAME", value_parser = name)]
    name: String,
    /// Where this server keeps its data; made if it is missing
    #[arg(long, env = "MUSTER_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    /// Where to serve HTTP
    #[arg(long, env = "MUSTER_HTTP_ADDR", value_name = "HOST:PORT", value_parser = address)]
    #[arg(default_value = "127.0.0.1:7646")]
    http_addr: String,
    /// Where to serve gRPC, for clients and other servers
    #[arg(long, env = "MUSTER_RPC_ADDR", value_name = "HOST:PORT", value_parser = address)]
    #[arg(default_value = "127.0.0.1:7647")]
    rpc_addr: String,
    #[command(flatten)]
    dns: DnsFlags,
    /// Where to serve Consul's API [default: nowhere]
    #[arg(long, env = "MUSTER_CONSUL_ADDR", value_name = "HOST:PORT", value_parser = address)]
    consul_addr: Option<String>,
    /// The rpc address that others dial [default: --rpc-addr]
    #[arg(long, env = "MUSTER_ADVERTISE_ADDR", value_name = "HOST:PORT", value_parser = address)]
    advertise_addr: Option<String>,
    /// Found a cluster once exactly this many new servers have met
    #[arg(long, env = "MUSTER_BOOTSTRAP_EXPECT", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=9))]
    bootstrap_expect: Option<u32>,
    /// A server's rpc address; repeat for each, this one included if you like
    #[arg(long, env = "MUSTER_JOIN", value_name = "HOST:PORT", value_delimiter = ',', value_parser = address)]
    join: Vec<String>,
    /// A cluster that is founded with this refuses other writes until a backup is restored
    #[arg(long, env = "MUSTER_AWAIT_RESTORE", value_parser = BoolishValueParser::new())]
    await_restore: bool,
    /// The same on every server of the cluster
    #[arg(long, env = "MUSTER_REGION", default_value = "global", value_parser = name)]
    region: String,
    /// Where this server is
    #[arg(long, env = "MUSTER_DATACENTER", default_value = "dc1", value_parser = name)]
    datacenter: String,
    /// Advertise this version and enable nothing newer, so that an upgrade can be rolled back
    #[arg(long, env = "MUSTER_COMPAT_VERSION", value_name = "X.Y.Z", default_value = RELEASE, value_parser = version)]
    compat_version: Version,
    /// The same on every server, and over four times their round trip; failover takes one to two times this
    #[arg(long, env = "MUSTER_ELECTION_TIMEOUT", value_name = "DURATION", default_value = "400ms")]
    #[arg(value_parser = within(Duration::from_millis(100)..=Duration::from_secs(10)))]
    election_timeout: Duration,
    /// A node that is silent this long goes down; the same on every server
    #[arg(long, env = "MUSTER_HEARTBEAT_TTL", value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = within(TTL))]
    heartbeat_ttl: Duration,
    /// When over a third of 20 or more nodes fall silent at once, none goes down for this long; 0s turns that off
    #[arg(
        long,
        env = "MUSTER_HOLD_MASS_EXPIRY_FOR",
        value_name = "DURATION",
        default_value = "5m"
    )]
    #[arg(value_parser = within(Duration::ZERO..=Duration::from_secs(24 * 3600)))]
    hold_mass_expiry_for: Duration,
    /// A node that stays down this long is deleted, unless it is drained, is exempt or has modules
    #[arg(long, env = "MUSTER_FORGET_NODES_AFTER", value_name = "DURATION", default_value = "72h")]
    #[arg(value_parser = within(Duration::from_secs(1)..=Duration::from_secs(100_000 * 3600)))]
    forget_nodes_after: Duration,
    /// The least log that is worth a snapshot
    #[arg(long, env = "MUSTER_SNAPSHOT_AFTER_BYTES", value_name = "BYTES", default_value_t = 4 << 20)]
    #[arg(value_parser = clap::value_parser!(u64).range(1024..))]
    snapshot_after_bytes: u64,
    /// How often the servers compare their states, and each checks its files
    #[arg(long, env = "MUSTER_CHECK_STATE_EVERY", value_name = "DURATION", default_value = "1m")]
    #[arg(value_parser = within(Duration::from_millis(100)..=Duration::from_secs(24 * 3600)))]
    check_state_every: Duration,
    /// Remove a server that is silent this long, once another has taken its place [default: never]
    #[arg(long, env = "MUSTER_REMOVE_DEAD_SERVERS_AFTER", value_name = "DURATION")]
    #[arg(value_parser = within(Duration::from_secs(1)..=Duration::from_secs(100_000 * 3600)))]
    remove_dead_servers_after: Option<Duration>,
    /// Save backups into this directory, which is made if it is missing [default: none are saved]
    #[arg(long, env = "MUSTER_BACKUP_DIR", value_name = "DIR")]
    backup_dir: Option<PathBuf>,
    /// How often a backup is saved there [default: 1h]
    #[arg(long, env = "MUSTER_BACKUP_EVERY", value_name = "DURATION")]
    #[arg(value_parser = within(Duration::from_secs(1)..=Duration::from_secs(31 * 24 * 3600)))]
    backup_every: Option<Duration>,
    /// How many of this server's newest backups stay there [default: 24]
    #[arg(long, env = "MUSTER_BACKUP_KEEP", value_name = "N", value_parser = clap::value_parser!(u16).range(1..=10_000))]
    backup_keep: Option<u16>,
    #[command(flatten)]
    tls: TlsFlags,
    /// Require a certificate of every caller, and a client's of a node
    #[arg(long, env = "MUSTER_TLS_VERIFY_CLIENT", value_parser = BoolishValueParser::new())]
    tls_verify_client: bool,
    /// Check each caller's token; the same on every server
    #[arg(long, env = "MUSTER_ACL", value_parser = BoolishValueParser::new())]
    acl: bool,
    /// Answer DNS queries as the token in this file [default: as anonymous]
    #[arg(long, env = "MUSTER_DNS_TOKEN_FILE", value_name = "FILE")]
    dns_token_file: Option<PathBuf>,
    /// Listen beyond loopback even without TLS and --acl
    #[arg(long, env = "MUSTER_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
    /// The region that owns rights and numbers. Another than --region makes this one a secondary, for good
    #[arg(long, env = "MUSTER_PRIMARY_REGION", value_name = "NAME", value_parser = name)]
    primary_region: Option<String>,
    /// The rpc address of a server of another region; repeat for each
    #[arg(long, env = "MUSTER_REGION_ADDR", value_name = "NAME=HOST:PORT", value_delimiter = ',', value_parser = region_address)]
    region_addr: Vec<(String, String)>,
    /// In a secondary with --acl: holds a management token of the primary
    #[arg(long, env = "MUSTER_REPLICATION_TOKEN_FILE", value_name = "FILE")]
    replication_token_file: Option<PathBuf>,
    /// What a secondary does with global tokens once it lags by --down-after
    #[arg(long, env = "MUSTER_DOWN_POLICY", default_value = "extend-cache", value_parser = ["extend-cache", "deny"])]
    down_policy: String,
    /// How long a secondary may be cut off before --down-policy counts
    #[arg(long, env = "MUSTER_DOWN_AFTER", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = within(Duration::from_secs(1)..=Duration::from_secs(24 * 3600)))]
    down_after: Duration,
    #[command(flatten)]
    daemon: Daemon,
}

fn region_address(text: &str) -> Result<(String, String), String> {
    let (region, at) = text.split_once('=').ok_or("expected NAME=HOST:PORT")?;
    Ok((name(region.trim())?, address(at)?))
}

fn version(text: &str) -> Result<Version, String> {
    let version: Version = text.parse().map_err(|_| "expected X.Y.Z, such as 0.1.0")?;
    match RELEASE.parse() {
        Ok(release) if version <= release => Ok(version),
        _ => Err(format!("this release is only {RELEASE}")),
    }
}

fn backup_schedule(args: &Args) -> Result<Option<Schedule>> {
    if args.backup_dir.is_none() && (args.backup_every.is_some() || args.backup_keep.is_some()) {
        let message = "--backup-every and --backup-keep need --backup-dir, or no backup is saved";
        return Err(Reason::Invalid.because(message).into());
    }
    Ok(args.backup_dir.clone().map(|dir| Schedule {
        dir,
        every: args.backup_every.unwrap_or(BACKUP_EVERY),
        keep: args.backup_keep.unwrap_or(BACKUPS_KEPT).into(),
    }))
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let backups = backup_schedule(&args)?;
    let stop = args.daemon.start()?;
    let mut hangup = signal(SignalKind::hangup())?;
    let tls = args.tls.files()?;
    if tls.as_ref().map_or(args.tls_verify_client, |files| files.identity.is_none()) {
        return Err(Reason::Invalid
            .because("TLS on a server needs all of --tls-ca, --tls-cert and --tls-key")
            .into());
    }
    // So that every region's servers can have the same flags.
    let mut region_addrs = BTreeMap::<_, Vec<_>>::new();
    for (region, address) in
        args.region_addr.into_iter().filter(|(region, _)| *region != args.region)
    {
        region_addrs.entry(region).or_default().push(address);
    }
    let config = Config {
        primary_region: args.primary_region.filter(|primary| *primary != args.region),
        region_addrs,
        replication_token_file: args.replication_token_file,
        deny_after: (args.down_policy == "deny").then_some(args.down_after),
        name: args.name,
        data_dir: args.data_dir,
        http_addr: args.http_addr,
        rpc_addr: args.rpc_addr,
        dns: args.dns.settings()?,
        dns_addr: args.dns.dns_addr,
        consul_addr: args.consul_addr,
        advertise_addr: args.advertise_addr,
        bootstrap_expect: args.bootstrap_expect,
        join: args.join,
        await_restore: args.await_restore,
        region: args.region,
        datacenter: args.datacenter,
        version: args.compat_version,
        election_timeout: args.election_timeout,
        heartbeat_ttl: args.heartbeat_ttl,
        hold_mass_expiry_for: args.hold_mass_expiry_for,
        forget_nodes_after: args.forget_nodes_after,
        snapshot_after_bytes: args.snapshot_after_bytes,
        check_state_every: args.check_state_every,
        remove_dead_servers_after: args.remove_dead_servers_after,
        backups,
        tls,
        tls_verify_client: args.tls_verify_client,
        acl: args.acl,
        dns_token_file: args.dns_token_file,
        insecure: args.insecure,
    };
    // sled panics on some damage, which is then reported in plain words.
    std::panic::set_hook(Box::new(|panic| tracing::debug!("{panic}")));
    let reload = async || _ = hangup.recv().await;
    Ok(muster_server::run(config, Environment::system(), exit_on_panic, reload, stop).await?)
}
