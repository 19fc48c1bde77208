use std::collections::BTreeSet;
use std::sync::Arc;

use muster_proto::v1::{HealthCheck, Instance, Node};
use muster_proto::{DEFAULT_NAMESPACE, Error, message};

use crate::{MayGoOn, Query, Rights, State, Subject, Topic, Verb};

/// Which nodes and instances a read covers.
pub enum Scope {
    /// The instances of the services that have this lower-case name in any case, and their nodes.
    Service(Arc<str>),
    /// The node of this name, and its instances.
    Node(String),
    Nodes,
    Everything,
}

/// As in Consul, it leaves out what the caller may not read, and denies only a wrong token.
pub struct CatalogRead<F> {
    pub scope: Scope,
    /// Makes the answer. It is part of the query, since a filter may have to be stopped.
    pub list: F,
    /// The cost of `list` for each row.
    pub row_cost: usize,
}

impl Scope {
    fn instances(&self, state: &State, rights: &Rights) -> Vec<Instance> {
        let mut instances = match self {
            Self::Service(name) => state.services.default_spelt_like(name).collect(),
            Self::Node(name) => match readable_node(name, state, rights) {
                Some(node) => state.services.owned_by(&node.id),
                None => Vec::new(),
            },
            Self::Nodes => Vec::new(),
            Self::Everything => state.services.all_in(DEFAULT_NAMESPACE).collect(),
        };
        instances.retain(|row| {
            row.namespace == DEFAULT_NAMESPACE && rights.may_read_service("", &row.service_name)
        });
        for row in &mut instances {
            row.modify_index = row.modify_index.max(state.restored_index);
        }
        instances
    }

    fn nodes(&self, instances: &[Instance], state: &State, rights: &Rights) -> Vec<Arc<Node>> {
        let owners: BTreeSet<&str> = instances.iter().map(|row| &*row.node_id).collect();
        let stored = &state.nodes.by_id;
        let whole = |node: &Arc<Node>| rights.may_read_node(&node.id).then(|| node.clone());
        match self {
            Self::Service(_) => {
                let owners = owners.into_iter().filter_map(|id| stored.get(id));
                owners.map(|owner| beside_its_instances(&owner.node, rights)).collect()
            }
            Self::Node(name) => readable_node(name, state, rights).cloned().into_iter().collect(),
            Self::Nodes | Self::Everything => {
                let owner = |node: &Node| {
                    owners.contains(&*node.id).then(|| beside_its_instances(node, rights))
                };
                stored
                    .values()
                    .filter_map(|own| whole(&own.node).or_else(|| owner(&own.node)))
                    .collect()
            }
        }
    }
}

fn readable_node<'a>(name: &str, state: &'a State, rights: &Rights) -> Option<&'a Arc<Node>> {
    state.nodes.named(name).map(|stored| &stored.node).filter(|node| rights.may_read_node(&node.id))
}

/// What a reader of an instance is told of its node. Without the right to read the node, that is its
/// health and what the instance itself shows.
fn beside_its_instances(node: &Node, rights: &Rights) -> Arc<Node> {
    let mut shown = node.shown_in_consul();
    if !rights.may_read_node(&node.id) {
        let bare = |check: &HealthCheck| HealthCheck::new(&check.id, check.status(), "");
        shown = message!(Node {
            name: node.id.clone(),
            id: shown.id,
            datacenter: shown.datacenter,
            status: shown.status,
            drained: shown.drained,
            is_external: shown.is_external,
            checks: node.checks.iter().map(bare).collect(),
        });
    }
    shown.into()
}

impl<F, T> Query for CatalogRead<F>
where
    F: Fn(&[Arc<Node>], Vec<Instance>, MayGoOn) -> T + Send + Sync + 'static,
    T: Send + 'static,
{
    type Answer = T;

    fn operation() -> &'static str {
        "CatalogRead"
    }

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(true)
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        match &self.scope {
            Scope::Service(name) => Topic::service(name),
            Scope::Nodes => Topic::Nodes,
            Scope::Node(_) | Scope::Everything => Topic::Events,
        }
    }

    fn index(&self, state: &State) -> u64 {
        self.index_of_readable(state, &Rights::UNCHECKED)
    }

    fn index_of_readable(&self, state: &State, rights: &Rights) -> u64 {
        match &self.scope {
            Scope::Service(name) => {
                let index = state.services.index_in_consul(name);
                let index = index.filter(|_| rights.may_read_service("", name));
                index.unwrap_or(state.services.departure_index)
            }
            Scope::Node(name) => match readable_node(name, state, rights) {
                Some(node) => state.index_of_node_and_instances(&node.id),
                None => state.nodes.index,
            },
            Scope::Nodes => state.nodes.index,
            Scope::Everything => state.nodes.index.max(state.services.index),
        }
    }

    fn answer(&self, state: &State, rights: &Rights) -> T {
        self.answer_while(state, rights, &|| true)
    }

    fn answer_while(&self, state: &State, rights: &Rights, may_go_on: MayGoOn) -> T {
        let instances = self.scope.instances(state, rights);
        (self.list)(&self.scope.nodes(&instances, state, rights), instances, may_go_on)
    }

    fn is_costly(&self) -> bool {
        self.row_cost > muster_filter::PLAIN_COST
    }

    fn cost(&self, state: &State) -> usize {
        let rows = match &self.scope {
            Scope::Service(name) => state.services.count_in_consul(name),
            Scope::Node(name) => {
                state.nodes.named(name).map_or(1, |own| state.rows_of_node(&own.node.id))
            }
            Scope::Nodes => state.nodes.count(),
            Scope::Everything => state.nodes.count() + state.services.count_in(DEFAULT_NAMESPACE),
        };
        rows.saturating_mul(self.row_cost)
    }
}

pub struct Right {
    pub verb: Verb,
    /// Makes the subject from the namespace and the name, where its kind has those.
    pub subject: for<'a> fn(&'a str, &'a str) -> Subject<'a>,
    pub namespace: String,
    pub name: String,
}

/// Whether the caller has each of these rights.
pub struct CheckRights(pub Vec<Right>);

impl Query for CheckRights {
    type Answer = Vec<bool>;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(true)
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        Topic::Rights
    }

    fn index(&self, state: &State) -> u64 {
        state.access.rights_index
    }

    fn answer(&self, _: &State, rights: &Rights) -> Vec<bool> {
        let has = |own: &Right| rights.may(own.verb, (own.subject)(&own.namespace, &own.name));
        self.0.iter().map(has).collect()
    }

    fn cost(&self, _: &State) -> usize {
        self.0.len()
    }
}
