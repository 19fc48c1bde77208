//! `muster service`

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use muster_client::query::{self, Instances, Service, Services};
use muster_client::{Client, Instance, Registration, ServiceSummary};
use muster_proto::limits::BODY_BYTES;
use muster_proto::parse_duration;
use muster_server::json::{ByNamespace, registration_from_file};

use crate::flags::{HealthFlag, HeldFlag, OwnList};
use crate::input::read_bytes;
use crate::instance_tables::{checks, listing};
use crate::node::{Names, id_of};
use crate::output::{remark, table};
use crate::remote::{ReadFlags, Remote};
use crate::values::key_value;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The namespace; when reading, * means all
    #[arg(long, short, global = true, env = "MUSTER_NAMESPACE", default_value = "default")]
    namespace: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Store an instance, or every instance of a file
    #[command(
        after_help = "Example: muster service register web --id web-1 --address 10.0.0.7 --port 8080"
    )]
    Register {
        /// JSON as for PUT /v1/services, or - for standard input
        #[arg(long, conflicts_with = "Described")]
        file: Option<PathBuf>,
        #[command(flatten)]
        described: Described,
        #[command(flatten)]
        list: OwnList,
        /// Only if this is the instance's ModifyIndex, or is 0 and there is no such instance
        #[arg(long, value_name = "INDEX", conflicts_with = "file")]
        if_index: Option<u64>,
    },
    /// List the services and their tags
    #[command(after_help = "Example: muster service list --namespace prod")]
    List {
        /// Only names that start with this
        #[arg(long)]
        prefix: Option<String>,
        #[command(flatten)]
        breadth: Breadth,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Show a service's instances
    #[command(
        visible_alias = "info",
        after_help = "Example: muster service show web --filter '\"http\" in Tags' --watch"
    )]
    Show {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        breadth: Breadth,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// List the instances of every service
    #[command(after_help = "Example: muster service instances --node host-7 --health any")]
    Instances {
        /// Only those of the node with this id or name
        #[arg(long)]
        node: Option<String>,
        /// Only those with this tag; repeat for more
        #[arg(long = "tag", value_name = "TAG")]
        tags: Vec<String>,
        #[command(flatten)]
        breadth: Breadth,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Show each check of a service's instances, with its last output
    #[command(after_help = "Example: muster service checks web")]
    Checks {
        /// The service's name
        name: String,
        #[command(flatten)]
        read: ReadFlags,
    },
    /// Take one instance out of the answers, whatever its agent says
    #[command(after_help = "Example: muster service drain web-1 --reason 'bad deploy'")]
    Drain {
        /// The instance's id
        id: String,
        /// Why
        #[arg(long, conflicts_with = "disable")]
        reason: Option<String>,
        /// Return it to service
        #[arg(long)]
        disable: bool,
    },
    /// Delete an instance
    #[command(after_help = "Example: muster service delete web-1")]
    Delete {
        /// The instance's id
        id: String,
        /// Only if this is its ModifyIndex
        #[arg(long, value_name = "INDEX")]
        if_index: Option<u64>,
    },
}

#[derive(clap::Args)]
struct Breadth {
    #[command(flatten)]
    health: HealthFlag,
    #[command(flatten)]
    held: HeldFlag,
}

impl Breadth {
    fn widen<Q>(&self, query: Q, with_critical: fn(Q) -> Q, with_held: fn(Q) -> Q) -> Q {
        self.held.widen(self.health.widen(query, with_critical), with_held)
    }
}

#[derive(clap::Args)]
struct Described {
    /// The service's name
    #[arg(required_unless_present = "file")]
    name: Option<String>,
    /// The instance's id, unique in its namespace
    #[arg(long, required_unless_present = "file")]
    id: Option<String>,
    /// An IP address or a host name
    #[arg(long)]
    address: Option<String>,
    /// The port that it listens on
    #[arg(long)]
    port: Option<u16>,
    /// A tag; repeat for more
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Metadata; repeat for more
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_value)]
    meta: Vec<(String, String)>,
    /// Its share of the traffic [default: 1]
    #[arg(long)]
    weight: Option<u16>,
    /// The node that owns it; needs that node's secret as --token
    #[arg(long, value_name = "ID")]
    node: Option<String>,
    /// Its datacenter [default: the node's]
    #[arg(long)]
    datacenter: Option<String>,
    /// Delete it unless it is registered again within this time
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "node")]
    ttl: Option<Duration>,
    /// Make it critical, for this reason
    #[arg(long, value_name = "REASON")]
    failure: Option<String>,
    /// Say what is amiss, though it still serves
    #[arg(long, value_name = "REASON")]
    warning: Option<String>,
}

impl Described {
    fn into_registration(self, namespace: &str) -> Registration {
        let registration =
            Registration::new(self.name.unwrap_or_default(), self.id.unwrap_or_default())
                .namespace(namespace)
                .address(self.address.unwrap_or_default())
                .port(self.port.unwrap_or(0))
                .weight(self.weight.unwrap_or(1))
                .node(self.node.unwrap_or_default())
                .ttl(self.ttl.unwrap_or_default())
                .failure(self.failure.unwrap_or_default())
                .warning(self.warning.unwrap_or_default())
                .datacenter(self.datacenter.unwrap_or_default());
        let tagged = self.tags.into_iter().fold(registration, Registration::tag);
        self.meta
            .into_iter()
            .fold(tagged, |registration, (key, value)| registration.meta(key, value))
    }
}

#[derive(clap::Args)]
struct Selection {
    /// The service's name
    name: String,
    /// Only instances that match this expression
    #[arg(long)]
    filter: Option<String>,
    /// Only instances with this tag; repeat for more
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Only this datacenter's instances or, if none of those passes, all
    #[arg(long, value_name = "DATACENTER")]
    near: Option<String>,
    /// At most this many
    #[arg(long, value_name = "N")]
    per_page: Option<u32>,
    /// Start where an earlier page ended
    #[arg(long, value_name = "TOKEN")]
    next_token: Option<String>,
    /// From the highest id down
    #[arg(long)]
    reverse: bool,
    /// N instances, the same ones for the same key
    #[arg(long, value_name = "N|KEY", value_parser = choice)]
    choose: Option<(usize, String)>,
}

fn choice(text: &str) -> Result<(usize, String), &'static str> {
    let parts =
        text.split_once('|').and_then(|(count, key)| Some((count.parse().ok()?, key.to_owned())));
    parts.ok_or("expected N|KEY, such as 2|web1")
}

impl Selection {
    fn into_query(self, namespace: &str) -> Service {
        let mut query = Service::named(self.name)
            .namespace(namespace)
            .filter(self.filter.unwrap_or_default())
            .near(self.near.unwrap_or_default())
            .per_page(self.per_page.unwrap_or(0))
            .starting_at(self.next_token.unwrap_or_default());
        query = self.tags.into_iter().fold(query, Service::tagged);
        if let Some((count, key)) = self.choose {
            query = query.choose(count, &key);
        }
        if self.reverse { query.reversed() } else { query }
    }
}

pub(crate) async fn run(Args { namespace, command }: Args, remote: Remote) -> Result<()> {
    match command {
        Command::Register { file, described, list, if_index } => {
            let instances: Vec<Registration> = match file {
                Some(path) => registration_from_file(&read_bytes(&path, BODY_BYTES)?, &namespace)?
                    .into_iter()
                    .map(Into::into)
                    .collect(),
                None => vec![described.into_registration(&namespace)],
            };
            let done = match instances.len() {
                1 => "registered 1 instance".into(),
                count => format!("registered {count} instances"),
            };
            let mut instances =
                instances.into_iter().map(|one| list.add_to(one, Registration::initializers));
            let registered = match if_index.and_then(|if_index| Some((if_index, instances.next()?)))
            {
                Some((if_index, instance)) => {
                    remote.client.register_if_index(instance, if_index).await?
                }
                None => remote.client.register(instances).await?,
            };
            for held in &registered.held {
                for list in held.initializers.iter() {
                    remark(&format!("instance {:?} {list}", held.id));
                }
            }
            if let unlisted @ 1.. =
                (registered.held_count as usize).saturating_sub(registered.held.len())
            {
                remark(&format!("and {unlisted} more are held; see `muster initializer held`"));
            }
            remote.show(&registered, || format!("{done}\n"))
        }
        Command::Delete { id, if_index } => {
            let index = match if_index {
                Some(if_index) => {
                    remote.client.deregister_if_index(&namespace, &id, if_index).await?
                }
                None => remote.client.deregister(&namespace, &id).await?,
            };
            remote.written(index, &format!("deleted instance {id:?}"))
        }
        Command::Drain { id, disable: true, .. } => {
            let index = remote.client.end_instance_drain(&namespace, &id).await?;
            remote.written(index, &format!("ended the drain of instance {id:?}"))
        }
        Command::Drain { id, reason, .. } => {
            let reason = reason.unwrap_or_default();
            let index = remote.client.drain_instance(&namespace, &id, &reason).await?;
            remote.written(index, &format!("drained instance {id:?}"))
        }
        Command::Checks { name, read } => {
            let query = Service::named(name).namespace(namespace).including_critical();
            let render =
                |page: query::Page| remote.render(&page.instances, || checks(&page.instances));
            remote.read(read, query.including_uninitialized(), render).await
        }
        Command::List { prefix, breadth, read } => {
            let query = Services::in_namespace(namespace).prefix(prefix.unwrap_or_default());
            if !remote.is_json() && !breadth.health.includes_critical() {
                remark_on_hidden(&remote.reader(&read), query.clone()).await?;
            }
            let render = |mut services: Vec<ServiceSummary>| {
                services.retain(|own| !breadth.health.is_only_critical() || own.critical > 0);
                let services = ByNamespace(services);
                let rows = services
                    .0
                    .iter()
                    .map(|s| [s.name.clone(), s.namespace.clone(), s.tags.join(",")]);
                remote.render(&services, || table(["SERVICE", "NAMESPACE", "TAGS"], rows))
            };
            let query = breadth.widen(
                query,
                Services::including_critical,
                Services::including_uninitialized,
            );
            remote.read(read, query, render).await
        }
        Command::Instances { node, tags, breadth, read } => {
            let mut query =
                tags.into_iter().fold(Instances::in_namespace(namespace), Instances::tagged);
            if let Some(node) = node {
                query = query.of_node(id_of(&remote.reader(&read), &node).await?);
            }
            let query = breadth.widen(
                query,
                Instances::including_critical,
                Instances::including_uninitialized,
            );
            let nodes = nodes_for_people(&remote, &read).await?;
            let render = |mut all: Vec<Instance>| {
                all.retain(|instance| breadth.health.keeps(instance));
                remote.render(&all, || listing(&all, &nodes))
            };
            remote.read(read, query, render).await
        }
        Command::Show { selection, breadth, read } => {
            show(&remote, &namespace, selection, &breadth, read).await
        }
    }
}

async fn nodes_for_people(remote: &Remote, read: &ReadFlags) -> Result<Names> {
    if remote.is_json() { Ok(Names::default()) } else { Names::fetch(&remote.reader(read)).await }
}

async fn show(
    remote: &Remote,
    namespace: &str,
    mut selection: Selection,
    breadth: &Breadth,
    read: ReadFlags,
) -> Result<()> {
    // The server must leave the passing ones out, since it makes the pages.
    if breadth.health.is_only_critical() {
        selection.filter = Some(match selection.filter.filter(|given| !given.trim().is_empty()) {
            Some(given) => format!("({given}) and Status == critical"),
            None => "Status == critical".into(),
        });
    }
    let name = selection.name.clone();
    let query = selection.into_query(namespace);
    let query = breadth.widen(query, Service::including_critical, Service::including_uninitialized);
    let nodes = nodes_for_people(remote, &read).await?;
    let reader = remote.reader(&read);
    let is_empty = Cell::new(false);
    let render = |page: query::Page| {
        if let Some(token) = &page.next_token {
            remark(&format!("more follow: --next-token {token:?}"));
        }
        is_empty.set(page.instances.is_empty());
        remote.render(&page.instances, || listing(&page.instances, &nodes))
    };
    remote.read(read, query, render).await?;
    if is_empty.get() && !remote.is_json() {
        remark(&why_empty(&reader, namespace, &name, breadth).await?);
    }
    Ok(())
}

/// A service that is wholly down must not just vanish from the list.
async fn remark_on_hidden(client: &Client, query: Services) -> Result<()> {
    let all = client.read(query.including_critical()).await?.value;
    let hidden = all.iter().filter(|service| service.passing == 0).count();
    if hidden > 0 {
        remark(&format!(
            "left out for having no passing instance: {hidden}; --health any shows them"
        ));
    }
    Ok(())
}

async fn why_empty(
    client: &Client,
    namespace: &str,
    name: &str,
    breadth: &Breadth,
) -> Result<String> {
    let all = Service::named(name).namespace(namespace).including_critical();
    let has_any = async |query: Service| {
        Ok::<_, anyhow::Error>(!client.read(query.per_page(1)).await?.value.instances.is_empty())
    };
    Ok(if !has_any(all.clone().including_uninitialized()).await? {
        format!(
            "there is no service {name:?} in namespace {namespace:?}; see `muster service list -n '*' --health any`"
        )
    } else if !has_any(all).await? {
        format!("initializers hold every instance of {name:?}; --include-uninitialized shows them")
    } else if !breadth.health.includes_critical()
        && !has_any(Service::named(name).namespace(namespace)).await?
    {
        format!("no instance of {name:?} is passing; --health any shows critical ones, and why")
    } else {
        format!("{name:?} has instances, but none is as asked")
    })
}
