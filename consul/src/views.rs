//! Nodes, instances and checks as Consul shows them.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_proto::v1::{CheckStatus, HealthCheck, Instance, Node, NodeStatus};
use muster_proto::{NODE_ADDRESS, NODE_ALIVE_CHECK, NODE_META, message};
use serde::Serialize;
use serde_json::{Value, json};

/// Consul has no instance without a node, so such an instance is shown on a node of this name.
pub const NODELESS: &str = "_muster";
pub const NODE_MAINTENANCE: &str = "_node_maintenance";
/// The id of the service follows it.
pub const SERVICE_MAINTENANCE: &str = "_service_maintenance:";
/// The release of Consul whose answers muster's are tested against.
const CONSUL_VERSION: &str = "1.7.3";

type Map = BTreeMap<String, String>;

pub(crate) fn is_reserved_check(id: &str) -> bool {
    id == NODE_ALIVE_CHECK || id == NODE_MAINTENANCE || id.starts_with(SERVICE_MAINTENANCE)
}

/// The check that shows the maintenance of a service or, without one, of the node.
pub fn maintenance_check(service_id: Option<&str>, reason: &str) -> HealthCheck {
    let (id, name) = match service_id {
        Some(id) => (format!("{SERVICE_MAINTENANCE}{id}"), "Service Maintenance Mode"),
        None => (NODE_MAINTENANCE.to_owned(), "Node Maintenance Mode"),
    };
    message!(HealthCheck {
        id,
        name: name.into(),
        kind: "maintenance".into(),
        status: CheckStatus::Critical.into(),
        notes: reason.into(),
    })
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct NodeView {
    #[serde(rename = "ID")]
    pub(crate) id: String,
    pub(crate) node: String,
    pub(crate) address: String,
    pub(crate) datacenter: String,
    pub(crate) tagged_addresses: Option<()>,
    pub(crate) meta: Map,
    pub(crate) create_index: u64,
    pub(crate) modify_index: u64,
}

impl NodeView {
    pub(crate) fn new(node: &Node) -> Self {
        let attributes = node.attributes.iter();
        let meta = attributes
            .filter_map(|(key, value)| Some((key.strip_prefix(NODE_META)?.into(), value.clone())));
        Self {
            id: node.id.clone(),
            node: node.name.clone(),
            address: node.attributes.get(NODE_ADDRESS).cloned().unwrap_or_default(),
            datacenter: node.datacenter.clone(),
            tagged_addresses: None,
            meta: meta.collect(),
            create_index: node.create_index,
            modify_index: node.modify_index,
        }
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Weights {
    pub(crate) passing: u32,
    pub(crate) warning: u32,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ServiceView {
    #[serde(rename = "ID")]
    pub id: String,
    pub service: String,
    pub(crate) tags: Vec<String>,
    pub(crate) address: String,
    pub(crate) meta: Map,
    pub(crate) port: u32,
    pub(crate) weights: Weights,
    pub(crate) enable_tag_override: bool,
    pub(crate) create_index: u64,
    pub(crate) modify_index: u64,
}

impl ServiceView {
    pub fn new(instance: Instance) -> Self {
        let passing = instance.weight();
        let consul = instance.consul.as_ref();
        let has_own_address = consul.is_none_or(|own| own.has_own_address);
        Self {
            id: instance.consul_id().to_owned(),
            weights: Weights { passing, warning: consul.map_or(passing, |own| own.warning_weight) },
            enable_tag_override: consul.is_some_and(|own| own.enable_tag_override),
            service: instance.service_name,
            tags: instance.tags,
            address: if has_own_address { instance.address } else { String::new() },
            meta: instance.meta,
            port: instance.port,
            create_index: instance.create_index,
            modify_index: instance.modify_index,
        }
    }
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CheckView {
    pub(crate) node: String,
    #[serde(rename = "CheckID")]
    pub id: String,
    pub(crate) name: String,
    pub(crate) status: &'static str,
    pub(crate) notes: String,
    pub(crate) output: String,
    #[serde(rename = "ServiceID")]
    pub(crate) service_id: String,
    pub(crate) service_name: String,
    pub(crate) service_tags: Vec<String>,
    #[serde(rename = "Type")]
    pub(crate) kind: String,
}

impl CheckView {
    pub fn new(check: HealthCheck, node: &str, service: Option<&ServiceView>) -> Self {
        Self {
            node: node.to_owned(),
            status: check.status().name(),
            id: check.id,
            name: check.name,
            notes: check.notes,
            output: check.output,
            service_id: service.map(|own| own.id.clone()).unwrap_or_default(),
            service_name: service.map(|own| own.service.clone()).unwrap_or_default(),
            service_tags: service.map(|own| own.tags.clone()).unwrap_or_default(),
            kind: if check.kind == "command" { "script".into() } else { check.kind },
        }
    }
}

/// A node with its own checks, among them those that stand for its status and its drain.
pub(crate) struct Host {
    pub(crate) view: NodeView,
    pub(crate) checks: Vec<CheckView>,
}

impl Host {
    pub(crate) fn new(node: &Node) -> Self {
        let mut checks = Vec::new();
        if !node.is_external {
            let mut heartbeat = match node.status() {
                NodeStatus::Ready => HealthCheck::new(
                    NODE_ALIVE_CHECK,
                    CheckStatus::Passing,
                    "Agent alive and reachable",
                ),
                _ => HealthCheck::new(
                    NODE_ALIVE_CHECK,
                    CheckStatus::Critical,
                    "Agent not live or unreachable",
                ),
            };
            heartbeat.name = "Serf Health Status".into();
            checks.push(heartbeat);
        }
        checks.extend(node.checks.iter().cloned());
        if node.drained {
            add_unless_present(&mut checks, maintenance_check(None, &node.drain_reason));
        }
        let checks = checks.into_iter().map(|check| CheckView::new(check, &node.name, None));
        Self { view: NodeView::new(node), checks: checks.collect() }
    }

    /// Stands for the node that `instance` lacks.
    fn standing_in(instance: &Instance) -> Self {
        let node =
            message!(Node { name: NODELESS.into(), datacenter: instance.datacenter.clone() });
        Self { view: NodeView::new(&node), checks: Vec::new() }
    }
}

fn add_unless_present(checks: &mut Vec<HealthCheck>, check: HealthCheck) {
    if checks.iter().all(|own| own.id != check.id) {
        checks.push(check);
    }
}

/// An instance with its node and its checks.
#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) host: Arc<Host>,
    /// The node's, unless the node is hidden or has none. Clients dial it if the service has none.
    pub(crate) address: String,
    pub(crate) datacenter: String,
    pub(crate) service: ServiceView,
    pub(crate) checks: Vec<CheckView>,
}

impl Entry {
    pub(crate) fn new(mut instance: Instance, host: Option<&Arc<Host>>) -> Self {
        let host = host.cloned().unwrap_or_else(|| Arc::new(Host::standing_in(&instance)));
        let address =
            [&host.view.address, &instance.address].into_iter().find(|own| !own.is_empty());
        let address = address.cloned().unwrap_or_default();
        let datacenter = std::mem::take(&mut instance.datacenter);
        let checks = own_checks(&mut instance);
        let service = ServiceView::new(instance);
        let view = |check| CheckView::new(check, &host.view.node, Some(&service));
        let checks = checks.into_iter().map(view).collect();
        Self { host, address, datacenter, service, checks }
    }

    pub(crate) fn all_checks(&self) -> impl Iterator<Item = &CheckView> {
        self.host.checks.iter().chain(&self.checks)
    }
}

/// Consul's clients go by checks alone, so whatever else decides an instance's health becomes a check.
fn own_checks(instance: &mut Instance) -> Vec<HealthCheck> {
    let id = instance.consul_id().to_owned();
    let unexplained =
        [(CheckStatus::Critical, &instance.failure), (CheckStatus::Warning, &instance.warning)]
            .into_iter()
            .find(|(status, cause)| !cause.is_empty() && !instance.has_check_that_is(*status));
    // Some clients learn of an instance only through a check, which muster's own API does not ask for.
    let is_bare = instance.consul.is_none() && instance.checks.is_empty();
    let reported = unexplained.map(|(status, cause)| (status, cause.clone()));
    let reported = reported.or(is_bare.then(|| (CheckStatus::Passing, String::new())));
    let mut checks = std::mem::take(&mut instance.checks);
    if let Some((status, output)) = reported {
        let mut check = HealthCheck::new(format!("_status:{id}"), status, output);
        check.name = "Reported Status".into();
        checks.push(check);
    }
    if instance.drained {
        add_unless_present(&mut checks, maintenance_check(Some(&id), &instance.drain_reason));
    }
    checks
}

/// A server or an agent, as `agent/members` lists it.
pub struct MemberView<'a> {
    pub name: &'a str,
    pub address: &'a str,
    pub port: u16,
    pub datacenter: &'a str,
    pub is_server: bool,
    pub is_alive: bool,
}

impl MemberView<'_> {
    pub fn to_json(&self) -> Value {
        // These are the numbers of Serf's statuses and protocol.
        let status = if self.is_alive { 1 } else { 4 };
        let role = if self.is_server { "consul" } else { "node" };
        json!({
            "Name": self.name,
            "Addr": self.address,
            "Port": self.port,
            "Tags": {"role": role, "dc": self.datacenter, "build": "muster", "vsn": "2"},
            "Status": status,
        })
    }
}

/// The answer of `agent/self`.
pub struct Identity<'a> {
    pub member: MemberView<'a>,
    pub node_id: &'a str,
    pub meta: &'a Map,
}

impl Identity<'_> {
    pub fn to_json(&self) -> Value {
        json!({
            "Config": {
                "Datacenter": self.member.datacenter,
                "NodeName": self.member.name,
                "NodeID": self.node_id,
                "Server": self.member.is_server,
                "Version": CONSUL_VERSION,
                "Revision": concat!("muster-", env!("CARGO_PKG_VERSION")),
            },
            "DebugConfig": {},
            "Member": self.member.to_json(),
            "Meta": self.meta,
        })
    }
}
