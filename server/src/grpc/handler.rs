//! What every gRPC method does around its one call into the pipeline.

use std::sync::Arc;

use axum::extract::State;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use muster_fsm::Query;
use muster_proto::Error;
use muster_proto::v1::{ReadMeta, WatchResponse};
use prost::Message;
use tonic::{Request, Response, Status};

use super::framing::{decode, framed, respond};
use crate::answer_cache::{Answers, Cached};
use crate::call::Call;
use crate::pipeline::{Authorizer, PendingAnswer, Pipeline, Wait};
use crate::protocol::Applied;

pub(super) type Answer<T> = Result<Response<T>, Status>;
/// Each is a `WatchResponse` behind its gRPC prefix.
pub(super) type Updates = BoxStream<'static, Result<Bytes, Error>>;

/// The request of a read: its query, and how the query's answer becomes a response.
pub(super) trait Read: Message + Default + 'static {
    type Query: Query;
    type Response: Message + 'static;

    /// Whether many callers ask the same, and the answer depends on nothing but the request, the
    /// index and the audience. It is then encoded once for all of them.
    const IS_SHARED: bool;

    /// Leaves only what decides the answer.
    fn take_wait(&mut self) -> Wait;
    fn into_query(self, authorizer: &Authorizer) -> Result<Self::Query, Error>;
    fn response(meta: ReadMeta, answer: <Self::Query as Query>::Answer) -> Self::Response;
    fn update(response: Self::Response) -> WatchResponse;
}

/// What a caller asks, apart from when it wants the answer.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Question {
    operation: &'static str,
    is_watch: bool,
    /// This is `None` if the answer is not shared.
    request: Option<Bytes>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    question: Question,
    meta: ReadMeta,
    audience: Option<String>,
}

impl Cached for Key {
    fn bytes(&self) -> usize {
        self.question.request.as_ref().map_or(0, Bytes::len)
    }
}

impl Cached for Bytes {
    fn bytes(&self) -> usize {
        self.len()
    }
}

/// The state of every public service.
#[derive(Clone)]
pub(super) struct Grpc {
    pub(super) pipeline: Arc<Pipeline>,
    answers: Arc<Answers<Bytes, Key>>,
}

/// Splits a request of tonic's into its call and its message, and gives both to `work`.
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

pub(super) async fn write<R: muster_fsm::Request<Response: Message> + Message + Default>(
    State(grpc): State<Grpc>,
    request: axum::extract::Request,
) -> axum::response::Response {
    let writing = async {
        let (call, request) = decode::<R>(request).await?;
        Ok(framed(&grpc.pipeline.writes.write(call, request).await?))
    };
    let mut response = respond(writing.await);
    response.extensions_mut().insert(Applied);
    response
}

pub(super) async fn read<R: Read>(
    State(grpc): State<Grpc>,
    request: axum::extract::Request,
) -> axum::response::Response {
    let reading = async {
        let (call, request) = decode::<R>(request).await?;
        let (wait, question, query) = grpc.prepare(request, false)?;
        let pending = grpc.pipeline.reads.read(&call, wait, query).await?;
        grpc.encode::<R>(question, pending).await
    };
    respond(reading.await)
}

impl Grpc {
    pub(super) fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { pipeline, answers: Arc::default() }
    }

    pub(super) async fn stream<R: Read>(&self, call: Call, request: R) -> Result<Updates, Error> {
        let (wait, question, query) = self.prepare(request, true)?;
        let answers = self.pipeline.reads.clone().stream(call, wait, query).await?;
        let grpc = self.clone();
        let encode = move |pending| {
            let grpc = grpc.clone();
            let question = question.clone();
            async move { grpc.encode::<R>(question, pending).await }
        };
        Ok(answers.and_then(encode).boxed())
    }

    fn prepare<R: Read>(
        &self,
        mut request: R,
        is_watch: bool,
    ) -> Result<(Wait, Question, Arc<R::Query>), Error> {
        let wait = request.take_wait();
        let question = Question {
            operation: R::Query::operation(),
            is_watch,
            request: R::IS_SHARED.then(|| request.encode_to_vec().into()),
        };
        Ok((wait, question, Arc::new(request.into_query(&self.pipeline.authorizer)?)))
    }

    async fn encode<R: Read>(
        &self,
        question: Question,
        pending: PendingAnswer<R::Query>,
    ) -> Result<Bytes, Error> {
        let meta = pending.meta;
        let is_watch = question.is_watch;
        let key = R::IS_SHARED.then(|| Key { question, meta, audience: pending.audience() });
        let encoding = pending.render(move |answer| {
            let response = R::response(meta, answer);
            if is_watch { framed(&R::update(response)) } else { framed(&response) }
        });
        match key {
            Some(key) => self.answers.get_or(key, encoding).await,
            None => encoding.await,
        }
    }
}
