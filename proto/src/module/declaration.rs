//! What one node is to have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Account, Container, Mode, Secret};

/// Each `Option` but a directory's owner is `None` for a node of an older contract.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Declaration {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identities: Option<Vec<ModuleAccount>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modules: Option<Vec<DeclaredModule>>,
    pub resources: Vec<Declared>,
}

/// What holds for a module as a whole.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeclaredModule {
    pub module: String,
    pub revision: u64,
    /// The index at which its assignment last changed, a restart included.
    pub assignment_index: u64,
    /// The index of its last restart, or 0.
    pub restart_index: u64,
    pub stopped: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_as: Option<Account>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, Secret>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub networks: Map<String, Value>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ModuleAccount {
    pub module: String,
    pub name: String,
    pub uid: u32,
    pub gid: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Declared {
    pub module: String,
    #[serde(flatten)]
    pub item: Item,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Item {
    Access(SharedFolder),
    Directory(OwnDirectory),
    Container(Box<Container<RunsAs>>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SharedFolder {
    pub id: String,
    pub path: String,
    pub mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<Vec<User>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnDirectory {
    pub id: String,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct User {
    /// The account's name.
    pub identity: String,
    pub uid: u32,
    pub r#use: Mode,
    pub from: Through,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Through {
    Container,
    ToolRunner,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "lowercase")]
pub enum RunsAs {
    Env { user_env: String, group_env: String, uid: u32, gid: u32 },
    Run { uid: u32, gid: u32 },
}
