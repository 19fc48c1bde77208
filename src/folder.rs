//! `muster folder`

use anyhow::Result;
use muster_client::{Folder, query};
use muster_proto::module::path::clean;

use crate::node::{Names, id_of};
use crate::output::{remark, table};
use crate::remote::{ReadFlags, Remote};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the shared folders of each node; those that say asked wait for an answer
    #[command(after_help = "Example: muster folder list --node host-7")]
    List {
        /// Only those of the node with this id or name
        #[arg(long)]
        node: Option<String>,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Let the node's agent give modules their rights on a folder and on all that it holds
    #[command(after_help = "Example: muster folder take host-7 /storage/media")]
    Take(Place),
    /// Have the node's agent leave a folder alone, and take back any rights that it gave
    #[command(after_help = "Example: muster folder decline host-7 /storage/media")]
    Decline(Place),
}

#[derive(clap::Args)]
struct Place {
    /// The node's id or name
    node: String,
    /// The folder's absolute path on that node
    path: String,
}

pub(crate) async fn run(Args { command }: Args, remote: Remote) -> Result<()> {
    let (Place { node, path }, is_taken) = match command {
        Command::Take(place) => (place, true),
        Command::Decline(place) => (place, false),
        Command::List { node, read } => {
            let names = Names::fetch(&remote.reader(&read)).await?;
            let row = |folder: &Folder| {
                [
                    names.of(&folder.node_id),
                    folder.path.clone(),
                    folder.state().name().into(),
                    folder.modules.join(","),
                ]
            };
            let heading = ["NODE", "PATH", "STATE", "MODULES"];
            let query = query::Folders::all().of_node(names.id(node));
            return remote.list(read, query, |all| table(heading, all.iter().map(row))).await;
        }
    };
    let client = &remote.client;
    let id = id_of(&remote.client, &node).await?;
    let known = client.read(query::Folders::all().of_node(&id)).await?.value;
    let (index, verb) = if is_taken {
        (client.take_folder(&id, &path).await?, "took")
    } else {
        (client.decline_folder(&id, &path).await?, "declined")
    };
    if !known.iter().any(|folder| folder.path == clean(&path)) {
        remark(
            "warning: no module on that node has asked for this very path; see `muster folder list`",
        );
    }
    remote.written(index, &format!("{verb} {path:?} on node {node:?}"))
}
