//! What a module is, and how one node places it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub module: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Tools>,
    pub accesses: Vec<Access>,
    pub resources: Vec<Resource>,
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
    Container(Container<Telling>),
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
}

impl Manifest {
    pub fn containers(&self) -> impl Iterator<Item = &Container<Telling>> {
        self.resources.iter().filter_map(|resource| match resource {
            Resource::Container(container) => Some(container),
            Resource::Directory { .. } => None,
        })
    }

    pub fn declares_identity(&self) -> bool {
        self.containers().any(|container| container.identity.is_some())
    }
}

impl Command {
    pub(super) fn words(&self) -> &[String] {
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
