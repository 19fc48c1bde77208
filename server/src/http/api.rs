//! What all the HTTP routes share.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::http::{Method, Uri};
use axum::routing::MethodRouter;
use muster_proto::Quoted;
use muster_proto::v1::Reason;

use super::reply::{Content, Refusal};
use crate::answer_cache::Answers;
use crate::pipeline::Pipeline;

pub(super) struct Api {
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) answers: Answers<Content>,
}

pub(super) type Routes = Router<Arc<Api>>;

/// The methods of a write, which are PUT and POST.
pub(super) fn write<H: Handler<T, Arc<Api>>, T: 'static>(handler: H) -> MethodRouter<Arc<Api>> {
    axum::routing::put(handler.clone()).post(handler)
}

pub(super) async fn wrong_method(method: Method, uri: Uri) -> Refusal {
    Reason::WrongMethod.because(format!("{} does not take {method}", Quoted(uri.path()))).into()
}
