//! The keys, the indexes that their readers wait on, and their lock delays.

use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use muster_proto::Error;
use muster_proto::limits::{ALL_KEYS_BYTES, KEYS};
use muster_proto::v1::{KeyValue, Reason};

use crate::log::record::Content;
use crate::log::{IndexRecord, LockDelay};
use crate::step::Step;
use crate::{Change, Topic};

pub(crate) type Key = Arc<str>;

const MAX_TOMBSTONES: usize = 16_384;

#[derive(Clone, Default)]
pub(crate) struct Keys {
    entries: OrdMap<Key, Arc<KeyValue>>,
    /// The index at which each key was deleted, so that other deletions do not concern its readers.
    tombstones: OrdMap<Key, u64>,
    /// The entries and the tombstones, in the order of their last change.
    by_index: OrdSet<(u64, Key)>,
    /// The index at which the tombstones were last dropped. No absent key and no prefix reports less.
    pub(crate) purge_index: u64,
    /// The keys of `entries` that are held, each after its session.
    held: OrdSet<(Arc<str>, Key)>,
    pub(super) delays: OrdMap<Key, LockDelay>,
    /// Of all keys and values.
    bytes: usize,
}

pub(super) fn bytes_of(entry: &KeyValue) -> usize {
    entry.key.len() + entry.value.len()
}

fn under<'a, V>(
    map: &'a OrdMap<Key, V>,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a Key, &'a V)> {
    let from_prefix = map.range::<_, str>((Included(prefix), Unbounded));
    from_prefix.take_while(move |(key, _)| key.starts_with(prefix))
}

impl Keys {
    pub(super) fn get(&self, key: &str) -> Option<&KeyValue> {
        self.entries.get(key).map(|entry| &**entry)
    }

    pub(super) fn starting_with<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = &'a KeyValue> {
        under(&self.entries, prefix).map(|(_, entry)| &**entry)
    }

    pub(crate) fn held_by<'a>(&'a self, session: &'a str) -> impl Iterator<Item = &'a Key> {
        let from_session = self.held.range((Arc::from(session), Key::default())..);
        from_session.take_while(move |(holder, _)| **holder == *session).map(|(_, key)| key)
    }

    pub(crate) fn count(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn count_held(&self) -> usize {
        self.held.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn index_of_key(&self, key: &str) -> u64 {
        match self.get(key) {
            Some(entry) => entry.modify_index,
            None => self.tombstones.get(key).copied().unwrap_or(self.purge_index),
        }
    }

    /// It reads the prefix's keys and the newest changes in turns, and stops when either gives the
    /// answer. That is quick for a small prefix, and for one that has just changed.
    pub(super) fn index_of_prefix(&self, prefix: &str) -> u64 {
        let of_entries = self.starting_with(prefix).map(|entry| entry.modify_index);
        let own = of_entries.chain(under(&self.tombstones, prefix).map(|(_, index)| *index));
        let mut newest = self.purge_index;
        for (own_index, (recent_index, key)) in own.zip(self.by_index.iter().rev()) {
            if key.starts_with(prefix) {
                return newest.max(*recent_index);
            }
            newest = newest.max(own_index);
        }
        newest
    }

    /// Fails if `new` cannot take the place of `old`. A full table takes whatever does not grow it.
    /// A delay counts as a key, since it may outlast its own.
    pub(super) fn check_room(&self, old: Option<&KeyValue>, new: &KeyValue) -> Result<(), Error> {
        let growth = bytes_of(new).saturating_sub(old.map_or(0, bytes_of));
        let limit = if old.is_none() && self.entries.len() + self.delays.len() >= KEYS {
            format!("{KEYS} keys")
        } else if growth > 0 && self.bytes + growth > ALL_KEYS_BYTES {
            format!("{} MiB of keys and values", ALL_KEYS_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Reason::TooLarge.because(format!(
            "a region holds at most {limit}; delete some with `muster kv delete`"
        )))
    }

    /// Sets the entry's indexes, and returns it as it then stands. An equal entry changes nothing.
    pub(super) fn store(&mut self, mut entry: KeyValue, step: &mut Step) -> Arc<KeyValue> {
        let key = match self.entries.get_key_value(&*entry.key) {
            Some((_, old)) if **old == entry => return old.clone(),
            Some((key, _)) => key.clone(),
            None => Key::from(&*entry.key),
        };
        entry.modify_index = step.change(Topic::Key(key.clone()));
        if entry.create_index == 0 {
            entry.create_index = entry.modify_index;
        }
        step.announce(Change::key(entry.without_value(), false));
        if let Some(index) = self.tombstones.remove(&key) {
            self.by_index.remove(&(index, key.clone()));
        }
        self.insert(key, entry)
    }

    pub(super) fn remove(&mut self, key: &str, step: &mut Step) {
        let Some((key, entry)) = self.entries.remove_with_key(key) else { return };
        self.unindex(&key, &entry);
        let index = step.change(Topic::Key(key.clone()));
        step.announce(Change::key(entry.without_value(), true));
        if self.tombstones.len() >= MAX_TOMBSTONES {
            for (key, index) in std::mem::take(&mut self.tombstones) {
                self.by_index.remove(&(index, key));
            }
            self.purge_index = index;
        }
        self.insert_tombstone(key, index);
    }

    fn insert(&mut self, key: Key, entry: KeyValue) -> Arc<KeyValue> {
        let entry = Arc::new(entry);
        if let Some(old) = self.entries.insert(key.clone(), entry.clone()) {
            self.unindex(&key, &old);
        }
        self.bytes += bytes_of(&entry);
        if !entry.session.is_empty() {
            self.held.insert((entry.session.as_str().into(), key.clone()));
        }
        self.by_index.insert((entry.modify_index, key));
        entry
    }

    fn unindex(&mut self, key: &Key, entry: &KeyValue) {
        self.bytes -= bytes_of(entry);
        self.by_index.remove(&(entry.modify_index, key.clone()));
        if !entry.session.is_empty() {
            self.held.remove(&(Arc::from(&*entry.session), key.clone()));
        }
    }

    fn insert_tombstone(&mut self, key: Key, index: u64) {
        self.by_index.insert((index, key.clone()));
        self.tombstones.insert(key, index);
    }

    /// Takes the entries of a backup, as changed at `index`, and adds its delays to those that run.
    pub(super) fn replace_with(&mut self, backup: &Self, index: u64) {
        *self = Self { delays: std::mem::take(&mut self.delays), ..Self::default() };
        for (key, entry) in &backup.entries {
            let mut entry = KeyValue::clone(entry);
            entry.modify_index = index;
            self.insert(key.clone(), entry);
        }
        for delay in backup.delays.values() {
            self.delay(&delay.key, delay.ms, index);
        }
    }

    /// Begins a lock delay at `index`. It is no shorter than one that runs.
    pub(super) fn delay(&mut self, key: &str, ms: u64, index: u64) {
        let ms = ms.max(self.delays.get(key).map_or(0, |running| running.ms));
        self.load_delay(LockDelay { key: key.into(), index, ms });
    }

    /// Delays end without a new index, so a backup leaves them out.
    pub(crate) fn without_delays(&self) -> Self {
        Self { delays: OrdMap::new(), ..self.clone() }
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = Content> {
        let tombstone = |(key, &index): (&Key, &u64)| IndexRecord { name: key.to_string(), index };
        (self.entries.values().map(|entry| Content::Key(KeyValue::clone(entry))))
            .chain(self.tombstones.iter().map(tombstone).map(Content::DeletedKey))
            .chain(self.delays.values().cloned().map(Content::LockDelay))
    }

    pub(crate) fn load(&mut self, entry: KeyValue) {
        self.insert(entry.key.as_str().into(), entry);
    }

    pub(crate) fn load_tombstone(&mut self, IndexRecord { name, index }: IndexRecord) {
        self.insert_tombstone(name.into(), index);
    }

    pub(crate) fn load_delay(&mut self, delay: LockDelay) {
        self.delays.insert(delay.key.as_str().into(), delay);
    }
}
