//! The services of the namespace `default` as Consul's API reads them: by a name in any case, and
//! joined with their nodes.
//!
//! Such a read changes when no service's own index does: when a node changes, and when one of two
//! spellings of a name vanishes. `joined_indexes` has the index of the last such change. An entry goes
//! with the last spelling of its name, and none is made before cluster version 0.2.0.

use muster_proto::DEFAULT_NAMESPACE;
use muster_proto::v1::Instance;

use super::space::{Service, Space, Text, decode};
use super::table::Services;
use crate::Topic;
use crate::step::Step;

impl Services {
    fn spellings<'a>(
        &'a self,
        lower_case: &'a str,
    ) -> impl Iterator<Item = (&'a Space, &'a Text, &'a Service)> {
        self.spaces.get(DEFAULT_NAMESPACE).into_iter().flat_map(|space| {
            space.spelt_like(lower_case).map(move |(name, service)| (space, name, service))
        })
    }

    pub(crate) fn default_spelt_like<'a>(
        &'a self,
        lower_case: &'a str,
    ) -> impl Iterator<Item = Instance> {
        self.spellings(lower_case)
            .flat_map(|(space, name, _)| space.instances_of(DEFAULT_NAMESPACE, name))
    }

    pub(crate) fn all_in<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = Instance> {
        let rows = self.spaces.get(namespace).into_iter().flat_map(|space| space.rows.iter());
        rows.map(|(key, row)| decode(namespace, key, row))
    }

    /// `None` if there is no such service.
    pub(crate) fn index_in_consul(&self, lower_case: &str) -> Option<u64> {
        let own = self.spellings(lower_case).map(|(.., service)| service.index).max()?;
        Some(own.max(self.joined_indexes.get(lower_case).copied().unwrap_or(0)))
    }

    pub(crate) fn count_in_consul(&self, lower_case: &str) -> usize {
        self.spellings(lower_case).map(|(.., service)| service.instances.all()).sum()
    }

    /// Call this when what Consul's API shows of the node has changed.
    pub(crate) fn note_change_of_node(&mut self, node_id: &str, step: &mut Step) {
        let space = self.spaces.get(DEFAULT_NAMESPACE);
        let names: Vec<Text> =
            space.into_iter().flat_map(|space| space.services_of(node_id)).collect();
        for name in names {
            self.note_joined_change(&name, step);
        }
    }

    /// Call this when an instance has left the service `name` of the namespace `default`.
    pub(super) fn note_departure(&mut self, name: &Text, step: &mut Step) {
        let lower_case = name.to_ascii_lowercase();
        if self.spellings(&lower_case).next().is_none() {
            self.joined_indexes.remove(&*lower_case);
        } else if self.spellings(&lower_case).all(|(_, other, _)| other != name) {
            self.note_joined_change(name, step);
        }
    }

    fn note_joined_change(&mut self, name: &Text, step: &mut Step) {
        if step.keeps_joined_indexes {
            let index = step.change(Topic::service(name));
            self.joined_indexes.insert(name.to_ascii_lowercase().into(), index);
        }
    }
}
