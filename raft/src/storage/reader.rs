//! Reads of the log: from a tail in memory, and from sled only for a server that lags.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, ControlFlow, Range, RangeBounds};
use std::sync::Arc;

use openraft::storage::RaftLogReader;

use super::blocking;
use super::log::Shelves;
use crate::types::{Entry, Types, Vote, entries_through, weight};

const TAIL_BYTES: usize = 4 << 20;
/// One replication request or one step of a replay reads this much, plus at most one entry.
const READ_BYTES: usize = 1 << 20;

/// The newest entries, and always every one that is not yet in sled.
#[derive(Default)]
pub(super) struct Tail {
    entries: BTreeMap<u64, Entry>,
    bytes: usize,
}

impl Tail {
    pub(super) fn extend(&mut self, entries: &[Entry], filed: u64) {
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

    pub(super) fn truncate_from(&mut self, index: u64) {
        self.bytes -= self.entries.split_off(&index).values().map(weight).sum::<usize>();
    }
}

#[derive(Clone)]
pub(crate) struct LogReader(pub(super) Arc<Shelves>);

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
