//! `muster peer`

use anyhow::Result;
use muster_client::{ClusterStatus, Reason, Server};
use serde_json::json;

use crate::remote::Remote;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Remove a server from the cluster, unless that would lose the quorum
    #[command(after_help = "Example: muster peer remove c")]
    Remove {
        /// Its name or id, as `muster status` shows them
        server: String,
    },
    /// Hand the leadership to another server
    #[command(after_help = "Example: muster peer transfer b")]
    Transfer {
        /// Its name or id [default: the one that is furthest along]
        server: Option<String>,
    },
}

pub(crate) async fn run(Args { command }: Args, remote: Remote) -> Result<()> {
    match command {
        Command::Remove { server } => {
            let Server { id, name, .. } = find(&remote, &server).await?;
            remote.client.remove_server(&id).await?;
            remote.show(&json!({"ID": id, "Name": name}), || format!("removed server {name}\n"))
        }
        Command::Transfer { server } => {
            let id = match server {
                Some(server) => Some(find(&remote, &server).await?.id),
                None => None,
            };
            remote.client.transfer_leadership(id.as_deref()).await?;
            remote.show(&json!({}), || "transferred the leadership\n".into())
        }
    }
}

async fn find(remote: &Remote, wanted: &str) -> Result<Server> {
    // A server that is cut off, or has yet to join, would not know the members.
    remote.client.check_health().await?;
    find_in(&remote.client.status().await?, wanted)
}

/// `wanted` is a server's name or its id.
pub(crate) fn find_in(status: &ClusterStatus, wanted: &str) -> Result<Server> {
    let mut servers = status.servers.clone();
    servers.retain(|server| server.name == wanted || server.id == wanted);
    match &servers[..] {
        [server] => Ok(server.clone()),
        [] => Err(Reason::NotFound
            .because(format!("there is no server {wanted:?}; see `muster status`"))
            .into()),
        _ => Err(Reason::Conflict
            .because(format!("two servers are named {wanted:?}; give the id"))
            .into()),
    }
}
