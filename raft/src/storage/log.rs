//! The log as openraft sees it.
//!
//! An append goes into an in-memory tail at once and to the writer thread's queue, so the leader
//! replicates while it syncs. Reads come from the tail, and from sled only for a server that lags.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, ControlFlow, Range, RangeBounds};
use std::panic::catch_unwind;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::blocking;
use super::data_dir::{DataDir, JOURNAL, LOG, MARKS, VOTE};
use super::files::Sector;
use super::journal::Journal;
use super::marks::{Levels, Marks, earlier, later};
use super::records::{VoteRecord, encode_entry};
use super::tree::Tree;
use super::writer::{Change, Job, Writer};
use crate::Error;
use crate::error::invalid_data;
use crate::types::{Entry, LogId, Payload, Types, Vote, entries_through, weight};

const TAIL_BYTES: usize = 4 << 20;
/// One replication request or one step of a replay reads this much, plus at most one entry.
const READ_BYTES: usize = 1 << 20;
const QUEUED_JOBS: usize = 64;

/// What the writer and the readers share.
pub(super) struct Shelves {
    pub(super) dir: Arc<DataDir>,
    pub(super) tree: Tree,
    pub(super) marks: Marks,
    /// Every entry below this index is in sled, or purged.
    pub(super) filed: AtomicU64,
    tail: Mutex<Tail>,
    vote: Mutex<Option<Vote>>,
}

/// The newest entries, and always every one that is not yet in sled.
#[derive(Default)]
struct Tail {
    entries: BTreeMap<u64, Entry>,
    bytes: usize,
}

impl Tail {
    fn extend(&mut self, entries: &[Entry], filed: u64) {
        for entry in entries {
            self.bytes += weight(entry);
            self.entries.insert(entry.log_id.index, entry.clone());
        }
        while self.bytes > TAIL_BYTES
            && let Some(oldest) = self.entries.first_entry()
            && *oldest.key() < filed
        {
            self.bytes -= weight(&oldest.remove());
        }
    }

    fn truncate_from(&mut self, index: u64) {
        self.bytes -= self.entries.split_off(&index).values().map(weight).sum::<usize>();
    }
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

#[derive(Clone)]
pub(crate) struct LogReader(Arc<Shelves>);

impl LogReader {
    /// The first entries of `indexes`, up to the one that brings their weight to `max_bytes`.
    async fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let start = indexes.start.max(entries_through(self.0.marks.get().purged));
        let end = indexes.end.max(start);
        let mut page = Page { entries: Vec::new(), room: max_bytes };
        let (tail_start, recent) = {
            let tail = self.0.tail.lock();
            let mut recent = Page { entries: Vec::new(), room: max_bytes };
            let _ = tail.entries.range(start..end).try_for_each(|(_, e)| recent.push(e.clone()));
            (tail.entries.keys().next().map_or(end, |&first| first.min(end)), recent.entries)
        };
        if start < tail_start {
            let shelves = self.0.clone();
            page = blocking(move || {
                shelves
                    .dir
                    .vital(shelves.tree.scan(start..tail_start, |entry| page.push(entry)))
                    .map(|()| page)
            })
            .await?;
        }
        if page.room > 0 {
            let _ = recent.into_iter().try_for_each(|entry| page.push(entry));
        }
        Ok(page.entries)
    }
}

struct Page {
    entries: Vec<Entry>,
    room: usize,
}

impl Page {
    fn push(&mut self, entry: Entry) -> ControlFlow<()> {
        self.room = self.room.saturating_sub(weight(&entry));
        self.entries.push(entry);
        if self.room == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl RaftLogReader<Types> for LogReader {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(half_open(&range), usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, READ_BYTES).await
    }

    /// Page by page, so that a server far behind does not hold all that it must apply in memory.
    async fn entries_stream<R>(
        &mut self,
        range: R,
    ) -> impl futures::Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        use futures::{TryStreamExt, stream};
        let pages = stream::try_unfold(half_open(&range), async |left: Range<u64>| {
            let page = self.read(left.clone(), READ_BYTES).await?;
            let rest = page.last().map(|last| last.log_id.index + 1..left.end);
            io::Result::Ok(rest.map(|rest| (stream::iter(page.into_iter().map(Ok)), rest)))
        });
        Box::pin(pages.try_flatten())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(*self.0.vote.lock())
    }
}

fn half_open(range: &impl RangeBounds<u64>) -> Range<u64> {
    let start = match range.start_bound() {
        Bound::Included(&first) => first,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.saturating_add(1),
        Bound::Excluded(&after) => after,
        Bound::Unbounded => u64::MAX,
    };
    start..end
}
