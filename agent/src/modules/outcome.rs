//! What a pass of the reconciler has made of each module.

use std::collections::BTreeMap;

use muster_proto::module::{DeclaredModule, Service};
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq)]
pub(crate) struct Outcome {
    /// The index at which the declaration last changed.
    pub(crate) index: u64,
    /// A cluster at version 0.1.0 takes none.
    pub(crate) takes_reports: bool,
    pub(crate) modules: Vec<Kept>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Kept {
    pub(crate) declared: DeclaredModule,
    /// Why the host does not have what is declared.
    pub(crate) obstacle: Option<String>,
    /// The change that a later pass is making to the module.
    pub(crate) work: Option<String>,
    /// What was last started, since that runs on while a newer revision is held up. Before the first
    /// start it is what is declared.
    pub(crate) deployment: Deployment,
    pub(crate) is_started: bool,
}

/// It is stored beside the module's Compose file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Deployment {
    pub(crate) revision: u64,
    pub(crate) containers: Vec<Member>,
    /// By path, the text of each `ca_file` of a check.
    pub(crate) authorities: BTreeMap<String, String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Member {
    pub(crate) id: String,
    pub(crate) services: Vec<Service>,
    /// Whether Docker leaves it alone once it has exited with success.
    pub(crate) may_finish: bool,
    /// Whether Docker has had it. Only then does its absence mean that it was removed.
    pub(crate) was_created: bool,
}

impl Kept {
    pub(super) fn started_revision(&self) -> u64 {
        if self.is_started { self.deployment.revision } else { 0 }
    }
}
