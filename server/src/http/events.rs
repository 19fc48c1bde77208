//! The event stream, one JSON value to a line.
//!
//! Nomad's Go client spins when a stream ends, so whatever can be said within the stream is.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use axum::routing::get;
use bytes::Bytes;
use futures::StreamExt;
use muster_proto::Error;
use muster_proto::v1::{Reason, StreamEventsRequest};
use prost::Message;
use serde_json::json;

use super::api::Routes;
use super::context::RequestContext;
use super::reply::Reply;
use crate::capacity::Capacity;
use crate::json::{LeaderLost, ToJson};
use crate::pipeline::{StreamItem, events_lost};

const KEEP_ALIVE: Bytes = Bytes::from_static(b"{}\n");
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) fn routes() -> Routes {
    Routes::new().route("/v1/event/stream", get(stream))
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
    let capacity = context.pipeline().capacity.clone();
    let items = context.pipeline().events.open(context.call.clone(), request).await?;
    let lines = items.filter_map(move |item| encode(capacity.clone(), item));
    let lines = tokio_stream::StreamExt::timeout_repeating(lines, keep_alive_ticks());
    let lines = lines.map(|line| Ok::<_, Infallible>(line.unwrap_or(KEEP_ALIVE)));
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

async fn encode(capacity: Arc<Capacity>, item: Result<StreamItem, Error>) -> Option<Bytes> {
    Some(match item {
        Ok(StreamItem::Frame(frame)) if frame.events.is_empty() => KEEP_ALIVE,
        Ok(StreamItem::Frame(frame)) => {
            let encoded = capacity.run_by_size(frame.encoded_len(), async { line(&frame) }).await;
            capacity.count_answer(encoded).unwrap_or_else(|_| line(&events_lost(frame.index)))
        }
        Ok(StreamItem::CutOff { index, .. }) => line(&LeaderLost(index)),
        Err(error) if error.reason() == Reason::Denied => line(&json!({"Error": error.message()})),
        Err(_) => return None,
    })
}

fn line(value: &impl ToJson) -> Bytes {
    // Only a map whose keys are not text can fail.
    let mut line = serde_json::to_vec(&value.to_json()).unwrap_or_default();
    line.push(b'\n');
    line.into()
}
