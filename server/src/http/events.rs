//! The event stream, one JSON value to a line.
//!
//! Nomad's Go client spins when a stream ends, so whatever can be said within the stream is.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use bytes::Bytes;
use futures::{StreamExt, stream};
use muster_proto::Error;
use muster_proto::v1::{Event, EventFrame, Reason, StreamEventsRequest};
use serde_json::json;

use super::context::RequestContext;
use super::reply::Reply;
use super::route::Route;
use crate::json::{self, StreamNotice, ToJson};
use crate::pipeline::StreamItem;
use crate::shared_events::{Format, Selection};

const KEEP_ALIVE: Bytes = Bytes::from_static(b"{}\n");
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::get("/v1/event/stream", stream)
            .does("Follow changes, as an endless answer with one JSON value to a line")
            .with(&["index", "topic", "namespace", "health", "stale"])
            .gives::<EventFrame>(),
    ]
}

async fn stream(context: RequestContext) -> Reply {
    context.narrow_only_by(&[])?;
    let request = StreamEventsRequest {
        index: context.number("index")?,
        topics: context.all("topic"),
        namespace: context.text("namespace"),
        include_critical: context.includes_critical()?,
        stale: context.flag("stale")?,
    };
    let format = Format::Json(encode_event);
    let items = context.pipeline().events.open(context.call.clone(), request, format).await?;
    // A keep-alive comes only between two lines.
    let lines = tokio_stream::StreamExt::timeout_repeating(items, keep_alive_ticks());
    let lines =
        lines.flat_map(|item| stream::iter(item.map_or_else(|_| once(KEEP_ALIVE), pieces_of)));
    let lines = lines.map(Ok::<_, Infallible>);
    // nginx would otherwise hold the events back until its buffer is full.
    let headers = [("content-type", "application/json"), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(lines)).into_response())
}

fn keep_alive_ticks() -> tokio::time::Interval {
    let mut ticks = tokio::time::interval_at(
        tokio::time::Instant::now() + KEEP_ALIVE_INTERVAL,
        KEEP_ALIVE_INTERVAL,
    );
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    ticks
}

type Pieces = Box<dyn Iterator<Item = Bytes> + Send>;

fn once(line: Bytes) -> Pieces {
    Box::new(std::iter::once(line))
}

/// The pieces of the line that an item is.
fn pieces_of(item: Result<StreamItem, Error>) -> Pieces {
    match item {
        Ok(StreamItem::Start(_)) => once(KEEP_ALIVE),
        Ok(StreamItem::Events(selection)) => Box::new(frame(selection)),
        Ok(StreamItem::Lost(index)) => once(line(&StreamNotice { kind: "EventsLost", index })),
        Ok(StreamItem::CutOff { index, .. }) => {
            once(line(&StreamNotice { kind: "LeaderLost", index }))
        }
        Err(error) if error.reason() == Reason::Denied => {
            once(line(&json!({"Error": error.message()})))
        }
        Err(_) => Box::new(std::iter::empty()),
    }
}

/// Each event follows a comma, which [`frame`] takes off the first.
fn encode_event(index: u64, event: &Event, output: &mut Vec<u8>) {
    output.push(b',');
    // Only a map whose keys are not text can fail.
    let _ = serde_json::to_writer(output, &json::event(index, event));
}

fn frame(selection: Selection) -> impl Iterator<Item = Bytes> {
    let opening = Bytes::from(format!(r#"{{"Index":{},"Events":["#, selection.index));
    let mut events = selection.into_pieces();
    let first = events.next().map(|piece| piece.slice(1..));
    [opening].into_iter().chain(first).chain(events).chain([Bytes::from_static(b"]}\n")])
}

fn line(value: &impl ToJson) -> Bytes {
    // Only a map whose keys are not text can fail.
    let mut line = serde_json::to_vec(&value.to_json()).unwrap_or_default();
    line.push(b'\n');
    line.into()
}
