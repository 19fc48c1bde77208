//! The front end for Consul's API. Its own listener, agents and other regions all lead to [`Consul::answer`].

mod catalog;
mod cluster;
mod keys;
mod reads;
mod regions;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::to_bytes;
use axum::http::HeaderValue;
use axum::http::header::AUTHORIZATION;
use axum::response::Response;
use muster_consul::{Listing, Reply, Request, Route, into_response, token_in};
use muster_proto::Error;
use muster_proto::limits::BODY_BYTES;
use muster_proto::v1::{Reason, RelayRequest, RelayResponse};
use muster_proto::versions::VERSION_0_2;

use crate::answer_cache::Answers;
use crate::call::Call;
use crate::pipeline::Pipeline;
use crate::regions::Link;
use regions::Place;

pub(crate) struct Consul {
    pipeline: Arc<Pipeline>,
    other_regions: Arc<BTreeMap<String, Link>>,
    answers: Answers<Listing>,
}

pub(crate) async fn serve(consul: Arc<Consul>, request: axum::extract::Request) -> Response {
    let (mut head, body) = request.into_parts();
    let mut is_cached = false;
    let answering = async {
        let credential = token_in(&head.headers);
        head.headers.remove(AUTHORIZATION);
        let call = Call { credential, ..Call::new(&head.headers, &head.extensions)? };
        // `intake` has received and bounded the body.
        let body = to_bytes(body, BODY_BYTES).await;
        let sent = RelayRequest {
            method: head.method.to_string(),
            target: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            body: body.map_err(|error| Reason::Internal.because(error.to_string()))?,
            ..Default::default()
        };
        let request = Request::parse(&sent)?;
        is_cached = request.has("cached");
        consul.answer(call, sent, request).await
    };
    let mut response = into_response(answering.await);
    if is_cached {
        response.headers_mut().insert("x-cache", HeaderValue::from_static("MISS"));
    }
    response
}

impl Consul {
    pub(crate) fn new(pipeline: Arc<Pipeline>, other_regions: Arc<BTreeMap<String, Link>>) -> Self {
        Self { pipeline, other_regions, answers: Answers::default() }
    }

    /// `request` is what `sent` parses to.
    pub(crate) async fn answer(
        &self,
        mut call: Call,
        sent: RelayRequest,
        request: Request,
    ) -> Result<RelayResponse, Error> {
        call.credential = request.token(call.credential);
        call.bearer.take_if(|_| sent.is_uncertified);
        self.pipeline.authorizer.admit(&call)?;
        self.require_version().await?;
        let (asked, work) = catalog::Work::of(&request)?;
        let datacenter = match self.place_of(&call, &asked).await? {
            Place::Region => None,
            Place::Datacenter => Some(asked),
            Place::Elsewhere(link) => {
                return Box::pin(self.pass_on(link, call, sent, &request)).await;
            }
        };
        if let Some(work) = work {
            return self.perform(call, &request, work, datacenter).await;
        }
        let value = match &request.route {
            Route::Lacking(feature) => return Ok(Reply::lacking(feature)),
            Route::Keys(route) => {
                return self.answer_keys(call, &request, route.clone(), &sent.node).await;
            }
            _ => Box::pin(self.describe(&call, &request)).await?,
        };
        Ok(Reply::json(&value, request.has("pretty")))
    }

    /// Only from 0.2.0 on does the state keep the indexes that Consul's reads need.
    async fn require_version(&self) -> Result<(), Error> {
        let cluster = &self.pipeline.cluster;
        let has_reached = || *cluster.state().version() >= VERSION_0_2;
        if !has_reached() {
            cluster.catch_up().await?;
        }
        match has_reached() {
            true => Ok(()),
            // The leader of a new cluster has yet to log its version.
            false if self.pipeline.status.is_version_pending() => Err(cluster.no_leader()),
            false => Err(Reason::VersionGate.because(
                "Consul's API needs cluster version 0.2.0; upgrade every server, and start it without --compat-version",
            )),
        }
    }
}
