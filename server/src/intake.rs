//! Bounds what callers can make a server hold, and keeps their heavy work off the async workers.
//!
//! A burst of large requests would otherwise hold up every small one. Transport only: this reads
//! bytes and knows no route's meaning.

use std::pin::pin;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use hyper::body::Frame;
use muster_proto::Error;
use muster_proto::limits::BODY_BYTES;
use muster_proto::v1::Reason;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::listener::Protocol;
use crate::regions::HTTP_PREFIX;

/// A body up to this size is neither counted nor heavy, so large ones cannot starve ordinary work.
const SMALL_BYTES: usize = 32 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const GRPC_PREFIX_BYTES: usize = 5;
/// Two bytes of protobuf can decode to hundreds, so the count is bounded before decoding.
const GRPC_FIELDS: usize = 50_000;
const OUTGOING_BYTES: usize = 256 << 20;

static REQUESTS: Semaphore = Semaphore::const_new(131_072);
static INCOMING: Semaphore = Semaphore::const_new(64 << 20);
static OUTGOING: Semaphore = Semaphore::const_new(OUTGOING_BYTES);
static HEAVY: Semaphore = Semaphore::const_new(2);

/// These stream, within limits of their own.
const STREAMS: [&str; 4] = [
    "/grpc.reflection.",
    "/muster.peer.",
    "/muster.v1.Cluster/RestoreBackup",
    "/v1/operator/snapshot",
];

/// Marks the answer to a write, which no refusal may replace.
#[derive(Clone)]
pub(crate) struct Applied;

pub(crate) async fn admit(
    State(protocol): State<Protocol>,
    request: Request,
    next: Next,
) -> Response {
    let (path, protocol) = match request.uri().path().strip_prefix(HTTP_PREFIX) {
        Some(path) => (path, Protocol::Http),
        None => (request.uri().path(), protocol),
    };
    if STREAMS.iter().any(|start| path.starts_with(start)) {
        return next.run(request).await;
    }
    match (serve(protocol, request, next).await, protocol) {
        (Ok(response), Protocol::Grpc) if response.extensions().get::<Applied>().is_none() => {
            response.map(counted)
        }
        (Ok(response), _) => response,
        (Err(error), _) => protocol.refusal(error),
    }
}

fn busy(with: &str) -> Error {
    Reason::OverLimit.because(format!("this server holds too many {with}; try again shortly"))
}

async fn serve(protocol: Protocol, request: Request, next: Next) -> Result<Response, Error> {
    let _turn = REQUESTS.try_acquire().map_err(|_| busy("requests"))?;
    if request.body().is_end_stream() {
        return Ok(next.run(request).await);
    }
    let (head, body) = request.into_parts();
    let received = tokio::time::timeout(BODY_TIMEOUT, receive(protocol, body)).await;
    let (bytes, _room) = received.map_err(|_| broke_off())??;
    let size = bytes.len();
    by_weight(size, async {
        if matches!(protocol, Protocol::Grpc) && has_too_many_fields(&bytes) {
            return Err(Reason::TooLarge.because("the request holds too many items; split it"));
        }
        Ok(next.run(Request::from_parts(head, bytes.into())).await)
    })
    .await
}

fn broke_off() -> Error {
    Reason::NotApplied.because("the body did not arrive whole")
}

async fn receive(
    protocol: Protocol,
    body: Body,
) -> Result<(Vec<u8>, Vec<SemaphorePermit<'static>>), Error> {
    let limit = BODY_BYTES + if matches!(protocol, Protocol::Grpc) { GRPC_PREFIX_BYTES } else { 0 };
    let too_large = || {
        Reason::TooLarge.because(format!("the body is larger than {BODY_BYTES} bytes; split it"))
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let (mut pieces, mut bytes, mut room) = (body.into_data_stream(), Vec::new(), Vec::new());
    while let Some(piece) = pieces.next().await {
        bytes.extend_from_slice(&piece.map_err(|_| broke_off())?);
        if bytes.len() > limit {
            return Err(too_large());
        }
        while bytes.len() > (room.len() + 1) * SMALL_BYTES {
            room.push(
                INCOMING
                    .try_acquire_many(SMALL_BYTES as u32)
                    .map_err(|_| busy("large requests"))?,
            );
        }
    }
    Ok((bytes, room))
}

fn has_too_many_fields(body: &[u8]) -> bool {
    let mut message =
        body.get(GRPC_PREFIX_BYTES..).filter(|m| m.len() > GRPC_FIELDS).unwrap_or_default();
    let mut fields = std::iter::from_fn(|| {
        let (tag, kind) = decode_key(&mut message).ok()?;
        skip_field(kind, tag, &mut message, DecodeContext::default()).ok()
    });
    fields.nth(GRPC_FIELDS).is_some()
}

/// Runs the work for a request of `bytes`. A large one waits its turn, and is then polled where it
/// blocks no other task.
pub(crate) async fn by_weight<T>(bytes: usize, work: impl Future<Output = T>) -> T {
    if bytes <= SMALL_BYTES {
        return work.await;
    }
    let (mut turn, mut work) = (HEAVY.acquire().await.ok(), pin!(work));
    std::future::poll_fn(|context| {
        let polled = tokio::task::block_in_place(|| work.as_mut().poll(context));
        // Decoding and checking are done; what is left is to wait for the commit.
        turn.take();
        polled
    })
    .await
}

struct Held {
    bytes: Bytes,
    _room: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Counts a large answer against this server's memory until its last reader has taken it.
pub(crate) fn hold(bytes: Bytes) -> Result<Bytes, Error> {
    if bytes.len() <= SMALL_BYTES {
        return Ok(bytes);
    }
    let room = OUTGOING.try_acquire_many(bytes.len().min(OUTGOING_BYTES) as u32);
    Ok(Bytes::from_owner(Held {
        bytes,
        _room: room.map_err(|_| busy("answers that nobody reads"))?,
    }))
}

fn counted(body: Body) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let frames = BodyStream::new(body).scan(false, |has_failed, frame| {
        let frame = frame.map(|frame| match frame.into_data().map(hold) {
            Ok(Ok(data)) => Frame::data(data),
            Ok(Err(refusal)) => {
                let mut trailers = Default::default();
                let _ = refusal.into_status().add_header(&mut trailers);
                Frame::trailers(trailers)
            }
            Err(trailers) => trailers,
        });
        let is_last = frame.as_ref().is_ok_and(Frame::is_trailers);
        std::future::ready((!std::mem::replace(has_failed, is_last)).then_some(frame))
    });
    Body::new(StreamBody::new(frames))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn fields_are_counted_whatever_follows_them(noise in any::<Vec<u8>>()) {
            let body = |fields| [&[0; GRPC_PREFIX_BYTES][..], &[0x0a, 0].repeat(fields), &noise].concat();
            prop_assert!(has_too_many_fields(&body(GRPC_FIELDS + 1)));
            prop_assert!(!has_too_many_fields(&body(GRPC_FIELDS - noise.len())));
        }
    }
}
