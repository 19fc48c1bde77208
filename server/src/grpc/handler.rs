//! What every gRPC method does around its one call into the pipeline.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use muster_fsm::Query;
use muster_proto::Error;
use muster_proto::v1::{ReadMeta, WatchResponse};
use prost::Message;
use tonic::{Request, Response, Status};

use crate::call::Call;
use crate::pipeline::{Authorizer, PendingAnswer, Pipeline, Wait};
use crate::protocol::Applied;

pub(super) type Answer<T> = Result<Response<T>, Status>;
/// Each is a `WatchResponse` behind its gRPC prefix.
pub(super) type Updates = BoxStream<'static, Result<Bytes, Error>>;

/// The request of a read: its query, and how the query's answer becomes a response.
pub(super) trait Read: Send + 'static {
    type Query: Query;
    type Response: Send + 'static;

    fn into_query(self, authorizer: &Authorizer) -> Result<(Wait, Self::Query), Error>;
    fn response(meta: ReadMeta, answer: <Self::Query as Query>::Answer) -> Self::Response;
    fn update(response: Self::Response) -> WatchResponse;
}

/// The type that implements every public service.
#[derive(Clone)]
pub(super) struct Grpc {
    pub(super) pipeline: Arc<Pipeline>,
}

/// Splits a request into its call and its message, and gives both to `work`.
pub(super) async fn answer<M, T, F>(
    request: Request<M>,
    work: impl FnOnce(Call, M) -> F,
) -> Answer<T>
where
    F: Future<Output = Result<T, Error>>,
{
    let (metadata, extensions, message) = request.into_parts();
    let call = Call::new(&metadata.into_headers(), &extensions).map_err(Error::into_status)?;
    work(call, message).await.map(Response::new).map_err(Error::into_status)
}

/// What comes before a message of `bytes` in a gRPC body: that it is not compressed, and its length.
pub(super) fn prefix(bytes: usize) -> Vec<u8> {
    [&[0][..], &u32::try_from(bytes).unwrap_or(u32::MAX).to_be_bytes()].concat()
}

pub(super) fn framed(message: &impl Message) -> Bytes {
    let bytes = message.encoded_len();
    let mut output = prefix(bytes);
    output.reserve_exact(bytes);
    // A vector has room for anything.
    let _ = message.encode(&mut output);
    output.into()
}

async fn respond<R: Read>(pending: PendingAnswer<R::Query>) -> Result<R::Response, Error> {
    let meta = pending.meta;
    pending.render(move |answer| R::response(meta, answer)).await
}

impl Grpc {
    pub(super) async fn write<R: muster_fsm::Request>(
        &self,
        request: Request<R>,
    ) -> Answer<R::Response> {
        let mut response =
            answer(request, |call, request| self.pipeline.writes.write(call, request)).await?;
        response.extensions_mut().insert(Applied);
        Ok(response)
    }

    pub(super) async fn read<R: Read>(&self, request: Request<R>) -> Answer<R::Response> {
        answer(request, async |call, request: R| {
            let (wait, query) = request.into_query(&self.pipeline.authorizer)?;
            let pending = self.pipeline.reads.read(&call, wait, Arc::new(query)).await?;
            respond::<R>(pending).await
        })
        .await
    }

    pub(super) async fn stream<R: Read>(&self, call: Call, request: R) -> Result<Updates, Error> {
        let (wait, query) = request.into_query(&self.pipeline.authorizer)?;
        let answers = self.pipeline.reads.clone().stream(call, wait, Arc::new(query)).await?;
        let encode = |pending: PendingAnswer<R::Query>| {
            let meta = pending.meta;
            pending.render(move |answer| framed(&R::update(R::response(meta, answer))))
        };
        Ok(answers.and_then(encode).boxed())
    }
}
