//! The event stream.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use muster_fsm::{Rights, State, Subscription, Topic};
use muster_proto::Error;
use muster_proto::v1::StreamEventsRequest;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;

use super::authorizer::{Authorizer, Rule};
use super::freshness::{Wait, prepare_read};
use crate::call::Call;
use crate::capacity::Capacity;
use crate::cluster::{Cluster, stopping};
use crate::events::{Frame, Next};
use crate::shared_events::{Bits, Decoded, Format, Selection, work_on};

const OPERATION: &str = "StreamEvents";
/// The frames that were decoded last stay so, up to this many bytes of changes, for readers that are
/// a little behind the first.
const RECENT_BYTES: usize = 1 << 20;

pub(crate) enum StreamItem {
    /// The first item, which gives the index that the stream starts after.
    Start(u64),
    Events(Selection),
    /// Changes up to this index are not sent.
    Lost(u64),
    /// This server has had no leader for some time, and may miss changes until it has one again.
    CutOff {
        index: u64,
        error: Error,
    },
}

/// Clones share it.
#[derive(Clone)]
pub(crate) struct EventStreams {
    pub(super) cluster: Arc<Cluster>,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) capacity: Arc<Capacity>,
    pub(super) recent: Arc<Mutex<Recent>>,
}

#[derive(Default)]
pub(super) struct Recent {
    frames: VecDeque<Arc<Decoded>>,
    bytes: usize,
}

impl Recent {
    /// The newest is kept whatever its size.
    fn keep(&mut self, decoded: Arc<Decoded>) {
        while self.bytes > RECENT_BYTES
            && let Some(oldest) = self.frames.pop_front()
        {
            self.bytes -= oldest.bytes;
        }
        self.bytes += decoded.bytes;
        self.frames.push_back(decoded);
    }
}

impl EventStreams {
    /// Begins a stream. An error ends it.
    pub(crate) async fn open(
        &self,
        call: Call,
        request: StreamEventsRequest,
        format: Format,
    ) -> Result<impl Stream<Item = Result<StreamItem, Error>> + use<>, Error> {
        let wanted = Subscription::try_from(&request)?;
        self.authorizer.admit(&call)?;
        let wait = Wait { stale: request.stale, ..Wait::default() };
        let is_stale = prepare_read(&self.cluster, &call, wait).await?;
        let rule = Rule { operation: OPERATION, check: &|_, rights| wanted.authorize(rights) };
        self.authorizer.authorize(&call, &rule, is_stale).await?;

        let index = match request.index {
            0 => self.cluster.events().before_replay(),
            first => first - 1,
        };
        let reader = Reader {
            streams: self.clone(),
            call,
            wanted: Arc::new(wanted),
            format,
            _permit: self.capacity.begin_stream()?,
            accepts_stale: request.stale,
            index,
            knows_of_cut: false,
        };
        let first = StreamItem::Start(index);
        let rest = stream::try_unfold(reader, async |mut reader| {
            let item = reader.next().await?;
            Ok(Some((item, reader)))
        });
        Ok(stream::iter([Ok(first)]).chain(rest))
    }

    /// Of readers that come together, one decodes and the others wait for it.
    async fn decoded(
        &self,
        frame: &Arc<Frame>,
        include_critical: bool,
    ) -> Result<Arc<Decoded>, Error> {
        let mut shared = frame.decoded[usize::from(include_critical)].lock().await;
        let (last, encodings) = &mut *shared;
        if let Some(decoded) = last.upgrade() {
            return Ok(decoded);
        }
        let changed = frame.clone();
        let decode = move || {
            changed.changes.iter().filter_map(|change| change.event(include_critical)).collect()
        };
        let events = work_on(&self.capacity, frame.bytes, decode).await?;
        let decoded = Arc::new(Decoded::new(frame.index, events, frame.bytes, encodings.clone()));
        *last = Arc::downgrade(&decoded);
        self.recent.lock().keep(decoded.clone());
        Ok(decoded)
    }
}

/// One caller's place in the stream.
struct Reader {
    streams: EventStreams,
    call: Call,
    wanted: Arc<Subscription>,
    format: Format,
    accepts_stale: bool,
    /// The last index that the reader is done with.
    index: u64,
    /// The caller has been told that this server is cut off, and no event has come since.
    knows_of_cut: bool,
    _permit: OwnedSemaphorePermit,
}

impl Reader {
    async fn next(&mut self) -> Result<StreamItem, Error> {
        let EventStreams { cluster, authorizer, capacity, .. } = &self.streams;
        let wanted = &self.wanted;
        let check = |_: &State, rights: &Rights| wanted.authorize(rights);
        let rule = Rule { operation: OPERATION, check: &check };
        loop {
            let index = self.index;
            let Some(next) = cluster.events().after(index) else {
                let has_more = |_: &_| cluster.events().after(index).is_some();
                tokio::select! {
                    more = authorizer.wait_until(&self.call, &rule, Topic::Events, has_more) => more?,
                    () = cluster.shutdown_begun() => return Err(stopping()),
                    error = cluster.cut_off(self.knows_of_cut), if !self.accepts_stale => {
                        self.knows_of_cut = true;
                        return Ok(StreamItem::CutOff { index, error });
                    }
                }
                continue;
            };
            // The state is published before its events, so these rights are no older than the events.
            let rights = authorizer.authorize_locally(&self.call, &rule)?.rights;
            let frame = match next {
                Next::Frame(frame) => frame,
                Next::Lost(through) => {
                    self.index = through;
                    return Ok(StreamItem::Lost(through));
                }
            };
            let decoded = self.streams.decoded(&frame, wanted.includes_critical()).await?;
            let size = frame.bytes.saturating_mul(rights.cost());
            let choose = {
                let decoded = decoded.clone();
                let wanted = wanted.clone();
                move || {
                    let is_taken =
                        |&position: &usize| wanted.takes(&decoded.events[position], &rights);
                    (0..decoded.events.len()).filter(is_taken).collect::<Bits>()
                }
            };
            let chosen = work_on(capacity, size, choose).await?;
            self.index = frame.index;
            self.knows_of_cut = false;
            if !chosen.is_empty() {
                let selected = decoded.select(chosen, self.format, capacity).await;
                return Ok(selected.map_or(StreamItem::Lost(frame.index), StreamItem::Events));
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}
