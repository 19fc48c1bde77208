//! `muster node`

use anyhow::Result;
use muster_client::{Node, NodeCredentials, NodeSpec, query};
use muster_proto::v1::RegisterNodeResponse;

use crate::output::{fields, pairs, table};
use crate::remote::{ReadFlags, Remote, found, key_value};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Register a node and print its secret, which is shown only once
    #[command(after_help = "To change a node, give its --id, and its secret as --token.")]
    Register(Described),
    /// List the nodes
    List(ReadFlags),
    /// Show one node
    Show {
        /// The node's id
        id: String,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Delete a node and its instances
    Delete {
        /// The node's id
        id: String,
    },
}

#[derive(clap::Args)]
struct Described {
    /// Unique among nodes
    name: String,
    /// Its id [default: generated]
    #[arg(long)]
    id: Option<String>,
    /// Its secret [default: generated]
    #[arg(long, env = "MUSTER_NODE_SECRET", hide_env_values = true)]
    secret: Option<String>,
    /// Its datacenter [default: the leader's]
    #[arg(long)]
    datacenter: Option<String>,
    /// A fact about the machine; repeat for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    attribute: Vec<(String, String)>,
    /// Its name in another system; repeat for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    link: Vec<(String, String)>,
}

impl From<Described> for NodeSpec {
    fn from(node: Described) -> Self {
        let spec = Self::new(node.name)
            .id(node.id.unwrap_or_default())
            .secret(node.secret.unwrap_or_default())
            .datacenter(node.datacenter.unwrap_or_default());
        let spec =
            node.attribute.into_iter().fold(spec, |spec, (key, value)| spec.attribute(key, value));
        node.link.into_iter().fold(spec, |spec, (key, value)| spec.link(key, value))
    }
}

pub(crate) async fn run(Args { command }: Args, remote: Remote) -> Result<()> {
    match command {
        Command::Register(node) => {
            let NodeCredentials { id, secret, index, .. } =
                remote.client.register_node(node.into()).await?;
            let text = fields([("ID", id.clone()), ("Secret", secret.clone())]);
            remote.show(&RegisterNodeResponse { id, secret, index, ..Default::default() }, || text)
        }
        Command::List(read) => {
            let render = |nodes: Vec<Node>| {
                let rows = nodes
                    .iter()
                    .map(|node| [node.id.clone(), node.name.clone(), node.datacenter.clone()]);
                remote.render(&nodes, || table(["ID", "NAME", "DATACENTER"], rows))
            };
            remote.read(read, query::Nodes::all(), render).await
        }
        Command::Show { id, read } => {
            let render = |node: Option<Node>| {
                let node = found(node, "node", &id)?;
                remote.render(&node, || details(node.clone()))
            };
            remote.read(read, query::Node::with_id(&id), render).await
        }
        Command::Delete { id } => remote.written(
            remote.client.delete_node(&id).await?,
            &format!("deleted node {id:?} and its instances"),
        ),
    }
}

fn details(Node { id, name, datacenter, attributes, links, .. }: Node) -> String {
    fields([
        ("ID", id),
        ("Name", name),
        ("Datacenter", datacenter),
        ("Attributes", pairs(&attributes)),
        ("Links", pairs(&links)),
    ])
}
