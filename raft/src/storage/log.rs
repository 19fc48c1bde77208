//! The log as openraft sees it.
//!
//! An append goes into an in-memory tail at once and to the writer thread's queue, so the leader
//! replicates while it syncs.

use std::io;
use std::ops::ControlFlow;
use std::panic::catch_unwind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::data_dir::{DataDir, JOURNAL, LOG, MARKS, VOTE};
use super::files::Sector;
use super::journal::Journal;
use super::marks::{Levels, Marks, earlier, later};
use super::reader::{LogReader, Tail};
use super::records::{VoteRecord, encode_entry};
use super::tree::Tree;
use super::writer::{Change, Job, Writer};
use crate::Error;
use crate::error::invalid_data;
use crate::types::{Entry, LogId, Payload, Types, Vote, entries_through};

const QUEUED_JOBS: usize = 64;

/// What the writer and the readers share.
pub(super) struct Shelves {
    pub(super) dir: Arc<DataDir>,
    pub(super) tree: Tree,
    pub(super) marks: Marks,
    /// Every entry below this index is in sled, or purged.
    pub(super) filed: AtomicU64,
    pub(super) tail: Mutex<Tail>,
    pub(super) vote: Mutex<Option<Vote>>,
}

pub(crate) struct Log {
    reader: LogReader,
    last: Option<LogId>,
    jobs: flume::Sender<Job>,
}

impl Log {
    /// Opens the log and checks all of it. Blocks.
    pub(crate) fn open(dir: Arc<DataDir>) -> Result<Self, Error> {
        let (vote_file, vote) = Sector::open::<Option<VoteRecord>>(&dir.path().join(VOTE))?;
        let marks = Marks::open(&dir.path().join(MARKS))?;
        let path = dir.path().join(JOURNAL);
        let (mut journal, newest) = Journal::open(&path).map_err(Error::reading(&path))?;
        let (path, levels) = (dir.path().join(LOG), marks.get());
        // sled answers some kinds of damage with a panic.
        let (tree, last) = catch_unwind(|| open_checked(&path, levels, &newest))
            .map_err(|_| Error::damaged(&path, "sled cannot read it"))?
            .map_err(Error::reading(&path))?;
        journal.blank().map_err(Error::io(dir.path()))?;
        marks.update(|levels| levels.durable = last).map_err(Error::io(dir.path()))?;

        let vote = Mutex::new(vote.map(Vote::from));
        let filed = entries_through(last).into();
        let shelves = Arc::new(Shelves { dir, tree, marks, filed, tail: Mutex::default(), vote });
        let (jobs, queue) = flume::bounded(QUEUED_JOBS);
        let writer = Writer::new(shelves.clone(), vote_file, journal);
        let thread = std::thread::Builder::new().name("log-writer".into());
        thread.spawn(move || writer.run(&queue)).map_err(Error::io(&path))?;
        Ok(Self { reader: LogReader(shelves), last, jobs })
    }

    /// How many entries are gone from the log, and so must be in the snapshot.
    pub(crate) fn purged_entries(&self) -> u64 {
        entries_through(self.shelves().marks.get().purged)
    }

    /// Shows `visit` each stored entry from `first` on, and whether it is known to be committed. Blocks.
    pub(crate) fn replay(
        &self,
        first: u64,
        mut visit: impl FnMut(Payload, bool) -> io::Result<()>,
    ) -> io::Result<()> {
        let (committed, mut result) =
            (entries_through(self.shelves().marks.get().committed), Ok(()));
        self.shelves().tree.scan(first..u64::MAX, |entry| {
            result = visit(entry.payload, entry.log_id.index < committed);
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        result
    }

    fn shelves(&self) -> &Shelves {
        &self.reader.0
    }

    async fn submit(&self, job: Job) -> io::Result<()> {
        self.jobs.send_async(job).await.map_err(|_| io::Error::other("the log writer has stopped"))
    }

    async fn change(&self, change: Change) -> io::Result<()> {
        let (done, result) = oneshot::channel();
        self.submit(Job::Change(change, done)).await?;
        result.await.map_err(io::Error::other)?
    }
}

/// Returns the last entry's id, having checked every record, and that none is missing. Adds to
/// sled the entries of the journal that continue it.
fn open_checked(
    path: &Path,
    levels: Levels,
    journal: &[Entry],
) -> io::Result<(Tree, Option<LogId>)> {
    let tree = Tree::open(path)?;
    let follows = |last, id: LogId| id.index == entries_through(last);
    // Losing a truncation brings back older entries under the same indexes.
    let is_replaced =
        |id: LogId| levels.durable.is_some_and(|mark| mark.index == id.index && mark != id);
    let (mut last, mut has_gap) = (levels.purged, false);
    tree.scan(entries_through(last)..u64::MAX, |Entry { log_id, .. }| {
        has_gap = is_replaced(log_id) || !follows(last, log_id);
        if has_gap {
            return ControlFlow::Break(());
        }
        last = Some(log_id);
        ControlFlow::Continue(())
    })?;
    let mut unfiled = Vec::new();
    for entry in journal {
        if !has_gap && follows(last, entry.log_id) && !is_replaced(entry.log_id) {
            unfiled.push((entry.log_id.index, encode_entry(entry)?));
            last = Some(entry.log_id);
        }
    }
    if has_gap || entries_through(last) < entries_through(levels.durable) {
        let missing = entries_through(last);
        return Err(invalid_data(format!(
            "entry {missing} is missing from it and from the journal"
        )));
    }
    tree.insert(&unfiled)?;
    tree.sync()?;
    Ok((tree, last))
}

impl RaftLogStorage<Types> for Log {
    type LogReader = LogReader;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.shelves().marks.get().purged;
        Ok(LogState { last_purged_log_id, last_log_id: self.last })
    }

    async fn get_log_reader(&mut self) -> LogReader {
        self.reader.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.change(Change::SaveVote(*vote)).await?;
        *self.shelves().vote.lock() = Some(*vote);
        Ok(())
    }

    /// Written before the entries are applied, so that a server which is killed replays at least
    /// what it has both shown and synced.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.shelves().dir.vital(self.shelves().marks.update(|levels| levels.committed = committed))
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.shelves().marks.get().committed)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        self.last = later(self.last, entries.last().map(|entry| entry.log_id));
        self.shelves().tail.lock().extend(&entries, self.shelves().filed.load(Ordering::Acquire));
        self.submit(Job::Append(entries, callback)).await
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.change(Change::TruncateAfter(last)).await?;
        self.shelves().tail.lock().truncate_from(entries_through(last));
        self.last = later(earlier(self.last, last), self.shelves().marks.get().purged);
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        // Here and not where it is asked for, since openraft puts it off while entries are on their way.
        tracing::info!(through = last.index, "purging the log");
        self.last = later(self.last, Some(last));
        self.change(Change::PurgeThrough(last)).await
    }
}
