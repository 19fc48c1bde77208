//! Nodes: the machines that own instances. A node proves itself with a secret, of which only the
//! hash is kept.

use std::sync::Arc;

use imbl::OrdMap;
use muster_proto::v1::{Node, Reason, RegisterNodeRequest, RegisterNodeResponse};
use muster_proto::{Error, Quoted, message};

use crate::log::{NodeRecord, NodeStamp};
use crate::state::{Caller, FIRST_INDEX, Step};
use crate::{Query, State, Topic};

struct Stored {
    node: Node,
    secret_hash: Arc<[u8]>,
}

#[derive(Clone)]
pub(crate) struct Nodes {
    by_id: OrdMap<Arc<str>, Arc<Stored>>,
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

impl Nodes {
    pub(crate) fn caller(&self, credential_hash: &[u8]) -> Caller {
        self.id_by_secret
            .get(credential_hash)
            .map_or(Caller::Operator, |id| Caller::Node(id.clone()))
    }

    pub(crate) fn get(&self, id: &str) -> Option<&Node> {
        self.by_id.get(id).map(|stored| &stored.node)
    }

    pub(crate) fn register(
        &mut self,
        request: RegisterNodeRequest,
        stamp: NodeStamp,
        caller: &Caller,
        step: &mut Step,
    ) -> Result<RegisterNodeResponse, Error> {
        let secret_holder = self.id_by_secret.get(&stamp.secret_hash[..]).map(|id| &**id);
        let id = match (request.id.as_str(), secret_holder) {
            ("", Some(holder)) => holder.to_owned(),
            ("", None) => stamp.id,
            (id, _) => id.to_owned(),
        };
        let old = self.by_id.get(&*id).cloned();
        if old.is_some() && secret_holder != Some(&id) && !caller.is_node(&id) {
            let message = format!("node {} exists, and changing it needs its secret", Quoted(&id));
            return Err(Reason::Denied.because(message));
        }
        if secret_holder.is_some_and(|holder| holder != id) {
            return Err(Reason::Conflict.because("SecretID: another node has this secret"));
        }
        if let Some(holder) = self.id_by_name.get(&*request.name).filter(|holder| ***holder != *id)
        {
            return Err(Reason::Conflict.because(format!(
                "Name: {} belongs to node {holder}; choose another name, or delete that node",
                Quoted(&request.name)
            )));
        }

        let secret_hash = match &old {
            Some(old) if stamp.secret_is_generated => old.secret_hash.clone(),
            _ => stamp.secret_hash.into(),
        };
        let RegisterNodeRequest { name, mut datacenter, attributes, links, .. } = request;
        if datacenter.is_empty() {
            datacenter = old.as_ref().map_or(stamp.datacenter, |old| old.node.datacenter.clone());
        }
        let mut node = message!(Node { id: id.clone(), name, datacenter, attributes, links });
        if let Some(old) = &old {
            (node.create_index, node.modify_index) = (old.node.create_index, old.node.modify_index);
        }
        if old.as_ref().is_none_or(|old| old.node != node || old.secret_hash != secret_hash) {
            node.modify_index = self.note_change(&id, step);
            node.create_index = old.as_ref().map_or(node.modify_index, |old| old.node.create_index);
            self.remove(&id);
            self.insert(node, secret_hash);
        }
        Ok(RegisterNodeResponse {
            id,
            secret: String::new(),
            created: old.is_none(),
            index: step.index(),
        })
    }

    fn note_change(&mut self, id: &str, step: &mut Step) -> u64 {
        step.change(Topic::Node(id.into()));
        self.index = step.change(Topic::Nodes);
        self.index
    }

    pub(crate) fn insert(&mut self, node: Node, secret_hash: Arc<[u8]>) {
        let id: Arc<str> = node.id.as_str().into();
        self.id_by_name.insert(node.name.as_str().into(), id.clone());
        self.id_by_secret.insert(secret_hash.clone(), id.clone());
        self.by_id.insert(id, Arc::new(Stored { node, secret_hash }));
    }

    fn remove(&mut self, id: &str) {
        if let Some(stored) = self.by_id.remove(id) {
            self.id_by_name.remove(&*stored.node.name);
            self.id_by_secret.remove(&stored.secret_hash);
        }
    }

    pub(crate) fn stamp(&mut self, index: u64) {
        self.index = index;
        for stored in self.by_id.clone().values() {
            let mut node = stored.node.clone();
            node.modify_index = index;
            self.insert(node, stored.secret_hash.clone());
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = NodeRecord> {
        self.by_id.values().map(|stored| NodeRecord {
            node: Some(stored.node.clone()),
            secret_hash: stored.secret_hash.to_vec(),
        })
    }
}

impl State {
    /// The node and its instances leave at one index.
    pub(crate) fn delete_node(
        &mut self,
        id: &str,
        caller: &Caller,
        step: &mut Step,
    ) -> Result<(), Error> {
        self.nodes.get(id).ok_or_else(|| Reason::NotFound.because("node not found"))?;
        caller.check_may_delete(id)?;
        self.nodes.remove(id);
        self.nodes.note_change(id, step);
        self.services.delete_all_of(id, step);
        Ok(())
    }
}

pub struct ListNodes {
    /// Of the id.
    pub prefix: String,
}

impl Query for ListNodes {
    type Answer = Vec<Node>;

    fn topic(&self) -> Topic {
        Topic::Nodes
    }

    fn index(&self, state: &State) -> u64 {
        state.nodes.index
    }

    fn answer(&self, state: &State) -> Vec<Node> {
        let from_prefix = state.nodes.by_id.range::<_, Arc<str>>(Arc::from(&*self.prefix)..);
        let matching = from_prefix.take_while(|(id, _)| id.starts_with(&self.prefix));
        matching.map(|(_, stored)| stored.node.clone()).collect()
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

    fn topic(&self) -> Topic {
        Topic::Node(self.id.as_str().into())
    }

    fn index(&self, state: &State) -> u64 {
        state.nodes.get(&self.id).map_or(state.nodes.index, |node| node.modify_index)
    }

    fn answer(&self, state: &State) -> Option<Node> {
        state.nodes.get(&self.id).cloned()
    }
}
