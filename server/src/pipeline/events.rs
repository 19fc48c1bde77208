//! The event stream.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use muster_fsm::{Subscription, Topic};
use muster_proto::v1::{Event, EventFrame, EventKind, StreamEventsRequest};
use muster_proto::{Error, message};

use super::access::Need;
use super::{Call, Pipeline, Wait, stopping};
use crate::events::Next;
use crate::intake::by_weight;

const OPERATION: &str = "StreamEvents";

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
    call: Call,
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
        let stale =
            self.prepare_read(&call, Wait { stale: request.stale, ..Wait::default() }).await?;
        self.first_look(
            &call,
            &Need { operation: OPERATION, rule: &|_, rights| wanted.authorize(rights) },
            stale,
        )
        .await?;
        let index =
            request.index.checked_sub(1).unwrap_or_else(|| self.store.events.before_replay());
        let reader = Reader {
            pipeline: self,
            call,
            wanted,
            stale: request.stale,
            index,
            knows_of_cut: false,
        };
        let rest =
            stream::try_unfold(reader, async |mut reader| Ok(Some((reader.next().await?, reader))));
        Ok(stream::iter([Ok(Tidings::Frame(message!(EventFrame { index })))]).chain(rest))
    }
}

impl Reader {
    async fn next(&mut self) -> Result<Tidings, Error> {
        let Self { pipeline, call, wanted, stale, index, knows_of_cut } = self;
        let (need, events) = (
            Need { operation: OPERATION, rule: &|_, rights| wanted.authorize(rights) },
            &pipeline.store.events,
        );
        loop {
            let Some(next) = events.after(*index) else {
                let done = *index;
                tokio::select! {
                    more = pipeline.wait_until(call, &need, Topic::Events, |_| events.after(done).is_some()) => more?,
                    () = pipeline.stopping.cancelled() => return Err(stopping()),
                    error = pipeline.cut_off(*knows_of_cut), if !*stale => {
                        *knows_of_cut = true;
                        return Ok(Tidings::CutOff { index: done, error });
                    }
                }
                continue;
            };
            // The state is published before its events, so these rights are no older than they.
            let rights = pipeline.look(call, &need)?.rights;
            let frame = match next {
                Next::Frame(frame) => frame,
                Next::Lost(through) => {
                    *index = through;
                    return Ok(Tidings::Frame(events_lost(through)));
                }
            };
            let shown = async {
                frame.changes.iter().filter_map(|change| wanted.event(change, &rights)).collect()
            };
            let events: Vec<Event> =
                by_weight(frame.bytes.saturating_mul(rights.cost()), shown).await;
            (*index, *knows_of_cut) = (frame.index, false);
            if !events.is_empty() {
                return Ok(Tidings::Frame(message!(EventFrame { index: frame.index, events })));
            }
            tokio::task::coop::consume_budget().await;
        }
    }
}
