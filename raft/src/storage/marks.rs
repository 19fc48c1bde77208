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
    levels: Mutex<Levels>,
}

impl Marks {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let (file, record) = Sector::open::<MarksRecord>(path)?;
        let levels = Levels {
            purged: record.purged.map(LogId::from),
            durable: record.durable.map(LogId::from),
            committed: record.committed.map(LogId::from),
        };
        Ok(Self { file, levels: Mutex::new(levels) })
    }

    pub(super) fn get(&self) -> Levels {
        *self.levels.lock()
    }

    /// Writes without a sync.
    pub(super) fn update(&self, change: impl FnOnce(&mut Levels)) -> io::Result<()> {
        let mut levels = self.levels.lock();
        change(&mut levels);
        self.file.write(&MarksRecord {
            purged: levels.purged.map(Position::from),
            durable: levels.durable.map(Position::from),
            // Followers can commit an entry before the leader's own sync of it has ended.
            committed: earlier(levels.committed, levels.durable).map(Position::from),
        })
    }

    pub(super) fn sync(&self) -> io::Result<()> {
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
