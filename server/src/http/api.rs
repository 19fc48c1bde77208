//! What all the HTTP routes share.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::http::{Method, Uri};
use muster_proto::Quoted;
use muster_proto::v1::Reason;

use super::reply::{Content, Refusal};
use crate::answer_cache::Answers;
use crate::pipeline::Pipeline;

pub(super) struct Api {
    pub(super) pipeline: Arc<Pipeline>,
    pub(super) answers: Answers<Content>,
    /// The OpenAPI description, compact and indented. Each is made when it is first asked for.
    pub(super) descriptions: [OnceLock<Content>; 2],
}

pub(super) type Routes = Router<Arc<Api>>;

pub(super) async fn wrong_method(method: Method, uri: Uri) -> Refusal {
    Reason::WrongMethod.because(format!("{} does not take {method}", Quoted(uri.path()))).into()
}
