//! The objects that are held.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use muster_proto::v1::{Held, Initializers, Instance, ObjectKind};

use crate::log::HoldRecord;
use crate::state::FIRST_INDEX;
use crate::{Lease, State};

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(super) kind: ObjectKind,
    pub(super) namespace: String,
    pub(super) id: String,
}

impl Key {
    pub(crate) fn instance(namespace: &str, id: &str) -> Self {
        Self { kind: ObjectKind::Service, namespace: namespace.into(), id: id.into() }
    }

    pub(crate) fn module(name: &str) -> Self {
        Self { kind: ObjectKind::Module, namespace: String::new(), id: name.into() }
    }
}

impl HoldRecord {
    pub(crate) fn held(&self) -> &Held {
        static NONE: LazyLock<Held> = LazyLock::new(Held::default);
        self.held.as_ref().unwrap_or(&NONE)
    }

    pub(super) fn list(&self) -> &Initializers {
        static NONE: LazyLock<Initializers> = LazyLock::new(Initializers::default);
        self.held().initializers.as_ref().unwrap_or(&NONE)
    }

    pub(super) fn list_mut(&mut self) -> &mut Initializers {
        self.held.get_or_insert_default().initializers.get_or_insert_default()
    }

    pub(super) fn key(&self) -> Key {
        let held = self.held();
        Key { kind: held.kind(), namespace: held.namespace.clone(), id: held.id.clone() }
    }

    /// With its list, as reads show it.
    pub(super) fn shown_instance(&self) -> Option<Instance> {
        let mut instance = self.instance.clone()?;
        instance.initializers = Some(self.list().clone());
        Some(instance)
    }

    fn turn(&self) -> Option<(String, u64, Key)> {
        let first = self.list().pending.first().filter(|_| self.list().failure.is_empty())?;
        Some((first.clone(), self.turn_since_ms, self.key()))
    }

    fn ownership(&self) -> Option<(String, Key)> {
        Some((
            self.instance.as_ref().filter(|own| !own.node_id.is_empty())?.node_id.clone(),
            self.key(),
        ))
    }
}

#[derive(Clone)]
pub(crate) struct Holds {
    by_key: OrdMap<Key, Arc<HoldRecord>>,
    /// By initializer, and by when its turn came.
    turns: OrdSet<(String, u64, Key)>,
    by_node: OrdSet<(String, Key)>,
    pub(crate) index: u64,
}

impl Default for Holds {
    fn default() -> Self {
        Self {
            by_key: OrdMap::new(),
            turns: OrdSet::new(),
            by_node: OrdSet::new(),
            index: FIRST_INDEX,
        }
    }
}

impl Holds {
    pub(super) fn get(&self, key: &Key) -> Option<&HoldRecord> {
        self.by_key.get(key).map(|hold| &**hold)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &HoldRecord> {
        self.by_key.values().map(|hold| &**hold)
    }

    pub(crate) fn instance(&self, namespace: &str, id: &str) -> Option<&Instance> {
        (!self.by_key.is_empty())
            .then(|| self.get(&Key::instance(namespace, id)))??
            .instance
            .as_ref()
    }

    /// Of the module of this name, while it is held.
    pub(crate) fn list_of(&self, module: &str) -> Option<&Initializers> {
        self.get(&Key::module(module)).map(HoldRecord::list)
    }

    pub(crate) fn of_node<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a HoldRecord> {
        let owned = self
            .by_node
            .range((id.to_owned(), Key::default())..)
            .take_while(move |(node, _)| node == id);
        owned.filter_map(|(_, key)| self.get(key))
    }

    pub(crate) fn instances_of<'a>(
        &'a self,
        node_id: &'a str,
    ) -> impl Iterator<Item = &'a Instance> {
        self.of_node(node_id).filter_map(|hold| hold.instance.as_ref())
    }

    pub(crate) fn keys_of(&self, node_id: &str) -> Vec<Key> {
        self.of_node(node_id).map(HoldRecord::key).collect()
    }

    /// Those whose turn with it has come, longest waiting first.
    pub(super) fn awaiting<'a>(
        &'a self,
        initializer: &'a str,
    ) -> impl Iterator<Item = &'a HoldRecord> {
        let turns = self.turns.range((initializer.to_owned(), 0, Key::default())..);
        turns
            .take_while(move |(name, ..)| name == initializer)
            .filter_map(|(.., key)| self.get(key))
    }

    pub(crate) fn count(&self) -> usize {
        self.by_key.len()
    }

    pub(crate) fn count_in(&self, namespace: &str) -> usize {
        let from = self.by_key.range(Key::instance(namespace, "")..);
        from.take_while(|(key, _)| key.namespace == namespace).count()
    }

    pub(crate) fn leases(&self) -> impl Iterator<Item = (Lease, Duration)> {
        let leased =
            self.all().filter_map(|hold| hold.instance.as_ref()).filter(|row| row.ttl_ms > 0);
        leased.map(|row| {
            (
                Lease::Instance(row.namespace.as_str().into(), row.id.as_str().into()),
                Duration::from_millis(row.ttl_ms),
            )
        })
    }

    /// This and the next two are what a read adds if it includes held instances.
    pub(crate) fn instances_if(&self, is_included: bool) -> impl Iterator<Item = &HoldRecord> {
        is_included.then(|| self.all()).into_iter().flatten()
    }

    pub(crate) fn index_if(&self, is_included: bool) -> u64 {
        if is_included { self.index } else { 0 }
    }

    pub(crate) fn cost_if(&self, is_included: bool) -> usize {
        if is_included { self.by_key.len() } else { 0 }
    }

    /// No hold may have its key.
    pub(crate) fn insert(&mut self, hold: HoldRecord) {
        self.turns.extend(hold.turn());
        self.by_node.extend(hold.ownership());
        self.by_key.insert(hold.key(), hold.into());
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<HoldRecord> {
        let hold = self.by_key.remove(key)?;
        hold.turn().and_then(|turn| self.turns.remove(&turn));
        hold.ownership().and_then(|pair| self.by_node.remove(&pair));
        Some(Arc::unwrap_or_clone(hold))
    }

    /// They come from a backup, whose clock is not this one, so each turn starts afresh.
    pub(crate) fn reindexed(&self, index: u64, clock_ms: u64) -> Self {
        let mut reindexed = Self { index, ..Self::default() };
        for mut hold in self.all().cloned() {
            hold.held.get_or_insert_default().modify_index = index;
            hold.turn_since_ms = clock_ms;
            reindexed.insert(hold);
        }
        reindexed
    }
}

impl State {
    /// A state for one read, in which the instances of `holds` are among the others.
    pub(crate) fn showing<'a>(
        &'a self,
        holds: impl Iterator<Item = &'a HoldRecord>,
    ) -> Cow<'a, Self> {
        let mut state = Cow::Borrowed(self);
        for instance in holds.filter_map(HoldRecord::shown_instance) {
            state.to_mut().services.insert(instance);
        }
        state
    }
}
