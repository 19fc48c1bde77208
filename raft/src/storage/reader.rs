//! Reads of the log: from a tail in memory, and from sled only for a server that lags.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, ControlFlow, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use openraft::storage::RaftLogReader;

use super::log_files::LogFiles;
use super::writer::{Change, Job, request};
use crate::types::{Entry, Types, Vote, entries_through, weight};

/// One replication request or one step of a replay reads this much, plus at most one entry.
const READ_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct LogReader {
    files: Arc<LogFiles>,
    /// A reader does not keep the writer alive.
    jobs: flume::WeakSender<Job>,
}

impl LogReader {
    pub(super) fn new(files: Arc<LogFiles>, jobs: flume::WeakSender<Job>) -> Self {
        Self { files, jobs }
    }

    /// The first entries of `indexes`, up to the one that brings their weight to `max_bytes`.
    async fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let start = indexes.start.max(entries_through(self.files.dir.marks.get().purged));
        let end = indexes.end.max(start);
        let mut recent = Page::new(max_bytes);
        let tail_start = {
            let tail = self.files.tail.lock();
            let mut wanted = tail.entries().range(start..end);
            let _ = wanted.try_for_each(|(_, entry)| recent.push(entry.clone()));
            tail.entries().keys().next().map_or(end, |&first| first.min(end))
        };
        if start >= tail_start {
            return Ok(recent.entries);
        }
        let older = self.read_copied(start..tail_start, max_bytes).await;
        let mut page = self.files.dir.stop_on_error(older)?;
        if page.room > 0 {
            let _ = recent.entries.into_iter().try_for_each(|entry| page.push(entry));
        }
        Ok(page.entries)
    }

    /// Reads from sled. If that is damaged, it is rebuilt and read once more.
    async fn read_copied(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Page> {
        let workers = self.files.dir.workers();
        let files = self.files.clone();
        let wanted = indexes.clone();
        let first_try = workers.run_io(move || scan_without_gaps(&files, wanted, max_bytes)).await;
        let is_damaged = |error: &io::Error| error.kind() == io::ErrorKind::InvalidData;
        let Some(jobs) = self.jobs.upgrade().filter(|_| first_try.as_ref().is_err_and(is_damaged))
        else {
            return first_try;
        };
        request(&jobs, Change::RepairTree).await?;
        let files = self.files.clone();
        let scan = move || {
            let mut page = Page::new(max_bytes);
            files.tree().scan(indexes, |entry| page.push(entry))?;
            Ok(page)
        };
        workers.run_io(scan).await
    }
}

/// Takes it for damage if sled lacks an entry that was copied and is neither purged nor truncated.
fn scan_without_gaps(files: &LogFiles, indexes: Range<u64>, max_bytes: usize) -> io::Result<Page> {
    let copied_before = files.copied.load(Ordering::Acquire);
    let tree = files.tree();
    let mut page = Page::new(max_bytes);
    let scanned = tree.scan(indexes.clone(), |entry| page.push(entry));
    let cause = match scanned {
        Err(error) if error.kind() != io::ErrorKind::InvalidData || tree.damage().is_some() => {
            return Err(error);
        }
        Err(error) => error.to_string(),
        Ok(()) => "an entry is missing".to_owned(),
    };

    let found = page.entries.iter().map(|entry| entry.log_id.index);
    let in_place = found.zip(indexes.clone()).take_while(|(found, wanted)| found == wanted).count();
    let first_absent = indexes.start + in_place as u64;
    if first_absent == indexes.end || (page.room == 0 && in_place == page.entries.len()) {
        return Ok(page);
    }
    let purged = entries_through(files.dir.marks.get().purged);
    let copied = copied_before.min(files.copied.load(Ordering::Acquire));
    if (purged..copied).contains(&first_absent) {
        return Err(tree.damaged(cause));
    }
    // A purge has overtaken the read, and nothing may follow the gap.
    if first_absent < purged {
        page.entries.truncate(in_place);
        page.room = 0;
    }
    Ok(page)
}

struct Page {
    entries: Vec<Entry>,
    room: usize,
}

impl Page {
    fn new(max_bytes: usize) -> Self {
        Self { entries: Vec::new(), room: max_bytes }
    }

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
        Ok(*self.files.vote.lock())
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
