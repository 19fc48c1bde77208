//! The log as openraft sees it.
//!
//! An append goes into an in-memory tail at once and to the writer thread's queue, so the leader
//! replicates while it syncs. No method of the trait touches the disk, because it runs on the
//! thread that sends heartbeats.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use muster_platform::Workers;
use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use tokio::sync::{oneshot, watch};

use super::data_dir::{DataDir, VOTE};
use super::files::Sector;
use super::log_files::LogFiles;
use super::log_size::LogSize;
use super::marks::{Marks, earlier, later};
use super::reader::LogReader;
use super::records::VoteRecord;
use super::recovery::{Recovered, recover};
use super::writer::{Change, Job, Writer, request, submit};
use crate::Error;
use crate::types::{Entry, LogId, Payload, Types, Vote, entries_through, weight};

/// A leader goes on with its followers' disks until its own is this many jobs behind. It then stops
/// sending heartbeats, and another server takes over. `compaction` bounds the bytes of the jobs.
const QUEUED_JOBS: usize = 4096;

pub(crate) struct Log {
    files: Arc<LogFiles>,
    last: Option<LogId>,
    jobs: flume::Sender<Job>,
    /// It notifies when the log may have shrunk.
    pub(crate) size: watch::Sender<LogSize>,
}

impl Log {
    /// Opens the log and checks all of it. `covered` is the snapshot's last entry. Blocks.
    pub(crate) fn open(dir: Arc<DataDir>, covered: Option<LogId>) -> Result<Self, Error> {
        let (vote_file, vote) =
            Sector::open::<Option<VoteRecord>>(dir.disk(), &dir.path().join(VOTE))?;
        let Recovered { wal, tree, journal, last } = recover(&dir, covered)?;
        let mut size = LogSize::default();
        for (end, bytes) in wal.segment_sizes() {
            size.append(end, bytes);
        }
        let vote = vote.map(Vote::from);
        let files = Arc::new(LogFiles::new(dir.clone(), tree, entries_through(last), vote));

        let failed = Error::io(dir.path());
        let (jobs, queue) = flume::bounded(QUEUED_JOBS);
        let writer = Writer::new(files.clone(), vote_file, wal, journal).map_err(&failed)?;
        dir.workers().spawn_thread("log-writer", Box::pin(writer.run(queue))).map_err(&failed)?;
        Ok(Self { files, last, jobs, size: watch::Sender::new(size) })
    }

    /// Shows `visit` each stored entry from `first` on, and whether it is known to be committed. Blocks.
    pub(crate) fn replay(
        &self,
        first: u64,
        mut visit: impl FnMut(Payload, bool) -> io::Result<()>,
    ) -> io::Result<()> {
        let committed = entries_through(self.marks().get().committed);
        let tree = self.files.tree();
        tree.try_scan(first..u64::MAX, |entry| visit(entry.payload, entry.log_id.index < committed))
    }

    pub(crate) fn checker(&self) -> LogChecker {
        LogChecker {
            jobs: self.jobs.downgrade(),
            workers: self.files.dir.platform().workers.clone(),
        }
    }

    fn marks(&self) -> &Marks {
        &self.files.dir.marks
    }
}

/// A handle that looks for damage in the write-ahead log. It does not keep the writer alive.
pub(crate) struct LogChecker {
    jobs: flume::WeakSender<Job>,
    workers: Arc<dyn Workers>,
}

impl LogChecker {
    /// Reads the log off the writer's thread. Only the writer can tell damage from a purge or a
    /// truncation that came in between, so it reads again if this finds anything.
    pub(crate) async fn check(&self) -> io::Result<()> {
        let Some(jobs) = self.jobs.upgrade() else { return Ok(()) };
        let (reply, listing) = oneshot::channel();
        submit(&jobs, Job::List(reply)).await?;
        let wal = listing.await.map_err(io::Error::other)?;
        match self.workers.run_io(move || wal.read(|_| Ok(()))).await {
            Ok(()) => Ok(()),
            Err(_) => request(&jobs, Change::CheckWal).await,
        }
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState { last_purged_log_id: self.marks().get().purged, last_log_id: self.last })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        LogReader::new(self.files.clone(), self.jobs.downgrade())
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        request(&self.jobs, Change::SaveVote(*vote)).await?;
        *self.files.vote.lock() = Some(*vote);
        Ok(())
    }

    /// The writer stores the mark within milliseconds. Raft needs none of it for safety: it
    /// lets a server that restarts show what it had shown before it hears from a leader.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.marks().update(|marks| marks.committed = committed);
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.marks().get().committed)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        self.last = later(self.last, entries.last().map(|entry| entry.log_id));
        self.files.tail.lock().extend(&entries, self.files.copied.load(Ordering::Acquire));
        self.size.send_if_modified(|size| {
            for entry in &entries {
                size.append(entry.log_id.index + 1, weight(entry) as u64);
            }
            false
        });
        submit(&self.jobs, Job::Append(entries, callback)).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        request(&self.jobs, Change::TruncateAfter(last)).await?;
        self.files.tail.lock().truncate_from(entries_through(last));
        self.size.send_modify(|size| size.truncate_from(entries_through(last)));
        self.last = later(earlier(self.last, last), self.marks().get().purged);
        Ok(())
    }

    /// Does not wait for the disk. A durable snapshot holds the entries, so the mark may be
    /// stored at any time, and a failure stops the server by way of the fault.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        // Here and not where it is asked for, since openraft puts it off while entries are on their way.
        tracing::info!(through = last.index, "purging the log");
        self.last = later(self.last, Some(last));
        self.marks().update(|marks| marks.purged = later(marks.purged, Some(last)));
        self.size.send_modify(|size| size.purge_before(last.index + 1));
        let (done, _unread) = oneshot::channel();
        submit(&self.jobs, Job::Change(Change::PurgeThrough(last), done)).await
    }
}
