//! Nodes: the machines that own instances. A node proves itself with a secret, of which only the
//! hash is kept.

use std::sync::Arc;

use imbl::OrdMap;
use muster_proto::v1::{
    DrainNodeRequest, EventKind, Node, NodeStatus, Reason, RegisterNodeRequest,
    RegisterNodeResponse,
};
use muster_proto::{Error, Quoted};

use crate::log::{NodeRecord, Stamp};
use crate::state::{Caller, FIRST_INDEX};
use crate::step::Step;
use crate::{Change, Query, Rights, State, Subject, Topic, Verb};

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
    id_by_secret: OrdMap<Arc<[u8]>, Arc<str>>,
    pub(crate) index: u64,
}

impl Default for Nodes {
    fn default() -> Self {
        let (by_id, id_by_name, id_by_secret) = Default::default();
        Self { by_id, id_by_name, id_by_secret, index: FIRST_INDEX }
    }
}

impl Stored {
    pub(crate) fn edit(&mut self) -> &mut Node {
        Arc::make_mut(&mut self.node)
    }

    pub(crate) fn is_down(&self) -> bool {
        self.node.status() == NodeStatus::Down
    }

    /// Whether its instances may be used.
    pub(crate) fn serves(&self) -> bool {
        !self.is_down() && !self.node.drained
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
        let (id, name) = (&self.node.id, Quoted(&self.node.name));
        Err(Reason::Conflict
            .because(format!("Session: another agent runs as node {id}, named {name}")))
    }
}

impl Nodes {
    pub(crate) fn caller(&self, credential_hash: &[u8]) -> Caller {
        self.with_secret(credential_hash).map_or(Caller::Operator, |id| Caller::Node(id.clone()))
    }

    pub(crate) fn with_secret(&self, secret_hash: &[u8]) -> Option<&Arc<str>> {
        self.id_by_secret.get(secret_hash)
    }

    pub(crate) fn is_anothers_name(&self, name: &str, id: &str) -> bool {
        self.id_by_name.get(name).is_some_and(|holder| **holder != *id)
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Node> {
        self.by_id.get(id).map(|stored| &*stored.node)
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
        let id: Arc<str> = stored.node.id.as_str().into();
        self.id_by_name.insert(stored.node.name.as_str().into(), id.clone());
        self.id_by_secret.insert(stored.secret_hash.clone(), id.clone());
        self.by_id.insert(id, stored);
    }

    fn remove(&mut self, id: &str) -> Option<Stored> {
        let stored = self.by_id.remove(id)?;
        self.id_by_name.remove(&*stored.node.name);
        self.id_by_secret.remove(&stored.secret_hash);
        Some(stored)
    }

    /// The nodes come from another cluster's backup, or an older one, whose clock is not this one.
    pub(crate) fn stamp(&mut self, index: u64, clock_ms: u64) {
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

impl State {
    /// One that is drained, is exempt or has modules stays, or a long maintenance would cost it that.
    pub(crate) fn is_forgotten(&self, stored: &Stored, down_by_ms: u64) -> bool {
        let is_kept =
            stored.node.drained || stored.node.exempt || self.hosts.has_modules(&stored.node.id);
        stored.is_down() && stored.down_since_ms <= down_by_ms && !is_kept
    }

    pub(crate) fn register_node(
        &mut self,
        request: RegisterNodeRequest,
        stamp: Stamp,
        caller: &Caller,
        step: &mut Step,
    ) -> Result<RegisterNodeResponse, Error> {
        let secret_holder = self.nodes.id_by_secret.get(&stamp.secret_hash[..]).map(|id| &**id);
        let id = match (request.id.as_str(), secret_holder) {
            ("", Some(holder)) => holder.to_owned(),
            ("", None) => stamp.id,
            (id, _) => id.to_owned(),
        };
        let old = self.nodes.by_id.get(&*id).cloned();
        let created = old.is_none();
        if !created && secret_holder != Some(&id) && !caller.is_node(&id) {
            let message = format!("node {} exists, and changing it needs its secret", Quoted(&id));
            return Err(Reason::Denied.because(message));
        }
        if secret_holder.is_some_and(|holder| holder != id)
            || self.access.has_secret(&stamp.secret_hash)
        {
            return Err(
                Reason::Conflict.because("SecretID: another node or a token has this secret")
            );
        }
        if let Some(running) = old.as_ref().filter(|old| !old.is_down()) {
            running.check_session(&request.session)?;
        }
        let predecessor = self.nodes.predecessor(&request.name, &id)?;

        let mut stored = old.unwrap_or_default();
        if created || !stamp.secret_is_generated {
            stored.secret_hash = stamp.secret_hash.into();
        }
        if request.session.is_empty() {
            stored = stored.with_status(NodeStatus::Ready, self.clock_ms);
        } else {
            stored.edit().session = request.session;
        }
        let node = stored.edit();
        (node.id, node.name, node.attributes, node.links) =
            (id.clone(), request.name, request.attributes, request.links);
        let declared_by = (request.contract, request.tool_runner, request.accounts);
        if !created
            && (node.contract, &node.tool_runner, &node.accounts)
                != (declared_by.0, &declared_by.1, &declared_by.2)
        {
            self.hosts.note_change(&id, step);
        }
        ((node.contract, node.tool_runner, node.accounts), node.report) =
            (declared_by, request.report);
        if !request.datacenter.is_empty() {
            node.datacenter = request.datacenter;
        } else if created {
            node.datacenter = stamp.datacenter;
        }
        if let Some(Stored { node: predecessor, .. }) = predecessor {
            // A host that is reinstalled during its maintenance must not return to service by that.
            if predecessor.drained {
                (node.drained, node.drain_reason) = (true, predecessor.drain_reason.clone());
            }
            self.remove_node(&predecessor.id, step);
        }
        self.store_node(stored, EventKind::NodeRegistration, step);
        Ok(RegisterNodeResponse { id, created, index: step.index(), ..Default::default() })
    }

    pub(crate) fn drain_node(
        &mut self,
        request: DrainNodeRequest,
        caller: &Caller,
        step: &mut Step,
    ) -> Result<(), Error> {
        let mut stored = self.nodes.find(&request.id)?;
        if *caller != Caller::Operator {
            return Err(
                Reason::Denied.because("only an operator may drain a node, or end its drain")
            );
        }
        stored.edit().drained = request.enable;
        stored.edit().drain_reason = if request.enable { request.reason } else { String::new() };
        self.store_node(stored, EventKind::NodeDrain, step);
        Ok(())
    }

    pub(crate) fn delete_node(
        &mut self,
        id: &str,
        caller: &Caller,
        step: &mut Step,
    ) -> Result<(), Error> {
        self.nodes.find(id)?;
        caller.check_may_delete(id)?;
        self.remove_node(id, step);
        Ok(())
    }

    /// The node and the health of its instances change at one index, or not at all.
    pub(crate) fn store_node(&mut self, mut stored: Stored, kind: EventKind, step: &mut Step) {
        let id = stored.node.id.clone();
        if self.nodes.by_id.get(&*id) == Some(&stored) {
            return;
        }
        let (index, old, serves) =
            (self.nodes.note_change(&id, step), self.nodes.remove(&id), stored.serves());
        stored.edit().modify_index = index;
        stored.edit().create_index = old.as_ref().map_or(index, |old| old.node.create_index);
        step.announce(Change::node(kind, stored.node.clone()));
        self.nodes.insert(stored);
        if old.is_some_and(|old| old.serves() != serves) {
            self.judge_instances_of(&id, step);
        }
    }

    /// The node, its instances and its assignments leave at one index.
    pub(crate) fn remove_node(&mut self, id: &str, step: &mut Step) {
        let Some(stored) = self.nodes.remove(id) else { return };
        self.nodes.note_change(id, step);
        step.announce(Change::node(EventKind::NodeDeregistration, stored.node));
        for key in self.holds.keys_of(id) {
            self.lift_hold(&key, step);
        }
        self.services.delete_all_of(id, step);
        self.hosts.forget(id, step);
    }
}

pub struct ListNodes {
    /// Of the id.
    pub prefix: String,
}

impl Query for ListNodes {
    type Answer = Vec<Node>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may(Verb::Read, Subject::Nodes))
    }

    fn topic(&self) -> Topic {
        Topic::Nodes
    }

    fn index(&self, state: &State) -> u64 {
        state.nodes.index
    }

    fn answer(&self, state: &State, _: &Rights) -> Vec<Node> {
        let from_prefix = state.nodes.by_id.range::<_, Arc<str>>(Arc::from(&*self.prefix)..);
        let matching = from_prefix.take_while(|(id, _)| id.starts_with(&self.prefix));
        matching.map(|(_, stored)| Node::clone(&stored.node)).collect()
    }

    fn cost(&self, state: &State) -> usize {
        state.nodes.by_id.len()
    }
}

pub struct GetNode {
    pub id: String,
}

impl Query for GetNode {
    type Answer = Option<Node>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may_read_node(&self.id))
    }

    fn topic(&self) -> Topic {
        Topic::Node(self.id.as_str().into())
    }

    fn index(&self, state: &State) -> u64 {
        state.nodes.get(&self.id).map_or(state.nodes.index, |node| node.modify_index)
    }

    fn answer(&self, state: &State, _: &Rights) -> Option<Node> {
        state.nodes.get(&self.id).cloned()
    }
}
