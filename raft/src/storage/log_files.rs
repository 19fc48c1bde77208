//! What the log's writer, copier and readers share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::data_dir::DataDir;
use super::tree::Tree;
use crate::types::{Entry, Vote, weight};

const TAIL_BYTES: usize = 4 << 20;

/// No lock in here is held during I/O, so Raft's thread may take any of them.
pub(super) struct LogFiles {
    pub(super) dir: Arc<DataDir>,
    tree: Mutex<Arc<Tree>>,
    /// Every entry below this index is in sled, or purged.
    pub(super) copied: AtomicU64,
    pub(super) tail: Mutex<Tail>,
    pub(super) vote: Mutex<Option<Vote>>,
}

impl LogFiles {
    pub(super) fn new(dir: Arc<DataDir>, tree: Tree, copied: u64, vote: Option<Vote>) -> Self {
        Self {
            dir,
            tree: Mutex::new(Arc::new(tree)),
            copied: AtomicU64::new(copied),
            tail: Mutex::default(),
            vote: Mutex::new(vote),
        }
    }

    pub(super) fn tree(&self) -> Arc<Tree> {
        self.tree.lock().clone()
    }

    /// Puts `tree`, which holds the entries below `copied`, in the place of the current one.
    pub(super) fn replace_tree(&self, tree: Tree, copied: u64) {
        let old = std::mem::replace(&mut *self.tree.lock(), Arc::new(tree));
        self.copied.store(copied, Ordering::Release);
        // Closing sled writes to its file, so it happens outside the lock.
        drop(old);
    }
}

/// The newest entries, and always every one that is not yet in sled.
#[derive(Default)]
pub(super) struct Tail {
    entries: BTreeMap<u64, Entry>,
    bytes: usize,
}

impl Tail {
    pub(super) fn entries(&self) -> &BTreeMap<u64, Entry> {
        &self.entries
    }

    pub(super) fn extend(&mut self, entries: &[Entry], copied: u64) {
        for entry in entries {
            self.bytes += weight(entry);
            self.entries.insert(entry.log_id.index, entry.clone());
        }
        while self.bytes > TAIL_BYTES
            && let Some(oldest) = self.entries.first_entry()
            && *oldest.key() < copied
        {
            self.bytes -= weight(&oldest.remove());
        }
    }

    pub(super) fn truncate_from(&mut self, index: u64) {
        self.bytes -= self.entries.split_off(&index).values().map(weight).sum::<usize>();
    }
}
