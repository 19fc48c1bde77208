//! Instances as the targets of Prometheus's `http_sd_configs`.

use std::collections::BTreeMap;

use muster_fsm::Inventory;
use muster_proto::v1::Instance;
use schemars::JsonSchema;
use serde::Serialize;

use super::to_json::ToJson;

pub(crate) struct Targets(pub(crate) Inventory);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TargetGroup")]
struct Group {
    targets: [String; 1],
    labels: BTreeMap<String, String>,
}

/// One label name with any other character fails Prometheus's whole refresh.
fn label_name(text: &str) -> String {
    format!("__meta_muster_{}", text.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

impl Targets {
    fn group(&self, row: &Instance) -> Group {
        let host = if row.address.contains(':') {
            format!("[{}]", row.address)
        } else {
            row.address.clone()
        };
        let facts = [
            ("service", row.service_name.clone()),
            ("namespace", row.namespace.clone()),
            ("id", row.id.clone()),
            ("datacenter", row.datacenter.clone()),
            ("node", self.0.node_names.get(&row.node_id).cloned().unwrap_or_default()),
            ("node_id", row.node_id.clone()),
            // With a comma at both ends, so that a pattern need not care where a tag stands.
            ("tags", format!(",{},", row.tags.join(","))),
            ("health", row.status().name().to_owned()),
        ];
        let meta =
            row.meta.iter().map(|(key, value)| (label_name(&format!("meta_{key}")), value.clone()));
        let labels =
            facts.into_iter().map(|(name, value)| (label_name(name), value)).chain(meta).collect();
        Group {
            targets: [if row.port == 0 { host } else { format!("{host}:{}", row.port) }],
            labels,
        }
    }
}

impl ToJson for Targets {
    fn to_json(&self) -> impl Serialize + JsonSchema {
        Groups(self)
    }
}

/// Builds one group at a time, since each takes several times the memory of its text.
#[derive(JsonSchema)]
#[schemars(inline, with = "Vec<Group>")]
struct Groups<'a>(&'a Targets);

impl Serialize for Groups<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let reachable = self.0.0.instances.iter().filter(|row| !row.address.is_empty());
        serializer.collect_seq(reachable.map(|row| self.0.group(row)))
    }
}
