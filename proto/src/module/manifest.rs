//! What a module is, and how one node places it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Extras, Volume};
use crate::Quoted;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub module: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Tools>,
    pub accesses: Vec<Access>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, Secret>,
    /// These go to Compose as they are.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub networks: Map<String, Value>,
    pub resources: Vec<Resource>,
}

/// A file on the host, whose contents the cluster never sees.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub file: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tools {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs_as: Option<String>,
}

/// A shared folder of the operator's. Without a path, each assignment must place it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Access {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Read,
    ReadWrite,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Resource {
    Directory {
        id: String,
        #[serde(flatten)]
        place: Place,
    },
    Container(Box<Container<Telling>>),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

/// A manifest's and a declaration's differ in the form of `identity`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Container<I> {
    pub id: String,
    pub image: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Command>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<I>,
    #[serde(flatten)]
    pub extras: Extras,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Command {
    Line(String),
    Words(Vec<String>),
}

/// How an image is told its user: `run` with no group, or `env:NAME` for both.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Telling {
    pub user: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub places: BTreeMap<String, Place>,
    /// None has an owner.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub accesses: BTreeMap<String, Place>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub containers: BTreeMap<String, Overrides>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
    /// An [`Account`] that stands in for the module's identity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_as: Option<String>,
}

/// How one container differs on one node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    /// These are added to the manifest's, and win.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// These replace all of the manifest's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<Vec<String>>,
}

/// The numbers of an account that a host has already, written `UID:GID`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

impl std::str::FromStr for Account {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |part: &str| part.parse().ok().filter(|number| (1..u32::MAX).contains(number));
        let numbers = text.split_once(':').and_then(|(uid, gid)| number(uid).zip(number(gid)));
        numbers.map(|(uid, gid)| Self { uid, gid }).ok_or_else(|| {
            format!("{} must be UID:GID with two numbers above 0, such as 1000:100", Quoted(text))
        })
    }
}

impl std::fmt::Display for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.uid, self.gid)
    }
}

impl Settings {
    /// Whether it has a key that release 0.1.0 lacks.
    pub fn needs_version_0_2(&self) -> bool {
        self.needs_compose_contract() || !self.containers.is_empty()
    }

    /// The servers apply the overrides of containers, so those work with any agent.
    pub fn needs_compose_contract(&self) -> bool {
        self.stopped || self.run_as.is_some()
    }
}

impl Manifest {
    pub fn containers(&self) -> impl Iterator<Item = &Container<Telling>> {
        self.resources.iter().filter_map(|resource| match resource {
            Resource::Container(container) => Some(&**container),
            Resource::Directory { .. } => None,
        })
    }

    pub fn declares_identity(&self) -> bool {
        self.containers().any(|container| container.identity.is_some())
    }

    pub fn container(&self, id: &str) -> Option<&Container<Telling>> {
        self.containers().find(|container| container.id == id)
    }

    /// Whether it has a key or an option that release 0.1.0 lacks.
    pub fn needs_compose_contract(&self) -> bool {
        let is_new = |container: &Container<Telling>| {
            let mut volumes = container.volumes.iter().filter_map(|text| Volume::parse(text));
            container.extras != Extras::default()
                || volumes.any(|volume| !matches!(volume.option, None | Some("ro" | "rw")))
        };
        !self.secrets.is_empty() || !self.networks.is_empty() || self.containers().any(is_new)
    }
}

impl<I> Container<I> {
    /// Each word or line of its command and its entrypoint, with the key.
    pub(super) fn commands(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let both = [("command", &self.command), ("entrypoint", &self.extras.entrypoint)];
        both.into_iter().flat_map(|(key, command)| {
            command.iter().flat_map(Command::words).map(move |text| (key, text))
        })
    }
}

impl Command {
    fn words(&self) -> &[String] {
        match self {
            Self::Line(line) => std::slice::from_ref(line),
            Self::Words(words) => words,
        }
    }

    pub fn map(&self, change: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Line(line) => Self::Line(change(line)),
            Self::Words(words) => Self::Words(words.iter().map(|word| change(word)).collect()),
        }
    }
}

impl Telling {
    /// The variables of the user and of the group, unless the container is to be run as them.
    pub fn variables(&self) -> Option<(&str, &str)> {
        Some((self.user.strip_prefix("env:")?, self.group.as_ref()?.strip_prefix("env:")?))
    }
}
