//! The whole state. `apply.rs` has the one way in which it changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use muster_proto::Version;

use crate::access::Access;
use crate::admission::{Holds, Initializers};
use crate::identity::Identities;
use crate::keys::{Keys, Sessions};
use crate::module::{Hosts, Modules};
use crate::namespace::Namespaces;
use crate::node::Nodes;
use crate::outcomes::StoredOutcomes;
use crate::region::{ChangeLog, Secondary};
use crate::restore::Staging;
use crate::service::Services;

/// The index of everything that a new cluster starts with. No read reports less.
pub(crate) const FIRST_INDEX: u64 = 1;
const NO_VERSION: Version = Version::new(0, 0, 0);

#[derive(Clone)]
pub struct State {
    pub(crate) version: Version,
    /// Steps once for each command that changes something. It is not the log position, which
    /// the commands of one entry share.
    pub(crate) index: u64,
    pub(crate) clock_ms: u64,
    pub(crate) namespaces: Namespaces,
    pub(crate) nodes: Nodes,
    pub(crate) services: Services,
    pub(crate) identities: Identities,
    pub(crate) modules: Modules,
    pub(crate) hosts: Hosts,
    pub(crate) initializers: Initializers,
    pub(crate) holds: Holds,
    pub(crate) keys: Keys,
    pub(crate) sessions: Sessions,
    pub(crate) access: Access,
    pub(crate) outcomes: StoredOutcomes,
    /// Of the last restore, which counts as a change to every key.
    pub(crate) restored_index: u64,
    pub(crate) awaits_restore: bool,
    /// The ids of the clusters whose backups were restored into this one, or into one of those.
    pub(crate) ancestors: Arc<BTreeSet<u64>>,
    pub(crate) staging: Option<Arc<Staging>>,
    pub(crate) secondary: Option<Secondary>,
    pub(crate) change_log: ChangeLog,
}

impl Default for State {
    fn default() -> Self {
        Self {
            version: NO_VERSION,
            index: FIRST_INDEX,
            clock_ms: 0,
            namespaces: Namespaces::default(),
            nodes: Nodes::default(),
            services: Services::default(),
            identities: Identities::default(),
            modules: Modules::default(),
            hosts: Hosts::default(),
            initializers: Initializers::default(),
            holds: Holds::default(),
            keys: Keys::default(),
            sessions: Sessions::default(),
            access: Access::default(),
            outcomes: StoredOutcomes::default(),
            restored_index: FIRST_INDEX,
            awaits_restore: false,
            ancestors: Arc::default(),
            staging: None,
            secondary: None,
            change_log: ChangeLog::default(),
        }
    }
}

impl State {
    /// The highest version that every member has supported at one time.
    pub fn version(&self) -> &Version {
        &self.version
    }

    /// Whether its first command, which fixes its role among regions, has been applied.
    pub fn is_founded(&self) -> bool {
        self.version != NO_VERSION
    }

    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn awaits_restore(&self) -> bool {
        self.awaits_restore
    }

    pub fn clock_ms(&self) -> u64 {
        self.clock_ms
    }

    /// Whether this cluster took over from the one with that id.
    pub fn descends_from(&self, cluster_id: u64) -> bool {
        self.ancestors.contains(&cluster_id)
    }
}
