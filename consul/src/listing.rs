//! The reads of the catalog and of health: which rows each keeps, and how it spells them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use muster_filter::{Filter, MayGoOn, Row};
use muster_proto::Error;
use muster_proto::v1::{CheckStatus, Instance, Node, RelayResponse, ServiceSummary};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::reply::Reply;
use crate::request::{Request, invalid};
use crate::views::{CheckView, Entry, Host, NodeView, ServiceView};

const MAX_CONDITIONS: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub enum Table {
    Services,
    Nodes,
    /// `catalog/service/NAME`
    Instances(String),
    /// `health/service/NAME`
    Health(String),
    Node(String),
    NodeServices(String),
    ChecksOfService(String),
    ChecksOfNode(String),
    /// `None` means any status.
    ChecksIn(Option<CheckStatus>),
}

/// An encoded answer.
#[derive(Clone)]
pub struct Listing {
    pub reply: RelayResponse,
    /// While this stays the same, a watcher has nothing to learn.
    pub digest: u64,
}

impl Listing {
    /// A change to `unseen` is news to a watcher too, though the reply does not show it.
    pub(crate) fn new(reply: RelayResponse, unseen: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (&reply.body, unseen).hash(&mut hasher);
        Self { reply, digest: hasher.finish() }
    }
}

/// Each table has a filter on its own kind of row.
enum Rows {
    Services(Option<Filter<CatalogRow>>),
    Nodes(Option<Filter<NodeView>>),
    Instances(Option<Filter<CatalogRow>>),
    Health(Option<Filter<HealthRow>>),
    OfNode { filter: Option<Filter<ServiceView>>, is_list: bool },
    Checks { filter: Option<Filter<CheckView>>, status: Option<CheckStatus>, has_nodes: bool },
}

/// What one read keeps of the nodes and instances that it is given.
pub struct Selection {
    rows: Rows,
    filter_cost: Option<usize>,
    datacenter: Option<String>,
    node_meta: Vec<(String, String)>,
    tags: Vec<String>,
    only_passing: bool,
    is_pretty: bool,
}

impl Selection {
    pub fn new(
        table: &Table,
        request: &Request,
        datacenter: Option<String>,
    ) -> Result<Self, Error> {
        fn parse<R: Row>(text: &str, cost: &mut Option<usize>) -> Result<Option<Filter<R>>, Error> {
            let filter = Filter::parse_if_given(text)?;
            *cost = filter.as_ref().map(Filter::cost);
            Ok(filter)
        }
        let text = request.text("filter");
        let mut filter_cost = None;
        let cost = &mut filter_cost;
        let mut checks = |status, has_nodes| {
            Ok::<_, Error>(Rows::Checks { filter: parse(text, cost)?, status, has_nodes })
        };
        let rows = match table {
            Table::ChecksOfService(_) => checks(None, false)?,
            Table::ChecksOfNode(_) => checks(None, true)?,
            Table::ChecksIn(status) => checks(*status, true)?,
            Table::Services => Rows::Services(parse(text, cost)?),
            Table::Nodes => Rows::Nodes(parse(text, cost)?),
            Table::Instances(_) => Rows::Instances(parse(text, cost)?),
            Table::Health(_) => Rows::Health(parse(text, cost)?),
            Table::Node(_) => Rows::OfNode { filter: parse(text, cost)?, is_list: false },
            Table::NodeServices(_) => Rows::OfNode { filter: parse(text, cost)?, is_list: true },
        };
        let repeated = |name| match request.all(name).collect::<Vec<_>>() {
            all if all.len() <= MAX_CONDITIONS => Ok(all.into_iter()),
            _ => Err(invalid(name, format_args!("the limit is {MAX_CONDITIONS}"))),
        };
        let pair = |text: &str| {
            let (key, value) = text.split_once(':').unwrap_or((text, ""));
            (key.to_owned(), value.to_owned())
        };
        let takes_tags = matches!(rows, Rows::Instances(_) | Rows::Health(_));
        Ok(Self {
            filter_cost,
            datacenter,
            node_meta: repeated("node-meta")?.map(pair).collect(),
            tags: repeated("tag")?.filter(|_| takes_tags).map(str::to_owned).collect(),
            only_passing: matches!(rows, Rows::Health(_)) && request.flag("passing")?,
            is_pretty: request.has("pretty"),
            rows,
        })
    }

    /// Whether the list of services can be made from their summaries, without a look at any instance.
    pub fn takes_summaries(&self) -> bool {
        matches!(self.rows, Rows::Services(None))
            && self.datacenter.is_none()
            && self.node_meta.is_empty()
    }

    /// About how many times the work of reading a row it takes to test one.
    pub fn cost(&self) -> usize {
        self.filter_cost.unwrap_or(1)
    }

    pub fn of_summaries(&self, services: &[ServiceSummary]) -> Listing {
        let tags: BTreeMap<_, _> = services.iter().map(|own| (&own.name, &own.tags)).collect();
        let counts: Vec<u32> = services.iter().map(|own| own.passing + own.critical).collect();
        self.encode(&tags, counts)
    }

    /// `nodes` hold those of the `instances`. The result means nothing once `may_go_on` has said no.
    pub fn list(
        &self,
        nodes: &[Arc<Node>],
        instances: Vec<Instance>,
        may_go_on: MayGoOn,
    ) -> Listing {
        let hosts: BTreeMap<&str, Arc<Host>> =
            nodes.iter().map(|node| (&*node.id, Arc::new(Host::new(node)))).collect();
        let entry = |instance: Instance| {
            let host = hosts.get(&*instance.node_id);
            Entry::new(instance, host)
        };
        let mut entries: Vec<_> =
            instances.into_iter().map(entry).filter(|own| self.keeps(own)).collect();
        entries.sort_by(|a, b| {
            (&a.host.view.node, &a.service.id).cmp(&(&b.host.view.node, &b.service.id))
        });
        let mut hosts: Vec<_> =
            hosts.into_values().filter(|host| self.is_there(&host.view.datacenter, host)).collect();
        hosts.sort_by(|a, b| a.view.node.cmp(&b.view.node));

        let entries = entries.into_iter();
        match &self.rows {
            Rows::Services(filter) => {
                self.services(&kept(entries.map(CatalogRow), filter, may_go_on))
            }
            Rows::Instances(filter) => {
                self.encode(&kept(entries.map(CatalogRow), filter, may_go_on), ())
            }
            Rows::Health(filter) => {
                self.encode(&kept(entries.map(HealthRow), filter, may_go_on), ())
            }
            Rows::Nodes(filter) => self
                .encode(&kept(hosts.iter().map(|host| host.view.clone()), filter, may_go_on), ()),
            Rows::OfNode { filter, is_list } => {
                let services = kept(entries.map(|entry| entry.service), filter, may_go_on);
                let by_id: BTreeMap<_, _> = services.iter().map(|own| (&own.id, own)).collect();
                let services = if *is_list { json!(services) } else { json!(by_id) };
                let answer =
                    hosts.first().map(|host| json!({"Node": host.view, "Services": services}));
                self.encode(&answer, ())
            }
            Rows::Checks { filter, status, has_nodes } => {
                let of_nodes =
                    hosts.iter().filter(|_| *has_nodes).flat_map(|host| host.checks.clone());
                let all = of_nodes.chain(entries.flat_map(|entry| entry.checks));
                let all =
                    all.filter(|check| status.is_none_or(|status| status.name() == check.status));
                let mut checks = kept(all, filter, may_go_on);
                checks.sort_by(|a, b| a.node.cmp(&b.node));
                self.encode(&checks, ())
            }
        }
    }

    fn keeps(&self, entry: &Entry) -> bool {
        let has_tag =
            |tag: &String| entry.service.tags.iter().any(|own| own.eq_ignore_ascii_case(tag));
        let passes = || entry.all_checks().all(|check| check.status == CheckStatus::Passing.name());
        self.is_there(&entry.datacenter, &entry.host)
            && self.tags.iter().all(has_tag)
            && (!self.only_passing || passes())
    }

    /// What names no datacenter is in all of them.
    fn is_there(&self, datacenter: &str, host: &Host) -> bool {
        self.datacenter.as_ref().is_none_or(|asked| datacenter.is_empty() || datacenter == asked)
            && self.node_meta.iter().all(|(key, value)| host.view.meta.get(key) == Some(value))
    }

    fn services(&self, rows: &[CatalogRow]) -> Listing {
        let mut tags = BTreeMap::<_, BTreeSet<_>>::new();
        for CatalogRow(Entry { service, .. }) in rows {
            tags.entry(&service.service).or_default().extend(&service.tags);
        }
        self.encode(&tags, rows.len())
    }

    /// Clients watch the list of services to learn of new instances too. So its digest covers their
    /// number as `unseen`.
    fn encode(&self, answer: &impl Serialize, unseen: impl Hash) -> Listing {
        Listing::new(Reply::json(answer, self.is_pretty), unseen)
    }
}

fn kept<R: Row>(
    rows: impl Iterator<Item = R>,
    filter: &Option<Filter<R>>,
    may_go_on: MayGoOn,
) -> Vec<R> {
    rows.filter(|row| filter.as_ref().is_none_or(|filter| filter.matches(row, may_go_on))).collect()
}

/// An entry as `catalog/service` spells it.
#[derive(Clone)]
pub(crate) struct CatalogRow(pub(crate) Entry);

impl Serialize for CatalogRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Entry { host, address, datacenter, service, .. } = &self.0;
        let mut row = serializer.serialize_struct("CatalogRow", 17)?;
        row.serialize_field("ID", &host.view.id)?;
        row.serialize_field("Node", &host.view.node)?;
        row.serialize_field("Address", address)?;
        row.serialize_field("Datacenter", datacenter)?;
        row.serialize_field("TaggedAddresses", &host.view.tagged_addresses)?;
        row.serialize_field("NodeMeta", &host.view.meta)?;
        row.serialize_field("ServiceKind", "")?;
        row.serialize_field("ServiceID", &service.id)?;
        row.serialize_field("ServiceName", &service.service)?;
        row.serialize_field("ServiceTags", &service.tags)?;
        row.serialize_field("ServiceAddress", &service.address)?;
        row.serialize_field("ServiceWeights", &service.weights)?;
        row.serialize_field("ServiceMeta", &service.meta)?;
        row.serialize_field("ServicePort", &service.port)?;
        row.serialize_field("ServiceEnableTagOverride", &service.enable_tag_override)?;
        row.serialize_field("CreateIndex", &service.create_index)?;
        row.serialize_field("ModifyIndex", &service.modify_index)?;
        row.end()
    }
}

/// An entry as `health/service` spells it.
#[derive(Clone)]
pub(crate) struct HealthRow(pub(crate) Entry);

impl Serialize for HealthRow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Entry { host, address, datacenter, service, .. } = &self.0;
        let node = NodeView {
            address: address.clone(),
            datacenter: datacenter.clone(),
            ..host.view.clone()
        };
        let mut row = serializer.serialize_struct("HealthRow", 3)?;
        row.serialize_field("Node", &node)?;
        row.serialize_field("Service", service)?;
        row.serialize_field("Checks", &self.0.all_checks().collect::<Vec<_>>())?;
        row.end()
    }
}
