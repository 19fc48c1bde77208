//! How far the log is purged, durable and committed.
//!
//! The durable mark is a lower bound: at start the log must reach it. So it is raised only after
//! the log's sync, and lowered, with a sync of its own, before a truncation.

use std::io;
use std::path::Path;

use muster_platform::Disk;
use parking_lot::Mutex;

use super::files::Sector;
use super::records::{MarksRecord, Position};
use crate::Error;
use crate::types::LogId;

#[derive(Debug, Clone, Copy)]
pub(super) struct MarkValues {
    pub(super) purged: Option<LogId>,
    pub(super) durable: Option<LogId>,
    pub(super) committed: Option<LogId>,
}

pub(super) struct Marks {
    file: Sector,
    /// This lock is never held during I/O, because Raft's thread takes it.
    values: Mutex<MarkValues>,
    /// What the file holds. This lock keeps an older write from landing after a newer one.
    written: Mutex<MarksRecord>,
}

impl Marks {
    pub(super) fn open(disk: &dyn Disk, path: &Path) -> Result<Self, Error> {
        let (file, record) = Sector::open::<MarksRecord>(disk, path)?;
        let values = MarkValues {
            purged: record.purged.map(LogId::from),
            durable: record.durable.map(LogId::from),
            committed: record.committed.map(LogId::from),
        };
        Ok(Self { file, values: Mutex::new(values), written: Mutex::new(record) })
    }

    pub(super) fn get(&self) -> MarkValues {
        *self.values.lock()
    }

    /// Changes the marks in memory only.
    pub(super) fn update(&self, change: impl FnOnce(&mut MarkValues)) {
        change(&mut self.values.lock());
    }

    /// Makes the marks survive the process. Returns whether they had changed.
    pub(super) fn write(&self) -> io::Result<bool> {
        let mut written = self.written.lock();
        let values = self.get();
        let record = MarksRecord {
            purged: values.purged.map(Position::from),
            durable: values.durable.map(Position::from),
            // Followers can commit an entry before the leader's own sync of it has ended.
            committed: earlier(values.committed, values.durable).map(Position::from),
        };
        if record == *written {
            return Ok(false);
        }
        self.file.write(&record)?;
        *written = record;
        Ok(true)
    }

    /// Makes the marks survive a power cut.
    pub(super) fn sync(&self) -> io::Result<()> {
        self.write()?;
        self.file.sync()
    }
}

/// Returns the id with the lower index, whatever its term.
pub(super) fn earlier(a: Option<LogId>, b: Option<LogId>) -> Option<LogId> {
    std::cmp::min_by_key(a, b, |id| id.map(|id| id.index))
}

/// Returns the id with the higher index, or `b` if they share it.
pub(super) fn later(a: Option<LogId>, b: Option<LogId>) -> Option<LogId> {
    std::cmp::max_by_key(a, b, |id| id.map(|id| id.index))
}
