//! The one thread that writes the log and the vote, in the order that Raft asked.
//!
//! Invariants:
//!
//! - An append is reported only after the write-ahead log has synced it.
//! - The durable mark is raised after that sync, and lowered, durably, before a truncation.
//! - The purge mark is durable before any entry that it covers is deleted.
//! - In format 1, sled and the journal durably hold every reported entry too. An append reaches
//!   them last and a truncation first, so they always hold a prefix of the write-ahead log.
//!
//! After a failed write or sync nothing is known about the file, so every later job fails.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use flume::{Receiver, RecvTimeoutError};
use openraft::storage::IOFlushed;
use tokio::sync::oneshot;

use super::data_dir::{Format, JOURNAL, LOG, WAL};
use super::filer::Filer;
use super::files::{self, Sector};
use super::journal::Journal;
use super::log_files::LogFiles;
use super::marks::{earlier, later};
use super::records::{EncodedEntry, VoteRecord};
use super::recovery::{FROM_WAL, build_tree};
use super::tree::Tree;
use super::wal::Wal;
use crate::types::{Entry, LogId, Types, Vote, entries_through, weight};

/// Appends share a sync until they weigh this much.
const SYNC_BYTES: usize = 4 << 20;
const JOBS_PER_TURN: usize = 256;

/// Word of a commit wakes no thread. After an append the writer looks for it this soon, and then
/// ever less often.
const COMMIT_POLL: Duration = Duration::from_millis(5);

/// Entries go to sled once they weigh this much, since one insert of many is the cheaper.
const FILING_BYTES: usize = 256 << 10;

/// After a power cut the marks are at most this old. Old marks are safe; they only detect less.
const MARKS_SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// sled reuses its file and seldom shrinks it. It is made anew when the file is this much more
/// than `TREE_TO_WAL` times the entries.
const TREE_SLACK_BYTES: u64 = 24 << 20;
const TREE_TO_WAL: u64 = 4;

pub(super) type Done = oneshot::Sender<io::Result<()>>;

pub(super) enum Job {
    Append(Vec<Entry>, IOFlushed<Types>),
    Change(Change, Done),
    /// Asks for a list of the segments, which another thread can read.
    List(oneshot::Sender<Wal>),
}

pub(super) enum Change {
    SaveVote(Vote),
    TruncateAfter(Option<LogId>),
    PurgeThrough(LogId),
    /// Makes sled anew, if it is known to be damaged.
    RepairTree,
    /// Reads the write-ahead log, and has any damage to it purged.
    CheckWal,
}

/// Queues `change`, and returns once it is done.
pub(super) async fn request(jobs: &flume::Sender<Job>, change: Change) -> io::Result<()> {
    let (done, result) = oneshot::channel();
    submit(jobs, Job::Change(change, done)).await?;
    result.await.map_err(io::Error::other)?
}

pub(super) async fn submit(jobs: &flume::Sender<Job>, job: Job) -> io::Result<()> {
    jobs.send_async(job).await.map_err(|_| io::Error::other("the log writer has stopped"))
}

pub(super) struct Writer {
    files: Arc<LogFiles>,
    vote: Sector,
    wal: Wal,
    /// Only format 1 has a journal.
    journal: Option<Journal>,
    filer: Filer,
    /// The durable entries that the filer has not been given.
    unfiled: Vec<EncodedEntry>,
    unfiled_bytes: usize,
    marks_unsynced_since: Option<Instant>,
}

impl Writer {
    pub(super) fn new(
        files: Arc<LogFiles>,
        vote: Sector,
        wal: Wal,
        journal: Option<Journal>,
    ) -> io::Result<Self> {
        let filer = Filer::start(files.clone())?;
        filer.sweep_before(entries_through(files.dir.marks.get().purged))?;
        Ok(Self {
            files,
            vote,
            wal,
            journal,
            filer,
            unfiled: Vec::new(),
            unfiled_bytes: 0,
            marks_unsynced_since: None,
        })
    }

    /// Runs until the queue's senders are gone.
    pub(super) fn run(mut self, queue: &Receiver<Job>) {
        let mut patience = MARKS_SYNC_INTERVAL;
        loop {
            match queue.recv_timeout(patience) {
                Ok(first) => {
                    patience = COMMIT_POLL;
                    let waiting = queue.try_iter().take(JOBS_PER_TURN);
                    self.perform([first].into_iter().chain(waiting));
                }
                Err(RecvTimeoutError::Timeout) => patience = MARKS_SYNC_INTERVAL.min(patience * 2),
                Err(RecvTimeoutError::Disconnected) => return,
            }
            // A failure has raised the fault.
            let _ = self.attempt(Self::tidy);
        }
    }

    /// Consecutive appends share one sync. A change ends the turn, and leaves the other jobs queued.
    fn perform(&mut self, jobs: impl Iterator<Item = Job>) {
        let mut entries = Vec::new();
        let mut callbacks = Vec::new();
        for job in jobs {
            match job {
                Job::Append(more, callback) => {
                    entries.extend(more);
                    callbacks.push(callback);
                    if entries.iter().map(weight).sum::<usize>() >= SYNC_BYTES {
                        self.finish_appends(&mut entries, &mut callbacks);
                    }
                }
                Job::Change(change, done) => {
                    self.finish_appends(&mut entries, &mut callbacks);
                    let _ = done.send(self.attempt(|writer| writer.change(change)));
                    return;
                }
                Job::List(reply) => drop(reply.send(self.wal.listing())),
            }
        }
        self.finish_appends(&mut entries, &mut callbacks);
    }

    fn finish_appends(&mut self, entries: &mut Vec<Entry>, callbacks: &mut Vec<IOFlushed<Types>>) {
        let result = self.attempt(|writer| writer.append(entries));
        entries.clear();
        for callback in callbacks.drain(..) {
            let result = result.as_ref().map_err(|error| io::Error::other(error.to_string()));
            callback.io_completed(result.copied());
        }
        if self.unfiled_bytes >= FILING_BYTES {
            // A failure has raised the fault.
            let _ = self.attempt(Self::file);
        }
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        if let Some(reason) = self.files.dir.fault.reason() {
            return Err(io::Error::other(reason));
        }
        let result = work(self);
        self.files.dir.stop_on_error(result)
    }

    fn append(&mut self, entries: &[Entry]) -> io::Result<()> {
        let Some(last) = entries.last() else { return Ok(()) };
        let began = Instant::now();
        let encoded = entries.iter().map(EncodedEntry::of).collect::<io::Result<Vec<_>>>()?;
        self.wal.append(&encoded)?;
        let is_journal_full = match &mut self.journal {
            Some(journal) => !journal.append(&encoded)?,
            None => false,
        };
        self.unfiled.extend(encoded);
        self.unfiled_bytes += entries.iter().map(weight).sum::<usize>();
        if is_journal_full {
            self.change_tree(Tree::sync)?;
            self.journal.iter_mut().for_each(Journal::rewind);
        }
        metrics::histogram!("muster_log_sync_seconds").record(began.elapsed());
        self.files.dir.marks.update(|levels| levels.durable = Some(last.log_id));
        self.write_marks()
    }

    fn change(&mut self, change: Change) -> io::Result<()> {
        match change {
            Change::SaveVote(vote) => {
                self.vote.write(&Some(VoteRecord::from(vote)))?;
                self.vote.sync()
            }
            Change::TruncateAfter(last) => self.truncate_after(last),
            Change::PurgeThrough(last) => self.purge_through(last),
            Change::RepairTree => self.repair_tree(),
            Change::CheckWal => self.check_wal().map(drop),
        }
    }

    fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let end = entries_through(last);
        if self.journal.is_some() {
            self.change_tree(Tree::sync)?;
            self.journal.iter_mut().try_for_each(Journal::blank)?;
        }
        self.files.dir.marks.update(|levels| levels.durable = earlier(levels.durable, last));
        self.files.dir.marks.sync()?;
        let (files, must_sync) = (self.files.clone(), self.journal.is_some());
        self.change_tree(|tree| {
            files.filed.fetch_min(end, Ordering::Release);
            tree.truncate_from(end)?;
            if must_sync { tree.sync() } else { Ok(()) }
        })?;
        self.wal.truncate_from(end)
    }

    fn purge_through(&mut self, last: LogId) -> io::Result<()> {
        self.files.dir.marks.update(|levels| levels.durable = later(levels.durable, Some(last)));
        self.files.dir.marks.sync()?;
        self.wal.purge_before(last.index + 1)?;
        self.filer.sweep_before(last.index + 1)?;
        let allowed_bytes = TREE_SLACK_BYTES + TREE_TO_WAL * self.wal.bytes();
        // sled may hold the only good copy of an entry.
        if self.files.tree().file_bytes()? > allowed_bytes && self.check_wal()? {
            self.rebuild_tree()?;
        }
        Ok(())
    }

    /// Returns whether the write-ahead log is whole. If it is not, the state in memory is the good
    /// copy: all its segments are to be purged as soon as a snapshot holds them.
    fn check_wal(&mut self) -> io::Result<bool> {
        let Err(error) = self.wal.read(|_| Ok(())) else { return Ok(true) };
        self.wal.close_segment();
        if self.files.dir.entries_to_replace() <= self.wal.start() {
            let path = self.files.dir.path().join(WAL);
            super::note_repair(&path, &error.to_string(), "a new snapshot takes its place");
        }
        self.files.dir.replace_entries(self.wal.end());
        Ok(false)
    }

    /// Gives sled every entry, and then runs `change` on it. Damage costs a rebuild and a second try.
    fn change_tree(&mut self, change: impl Fn(&Tree) -> io::Result<()>) -> io::Result<()> {
        self.file()?;
        self.filer.wait()?;
        let tree = self.files.tree();
        let result = change(&tree);
        if tree.damage().is_none() {
            return result;
        }
        self.repair_tree()?;
        change(&self.files.tree())
    }

    fn file(&mut self) -> io::Result<()> {
        self.unfiled_bytes = 0;
        self.filer.insert(std::mem::take(&mut self.unfiled))
    }

    fn repair_tree(&mut self) -> io::Result<()> {
        let Some(cause) = self.files.tree().damage() else { return Ok(()) };
        self.rebuild_tree()?;
        let path = self.files.dir.path().join(LOG);
        super::note_repair(&path, &cause, FROM_WAL);
        Ok(())
    }

    fn rebuild_tree(&mut self) -> io::Result<()> {
        self.unfiled.clear();
        self.unfiled_bytes = 0;
        self.filer.wait()?;
        let tree = build_tree(&self.files.dir, &self.wal)?;
        self.files.replace_tree(tree, self.wal.end());
        Ok(())
    }

    fn write_marks(&mut self) -> io::Result<()> {
        if self.files.dir.marks.write()? {
            self.marks_unsynced_since.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    /// Does what no client waits for.
    fn tidy(&mut self) -> io::Result<()> {
        self.write_marks()?;
        let is_due = |since: &mut Instant| since.elapsed() >= MARKS_SYNC_INTERVAL;
        if self.marks_unsynced_since.take_if(is_due).is_some() {
            self.files.dir.marks.sync()?;
        }
        self.repair_tree()?;
        if self.journal.is_some() && self.files.dir.allowed_format() >= Format::V2 {
            self.leave_format_1()?;
        }
        metrics::gauge!("muster_log_bytes").set(self.wal.bytes() as f64);
        Ok(())
    }

    /// The write-ahead log is whole in both formats, so one rename is the whole migration.
    fn leave_format_1(&mut self) -> io::Result<()> {
        self.files.dir.write_format(Format::V2)?;
        self.journal = None;
        tracing::info!("the data directory now has format 2");
        files::remove_file(&self.files.dir.path().join(JOURNAL))
    }
}
