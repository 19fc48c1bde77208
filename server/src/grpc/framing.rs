//! gRPC's framing, for every method that takes one message and is answered from the pipeline alone.
//!
//! tonic's servers take a typed message and encode it for each caller, so no two callers could share an
//! answer. They also keep each stream's buffer at its largest size, where nothing counts or bounds it.

use std::convert::Infallible;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use bytes::Bytes;
use futures::{Stream, StreamExt};
use http_body_util::StreamBody;
use hyper::body::Frame;
use muster_proto::Error;
use muster_proto::v1::Reason;
use prost::Message;
use tonic::Status;

use crate::call::Call;
use crate::protocol::Protocol;

/// What comes before a message of `bytes` in a body: that it is not compressed, and its length.
pub(super) fn prefix(bytes: usize) -> [u8; 5] {
    let [a, b, c, d] = u32::try_from(bytes).unwrap_or(u32::MAX).to_be_bytes();
    [0, a, b, c, d]
}

pub(super) fn framed(message: &impl Message) -> Bytes {
    let bytes = message.encoded_len();
    let prefix = prefix(bytes);
    let mut output = Vec::with_capacity(prefix.len() + bytes);
    output.extend(prefix);
    // A vector has room for anything.
    let _ = message.encode(&mut output);
    output.into()
}

/// `intake` has received and bounded the body.
pub(super) async fn decode<M: Message + Default>(request: Request) -> Result<(Call, M), Error> {
    let (head, body) = request.into_parts();
    let call = Call::new(&head.headers, &head.extensions)?;
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let message = body.split_first_chunk();
    let message = message.filter(|(before, message)| **before == prefix(message.len()));
    let decoded = message.and_then(|(_, message)| M::decode(message).ok());
    let malformed =
        || Reason::Invalid.because("the body is not one uncompressed message of this method");
    Ok((call, decoded.ok_or_else(malformed)?))
}

/// Answers with one message, which is [`framed`].
pub(super) fn respond(result: Result<Bytes, Error>) -> Response {
    let message = match result {
        Ok(message) => message,
        Err(error) => return Protocol::Grpc.refusal(error),
    };
    let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
    // hyper would state the length of a plain body, and a refusal can still take the message's place.
    let frames = [Frame::data(message), Frame::trailers(trailers)];
    response_of(Body::new(StreamBody::new(futures::stream::iter(frames.map(Ok::<_, Infallible>)))))
}

/// Answers with a stream that ends only with an error, which goes into the trailers.
pub(super) fn respond_with_stream(
    opened: Result<impl Stream<Item = Result<Bytes, Error>> + Send + 'static, Error>,
) -> Response {
    let pieces = match opened {
        Ok(pieces) => pieces,
        Err(error) => return Protocol::Grpc.refusal(error),
    };
    let frames = pieces.map(|piece| Ok::<_, Infallible>(piece.map_or_else(ending, Frame::data)));
    response_of(Body::new(StreamBody::new(frames)))
}

fn ending(error: Error) -> Frame<Bytes> {
    let mut trailers = HeaderMap::new();
    let _ = error.into_status().add_header(&mut trailers);
    Frame::trailers(trailers)
}

fn response_of(body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}
