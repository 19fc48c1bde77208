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
use std::time::Duration;

use flume::Receiver;
use openraft::storage::IOFlushed;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::copier::Copier;
use super::data_dir::{DataDir, JOURNAL, LOG, WAL};
use super::files::Sector;
use super::journal::Journal;
use super::log_files::LogFiles;
use super::marks::{earlier, later};
use super::records::{EncodedEntry, VoteRecord};
use super::recovery::{FROM_WAL, build_tree};
use super::tree::Tree;
use super::wal::Wal;
use crate::machine::Format;
use crate::types::{Entry, LogId, Types, Vote, entries_through, weight};

/// Appends share a sync until they weigh this much.
const SYNC_BYTES: usize = 4 << 20;
const JOBS_PER_TURN: usize = 256;

/// Word of a commit wakes no thread. After an append the writer looks for it this soon, and then
/// ever less often.
const COMMIT_POLL: Duration = Duration::from_millis(5);

/// Entries go to sled once they weigh this much, since one insert of many is the cheaper.
const COPY_BYTES: usize = 256 << 10;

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

/// Appends that wait to share a sync.
#[derive(Default)]
struct Appends {
    entries: Vec<Entry>,
    bytes: usize,
    callbacks: Vec<IOFlushed<Types>>,
}

/// Does `work` unless the disk has failed before. A failure stops the server.
async fn attempt(dir: &DataDir, work: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    if let Some(reason) = dir.fault.reason() {
        return Err(io::Error::other(reason));
    }
    dir.stop_on_error(work.await)
}

pub(super) struct Writer {
    files: Arc<LogFiles>,
    vote: Sector,
    wal: Wal,
    /// Only format 1 has a journal.
    journal: Option<Journal>,
    copier: Copier,
    /// The durable entries that the copier has not been given.
    uncopied: Vec<EncodedEntry>,
    uncopied_bytes: usize,
    marks_unsynced_since: Option<Instant>,
}

impl Writer {
    pub(super) fn new(
        files: Arc<LogFiles>,
        vote: Sector,
        wal: Wal,
        journal: Option<Journal>,
    ) -> io::Result<Self> {
        let copier = Copier::start(files.clone())?;
        Ok(Self {
            files,
            vote,
            wal,
            journal,
            copier,
            uncopied: Vec::new(),
            uncopied_bytes: 0,
            marks_unsynced_since: None,
        })
    }

    /// Runs until the queue's senders are gone.
    pub(super) async fn run(mut self, queue: Receiver<Job>) {
        let dir = self.files.dir.clone();
        let mut longest_wait = MARKS_SYNC_INTERVAL;
        loop {
            match timeout(longest_wait, queue.recv_async()).await {
                Ok(Ok(first)) => {
                    longest_wait = COMMIT_POLL;
                    self.perform(&dir, first, &queue).await;
                }
                Ok(Err(_disconnected)) => return,
                Err(_elapsed) => longest_wait = MARKS_SYNC_INTERVAL.min(longest_wait * 2),
            }
            // A failure has raised the fault.
            let _ = attempt(&dir, self.tidy()).await;
        }
    }

    /// Consecutive appends share one sync. A change ends the turn, and leaves the other jobs queued.
    async fn perform(&mut self, dir: &DataDir, first: Job, queue: &Receiver<Job>) {
        let mut appends = Appends::default();
        for job in [first].into_iter().chain(queue.try_iter().take(JOBS_PER_TURN)) {
            match job {
                Job::Append(entries, callback) => {
                    appends.bytes += entries.iter().map(weight).sum::<usize>();
                    appends.entries.extend(entries);
                    appends.callbacks.push(callback);
                    if appends.bytes >= SYNC_BYTES {
                        self.finish_appends(dir, std::mem::take(&mut appends)).await;
                    }
                }
                Job::Change(change, done) => {
                    self.finish_appends(dir, appends).await;
                    let _ = done.send(attempt(dir, self.change(change)).await);
                    return;
                }
                Job::List(reply) => {
                    let _ = reply.send(self.wal.listing());
                }
            }
        }
        self.finish_appends(dir, appends).await;
    }

    async fn finish_appends(&mut self, dir: &DataDir, appends: Appends) {
        let result = attempt(dir, self.append(&appends.entries)).await;
        for callback in appends.callbacks {
            let result = result.as_ref().map_err(|error| io::Error::other(error.to_string()));
            callback.io_completed(result.copied());
        }
        if self.uncopied_bytes >= COPY_BYTES {
            // A failure has raised the fault.
            let _ = attempt(dir, self.copy_to_sled()).await;
        }
    }

    async fn append(&mut self, entries: &[Entry]) -> io::Result<()> {
        let Some(last) = entries.last() else { return Ok(()) };
        let began = Instant::now();
        let encoded = entries.iter().map(EncodedEntry::of).collect::<io::Result<Vec<_>>>()?;
        self.wal.append(&encoded)?;
        let is_journal_full = match &mut self.journal {
            Some(journal) => !journal.append(&encoded)?,
            None => false,
        };
        self.uncopied.extend(encoded);
        self.uncopied_bytes += entries.iter().map(weight).sum::<usize>();
        if is_journal_full {
            self.change_tree(Tree::sync).await?;
            if let Some(journal) = &mut self.journal {
                journal.rewind();
            }
        }
        self.files.dir.metrics.histogram("muster_log_sync_seconds", &[]).record(began.elapsed());
        self.files.dir.marks.update(|marks| marks.durable = Some(last.log_id));
        self.write_marks()
    }

    async fn change(&mut self, change: Change) -> io::Result<()> {
        match change {
            Change::SaveVote(vote) => {
                self.vote.write(&Some(VoteRecord::from(vote)))?;
                self.vote.sync()
            }
            Change::TruncateAfter(last) => self.truncate_after(last).await,
            Change::PurgeThrough(last) => self.purge_through(last).await,
            Change::RepairTree => self.repair_tree().await,
            Change::CheckWal => self.check_wal().map(drop),
        }
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let end = entries_through(last);
        let is_sled_durable = self.journal.is_some();
        if is_sled_durable {
            self.change_tree(Tree::sync).await?;
        }
        if let Some(journal) = &mut self.journal {
            journal.blank()?;
        }
        self.files.dir.marks.update(|marks| marks.durable = earlier(marks.durable, last));
        self.files.dir.marks.sync()?;
        let files = self.files.clone();
        let truncate = |tree: &Tree| {
            files.copied.fetch_min(end, Ordering::Release);
            tree.truncate_from(end)?;
            if is_sled_durable { tree.sync() } else { Ok(()) }
        };
        self.change_tree(truncate).await?;
        self.wal.truncate_from(end)
    }

    async fn purge_through(&mut self, last: LogId) -> io::Result<()> {
        self.files.dir.marks.update(|marks| marks.durable = later(marks.durable, Some(last)));
        self.files.dir.marks.sync()?;
        self.wal.purge_before(last.index + 1)?;
        self.copier.sweep_before(last.index + 1).await?;
        let allowed_bytes = TREE_SLACK_BYTES + TREE_TO_WAL * self.wal.bytes();
        // sled may hold the only good copy of an entry.
        if self.files.tree().file_bytes()? > allowed_bytes && self.check_wal()? {
            self.rebuild_tree().await?;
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
            self.files.dir.note_repair(&path, &error.to_string(), "a new snapshot takes its place");
        }
        self.files.dir.replace_entries(self.wal.end());
        Ok(false)
    }

    /// Gives sled every entry, and then runs `change` on it. Damage costs a rebuild and a second try.
    async fn change_tree(&mut self, change: impl Fn(&Tree) -> io::Result<()>) -> io::Result<()> {
        self.copy_to_sled().await?;
        self.copier.wait().await?;
        let tree = self.files.tree();
        let result = change(&tree);
        if tree.damage().is_none() {
            return result;
        }
        self.repair_tree().await?;
        change(&self.files.tree())
    }

    async fn copy_to_sled(&mut self) -> io::Result<()> {
        self.uncopied_bytes = 0;
        self.copier.insert(std::mem::take(&mut self.uncopied)).await
    }

    async fn repair_tree(&mut self) -> io::Result<()> {
        let Some(cause) = self.files.tree().damage() else { return Ok(()) };
        self.rebuild_tree().await?;
        let path = self.files.dir.path().join(LOG);
        self.files.dir.note_repair(&path, &cause, FROM_WAL);
        Ok(())
    }

    async fn rebuild_tree(&mut self) -> io::Result<()> {
        self.uncopied.clear();
        self.uncopied_bytes = 0;
        self.copier.wait().await?;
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
    async fn tidy(&mut self) -> io::Result<()> {
        self.write_marks()?;
        let is_due = |since: &mut Instant| since.elapsed() >= MARKS_SYNC_INTERVAL;
        if self.marks_unsynced_since.take_if(is_due).is_some() {
            self.files.dir.marks.sync()?;
        }
        self.repair_tree().await?;
        if self.journal.is_some() && self.files.dir.allowed_format() >= Format::V2 {
            self.leave_format_1()?;
        }
        self.files.dir.metrics.gauge("muster_log_bytes", &[]).set(self.wal.bytes() as f64);
        Ok(())
    }

    /// The write-ahead log is whole in both formats, so one rename is the whole migration.
    fn leave_format_1(&mut self) -> io::Result<()> {
        self.files.dir.write_format(Format::V2)?;
        self.journal = None;
        tracing::info!("the data directory now has format 2");
        self.files.dir.disk().remove_file(&self.files.dir.path().join(JOURNAL))
    }
}
