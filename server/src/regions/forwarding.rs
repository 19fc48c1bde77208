//! Passes a request that names another region on to it, as it is and with its own credential.
//!
//! Servers know only one another's rpc addresses, so HTTP travels there too, under a prefix.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{EXPECT, HOST, USER_AGENT};
use axum::http::{HeaderValue, Method, Version};
use axum::middleware::Next;
use axum::response::Response;
use muster_proto::v1::Reason;
use muster_proto::{Error, header};
use tower::ServiceExt;

use super::Link;
use crate::intake::Applied;
use crate::listener::Protocol;
use crate::pipeline::{Call, Pipeline};

pub(crate) const HTTP_PREFIX: &str = "/forwarded";
/// Marks a request that has made its one hop. With `uncertified`, its caller showed no certificate,
/// and must not pass by that of the server in between.
pub(crate) const VIA: &str = "x-muster-via";

pub(crate) async fn forward(
    State((pipeline, protocol)): State<(Arc<Pipeline>, Protocol)>,
    request: Request,
    next: Next,
) -> Response {
    match destination(&pipeline, &request) {
        Some(link) => pass_on(&pipeline, link, protocol, request)
            .await
            .unwrap_or_else(|error| protocol.refusal(error)),
        None => next.run(request).await,
    }
}

fn destination<'a>(pipeline: &'a Pipeline, request: &Request) -> Option<&'a Link> {
    let query = request.uri().query().unwrap_or_default();
    let in_query = form_urlencoded::parse(query.as_bytes())
        .find(|(name, _)| name == "region")
        .map(|(_, region)| region);
    let region =
        in_query.as_deref().or_else(|| request.headers().get(header::REGION)?.to_str().ok())?;
    pipeline.regions.others.get(region).filter(|_| !request.headers().contains_key(VIA))
}

async fn pass_on(
    pipeline: &Pipeline,
    link: &Link,
    protocol: Protocol,
    mut request: Request,
) -> Result<Response, Error> {
    let call = Call::new(request.headers(), request.extensions())?;
    pipeline.check_certificate(&call)?;
    let channel = link.reach(None).await?.channel;
    let if_lost =
        if request.method() == Method::GET { Reason::NotApplied } else { Reason::OutcomeUnknown };
    let prefix = if matches!(protocol, Protocol::Http) { HTTP_PREFIX } else { "" };
    let path =
        format!("{prefix}{}", request.uri().path_and_query().map_or("", |path| path.as_str()));
    *request.uri_mut() =
        path.parse().map_err(|_| Reason::Invalid.because("the path is too long"))?;
    *request.version_mut() = Version::HTTP_2;
    request.extensions_mut().clear();
    let headers = request.headers_mut();
    [HOST, EXPECT, USER_AGENT].into_iter().for_each(|name| drop(headers.remove(name)));
    headers.insert(
        VIA,
        HeaderValue::from_static(if call.bearer.is_some() { "certified" } else { "uncertified" }),
    );

    let sent = pipeline
        .stopping
        .run_until_cancelled(channel.oneshot(request.map(tonic::body::Body::new)))
        .await;
    let lost = || if_lost.because(format!("region {:?} was lost before it answered", link.region));
    let mut response = sent.and_then(Result::ok).ok_or_else(lost)?.map(Body::new);
    *response.version_mut() = Version::default();
    response.extensions_mut().insert(Applied);
    Ok(response)
}
