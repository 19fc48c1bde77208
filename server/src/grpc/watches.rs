//! The service `Watches`.

use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::post;
use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use muster_proto::v1::{Event, EventFrame, EventKind};
use muster_proto::{Error, message};
use prost::Message;

use super::framing::{decode, framed, prefix, respond_with_stream};
use super::handler::Grpc;
use crate::pipeline::StreamItem;
use crate::shared_events::Format;

/// The number of the field `events` in an `EventFrame`.
const EVENTS_FIELD: u32 = 2;

pub(super) fn routes() -> Router<Grpc> {
    Router::new()
        .route("/muster.v1.Watches/Watch", post(watch))
        .route("/muster.v1.Watches/StreamEvents", post(stream_events))
}

async fn watch(State(grpc): State<Grpc>, request: Request) -> Response {
    let opening = async {
        let (call, request) = decode(request).await?;
        grpc.watch_any(call, request).await
    };
    respond_with_stream(opening.await)
}

async fn stream_events(State(grpc): State<Grpc>, request: Request) -> Response {
    let opening = async {
        let (call, request) = decode(request).await?;
        let format = Format::Protobuf(|_, event, output| {
            prost::encoding::message::encode(EVENTS_FIELD, event, output);
        });
        let items = grpc.pipeline.events.open(call, request, format).await?;
        Ok(items.and_then(async |item| pieces_of(item)).try_flatten())
    };
    respond_with_stream(opening.await)
}

/// The fields of a protobuf message can be joined as they are, so the shared events follow the index.
fn pieces_of(item: StreamItem) -> Result<impl Stream<Item = Result<Bytes, Error>>, Error> {
    let (opening, selection) = match item {
        StreamItem::Start(index) => (framed(&message!(EventFrame { index })), None),
        StreamItem::Lost(index) => {
            let events = vec![message!(Event { kind: EventKind::EventsLost.into() })];
            (framed(&message!(EventFrame { index, events })), None)
        }
        StreamItem::Events(selection) => {
            let index = message!(EventFrame { index: selection.index }).encode_to_vec();
            (
                [&prefix(index.len() + selection.bytes())[..], &index].concat().into(),
                Some(selection),
            )
        }
        // The caller can resume on another server.
        StreamItem::CutOff { error, .. } => return Err(error),
    };
    let events = selection.into_iter().flat_map(|selection| selection.into_pieces());
    Ok(stream::iter([opening].into_iter().chain(events).map(Ok)))
}
