//! `muster tls`, and the flags that name certificates.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use muster_client::{Reason, Tls};
use muster_tls::Files;
use muster_tls::issue::{Issued, Order};

use crate::output::print;
use crate::values::{name, within};

#[derive(clap::Args)]
pub(crate) struct TlsFlags {
    /// Use TLS, and trust the authority in this PEM file
    #[arg(long, global = true, env = "MUSTER_TLS_CA", value_name = "FILE")]
    tls_ca: Option<String>,
    /// The certificate to present
    #[arg(long, global = true, env = "MUSTER_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<String>,
    /// Its private key
    #[arg(long, global = true, env = "MUSTER_TLS_KEY", value_name = "FILE")]
    tls_key: Option<String>,
}

impl TlsFlags {
    /// An empty variable counts as unset.
    pub(crate) fn files(self) -> Result<Option<Files>> {
        let paths = [self.tls_ca, self.tls_cert, self.tls_key]
            .map(|path| path.filter(|path| !path.is_empty()).map(PathBuf::from));
        match paths {
            [None, None, None] => Ok(None),
            [Some(ca), None, None] => Ok(Some(Files { ca, identity: None })),
            [Some(ca), Some(certificate), Some(key)] => {
                Ok(Some(Files { ca, identity: Some((certificate, key)) }))
            }
            _ => Err(Reason::Invalid
                .because("--tls-cert and --tls-key need each other, and --tls-ca")
                .into()),
        }
    }

    pub(crate) fn for_client(self) -> Result<Option<Tls>> {
        let load = |Files { ca, identity }| match identity {
            Some((certificate, key)) => Tls::with_certificate(ca, certificate, key),
            None => Tls::new(ca),
        };
        Ok(self.files()?.map(load).transpose()?)
    }
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a CA, a certificate for the servers and one for their clients
    #[command(after_help = "A directory that has ca.pem and ca-key.pem keeps that CA.

Example: muster tls init --dir certs --host a.lan --host b.lan --host c.lan")]
    Init {
        /// Where to write; made if it is missing
        #[arg(long)]
        dir: PathBuf,
        /// The servers' --region [default: that of the old certificate, or global]
        #[arg(long, value_parser = name)]
        region: Option<String>,
        /// A name or address at which curl, Traefik and the like dial a server; repeat for each.
        /// Loopback and those of the old certificate are always among them, and muster itself needs none
        #[arg(long = "host", value_name = "NAME_OR_IP", value_delimiter = ',')]
        hosts: Vec<String>,
        /// Also make a certificate with which agents serve --consul-addr, at loopback and at this name
        /// or address; repeat for each
        #[arg(long = "agent-host", value_name = "NAME_OR_IP", value_delimiter = ',')]
        agent_hosts: Vec<String>,
        /// How long the certificates last
        #[arg(long, value_name = "DURATION", default_value = "17520h")]
        #[arg(value_parser = within(Duration::from_secs(1)..=Duration::from_secs(87_600 * 3600)))]
        valid_for: Duration,
        /// Replace the certificates if they exist
        #[arg(long)]
        renew: bool,
    },
}

/// The hosts of the old certificate, and then the new ones.
fn with_old(mut hosts: Vec<String>, given: &[String]) -> Vec<String> {
    for host in given.iter().map(|host| host.trim().trim_matches(['[', ']']).to_owned()) {
        if !hosts.contains(&host) {
            hosts.push(host);
        }
    }
    hosts
}

pub(crate) fn run(
    Command::Init { dir, region, hosts, agent_hosts, valid_for, renew }: Command,
) -> Result<()> {
    let old = Issued::in_file(&dir.join("server.pem"));
    let region = region.or(old.region).unwrap_or_else(|| "global".into());
    let hosts = with_old(old.hosts, &hosts);
    let of_agents = dir.join("agent.pem");
    let agent_hosts = (of_agents.exists() || !agent_hosts.is_empty())
        .then(|| with_old(Issued::in_file(&of_agents).hosts, &agent_hosts));
    let agent_hosts = agent_hosts.as_deref();
    let order = Order { dir: &dir, region: &region, hosts: &hosts, agent_hosts, valid_for };
    let shown = dir.display();
    order.check().map_err(|cause| Reason::Invalid.because(cause))?;
    if order.has_certificates() && !renew {
        return Err(Reason::Conflict
            .because(format!("{shown} has certificates; --renew replaces them and keeps the CA"))
            .into());
    }
    let is_new =
        order.issue().map_err(|cause| anyhow!("cannot make certificates in {shown}: {cause}"))?;
    let made = if is_new { "a CA and certificates" } else { "certificates with the CA that is" };
    let reach = [&["loopback".to_owned()], &hosts[..]].concat().join(", ");
    let agents = match agent_hosts {
        Some(_) => {
            "  agent.pem, agent-key.pem    for agents that serve --consul-addr, in place of client.pem\n"
        }
        None => "",
    };
    Ok(print(&format!(
        "Made {made} in {shown}:

  ca.pem                      for everyone, as --tls-ca
  server.pem, server-key.pem  for the servers of region {region}, as --tls-cert and --tls-key
  client.pem, client-key.pem  for agents and callers, if the servers have --tls-verify-client
{agents}  ca-key.pem                  for nobody; only --renew needs it

Programs other than muster can dial a server at: {reach}
"
    ))?)
}
