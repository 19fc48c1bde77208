//! Consul's API on the host.
//!
//! The agent answers the routes about its own node, and relays the others. Whatever it asks the cluster
//! for a caller, it asks with that caller's token.

mod cached;
mod change;
mod local;
mod reads;
mod registered;
mod rights;
mod upstream;
mod watches;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody, to_bytes};
use axum::extract::State;
use axum::response::Response;
use muster_client::{Error, Reason, Relayed};
use muster_consul::{Reply, Request, Route, into_response, token_in};
use muster_listener::{ConnectionLimits, Protocol, Service};
use muster_platform::Workers;
use muster_proto::limits::BODY_BYTES;
use muster_proto::v1::RelayRequest;
use muster_tls::Bearer;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::connection::Connection;
use crate::error::local_failure;
use crate::options::Options;
use crate::registry::Registry;
use cached::Cache;
use local::Local;
use rights::Rights;
use upstream::{Caller, Upstream};
use watches::Watches;

/// For checks, DNS and the agent's own work.
const KEPT_FILES: u64 = 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// Of the bodies of all the requests that are being answered.
const ALL_BODIES_BYTES: usize = 8 * BODY_BYTES;

struct Api {
    upstream: Upstream,
    rights: Arc<Rights>,
    local: Arc<Local>,
    watches: Arc<Watches>,
    cache: Cache,
    bodies: Semaphore,
    workers: Arc<dyn Workers>,
    filtering: Arc<Semaphore>,
    /// It listens beyond loopback, and nobody has said that this is safe without access control.
    is_exposed: bool,
}

/// With `--consul-addr`, takes up what was registered before, and answers until the task is dropped.
pub(crate) async fn start(
    options: &Options,
    connection: &Connection<'_>,
    registry: &Registry,
) -> Result<Option<AbortOnDropHandle<()>>, Error> {
    let file = connection.dir.registered();
    let Some(address) = &options.consul_addr else {
        if file.load()?.is_some() {
            tracing::warn!("without --consul-addr, what {:?} holds is not registered", file.path());
        }
        return Ok(None);
    };
    let platform = connection.machine.platform();
    let socket = platform.network.listen(address).await.map_err(|cause| {
        local_failure(format!("cannot listen on {address} (--consul-addr): {cause}"))
    })?;
    let bound = socket.address();
    let tls =
        options.tls.as_ref().map(|tls| tls.certificates().clone()).filter(|tls| tls.can_serve());
    let is_exposed = !bound.ip().to_canonical().is_loopback() && !options.insecure;
    if is_exposed && tls.is_none() {
        return Err(Reason::Invalid.because(format!(
            "--consul-addr {bound} is beyond loopback, and this agent has no certificate to serve with\n\
             make one with `muster tls init --agent-host HOST`, and pass it as --tls-cert and --tls-key\n\
             or pass --insecure, if everyone who can reach it may read and change everything"
        )));
    }
    tracing::info!(address = %bound, tls = tls.is_some(), "serving Consul's API");

    let upstream = Upstream(connection.standing.subscribe());
    let rights = Arc::new(Rights::new(upstream.clone()));
    let session = connection.node().session.clone();
    let local = Arc::new(Local::open(options, registry.clone(), rights.clone(), file, session)?);
    let watches = Arc::new(Watches::new(upstream.clone()));
    let cache = Cache::new(watches.clone(), platform.random.clone());
    let api = Arc::new(Api {
        upstream,
        rights,
        local,
        watches,
        cache,
        bodies: Semaphore::new(ALL_BODIES_BYTES),
        workers: platform.workers.clone(),
        filtering: Arc::new(Semaphore::new(1)),
        is_exposed,
    });

    let routes = Router::new().fallback(serve).with_state(api.clone());
    let service = Service {
        protocol: Protocol::Http,
        handler: routes.into(),
        tls,
        callers: Handle::current(),
    };
    let connections = ConnectionLimits::of_agent(platform.network.raise_socket_limit(), KEPT_FILES);
    let listening = muster_listener::serve(socket, service, connections, CancellationToken::new());
    Ok(Some(AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::select! {
            () = listening => {}
            never = api.local.keep_tidy() => match never {},
            never = api.rights.keep_asking_while_open() => match never {},
            never = api.cache.keep_sweeping() => match never {},
        }
    }))))
}

async fn serve(State(api): State<Arc<Api>>, request: axum::extract::Request) -> Response {
    api.answer(request).await.unwrap_or_else(|error| into_response(Err(error)))
}

impl Api {
    async fn answer(&self, request: axum::extract::Request) -> Result<Response, Error> {
        let (head, body) = request.into_parts();
        let (body, _room) = self.receive(body).await?;
        let is_certified = head.extensions.get::<Bearer>().is_some();
        let target = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
        let sent = RelayRequest {
            method: head.method.to_string(),
            target,
            body,
            is_uncertified: !is_certified,
            node: self.local.node_name.clone(),
        };
        let request = Request::parse(&sent)?;
        let caller = Caller { token: request.token(token_in(&head.headers)), is_certified };
        if self.is_exposed && self.rights.is_open_to(is_certified).await? {
            return Err(Reason::Denied.because(
                "Permission denied: this agent listens beyond loopback, and the servers lack --acl; \
                 start them with it, or start the agent with --insecure",
            ));
        }
        let reply = match &request.route {
            Route::Lacking(feature) => Reply::lacking(feature),
            Route::Agent(route) if request.route.is_write() => {
                self.local.write(&caller, route, &request).await.map(|()| Reply::text(200, ""))?
            }
            Route::Agent(route) => self.read_own(&caller, route, &request, &head.headers).await?,
            route if route.can_block() && request.has("cached") => {
                return self.cache.answer(caller, &request, &head.headers).await;
            }
            // The answer to a shared call may have left its server before this request came.
            route if route.can_block() && request.index > 0 && request.has("consistent") => {
                self.upstream.relay(&caller, sent, Relayed::BlockingRead).await?
            }
            route if route.can_block() && request.index > 0 => {
                self.watches.answer(caller, &request).await?
            }
            route if route.is_write() => self.upstream.relay(&caller, sent, Relayed::Write).await?,
            _ => self.upstream.relay(&caller, sent, Relayed::Read).await?,
        };
        Ok(into_response(Ok(reply)))
    }

    /// The body counts against the limit of all for as long as the permit is kept.
    async fn receive(&self, body: Body) -> Result<(Bytes, SemaphorePermit<'_>), Error> {
        let too_large = || Reason::TooLarge.because(format!("the body is over {BODY_BYTES} bytes"));
        let most = body.size_hint().upper().unwrap_or(BODY_BYTES as u64);
        if most > BODY_BYTES as u64 {
            return Err(too_large());
        }
        let room = self.bodies.try_acquire_many(most as u32);
        let mut room =
            room.map_err(|_| Reason::OverLimit.because("this agent holds too many requests"))?;
        let received = timeout(BODY_TIMEOUT, to_bytes(body, BODY_BYTES)).await;
        let received =
            received.map_err(|_| Reason::Invalid.because("the body did not come in time"))?;
        let received = received.map_err(|_| too_large())?;
        drop(room.split(room.num_permits().saturating_sub(received.len())));
        Ok((received, room))
    }
}
