//! The write-ahead log: a directory of segments, each named after its first index.
//!
//! Invariants:
//!
//! - A file gets a segment's name only once its header and its first entries are durable.
//! - Only the newest segment is written, and only at its end.
//! - A segment loses its name, durably, before its file is used again.
//! - A truncation removes the newest segments first, so what is left is always a prefix.
//!
//! After a crash the newest segment may end in part of an append, which was never acknowledged.
//! Opening the log cuts that off. A log that has a gap, or ends before the durable mark, is damaged.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use muster_platform::{Disk, Open, Platform};

use super::records::EncodedEntry;
use super::segment::{Segment, SegmentReader};
use crate::error::invalid_data;
use crate::types::{LogId, entries_through};

/// An append to a segment of this size or more starts the next one.
const SEGMENT_BYTES: u64 = 4 << 20;

/// Purged segments wait under these names to be used again, which saves allocating their blocks.
const SPARES: [&str; 2] = ["spare-1", "spare-2"];
const NEW_SEGMENT: &str = "new";

#[derive(Clone)]
struct Extent {
    indexes: Range<u64>,
    bytes: u64,
}

pub(super) struct Wal {
    platform: Platform,
    dir: PathBuf,
    /// The entries before this index are purged, though a segment may still hold some of them.
    start: u64,
    /// The segments, oldest first.
    extents: VecDeque<Extent>,
    /// The last of `extents`, unless the next append must start a segment.
    active: Option<Segment>,
}

impl Wal {
    /// Makes an empty log in place of whatever `dir` holds.
    pub(super) fn create(
        platform: &Platform,
        dir: &Path,
        purged: Option<LogId>,
    ) -> io::Result<Self> {
        platform.disk.remove_dir(dir)?;
        platform.disk.create_dir(dir)?;
        platform.disk.sync(&dir.join(".."))?;
        Ok(Self::empty(platform, dir, purged))
    }

    /// Checks every entry after `purged`, and returns the log with the id of its last entry.
    /// A log that is damaged is left as it is.
    pub(super) fn open(
        platform: &Platform,
        dir: &Path,
        purged: Option<LogId>,
        durable: Option<LogId>,
    ) -> io::Result<(Self, Option<LogId>)> {
        let mut wal = Self::empty(platform, dir, purged);
        let names = segment_names(&*platform.disk, dir)?;
        let first_needed = names.iter().rposition(|&first| first <= wal.start).unwrap_or(0);
        let mut last = purged;
        let mut newest = None;
        for &first in &names[first_needed..] {
            let expected = entries_through(last);
            if first > expected || (newest.is_some() && first != expected) {
                return Err(missing(expected));
            }
            let mut reader = wal.reader(first)?;
            if reader.skip_to(wal.start)? {
                while let Some(EncodedEntry { id, .. }) = reader.read_entry()? {
                    if durable.is_some_and(|mark| mark.index == id.index && mark != id) {
                        return Err(missing(id.index));
                    }
                    last = Some(id);
                }
            }
            let indexes = first..reader.next_index();
            wal.extents.push_back(Extent { indexes, bytes: reader.used_bytes() });
            newest = Some(reader);
        }
        if entries_through(last) < entries_through(durable) {
            return Err(missing(entries_through(last)));
        }

        // A process that was killed may have left its last append and its last rename unsynced.
        wal.active = newest.map(SegmentReader::cut_here).transpose()?;
        for &first in &names[..first_needed] {
            platform.disk.remove_file(&wal.path_of(first))?;
        }
        platform.disk.sync(dir)?;
        wal.purge_before(wal.start)?;
        Ok((wal, last))
    }

    /// The bytes of the segments that hold an entry which is not purged.
    pub(super) fn bytes(&self) -> u64 {
        self.extents.iter().map(|extent| extent.bytes).sum()
    }

    /// For each segment, oldest first, the index that follows its last entry, and its bytes.
    pub(super) fn segment_sizes(&self) -> impl Iterator<Item = (u64, u64)> {
        self.extents.iter().map(|extent| (extent.indexes.end, extent.bytes))
    }

    /// A copy for reading. What is purged or truncated after this call looks damaged in it.
    pub(super) fn listing(&self) -> Self {
        Self {
            platform: self.platform.clone(),
            dir: self.dir.clone(),
            start: self.start,
            extents: self.extents.clone(),
            active: None,
        }
    }

    /// Has the next append start a segment.
    pub(super) fn close_segment(&mut self) {
        self.active = None;
    }

    /// The index of the first entry that is not purged.
    pub(super) fn start(&self) -> u64 {
        self.start
    }

    /// The index that follows the last entry.
    pub(super) fn end(&self) -> u64 {
        self.extents.back().map_or(0, |extent| extent.indexes.end).max(self.start)
    }

    /// Makes the entries durable.
    pub(super) fn append(&mut self, entries: &[EncodedEntry]) -> io::Result<()> {
        for run in entries.chunk_by(|a, b| a.id.index + 1 == b.id.index) {
            self.append_run(run)?;
        }
        Ok(())
    }

    /// Durably removes the entries from `index` on.
    pub(super) fn truncate_from(&mut self, index: u64) -> io::Result<()> {
        let keeps_none = |extent: &Extent| index <= extent.indexes.start.max(self.start);
        while let Some(extent) = self.extents.pop_back_if(|extent| keeps_none(extent)) {
            self.active = None;
            self.disk().remove_file(&self.path_of(extent.indexes.start))?;
            self.disk().sync(&self.dir)?;
        }
        let Some(extent) = self.extents.pop_back_if(|extent| extent.indexes.end > index) else {
            return Ok(());
        };
        let first = extent.indexes.start;
        let mut reader = self.reader(first)?;
        // The entries that stay are checked, or a damaged length could move the cut.
        reader.skip_to(self.start)?;
        while reader.next_index() < index {
            reader.read_entry()?.ok_or_else(|| missing(reader.next_index()))?;
        }
        self.extents.push_back(Extent { indexes: first..index, bytes: reader.used_bytes() });
        self.active = Some(reader.cut_here()?);
        Ok(())
    }

    /// Gives up the segments that hold nothing from `index` on. The purge mark must be durable.
    pub(super) fn purge_before(&mut self, index: u64) -> io::Result<()> {
        self.start = self.start.max(index);
        let segments_before = self.extents.len();
        while let Some(extent) = self.extents.pop_front_if(|extent| extent.indexes.end <= index) {
            let path = self.path_of(extent.indexes.start);
            match self.spares().find(|spare| !self.disk().exists(spare)) {
                Some(spare) if extent.bytes < 2 * SEGMENT_BYTES => {
                    self.disk().rename(&path, &spare)?
                }
                _ => self.disk().remove_file(&path)?,
            }
        }
        if self.extents.is_empty() {
            self.active = None;
        }
        if self.extents.len() < segments_before {
            self.disk().sync(&self.dir)?;
        }
        Ok(())
    }

    /// Shows `visit` every entry that is not purged, in order.
    pub(super) fn read(
        &self,
        mut visit: impl FnMut(EncodedEntry) -> io::Result<()>,
    ) -> io::Result<()> {
        for extent in &self.extents {
            let mut reader = self.reader(extent.indexes.start)?;
            if !reader.skip_to(self.start)? {
                return Err(missing(self.start));
            }
            while reader.next_index() < extent.indexes.end {
                let entry = reader.read_entry()?;
                visit(entry.ok_or_else(|| missing(reader.next_index()))?)?;
            }
        }
        Ok(())
    }

    fn empty(platform: &Platform, dir: &Path, purged: Option<LogId>) -> Self {
        let start = entries_through(purged);
        Self {
            platform: platform.clone(),
            dir: dir.to_owned(),
            start,
            extents: VecDeque::new(),
            active: None,
        }
    }

    /// Appends entries whose indexes are consecutive.
    fn append_run(&mut self, entries: &[EncodedEntry]) -> io::Result<()> {
        let Some(first) = entries.first().map(|entry| entry.id.index) else { return Ok(()) };
        let end = first + entries.len() as u64;
        if let Some(segment) = &mut self.active
            && let Some(extent) = self.extents.back_mut()
            && extent.indexes.end == first
            && extent.bytes < SEGMENT_BYTES
        {
            segment.append(entries)?;
            extent.indexes.end = end;
            extent.bytes = segment.used_bytes();
            return Ok(());
        }

        let spare = self.spares().find(|spare| self.disk().exists(spare));
        let draft = spare.unwrap_or_else(|| self.dir.join(NEW_SEGMENT));
        let file = self.disk().open(&draft, Open::Create)?;
        let salt = self.platform.random.next_u64() as u32;
        let mut segment = Segment::create(file, first, salt)?;
        segment.append(entries)?;
        self.disk().rename(&draft, &self.path_of(first))?;
        self.disk().sync(&self.dir)?;
        self.extents.push_back(Extent { indexes: first..end, bytes: segment.used_bytes() });
        self.active = Some(segment);
        Ok(())
    }

    fn reader(&self, first: u64) -> io::Result<SegmentReader> {
        let file = self.disk().open(&self.path_of(first), Open::Update);
        file.and_then(|file| SegmentReader::open(file, first))
            .map_err(|error| io::Error::new(error.kind(), format!("segment {first}: {error}")))
    }

    fn disk(&self) -> &dyn Disk {
        &*self.platform.disk
    }

    fn path_of(&self, first: u64) -> PathBuf {
        self.dir.join(format!("{first:020}"))
    }

    fn spares(&self) -> impl Iterator<Item = PathBuf> {
        SPARES.iter().map(|name| self.dir.join(name))
    }
}

/// The first index of each segment in `dir`, in order.
fn segment_names(disk: &dyn Disk, dir: &Path) -> io::Result<Vec<u64>> {
    let mut names = Vec::new();
    for name in disk.list(dir)? {
        names.extend(name.to_str().and_then(|name| name.parse::<u64>().ok()));
    }
    names.sort_unstable();
    Ok(names)
}

fn missing(index: u64) -> io::Error {
    invalid_data(format!("entry {index} is missing"))
}
