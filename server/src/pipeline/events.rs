//! The event stream.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use muster_fsm::{Subscription, Topic};
use muster_proto::v1::{Event, EventFrame, EventKind, StreamEventsRequest};
use muster_proto::{Error, message};

use super::{Call, Pipeline, Wait, stopping};
use crate::events::Next;
use crate::intake::by_weight;

pub(crate) enum Tidings {
    /// The first has no events, and gives the index that the stream starts after.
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

struct Reader {
    pipeline: Arc<Pipeline>,
    wanted: Subscription,
    stale: bool,
    /// The last index that it is done with.
    index: u64,
    knows_of_cut: bool,
}

impl Pipeline {
    /// An error ends the stream.
    pub(crate) async fn events(
        self: Arc<Self>,
        call: Call,
        request: StreamEventsRequest,
    ) -> Result<impl Stream<Item = Result<Tidings, Error>>, Error> {
        let wanted = Subscription::try_from(&request)?;
        self.prepare_read(&call, Wait { stale: request.stale, ..Wait::default() }).await?;
        let index =
            request.index.checked_sub(1).unwrap_or_else(|| self.store.events.before_replay());
        let reader =
            Reader { pipeline: self, wanted, stale: request.stale, index, knows_of_cut: false };
        let rest =
            stream::try_unfold(reader, async |mut reader| Ok(Some((reader.next().await?, reader))));
        Ok(stream::iter([Ok(Tidings::Frame(message!(EventFrame { index })))]).chain(rest))
    }
}

impl Reader {
    async fn next(&mut self) -> Result<Tidings, Error> {
        let pipeline = self.pipeline.clone();
        let mut subscription = pipeline.store.waiters.subscribe(Topic::Events)?;
        loop {
            if let Some(frame) = self.next_buffered().await {
                return Ok(Tidings::Frame(frame));
            }
            tokio::select! {
                () = subscription.woken() => {}
                () = pipeline.stopping.cancelled() => return Err(stopping()),
                error = pipeline.cut_off(self.knows_of_cut), if !self.stale => {
                    self.knows_of_cut = true;
                    return Ok(Tidings::CutOff { index: self.index, error });
                }
            }
        }
    }

    async fn next_buffered(&mut self) -> Option<EventFrame> {
        loop {
            let frame = match self.pipeline.store.events.after(self.index)? {
                Next::Frame(frame) => frame,
                Next::Lost(index) => {
                    self.index = index;
                    return Some(events_lost(index));
                }
            };
            let events: Vec<Event> = by_weight(frame.bytes, async {
                frame.changes.iter().filter_map(|change| self.wanted.event(change)).collect()
            })
            .await;
            (self.index, self.knows_of_cut) = (frame.index, false);
            if !events.is_empty() {
                return Some(message!(EventFrame { index: frame.index, events }));
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}
