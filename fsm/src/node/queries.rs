use std::sync::Arc;

use muster_filter::Filter;
use muster_proto::Error;
use muster_proto::v1::{ListNodesRequest, Node};

use crate::{MayGoOn, Query, Rights, State, Subject, Topic, Verb};

#[derive(Default)]
pub struct ListNodes {
    /// Of the id.
    prefix: String,
    filter: Option<Filter<Node>>,
}

impl TryFrom<ListNodesRequest> for ListNodes {
    type Error = Error;

    fn try_from(request: ListNodesRequest) -> Result<Self, Error> {
        Ok(Self { prefix: request.prefix, filter: Filter::parse_if_given(&request.filter)? })
    }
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

    fn answer(&self, state: &State, rights: &Rights) -> Vec<Node> {
        self.answer_while(state, rights, &|| true)
    }

    fn answer_while(&self, state: &State, _: &Rights, may_go_on: MayGoOn) -> Vec<Node> {
        let from_prefix = state.nodes.by_id.range::<_, Arc<str>>(Arc::from(&*self.prefix)..);
        let with_prefix = from_prefix.take_while(|(id, _)| id.starts_with(&self.prefix));
        let nodes = with_prefix.map(|(_, stored)| &*stored.node);
        let matches = |node: &&Node| {
            self.filter.as_ref().is_none_or(|filter| filter.matches(node, may_go_on))
        };
        nodes.filter(matches).cloned().collect()
    }

    fn is_costly(&self) -> bool {
        self.filter.as_ref().is_some_and(Filter::is_costly)
    }

    fn cost(&self, state: &State) -> usize {
        state.nodes.by_id.len().saturating_mul(self.filter.as_ref().map_or(1, Filter::cost))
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
