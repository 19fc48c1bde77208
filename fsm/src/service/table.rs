//! All instances, and the indexes and events that their changes make.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use imbl::OrdMap;
use muster_proto::DEFAULT_NAMESPACE;
use muster_proto::v1::{Health, Instance};
use prost::Message;

use super::space::{Encoded, Ownership, Row, Service, Space, Text, start_of};
use crate::hashed::Hashed;
use crate::log::record::Content;
use crate::log::{IndexRecord, InstanceRecord};
use crate::state::FIRST_INDEX;
use crate::step::Step;
use crate::{Change, Lease, Topic};

#[derive(Clone)]
pub(crate) struct Services {
    /// Only the namespaces that hold an instance.
    pub(super) spaces: OrdMap<Text, Space>,
    /// Of the last change to any instance.
    pub(crate) index: u64,
    /// Of the last time that an instance left a service. An absent service reports it, so its
    /// index cannot fall, and no tombstone is needed.
    pub(crate) departure_index: u64,
    /// By node id, of the last change to one of its instances. Its rows share this copy of the id.
    owner_indexes: OrdMap<Hashed<Text>, u64>,
    /// By lower-case name. `joined.rs` explains these.
    pub(super) joined_indexes: OrdMap<Text, u64>,
}

impl Default for Services {
    fn default() -> Self {
        let (spaces, owner_indexes, joined_indexes) = Default::default();
        Self {
            spaces,
            index: FIRST_INDEX,
            departure_index: FIRST_INDEX,
            owner_indexes,
            joined_indexes,
        }
    }
}

/// The order of tags is no difference.
pub(crate) fn has_same_content(old: &Instance, new: &Instance) -> bool {
    let normal = |instance: &Instance| {
        let mut instance = instance.clone();
        instance.tags.sort_unstable();
        instance.create_index = 0;
        instance.modify_index = 0;
        instance
    };
    normal(old) == normal(new)
}

/// Whether two versions of an instance agree in all that a [`Space`] counts or indexes.
fn is_filed_alike(old: &Instance, new: &Instance) -> bool {
    old.service_name == new.service_name
        && old.node_id == new.node_id
        && old.tags == new.tags
        && old.ttl_ms == new.ttl_ms
        && old.status() == new.status()
        && old.grade() == new.grade()
}

impl Services {
    pub(crate) fn count_in(&self, namespace: &str) -> usize {
        self.spaces.get(namespace).map_or(0, |space| space.rows.len())
    }

    pub(crate) fn get(&self, namespace: &str, id: &str) -> Option<Instance> {
        self.spaces.get(namespace)?.get(namespace, id)
    }

    pub(crate) fn owned_by(&self, node_id: &str) -> Vec<Instance> {
        let spaces = self.spaces.iter();
        spaces
            .flat_map(|(namespace, space)| {
                space.ids_of(node_id).filter_map(|id| space.get(namespace, id))
            })
            .collect()
    }

    pub(crate) fn count_owned_by(&self, node_id: &str) -> usize {
        self.spaces.values().map(|space| space.count_of(node_id)).sum()
    }

    pub(crate) fn index_of_owner(&self, node_id: &str) -> u64 {
        self.owner_indexes.get(&Hashed::from(node_id)).copied().unwrap_or(0)
    }

    pub(crate) fn leases(&self) -> impl Iterator<Item = (Lease, Duration)> {
        self.spaces.iter().flat_map(|(namespace, space)| {
            space.ttl_ms_by_id.iter().map(|(id, &ms)| {
                (Lease::Instance(namespace.clone(), id.clone()), Duration::from_millis(ms))
            })
        })
    }

    pub(crate) fn upsert(&mut self, mut instance: Instance, step: &mut Step) {
        let old = self.get(&instance.namespace, &instance.id);
        if let Some(old) = &old {
            if is_filed_alike(old, &instance) {
                return self.rewrite(old, instance, step);
            }
            if has_same_content(old, &instance) {
                return;
            }
            if old.service_name == instance.service_name {
                self.take_out(old, step);
            } else {
                self.remove(old, step);
            }
        }
        self.note_change(&instance, step);
        instance.modify_index = self.index;
        instance.create_index = old.as_ref().map_or(self.index, |old| old.create_index);

        let was_passing = old.is_some_and(|old| {
            old.status() == Health::Passing && old.service_name == instance.service_name
        });
        let row = self.insert(instance);
        step.change(Topic::service(&row.key.0));
        step.announce(Change::stored(row, was_passing));
    }

    /// Replaces a row without touching the tables that are derived from it.
    fn rewrite(&mut self, old: &Instance, mut instance: Instance, step: &mut Step) {
        instance.create_index = old.create_index;
        instance.modify_index = old.modify_index;
        if instance == *old {
            return;
        }
        self.note_change(&instance, step);
        instance.modify_index = self.index;
        instance.namespace.clear();
        instance.service_name.clear();
        instance.id.clear();
        let row = Row::from(instance.encode_to_vec());
        let Some((namespace, space)) = self.spaces.get_key_value_mut(&*old.namespace) else {
            return;
        };
        let Some(key) = space.replace(&old.id, row.clone(), self.index) else { return };
        step.change(Topic::service(&key.0));
        let row = Encoded { namespace: namespace.clone(), key, row };
        step.announce(Change::stored(row, old.status() == Health::Passing));
    }

    /// As it is, and unnoticed. No row may have its id.
    pub(crate) fn insert(&mut self, mut instance: Instance) -> Encoded {
        let namespace = self.shared_namespace(&std::mem::take(&mut instance.namespace));
        let name = std::mem::take(&mut instance.service_name);
        let id = std::mem::take(&mut instance.id);
        let owner = self.shared_node_id(&instance.node_id);
        let space = self.spaces.entry(namespace.clone()).or_default();
        let row = Row::from(instance.encode_to_vec());
        space.index = self.index;
        let key = space.insert(&name, id.into(), &instance, row.clone(), self.index);
        space.index_id(key.1.clone().into(), key.0.clone());
        space.owned.extend(owner.map(|node_id| Ownership::new(node_id, key.1.clone())));
        Encoded { namespace, key, row }
    }

    fn shared_namespace(&self, name: &str) -> Text {
        self.spaces.get_key_value(name).map_or_else(|| name.into(), |(name, _)| name.clone())
    }

    /// Returns `None` for the empty id of an instance without a node.
    fn shared_node_id(&self, id: &str) -> Option<Text> {
        if id.is_empty() {
            return None;
        }
        let known = self.owner_indexes.get_key_value(&Hashed::from(id));
        Some(known.map_or_else(|| id.into(), |(id, _)| id.1.clone()))
    }

    /// `instance` is as [`Self::get`] returned it.
    pub(crate) fn remove(&mut self, instance: &Instance, step: &mut Step) {
        let Some(row) = self.take_out(instance, step) else { return };
        self.departure_index = step.change(Topic::service(&row.key.0));
        if instance.namespace == DEFAULT_NAMESPACE {
            self.note_departure(&row.key.0, step);
        }
        step.announce(Change::removed(row));
    }

    fn take_out(&mut self, instance: &Instance, step: &mut Step) -> Option<Encoded> {
        self.note_change(instance, step);
        let space = self.spaces.get_mut(&*instance.namespace)?;
        let (key, row) = space.remove(instance, self.index)?;
        if space.rows.is_empty() {
            self.spaces.remove(&*instance.namespace);
        }
        Some(Encoded { namespace: instance.namespace.as_str().into(), key, row })
    }

    fn note_change(&mut self, instance: &Instance, step: &mut Step) {
        self.index = step.change(Topic::Services);
        self.note_change_of_owner(instance, step);
    }

    pub(crate) fn note_change_of_owner(&mut self, instance: &Instance, step: &mut Step) {
        if let Some(owner) = self.shared_node_id(&instance.node_id) {
            let index = step.change(Topic::Node(owner.clone()));
            self.owner_indexes.insert(owner.into(), index);
        }
    }

    pub(crate) fn delete_all_of(&mut self, node_id: &str, step: &mut Step) {
        for instance in self.owned_by(node_id).iter() {
            self.remove(instance, step);
        }
        self.owner_indexes.remove(&Hashed::from(node_id));
    }

    /// Raises every index but the rows' own, which a read raises as it decodes them.
    pub(crate) fn reindex(&mut self, index: u64) {
        self.index = index;
        self.departure_index = index;
        // Each node has the new index itself.
        self.owner_indexes.clear();
        self.joined_indexes.clear();
        let reindexed = |(namespace, mut space): (Text, Space)| {
            let services = space.services.into_iter();
            space.services =
                services.map(|(name, service)| (name, Service { index, ..service })).collect();
            space.index = index;
            (namespace, space)
        };
        self.spaces = std::mem::take(&mut self.spaces).into_iter().map(reindexed).collect();
    }

    /// How many services and how many instances.
    pub(crate) fn counts(&self) -> (usize, usize) {
        self.spaces
            .values()
            .fold((0, 0), |sum, space| (sum.0 + space.services.len(), sum.1 + space.rows.len()))
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Content> {
        let index_record = |name: &Text, index| IndexRecord { name: String::from(&**name), index };
        let mut owners: Vec<_> =
            self.owner_indexes.iter().map(|(id, &index)| (&id.1, index)).collect();
        owners.sort_unstable();
        let owners =
            owners.into_iter().map(move |(id, index)| Content::Owner(index_record(id, index)));
        let joined = self.joined_indexes.iter();
        let joined = joined.map(move |(name, &index)| Content::Joined(index_record(name, index)));
        owners.chain(joined).chain(self.spaces.iter().flat_map(move |(namespace, space)| {
            let services = space.services.iter().flat_map(move |(name, service)| {
                let rows = space.rows.range(start_of(name)..).take(service.instances.all());
                let rows = rows.map(|((_, id), row)| InstanceRecord {
                    id: String::from(&**id),
                    rest: row.to_vec(),
                });
                let header = Content::Service(index_record(name, service.index));
                std::iter::once(header).chain(rows.map(Content::Instance))
            });
            std::iter::once(Content::Space(index_record(namespace, space.index))).chain(services)
        }))
    }

    pub(crate) fn load_joined(&mut self, record: &IndexRecord) {
        self.joined_indexes.insert(record.name.as_str().into(), record.index);
    }

    pub(crate) fn load_owner(&mut self, record: &IndexRecord) {
        self.owner_indexes.insert(Text::from(&*record.name).into(), record.index);
    }

    /// The row is not whole until `loaded` is given to [`Self::finish_loading`].
    pub(crate) fn load(
        &mut self,
        space: &IndexRecord,
        service: &IndexRecord,
        row: InstanceRecord,
        loaded: &mut Loaded,
    ) -> io::Result<()> {
        let instance = Instance::decode(&row.rest[..])?;
        let namespace = self.shared_namespace(&space.name);
        let owner = self.shared_node_id(&instance.node_id);
        let stored = self.spaces.entry(namespace.clone()).or_default();
        stored.index = space.index;
        let (name, id) =
            stored.insert(&service.name, row.id.into(), &instance, row.rest.into(), service.index);
        let unindexed = loaded.0.entry(namespace).or_default();
        unindexed.owned.extend(owner.map(|node_id| Ownership::new(node_id, id.clone())));
        unindexed.names_by_id.push((id.into(), name));
        Ok(())
    }

    pub(crate) fn finish_loading(&mut self, Loaded(all): Loaded) -> io::Result<()> {
        for (namespace, Unindexed { mut names_by_id, mut owned }) in all {
            names_by_id.sort_unstable();
            let space = self.spaces.entry(namespace).or_default();
            if !names_by_id.into_iter().all(|(id, name)| space.index_id(id, name)) {
                return Err(io::Error::new(io::ErrorKind::InvalidData, "an instance occurs twice"));
            }
            owned.sort_unstable();
            space.owned.extend(owned);
        }
        Ok(())
    }
}

/// By namespace, the loaded rows that cannot yet be found by id or by node. Indexing them in the
/// snapshot's order would miss the cache at every row.
#[derive(Default)]
pub(crate) struct Loaded(BTreeMap<Text, Unindexed>);

#[derive(Default)]
struct Unindexed {
    names_by_id: Vec<(Hashed<Text>, Text)>,
    owned: Vec<Ownership>,
}

#[cfg(test)]
mod tests {
    use muster_proto::message;

    use super::*;
    use crate::Effects;
    use crate::hashed::checksum;

    #[test]
    fn nodes_and_ids_with_equal_checksums_stay_apart_and_in_order() {
        let [first, second] = ["buckeroo", "plumless"];
        assert_eq!(checksum(first), checksum(second));
        let mut services = Services::default();
        let mut effects = Effects::default();
        let step = &mut Step::after(FIRST_INDEX, &mut effects);
        for (node_id, id) in
            [(first, "z"), (first, second), (second, "m"), (first, first), (first, "a")]
        {
            let row = message!(Instance { id: id.into(), node_id: node_id.into() });
            services.upsert(row, step);
        }
        let ids = |services: &Services, node_id| {
            services.owned_by(node_id).into_iter().map(|row| row.id).collect::<Vec<_>>()
        };
        assert_eq!(ids(&services, first), ["a", first, second, "z"]);
        assert_eq!(services.count_owned_by(second), 1);

        services.delete_all_of(first, step);
        assert_eq!(services.counts().1, 1);
        assert_eq!(ids(&services, second), ["m"]);
        assert!(services.index_of_owner(second) > 0);
    }
}
