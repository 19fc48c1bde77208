//! The instances and what is derived from them, kept in step so that no read scans the table.
//!
//! Maps are flat within a namespace: a map for each service would cost a tree node for each,
//! which is more than a small service's rows.

use std::io;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use muster_proto::v1::Instance;
use prost::Message;

use crate::Topic;
use crate::log::record::Content;
use crate::log::{IndexRecord, InstanceRecord};
use crate::state::{FIRST_INDEX, Step};

pub(super) type Text = Arc<str>;

/// An instance, encoded without the three fields that its key holds. A decoded one takes about
/// three times the memory.
type Row = Arc<[u8]>;

#[derive(Clone)]
pub(crate) struct Services {
    /// Only the namespaces that hold an instance.
    pub(super) spaces: OrdMap<Text, Space>,
    /// Of the last change to any instance.
    pub(crate) index: u64,
    /// Of the last time that an instance left a service. An absent service reports it, so its
    /// index cannot fall, and no tombstone is needed.
    pub(crate) departure_index: u64,
}

#[derive(Clone, Default)]
pub(super) struct Space {
    pub(super) index: u64,
    pub(super) services: OrdMap<Text, Service>,
    /// By service name and id.
    pub(super) rows: OrdMap<(Text, Text), Row>,
    /// How often each tag occurs, by service name and tag.
    pub(super) tags: OrdMap<(Text, Text), u32>,
    name_by_id: OrdMap<Text, Text>,
    /// Node id and instance id.
    owned: OrdSet<(Text, Text)>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Service {
    pub(super) index: u64,
    pub(super) instances: usize,
}

impl Default for Services {
    fn default() -> Self {
        Self { spaces: OrdMap::new(), index: FIRST_INDEX, departure_index: FIRST_INDEX }
    }
}

/// The least key that starts with `first`.
pub(super) fn start_of(first: &str) -> (Text, Text) {
    (first.into(), Text::default())
}

pub(super) fn decode(namespace: &str, (name, id): &(Text, Text), row: &Row) -> Instance {
    // Every row was encoded here, or decoded once when it was loaded.
    let mut instance = Instance::decode(&row[..]).unwrap_or_default();
    instance.namespace = namespace.to_owned();
    (instance.service_name, instance.id) = (String::from(&**name), String::from(&**id));
    instance
}

/// The order of tags is no difference.
fn says_the_same(old: &Instance, new: &Instance) -> bool {
    let normal = |instance: &Instance| {
        let mut instance = instance.clone();
        instance.tags.sort_unstable();
        (instance.create_index, instance.modify_index) = (0, 0);
        instance
    };
    normal(old) == normal(new)
}

impl Services {
    pub(crate) fn count_in(&self, namespace: &str) -> usize {
        self.spaces.get(namespace).map_or(0, |space| space.rows.len())
    }

    pub(super) fn get(&self, namespace: &str, id: &str) -> Option<Instance> {
        let space = self.spaces.get(namespace)?;
        let (id, name) = space.name_by_id.get_key_value(id)?;
        let key = (name.clone(), id.clone());
        Some(decode(namespace, &key, space.rows.get(&key)?))
    }

    pub(super) fn upsert(&mut self, mut instance: Instance, step: &mut Step) {
        let old = self.get(&instance.namespace, &instance.id);
        if let Some(old) = &old {
            if says_the_same(old, &instance) {
                return;
            }
            let departure_index = self.departure_index;
            self.remove(old, step);
            if old.service_name == instance.service_name {
                self.departure_index = departure_index;
            }
        }
        self.index = step.change(Topic::Services);
        instance.modify_index = self.index;
        instance.create_index = old.map_or(self.index, |old| old.create_index);

        let namespace = std::mem::take(&mut instance.namespace);
        let (name, id) =
            (std::mem::take(&mut instance.service_name), std::mem::take(&mut instance.id));
        let space = self.spaces.entry(namespace.into()).or_default();
        space.index = self.index;
        let name =
            space.insert(&name, id.into(), &instance, instance.encode_to_vec().into(), self.index);
        step.change(Topic::Service(name));
    }

    /// `instance` is as [`Self::get`] returned it.
    pub(super) fn remove(&mut self, instance: &Instance, step: &mut Step) {
        let Some(space) = self.spaces.get_mut(&*instance.namespace) else { return };
        self.index = step.change(Topic::Services);
        self.departure_index = step.change(Topic::Service(instance.service_name.as_str().into()));
        space.remove(instance, self.index);
        if space.rows.is_empty() {
            self.spaces.remove(&*instance.namespace);
        }
    }

    pub(crate) fn delete_all_of(&mut self, node_id: &str, step: &mut Step) {
        for (namespace, space) in &self.spaces.clone() {
            for (_, id) in
                space.owned.range(start_of(node_id)..).take_while(|(node, _)| **node == *node_id)
            {
                if let Some(instance) = self.get(namespace, id) {
                    self.remove(&instance, step);
                }
            }
        }
    }

    /// Raises every index but the rows' own, which a read raises as it decodes them.
    pub(crate) fn stamp(&mut self, index: u64) {
        (self.index, self.departure_index) = (index, index);
        let stamped = |(namespace, mut space): (Text, Space)| {
            let services = space.services.into_iter();
            space.services =
                services.map(|(name, service)| (name, Service { index, ..service })).collect();
            (namespace, Space { index, ..space })
        };
        self.spaces = std::mem::take(&mut self.spaces).into_iter().map(stamped).collect();
    }

    /// How many services and how many instances.
    pub(crate) fn counts(&self) -> (usize, usize) {
        self.spaces
            .values()
            .fold((0, 0), |sum, space| (sum.0 + space.services.len(), sum.1 + space.rows.len()))
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Content> {
        let index_record = |name: &Text, index| IndexRecord { name: String::from(&**name), index };
        self.spaces.iter().flat_map(move |(namespace, space)| {
            let services = space.services.iter().flat_map(move |(name, service)| {
                let rows = space.rows.range(start_of(name)..).take(service.instances);
                let rows = rows.map(|((_, id), row)| InstanceRecord {
                    id: String::from(&**id),
                    rest: row.to_vec(),
                });
                let header = Content::Service(index_record(name, service.index));
                std::iter::once(header).chain(rows.map(Content::Instance))
            });
            std::iter::once(Content::Space(index_record(namespace, space.index))).chain(services)
        })
    }

    pub(crate) fn load(
        &mut self,
        space: &IndexRecord,
        service: &IndexRecord,
        row: InstanceRecord,
    ) -> io::Result<()> {
        let instance = Instance::decode(&row.rest[..])?;
        let stored = self.spaces.entry(space.name.as_str().into()).or_default();
        if stored.name_by_id.contains_key(&*row.id) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "an instance occurs twice"));
        }
        stored.index = space.index;
        stored.insert(&service.name, row.id.into(), &instance, row.rest.into(), service.index);
        Ok(())
    }
}

impl Space {
    /// Returns the one copy of `name` that the service's keys share.
    fn insert(&mut self, name: &str, id: Text, instance: &Instance, row: Row, index: u64) -> Text {
        let (name, instances) = match self.services.get_key_value(name) {
            Some((name, service)) => (name.clone(), service.instances + 1),
            None => (name.into(), 1),
        };
        self.services.insert(name.clone(), Service { index, instances });
        for tag in &instance.tags {
            *self.tags.entry((name.clone(), tag.as_str().into())).or_default() += 1;
        }
        if !instance.node_id.is_empty() {
            self.owned.insert((instance.node_id.as_str().into(), id.clone()));
        }
        self.name_by_id.insert(id.clone(), name.clone());
        self.rows.insert((name.clone(), id), row);
        name
    }

    fn remove(&mut self, instance: &Instance, index: u64) {
        let Some((id, name)) = self.name_by_id.remove_with_key(&*instance.id) else { return };
        self.index = index;
        match self.services.get_mut(&name).filter(|service| service.instances > 1) {
            Some(service) => *service = Service { index, instances: service.instances - 1 },
            None => drop(self.services.remove(&name)),
        }
        for tag in &instance.tags {
            let key = (name.clone(), tag.as_str().into());
            match self.tags.get_mut(&key).filter(|count| **count > 1) {
                Some(count) => *count -= 1,
                None => drop(self.tags.remove(&key)),
            }
        }
        self.owned.remove(&(instance.node_id.as_str().into(), id.clone()));
        self.rows.remove(&(name, id));
    }
}
