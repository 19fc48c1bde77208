//! The event stream.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use muster_fsm::{Rights, State, Subscription, Topic};
use muster_proto::v1::{Event, EventFrame, EventKind, StreamEventsRequest};
use muster_proto::{Error, message};

use super::authorizer::{Authorizer, Rule};
use super::freshness::{Wait, prepare_read};
use crate::call::Call;
use crate::capacity::Capacity;
use crate::cluster::{Cluster, stopping};
use crate::events::Next;

const OPERATION: &str = "StreamEvents";

pub(crate) enum StreamItem {
    /// The first frame has no events, and gives the index that the stream starts after.
    Frame(EventFrame),
    /// This server has had no leader for some time, and may miss changes until it has one again.
    CutOff { index: u64, error: Error },
}

pub(crate) fn events_lost(index: u64) -> EventFrame {
    message!(EventFrame {
        index,
        events: vec![message!(Event { kind: EventKind::EventsLost.into() })]
    })
}

#[derive(Clone)]
pub(crate) struct EventStreams {
    pub(super) cluster: Arc<Cluster>,
    pub(super) authorizer: Arc<Authorizer>,
    pub(super) capacity: Arc<Capacity>,
}

impl EventStreams {
    /// Begins a stream. An error ends it.
    pub(crate) async fn open(
        &self,
        call: Call,
        request: StreamEventsRequest,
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
            wanted,
            accepts_stale: request.stale,
            index,
            knows_of_cut: false,
        };
        let first = StreamItem::Frame(message!(EventFrame { index }));
        let rest = stream::try_unfold(reader, async |mut reader| {
            let item = reader.next().await?;
            Ok(Some((item, reader)))
        });
        Ok(stream::iter([Ok(first)]).chain(rest))
    }
}

/// One caller's place in the stream.
struct Reader {
    streams: EventStreams,
    call: Call,
    wanted: Subscription,
    accepts_stale: bool,
    /// The last index that the reader is done with.
    index: u64,
    /// The caller has been told that this server is cut off, and no event has come since.
    knows_of_cut: bool,
}

impl Reader {
    async fn next(&mut self) -> Result<StreamItem, Error> {
        let EventStreams { cluster, authorizer, capacity } = &self.streams;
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
                    return Ok(StreamItem::Frame(events_lost(through)));
                }
            };
            let filtering = async {
                frame.changes.iter().filter_map(|change| wanted.event(change, &rights)).collect()
            };
            let size = frame.bytes.saturating_mul(rights.cost());
            let events: Vec<Event> = capacity.run_by_size(size, filtering).await;
            self.index = frame.index;
            self.knows_of_cut = false;
            if !events.is_empty() {
                return Ok(StreamItem::Frame(message!(EventFrame { index: frame.index, events })));
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}
