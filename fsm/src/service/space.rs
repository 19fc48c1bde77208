//! One namespace's instances and what is derived from them, kept in step so that no read scans.
//!
//! Maps are flat: a map for each service would cost a tree node for each, which is more than a
//! small service's rows.

use std::cmp::Ordering;
use std::sync::Arc;

use equivalent::{Comparable, Equivalent};
use imbl::{OrdMap, OrdSet};
use muster_proto::v1::{CheckStatus, Health, Instance};
use prost::Message;

use crate::hashed::{Hashed, checksum};
use crate::spellings::{capitalized, spellings};

pub(super) type Text = Arc<str>;

/// An instance, encoded without the three fields that its key holds. A decoded one takes about
/// three times the memory.
pub(super) type Row = Arc<[u8]>;

#[derive(Clone, Default)]
pub(super) struct Space {
    pub(super) index: u64,
    pub(super) services: OrdMap<Text, Service>,
    /// By service name and id.
    pub(super) rows: OrdMap<(Text, Text), Row>,
    /// How often each tag occurs, by service name and tag.
    pub(super) tags: OrdMap<(Text, Text), Count>,
    name_by_id: OrdMap<Hashed<Text>, Text>,
    pub(super) owned: OrdSet<Ownership>,
    pub(super) ttl_ms_by_id: OrdMap<Text, u64>,
    /// The service names that have a capital, each after its lower-case form.
    capitalized: OrdSet<(Text, Text)>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Service {
    pub(super) index: u64,
    pub(super) instances: Count,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    all: u32,
    passing: u32,
    /// These are among the passing ones.
    warning: u32,
}

impl Count {
    pub(super) fn of(instance: &Instance) -> Self {
        let mut count = Self::default();
        count.add(instance, 1);
        count
    }

    pub(super) fn all(self) -> usize {
        self.all as usize
    }

    /// The passing ones, and the critical ones.
    pub(super) fn by_health(self) -> (u32, u32) {
        (self.passing, self.all.saturating_sub(self.passing))
    }

    pub(super) fn warning(self) -> u32 {
        self.warning
    }

    pub(super) fn any(self, include_critical: bool) -> bool {
        include_critical || self.passing > 0
    }

    fn add(&mut self, instance: &Instance, sign: i32) {
        self.all = self.all.saturating_add_signed(sign);
        if instance.status() == Health::Passing {
            self.passing = self.passing.saturating_add_signed(sign);
        }
        if instance.grade() == CheckStatus::Warning {
            self.warning = self.warning.saturating_add_signed(sign);
        }
    }
}

/// That a node owns an instance. A search reads no id until the checksums of both are equal.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ownership {
    node_checksum: u32,
    id_checksum: u32,
    node_id: Text,
    id: Text,
}

impl Ownership {
    pub(super) fn new(node_id: Text, id: Text) -> Self {
        Self { node_checksum: checksum(&*node_id), id_checksum: checksum(&*id), node_id, id }
    }
}

/// Finds a service's tag without allocating a key.
struct TagOf<'a>(&'a str, &'a str);

impl Equivalent<(Text, Text)> for TagOf<'_> {
    fn equivalent(&self, key: &(Text, Text)) -> bool {
        self.compare(key).is_eq()
    }
}

impl Comparable<(Text, Text)> for TagOf<'_> {
    fn compare(&self, (name, tag): &(Text, Text)) -> Ordering {
        (self.0, self.1).cmp(&(name, tag))
    }
}

/// A whole instance that shares its memory with the table.
pub(crate) struct Encoded {
    pub(super) namespace: Text,
    pub(super) key: (Text, Text),
    pub(super) row: Row,
}

impl Encoded {
    pub(crate) fn decode(&self) -> Instance {
        decode(&self.namespace, &self.key, &self.row)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.key.1.len() + self.row.len()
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
    instance.service_name = String::from(&**name);
    instance.id = String::from(&**id);
    instance
}

impl Space {
    pub(super) fn get(&self, namespace: &str, id: &str) -> Option<Instance> {
        let key = self.key_of(id)?;
        Some(decode(namespace, &key, self.rows.get(&key)?))
    }

    /// The instances of the service `name`, in order of id.
    pub(super) fn instances_of<'a>(
        &'a self,
        namespace: &'a str,
        name: &'a str,
    ) -> impl Iterator<Item = Instance> {
        let rows = self.rows.range(start_of(name)..).take_while(move |((of, _), _)| **of == *name);
        rows.map(|(key, row)| decode(namespace, key, row))
    }

    pub(super) fn key_of(&self, id: &str) -> Option<(Text, Text)> {
        let (id, name) = self.name_by_id.get_key_value(&Hashed::from(id))?;
        Some((name.clone(), id.1.clone()))
    }

    /// In no order that a caller may rely on.
    fn unordered_ids_of<'a>(&'a self, node_id: &'a str) -> impl Iterator<Item = &'a Text> {
        let node_checksum = checksum(node_id);
        let least = Ownership {
            node_checksum,
            id_checksum: 0,
            node_id: Text::default(),
            id: Text::default(),
        };
        let alike =
            self.owned.range(least..).take_while(move |own| own.node_checksum == node_checksum);
        alike.filter(move |own| *own.node_id == *node_id).map(|own| &own.id)
    }

    /// The ids of the node's instances, in order.
    pub(super) fn ids_of<'a>(&'a self, node_id: &'a str) -> impl Iterator<Item = &'a Text> {
        let mut ids: Vec<_> = self.unordered_ids_of(node_id).collect();
        ids.sort_unstable();
        ids.into_iter()
    }

    pub(super) fn count_of(&self, node_id: &str) -> usize {
        self.unordered_ids_of(node_id).count()
    }

    /// The service of each of the node's instances.
    pub(super) fn services_of<'a>(&'a self, node_id: &'a str) -> impl Iterator<Item = Text> {
        self.ids_of(node_id).filter_map(|id| self.name_by_id.get(&Hashed::from(&**id)).cloned())
    }

    /// The services that are named `lower_case` in any mix of cases.
    pub(super) fn spelt_like<'a>(
        &'a self,
        lower_case: &'a str,
    ) -> impl Iterator<Item = (&'a Text, &'a Service)> {
        spellings(&self.capitalized, lower_case)
            .filter_map(|name| self.services.get_key_value(name))
    }

    /// Lets a row of the service `name` be found by its id. Returns false if another had that id.
    pub(super) fn index_id(&mut self, id: Hashed<Text>, name: Text) -> bool {
        self.name_by_id.insert(id, name).is_none()
    }

    /// Returns the row's key, whose name is the one copy that the service's keys share. It must
    /// then be given to [`Self::index_id`], and be added to `owned` if the instance has a node.
    pub(super) fn insert(
        &mut self,
        name: &str,
        id: Text,
        instance: &Instance,
        row: Row,
        index: u64,
    ) -> (Text, Text) {
        let name = match self.services.get_key_value_mut(name) {
            Some((name, service)) => {
                service.index = index;
                service.instances.add(instance, 1);
                name.clone()
            }
            None => {
                let name = Text::from(name);
                self.capitalized.extend(capitalized(&name));
                self.services
                    .insert(name.clone(), Service { index, instances: Count::of(instance) });
                name
            }
        };
        for tag in &instance.tags {
            match self.tags.get_mut(&TagOf(&name, tag)) {
                Some(count) => count.add(instance, 1),
                None => {
                    _ = self.tags.insert((name.clone(), tag.as_str().into()), Count::of(instance))
                }
            }
        }
        if instance.ttl_ms > 0 {
            self.ttl_ms_by_id.insert(id.clone(), instance.ttl_ms);
        }

        self.rows.insert((name.clone(), id.clone()), row);
        (name, id)
    }

    /// Returns the row's key. Nothing that is counted or indexed may differ from the old row.
    pub(super) fn replace(&mut self, id: &str, row: Row, index: u64) -> Option<(Text, Text)> {
        let key = self.key_of(id)?;
        *self.rows.get_mut(&key)? = row;
        self.services.get_mut(&key.0)?.index = index;
        self.index = index;
        Some(key)
    }

    /// `instance` is as [`Self::get`] returned it.
    pub(super) fn remove(
        &mut self,
        instance: &Instance,
        index: u64,
    ) -> Option<((Text, Text), Row)> {
        let (hashed_id, name) = self.name_by_id.remove_with_key(&Hashed::from(&*instance.id))?;
        let id = hashed_id.1;
        self.index = index;
        if let Some(service) =
            self.services.get_mut(&name).filter(|service| service.instances.all > 1)
        {
            service.index = index;
            service.instances.add(instance, -1);
        } else {
            self.services.remove(&name);
            capitalized(&name).and_then(|pair| self.capitalized.remove(&pair));
        }
        for tag in &instance.tags {
            let key = TagOf(&name, tag);
            match self.tags.get_mut(&key).filter(|count| count.all > 1) {
                Some(count) => count.add(instance, -1),
                None => {
                    self.tags.remove(&key);
                }
            }
        }
        self.owned.remove(&Ownership::new(instance.node_id.as_str().into(), id.clone()));
        self.ttl_ms_by_id.remove(&id);
        self.rows.remove_with_key(&(name, id))
    }
}
