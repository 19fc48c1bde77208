//! How far the log is purged, durable and committed.
//!
//! The durable mark is a lower bound: at start the log must reach it. So it is raised only after
//! the log's sync, and lowered, with a sync of its own, before a truncation.

use std::io;
use std::path::Path;

use parking_lot::Mutex;

use super::files::Sector;
use super::records::{MarksRecord, Position};
use crate::Error;
use crate::types::LogId;

#[derive(Debug, Clone, Copy)]
pub(super) struct Levels {
    pub(super) purged: Option<LogId>,
    pub(super) durable: Option<LogId>,
    pub(super) committed: Option<LogId>,
}

pub(super) struct Marks {
    file: Sector,
    /// This lock is never held during I/O, because Raft's thread takes it.
    levels: Mutex<Levels>,
    /// What the file holds. This lock keeps an older write from landing after a newer one.
    written: Mutex<MarksRecord>,
}

impl Marks {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let (file, record) = Sector::open::<MarksRecord>(path)?;
        let levels = Levels {
            purged: record.purged.map(LogId::from),
            durable: record.durable.map(LogId::from),
            committed: record.committed.map(LogId::from),
        };
        Ok(Self { file, levels: Mutex::new(levels), written: Mutex::new(record) })
    }

    pub(super) fn get(&self) -> Levels {
        *self.levels.lock()
    }

    /// Changes the marks in memory only.
    pub(super) fn update(&self, change: impl FnOnce(&mut Levels)) {
        change(&mut self.levels.lock());
    }

    /// Makes the marks survive the process. Returns whether they had changed.
    pub(super) fn write(&self) -> io::Result<bool> {
        let mut written = self.written.lock();
        let levels = self.get();
        let record = MarksRecord {
            purged: levels.purged.map(Position::from),
            durable: levels.durable.map(Position::from),
            // Followers can commit an entry before the leader's own sync of it has ended.
            committed: earlier(levels.committed, levels.durable).map(Position::from),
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

/// The one with the lower index, whatever its term.
pub(super) fn earlier(a: Option<LogId>, b: Option<LogId>) -> Option<LogId> {
    std::cmp::min_by_key(a, b, |id| id.map(|id| id.index))
}

/// The one with the higher index, or `b` if they share it.
pub(super) fn later(a: Option<LogId>, b: Option<LogId>) -> Option<LogId> {
    std::cmp::max_by_key(a, b, |id| id.map(|id| id.index))
}
