//! Puts each listener's routes together, with the layers that a request passes on its way to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::middleware::from_fn_with_state;
use futures::FutureExt;
use muster_listener::Handler;
use muster_raft::Replica;
use tower::Service;

use crate::consul::Consul;
use crate::only_servers::only_servers;
use crate::pipeline::{ForSecondaries, Leader, Pipeline};
use crate::protocol::Protocol;
use crate::region_forwarding::{Forwarder, forward};
use crate::regions::Link;
use crate::{Config, consul, grpc, http, intake};

pub(crate) struct Routes {
    pub(crate) rpc: Handler,
    pub(crate) http: Handler,
    pub(crate) consul: Handler,
}

/// What the routes lead to.
pub(crate) struct Targets {
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) replica: Arc<Replica>,
    pub(crate) leader: Arc<Leader>,
    pub(crate) for_secondaries: ForSecondaries,
    pub(crate) other_regions: Arc<BTreeMap<String, Link>>,
}

pub(crate) fn build(config: &Config, targets: Targets) -> Result<Routes, String> {
    let Targets { pipeline, replica, leader, for_secondaries, other_regions } = targets;
    let only_for_servers = |routes: Router, region: Option<&str>| {
        if config.tls.is_none() {
            return routes;
        }
        routes.route_layer(from_fn_with_state(region.map(Arc::from), only_servers))
    };
    let with_forwarding = |routes: Router, protocol| {
        if other_regions.is_empty() {
            return routes;
        }
        let forwarder = Forwarder {
            regions: other_regions.clone(),
            authorizer: pipeline.authorizer.clone(),
            cluster: pipeline.cluster.clone(),
            protocol,
        };
        routes.layer(from_fn_with_state(Arc::new(forwarder), forward))
    };
    let with_intake = |routes: Router, protocol: Protocol| {
        let answer =
            move |request: Request| routes.clone().call(request).map(|Ok(response)| response);
        intake::before(answer, pipeline.capacity.clone(), protocol)
    };

    let http = http::routes(pipeline.clone());
    let consul = Arc::new(Consul::new(pipeline.clone(), other_regions.clone()));
    let for_peers = muster_raft::peer_routes(replica, leader).into_axum_router();
    let for_peers = only_for_servers(for_peers, Some(&config.region));
    let for_regions = only_for_servers(grpc::region_routes(for_secondaries, http.clone()), None);
    let for_callers = with_forwarding(grpc::routes(&pipeline, consul.clone())?, Protocol::Grpc);
    let rpc = for_peers.merge(for_regions).merge(for_callers.reset_fallback());
    let advertised = &pipeline.cluster.profile().address;
    let own_host = advertised.rsplit_once(':').map_or("", |(host, _)| host);
    Ok(Routes {
        rpc: with_intake(rpc, Protocol::Grpc),
        http: with_intake(with_forwarding(http, Protocol::Http), Protocol::Http).known_as(own_host),
        consul: intake::before(
            move |request| consul::serve(consul.clone(), request),
            pipeline.capacity.clone(),
            Protocol::Http,
        ),
    })
}
