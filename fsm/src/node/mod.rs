//! Nodes: the machines that own instances. A node proves itself with a secret, of which only the
//! hash is kept.

mod changes;
mod queries;
mod writes;

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use muster_proto::v1::{CheckStatus, Node, NodeStatus, Reason};
use muster_proto::{Error, Quoted};

pub use queries::{GetNode, ListNodes};

use crate::Topic;
use crate::hashed::Hashed;
use crate::log::NodeRecord;
use crate::spellings::{capitalized, spellings};
use crate::state::FIRST_INDEX;
use crate::step::Step;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Stored {
    pub(crate) node: Arc<Node>,
    secret_hash: Arc<[u8]>,
    /// By the log's clock; 0 while the node is ready.
    down_since_ms: u64,
}

#[derive(Clone)]
pub(crate) struct Nodes {
    pub(crate) by_id: OrdMap<Arc<str>, Stored>,
    id_by_name: OrdMap<Arc<str>, Arc<str>>,
    /// The names that have a capital, each after its lower-case form.
    capitalized: OrdSet<(Arc<str>, Arc<str>)>,
    id_by_secret: OrdMap<Hashed<Arc<[u8]>>, Arc<str>>,
    /// How many nodes each datacenter has.
    pub(crate) datacenters: OrdMap<Arc<str>, usize>,
    pub(crate) index: u64,
}

impl Default for Nodes {
    fn default() -> Self {
        let (by_id, id_by_name, capitalized, id_by_secret, datacenters) = Default::default();
        Self { by_id, id_by_name, capitalized, id_by_secret, datacenters, index: FIRST_INDEX }
    }
}

impl Stored {
    pub(crate) fn new(node: Node, secret_hash: &[u8]) -> Self {
        Self { node: node.into(), secret_hash: secret_hash.into(), down_since_ms: 0 }
    }

    /// Whether it goes down unless it sends heartbeats.
    pub(crate) fn has_lease(&self) -> bool {
        !self.is_down() && !self.node.is_external
    }

    pub(crate) fn edit(&mut self) -> &mut Node {
        Arc::make_mut(&mut self.node)
    }

    pub(crate) fn is_down(&self) -> bool {
        self.node.status() == NodeStatus::Down
    }

    fn topic_of_name(&self) -> Topic {
        Topic::NodeName(self.node.name.to_ascii_lowercase().into())
    }

    /// Whether its instances may be used.
    pub(crate) fn serves(&self) -> bool {
        let fails = self.node.checks.iter().any(|check| check.status() == CheckStatus::Critical);
        !self.is_down() && !self.node.drained && !fails
    }

    pub(crate) fn with_status(mut self, status: NodeStatus, clock_ms: u64) -> Self {
        if self.node.status() != status {
            self.edit().set_status(status);
            self.down_since_ms = if self.is_down() { clock_ms } else { 0 };
        }
        self
    }

    /// Fails if `session` is given and the node runs under another.
    pub(crate) fn check_session(&self, session: &str) -> Result<(), Error> {
        if session.is_empty() || self.node.session.is_empty() || self.node.session == session {
            return Ok(());
        }
        let id = &self.node.id;
        let name = Quoted(&self.node.name);
        Err(Reason::Conflict
            .because(format!("Session: another agent runs as node {id}, named {name}")))
    }
}

impl Nodes {
    pub(crate) fn caller(&self, credential_hash: &[u8]) -> Caller {
        self.with_secret(credential_hash).map_or(Caller::NotANode, |id| Caller::Node(id.clone()))
    }

    pub(crate) fn with_secret(&self, secret_hash: &[u8]) -> Option<&Arc<str>> {
        self.id_by_secret.get(&Hashed::from(secret_hash))
    }

    pub(crate) fn is_anothers_name(&self, name: &str, id: &str) -> bool {
        self.id_by_name.get(name).is_some_and(|holder| **holder != *id)
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Node> {
        self.by_id.get(id).map(|stored| &*stored.node)
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Stored> {
        self.by_id.get(self.id_by_name.get(name)?)
    }

    /// The nodes that are named `lower_case` in any mix of cases.
    pub(crate) fn spelt_like<'a>(&'a self, lower_case: &'a str) -> impl Iterator<Item = &'a Node> {
        let names = spellings(&self.capitalized, lower_case);
        names.filter_map(|name| self.get(self.id_by_name.get(name)?))
    }

    pub(crate) fn find(&self, id: &str) -> Result<Stored, Error> {
        self.by_id.get(id).cloned().ok_or_else(|| Reason::NotFound.because("node not found"))
    }

    /// The other node that has `name`, which must be down.
    fn predecessor(&self, name: &str, id: &str) -> Result<Option<Stored>, Error> {
        let holder = self.id_by_name.get(name).filter(|holder| ***holder != *id);
        match holder.and_then(|holder| self.by_id.get(holder)) {
            Some(holder) if !holder.is_down() => Err(Reason::Conflict.because(format!(
                "Name: {} belongs to node {} until that is down or deleted",
                Quoted(name),
                holder.node.id
            ))),
            holder => Ok(holder.cloned()),
        }
    }

    fn note_change(&mut self, id: &str, step: &mut Step) -> u64 {
        step.change(Topic::Node(id.into()));
        self.index = step.change(Topic::Nodes);
        self.index
    }

    fn insert(&mut self, stored: Stored) {
        self.capitalized.extend(capitalized(&stored.node.name));
        let id: Arc<str> = stored.node.id.as_str().into();
        self.id_by_name.insert(stored.node.name.as_str().into(), id.clone());
        self.id_by_secret.insert(stored.secret_hash.clone().into(), id.clone());
        let datacenter = stored.node.datacenter.as_str().into();
        if self.by_id.insert(id, stored).is_none() {
            *self.datacenters.entry(datacenter).or_default() += 1;
        }
    }

    fn remove(&mut self, id: &str) -> Option<Stored> {
        let stored = self.by_id.remove(id)?;
        self.id_by_name.remove(&*stored.node.name);
        capitalized(&stored.node.name).and_then(|pair| self.capitalized.remove(&pair));
        self.id_by_secret.remove(&Hashed::from(&*stored.secret_hash));
        let datacenter = &*stored.node.datacenter;
        match self.datacenters.get_mut(datacenter).filter(|count| **count > 1) {
            Some(count) => *count -= 1,
            None => _ = self.datacenters.remove(datacenter),
        }
        Some(stored)
    }

    /// The nodes come from another cluster's backup, or an older one, whose clock is not this one.
    pub(crate) fn reindex(&mut self, index: u64, clock_ms: u64) {
        self.index = index;
        for (_, mut stored) in self.by_id.clone() {
            stored.edit().modify_index = index;
            stored.down_since_ms = if stored.is_down() { clock_ms } else { 0 };
            self.insert(stored);
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = NodeRecord> {
        self.by_id.values().map(|stored| NodeRecord {
            node: Some(Node::clone(&stored.node)),
            secret_hash: stored.secret_hash.to_vec(),
            down_since_ms: stored.down_since_ms,
        })
    }

    pub(crate) fn load(&mut self, NodeRecord { node, secret_hash, down_since_ms }: NodeRecord) {
        self.insert(Stored {
            node: node.unwrap_or_default().into(),
            secret_hash: secret_hash.into(),
            down_since_ms,
        });
    }
}

/// Who sent a command.
#[derive(PartialEq, Eq)]
pub(crate) enum Caller {
    Node(Arc<str>),
    /// Anyone without a node's secret, be that an operator or an anonymous caller.
    NotANode,
}

impl Caller {
    pub(crate) fn is_node(&self, id: &str) -> bool {
        matches!(self, Self::Node(own) if **own == *id)
    }

    /// An operator may delete what a node owns; another node may not.
    pub(crate) fn check_may_delete(&self, owner: &str) -> Result<(), Error> {
        if owner.is_empty() || *self == Self::NotANode || self.is_node(owner) {
            return Ok(());
        }
        let owner = Quoted(owner);
        Err(Reason::Denied.because(format!("only node {owner} or an operator may delete this")))
    }
}
