//! Log records in sled, keyed by index and part number.
//!
//! sled answers damage with an error, with a panic, or by leaving data out. Here the first two
//! become an error of kind `InvalidData`, which the tree remembers: it refuses all later calls.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::ops::{ControlFlow, Range};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::data_dir::Format;
use super::files;
use super::records::{EncodedEntry, decode_entry};
use crate::error::invalid_data;
use crate::types::Entry;

/// sled moves a page of larger values into `blobs/`, which it never syncs.
const PART_BYTES: usize = 4096;
const CACHE_BYTES: u64 = 2 << 20;

thread_local! {
    static IS_IN_SLED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread comes from sled and is about to be handled as damage.
/// A panic hook that ends the process must let such a panic pass.
pub fn is_panic_handled() -> bool {
    IS_IN_SLED.get()
}

pub(super) struct Tree {
    path: PathBuf,
    db: sled::Db,
    /// sled's data file, opened a second time in order to sync it.
    file: File,
    damage: OnceLock<String>,
}

impl Tree {
    /// Makes an empty tree in place of whatever `path` holds.
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        files::remove_dir(path)?;
        Self::open(path)
    }

    pub(super) fn open(path: &Path) -> io::Result<Self> {
        // sled writes an index of itself as it opens, and takes one that a crash left half written for damage.
        for entry in fs::read_dir(path).into_iter().flatten() {
            let file = entry?.path();
            if file.extension().is_some_and(|ending| ending == "generating") {
                fs::remove_file(file)?;
            }
        }
        let db = call_sled(|| sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open())?;
        let file = File::open(path.join("db"))?;
        Ok(Self { path: path.to_owned(), db, file, damage: OnceLock::new() })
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
        Ok(self.file.metadata()?.len())
    }

    /// Writes the entries, and returns how many keys that took.
    ///
    /// In format 1 a crash leaves all of them or none, since 0.1.0 takes part of an entry for
    /// damage. Format 2 needs no such promise, which costs sled a third more time and space.
    pub(super) fn insert(&self, entries: &[EncodedEntry], format: Format) -> io::Result<usize> {
        let mut batch = sled::Batch::default();
        let mut keys = 0;
        for entry in entries {
            for (part, bytes) in (0..).zip(entry.frame.chunks(PART_BYTES)) {
                let key = key(entry.id.index, part);
                match format {
                    Format::V1 => batch.insert(&key, bytes),
                    Format::V2 => drop(self.call(|| self.db.insert(key, bytes))?),
                }
                keys += 1;
            }
        }
        if format == Format::V1 {
            self.call(|| self.db.apply_batch(batch))?;
        }
        Ok(keys)
    }

    /// Deletes the entries from `index` on, as one step.
    pub(super) fn truncate_from(&self, index: u64) -> io::Result<()> {
        let mut keys = self.parts(index..u64::MAX).keys();
        let mut batch = sled::Batch::default();
        while let Some(key) = self.call(|| keys.next().transpose())? {
            batch.remove(key);
        }
        self.call(|| self.db.apply_batch(batch))
    }

    /// Deletes up to `max_keys` parts from the start of the purged `indexes`. Returns the index
    /// from which some may be left.
    pub(super) fn sweep(&self, indexes: Range<u64>, max_keys: usize) -> io::Result<u64> {
        let mut keys = self.parts(indexes.clone()).keys();
        let mut deleted = 0;
        while let Some(key) = self.call(|| keys.next().transpose())? {
            if deleted == max_keys {
                return self.index_of(&key);
            }
            self.call(|| self.db.remove(key))?;
            deleted += 1;
        }
        Ok(indexes.end)
    }

    /// Syncs the data file, which sled's own `flush` does not do.
    pub(super) fn sync(&self) -> io::Result<()> {
        self.call(|| self.db.flush())?;
        self.file.sync_data()
    }

    /// Syncs the files that sled writes as it opens too, and their names.
    pub(super) fn sync_all(&self) -> io::Result<()> {
        self.call(|| self.db.flush())?;
        files::sync_with_contents(&self.path)?;
        files::sync(&self.path.join(".."))
    }

    /// Shows `visit` each stored entry of `indexes`, in order, until it breaks.
    ///
    /// An entry that is not whole is an error but is not remembered, since a sweep may be deleting it.
    pub(super) fn scan(
        &self,
        indexes: Range<u64>,
        mut visit: impl FnMut(Entry) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let mut parts = self.parts(indexes);
        let mut next_part = || match self.call(|| parts.next().transpose())? {
            Some((key, part)) => io::Result::Ok(Some((self.index_of(&key)?, part))),
            None => Ok(None),
        };
        let mut next = next_part()?;
        while let Some(&(index, _)) = next.as_ref() {
            let mut frame = Vec::new();
            while let Some((_, part)) = next.take_if(|(of, _)| *of == index) {
                frame.extend_from_slice(&part);
                next = next_part()?;
            }
            let entry = decode_entry(&frame)
                .map_err(|error| io::Error::new(error.kind(), format!("entry {index}: {error}")))?;
            if entry.log_id.index != index {
                return Err(invalid_data(format!("entry {index} is filed under the wrong key")));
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

    fn parts(&self, indexes: Range<u64>) -> sled::Iter {
        self.db.range(key(indexes.start, 0)..key(indexes.end.max(indexes.start), 0))
    }

    fn index_of(&self, key: &[u8]) -> io::Result<u64> {
        let index = key.first_chunk().ok_or_else(|| self.damaged("a key is cut short"))?;
        Ok(u64::from_be_bytes(*index))
    }

    fn call<T>(&self, work: impl FnOnce() -> sled::Result<T>) -> io::Result<T> {
        if let Some(cause) = self.damage.get() {
            return Err(invalid_data(cause));
        }
        call_sled(work).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => self.damaged(error),
            _ => error,
        })
    }
}

fn call_sled<T>(work: impl FnOnce() -> sled::Result<T>) -> io::Result<T> {
    IS_IN_SLED.set(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    IS_IN_SLED.set(false);
    match outcome {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) => Err(error),
        Ok(Err(other)) => Err(invalid_data(other)),
        Err(_panic) => Err(invalid_data("sled cannot read it")),
    }
}

fn key(index: u64, part: u32) -> [u8; 12] {
    let mut key = [0; 12];
    key[..8].copy_from_slice(&index.to_be_bytes());
    key[8..].copy_from_slice(&part.to_be_bytes());
    key
}
