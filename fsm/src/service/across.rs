//! Reads that span services.

use std::collections::BTreeMap;

use muster_proto::Error;
use muster_proto::v1::{Instance, ServiceSummary};

use super::queries::{shown, spaces, summary};
use super::space::{Space, decode};
use crate::{Query, Rights, State, Topic};

#[derive(Default)]
pub struct ListInstances {
    pub namespace: String,
    /// Empty for those of any node or none.
    pub node_id: String,
    pub tags: Vec<String>,
    pub include_critical: bool,
    pub include_held: bool,
}

#[derive(Debug)]
pub struct Inventory {
    pub instances: Vec<Instance>,
    /// By id.
    pub node_names: BTreeMap<String, String>,
}

impl ListInstances {
    fn index_of_all(&self, state: &State) -> u64 {
        state.services.index.max(state.nodes.index).max(state.holds.index_if(self.include_held))
    }
}

impl Query for ListInstances {
    type Answer = Inventory;

    fn authorize(&self, _: &State, rights: &Rights) -> Result<(), Error> {
        rights.require(rights.may_list(&self.namespace))
    }

    fn is_filtered(&self) -> bool {
        true
    }

    fn topic(&self) -> Topic {
        if self.node_id.is_empty() {
            Topic::Events
        } else {
            Topic::Node(self.node_id.as_str().into())
        }
    }

    fn index(&self, state: &State) -> u64 {
        match &*self.node_id {
            "" => self.index_of_all(state),
            id => state.index_of_node_and_instances(id),
        }
    }

    fn index_of_readable(&self, state: &State, rights: &Rights) -> u64 {
        if rights.may_read_node(&self.node_id) {
            self.index(state)
        } else {
            self.index_of_all(state)
        }
    }

    fn answer(&self, state: &State, rights: &Rights) -> Inventory {
        let state = &*match &*self.node_id {
            "" => state.showing(state.holds.instances_if(self.include_held)),
            id => state.showing(state.holds.of_node(id).filter(|_| self.include_held)),
        };
        let mut instances = Vec::new();
        let mut keep = |row: Instance| {
            if self.tags.iter().all(|tag| row.tags.contains(tag))
                && rights.may_read_service(&row.namespace, &row.service_name)
            {
                instances.extend(shown(row, state, self.include_critical));
            }
        };
        for (namespace, space) in spaces(state, &self.namespace) {
            match &*self.node_id {
                "" => {
                    for (key, row) in space.rows.iter() {
                        keep(decode(namespace, key, row));
                    }
                }
                id => {
                    space.ids_of(id).filter_map(|id| space.get(namespace, id)).for_each(&mut keep)
                }
            }
        }
        let owners = instances.iter().filter_map(|row| state.nodes.get(&row.node_id));
        let node_names = owners
            .filter(|node| rights.may_read_node(&node.id))
            .map(|node| (node.id.clone(), node.name.clone()))
            .collect();
        Inventory { instances, node_names }
    }

    fn cost(&self, state: &State) -> usize {
        let rows = |(_, space): (_, &Space)| match &*self.node_id {
            "" => space.rows.len(),
            id => space.count_of(id),
        };
        spaces(state, &self.namespace).into_iter().map(rows).sum::<usize>()
            + state.holds.cost_if(self.include_held && self.node_id.is_empty())
    }
}

impl State {
    /// How healthy each service is that the caller may read. The summaries have no tags.
    pub fn service_health<'a>(
        &'a self,
        rights: &'a Rights,
    ) -> impl Iterator<Item = ServiceSummary> {
        self.services.spaces.iter().flat_map(|(namespace, space)| {
            let readable =
                space.services.iter().filter(|(name, _)| rights.may_read_service(namespace, name));
            readable.map(|(name, service)| summary(namespace, name, service, Vec::new()))
        })
    }

    /// About how many rows' work [`Self::service_health`] is.
    pub fn service_count(&self) -> usize {
        self.services.counts().0
    }
}
