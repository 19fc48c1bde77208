//! Passes a request that names another region on to it, as it is and with its own credential.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{EXPECT, HOST, ORIGIN, USER_AGENT};
use axum::http::{HeaderValue, Method, Version};
use axum::middleware::Next;
use axum::response::Response;
use muster_proto::v1::Reason;
use muster_proto::{Error, header};
use tower::ServiceExt;

use crate::call::{Call, VIA};
use crate::cluster::Cluster;
use crate::pipeline::Authorizer;
use crate::protocol::{Applied, FORWARDED_HTTP_PREFIX, Protocol};
use crate::regions::Link;

pub(crate) struct Forwarder {
    pub(crate) regions: Arc<BTreeMap<String, Link>>,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) protocol: Protocol,
}

pub(crate) async fn forward(
    State(forwarder): State<Arc<Forwarder>>,
    request: Request,
    next: Next,
) -> Response {
    let Some(link) = destination(&forwarder, &request) else { return next.run(request).await };
    let passed = pass_on(&forwarder, link, request).await;
    passed.unwrap_or_else(|error| forwarder.protocol.refusal(error))
}

fn destination<'a>(forwarder: &'a Forwarder, request: &Request) -> Option<&'a Link> {
    let query = request.uri().query().unwrap_or_default();
    let in_query = form_urlencoded::parse(query.as_bytes())
        .find(|(name, _)| name == "region")
        .map(|(_, region)| region);
    let region =
        in_query.as_deref().or_else(|| request.headers().get(header::REGION)?.to_str().ok())?;
    forwarder.regions.get(region).filter(|_| !request.headers().contains_key(VIA))
}

async fn pass_on(
    forwarder: &Forwarder,
    link: &Link,
    mut request: Request,
) -> Result<Response, Error> {
    let call = Call::new(request.headers(), request.extensions())?;
    forwarder.authorizer.check_certificate(&call)?;
    let channel = link.reach(None).await?.channel;
    let if_lost =
        if request.method() == Method::GET { Reason::NotApplied } else { Reason::OutcomeUnknown };
    let prefix = if forwarder.protocol == Protocol::Http { FORWARDED_HTTP_PREFIX } else { "" };
    let path =
        format!("{prefix}{}", request.uri().path_and_query().map_or("", |path| path.as_str()));
    *request.uri_mut() =
        path.parse().map_err(|_| Reason::Invalid.because("the path is too long"))?;
    *request.version_mut() = Version::HTTP_2;
    request.extensions_mut().clear();
    let headers = request.headers_mut();
    for name in [HOST, ORIGIN, EXPECT, USER_AGENT] {
        headers.remove(name);
    }
    headers.insert(
        VIA,
        HeaderValue::from_static(if call.bearer.is_some() { "certified" } else { "uncertified" }),
    );

    let sending = channel.oneshot(request.map(tonic::body::Body::new));
    let sent = forwarder.cluster.unless_stopping(sending).await;
    let lost = || if_lost.because(format!("region {:?} was lost before it answered", link.region));
    let mut response = sent.and_then(Result::ok).ok_or_else(lost)?.map(Body::new);
    *response.version_mut() = Version::default();
    response.extensions_mut().insert(Applied);
    Ok(response)
}
