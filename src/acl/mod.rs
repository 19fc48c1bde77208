//! `muster acl`

mod policy;
mod role;
mod token;

use std::path::PathBuf;

use anyhow::Result;
use muster_client::{Reason, ServiceIdentity, query};

use crate::remote::{Remote, found};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make the first management token, and print its secret, which is shown only once
    #[command(after_help = "Example: muster acl bootstrap --quiet >> admin.token")]
    Bootstrap(NewSecret),
    /// Manage the credentials
    #[command(subcommand)]
    Token(token::Command),
    /// Manage the rules
    #[command(subcommand)]
    Policy(policy::Command),
    /// Manage bundles of policies and service identities
    #[command(subcommand)]
    Role(role::Command),
    /// Say whether a token may do a thing, and why. Exits with 5 if it may not
    #[command(after_help = "Example: muster acl explain service:write web --namespace prod")]
    Explain {
        /// service:read|write|delete|initialize, identity:read|write, module:read|write|initialize,
        /// node:read|write|register, agent:read, or operator:read|write|snapshot-save
        action: String,
        /// The service, the identity or the module
        name: Option<String>,
        /// The service's
        #[arg(long, short, env = "MUSTER_NAMESPACE", default_value = "default")]
        namespace: String,
        /// Another token's accessor [default: the token that is presented]
        #[arg(long, value_name = "ID")]
        accessor: Option<String>,
    },
}

#[derive(clap::Args)]
struct NewSecret {
    /// Take the secret, a random UUID, from this file [default: generated]
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Print only the secret
    #[arg(long, short, conflicts_with = "json")]
    quiet: bool,
}

impl NewSecret {
    fn chosen(&self) -> Result<Option<String>> {
        let secret = self.secret_file.as_deref().map(muster_tls::read_secret).transpose();
        match secret.map_err(|cause| Reason::Invalid.because(cause))? {
            Some(secret) if secret.is_empty() => {
                Err(Reason::Invalid.because("--secret-file: the file is empty").into())
            }
            secret => Ok(secret),
        }
    }
}

/// What tokens and roles both carry.
#[derive(clap::Args)]
struct Grants {
    /// A policy's name; repeat for more
    #[arg(long = "policy", value_name = "NAME", value_delimiter = ',')]
    policies: Vec<String>,
    /// Lets it write that service, and read its namespace and the nodes; repeat for more
    #[arg(long = "service-identity", value_name = "[NAMESPACE/]SERVICE[@REGION,…]", value_parser = service_identity)]
    identities: Vec<ServiceIdentity>,
}

#[derive(clap::Args)]
struct Condition {
    /// Fail unless its ModifyIndex is this; 0 means that it must not exist
    #[arg(long, value_name = "INDEX")]
    if_index: Option<u64>,
}

fn service_identity(text: &str) -> Result<ServiceIdentity, String> {
    let (service, regions) =
        text.split_once('@').map_or((text, None), |(service, regions)| (service, Some(regions)));
    let (namespace, name) = service.split_once('/').unwrap_or(("", service));
    let identity = ServiceIdentity::new(name).in_namespace(namespace);
    Ok(regions
        .into_iter()
        .flat_map(|all| all.split(','))
        .fold(identity, ServiceIdentity::in_region))
}

fn identities_text(identities: &[ServiceIdentity]) -> String {
    let text = |ServiceIdentity { namespace, service_name, regions, .. }: &ServiceIdentity| {
        format!(
            "{namespace}/{service_name}{}{}",
            if regions.is_empty() { "" } else { "@" },
            regions.join(",")
        )
    };
    identities.iter().map(text).collect::<Vec<_>>().join(" ")
}

pub(crate) async fn run(Args { command }: Args, remote: Remote) -> Result<()> {
    match command {
        Command::Bootstrap(new) => token::show_issued(
            &remote,
            remote.client.bootstrap(new.chosen()?.as_deref()).await?,
            &new,
        ),
        Command::Token(command) => token::run(command, remote).await,
        Command::Policy(command) => policy::run(command, remote).await,
        Command::Role(command) => role::run(command, remote).await,
        Command::Explain { action, name, namespace, accessor } => {
            let accessor = accessor.unwrap_or_default();
            let query = query::Explanation::of(action, name.unwrap_or_default())
                .namespace(namespace)
                .for_token(&accessor);
            let explanation = match remote.client.read(query).await {
                Err(error) if error.reason() == Reason::Denied && accessor.is_empty() => {
                    return Err(Reason::Denied
                        .because(format!(
                            "{error}: this secret is not that of a live token or node"
                        ))
                        .into());
                }
                read => found(read?.value, "token with the accessor", &accessor)?,
            };
            let reasons: String =
                explanation.reasons.iter().map(|reason| format!("  {reason}\n")).collect();
            remote.show(&explanation, || {
                format!("{}\n{reasons}", if explanation.allowed { "allowed" } else { "denied" })
            })?;
            if explanation.allowed {
                Ok(())
            } else {
                Err(crate::exit::Quietly(Reason::Denied).into())
            }
        }
    }
}
