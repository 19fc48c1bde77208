//! What answers a listener's requests.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use futures::FutureExt;
use futures::future::{BoxFuture, Either, ready};
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use muster_tls::Bearer;

use crate::other_sites;

/// A function and not a stack of layers, each of which would box itself and its future for every request.
#[derive(Clone)]
pub struct Handler {
    answer: Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>,
    own_host: Arc<str>,
}

impl Handler {
    pub fn new<F: Future<Output = Response> + Send + 'static>(
        answer: impl Fn(Request) -> F + Send + Sync + 'static,
    ) -> Self {
        Self {
            answer: Arc::new(move |request| Box::pin(answer(request))),
            own_host: Arc::default(),
        }
    }

    /// Lets a page that a browser has loaded from `host` write, also over plain HTTP.
    pub fn known_as(self, host: &str) -> Self {
        Self { own_host: host.into(), ..self }
    }

    /// The request's extensions get the `bearer` of its connection's certificate.
    pub(crate) fn call(
        &self,
        mut request: Request<Incoming>,
        bearer: &Option<Bearer>,
    ) -> impl Future<Output = Result<Response, Infallible>> + use<> {
        if let Some(refusal) = other_sites::refusal(&request, &self.own_host) {
            return Either::Left(ready(Ok(refusal)));
        }
        if let Some(bearer) = bearer {
            request.extensions_mut().insert(bearer.clone());
        }
        Either::Right((self.answer)(request.map(Body::new)).map(Ok))
    }
}

impl From<Router> for Handler {
    fn from(routes: Router) -> Self {
        let routes = TowerToHyperService::new(routes);
        Self::new(move |request| routes.call(request).map(|Ok(response)| response))
    }
}
