//! `muster node`

use anyhow::Result;
use muster_client::{Client, Error, Node, NodeCredentials, NodeSpec, Reason, query};
use muster_proto::format_duration;
use muster_proto::v1::{HeartbeatResponse, RegisterNodeResponse};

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
        /// The node's id or name
        node: String,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Keep a node ready; needs its secret as --token
    Heartbeat {
        /// The node's id or name
        node: String,
    },
    /// Take a node's instances out of service, through its reboots, until --disable
    #[command(after_help = "Example: muster node drain host-7 --reason 'new disk'")]
    Drain {
        /// The node's id or name
        node: String,
        /// Shown with the node
        #[arg(long, conflicts_with = "disable")]
        reason: Option<String>,
        /// End the drain
        #[arg(long)]
        disable: bool,
    },
    /// Delete a node and its instances
    Delete {
        /// The node's id or name
        node: String,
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
            let NodeCredentials { id, secret, index, heartbeat_ttl, .. } =
                remote.client.register_node(node.into()).await?;
            let text = fields([
                ("ID", id.clone()),
                ("Secret", secret.clone()),
                ("Heartbeat TTL", format_duration(heartbeat_ttl)),
            ]);
            let heartbeat_ttl_ms = heartbeat_ttl.as_millis() as u64;
            remote.show(
                &RegisterNodeResponse { id, secret, index, heartbeat_ttl_ms, ..Default::default() },
                || text,
            )
        }
        Command::List(read) => {
            let render = |nodes: Vec<Node>| {
                let rows = nodes.iter().map(|node| {
                    [node.id.clone(), node.name.clone(), node.datacenter.clone(), state(node)]
                });
                remote.render(&nodes, || table(["ID", "NAME", "DATACENTER", "STATUS"], rows))
            };
            remote.read(read, query::Nodes::all(), render).await
        }
        Command::Show { node, read } => {
            let id = id_of(&remote.reader(&read), &node).await?;
            let render = |node: Option<Node>| {
                let node = found(node, "node", &id)?;
                remote.render(&node, || details(&node))
            };
            remote.read(read, query::Node::with_id(&id), render).await
        }
        Command::Heartbeat { node } => {
            let heard = remote.client.heartbeat(&id_of(&remote.client, &node).await?, "").await?;
            let response = HeartbeatResponse {
                heartbeat_ttl_ms: heard.heartbeat_ttl.as_millis() as u64,
                index: heard.index,
            };
            remote
                .show(&response, || format!("ready for {}\n", format_duration(heard.heartbeat_ttl)))
        }
        Command::Drain { node, disable: true, .. } => {
            let index = remote.client.end_drain(&id_of(&remote.client, &node).await?).await?;
            remote.written(index, &format!("ended the drain of node {node:?}"))
        }
        Command::Drain { node, reason, .. } => {
            let id = id_of(&remote.client, &node).await?;
            let index = remote.client.drain_node(&id, &reason.unwrap_or_default()).await?;
            remote.written(index, &format!("drained node {node:?}"))
        }
        Command::Delete { node } => remote.written(
            remote.client.delete_node(&id_of(&remote.client, &node).await?).await?,
            &format!("deleted node {node:?} and its instances"),
        ),
    }
}

/// The id of the node that has this name, unless it is some node's id already or nobody's name.
pub(crate) async fn id_of(client: &Client, id_or_name: &str) -> Result<String> {
    let found = async {
        Ok::<_, Error>(match client.read(query::Node::with_id(id_or_name)).await?.value {
            None => client
                .read(query::Nodes::all())
                .await?
                .value
                .into_iter()
                .find(|node| node.name == id_or_name),
            node => node,
        })
    };
    match found.await {
        // Whoever may not read nodes may still have a use for an id.
        Err(error) if error.reason() == Reason::Denied => Ok(id_or_name.into()),
        found => Ok(found?.map_or(id_or_name.into(), |node| node.id)),
    }
}

pub(crate) fn state(node: &Node) -> String {
    format!("{}{}", node.status().name(), if node.drained { ",drained" } else { "" })
}

fn details(node: &Node) -> String {
    let own = [
        ("ID", &node.id),
        ("Name", &node.name),
        ("Datacenter", &node.datacenter),
        ("Status", &state(node)),
    ];
    let own = own.map(|(name, value)| (name, value.clone()));
    let drain = node.drained.then(|| ("Drain reason", node.drain_reason.clone()));
    let attributes = fields(node.attributes.iter().map(|(key, value)| (&**key, value.clone())));
    let gap = if attributes.is_empty() { "" } else { "\n" };
    format!(
        "{}{gap}{attributes}",
        fields(own.into_iter().chain(drain).chain([("Links", pairs(&node.links))]))
    )
}
