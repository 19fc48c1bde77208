use std::sync::Arc;

use muster_proto::Error;
use muster_proto::v1::Node;

use crate::{Query, Rights, State, Subject, Topic, Verb};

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
