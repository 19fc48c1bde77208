//! The service `Watches`, whose two streams are framed here and not by tonic.
//!
//! tonic copies each message into a buffer of the stream's own, and keeps that buffer at its largest
//! size for as long as the stream is open. Nothing would count or bound that memory.

use std::convert::Infallible;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use muster_proto::v1::{Event, EventFrame, EventKind, Reason};
use muster_proto::{Error, message};
use prost::Message;

use super::handler::{Grpc, framed, prefix};
use crate::call::Call;
use crate::pipeline::StreamItem;
use crate::protocol::Protocol;
use crate::shared_events::Format;

/// The number of the field `events` in an `EventFrame`.
const EVENTS_FIELD: u32 = 2;

pub(super) fn routes(grpc: Grpc) -> Router {
    Router::new()
        .route("/muster.v1.Watches/Watch", post(watch))
        .route("/muster.v1.Watches/StreamEvents", post(stream_events))
        .with_state(grpc)
}

async fn watch(State(grpc): State<Grpc>, request: Request) -> Response {
    let opening = async {
        let (call, request) = decode(request).await?;
        grpc.watch_any(call, request).await
    };
    respond(opening.await)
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
    respond(opening.await)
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
            ([prefix(index.len() + selection.bytes()), index].concat().into(), Some(selection))
        }
        // The caller can resume on another server.
        StreamItem::CutOff { error, .. } => return Err(error),
    };
    let events = selection.into_iter().flat_map(|selection| selection.into_pieces());
    Ok(stream::iter([opening].into_iter().chain(events).map(Ok)))
}

/// `intake` has received and bounded the body.
async fn decode<M: Message + Default>(request: Request) -> Result<(Call, M), Error> {
    let (head, body) = request.into_parts();
    let call = Call::new(&head.headers, &head.extensions)?;
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let message = body.split_at_checked(prefix(0).len());
    let message = message.filter(|(before, message)| **before == prefix(message.len()));
    let decoded = message.and_then(|(_, message)| M::decode(message).ok());
    let malformed =
        || Reason::Invalid.because("the body is not one uncompressed message of this method");
    Ok((call, decoded.ok_or_else(malformed)?))
}

/// Both streams end only with an error, which goes into the trailers.
fn respond(
    opened: Result<impl Stream<Item = Result<Bytes, Error>> + Send + 'static, Error>,
) -> Response {
    let pieces = match opened {
        Ok(pieces) => pieces,
        Err(error) => return Protocol::Grpc.refusal(error),
    };
    let frames = pieces.map(|piece| {
        Ok::<_, Infallible>(piece.map_or_else(
            |error| {
                let mut trailers = HeaderMap::new();
                let _ = error.into_status().add_header(&mut trailers);
                Frame::trailers(trailers)
            },
            Frame::data,
        ))
    });
    ([(CONTENT_TYPE, "application/grpc")], Body::new(StreamBody::new(frames))).into_response()
}
