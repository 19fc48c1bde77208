//! The bodies that only servers read: the catalog's writes, and questions about rights.

use std::collections::BTreeMap;

use muster_proto::limits::OUTPUT_BYTES;
use muster_proto::v1::{CheckStatus, HealthCheck, Instance};
use muster_proto::{Error, few_lines};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::definitions::{NO_ENTERPRISE, ONE_ADDRESS, ServiceDefinition, label, meta};
use crate::fields::{Fields, parse_body};
use crate::request::invalid;

const RIGHTS_ASKED: usize = 4096;
/// Clients repeat the request's token here. As in Consul, only the request's counts.
const REPEATED_TOKEN: [&str; 1] = ["WriteRequest"];
const INDEXES: [&str; 2] = ["CreateIndex", "ModifyIndex"];

pub struct CatalogRegistration {
    pub node_id: String,
    pub node: String,
    pub address: String,
    pub datacenter: String,
    pub node_meta: BTreeMap<String, String>,
    pub skips_node_update: bool,
    /// Its id has yet to get the node's.
    pub service: Option<Instance>,
    /// Each with the id of its service, which is empty for a check of the node.
    pub checks: Vec<(String, HealthCheck)>,
}

pub struct CatalogDeregistration {
    pub node: String,
    pub datacenter: String,
    pub service_id: String,
    pub check_id: String,
}

impl CatalogRegistration {
    pub fn of_body(body: &[u8]) -> Result<Self, Error> {
        let mut fields = Fields::of_body(body)?;
        fields.refuse(&["Namespace", "Partition", "PeerName", "Locality"], NO_ENTERPRISE)?;
        fields.skip(&REPEATED_TOKEN);
        let address = fields.text("Address")?;
        // Tools repeat the one address under the tags that Consul itself would give it.
        if fields.map("TaggedAddresses")?.values().any(|tagged| *tagged != address) {
            return Err(fields.refusal("TaggedAddresses", ONE_ADDRESS));
        }
        let service = fields.objects("Service")?.pop().map(|mut service| {
            service.skip(&INDEXES);
            service.skip(&["ContentHash", "Datacenter"]);
            let definition = ServiceDefinition::read(&mut service, "Service")?;
            service.finish().map(|()| definition.instance(""))
        });
        let mut checks = fields.objects("Check")?;
        checks.extend(fields.objects("Checks")?);
        let node = fields.required("Node")?;
        let registration = Self {
            node_id: fields.text("ID")?,
            address,
            datacenter: fields.text("Datacenter")?,
            node_meta: meta(&mut fields, "NodeMeta")?,
            skips_node_update: fields.flag("SkipNodeUpdate")?,
            service: service.transpose()?,
            checks: checks.into_iter().map(|own| check(own, &node)).collect::<Result<_, _>>()?,
            node,
        };
        if registration.address.is_empty() && !registration.skips_node_update {
            return Err(fields.refusal("Address", "is required"));
        }
        fields.finish().map(|()| registration)
    }
}

fn check(mut fields: Fields, node: &str) -> Result<(String, HealthCheck), Error> {
    fields.skip(&INDEXES);
    fields.skip(&["ServiceName", "ServiceTags"]);
    fields.refuse(&["Namespace", "Partition", "PeerName"], NO_ENTERPRISE)?;
    let cause =
        "nothing runs the checks of a node without an agent; register the service with an agent";
    fields.refuse(&["Definition", "Interval", "Timeout", "ExposedPort"], cause)?;
    if fields.given("Node")?.is_some_and(|own| own != node) {
        return Err(fields.refusal("Node", "is not the node that is registered"));
    }
    let name = label(&mut fields, "Name")?;
    let id =
        Some(label(&mut fields, "CheckID")?).filter(|id| !id.is_empty()).unwrap_or(name.clone());
    let status = fields.status("Status")?.unwrap_or(CheckStatus::Critical);
    let mut check = HealthCheck::new(id, status, few_lines(&fields.text("Output")?, OUTPUT_BYTES));
    check.name = name;
    check.kind = fields.text("Type")?;
    check.notes = few_lines(&fields.text("Notes")?, OUTPUT_BYTES);
    let service_id = fields.text("ServiceID")?;
    fields.finish().map(|()| (service_id, check))
}

impl CatalogDeregistration {
    pub fn of_body(body: &[u8]) -> Result<Self, Error> {
        let mut fields = Fields::of_body(body)?;
        fields.refuse(&["Namespace", "Partition", "PeerName"], NO_ENTERPRISE)?;
        fields.skip(&REPEATED_TOKEN);
        // Go's client sends this, and Consul has never looked at it.
        fields.skip(&["Address"]);
        let request = Self {
            node: fields.required("Node")?,
            datacenter: fields.text("Datacenter")?,
            service_id: fields.text("ServiceID")?,
            check_id: fields.text("CheckID")?,
        };
        fields.finish().map(|()| request)
    }
}

/// One question of `internal/acl/authorize`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct RightAsked {
    /// `service`, `node` or `agent`.
    pub resource: String,
    /// The service's name.
    #[serde(default)]
    pub segment: String,
    /// The service's, if that is not `default`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// `read` or `write`.
    pub access: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct RightGiven {
    #[serde(flatten)]
    pub asked: RightAsked,
    pub allow: bool,
    /// False if the server runs without access control.
    pub checked: bool,
}

impl RightAsked {
    pub fn new(resource: &str, segment: &str, access: &str) -> Self {
        Self {
            resource: resource.into(),
            segment: segment.into(),
            namespace: String::new(),
            access: access.into(),
        }
    }

    pub fn all_in(body: &[u8]) -> Result<Vec<Self>, Error> {
        match parse_body(body)? {
            Value::Array(all) if all.len() <= RIGHTS_ASKED => {
                serde_json::from_value(all.into()).map_err(|error| invalid("the body", error))
            }
            _ => Err(invalid("the body", format_args!("must be a list of at most {RIGHTS_ASKED}"))),
        }
    }
}
