//! What a replica takes from its surroundings, and a simulator replaces.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use muster_platform::Platform;

#[derive(Clone)]
pub struct Environment {
    pub platform: Platform,
    /// sled does its own I/O, so it cannot run on the platform's disk and is replaced as a whole.
    pub open_store: OpenStore,
}

/// Opens the store that a directory holds, or makes an empty store there.
pub type OpenStore = Arc<dyn Fn(&Path) -> io::Result<Box<dyn PartStore>> + Send + Sync>;

/// Names one part of a log entry. A large entry is stored in several parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartKey {
    pub index: u64,
    pub part: u32,
}

pub type Parts<'a> = Box<dyn Iterator<Item = io::Result<(PartKey, Bytes)>> + 'a>;

/// An ordered map on disk: all that the log asks of sled.
///
/// Every method blocks. Damage is an error of kind `InvalidData` or `UnexpectedEof`, or else it
/// shows as parts that are absent.
pub trait PartStore: Send + Sync {
    fn insert(&self, key: PartKey, value: &[u8]) -> io::Result<()>;

    fn remove(&self, key: PartKey) -> io::Result<()>;

    /// Inserts the parts so that a crash leaves all of them or none.
    fn insert_atomically(&self, parts: &[(PartKey, &[u8])]) -> io::Result<()>;

    /// Removes the parts so that a crash leaves all of them or none.
    fn remove_atomically(&self, keys: &[PartKey]) -> io::Result<()>;

    /// The parts of the entries at `indexes`, in order.
    fn parts(&self, indexes: Range<u64>) -> Parts<'_>;

    /// The size of the store on disk.
    fn file_bytes(&self) -> io::Result<u64>;

    /// Makes all earlier changes durable, provided that [`Self::sync_all`] has run since the opening.
    fn sync(&self) -> io::Result<()>;

    /// As [`Self::sync`], and also makes durable the files that the opening wrote, and their names.
    fn sync_all(&self) -> io::Result<()>;
}
