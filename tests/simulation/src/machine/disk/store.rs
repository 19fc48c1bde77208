//! The stand-in for sled, which loses and damages data as sled 0.34 does.
//!
//! A power cut keeps the first of the unsynced changes. If there were any, it may also destroy parts
//! that were synced long before. After such damage, or a flipped bit, the store fails to open, fails
//! at some key, or silently lacks some parts.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use muster_platform::Disk;
use muster_raft::{PartKey, PartStore, Parts};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;

use super::directory::NodeId;
use super::file_system::{FileSystem, Node};
use super::interface::HostDisk;

/// Reaches the disk whole or not at all. A part without a value is removed.
type Batch = Vec<(PartKey, Option<Bytes>)>;

#[derive(Default)]
pub(super) struct Store {
    visible: BTreeMap<PartKey, Bytes>,
    durable: BTreeMap<PartKey, Bytes>,
    unsynced: Vec<Batch>,
    unreadable_key: Option<PartKey>,
    fails_to_open: bool,
    /// The file grows with every insert and never shrinks.
    file_bytes: u64,
}

fn apply(batch: &Batch, parts: &mut BTreeMap<PartKey, Bytes>) {
    for (key, value) in batch {
        match value {
            Some(value) => parts.insert(*key, value.clone()),
            None => parts.remove(key),
        };
    }
}

impl Store {
    pub(super) fn sync(&mut self) {
        for batch in self.unsynced.drain(..) {
            apply(&batch, &mut self.durable);
        }
    }

    /// Returns whether it has destroyed something that was synced.
    pub(super) fn cut_power(&mut self, random: &mut SmallRng) -> bool {
        let was_writing = !self.unsynced.is_empty();
        self.unsynced.truncate(random.random_range(0..=self.unsynced.len()));
        self.sync();
        self.visible.clone_from(&self.durable);
        was_writing && random.random() && self.damage(random).is_some()
    }

    /// Damages a store that is synced and not empty, and says how.
    pub(super) fn damage(&mut self, random: &mut SmallRng) -> Option<String> {
        let key = *self.durable.keys().choose(random)?;
        let lost = match random.random_range(0..4) {
            0 => {
                self.fails_to_open = true;
                return Some("it no longer opens".into());
            }
            1 => {
                self.unreadable_key = Some(key);
                return Some(format!("entry {} is unreadable", key.index));
            }
            2 => key.index..u64::MAX,
            _ => key.index..key.index + random.random_range(1..20),
        };
        self.durable.retain(|key, _| !lost.contains(&key.index));
        self.visible.clone_from(&self.durable);
        Some(format!("entries from {} on are gone", key.index))
    }
}

fn damaged() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "sled cannot read it")
}

fn store_in(disk: &mut FileSystem, id: NodeId) -> io::Result<&mut Store> {
    match &mut disk.nodes[id] {
        Node::Store(store) => Ok(store),
        _ => Err(damaged()),
    }
}

pub(crate) fn open_store(disk: &HostDisk, dir: &Path) -> io::Result<Box<dyn PartStore>> {
    disk.create_dir(dir)?;
    let path = dir.join("db");
    let id = disk.find_or_add(&path, Node::Store(Store::default()))?;
    if store_in(&mut disk.0.disk(), id)?.fails_to_open {
        return Err(damaged());
    }
    Ok(Box::new(OpenStore { disk: disk.clone(), id, path }))
}

struct OpenStore {
    disk: HostDisk,
    id: NodeId,
    path: PathBuf,
}

impl OpenStore {
    fn change(&self, batch: Batch) -> io::Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        let mut disk = self.disk.begin("write", &self.path)?;
        self.disk.take_room(&mut disk, &self.path)?;
        let store = store_in(&mut disk, self.id)?;
        let values = batch.iter().filter_map(|(_, value)| value.as_ref());
        store.file_bytes += values.map(|value| value.len() as u64).sum::<u64>();
        apply(&batch, &mut store.visible);
        store.unsynced.push(batch);
        Ok(())
    }

    /// The first part from `from` on, unless that belongs to the entry `end` or a later one.
    fn next_part(&self, from: PartKey, end: u64) -> io::Result<Option<(PartKey, Bytes)>> {
        let mut disk = self.disk.0.disk();
        let store = store_in(&mut disk, self.id)?;
        match store.visible.range(from..).next().filter(|(key, _)| key.index < end) {
            Some((key, _)) if store.unreadable_key == Some(*key) => Err(damaged()),
            found => Ok(found.map(|(key, value)| (*key, value.clone()))),
        }
    }
}

impl PartStore for OpenStore {
    fn insert(&self, key: PartKey, value: &[u8]) -> io::Result<()> {
        self.insert_atomically(&[(key, value)])
    }

    fn remove(&self, key: PartKey) -> io::Result<()> {
        self.change(vec![(key, None)])
    }

    fn insert_atomically(&self, parts: &[(PartKey, &[u8])]) -> io::Result<()> {
        let copy = |&(key, value)| (key, Some(Bytes::copy_from_slice(value)));
        self.change(parts.iter().map(copy).collect())
    }

    /// Only a truncation of the log calls this.
    fn remove_atomically(&self, keys: &[PartKey]) -> io::Result<()> {
        if !keys.is_empty() {
            self.disk.0.timeline.count("Log: entries were truncated");
        }
        self.change(keys.iter().map(|&key| (key, None)).collect())
    }

    fn parts(&self, indexes: Range<u64>) -> Parts<'_> {
        let mut from = PartKey { index: indexes.start, part: 0 };
        Box::new(std::iter::from_fn(move || {
            let found = self.next_part(from, indexes.end).transpose()?;
            if let Ok((key, _)) = &found {
                from = PartKey { index: key.index, part: key.part + 1 };
            }
            Some(found)
        }))
    }

    fn file_bytes(&self) -> io::Result<u64> {
        Ok(store_in(&mut self.disk.0.disk(), self.id)?.file_bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.begin("sync", &self.path)?.sync(self.id);
        Ok(())
    }

    fn sync_all(&self) -> io::Result<()> {
        self.sync()?;
        self.path.ancestors().skip(1).take(2).try_for_each(|dir| self.disk.sync(dir))
    }
}
