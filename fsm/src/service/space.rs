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
    /// Node id and instance id.
    owned: OrdSet<(Text, Text)>,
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

/// An id after its checksum. Ids share long prefixes and lie all over the heap, so comparing them
/// would cost a cache miss at each step of a search.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Hashed<T>(u32, T);

impl<T: AsRef<str>> From<T> for Hashed<T> {
    fn from(id: T) -> Self {
        Self(crc32fast::hash(id.as_ref().as_bytes()), id)
    }
}

impl Equivalent<Hashed<Text>> for Hashed<&str> {
    fn equivalent(&self, key: &Hashed<Text>) -> bool {
        self.compare(key).is_eq()
    }
}

impl Comparable<Hashed<Text>> for Hashed<&str> {
    fn compare(&self, key: &Hashed<Text>) -> Ordering {
        self.0.cmp(&key.0).then_with(|| self.1.cmp(&key.1))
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
        let (Hashed(_, id), name) = self.name_by_id.get_key_value(&Hashed::from(id))?;
        let key = (name.clone(), id.clone());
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

    pub(super) fn ids_of<'a>(&'a self, node_id: &'a str) -> impl Iterator<Item = &'a Text> {
        let from_there = self.owned.range(start_of(node_id)..);
        from_there.take_while(move |pair| *pair.0 == *node_id).map(|pair| &pair.1)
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
    /// then be given to [`Self::index_id`].
    pub(super) fn insert(
        &mut self,
        name: &str,
        id: Text,
        instance: &Instance,
        row: Row,
        index: u64,
    ) -> (Text, Text) {
        let (name, mut instances) = match self.services.get_key_value(name) {
            Some((name, service)) => (name.clone(), service.instances),
            None => {
                self.capitalized.extend(capitalized(name));
                (name.into(), Count::default())
            }
        };
        instances.add(instance, 1);
        self.services.insert(name.clone(), Service { index, instances });
        for tag in &instance.tags {
            self.tags.entry((name.clone(), tag.as_str().into())).or_default().add(instance, 1);
        }
        if !instance.node_id.is_empty() {
            self.owned.insert((instance.node_id.as_str().into(), id.clone()));
        }
        if instance.ttl_ms > 0 {
            self.ttl_ms_by_id.insert(id.clone(), instance.ttl_ms);
        }

        self.rows.insert((name.clone(), id.clone()), row);
        (name, id)
    }

    /// Returns the row's key. Nothing that is counted or indexed may differ from the old row.
    pub(super) fn replace(&mut self, id: &str, row: Row, index: u64) -> Option<(Text, Text)> {
        let (Hashed(_, id), name) = self.name_by_id.get_key_value(&Hashed::from(id))?;
        let key = (name.clone(), id.clone());
        *self.rows.get_mut(&key)? = row;
        self.services.get_mut(name)?.index = index;
        self.index = index;
        Some(key)
    }

    /// `instance` is as [`Self::get`] returned it.
    pub(super) fn remove(
        &mut self,
        instance: &Instance,
        index: u64,
    ) -> Option<((Text, Text), Row)> {
        let (Hashed(_, id), name) =
            self.name_by_id.remove_with_key(&Hashed::from(&*instance.id))?;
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
            let key = (name.clone(), tag.as_str().into());
            match self.tags.get_mut(&key).filter(|count| count.all > 1) {
                Some(count) => count.add(instance, -1),
                None => {
                    self.tags.remove(&key);
                }
            }
        }
        self.owned.remove(&(instance.node_id.as_str().into(), id.clone()));
        self.ttl_ms_by_id.remove(&id);
        self.rows.remove_with_key(&(name, id))
    }
}
