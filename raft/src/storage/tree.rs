//! Log records in sled, keyed by index and part number.

use std::fs::{self, File};
use std::io;
use std::ops::{ControlFlow, Range};
use std::path::Path;

use super::files;
use super::records::decode_entry;
use crate::error::invalid_data;
use crate::types::Entry;

/// sled moves a page of larger values into `blobs/`, which it never syncs.
const PART_BYTES: usize = 4096;
const CACHE_BYTES: u64 = 2 << 20;

pub(super) struct Tree {
    db: sled::Db,
    /// sled's data file, opened a second time in order to sync it.
    file: File,
}

fn key(index: u64, part: u32) -> [u8; 12] {
    let mut key = [0; 12];
    key[..8].copy_from_slice(&index.to_be_bytes());
    key[8..].copy_from_slice(&part.to_be_bytes());
    key
}

fn index_of(key: &[u8]) -> io::Result<u64> {
    let index = key.first_chunk().ok_or_else(|| invalid_data("a key is cut short"))?;
    Ok(u64::from_be_bytes(*index))
}

fn to_io(error: sled::Error) -> io::Error {
    match error {
        sled::Error::Io(error) => error,
        other => invalid_data(other),
    }
}

impl Tree {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        // sled writes an index of itself as it opens, and takes one that a crash left half written for damage.
        for entry in fs::read_dir(path).into_iter().flatten() {
            let file = entry?.path();
            if file.extension().is_some_and(|ending| ending == "generating") {
                fs::remove_file(file)?;
            }
        }
        let db =
            sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open().map_err(to_io)?;
        db.flush().map_err(to_io)?;
        for entry in fs::read_dir(path)? {
            files::sync(&entry?.path())?;
        }
        files::sync(path)?;
        files::sync(&path.join(".."))?;
        Ok(Self { db, file: File::open(path.join("db"))? })
    }

    /// Writes all of the records, each under its index, or none. They are durable after [`Self::sync`].
    pub(super) fn insert(&self, records: &[(u64, Vec<u8>)]) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for (index, record) in records {
            for (part, bytes) in (0..).zip(record.chunks(PART_BYTES)) {
                batch.insert(&key(*index, part), bytes);
            }
        }
        self.db.apply_batch(batch).map_err(to_io)
    }

    /// Deletes, as one step, up to `max_keys` parts from the start of `indexes`. Returns how many.
    pub(super) fn delete(&self, indexes: Range<u64>, max_keys: usize) -> io::Result<usize> {
        let mut batch = sled::Batch::default();
        let mut deleted = 0;
        for found in self.parts(indexes).keys().take(max_keys) {
            batch.remove(found.map_err(to_io)?);
            deleted += 1;
        }
        self.db.apply_batch(batch).map_err(to_io)?;
        Ok(deleted)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.db.flush().map_err(to_io)?;
        self.file.sync_data()
    }

    /// Shows `visit` each stored entry of `indexes`, in order, until it breaks.
    pub(super) fn scan(
        &self,
        indexes: Range<u64>,
        mut visit: impl FnMut(Entry) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let mut parts = self.parts(indexes).map(|found| {
            let (key, value) = found.map_err(to_io)?;
            io::Result::Ok((index_of(&key)?, value))
        });
        let mut next = parts.next().transpose()?;
        while let Some(&(index, _)) = next.as_ref() {
            let mut record = Vec::new();
            while let Some((_, part)) = next.take_if(|(of, _)| *of == index) {
                record.extend_from_slice(&part);
                next = parts.next().transpose()?;
            }
            let entry = decode_entry(&record)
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

    fn parts(&self, indexes: Range<u64>) -> sled::Iter {
        self.db.range(key(indexes.start, 0)..key(indexes.end.max(indexes.start), 0))
    }
}
