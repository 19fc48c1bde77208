//! The only code that calls sled.
//!
//! sled answers damage with an error, with a panic, or by leaving data out. Here the first two
//! become an error of kind `InvalidData`.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use muster_platform::{Disk, File, Open, Platform, System};

use crate::environment::{Environment, PartKey, PartStore, Parts};
use crate::error::invalid_data;

const CACHE_BYTES: u64 = 2 << 20;

thread_local! {
    static IS_IN_SLED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread comes from sled and is about to be handled as damage.
/// A panic hook that ends the process must let such a panic pass.
pub fn is_panic_handled() -> bool {
    IS_IN_SLED.get()
}

impl Environment {
    /// The machine that this process runs on, with sled as the store.
    pub fn system() -> Self {
        let open_store = |path: &Path| Ok(Box::new(SledStore::open(path)?) as Box<dyn PartStore>);
        Self { platform: Platform::system(), open_store: Arc::new(open_store) }
    }
}

struct SledStore {
    path: PathBuf,
    db: sled::Db,
    /// sled's data file, opened a second time in order to sync it.
    file: File,
}

impl SledStore {
    fn open(path: &Path) -> io::Result<Self> {
        // sled writes an index of itself as it opens, and takes a half-written index for damage.
        for name in System.list(path).unwrap_or_default() {
            let file = path.join(name);
            if file.extension().is_some_and(|ending| ending == "generating") {
                System.remove_file(&file)?;
            }
        }
        let db = call_sled(|| sled::Config::new().path(path).cache_capacity(CACHE_BYTES).open())?;
        let file = System.open(&path.join("db"), Open::Read)?;
        Ok(Self { path: path.to_owned(), db, file })
    }
}

impl PartStore for SledStore {
    fn insert(&self, key: PartKey, value: &[u8]) -> io::Result<()> {
        call_sled(|| self.db.insert(encode_key(key), value)).map(drop)
    }

    fn remove(&self, key: PartKey) -> io::Result<()> {
        call_sled(|| self.db.remove(encode_key(key))).map(drop)
    }

    fn insert_atomically(&self, parts: &[(PartKey, &[u8])]) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for &(key, value) in parts {
            batch.insert(&encode_key(key), value);
        }
        call_sled(|| self.db.apply_batch(batch))
    }

    fn remove_atomically(&self, keys: &[PartKey]) -> io::Result<()> {
        let mut batch = sled::Batch::default();
        for &key in keys {
            batch.remove(&encode_key(key));
        }
        call_sled(|| self.db.apply_batch(batch))
    }

    fn parts(&self, indexes: Range<u64>) -> Parts<'_> {
        let first_key = |index| encode_key(PartKey { index, part: 0 });
        let end = indexes.end.max(indexes.start);
        let mut pairs = self.db.range(first_key(indexes.start)..first_key(end));
        let mut next_part = move || match call_sled(|| pairs.next().transpose())? {
            Some((key, value)) => Ok(Some((decode_key(&key)?, Bytes::from_owner(value)))),
            None => Ok(None),
        };
        Box::new(std::iter::from_fn(move || next_part().transpose()))
    }

    fn file_bytes(&self) -> io::Result<u64> {
        self.file.size()
    }

    /// sled's own `flush` does not sync the data file.
    fn sync(&self) -> io::Result<()> {
        call_sled(|| self.db.flush())?;
        self.file.sync_data()
    }

    fn sync_all(&self) -> io::Result<()> {
        call_sled(|| self.db.flush())?;
        for name in System.list(&self.path)? {
            System.sync(&self.path.join(name))?;
        }
        System.sync(&self.path)?;
        System.sync(&self.path.join(".."))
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

fn encode_key(key: PartKey) -> [u8; 12] {
    let mut bytes = [0; 12];
    bytes[..8].copy_from_slice(&key.index.to_be_bytes());
    bytes[8..].copy_from_slice(&key.part.to_be_bytes());
    bytes
}

fn decode_key(bytes: &[u8]) -> io::Result<PartKey> {
    let wrong_length = || invalid_data("a key has the wrong length");
    let (index, part) = bytes.split_first_chunk().ok_or_else(wrong_length)?;
    let part = part.try_into().map_err(|_| wrong_length())?;
    Ok(PartKey { index: u64::from_be_bytes(*index), part: u32::from_be_bytes(part) })
}
