//! The reads of this agent's own services and checks.

use std::collections::{BTreeMap, BTreeSet};

use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use muster_client::{CheckStatus, Error};
use muster_consul::{
    AgentRoute, CheckView, Identity, MemberView, OwnCatalog, Reply, Request, RightAsked,
    ServiceView,
};
use muster_proto::v1::RelayResponse;

use super::Api;
use super::change::{right_to, unknown};
use super::upstream::Caller;
use crate::error::local_failure;

impl Api {
    pub(super) async fn read_own(
        &self,
        caller: &Caller,
        route: &AgentRoute,
        request: &Request,
        headers: &HeaderMap,
    ) -> Result<RelayResponse, Error> {
        let wants_text = request.text("format") == "text"
            || headers.get(ACCEPT).is_some_and(|kinds| kinds.as_bytes().starts_with(b"text/plain"));
        let name = match route {
            AgentRoute::Service(id) | AgentRoute::HealthById(id) => {
                let wanted = self.local.registry.wanted.borrow();
                Some(
                    wanted
                        .service(id)
                        .ok_or_else(|| unknown("service", id))?
                        .1
                        .row
                        .service_name
                        .clone(),
                )
            }
            AgentRoute::HealthByName(name) => Some(name.clone()),
            AgentRoute::Identity => return self.identity(caller, request).await,
            _ => None,
        };
        if let Some(name) = name {
            self.rights.require(caller, &[RightAsked::new("service", &name, "read")]).await?;
        }
        let catalog = self.visible_to(caller).await?;
        if request.text("filter").is_empty() {
            return catalog.answer(route, request, wants_text);
        }
        // A filter may take long, and must not hold up heartbeats. The permit lasts as long as the work.
        let turn = self.filtering.clone().acquire_owned().await;
        let (route, request) = (route.clone(), request.clone());
        let work = move || (catalog.answer(&route, &request, wants_text), turn);
        self.workers.run(work).await.map_err(|error| local_failure(error.to_string()))?.0
    }

    async fn identity(&self, caller: &Caller, request: &Request) -> Result<RelayResponse, Error> {
        self.rights.require(caller, &[RightAsked::new("agent", "", "read")]).await?;
        let datacenter = &self.upstream.datacenter().await?;
        let registry = &self.local.registry;
        let wanted = registry.wanted.borrow();
        let meta = wanted.sources.values().flat_map(|declared| declared.node_meta.clone());
        let member = MemberView {
            name: &self.local.node_name,
            address: &wanted.address,
            port: 0,
            datacenter,
            is_server: false,
            is_alive: true,
        };
        let identity =
            Identity { member, node_id: &registry.node_id, meta: &BTreeMap::from_iter(meta) };
        Ok(Reply::json(&identity.to_json(), request.has("pretty")))
    }

    async fn visible_to(&self, caller: &Caller) -> Result<OwnCatalog, Error> {
        let wanted = &self.local.registry.wanted;
        let mut asked = BTreeSet::from([right_to("read", None)]);
        asked.extend(wanted.borrow().all_services().map(|service| right_to("read", Some(service))));
        let asked = Vec::from_iter(asked);
        let allowed = self.rights.of(caller, &asked).await?;
        let allowed: BTreeSet<_> =
            asked.iter().zip(allowed).filter_map(|(right, is)| is.then_some(right)).collect();

        let wanted = wanted.borrow();
        let mut seen = BTreeSet::new();
        let services = wanted
            .all_services()
            .filter(|service| service.consul_id().is_some_and(|id| seen.insert(id)));
        let mut catalog = OwnCatalog::default();
        for service in [None].into_iter().chain(services.map(Some)) {
            let is_visible = allowed.contains(&right_to("read", service));
            let view = service.map(|service| ServiceView::new(service.row.clone()));
            let checks = wanted.checks_of(service).into_iter().map(|check| {
                let state = wanted.state_of(check);
                let shown = check
                    .shown(state.verdict.status().unwrap_or(CheckStatus::Critical), &state.output);
                CheckView::new(shown, &self.local.node_name, view.as_ref())
            });
            let checks = checks.collect();
            match view {
                None => catalog.set_node(checks, is_visible),
                Some(view) if is_visible => catalog.add(view, checks),
                Some(_) => {}
            }
        }
        Ok(catalog)
    }
}
