//! `muster node`

use std::collections::BTreeMap;

use anyhow::Result;
use muster_client::{
    Client, Declaration, Error, HealthCheck, HostReport, Node, NodeCredentials, NodeSpec, Reason,
    query,
};
use muster_proto::format_duration;
use muster_proto::v1::{HeartbeatResponse, RegisterNodeResponse};
use muster_server::json::document;

use crate::output::{cell, fields, pairs, table};
use crate::remote::{ReadFlags, Remote, found};
use crate::values::key_value;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Register a node and print its secret, which is shown only once
    #[command(after_help = "To change a node, give its --id, and its secret as --token.

Example: muster node register host-7 --attribute rack=3")]
    Register(Described),
    /// List the nodes
    #[command(after_help = "Example: muster node list")]
    List {
        /// Only nodes that match this expression, such as 'Status == down'
        #[arg(long)]
        filter: Option<String>,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Show one node
    #[command(after_help = "Example: muster node show host-7")]
    Show {
        /// The node's id or name
        node: String,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Print what a node is to have: the accounts, directories, folders and containers of its modules
    #[command(after_help = "Example: muster node declaration host-7")]
    Declaration {
        /// The node's id or name
        node: String,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Keep a node ready; needs its secret as --token
    #[command(after_help = "Example: muster node heartbeat host-7 --token SECRET")]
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
    /// Let a node's instances past all initializers, until --disable
    #[command(after_help = "Example: muster node exempt host-1")]
    Exempt {
        /// The node's id or name
        node: String,
        /// End the exemption
        #[arg(long)]
        disable: bool,
    },
    /// Delete a node, its instances and its assignments
    #[command(after_help = "Example: muster node delete host-7")]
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
    /// Which form of declaration it reads; from 5 on, it is told of identities
    #[arg(long, default_value_t = 0)]
    contract: u32,
    /// The account that runs the tools of a module that names none
    #[arg(long, value_name = "ACCOUNT")]
    tool_runner: Option<String>,
    /// An account of the host that may run tools; repeat for more
    #[arg(long, value_name = "NAME=UID", value_parser = account)]
    account: Vec<(String, u32)>,
}

fn account(text: &str) -> Result<(String, u32), String> {
    let (name, uid) = key_value(text)?;
    Ok((name, uid.parse().map_err(|_| "expected NAME=UID")?))
}

impl From<Described> for NodeSpec {
    fn from(node: Described) -> Self {
        let spec = Self::new(node.name)
            .id(node.id.unwrap_or_default())
            .secret(node.secret.unwrap_or_default())
            .datacenter(node.datacenter.unwrap_or_default())
            .contract(node.contract)
            .tool_runner(node.tool_runner.unwrap_or_default());
        let spec = node.account.into_iter().fold(spec, |spec, (name, uid)| spec.account(name, uid));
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
        Command::List { filter, read } => {
            let row = |node: &Node| {
                let host = node.report.as_ref().map_or("", HostReport::state).into();
                [node.id.clone(), node.name.clone(), node.datacenter.clone(), state(node), host]
            };
            let heading = ["ID", "NAME", "DATACENTER", "STATUS", "HOST"];
            let query = query::Nodes::all().filter(filter.unwrap_or_default());
            remote.list(read, query, |all| table(heading, all.iter().map(row))).await
        }
        Command::Show { node, read } => {
            let id = id_of(&remote.reader(&read), &node).await?;
            remote.one(read, query::Node::with_id(&id), ("node", &id), details).await
        }
        Command::Declaration { node, read } => {
            let id = id_of(&remote.reader(&read), &node).await?;
            let render = |declaration: Option<Declaration>| {
                let declaration = document(&found(declaration, "node", &node)?.document);
                remote.render(&declaration, || format!("{declaration:#}\n"))
            };
            remote.read(read, query::Declaration::of_node(id), render).await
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
        Command::Exempt { node, disable } => {
            let id = id_of(&remote.client, &node).await?;
            if disable {
                remote.written(
                    remote.client.end_exemption(&id).await?,
                    &format!("ended the exemption of node {node:?}"),
                )
            } else {
                remote.written(
                    remote.client.exempt_node(&id).await?,
                    &format!("exempted node {node:?}"),
                )
            }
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

/// The nodes by id, as far as the caller may read them.
#[derive(Default)]
pub(crate) struct Names(BTreeMap<String, Node>);

impl Names {
    pub(crate) async fn fetch(client: &Client) -> Result<Self> {
        let nodes = match client.read(query::Nodes::all()).await {
            Err(error) if error.reason() == Reason::Denied => Vec::new(),
            read => read?.value,
        };
        Ok(Self(nodes.into_iter().map(|node| (node.id.clone(), node)).collect()))
    }

    pub(crate) fn of(&self, id: &str) -> String {
        self.node(id).map_or(id, |node| &node.name).to_owned()
    }

    pub(crate) fn node(&self, id: &str) -> Option<&Node> {
        self.0.get(id)
    }

    /// As [`id_of`]; empty for none.
    pub(crate) fn id(&self, id_or_name: Option<String>) -> String {
        let given = id_or_name.unwrap_or_default();
        let named =
            self.0.iter().find(|(_, node)| node.name == given && !self.0.contains_key(&given));
        named.map_or(given, |(id, _)| id.clone())
    }
}

pub(crate) fn state(node: &Node) -> String {
    let marks = [(true, node.status().name()), (node.drained, "drained"), (node.exempt, "exempt")];
    marks
        .into_iter()
        .filter_map(|(holds, mark)| holds.then_some(mark))
        .collect::<Vec<_>>()
        .join(",")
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
    let host = node.report.as_ref().map(|report| ("Host", report.state().into()));
    let agent = node.is_external.then(|| ("Agent", "none, so it never goes down".into()));
    let own = own.into_iter().chain(drain).chain(agent);
    let check = |check: &HealthCheck| {
        format!("check {}: {} {}\n", cell(&check.id), check.status().name(), cell(&check.output))
    };
    let mut parts = vec![
        fields(own.chain([("Links", pairs(&node.links))]).chain(host)),
        node.checks.iter().map(check).collect(),
        node.report.as_ref().map(findings).unwrap_or_default(),
        fields(node.attributes.iter().map(|(key, value)| (&**key, value.clone()))),
    ];
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn findings(report: &HostReport) -> String {
    let lists = [
        ("problem", &report.problems),
        ("warning", &report.warnings),
        ("with --apply", &report.changes),
    ];
    let lines = lists.into_iter().flat_map(|(kind, lines)| {
        lines.iter().map(move |line| format!("{kind}: {}\n", cell(line)))
    });
    lines.collect()
}
