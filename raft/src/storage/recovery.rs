//! Opening the log after a stop or a crash.
//!
//! The write-ahead log is the truth, and sled is a copy of it. In format 2 that copy is made anew
//! at every start, so nothing depends on what a crash has done to sled's file.
//!
//! Format 1 is the one that release 0.1.0 reads. It knows only sled and the journal, so both are
//! kept durable beside the write-ahead log, and together they always hold a prefix of it. 0.1.0
//! erases the journal's signature when it starts. Without the signature the write-ahead log is
//! absent or out of date, and is made from the other two. It is signed only once that is durable,
//! so a crash on the way leads to the same work again.

use std::io;
use std::ops::ControlFlow;

use super::data_dir::{DataDir, JOURNAL, LOG, WAL};
use super::journal::Journal;
use super::marks::{MarkValues, later};
use super::records::EncodedEntry;
use super::tree::Tree;
use super::wal::Wal;
use crate::Error;
use crate::error::invalid_data;
use crate::machine::Format;
use crate::types::{Entry, LogId, entries_through};

/// A copy from one store to the other moves this much at a time.
const COPY_BYTES: usize = 1 << 20;

pub(super) const FROM_WAL: &str = "it is rebuilt from the write-ahead log";
const FROM_SLED: &str = "it is rebuilt from sled";

/// A log whose stores hold the same entries.
pub(super) struct Recovered {
    pub(super) wal: Wal,
    pub(super) tree: Tree,
    /// Only format 1 has a journal.
    pub(super) journal: Option<Journal>,
    pub(super) last: Option<LogId>,
}

/// Opens and checks the log. `covered` is the last entry that the snapshot holds.
pub(super) fn recover(dir: &DataDir, covered: Option<LogId>) -> Result<Recovered, Error> {
    let recovered = match dir.format() {
        Format::V1 => recover_format_1(dir, covered)?,
        Format::V2 => {
            let (wal, last) = open_wal(dir, covered)?;
            let tree = build_tree(dir, &wal).map_err(Error::io(dir.path()))?;
            dir.disk().remove_file(&dir.path().join(JOURNAL)).map_err(Error::io(dir.path()))?;
            Recovered { wal, tree, journal: None, last }
        }
    };
    dir.marks.update(|marks| marks.durable = recovered.last);
    dir.marks.write().map_err(Error::io(dir.path()))?;
    Ok(recovered)
}

/// Makes sled anew from the write-ahead log.
pub(super) fn build_tree(dir: &DataDir, wal: &Wal) -> io::Result<Tree> {
    let tree = Tree::create(&dir.environment, &dir.path().join(LOG))?;
    copy_to_tree(wal, &tree, 0, dir.format())?;
    if dir.format() == Format::V1 {
        tree.sync_all()?;
    }
    Ok(tree)
}

/// Damage to entries that the snapshot holds is healed by purging them.
fn open_wal(dir: &DataDir, covered: Option<LogId>) -> Result<(Wal, Option<LogId>), Error> {
    let path = dir.path().join(WAL);
    let MarkValues { purged, durable, .. } = dir.marks.get();
    let damage =
        match Wal::open(dir.platform(), &path, purged, durable).map_err(Error::reading(&path)) {
            Err(damage @ Error::Damaged { .. }) if later(covered, purged) != purged => damage,
            other => return other,
        };
    dir.marks.update(|marks| marks.purged = covered);
    dir.marks.sync().map_err(Error::io(dir.path()))?;
    let opened =
        Wal::open(dir.platform(), &path, covered, durable).map_err(Error::reading(&path))?;
    warn_healed(dir, &damage, "the snapshot holds the entries concerned, so they are purged");
    Ok(opened)
}

fn recover_format_1(dir: &DataDir, covered: Option<LogId>) -> Result<Recovered, Error> {
    let journal_path = dir.path().join(JOURNAL);
    let (mut journal, contents) =
        Journal::open(dir.disk(), &journal_path).map_err(Error::reading(&journal_path))?;
    let from_wal = contents.is_signed.then(|| open_wal(dir, covered));
    let tree_path = dir.path().join(LOG);
    let from_tree = open_tree(dir, &contents.entries).map_err(Error::reading(&tree_path));

    let failed = Error::io(dir.path());
    let mut import = |tree: &Tree| journal.unsign().and_then(|()| build_wal(dir, tree));
    let (wal, tree, last) = match (from_wal, from_tree) {
        (Some(Ok((wal, last))), Ok((tree, tree_ids))) => {
            match compare(&wal, &tree_ids).map_err(&failed)? {
                TreeHolds::Prefix => {
                    let end = entries_through(tree_ids.last().copied());
                    copy_to_tree(&wal, &tree, end, Format::V1).map_err(&failed)?;
                    tree.sync().map_err(&failed)?;
                    (wal, tree, last)
                }
                TreeHolds::More => {
                    let wal = import(&tree).map_err(&failed)?;
                    dir.note_repair(&dir.path().join(WAL), "its end is missing", FROM_SLED);
                    (wal, tree, tree_ids.last().copied())
                }
                TreeHolds::Others => {
                    let tree = build_tree(dir, &wal).map_err(&failed)?;
                    dir.note_repair(&tree_path, "it holds entries that were replaced", FROM_WAL);
                    (wal, tree, last)
                }
            }
        }
        (Some(Ok((wal, last))), Err(damage)) => {
            let tree = build_tree(dir, &wal).map_err(&failed)?;
            warn_healed(dir, &damage, FROM_WAL);
            (wal, tree, last)
        }
        (Some(Err(damage @ Error::Damaged { .. })), Ok((tree, tree_ids))) => {
            let wal = import(&tree).map_err(&failed)?;
            warn_healed(dir, &damage, FROM_SLED);
            (wal, tree, tree_ids.last().copied())
        }
        (None, Ok((tree, tree_ids))) => {
            (import(&tree).map_err(&failed)?, tree, tree_ids.last().copied())
        }
        (Some(Err(error)), _) | (None, Err(error)) => return Err(error),
    };
    journal.blank().map_err(&failed)?;
    Ok(Recovered { wal, tree, journal: Some(journal), last: last.or(dir.marks.get().purged) })
}

/// Opens sled as 0.1.0 does, and adds the entries of the journal that continue it. Returns the
/// ids of the entries that are not purged, having checked every record, and that none is missing.
fn open_tree(dir: &DataDir, journal: &[Entry]) -> io::Result<(Tree, Vec<LogId>)> {
    let tree = Tree::open(&dir.environment, &dir.path().join(LOG))?;
    let marks = dir.marks.get();
    // Losing a truncation brings back older entries under the same indexes.
    let follows = |last, id: LogId| {
        let is_replaced = marks.durable.is_some_and(|mark| mark.index == id.index && mark != id);
        id.index == entries_through(last) && !is_replaced
    };
    let mut last = marks.purged;
    let mut ids = Vec::new();
    let mut has_gap = false;
    tree.scan(entries_through(last)..u64::MAX, |Entry { log_id, .. }| {
        has_gap = !follows(last, log_id);
        if has_gap {
            return ControlFlow::Break(());
        }
        last = Some(log_id);
        ids.push(log_id);
        ControlFlow::Continue(())
    })?;
    let mut uncopied = Vec::new();
    for entry in journal {
        if !has_gap && follows(last, entry.log_id) {
            uncopied.push(EncodedEntry::of(entry)?);
            last = Some(entry.log_id);
            ids.push(entry.log_id);
        }
    }
    if has_gap || entries_through(last) < entries_through(marks.durable) {
        let missing = entries_through(last);
        let cause = format!("entry {missing} is missing from it and from the journal");
        return Err(invalid_data(cause));
    }
    tree.insert(&uncopied, Format::V1)?;
    tree.sync_all()?;
    Ok((tree, ids))
}

/// How sled's entries stand to those of the write-ahead log.
enum TreeHolds {
    Prefix,
    /// The write-ahead log is written first, so it has lost its end.
    More,
    /// A power cut has brought back pages from before a truncation.
    Others,
}

fn compare(wal: &Wal, tree_ids: &[LogId]) -> io::Result<TreeHolds> {
    let mut wal_ids = Vec::new();
    wal.read(|entry| {
        wal_ids.push(entry.id);
        Ok(())
    })?;
    Ok(if wal_ids.starts_with(tree_ids) {
        TreeHolds::Prefix
    } else if tree_ids.starts_with(&wal_ids) && tree_ids.is_sorted() {
        TreeHolds::More
    } else {
        TreeHolds::Others
    })
}

fn copy_to_tree(wal: &Wal, tree: &Tree, first: u64, format: Format) -> io::Result<()> {
    let mut batch = Batch::default();
    wal.read(|entry| {
        if entry.id.index >= first
            && let Some(full) = batch.push(entry)
        {
            tree.insert(&full, format)?;
        }
        Ok(())
    })?;
    tree.insert(&batch.entries, format).map(drop)
}

fn build_wal(dir: &DataDir, tree: &Tree) -> io::Result<Wal> {
    let purged = dir.marks.get().purged;
    let mut wal = Wal::create(dir.platform(), &dir.path().join(WAL), purged)?;
    let mut batch = Batch::default();
    tree.try_scan(entries_through(purged)..u64::MAX, |entry| {
        match batch.push(EncodedEntry::of(&entry)?) {
            Some(full) => wal.append(&full),
            None => Ok(()),
        }
    })?;
    wal.append(&batch.entries)?;
    Ok(wal)
}

#[derive(Default)]
struct Batch {
    entries: Vec<EncodedEntry>,
    bytes: usize,
}

impl Batch {
    /// Adds `entry`, and gives up all the entries once they are worth a write.
    fn push(&mut self, entry: EncodedEntry) -> Option<Vec<EncodedEntry>> {
        self.bytes += entry.frame.len();
        self.entries.push(entry);
        (self.bytes >= COPY_BYTES).then(|| std::mem::take(self).entries)
    }
}

fn warn_healed(dir: &DataDir, damage: &Error, remedy: &str) {
    match damage {
        Error::Damaged { path, cause } => dir.note_repair(path, cause, remedy),
        other => tracing::warn!("{other}; {remedy}"),
    }
}
