//! Receives each request's body within the server's [`Capacity`], before a front end sees it.
//!
//! This reads bytes, and knows no route's meaning.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::response::Response;
use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use hyper::body::Frame;
use muster_listener::Handler;
use muster_proto::Error;
use muster_proto::limits::BODY_BYTES;
use muster_proto::v1::Reason;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use tokio::sync::SemaphorePermit;

use crate::capacity::{Capacity, SMALL_BYTES};
use crate::protocol::{Applied, FORWARDED_HTTP_PREFIX, Protocol};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const GRPC_PREFIX_BYTES: usize = 5;
/// Two bytes of protobuf can decode to hundreds, so the count is bounded before decoding.
const GRPC_FIELDS: usize = 50_000;
const _: () = assert!(GRPC_FIELDS > SMALL_BYTES, "a small body's fields are not counted");

/// These routes stream, within limits of their own.
const STREAMS: [&str; 4] = [
    "/grpc.reflection.",
    "/muster.peer.",
    "/muster.v1.Cluster/RestoreBackup",
    "/v1/operator/snapshot",
];

/// Puts the intake before a `front_end`.
pub(crate) fn before<F: Future<Output = Response> + Send + 'static>(
    front_end: impl Fn(Request) -> F + Send + Sync + 'static,
    capacity: Arc<Capacity>,
    protocol: Protocol,
) -> Handler {
    let intake = Arc::new(Intake { front_end, capacity });
    Handler::new(move |request| intake.clone().admit(request, protocol))
}

struct Intake<E> {
    front_end: E,
    capacity: Arc<Capacity>,
}

impl<E: Fn(Request) -> F, F: Future<Output = Response>> Intake<E> {
    async fn admit(self: Arc<Self>, request: Request, protocol: Protocol) -> Response {
        let (path, protocol) = match request.uri().path().strip_prefix(FORWARDED_HTTP_PREFIX) {
            Some(path) => (path, Protocol::Http),
            None => (request.uri().path(), protocol),
        };
        if STREAMS.iter().any(|start| path.starts_with(start)) {
            return (self.front_end)(request).await;
        }
        let response = match self.serve(request, protocol).await {
            Ok(response) => response,
            Err(error) => return protocol.refusal(error),
        };
        // The HTTP front end counts its own answers, since many callers can share one.
        if protocol == Protocol::Http || response.extensions().get::<Applied>().is_some() {
            return response;
        }
        response.map(|body| count_grpc_body(self.capacity.clone(), body))
    }

    async fn serve(&self, mut request: Request, protocol: Protocol) -> Result<Response, Error> {
        let _request_permit = self.capacity.begin_request()?;
        if request.body().is_end_stream() {
            return Ok((self.front_end)(request).await);
        }
        let receiving = receive(&self.capacity, protocol, std::mem::take(request.body_mut()));
        let received = tokio::time::timeout(BODY_TIMEOUT, receiving).await;
        let (bytes, _body_permits) = received.map_err(|_| broke_off())??;
        let size = bytes.len();
        if size <= SMALL_BYTES {
            *request.body_mut() = bytes.into();
            return Ok((self.front_end)(request).await);
        }
        let handling = async {
            if protocol == Protocol::Grpc && has_too_many_fields(&bytes) {
                return Err(Reason::TooLarge.because("the request holds too many items; split it"));
            }
            *request.body_mut() = bytes.into();
            Ok((self.front_end)(request).await)
        };
        self.capacity.run_by_size(size, Box::pin(handling)).await
    }
}

fn broke_off() -> Error {
    Reason::NotApplied.because("the body did not arrive whole")
}

async fn receive(
    capacity: &Capacity,
    protocol: Protocol,
    body: Body,
) -> Result<(Vec<u8>, Vec<SemaphorePermit<'_>>), Error> {
    let limit = match protocol {
        Protocol::Http => BODY_BYTES,
        Protocol::Grpc => BODY_BYTES + GRPC_PREFIX_BYTES,
    };
    let too_large = || {
        Reason::TooLarge.because(format!("the body is larger than {BODY_BYTES} bytes; split it"))
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let mut pieces = body.into_data_stream();
    let mut bytes = Vec::new();
    let mut permits = Vec::new();
    while let Some(piece) = pieces.next().await {
        bytes.extend_from_slice(&piece.map_err(|_| broke_off())?);
        if bytes.len() > limit {
            return Err(too_large());
        }
        while bytes.len() > (permits.len() + 1) * SMALL_BYTES {
            permits.push(capacity.grow_body()?);
        }
    }
    Ok((bytes, permits))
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

/// Counts the large messages of a gRPC answer. If there is no room for one, a refusal ends the answer.
fn count_grpc_body(capacity: Arc<Capacity>, body: Body) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let frames = BodyStream::new(body).scan(false, move |has_ended, frame| {
        if *has_ended {
            return std::future::ready(None);
        }
        let frame = frame.map(|frame| count_grpc_frame(&capacity, frame));
        *has_ended = frame.as_ref().is_ok_and(Frame::is_trailers);
        std::future::ready(Some(frame))
    });
    Body::new(StreamBody::new(frames))
}

fn count_grpc_frame(capacity: &Capacity, frame: Frame<Bytes>) -> Frame<Bytes> {
    let data = match frame.into_data() {
        Ok(data) => data,
        Err(trailers) => return trailers,
    };
    match capacity.count_answer(data) {
        Ok(data) => Frame::data(data),
        Err(refusal) => {
            let mut trailers = HeaderMap::new();
            let _ = refusal.into_status().add_header(&mut trailers);
            Frame::trailers(trailers)
        }
    }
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
