//! The copy of the log in sled, keyed by index and part number.
//!
//! The tree remembers the first damage that it meets, and refuses all later calls.

use std::io;
use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::OnceLock;

use super::records::{EncodedEntry, decode_entry};
use crate::environment::{Environment, PartKey, PartStore};
use crate::error::invalid_data;
use crate::machine::Format;
use crate::types::Entry;

/// sled moves a page of larger values into `blobs/`, which it never syncs.
const PART_BYTES: usize = 4096;

pub(super) struct Tree {
    store: Box<dyn PartStore>,
    damage: OnceLock<String>,
}

impl Tree {
    /// Makes an empty tree in place of whatever `path` holds.
    pub(super) fn create(environment: &Environment, path: &Path) -> io::Result<Self> {
        environment.platform.disk.remove_dir(path)?;
        Self::open(environment, path)
    }

    pub(super) fn open(environment: &Environment, path: &Path) -> io::Result<Self> {
        Ok(Self { store: (environment.open_store)(path)?, damage: OnceLock::new() })
    }

    /// What is wrong with the tree, once a call has found it damaged.
    pub(super) fn damage(&self) -> Option<String> {
        self.damage.get().cloned()
    }

    /// Remembers that the tree is damaged, and returns that as an error.
    pub(super) fn damaged(&self, cause: impl ToString) -> io::Error {
        invalid_data(self.damage.get_or_init(|| cause.to_string()))
    }

    pub(super) fn file_bytes(&self) -> io::Result<u64> {
        self.store.file_bytes()
    }

    /// Writes the entries, and returns how many keys that took.
    ///
    /// In format 1 a crash leaves all of them or none, since 0.1.0 takes part of an entry for
    /// damage. Format 2 needs no such promise, which costs sled a third more time and space.
    pub(super) fn insert(&self, entries: &[EncodedEntry], format: Format) -> io::Result<usize> {
        let mut parts = Vec::new();
        for entry in entries {
            for (part, bytes) in (0..).zip(entry.frame.chunks(PART_BYTES)) {
                parts.push((PartKey { index: entry.id.index, part }, bytes));
            }
        }
        match format {
            Format::V1 => self.call(|| self.store.insert_atomically(&parts))?,
            Format::V2 => {
                for &(key, bytes) in &parts {
                    self.call(|| self.store.insert(key, bytes))?;
                }
            }
        }
        Ok(parts.len())
    }

    /// Deletes the entries from `index` on, as one step.
    pub(super) fn truncate_from(&self, index: u64) -> io::Result<()> {
        let mut parts = self.store.parts(index..u64::MAX);
        let mut keys = Vec::new();
        while let Some((key, _)) = self.call(|| parts.next().transpose())? {
            keys.push(key);
        }
        self.call(|| self.store.remove_atomically(&keys))
    }

    /// Deletes up to `max_keys` parts from the start of the purged `indexes`. Returns the index
    /// from which some may be left.
    pub(super) fn sweep(&self, indexes: Range<u64>, max_keys: usize) -> io::Result<u64> {
        let mut parts = self.store.parts(indexes.clone());
        let mut deleted = 0;
        while let Some((key, _)) = self.call(|| parts.next().transpose())? {
            if deleted == max_keys {
                return Ok(key.index);
            }
            self.call(|| self.store.remove(key))?;
            deleted += 1;
        }
        Ok(indexes.end)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.call(|| self.store.sync())
    }

    /// Syncs the files that sled writes as it opens too, and their names.
    pub(super) fn sync_all(&self) -> io::Result<()> {
        self.call(|| self.store.sync_all())
    }

    /// Shows `visit` each stored entry of `indexes`, in order, until it breaks.
    ///
    /// An entry that is not whole is an error but is not remembered, since a sweep may be deleting it.
    pub(super) fn scan(
        &self,
        indexes: Range<u64>,
        mut visit: impl FnMut(Entry) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let mut parts = self.store.parts(indexes);
        let mut next_part = || self.call(|| parts.next().transpose());
        let mut next = next_part()?;
        while let Some(index) = next.as_ref().map(|(key, _)| key.index) {
            let mut frame = Vec::new();
            while let Some((_, part)) = next.take_if(|(key, _)| key.index == index) {
                frame.extend_from_slice(&part);
                next = next_part()?;
            }
            let entry = decode_entry(&frame)
                .map_err(|error| io::Error::new(error.kind(), format!("entry {index}: {error}")))?;
            if entry.log_id.index != index {
                return Err(invalid_data(format!("entry {index} is stored under the wrong key")));
            }
            if visit(entry).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Shows `visit` each stored entry of `indexes`, in order, until it fails.
    pub(super) fn try_scan(
        &self,
        indexes: Range<u64>,
        mut visit: impl FnMut(Entry) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut result = Ok(());
        self.scan(indexes, |entry| {
            result = visit(entry);
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        result
    }

    fn call<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if let Some(cause) = self.damage.get() {
            return Err(invalid_data(cause));
        }
        work().map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => self.damaged(error),
            _ => error,
        })
    }
}
