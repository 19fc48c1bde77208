//! The keys of a container that came with contract 6, in the one spelling in which they are stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Command, ServiceCheck};

/// muster acts on the keys that have a field. The others go to Compose as they are.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entrypoint: Option<Command>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub env_file: Vec<EnvFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<SecretUse>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub depends_on: BTreeMap<String, Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_mode: Option<String>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub networks: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<Service>,
    #[serde(flatten)]
    pub passed_on: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EnvFile {
    pub path: String,
    /// It is required unless this says otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SecretUse {
    /// The name of one of the manifest's secrets.
    pub source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
}

/// It has the fields of a `[[service]]` in the agent's configuration.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub address: String,
    pub port: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u16>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub meta: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub check: Vec<ServiceCheck>,
}

impl Extras {
    /// The container of the same module whose network this one shares.
    pub fn network_owner(&self) -> Option<&str> {
        self.network_mode.as_ref()?.strip_prefix("service:")
    }

    /// The files of the host that it names itself, each with its key.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let checks = self.services.iter().flat_map(|service| &service.check);
        let authorities = checks.filter_map(|check| Some(("ca_file", check.ca_file.as_ref()?)));
        self.env_file.iter().map(|file| ("env_file", &file.path)).chain(authorities)
    }
}

impl SecretUse {
    pub fn path_in_container(&self) -> String {
        match self.target.as_ref().unwrap_or(&self.source) {
            path if path.starts_with('/') => path.clone(),
            name => format!("/run/secrets/{name}"),
        }
    }
}

impl Service {
    /// The instance, without the fields that come from the node.
    pub fn instance(&self, module: &str) -> crate::v1::Instance {
        crate::v1::Instance {
            service_name: self.name.clone(),
            id: self.id.clone(),
            namespace: crate::namespace_or_default(&self.namespace).to_owned(),
            job_id: module.into(),
            address: self.address.clone(),
            port: self.port.into(),
            weight: Some(self.weight.map_or(1, Into::into)),
            tags: self.tags.clone(),
            meta: self.meta.clone(),
            ..Default::default()
        }
    }
}
