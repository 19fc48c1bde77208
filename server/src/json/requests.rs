//! The bodies of writes. Unknown fields are refused, so that a misspelt `Port` cannot register
//! port 0, except where Nomad's own clients send more than muster keeps.

use std::collections::BTreeMap;

use muster_proto::message;
use muster_proto::v1::*;
use schemars::JsonSchema;
use serde::Deserialize;

use super::decode::{Number, Object, or_empty};
use super::registration::CheckBody;

pub(super) type Map = BTreeMap<String, String>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", default)]
pub(crate) struct NamespaceBody {
    // Since unknown fields pass here, one in lower case would be lost without a word.
    #[serde(alias = "name")]
    name: String,
    #[serde(alias = "description")]
    description: String,
    #[serde(alias = "meta", deserialize_with = "or_empty")]
    meta: Map,
}

impl From<NamespaceBody> for PutNamespaceRequest {
    fn from(NamespaceBody { name, description, meta }: NamespaceBody) -> Self {
        Self { name, description, meta }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct NodeBody {
    name: String,
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "SecretID")]
    secret: String,
    datacenter: String,
    #[serde(deserialize_with = "or_empty")]
    attributes: Map,
    #[serde(deserialize_with = "or_empty")]
    links: Map,
    session: String,
    contract: Number<32>,
    tool_runner: String,
    #[serde(deserialize_with = "or_empty")]
    accounts: BTreeMap<String, Number<32>>,
    report: Option<Object<HostReportBody>>,
    #[serde(deserialize_with = "or_empty")]
    checks: Vec<Object<CheckBody>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
struct HostReportBody {
    declaration_index: u64,
    problems: Vec<String>,
    warnings: Vec<String>,
    changes: Vec<String>,
    asked_folders: BTreeMap<String, String>,
}

impl From<NodeBody> for RegisterNodeRequest {
    fn from(body: NodeBody) -> Self {
        let NodeBody {
            name, id, secret, datacenter, attributes, links, session, tool_runner, ..
        } = body;
        let accounts = body.accounts.into_iter().map(|(name, uid)| (name, uid.0)).collect();
        let report = body.report.map(
            |Object(HostReportBody {
                 declaration_index,
                 problems,
                 warnings,
                 changes,
                 asked_folders,
             })| {
                message!(HostReport {
                    declaration_index,
                    problems,
                    warnings,
                    changes,
                    asked_folders
                })
            },
        );
        let contract = body.contract.0;
        Self {
            name,
            id,
            secret,
            datacenter,
            attributes,
            links,
            session,
            contract,
            tool_runner,
            accounts,
            report,
            checks: body.checks.into_iter().map(Into::into).collect(),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct IdentityBody {
    #[serde(deserialize_with = "or_empty")]
    pool: String,
    #[serde(rename = "UID")]
    uid: Option<Number<32>>,
    force: bool,
}

impl IdentityBody {
    pub(crate) fn named(self, name: String) -> EnsureIdentityRequest {
        EnsureIdentityRequest {
            name,
            pool: self.pool,
            uid: self.uid.map(|uid| uid.0),
            force: self.force,
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct PoolBody {
    ranges: Vec<Object<RangeBody>>,
    prefix: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
struct RangeBody {
    low: Number<32>,
    high: Number<32>,
}

impl PoolBody {
    pub(crate) fn named(self, name: String) -> PutPoolRequest {
        let ranges =
            self.ranges.iter().map(|Object(range)| Range::new(range.low.0, range.high.0)).collect();
        PutPoolRequest { name, ranges, prefix: self.prefix, extend: false }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields, default)]
pub(crate) struct ResumeBody {
    next: Number<32>,
}

impl ResumeBody {
    pub(crate) fn named(self, name: String) -> ResumePoolRequest {
        ResumePoolRequest { name, next: self.next.0 }
    }
}

/// `Enable` is required, or an empty body would end a drain.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(crate) struct DrainBody {
    pub(crate) enable: bool,
    #[serde(default)]
    pub(crate) reason: String,
}
