//! The one thread that writes the log and the vote, in the order that Raft asked.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use flume::{Receiver, RecvTimeoutError};
use openraft::storage::IOFlushed;
use tokio::sync::oneshot;

use super::files::Sector;
use super::journal::Journal;
use super::log::Shelves;
use super::marks::{earlier, later};
use super::records::{VoteRecord, encode_entry};
use crate::types::{Entry, LogId, Types, Vote, entries_through};

/// Deleting costs about 10 µs a key, and appends wait behind a slice.
const PURGE_SLICE_KEYS: usize = 128;
const MAX_APPENDS_PER_SYNC: usize = 64;
/// After a power cut the marks are at most this old. Old marks are safe; they only detect less.
const MARKS_SYNC_INTERVAL: Duration = Duration::from_secs(1);

pub(super) type Done = oneshot::Sender<io::Result<()>>;

pub(super) enum Job {
    Append(Vec<Entry>, IOFlushed<Types>),
    Change(Change, Done),
}

pub(super) enum Change {
    SaveVote(Vote),
    TruncateAfter(Option<LogId>),
    PurgeThrough(LogId),
}

pub(super) struct Writer {
    shelves: Arc<Shelves>,
    vote: Sector,
    /// Entries below this index are deleted from sled; those from here to the purge mark await it.
    swept: u64,
    journal: Journal,
    /// The records that are not in sled, with their indexes.
    unfiled: Vec<(u64, Vec<u8>)>,
    marks_dirty_since: Option<Instant>,
}

impl Writer {
    pub(super) fn new(shelves: Arc<Shelves>, vote: Sector, journal: Journal) -> Self {
        Self { shelves, vote, journal, unfiled: Vec::new(), swept: 0, marks_dirty_since: None }
    }

    /// Runs until the queue's senders are gone.
    pub(super) fn run(mut self, queue: &Receiver<Job>) {
        loop {
            let patience = if self.must_sweep() { Duration::ZERO } else { MARKS_SYNC_INTERVAL };
            match queue.recv_timeout(patience) {
                Ok(first) => {
                    self.perform(
                        [first].into_iter().chain(queue.try_iter().take(MAX_APPENDS_PER_SYNC)),
                    );
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            // A failure has raised the fault.
            let _ = self.attempt(Self::tidy);
        }
        let _ = self.shelves.marks.sync();
    }

    /// Consecutive appends share one sync.
    fn perform(&mut self, jobs: impl Iterator<Item = Job>) {
        let (mut entries, mut callbacks) = (Vec::new(), Vec::new());
        for job in jobs {
            match job {
                Job::Append(more, callback) => {
                    entries.extend(more);
                    callbacks.push(callback);
                }
                Job::Change(change, done) => {
                    self.finish_appends(
                        std::mem::take(&mut entries),
                        std::mem::take(&mut callbacks),
                    );
                    let _ = done.send(self.attempt(|writer| writer.change(change)));
                }
            }
        }
        self.finish_appends(entries, callbacks);
    }

    fn finish_appends(&mut self, entries: Vec<Entry>, callbacks: Vec<IOFlushed<Types>>) {
        let result = self.attempt(|writer| writer.append(&entries));
        for callback in callbacks {
            callback.io_completed(
                result.as_ref().map(drop).map_err(|e| io::Error::other(e.to_string())),
            );
        }
    }

    /// After a failed write or sync nothing is known about the file, so every later job fails.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        if let Some(reason) = self.shelves.dir.fault.reason() {
            return Err(io::Error::other(reason));
        }
        let result = work(self);
        self.shelves.dir.vital(result)
    }

    fn append(&mut self, entries: &[Entry]) -> io::Result<()> {
        let Some(last) = entries.last() else { return Ok(()) };
        let (earlier, began) = (self.unfiled.len(), Instant::now());
        for entry in entries {
            self.unfiled.push((entry.log_id.index, encode_entry(entry)?));
        }
        if !self.journal.append(&self.unfiled[earlier..])? {
            self.file_in_sled()?;
        }
        metrics::histogram!("muster_log_sync_seconds").record(began.elapsed());
        self.marks_dirty_since.get_or_insert_with(Instant::now);
        self.shelves.marks.update(|levels| levels.durable = Some(last.log_id))
    }

    fn file_in_sled(&mut self) -> io::Result<()> {
        let Some(&(last, _)) = self.unfiled.last() else { return Ok(()) };
        self.shelves.tree.insert(&self.unfiled)?;
        self.shelves.tree.sync()?;
        self.shelves.filed.store(last + 1, Ordering::Release);
        self.unfiled.clear();
        self.journal.rewind();
        Ok(())
    }

    fn change(&mut self, change: Change) -> io::Result<()> {
        if !matches!(change, Change::SaveVote(_)) {
            self.file_in_sled()?;
        }
        let Shelves { tree, marks, filed, .. } = &*self.shelves;
        match change {
            Change::SaveVote(vote) => {
                self.vote.write(&Some(VoteRecord::from(vote)))?;
                self.vote.sync()
            }
            Change::TruncateAfter(last) => {
                self.journal.blank()?;
                filed.fetch_min(entries_through(last), Ordering::Release);
                marks.update(|levels| levels.durable = earlier(levels.durable, last))?;
                marks.sync()?;
                tree.delete(entries_through(last)..u64::MAX, usize::MAX)?;
                tree.sync()
            }
            Change::PurgeThrough(last) => {
                marks.update(|levels| {
                    levels.purged = later(levels.purged, Some(last));
                    levels.durable = later(levels.durable, Some(last));
                })?;
                marks.sync()
            }
        }
    }

    fn must_sweep(&self) -> bool {
        self.shelves.dir.fault.reason().is_none()
            && self.swept < entries_through(self.shelves.marks.get().purged)
    }

    fn tidy(&mut self) -> io::Result<()> {
        if self.must_sweep() {
            let end = entries_through(self.shelves.marks.get().purged);
            if self.shelves.tree.delete(self.swept..end, PURGE_SLICE_KEYS)? < PURGE_SLICE_KEYS {
                self.swept = end;
            }
        }
        if self.marks_dirty_since.take_if(|since| since.elapsed() >= MARKS_SYNC_INTERVAL).is_some()
        {
            self.shelves.marks.sync()?;
        }
        Ok(())
    }
}
